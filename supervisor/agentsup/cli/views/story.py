"""A run's events, told as lines for a person."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from agentsup_harnesses import events as ev
from agentsup_harnesses.failures import Failure

from ...events import AttemptEnded, AttemptStarted, RolledBack, RollingBack, RunStarted, Waiting
from ...job import Target, targets
from ...recovery.table import POLICY
from ...result import Attempt, Result
from .terminal import one_line, some, span

Line = tuple[str, str]  # A rich style, and text that is safe to print.


class Story:
    def __init__(self, verbose: bool) -> None:
        self.verbose = verbose
        self.start: RunStarted | None = None
        self.attempt: AttemptStarted | None = None
        self.waiting: Waiting | None = None
        self.doing = ""
        self.tokens = 0
        self._failed: Attempt | None = None  # Told when it is retried; otherwise the summary has it.

    def tell(self, batch: Sequence[ev.Event]) -> Iterator[Line]:
        for event in batch:
            kind = type(event)
            if kind is ev.CallEnded and not self.verbose:
                self.doing = "thinking"
            elif type(event) is ev.CallStarted and not self.verbose:
                self.doing = f"{event.call.name}: {event.call.detail}"
            elif kind is not ev.Text or self.verbose:
                yield from self._tell(event)

    def _tell(self, event: ev.Event) -> Iterator[Line]:
        if self._failed and isinstance(event, AttemptStarted | Waiting | RollingBack):
            failed, self._failed = self._failed, None
            yield "yellow", f"attempt {failed.number}: {outcome(failed)}"
        match event:
            case RunStarted():
                self.start = event
            case AttemptStarted():
                self.attempt, self.waiting, self.doing = event, None, "starting"
                if self.verbose or event.rung != "initial":
                    target = Target(event.harness, event.model)
                    yield "cyan", one_line(f"attempt {event.number}: {event.rung} on {target}")
            case AttemptEnded(attempt=attempt):
                self._failed = None if attempt.succeeded else attempt
            case Waiting():
                self.waiting = event
                if event.seconds >= 1 or self.verbose:
                    yield "dim", one_line(f"waiting {span(event.seconds)}: {event.reason}")
            case RollingBack():
                self.waiting, self.doing = None, "rolling back"
            case RolledBack():
                yield "dim", "rolled back"
            case ev.UsageReported(usage=usage):
                self.tokens = usage.input_tokens + usage.output_tokens
            case ev.CallStarted(call=call):
                self.doing = f"{call.name}: {call.detail}"
            case ev.Retrying():
                self.doing = "the CLI is retrying a request"
            case ev.TurnStarted() | ev.CallEnded():
                self.doing = "thinking"
        if self.verbose and (text := describe(event)):
            yield "dim", f"  {text}"

    def status(self) -> list[Line]:
        if not self.start or not (self.attempt or self.waiting):
            return [("", "starting")]
        facts = [span(-seconds_until(self.start.at))] + [f"{self.tokens:,} tokens"] * bool(self.tokens)
        if a := self.attempt:
            facts[:0] = [f"attempt {a.number}", a.rung, str(Target(a.harness, a.model))]
        doing = self.doing
        if self.waiting:
            doing = f"{self.waiting.reason}: {span(max(seconds_until(self.waiting.until), 0))} to go"
        return [("bold", one_line(" · ".join(facts))), ("dim", f"  {one_line(doing)}")]

    def summary(self, result: Result, words: str = "") -> Iterator[Line]:
        attempts = result.attempts
        facts = [some(len(attempts), "attempt")]
        if attempts:
            facts.append(span((attempts[-1].ended_at - attempts[0].started_at).total_seconds()))
        if tokens := result.usage.input_tokens + result.usage.output_tokens:
            facts.append(f"{tokens:,}{'+' * (not result.usage.complete)} tokens")
        if result.usage.cost_usd:
            facts.append(f"${result.usage.cost_usd:.2f}")
        tally = f"{', '.join(facts)}; run {result.run_id}"
        for warning in result.warnings:
            yield "yellow", f"warning: {one_line(warning, 400)}"
        if result.status == "succeeded":
            yield "green", f"succeeded ({tally})"
        elif not (failure := result.failure):
            yield "red", f"{result.status}{f': {one_line(result.reason, 400)}' if result.reason else ''} ({tally})"
            if result.status == "cancelled":
                yield "hint", f"`agentsup resume {result.run_id}` goes on from here"
        elif failure.rule_id.endswith("/launch/not-found") and self.start and self.attempt:
            program = targets(self.start.job)[self.attempt.launch.target].command[0]
            yield "red", one_line(f"error: cannot find {program}: it is not installed, or not on PATH", 400)
            yield "hint", "install it, or give its path with --executable; `agentsup doctor` shows what is found"
        else:
            yield "red", f"failed: {failure.class_}: {failure.message}"
            if words:
                from ...store.redact import excerpt

                yield "", f"{result.harness} said: {one_line(excerpt(words), 420)}"
            yield "dim", f"stopped because {one_line(result.reason or '', 400)} ({tally})"
            yield "hint", _hint(failure).format(run=result.run_id)


def _hint(failure: Failure) -> str:
    if failure.rule_id.endswith("/cooldown/active"):
        return "an earlier run met this limit; if it has lifted, pass --ignore-cooldown"
    if failure.rule_id.endswith("/store/disk-full"):
        return "free some space (`agentsup prune` may), then `agentsup resume {run}`"
    return POLICY[failure.class_].hint


def outcome(attempt: Attempt) -> str:
    if not (failure := attempt.failure):
        return "succeeded" if attempt.succeeded else "cancelled"
    return f"{failure.class_}: {failure.message}"


def describe(event: ev.Event) -> str | None:
    match event:
        case ev.SessionOpened():
            return one_line(f"session {event.session_id}")
        case ev.Text():
            return one_line(f"says: {event.text}")
        case ev.CallStarted(call=call):
            return one_line(f"{call.name}: {call.detail}")
        case ev.CallEnded(call=call) if event.outcome != "ok":
            return one_line(f"{call.name} {event.outcome}: {call.detail}")
        case ev.Retrying():
            return "the CLI retries a request"
        case ev.BackgroundChanged():
            return some(event.tasks, "background task")
    return None


def seconds_until(moment: datetime) -> float:
    return (moment - datetime.now(UTC)).total_seconds()
