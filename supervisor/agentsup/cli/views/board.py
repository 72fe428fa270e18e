"""A batch as people and programs see it: each job's end, the live board, the last lines, and `--status`."""

from collections import Counter
from collections.abc import Mapping, Sequence

import msgspec
import trio

from agentsup_harnesses.events import Usage
from agentsup_harnesses.parsing.cuts import some_of

from ...batch.jobs import BatchEntry, JobId
from ...batch.outcomes import JobStatus, is_fatal, last_words, status_after
from ...batch.sharing import Parked
from ...engine.delivery import Latest, Progress
from ...history.usage import Cost, cost_of
from ...result import Failure, Result
from ...store import home, runs
from ..driver import Notifier, OutputFormat, write_off_loop
from . import terminal, wording
from .story import seconds_until
from .terminal import Show, StyledLine, plain

_ROWS = 15
_BAR = 30
_NAMED = 20  # Of the jobs that failed, and of warnings.


class Board:
    """Tells of each job once."""

    def __init__(self, entries: Sequence[BatchEntry], output: OutputFormat, running: Mapping[JobId, Latest]) -> None:
        self.show: Show = plain
        self.statuses = {entry.id: JobStatus(entry.id, "pending") for entry in entries}
        self.outcomes: dict[JobId, str] = {}
        self._output = output
        self._running = running
        self._total = len(entries)
        self._open = {entry.id: entry for entry in entries}
        self._tally: Counter[str] = Counter()
        self._failed: list[JobId] = []
        self._earlier = 0
        self._cost = Cost()
        self._warnings: set[str] = set()
        self._notifier = Notifier()
        self._writing = trio.Lock()

    @property
    def all_succeeded(self) -> bool:
        return self._tally["succeeded"] == self._total

    async def warn(self, text: str) -> None:
        if text in self._warnings:
            return
        self._warnings.add(text)
        if len(self._warnings) <= _NAMED:
            await write_off_loop(self.show, [("yellow", terminal.one_line(f"warning: {text}", 400))])

    async def finished(self, entry: BatchEntry, result: Result, earlier: bool) -> None:
        self.statuses[entry.id] = status_after(entry, result)
        if earlier and result.run_id:
            await write_off_loop(terminal.learn_secrets_of, runs.by_id(home.default(), result.run_id).path)
        async with self._writing:
            await write_off_loop(self._tell, entry, msgspec.to_builtins(result), self._lines(entry, result, earlier))
        self._cost += cost_of(result.usage)
        self.outcomes[entry.id] = _outcome(result)
        if earlier:
            self._earlier += 1
            return
        warning = await self._notifier.failed(entry.notify, f"job {entry.id}", result, is_fatal(entry, result))
        if warning:
            await self.warn(warning)

    def _lines(self, entry: BatchEntry, result: Result, earlier: bool) -> list[StyledLine]:
        if is_fatal(entry, result):
            return [_failure(entry, result), ("red", terminal.one_line(f"stopping, since {entry.id} is required"))]
        remark = wording.remark(result.status, last_words(result, entry.job))
        if result.needs_you:  # Even if it has ended before, since it is still waiting.
            return [
                ("yellow", terminal.one_line(f"{entry.id}: {wording.NEEDS_YOU}: {remark} (run {result.run_id})", 600))
            ]
        if earlier:
            return []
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
        state = wording.state(str(fields["status"]), self.statuses[entry.id].needs_you)
        self._tally[state] += 1
        if state == "failed":
            self._failed.append(entry.id)
        if self._output.json:
            terminal.out_json({"id": entry.id, **fields})
        self.show(lines)

    def close(self, parked: Parked, cost: Cost | None, hint: str | None) -> None:
        """Accounts for the jobs that did not end, and sums up. With no `cost`, that of the results is shown."""
        for entry in list(self._open.values()):
            parked_by = parked.holds(entry)
            if parked_by:
                self.statuses[entry.id] = JobStatus(entry.id, "parked", usage=Usage(), reason=parked_by.message)
            self._tell(entry, _unstarted(entry, parked_by))
        if len(self._warnings) > _NAMED:
            self.show([("yellow", f"{terminal.some(len(self._warnings) - _NAMED, 'more warning')} not shown")])
        if self._failed:
            self.show(
                [("red", f"failed: {some_of([terminal.one_line(str(name), 40) for name in self._failed], _NAMED)}")]
            )
            self.show([("hint", "--status lists the runs; --retry-failed takes the failures up again")])
        if self._tally[wording.NEEDS_YOU]:
            self.show([("hint", '`agentsup resume JOB "MESSAGE"` answers a job that needs you')])
        if hint:
            self.show([("hint", hint)])
        summary = counts(self._tally)
        if self._earlier:
            summary += f" ({self._earlier} had ended before)"
        summary += _in_all(cost or self._cost)
        if not self.all_succeeded or not self._output.quiet:
            self.show([("green" if self.all_succeeded else "red", summary)])

    def status(self) -> list[StyledLine]:
        done = self._total - len(self._open)
        running = list(self._running.items())
        bar = ("━" * (_BAR * done // self._total)).ljust(_BAR, "·")
        lines = [("bold", f"{bar} {done}/{self._total} done, {len(self._failed)} failed")]
        for name, latest in running[:_ROWS]:
            lines.append(("dim", f"  {terminal.one_line(str(name), 20):<20} {_activity(latest.progress)}"))
        if len(running) > _ROWS:
            lines.append(("dim", f"  and {len(running) - _ROWS} more"))
        return lines


def _outcome(result: Result) -> str:
    facts = ["verified"] if result.verified else []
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
    blank = Result(run_id="", status="failed", harness=entry.job.harness, failure=parked_by)
    return {**msgspec.to_builtins(blank), "run_id": None, "status": "parked" if parked_by else "pending"}


def counts(tally: Counter[str]) -> str:
    parts = ", ".join(f"{count} {status}" for status, count in tally.most_common())
    return f"{terminal.some(tally.total(), 'job')}: {parts}"


def _activity(progress: Progress) -> str:
    started = progress.attempt
    if not started:
        return "waiting"
    doing = terminal.one_line(progress.open_calls[-1].detail) if progress.open_calls else ""
    elapsed = terminal.span(-seconds_until(started.at))
    return f"{started.harness:<7} attempt {started.number} {elapsed:>6}  {doing}"


def state_of(job: JobStatus) -> str:
    return wording.state(job.status, job.needs_you)


def cost_of_job(job: JobStatus) -> Cost:
    return cost_of(job.usage or Usage(complete=job.status == "pending"))


def _in_all(cost: Cost) -> str:
    return f"; {wording.short_cost(cost)} in all" if cost.usd else ""


def print_statuses(statuses: Sequence[JobStatus]) -> None:
    """A branch is there to be copied, so it is never cut: it gets a line of its own."""
    rows = [
        (terminal.one_line(str(job.id)), state_of(job), job.run_id or "-", wording.short_cost(cost_of_job(job)))
        for job in statuses
    ]
    heading, *lines = terminal.table(("JOB", "STATE", "RUN", "COST"), *rows, fit=0)
    terminal.out(heading)
    for line, job in zip(lines, statuses, strict=True):
        terminal.out(f"{line}\n  branch {terminal.safe(job.branch)}" if job.branch else line)
        terminal.out_indented(wording.remark(job.status, job.last_words))
    terminal.out(counts(Counter(map(state_of, statuses))) + _in_all(sum(map(cost_of_job, statuses), Cost())))
