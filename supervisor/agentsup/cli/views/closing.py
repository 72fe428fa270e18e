"""The last lines of a run: how it ended, what it spent, and what it changed."""

from collections.abc import Iterator, Sequence

from agentsup_harnesses.events import Call

from ...events import RunStarted
from ...job import Job, targets
from ...recovery.table import hint_for
from ...result import Result
from . import denials, wording
from .terminal import Line, one_line, some, span

_OUTPUT_LINES = 8


def closing_lines(result: Result, start: RunStarted | None, words: str, denied: Sequence[Call]) -> Iterator[Line]:
    job = start.job if start else None
    for warning in result.warnings:
        yield "yellow", f"warning: {one_line(warning, 700)}"
    allow = denials.hint(result, job, denied) if job else None
    hints = [("hint", hint) for hint in (hint_for(result), allow) if hint]
    missing = missing_program(result, job) if job else None
    if result.status == "succeeded":
        yield from hints
        yield from _account(result, start)
    elif missing and len(result.attempts) == 1:
        yield "red", one_line(f"error: {missing}", 400)
        yield from hints
    else:
        yield from _why(result, words, missing)
        yield from _account(result, start)
        yield from hints


def missing_program(result: Result, job: Job) -> str | None:
    if not result.failure or not result.failure.rule_id.endswith("/launch/not-found"):
        return None
    programs = [target.command[0] for target in targets(job) if target.harness == result.harness]
    return f"cannot find {programs[0] if programs else result.harness}: it is not installed, or not on PATH"


def _why(result: Result, words: str, missing: str | None) -> Iterator[Line]:
    for line in wording.failed_checks(result, _OUTPUT_LINES):
        yield "", line
    if result.failure:
        yield "red", one_line(f"failed: {missing or wording.cause(result.failure)}", 400)
    if result.failure and words:
        from ...store.redact import excerpt

        yield "", f"{result.harness} said: {one_line(excerpt(words), 420)}"
    if result.reason:
        yield "", f"stopped because {one_line(result.reason, 400)}"


def _account(result: Result, start: RunStarted | None) -> Iterator[Line]:
    verdict: str = result.status
    if result.status == "succeeded":
        verdict += ", verified" if result.verified else ", not verified"
    style = "green" if result.status == "succeeded" else "red"
    yield style, f"{verdict} ({some(len(result.attempts), 'attempt')}; run {result.run_id})"
    if result.attempts:
        seconds = sum((each.ended_at - each.started_at).total_seconds() for each in result.attempts)
        yield "", f"{span(seconds)} of agent time, {_spending(result, start)}"
    if result.changes and result.changes.branch:
        yield "", one_line(f"branch {result.changes.branch}", 400)
    if result.changes:
        yield "", result.changes.summary()


def _spending(result: Result, start: RunStarted | None) -> str:
    if start and start.policy.max_cost is not None:
        return wording.spending(result.usage, result.attempts)
    # Only a run with a cap loads the prices, which takes up to a second.
    return wording.spending(result.usage, result.attempts, f"for the cost see `agentsup show {result.run_id}`")
