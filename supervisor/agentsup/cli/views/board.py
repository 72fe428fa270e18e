"""A batch as people and programs see it: each job's end, and the live board."""

from collections.abc import Mapping, Sequence
from itertools import islice

import msgspec
import trio
from msgspec.structs import replace

from agentsup_harnesses.events import Usage
from agentsup_harnesses.parsing.cuts import some_of

from ...batch.jobs import BatchEntry, JobId
from ...batch.outcomes import JobStatus, is_fatal, status_after
from ...batch.sharing import Parked
from ...engine.delivery import Latest, Progress
from ...job import harness_of
from ...result import Failure, Result
from ...store import home, runs
from ..driver import Notifier, OutputFormat, write_off_loop
from . import overview, terminal, wording
from .overview import state_of
from .story import seconds_until
from .terminal import Show, StyledLine, plain

_ROWS = 15
_BAR = 30
_NAMED = 20  # Of warnings.


class Board:
    """Tells of each job once."""

    def __init__(self, entries: Sequence[BatchEntry], output: OutputFormat, running: Mapping[JobId, Latest]) -> None:
        self.show: Show = plain
        self.statuses = {entry.id: JobStatus(entry.id, "pending") for entry in entries}
        self.outcomes: dict[JobId, str] = {}
        self.ended_before = 0
        self._output = output
        self._running = running
        self._total = len(entries)
        self._open = {entry.id: entry for entry in entries}
        self._failed = 0
        self._waits: dict[JobId, str] = {}
        self._warnings: set[str] = set()
        self._notifier = Notifier()
        self._writing = trio.Lock()

    @property
    def all_succeeded(self) -> bool:
        return all(job.status == "succeeded" for job in self.statuses.values())

    async def waits(self, entry: BatchEntry, reason: str | None) -> None:
        self._waits.pop(entry.id, None)
        self.statuses[entry.id] = replace(self.statuses[entry.id], reason=reason)
        if reason:
            self._waits[entry.id] = reason
        if reason and entry.id in self._running and not self._output.quiet:
            await write_off_loop(self.show, [("yellow", terminal.one_line(f"{entry.id}: {reason}"))])

    async def warn(self, text: str) -> None:
        if text in self._warnings:
            return
        self._warnings.add(text)
        if len(self._warnings) <= _NAMED:
            await write_off_loop(self.show, [("yellow", terminal.one_line(f"warning: {text}", 400))])

    async def finished(self, entry: BatchEntry, result: Result, earlier: bool) -> None:
        self.statuses[entry.id] = status_after(entry, result)
        if result.run_id:
            await write_off_loop(terminal.learn_secrets_of, runs.by_id(home.default(), result.run_id).path)
        async with self._writing:
            await write_off_loop(self._tell, entry, msgspec.to_builtins(result), self._lines(entry, result, earlier))
        self._waits.pop(entry.id, None)
        self.outcomes[entry.id] = _outcome(result)
        if earlier:
            self.ended_before += 1
            return
        warning = await self._notifier.failed(entry.notify, f"job {entry.id}", result, is_fatal(entry, result))
        if warning:
            await self.warn(warning)

    def _lines(self, entry: BatchEntry, result: Result, earlier: bool) -> list[StyledLine]:
        if is_fatal(entry, result):
            return [_failure(entry, result), ("red", terminal.one_line(f"stopping, since {entry.id} is required"))]
        remark = overview.what_came_of(status_after(entry, result))
        if earlier:
            return []
        if result.needs_you:
            return [
                ("yellow", terminal.one_line(f"{entry.id}: {wording.NEEDS_YOU}: {remark} (run {result.run_id})", 600))
            ]
        if result.status == "failed":
            return [_failure(entry, result)]
        if self._output.quiet:
            return []
        attempts = terminal.some(len(result.attempts), "attempt")
        style = "green" if result.status == "succeeded" else "yellow"
        outcome = _outcome(result)
        facts = f"{attempts}, {outcome}" if outcome else attempts
        answer = f": {terminal.one_line(result.text)}" if remark and result.text else ""
        return [(style, terminal.one_line(f"{entry.id}: {result.status} ({facts})") + answer)]

    def _tell(self, entry: BatchEntry, fields: dict[str, object], lines: Sequence[StyledLine] = ()) -> None:
        if not self._open.pop(entry.id, None):
            return
        self._failed += state_of(self.statuses[entry.id]) == "failed"
        if self._output.json:
            terminal.out_json({"id": entry.id, **fields})
        self.show(lines)

    def close(self, parked: Parked) -> None:
        """Accounts for the jobs that did not end."""
        for entry in list(self._open.values()):
            parked_by = parked.holds(entry)
            if parked_by:
                self.statuses[entry.id] = JobStatus(entry.id, "parked", usage=Usage(), reason=parked_by.message)
            self._tell(entry, _unstarted(entry, parked_by) | {"reason": self._waits.get(entry.id)})
        if len(self._warnings) > _NAMED:
            self.show([("yellow", f"{terminal.some(len(self._warnings) - _NAMED, 'more warning')} not shown")])

    def status(self) -> list[StyledLine]:
        done = self._total - len(self._open)
        doing = {name: _activity(latest.progress) for name, latest in list(self._running.items())} | self._waits.copy()
        bar = ("━" * (_BAR * done // self._total)).ljust(_BAR, "·")
        lines = [("bold", f"{bar} {done}/{self._total} done, {self._failed} failed")]
        for name, activity in islice(doing.items(), _ROWS):
            lines.append(("dim", f"  {terminal.one_line(str(name), 20):<20} {terminal.safe(activity)}"))
        if len(doing) > _ROWS:
            lines.append(("dim", f"  and {len(doing) - _ROWS} more"))
        return lines


def _outcome(result: Result) -> str:
    survived = [
        attempt.failure.class_ for attempt in result.attempts if attempt.failure and result.status == "succeeded"
    ]
    facts = [f"recovered from {some_of(list(dict.fromkeys(survived)))}"] if survived else []
    facts += ["verified"] if result.verified else []
    if result.changes:
        facts.append(result.changes.summary())
    if result.changes and result.changes.kept:
        facts.append(f"kept {some_of(result.changes.kept, 2)}")
    return ", ".join(facts)


def _failure(entry: BatchEntry, result: Result) -> StyledLine:
    cause = result.reason
    if result.failure and (result.attempts or result.failure.obstacle != "refused"):
        cause = wording.cause(result.failure)
    where = f" (run {result.run_id})" if result.run_id else ""
    return "red", terminal.one_line(f"{entry.id}: failed: {cause}{where}", 400)


def _unstarted(entry: BatchEntry, parked_by: Failure | None) -> dict[str, object]:
    blank = Result(run_id="", status="failed", harness=harness_of(entry.job), failure=parked_by)
    return {**msgspec.to_builtins(blank), "run_id": None, "status": "parked" if parked_by else "pending"}


def _activity(progress: Progress) -> str:
    started = progress.attempt
    if not started:
        return "waiting"
    doing = terminal.one_line(progress.open_calls[-1].detail) if progress.open_calls else ""
    elapsed = terminal.span(-seconds_until(started.at))
    return f"{started.harness:<7} attempt {started.number} {elapsed:>6}  {doing}"
