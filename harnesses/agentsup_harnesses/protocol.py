"""The one state machine: a process's output and its exit go in, a verdict comes out."""

import re
from collections.abc import Collection, Sequence
from io import StringIO
from itertools import groupby
from operator import methodcaller
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from . import closing
from . import events as ev
from .calls import CallSummary, sandbox_failed
from .closing import Declared
from .harness import Access, Harness
from .parsing.cuts import ends_of
from .parsing.lines import MAX_LINE, Lines, decode_lines
from .reader import WORKING, AnsweredItself, AskedAgain, CallMayBeOpen, Hint, ReplyBegan, Reported, Working
from .verdict.evidence import MAX_WORDS, Ending, Evidence, Exit, Sign, Standstill, past_gateway
from .verdict.failures import FailureClass, Finding, Remedy
from .verdict.resets import reset_time, zone_of_process
from .verdict.rules import Strength, strongest, table

State = Literal["not_started", "running", "completed", "failed"]

# The ending, by the last state and by whether we stopped the process.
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
_RESETTING = (FailureClass.USAGE_LIMIT, FailureClass.RATE_LIMIT, FailureClass.OVERLOADED)
_NOT_DONE: dict[Declared | None, Sign] = {"question": Sign.ASKED, "blocked": Sign.BLOCKED, None: Sign.UNCLOSED}
_MAX_CALLS_KEPT = 500


class Verdict(Struct, frozen=True):
    """With no finding, the turn has succeeded if it is `completed`, and was cancelled otherwise."""

    state: State
    finding: Finding | None
    warnings: tuple[str, ...] = ()
    words: str = ""  # The CLI's own, unredacted. They are never stored.
    weak: bool = False  # The class rests on wording that could mean something else, so it sets no cooldown.
    declared: Declared | None = None

    @property
    def remedy(self) -> Remedy | None:
        return self.finding.remedy if self.finding else None


class Protocol:
    """Follows one process. `earlier` is what the run's other attempts did.

    With `shape_is_checked`, the caller validates the answer, so one of the wrong shape is no failure here. With
    `closing_line`, the prompt has asked for one.
    """

    def __init__(
        self,
        harness: Harness,
        args: Sequence[str] = (),
        earlier: CallSummary = CallSummary(),
        shape_is_checked: bool = False,
        closing_line: bool = False,
    ) -> None:
        self.harness = harness
        self.open_calls: dict[str, ev.Call] = {}
        self.hidden_calls: dict[str, ev.Call] = {}  # Those that are open in the session log, and not in the stream.
        self.state: State = "not_started"
        self.session_id: str | None = None
        self.usage: ev.Usage | None = None
        self.progress = 0  # It grows whenever there is a sign of work going on.
        self.has_calls = False
        self.replies = 0  # If the stream tells them apart.
        self.background = 0  # Tasks and wakeups, each of which leads to another turn.
        self.skipped = 0  # Unknown events, and lines that are not JSON.
        self._call_summary = earlier
        self._args = args
        self._shape_is_checked = shape_is_checked
        self._closing_line = closing_line
        self._reader = harness.reader(args, self.open_calls, shape_is_checked)
        self._report = Evidence()
        self._usage_at_least = ev.Usage()
        self._answered_itself = False
        self._call_may_be_open = False
        self._lines = Lines()
        self._message = StringIO()
        self._message_open = False
        self._message_before = ""  # If no call lies between the two.
        self._answered = False  # Since the last call that is no chore began.
        self._last_tried = ""  # The id of that call.
        self._kept_from_it: Sign | None = None  # Why it did not run.
        self._succeeded = False  # A call of this process, where `_call_summary` is of the whole run.
        self._worked = False  # The same, without chores.
        self._sandbox_failed = False
        self._denied: set[tuple[str, str]] = set()  # By name and detail.
        self._insisting = False  # The latest call is one that was denied before.
        self._latest: Literal["event", "retry notice", "lost line"] = "event"
        self._open_turns = 0
        self._turn_promised = False

    @property
    def text(self) -> str:
        """The agent's last message, without its closing line."""
        if not self._closing_line:
            return self._message.getvalue()
        return closing.split(self._message.getvalue())[0] or closing.split(self._message_before)[0]

    @property
    def declared(self) -> Declared | None:
        return closing.split(self._message.getvalue())[1] if self._closing_line and self._answered else None

    @property
    def is_retrying(self) -> bool:
        """Whether the latest news is of a request that the CLI tries again."""
        return self._latest == "retry notice" or self._reader.is_retrying()

    @property
    def usage_so_far(self) -> ev.Usage | None:
        """The latest report or, during a turn, as much as the stream has shown."""
        at_least = self._usage_at_least
        if at_least.input_tokens <= (self.usage.input_tokens if self.usage else 0):
            return self.usage
        reported = self.usage or ev.Usage()
        return replace(at_least, output_tokens=reported.output_tokens, cost_usd=reported.cost_usd)

    @property
    def call_summary(self) -> CallSummary:
        """Of the whole run so far. A call that is still open has an unknown outcome."""
        call_summary = self._call_summary
        for call in (*self.open_calls.values(), *self.hidden_calls.values()):
            call_summary = call_summary.after(call, "unknown")
        return replace(call_summary, effects=True) if self._call_may_be_open else call_summary

    @property
    def is_in_a_call(self) -> bool:
        """Whether a call is open, or may be."""
        return bool(self.open_calls or self.hidden_calls or self._call_may_be_open)

    def standstill(self) -> Standstill | None:
        return self._reader.standstill()

    def hear_stderr(self, stderr: str) -> None:
        self._reader.hear_stderr(stderr)

    def feed(self, chunk: bytes) -> list[ev.Event]:
        skipped_before = self._lines.skipped
        lines = self._lines.feed(chunk)
        if self._lines.skipped > skipped_before:
            self._latest = "lost line"
            self._answered = True  # It may have been the answer.
            self._reader.lost_line()
        return self._read(lines)

    def add_hidden(self, event: ev.CallStarted | ev.CallEnded) -> None:
        """A call that only the session log has. It may be told of late, so it says nothing about the turn."""
        if isinstance(event, ev.CallEnded):
            self.hidden_calls.pop(event.call.id, None)
            self._end_call(event, is_hidden=True)
        else:
            self.has_calls = True
            self.hidden_calls[event.call.id] = event.call
        self.progress += 1

    def close(self) -> list[ev.Event]:
        """The output has ended, perhaps without a last newline."""
        return self.feed(b"\n")

    def _read(self, lines: list[bytes]) -> list[ev.Event]:
        batch: list[ev.Event] = []
        for is_filler, run in groupby(lines, methodcaller("startswith", self._reader.filler)):
            if is_filler:
                self._advance()
                continue
            for line in decode_lines(run, self._reader.wire):
                if line is None:
                    self.skipped += 1
                    continue
                events = self._reader.read(line)
                if events is WORKING:
                    self._advance()
                    continue
                for event in events:
                    self._apply(event)
                batch += events
        return batch

    def _advance(self) -> None:
        self._latest = "event"
        if not self._insisting:
            self.progress += 1

    def _take_hint(self, hint: Hint) -> None:
        if type(hint) is ReplyBegan:
            self.replies += 1
            self._usage_at_least += hint.usage
            self._advance()
        elif type(hint) is Working:
            self._advance()
        elif type(hint) is Reported:
            self._report = hint.evidence
        elif type(hint) is CallMayBeOpen:
            self._call_may_be_open = hint.is_possible
        elif type(hint) is AnsweredItself:
            self._answered_itself = True
        elif type(hint) is AskedAgain:
            self._answered = False

    def _apply(self, event: ev.Event) -> None:
        # Exact types, the most frequent first: this runs for every event, and `match` is far slower.
        if type(event) is ev.Text:
            self._say(event)
        elif type(event) is ev.CallStarted:
            self._start_call(event.call)
        elif type(event) is ev.CallEnded:
            self._end_call(event)
        elif isinstance(event, Hint):
            self._take_hint(event)
            return
        elif type(event) is ev.Retrying:
            self._latest = "retry notice"
            return
        else:
            self._follow_turn(event)
        if self.state == "not_started":
            self.state = "running"
        self._advance()

    def _follow_turn(self, event: ev.Event) -> None:
        match event:
            case ev.SessionOpened():
                # It goes on a command line later, where it must not pass for a flag.
                if re.fullmatch(r"\w[\w.:-]{0,199}", event.session_id):
                    self.session_id = event.session_id
            case ev.TurnStarted():
                self.state = "running"
                self._open_turns += 1
            case ev.TurnEnded():
                self.state = "completed" if event.ok else "failed"
                self._open_turns -= 1
                self._turn_promised = self.background > 0
                self._insisting = False
            case ev.BackgroundChanged():
                self.background = event.tasks
            case ev.UsageReported():
                self.usage = event.usage

    def _start_call(self, call: ev.Call) -> None:
        self.has_calls = True
        self._message_open = False
        if call.name not in self._reader.chores:
            self._answered = False
        self._insisting = (call.name, call.detail) in self._denied
        self.open_calls[call.id] = call
        if len(self.open_calls) > _MAX_CALLS_KEPT:
            oldest = self.open_calls.pop(next(iter(self.open_calls)))
            self._call_summary = self._call_summary.after(oldest, "unknown")

    def _end_call(self, event: ev.CallEnded, is_hidden: bool = False) -> None:
        call = event.call
        self.has_calls = True
        was_open = self.open_calls.pop(call.id, None)
        is_a_chore = event.outcome == "ok" and call.name in self._reader.chores
        if not is_a_chore:
            self._call_summary = self._call_summary.after(call, event.outcome)
            if was_open or is_hidden or call.id == self._last_tried:  # A denial can be told long after its call.
                self._last_tried = call.id
                self._kept_from_it = _why_it_did_not_run(event)
        if event.outcome == "denied":
            if len(self._denied) >= _MAX_CALLS_KEPT:
                self._denied.clear()
            self._denied.add((call.name, call.detail))
            return
        self._insisting = False
        if event.outcome == "ok":
            self._succeeded = True
            self._worked = self._worked or not is_a_chore
        elif sandbox_failed(call, event.output):
            self._sandbox_failed = True

    def _say(self, event: ev.Text) -> None:
        if not (event.delta and self._message_open):
            if self._answered and not event.text.strip() and not event.delta:
                return
            self._message_before = self._message.getvalue() if self._answered else ""
            self._message = StringIO()
        elif self._message.tell() > 2 * MAX_LINE:
            kept = self._message.getvalue()[-MAX_LINE:]
            self._message = StringIO()
            self._message.write(kept)
        self._message.write(event.text)
        self._message_open = event.delta
        if not self._answered and event.text.strip():
            self._answered = True

    def verdict(
        self, exit: Exit, stderr: str = "", access: Access | None = None, disabled: Collection[str] = ()
    ) -> Verdict:
        """Judges the process, after `close`. `disabled` holds whole rule ids."""
        state = self.state
        if state == "completed" and not exit.lives_on and self._reader.owes_a_turn(exit):
            state = "running"
        verdict = self._judge(state, exit, stderr, access, disabled)
        if exit.stopped_by and verdict.finding and verdict.finding.class_ is FailureClass.INTERRUPTED:
            verdict = self._judge("running", exit, stderr, access, disabled)  # The signal was ours.
        if exit.stopped_by == "cancel" and verdict.state in ("not_started", "running"):
            verdict = Verdict(verdict.state, None)
        warnings = []
        if self._lines.skipped:
            warnings.append(f"Skipped {self._lines.skipped} line(s) longer than {MAX_LINE >> 20} MiB.")
        if verdict.state == "completed" and not verdict.finding:
            warnings += self._reservations(exit, stderr)
        declared = self.declared if verdict.state == "completed" else None
        return replace(verdict, warnings=tuple(warnings), declared=declared)

    def _judge(
        self, state: State, exit: Exit, stderr: str, access: Access | None, disabled: Collection[str]
    ) -> Verdict:
        ending = _ENDINGS[state, exit.stopped_by is not None]
        evidence = self._evidence(ending, exit, stderr, access)
        off = {rule.id for rule in table(self.harness.rules, ending) if self.harness.rule_id(rule) in disabled}
        match = strongest(self.harness.rules, ending, evidence, exit, off)
        if not match:
            return Verdict(state, None)
        rule = match.rule
        resets_at = None
        if rule.class_ in _RESETTING:
            resets_at = evidence.resets_at
            if not resets_at and exit.ended_at:
                resets_at = reset_time(evidence.words, exit.ended_at, zone_of_process(exit.timezone))
        found = Finding(rule.class_, self.harness.rule_id(rule), rule.when.source, match.code, resets_at, rule.remedy)
        return Verdict(state, found, words=evidence.words, weak=rule.strength is Strength.WEAK)

    def _evidence(self, ending: Ending, exit: Exit, stderr: str, access: Access | None) -> Evidence:
        retrying = self._latest == "retry notice"
        has_got_past_it = ending == "stalled" and not retrying
        reported = self._reader.evidence(ending, exit, Evidence() if has_got_past_it else self._report, stderr)
        signs = set(reported.signs)
        if retrying:
            signs.add(Sign.RETRYING)
        if ending == "completed":
            signs |= self._hollow(reported, access)
        elif self._lines.skipped and not exit.signal and (self._latest == "lost line" or not exit.exit_code):
            signs.add(Sign.LINE_LOST)
        if ending == "refused" and _starts_with_a_flag(reported.words, self._args):
            signs.add(Sign.FLAG_REFUSED)
        if self._shape_is_checked:
            signs.discard(Sign.SCHEMA_UNANSWERED)
        words = ends_of(reported.words, MAX_WORDS)
        return replace(reported, words=words, status=past_gateway(reported.status, words), signs=frozenset(signs))

    def _hollow(self, reported: Evidence, access: Access | None) -> set[Sign]:
        """What is wrong with a turn that the CLI calls a success."""
        signs = self._kept_from_work(reported)
        if access == "read":  # Denials are to be expected.
            signs.discard(Sign.TOOLS_DENIED)
        if not self._answered and self.open_calls and not self._turn_promised:
            signs.add(Sign.BROKE_OFF)
        if self._lines.skipped and Sign.SCHEMA_UNANSWERED in reported.signs:
            signs.add(Sign.LINE_LOST)
        if self._answered_itself:
            return signs
        if not self._answered and not (self._closing_line and self._succeeded):  # Else a reminder will do.
            signs.add(Sign.EMPTY_REPLY)
        declared = self.declared
        if self._closing_line and declared != "done":
            signs.add(_NOT_DONE[declared])
        if declared == "blocked" and (self._call_summary.denied or Sign.CALL_DENIED in reported.signs):
            signs.add(Sign.BLOCKED_BY_DENIAL)
        return signs

    def _kept_from_work(self, reported: Evidence) -> set[Sign]:
        """Denials, and a sandbox that cannot start. Of a call that only stderr tells of, the place is not known."""
        signs = set()
        summary = self._call_summary
        denied = summary.denied or Sign.CALL_DENIED in reported.signs
        write_denied = summary.write_denied or Sign.WRITE_DENIED in reported.signs
        if (denied and not summary.succeeded) or (write_denied and not summary.changed):
            signs.add(Sign.TOOLS_DENIED)
        if (self._sandbox_failed or Sign.CALL_UNSTARTED in reported.signs) and not self._worked:
            signs.add(Sign.SANDBOX_FAILED)
        if summary.changed:
            return signs
        last = self._kept_from_it
        if not self._closing_line or self.declared == "blocked":
            if last is Sign.SANDBOX_FAILED or Sign.CALL_UNSTARTED in reported.signs:
                signs.add(Sign.SANDBOX_FAILED)
            ended_denied = last is Sign.TOOLS_DENIED or (Sign.CALL_DENIED in reported.signs and not summary.denied)
            if ended_denied and not self.harness.is_read_only(self._args):
                signs.add(Sign.TOOLS_DENIED)
        return signs

    def _reservations(self, exit: Exit, stderr: str) -> list[str]:
        warnings = []
        signs = self._reader.evidence("completed", exit, self._report, stderr).signs
        if self._call_summary.denied or Sign.CALL_DENIED in signs:
            warnings.append("Some tool calls were denied.")
        if self._sandbox_failed or Sign.CALL_UNSTARTED in signs:
            warnings.append("Some commands did not run, because the sandbox could not start.")
        is_unfinished = self.background or self.open_calls or self._turn_promised or self._open_turns > 0
        if is_unfinished and not exit.lives_on:
            warnings.append("Background work was left unfinished.")
        return warnings


def _why_it_did_not_run(ended: ev.CallEnded) -> Sign | None:
    if ended.outcome == "denied":
        return Sign.TOOLS_DENIED
    return Sign.SANDBOX_FAILED if ended.outcome != "ok" and sandbox_failed(ended.call, ended.output) else None


def _starts_with_a_flag(error: str, args: Sequence[str]) -> bool:
    flags = {arg.partition("=")[0] for arg in args if arg.startswith("--")}
    return any(word.rstrip(":") in flags for line in error.splitlines() for word in line.split()[:2])
