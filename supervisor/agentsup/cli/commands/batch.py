"""`batch`, and the `worker` that takes its jobs from Temporal."""

from argparse import ArgumentParser, Namespace
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from queue import Full, Queue
from threading import Thread
from typing import TYPE_CHECKING

import trio

from agentsup_harnesses.errors import UsageError

from ...batch import jobs
from ...batch.dependencies import refuse_if_work_would_be_missed
from ...batch.jobs import BatchEntry
from ...batch.local import Batch
from ...batch.outcomes import JobStatus, Listener
from ...batch.sharing import Parked, reserve_descriptors, shared_by_writers
from ...batch.state import ON_TEMPORAL, BatchState
from ...batch.statuses import statuses_of
from ...history.usage import Cost
from ...land.landing import branches_for
from ...store import home, runs
from ...values import DOLLARS, TIME
from ...workspace import storable
from .. import flags
from ..driver import OutputFormat, interruptible, missing_fallbacks
from ..summary import Summary
from ..views import markdown, overview, terminal
from ..views.board import Board
from ..views.terminal import plain, view
from . import land

if TYPE_CHECKING:
    from ...batch.temporal.client import Submission

Runner = Callable[[Sequence[BatchEntry], Listener, trio.Event], Awaitable[None]]
_SIDE_BY_SIDE = "--worktree, --access read or --share-cwd runs them side by side"
_AGAIN = "run the same command again to take them up"


def batch_flags(parser: ArgumentParser) -> None:
    parser.usage = "agentsup batch JOBS.jsonl [-j N] [--temporal ADDRESS] [options]"
    parser.add_argument("file", metavar="JOBS.jsonl", type=Path)
    parser.add_argument("--status", action="store_true", help="show where each job stands, and launch nothing")
    parser.add_argument("--land", action="store_true", help="then merge the work, as `agentsup land` does")
    land.add_landing(parser)
    parser.add_argument("--retry-failed", action="store_true", help="take up the jobs that failed earlier")
    dollars = flags.typed(DOLLARS)
    parser.add_argument("--total-cost", type=dollars, metavar="USD", help="stop the batch once this is spent")
    parser.add_argument("--share-cwd", action="store_true", help="let jobs write to one directory at the same time")
    time = flags.typed(TIME)
    parser.add_argument("--stagger", type=time, default=0.05, metavar="TIME", help="between launches (default: 50ms)")
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each job")
    parser.add_argument("-q", "--quiet", action="store_true", help="report only failures")
    flags.add_summary(parser)
    flags.add_temporal(parser, "hand the jobs to the workers of this server")
    lost = "with Temporal: the silence after which a worker counts as lost (default: 30s)"
    parser.add_argument("--heartbeat", type=time, default=30, metavar="TIME", help=lost)
    parser.add_argument("--harness", help="for the jobs that name none")
    flags.add_options(parser, lambda name, option: name != "resume")
    flags.add_config(parser)


def batch_command(args: Namespace) -> int:
    """Run a file of jobs. Run it again after any interruption, and it goes on where it was.

    Each line is a JSON object with id, harness and prompt, and optionally after, required, args, and any option
    of `run` under its own name. An access level or a cap that is given here is a limit for every line, and a
    check comes on top of the line's. Any other option is a default.
    A job that has begun keeps its options, except for those that are given here and not in its line.

    examples:
      agentsup batch jobs.jsonl -j 8 --access edit
      agentsup batch jobs.jsonl --access edit --worktree --verify "make test" --land
      agentsup batch jobs.jsonl --status
      agentsup batch jobs.jsonl --retry-failed --json > results.jsonl
      agentsup batch jobs.jsonl --temporal localhost:7233
    """
    summary = Summary(args.summary)
    if (args.onto or args.no_repair) and not args.land:
        raise UsageError("--onto and --no-repair go with --land", "add --land")
    if args.land and args.status:
        raise UsageError("--status only looks, so it does not go with --land", "use `agentsup land --batch FILE`")
    if args.status:
        return _status(args, summary)
    return _on_temporal(args, summary) if args.temporal else _here(args, summary)


def _here(args: Namespace, summary: Summary) -> int:
    name = jobs.batch_id(args.file)
    batch = Batch(home.default(), name, args.jobs, args.stagger, args.retry_failed, args.total_cost)
    entries = _read(args, batch.prepare)
    onto = _branches_to_land_on(args, entries)
    _keep_command(args, name)
    reserve_descriptors(min(args.jobs, len(entries)))
    board = Board(entries, OutputFormat(json=args.json and not args.land, quiet=args.quiet), batch.running)

    def statuses() -> list[JobStatus]:
        stored = statuses_of(BatchState(home.default(), name), entries)
        return [_better(board.statuses[each.id], each) for each in stored]

    with summary.afterwards(lambda: _markdown(args, entries, statuses(), board)):
        signal = _drive(args, entries, batch.run, board)
        board.close(batch.parked)
        if args.land and not signal:
            left = None if args.total_cost is None else args.total_cost - (batch.cost or Cost()).usd
            return _land(args, entries, onto, statuses, left)
        _sum_up(args, entries, board, batch.cost, f"interrupted; {_AGAIN}" if signal else None)
    return _exit_code(board, signal)


def _keep_command(args: Namespace, batch: str) -> None:
    """Without --notify, which may hold a webhook's secret."""
    words = [
        storable(word)
        for before, word in pairwise(["", *args.words])
        if before != "--notify" and word.partition("=")[0] not in ("--notify", "--retry-failed")
    ]
    BatchState(home.default(), batch).keep_command(words)


def _markdown(args: Namespace, entries: Sequence[BatchEntry], statuses: Sequence[JobStatus], board: Board) -> list[str]:
    return markdown.of_batch(args.file.name, _with_landings(args, entries, statuses), board.outcomes)


def _with_landings(
    args: Namespace, entries: Sequence[BatchEntry], statuses: Sequence[JobStatus]
) -> Sequence[JobStatus]:
    has_branches = any(status.landing for status in statuses)
    return land.with_landings(statuses, land.of_batch(args.file, entries)) if has_branches else statuses


def _branches_to_land_on(args: Namespace, entries: Sequence[BatchEntry]) -> dict[Path, str]:
    return branches_for((entry.job for entry in entries), args.onto) if args.land else {}


def _land(
    args: Namespace,
    entries: Sequence[BatchEntry],
    onto: Mapping[Path, str],
    statuses: Callable[[], list[JobStatus]],
    budget: float | None,
) -> int:
    outcomes, signal = land.after_a_batch(args, entries, onto, budget)
    if args.json:
        terminal.out_json(*outcomes)
    code = land.exit_code(outcomes, signal)
    if code or not args.quiet:
        now = land.with_landings(statuses(), land.of_batch(args.file, entries), outcomes)
        plain([*overview.groups(now), *land.ending(now, args.file)])
    return code


def _sum_up(args: Namespace, entries: Sequence[BatchEntry], board: Board, cost: Cost | None, hint: str | None) -> None:
    """With no `cost`, that of the results is shown."""
    if board.all_succeeded and args.quiet:
        return
    statuses = _with_landings(args, entries, list(board.statuses.values()))
    note = f" ({board.ended_before} had ended before)" if board.ended_before else ""
    ending = land.ending(statuses, args.file, note=note, cost=cost)
    board.show([*overview.groups(statuses), *([("hint", hint)] if hint else []), *ending])


def _better(seen: JobStatus, stored: JobStatus) -> JobStatus:
    """The state has the whole cost. Only the board knows of a job that was parked or refused."""
    return seen if stored.status == "pending" else stored


def _on_temporal(args: Namespace, summary: Summary) -> int:
    if args.total_cost is not None:
        problem = "--total-cost cannot be enforced on Temporal, which gets every job at once"
        raise UsageError(problem, "cap each job with --max-cost")
    entries = _read(args, jobs.admitted_for_a_worker)
    onto = _branches_to_land_on(args, entries)
    _keep_command(args, jobs.batch_id(args.file) + ON_TEMPORAL)
    board = Board(entries, OutputFormat(json=args.json and not args.land, quiet=args.quiet), running={})

    def statuses() -> list[JobStatus]:
        noted = statuses_of(BatchState(home.default(), jobs.batch_id(args.file) + ON_TEMPORAL), entries)
        return [_better(board.statuses[each.id], each) for each in noted]

    with summary.afterwards(lambda: _markdown(args, entries, list(board.statuses.values()), board)):
        signal = _drive(args, entries, _submission(args).run, board)
        board.close(Parked())
        if args.land and not signal:
            return _land(args, entries, onto, statuses, None)
        _sum_up(args, entries, board, None, f"the jobs go on in Temporal; {_AGAIN}" if signal else None)
    return _exit_code(board, signal)


def _read(args: Namespace, prepare: Callable[[BatchEntry], BatchEntry]) -> list[BatchEntry]:
    given = flags.given(args)
    if args.harness:
        given["harness"] = args.harness
    config = flags.read_config(args.config)
    if args.status:  # It is no part of a job's identity.
        config = {"harness": ""} | config
    entries = jobs.read(args.file, config, given, prepare, args.share_cwd)
    if not args.status:
        refuse_if_work_would_be_missed(entries)
    for entry in entries if args.land else ():
        if not entry.job.worktree and entry.job.access != "read":
            raise UsageError(f"job {entry.id} has no worktree, so it would have no branch to land", "add --worktree")
    return entries


def _submission(args: Namespace) -> "Submission":
    from ...batch.temporal.client import Submission
    from ...batch.temporal.server import Server

    server = Server(args.temporal, args.namespace, args.task_queue)
    return Submission(server, home.default(), jobs.batch_id(args.file), args.heartbeat, args.retry_failed)


def _status(args: Namespace, summary: Summary) -> int:
    entries = _read(args, lambda entry: entry)
    if args.temporal:
        statuses = trio.run(_submission(args).statuses, entries)
    else:
        statuses = statuses_of(BatchState(home.default(), jobs.batch_id(args.file)), entries)
    statuses = list(_with_landings(args, entries, statuses))
    for status in statuses:
        if status.run_id:
            terminal.learn_secrets_of(runs.by_id(home.default(), status.run_id).path)
    with summary.afterwards(lambda: markdown.of_batch(args.file.name, statuses, {})):
        if args.json:
            terminal.out_json(*statuses)
        else:
            overview.print_table(statuses)
            terminal.on_stdout(land.ending(statuses, args.file))
    return 0


def _drive(args: Namespace, entries: Sequence[BatchEntry], run: Runner, board: Board) -> int | None:
    """Returns the signal that interrupted it."""
    shared = shared_by_writers(entries) if args.jobs > 1 or args.temporal else None
    missing = {warning for entry in entries for warning in missing_fallbacks(entry.job)} if not args.temporal else ()

    async def work() -> int | None:
        async with interruptible(max(entry.policy.grace for entry in entries)) as interrupt:
            if shared:
                await board.warn(f"the jobs that may write to {shared} take turns; {_SIDE_BY_SIDE}")
            for warning in missing:
                await board.warn(warning)
            await run(entries, board, interrupt.stop)
        return interrupt.signal

    with view(board.status, live=not args.quiet) as board.show:
        return trio.run(work)


def _exit_code(board: Board, signal: int | None) -> int:
    if signal:
        return 128 + signal
    return 0 if board.all_succeeded else 1


def worker_flags(parser: ArgumentParser) -> None:
    flags.add_temporal(parser, "the server (default: the profile's, or localhost:7233)")
    flags.add_config_for_tables(parser)


def worker_command(args: Namespace) -> int:
    """Take the jobs of `agentsup batch --temporal` from a Temporal server, and run them here.

    The CLIs and their keys are this machine's. Anyone who can submit to the queue can run commands here.
    TLS and an API key come from Temporal's own variables and profiles, such as TEMPORAL_API_KEY.

    examples:
      agentsup worker --temporal localhost:7233 -j 4
    """
    import asyncio

    from ...batch.temporal.server import Server
    from ...batch.temporal.worker import serve

    reserve_descriptors(args.jobs)
    named = flags.read_config(args.config).get("targets", {})
    server = Server(args.temporal, args.namespace, args.task_queue)
    return 128 + asyncio.run(serve(server, args.jobs, home.default(), named, _start_log()))


def _start_log() -> Callable[[str], None]:
    """A stuck stderr must not stop the heartbeats, so a thread writes the lines, and they are dropped if need be."""
    lines = Queue[str](1000)

    def write() -> None:
        while True:
            plain([("", terminal.one_line(lines.get(), 400))])

    def say(text: str) -> None:
        with suppress(Full):
            lines.put_nowait(text)

    Thread(target=write, daemon=True).start()
    return say
