"""The one state machine: a process's output and its exit go in, a verdict comes out."""

import re
from collections.abc import Collection, Sequence
from functools import cache
from typing import Any, Literal

import msgspec
from msgspec import Struct

from . import events as ev
from .calls import Deeds
from .failures import F, Failure, failure
from .harness import Access, Exit, Harness
from .resets import reset_time, zone_named
from .rules import Ending, Evidence, first_match, marked
from .wire import MAX_LINE, Lines, salvage

State = Literal["not_started", "running", "completed", "failed"]

# The ending, by the last state and by whether a timer of ours stopped the process.
_ENDINGS: dict[tuple[State, bool], Ending] = {
    ("completed", False): "completed",
    ("completed", True): "completed",
    ("failed", False): "failed",
    ("failed", True): "failed",
    ("running", False): "died",
    ("running", True): "stalled",
    ("not_started", False): "refused",
    ("not_started", True): "stuck",
}
_RESETTING = (F.USAGE_LIMIT, F.RATE_LIMIT, F.OVERLOADED)
_MAX_WORDS = 8000
_MAX_PIECES = 4096
_MAX_OPEN_CALLS = 500


class Verdict(Struct, frozen=True):
    """No failure in any state but `completed` means that the attempt was cancelled."""

    state: State
    failure: Failure | None
    warnings: tuple[str, ...] = ()
    words: str = ""  # The CLI's own, unredacted. They are never stored.
    weak: bool = False  # The class rests on wording that could mean something else, so it sets no cooldown.


@cache
def _decoder(wire: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(wire)


class Protocol:
    """Follows one process. `earlier` is what the run's other attempts did."""

    def __init__(self, harness: Harness, args: Sequence[str] = (), earlier: Deeds = Deeds()) -> None:
        self.harness = harness
        self.open_calls: dict[str, ev.Call] = {}
        self.state: State = "not_started"
        self.session_id: str | None = None
        self.usage: ev.Usage | None = None
        self.progress = 0  # Counts the events that show work going on.
        self.calls = 0
        self.background = 0
        self.skipped = 0  # Unknown events, and lines that are not JSON.
        self._deeds = earlier
        self._reader = harness.reader(args, self.open_calls)
        self._lines = Lines()
        self._answer: list[str] = []
        self._answer_open = False
        self._retrying_at = -1  # The progress at the latest retry notice.
        self._open_turns = 0
        self._turn_promised = False

    @property
    def text(self) -> str:
        """The agent's last message."""
        return "".join(self._answer)

    @property
    def deeds(self) -> Deeds:
        """Of the whole run so far. A call that is still open has an unknown outcome."""
        deeds = self._deeds
        for call in self.open_calls.values():
            deeds = deeds.after(call, "unknown")
        return deeds

    def feed(self, chunk: bytes) -> list[ev.Event]:
        lost = self._lines.skipped
        events = self._read(self._lines.feed(chunk))
        if self._lines.skipped > lost:
            self._reader.lost_line()
        return events

    def close(self) -> list[ev.Event]:
        """The output has ended, perhaps without a last newline."""
        return self.feed(b"\n")

    def _read(self, lines: list[bytes]) -> list[ev.Event]:
        batch: list[ev.Event] = []
        wire, read, apply = self._reader.wire, self._reader.read, self._apply
        decode = _decoder(wire).decode
        for line in lines:
            try:
                decoded = decode(line)
            except (ValueError, RecursionError):
                if (decoded := salvage(line, wire)) is None:
                    self.skipped += bool(line.strip())
                    continue
            events = read(decoded)
            if events is ev.WORKING:
                self.progress += 1
                continue
            for event in events:
                apply(event)
            batch += events
        return batch

    def _apply(self, event: ev.Event) -> None:
        if type(event) is ev.Retrying:
            self._retrying_at = self.progress
            return
        self.progress += 1
        if self.state == "not_started":
            self.state = "running"
        # Exact types, the most frequent first: this runs for every event, and `match` is far slower.
        if type(event) is ev.Text:
            self._say(event)
        elif type(event) is ev.CallStarted:
            self.calls += 1
            self._answer_open = False
            self._open(event.call)
        elif type(event) is ev.CallEnded:
            self.calls += 1
            self.open_calls.pop(event.call.id, None)
            self._deeds = self._deeds.after(event.call, event.outcome)
        elif type(event) is ev.SessionOpened:
            # It goes on a command line later, where it must not pass for a flag.
            if re.fullmatch(r"\w[\w.:-]{0,199}", event.session_id):
                self.session_id = event.session_id
        elif type(event) is ev.TurnStarted:
            self.state = "running"
            self._open_turns += 1
        elif type(event) is ev.TurnEnded:
            self.state = "completed" if event.ok else "failed"
            self._open_turns -= 1
            self._turn_promised = self.background > 0
        elif type(event) is ev.BackgroundChanged:
            self.background = event.tasks
        elif type(event) is ev.UsageReported:
            self.usage = event.usage

    def _open(self, call: ev.Call) -> None:
        self.open_calls[call.id] = call
        if len(self.open_calls) > _MAX_OPEN_CALLS:
            oldest = self.open_calls.pop(next(iter(self.open_calls)))
            self._deeds = self._deeds.after(oldest, "unknown")

    def _say(self, event: ev.Text) -> None:
        if event.delta and self._answer_open:
            self._answer.append(event.text)
            if len(self._answer) > _MAX_PIECES:
                self._answer = [self.text[-MAX_LINE:]]
        else:
            self._answer = [event.text]
        self._answer_open = event.delta

    def verdict(
        self, exit: Exit, stderr: str = "", access: Access | None = None, disabled: Collection[str] = ()
    ) -> Verdict:
        """Judges the process, after `close`. `disabled` holds whole rule ids."""
        state = self.state
        found, words = self._classify(state, exit, stderr, access, disabled)
        if exit.stopped_by and found and found.class_ is F.INTERRUPTED:  # The signal was ours.
            state = "running"
            found, words = self._classify(state, exit, stderr, access, disabled)
        if exit.stopped_by == "cancel" and state in ("not_started", "running"):
            found = None
        warnings = list(self._reader.warnings)
        if self._lines.skipped:
            warnings.append(f"Skipped {self._lines.skipped} line(s) longer than {MAX_LINE >> 20} MiB.")
        if state == "completed" and not found:
            warnings += self._doubts()
        return Verdict(state, found, tuple(warnings), words if found else "")

    def _classify(
        self, state: State, exit: Exit, stderr: str, access: Access | None, disabled: Collection[str]
    ) -> tuple[Failure | None, str]:
        ending = _ENDINGS[state, exit.stopped_by is not None]
        reported = self._reader.evidence(ending, exit, stderr)
        retrying = self._retrying_at == self.progress
        if ending == "stalled" and reported is self._reader.report and not retrying:
            reported = Evidence()  # The CLI got past whatever it last complained of.
        deeds = self._deeds
        thwarted = (deeds.denied and not deeds.succeeded) or (deeds.write_denied and not deeds.changed)
        facts: dict[str, object] = {
            f"exit={exit.exit_code}": exit.exit_code is not None,
            f"signal={exit.signal}": exit.signal is not None,
            "exit-unknown": exit.exit_code is None and exit.signal is None,
            f"stopped_by={exit.stopped_by}": exit.stopped_by is not None,
            "retrying": retrying,
            "empty-reply": "no-output" in reported.marks and not deeds.succeeded,
            "tools-denied": thwarted and access != "read",
        }
        words = reported.words if len(reported.words) <= _MAX_WORDS else _ends(reported.words)
        evidence = marked(facts | dict.fromkeys(reported.marks, True), words)
        prefix = f"{self.harness.name}/"
        off = {rule.removeprefix(prefix) for rule in disabled}
        if not (match := first_match(self.harness.rules, ending, evidence, off)):
            return None, ""
        rule, code = match
        resets_at = None
        if rule.class_ in _RESETTING:
            resets_at = reported.resets_at
            if not resets_at and exit.ended_at:
                resets_at = reset_time(words, exit.ended_at, zone_named(exit.timezone))
        found = failure(rule.class_, prefix + rule.id, rule.source, code=code, resets_at=resets_at, retry=rule.retry)
        return found, words

    def _doubts(self) -> list[str]:
        unfinished = self.background or self.open_calls or self._turn_promised or self._open_turns > 0
        doubts = {
            "Some tool calls were denied.": self._deeds.denied,
            "Background work was left unfinished.": unfinished,
            "The agent gave no answer and used no tool.": not self._answer and not self.calls,
        }
        return [doubt for doubt, holds in doubts.items() if holds]


def _ends(words: str) -> str:
    return f"{words[: _MAX_WORDS // 2]}\n{words[-_MAX_WORDS // 2 :]}"
