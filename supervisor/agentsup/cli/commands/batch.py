"""Run a file of jobs. Run it again after any interruption, and it goes on where it was.

Each line is a JSON object with id, harness and prompt, and optionally required, args, and any option
of `run` under its own name. The options given here are the defaults.

examples:
  agentsup batch jobs.jsonl -j 8 --access edit
  agentsup batch jobs.jsonl --retry-failed --json > results.jsonl
  agentsup batch jobs.jsonl --temporal localhost:7233
"""

from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec
import trio

from ...batch import jobs
from ...batch.common import reserve_descriptors
from ...batch.directories import shared_by_writers
from ...batch.jobs import Entry
from ...batch.local import Batch
from ...batch.state import State
from ...engine.notices import Notifier
from ...engine.progress import Latest
from ...result import Result
from ...store import home
from .. import flags, settings
from ..driver import aside
from ..signals import interruptible
from ..views import terminal
from ..views.live import Show, plain, view
from ..views.story import Line, seconds_until

_ROWS = 15
_BAR = 30


def configure(parser: ArgumentParser) -> None:
    parser.usage = "agentsup batch JOBS.jsonl [-j N] [--temporal ADDRESS] [options]"
    parser.add_argument("file", metavar="JOBS.jsonl", type=Path)
    parser.add_argument("--retry-failed", action="store_true", help="take up the jobs that failed earlier")
    time = flags.typed(settings.duration)
    parser.add_argument("--stagger", type=time, default=0.05, metavar="TIME", help="between launches (default: 50ms)")
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each job")
    parser.add_argument("-q", "--quiet", action="store_true", help="report only failures")
    flags.add_temporal(parser)
    lost = "with Temporal: the silence after which a worker counts as lost (default: 30s)"
    parser.add_argument("--heartbeat", type=time, default=30, metavar="TIME", help=lost)
    parser.add_argument("--harness", help="for the jobs that name none")
    flags.add_options(parser, "job", {name: o for name, o in settings.JOB_OPTIONS.items() if name != "resume"})
    flags.add_policy(parser)


def main(args: Namespace) -> int:
    defaults = (
        settings.read_config(args.config) | flags.given(args) | ({"harness": args.harness} if args.harness else {})
    )
    name = jobs.batch_id(args.file)
    entries = jobs.read(args.file, defaults, State(home.default(), name).succeeded)
    if (args.jobs > 1 or args.temporal) and (shared := shared_by_writers(entries)):
        plain([("", terminal.one_line(f"warning: several jobs may write to {shared} at once; give each a cwd", 400))])
    board = _Board(entries, args)
    if args.temporal:
        from ...batch.temporal.client import Submission

        heartbeat = max(args.heartbeat, 3)
        remote = Submission(
            args.temporal, args.namespace, args.task_queue, heartbeat, name, board.finished, args.retry_failed
        )
    else:
        reserve_descriptors(min(args.jobs, len(entries)))
        local = Batch(home.default(), name, board.finished, args.retry_failed)
        board.running = local.running

    async def work() -> int | None:
        async with (
            interruptible(max(entry.policy.grace for entry in entries)) as interrupt,
            trio.open_nursery() as nursery,
        ):
            nursery.start_soon(_cancel_on, interrupt.stop, nursery.cancel_scope)
            await (remote.run(entries) if args.temporal else local.run(entries, args.jobs, args.stagger))
            nursery.cancel_scope.cancel()
        return interrupt.signal

    with view(board.status, live=not args.quiet) as board.show:
        signalled = trio.run(work)
    board.close(None if args.temporal else local)
    if signalled:
        still = "the jobs go on in Temporal" if args.temporal else "interrupted"
        board.show([("hint", f"{still}; run the same command again to take them up")])
        return 128 + signalled
    return int(board.tally["succeeded"] != len(entries))


async def _cancel_on(stop: trio.Event, scope: trio.CancelScope) -> None:
    await stop.wait()
    scope.cancel()


class _Board:
    """Tells of each job once."""

    def __init__(self, entries: Sequence[Entry], args: Namespace) -> None:
        self.show: Show = plain
        self.running: Mapping[str | int, Latest] = {}
        self.tally: Counter[str] = Counter()
        self._open = {entry.id: entry for entry in entries}
        self._total, self._earlier, self._args = len(entries), 0, args
        self._notifier = Notifier()
        self._writing = trio.Lock()

    async def finished(self, entry: Entry, result: Result, earlier: bool) -> bool:
        fatal = entry.required and result.status == "failed"
        lines: list[Line] = []
        if result.status == "failed" and (fatal or not earlier):
            cause = f"{result.failure.class_}: {result.failure.message}" if result.failure else result.reason
            where = f" (run {result.run_id})" * bool(result.run_id)
            lines.append(("red", terminal.one_line(f"{entry.id}: failed: {cause}{where}", 400)))
        elif not earlier and not self._args.quiet:
            attempts = terminal.some(len(result.attempts), "attempt")
            lines.append(("green", terminal.one_line(f"{entry.id}: {result.status} ({attempts})")))
        if fatal:
            lines.append(("red", terminal.one_line(f"stopping, since {entry.id} is required")))
        async with self._writing:
            await aside(lambda: self._tell(entry, msgspec.to_builtins(result), lines))
        self._earlier += earlier
        if not earlier and (warning := await self._notifier.failed(entry.notify, f"job {entry.id}", result, fatal)):
            self.show([("yellow", f"warning: {warning}")])
        return not fatal

    def _tell(self, entry: Entry, fields: dict[str, object], lines: Sequence[Line] = ()) -> None:
        if self._open.pop(entry.id, None):
            self.tally[str(fields["status"])] += 1
            if self._args.json:
                terminal.out_json({"id": entry.id, **fields})
            self.show(lines)

    def close(self, local: Batch | None) -> None:
        """Accounts for the jobs that did not end."""
        for entry in list(self._open.values()):
            failure = local.parked.holds(entry) if local else None
            unstarted = msgspec.to_builtins(
                Result(run_id="", status="failed", harness=entry.job.harness, failure=failure)
            )
            fields = unstarted | {"run_id": None, "status": "parked" if failure else "pending"}
            if local and entry.id in local.cancelled:
                fields = msgspec.to_builtins(local.cancelled[entry.id])
            self._tell(entry, fields)
        all_well = self.tally["succeeded"] == self._total
        counts = ", ".join(f"{count} {status}" for status, count in self.tally.most_common())
        earlier = f" ({self._earlier} had ended before)" * bool(self._earlier)
        if not all_well or not self._args.quiet:
            self.show([("green" if all_well else "red", f"{terminal.some(self._total, 'job')}: {counts}{earlier}")])
        if self.tally["failed"]:
            self.show([("hint", "`agentsup show RUN` has the details; --retry-failed takes the failures up again")])

    def status(self) -> list[Line]:
        done, running = self.tally.total(), list(self.running.items())
        bar = ("━" * (_BAR * done // self._total)).ljust(_BAR, "·")
        lines = [("bold", f"{bar} {done}/{self._total} done, {self.tally['failed']} failed")]
        for id, latest in running[:_ROWS]:
            state = "waiting"
            started = latest.progress.attempt
            if started:
                calls = latest.progress.open_calls
                doing = terminal.one_line(calls[-1].detail) if calls else ""
                elapsed = terminal.span(-seconds_until(started.at))
                state = f"{started.harness:<7} #{started.number} {started.rung:<17} {elapsed:>6}  {doing}"
            lines.append(("dim", f"  {terminal.one_line(str(id), 20):<20} {state}"))
        return lines + [("dim", f"  and {len(running) - _ROWS} more")] * (len(running) > _ROWS)
