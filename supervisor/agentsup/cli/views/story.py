"""A run's events as they come, told as lines for a person."""

from collections import deque
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from agentsup_harnesses import events as ev

from ...events import (
    AttemptEnded,
    AttemptStarted,
    CheckEnded,
    CheckStarted,
    RolledBack,
    RollingBack,
    RunStarted,
    Waiting,
)
from ...result import Attempt, Result
from . import wording
from .closing import closing_lines
from .terminal import StyledLine, one_line, some, span

_MAX_MESSAGE = 1000
_DENIALS_KEPT = 10


class Story:
    def __init__(self, verbose: bool) -> None:
        self._verbose = verbose
        self._start: RunStarted | None = None
        self._attempt: AttemptStarted | None = None
        self._waiting: Waiting | None = None
        self._doing = ""
        self._earlier_usage = ev.Usage()  # Of the attempts that have ended.
        self._usage = ev.Usage()
        self.denied: deque[ev.Call] = deque(maxlen=_DENIALS_KEPT)
        # These are told only when something follows. Otherwise they are the run's failure and its answer.
        self._failed_checks: list[StyledLine] = []
        self._failed: Attempt | None = None
        self._message = ""

    def tell(self, events: Sequence[ev.Event]) -> Iterator[StyledLine]:
        for event in events:
            # Exact types first, since there can be millions of these and `match` is slow.
            if type(event) is ev.Text:
                if self._verbose:
                    yield from self._hear(event)
            elif type(event) is ev.CallStarted or type(event) is ev.CallEnded:
                self._note_call(event)
                if self._verbose:
                    yield from self._tell(event)
            else:
                self._note(event)
                yield from self._tell(event)

    def status(self) -> list[StyledLine]:
        """For the live view."""
        if not self._start or not (self._attempt or self._waiting):
            return [("", "starting")]
        facts = []
        if self._attempt:
            facts.append(f"attempt {self._attempt.number}")
            facts.append(str(self._attempt.launch.target))
        facts.append(span(-seconds_until(self._start.at)))
        tokens = self._usage.input_tokens + self._usage.output_tokens
        if tokens:
            facts.append(f"{tokens:,} tokens")
        if self._usage.estimated_cost_usd:
            facts.append(f"about {wording.dollars(self._usage.estimated_cost_usd)}")
        doing = self._doing
        if self._waiting:
            doing = f"{span(max(seconds_until(self._waiting.until), 0))} to go: {self._waiting.reason}"
        failed = [(style, f"  {text}") for style, text in self._failed_checks if text != doing]
        return [("bold", one_line(" · ".join(facts))), ("dim", f"  {one_line(doing)}"), *failed]

    def summary(self, result: Result, words: str = "", denied: Sequence[ev.Call] = ()) -> Iterator[StyledLine]:
        """`words` are the CLI's own on the failure. `denied` calls get a hint, for a command that takes `--allow`."""
        if result.status != "succeeded":
            yield from self._held_message()
        lines = closing_lines(result, self._start, words, denied)
        if self._start and self._start.two_way:  # The hints name commands and options that do not apply to it.
            lines = (line for line in lines if line[0] != "hint")
        yield from lines

    def _note_call(self, event: ev.CallStarted | ev.CallEnded) -> None:
        if isinstance(event, ev.CallStarted):
            self._doing = f"{event.call.name}: {event.call.detail}"
            return
        self._doing = "thinking"
        if event.outcome == "denied":
            self.denied.append(event.call)

    def _note(self, event: ev.Event) -> None:
        match event:
            case ev.UsageReported():
                self._usage = self._earlier_usage + event.usage
            case ev.TurnStarted():
                self._doing = "thinking"
            case ev.Retrying():
                self._doing = "the CLI is retrying a request"
            case RunStarted():
                self._start = event
                self.denied.clear()  # A resume may have allowed them.
            case AttemptStarted():
                self._attempt = event
                self._waiting = None
                self._doing = wording.LAUNCHES[event.rung]
            case AttemptEnded():
                self._earlier_usage += event.attempt.usage or ev.Usage()
                self._usage = self._earlier_usage
                self._failed = None if event.attempt.succeeded else event.attempt
            case Waiting():
                self._waiting = event
            case RollingBack():
                self._waiting = None
                self._doing = "rolling back"
            case CheckStarted():
                self._doing = f"checking: {event.command}"
            case CheckEnded():
                self._doing = wording.check(event.check)

    def _tell(self, event: ev.Event) -> Iterator[StyledLine]:
        goes_on = isinstance(event, AttemptStarted | Waiting | RollingBack)
        if isinstance(event, CheckEnded) and not event.check.passed:
            yield from self._held_message()
            self._failed_checks.append(("yellow", wording.check(event.check)))
            return
        if goes_on or isinstance(event, ev.CallStarted):
            yield from self._held_message()
        line = self._line(event)
        if goes_on or line:
            yield from self._failed_checks
            self._failed_checks = []
        is_two_way = self._start is not None and self._start.two_way  # Its next turn may never come.
        if self._failed and (goes_on or is_two_way):
            yield "yellow", one_line(f"attempt {self._failed.number}: {wording.outcome(self._failed)}")
            self._failed = None
        if line:
            yield line

    def _line(self, event: ev.Event) -> StyledLine | None:
        match event:
            case AttemptStarted() if self._verbose or event.rung != "initial":
                launch = wording.launch(event.rung, event.launch.target)
                return "cyan", one_line(f"attempt {event.number}: {launch}")
            case Waiting() if self._verbose or event.seconds >= 1:
                return "dim", one_line(f"waiting {span(event.seconds)}: {event.reason}")
            case RolledBack():
                return "dim", "rolled back"
            case CheckStarted() if self._verbose:
                return "dim", one_line(f"checking: {event.command}")
            case CheckEnded():
                return "green", wording.check(event.check)
        text = describe(event) if self._verbose else None
        return ("dim", f"  {text}") if text else None

    def _hear(self, text: ev.Text) -> Iterator[StyledLine]:
        if not text.delta:
            yield from self._held_message()
        if len(self._message) < _MAX_MESSAGE:
            self._message += text.text[:_MAX_MESSAGE]
        self._doing = f"says: {self._message}"

    def _held_message(self) -> Iterator[StyledLine]:
        if self._message:
            yield "dim", f"  {describe(ev.Text(self._message))}"
        self._message = ""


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
