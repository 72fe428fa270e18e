"""opencode's turn. It has no terminal event: a step that leaves nothing to do ends it, and a later event reopens it."""

from collections.abc import Mapping, Sequence
from datetime import timedelta

from msgspec.structs import replace

from .. import events as ev
from ..parsing.lines import Json
from ..reader import WORKING, AskedAgain, Billed, CallMayBeOpen, CallTook, Reader, Reported, explained_by
from ..session_log import RequestUsage
from ..verdict.evidence import Ending, Evidence, Exit, Sign, Standstill, is_generic, stated_in
from . import errors, lines
from .access import AGENT
from .config import GRAMMAR

_OVERFLOW = "ContextOverflowError"
_GOES_ON = ("tool-calls", "unknown")
# Seconds. Its own pauses between retries reach 40; and an error that it does not retry ends the turn at once.
_LONGEST_PAUSE = 45
_TO_GIVE_UP = 2
_LONGEST_RESET = timedelta(days=366)


def recognises(event: Json) -> bool:
    return "sessionID" in event and ("part" in event or "error" in event)


class OpencodeReader(Reader):
    wire = lines.Line
    chores = frozenset({"todoread", "todowrite", "skill"})

    def __init__(self, args: Sequence[str], open_calls: Mapping[str, ev.Call], shape_is_checked: bool) -> None:
        super().__init__(args, open_calls, shape_is_checked)
        self._model = GRAMMAR.scan(args).value("--model") or ""
        # Version 2 asks for the rest of a reply that met the output limit.
        self._goes_on = (*_GOES_ON, "length") if "--standalone" in args else _GOES_ON
        self._said = ""  # In this step.
        self._said_before_the_limit = ""
        self._session_id = ""
        self._usage = ev.Usage()
        self._loops = Loops()
        self._turn_is_open = False
        self._compacting = False  # After an overflow, so the next reply is a summary and no answer.
        self._just_compacted = False  # The latest step was such a summary.
        self._has_called = False  # In the latest step that has finished.
        self._rejected = False  # A call of this step.
        self._calling_message: str | None = None  # A reply that is retried keeps its id.
        self._message_id = ""  # Of the latest step.
        self._replied_at = 0.0
        self._heard_at = 0.0
        self._error_report = Evidence()  # Of this step. One failure can take two events.
        self._step_is_open = False
        self._ref = ""
        self._retry: errors.PendingRetry | None = None
        self._access_lost = False
        self._failed_at: float | None = None  # Of version 2's latest error.

    def read(self, line: lines.Line) -> Sequence[ev.Event]:
        events: list[ev.Event] = []
        if line.session_id and not self._session_id:
            self._session_id = line.session_id
            events.append(ev.SessionOpened(line.session_id))
        if self._is_late(line):
            return [*events, *self._catch_up(line)] or WORKING
        if not self._turn_is_open:
            self._turn_is_open = True
            events.append(ev.TurnStarted())
        heard_before = self._heard_at
        self._heard_at = line.timestamp
        match line:
            case lines.StepStart():
                events += self._start_step(line)
            case lines.Text():
                events += self._text(line.part)
            case lines.ToolUse():
                began = line.part.state.time.start or heard_before or line.timestamp
                events += [CallTook((line.timestamp - began) / 1000), *self._call(line.part)]
            case lines.StepFinish():
                events += self._finish_step(line)
            case lines.Error():
                events += self._error_of_version_2(line) if line.error.type else self._error(line.error)
        return events or WORKING

    def _is_late(self, line: lines.Line) -> bool:
        """On its way out, version 2 prints what it has left out so far. That may follow the error which it led to."""
        if self._failed_at is None or isinstance(line, lines.Error):
            return False
        return line.timestamp <= self._failed_at or (line.part.reason == "error" and not self._is_current(line))

    def _is_current(self, line: lines.Line) -> bool:
        return self._step_is_open and line.part.message_id == self._message_id

    def _catch_up(self, line: lines.Line) -> list[ev.Event]:
        if isinstance(line, lines.ToolUse):
            return self._call(line.part)
        return self._count(line) if isinstance(line, lines.StepFinish) else []

    def _start_step(self, line: lines.StepStart) -> list[ev.Event]:
        self._step_is_open = not self._compacting
        self._error_report = Evidence()
        self._rejected = False
        self._replied_at = line.timestamp
        self._message_id = line.part.message_id
        events: list[ev.Event] = [CallMayBeOpen(self._step_is_open), Reported(Evidence()), *WORKING]
        return events if self._has_called else [AskedAgain(), *events]

    def _text(self, part: lines.Part) -> list[ev.Event]:
        if part.synthetic:  # Its own prompt, after a compaction.
            if not self._just_compacted:
                self._loops.note_compaction()
            return []
        if not part.text.strip() or self._compacting:
            return []
        self._said = self._said_before_the_limit + part.text
        self._said_before_the_limit = ""
        return [ev.Text(self._said)]

    def _call(self, part: lines.Part) -> list[ev.Event]:
        ended = lines.call_ended(part)
        self._calling_message = part.message_id
        self._loops.note_call()
        if lines.was_rejected(part):
            self._rejected = True
        if part.tool in ("task", "subagent") and ended.outcome != "denied":  # A subagent's steps are in no event.
            self._usage = replace(self._usage, complete=False)
        return [ev.CallStarted(ended.call), ended]

    def _finish_step(self, line: lines.StepFinish) -> list[ev.Event]:
        reason = line.part.reason
        self._has_called = line.part.message_id == self._calling_message
        self._step_is_open = False
        self._said_before_the_limit = self._said if reason == "length" and not self._has_called else ""
        self._said = ""
        self._loops.note_step(is_unfinished=reason in self._goes_on and not self._has_called)
        events = [CallMayBeOpen(False), *self._count(line)]
        self._just_compacted = self._compacting and reason == "stop"
        self._compacting = False
        if self._has_called or self._just_compacted or reason in self._goes_on:
            return events
        if reason != "stop":
            events.append(Reported(Evidence(codes=(reason,), signs=frozenset({Sign.NO_ERROR_GIVEN}))))
        return [*events, self._end_turn(ok=reason == "stop")]

    def _count(self, line: lines.StepFinish) -> list[ev.Event]:
        tokens = line.part.tokens
        spent = RequestUsage(
            request_id=line.part.id,
            model=self._model,
            at=line.at,
            input_tokens=tokens.input + tokens.cache.read + tokens.cache.write,
            cached_input_tokens=tokens.cache.read,
            cache_write_tokens=tokens.cache.write,
            output_tokens=tokens.output + tokens.reasoning,
            cost_usd=line.part.cost or None,  # It gives 0 for a model whose price it does not know.
        )
        self._usage += replace(spent.usage, cost_usd=spent.cost_usd)
        return [Billed(spent), ev.UsageReported(self._usage)]

    def _error(self, error: lines.Problem) -> list[ev.Event]:
        data = error.data
        earlier = self._error_report
        if earlier.codes[:1] == (_OVERFLOW,) and error.name != _OVERFLOW:  # The compaction has a failure of its own.
            earlier = Evidence()
        words = "\n".join(text for text in (earlier.words, data.message, data.response_body) if text)
        stated = stated_in(errors.without_quotes(words))
        self._error_report = replace(
            stated, status=data.status_code or stated.status, codes=(error.name, *stated.codes)
        )
        self._ref = data.ref
        self._step_is_open = False
        events: list[ev.Event] = [CallMayBeOpen(False), Reported(self._error_report), *WORKING]
        if error.name == _OVERFLOW and not self._compacting:
            self._compacting = True
            self._loops.note_compaction()
            return events
        return [*events, ev.UsageReported(self._usage), self._end_turn(ok=False)]

    def _error_of_version_2(self, line: lines.Error) -> list[ev.Event]:
        error = line.error
        if error.is_of_a_lost_server:  # That is a crash, and a call may have been running.
            return []
        stated = stated_in("\n".join(filter(None, [error.message, error.response.body])))
        report = replace(stated, status=error.status or stated.status, codes=(error.type, *stated.codes))
        if 0 < error.retry_after_ms / 1000 <= _LONGEST_RESET.total_seconds():
            report = replace(report, resets_at=line.at + timedelta(milliseconds=error.retry_after_ms))
        self._failed_at = line.timestamp
        self._step_is_open = False
        return [CallMayBeOpen(False), Reported(report), ev.UsageReported(self._usage), self._end_turn(ok=False)]

    def _end_turn(self, ok: bool) -> ev.TurnEnded:
        self._turn_is_open = False
        return ev.TurnEnded(ok)

    def hear_stderr(self, stderr: str) -> None:
        self._retry = errors.latest_retry(stderr)
        if f'agent "{AGENT}" not found' in errors.complaints(
            stderr
        ):  # It goes on with its default, which has no limits.
            self._access_lost = True

    def standstill(self) -> Standstill | None:
        if self._access_lost or self._loops.sign:
            return Standstill(patience=0)
        retry = self._pending_retry()
        if not retry:
            return None
        if errors.is_lasting(stated_in(retry.words)):
            return Standstill(_TO_GIVE_UP, retry)
        # Nothing would show that a subagent has got over it.
        return Standstill(_LONGEST_PAUSE, retry) if self._is_own(retry) else None

    def _pending_retry(self) -> errors.PendingRetry | None:
        retry = self._retry
        if not retry:
            return None
        got_on_at = self._replied_at if self._is_own(retry) else self._heard_at
        return retry if retry.at >= got_on_at else None

    def _is_own(self, retry: errors.PendingRetry) -> bool:
        return not self._session_id or retry.session_id == self._session_id

    def owes_a_turn(self, exit: Exit) -> bool:
        return exit.stopped_by == "futile"  # In a loop of compactions, every summary looks like an answer.

    def evidence(self, ending: Ending, exit: Exit, report: Evidence, stderr: str) -> Evidence:
        self.hear_stderr(stderr)
        if self._access_lost:
            return Evidence(signs=frozenset({Sign.ACCESS_LOST}))
        if ending in ("stalled", "stuck"):
            return self._held_up_by()
        if ending == "died":
            return self._ended_by(exit, report)
        if ending == "refused":
            return Evidence(words=errors.complaints(stderr))
        if ending == "failed" and self._ref:  # The event's own words say only that the log has more.
            return explained_by(errors.cause_of(self._ref, stderr) or "Unknown error", report)
        if ending == "failed" and is_generic(report.words):
            return explained_by(errors.cause_of("", stderr), report)
        return report

    def _held_up_by(self) -> Evidence:
        if self._loops.sign:
            return Evidence(signs=frozenset({self._loops.sign}))
        retry = self._pending_retry()
        if retry and self.standstill():
            return replace(stated_in(retry.words), signs=frozenset({Sign.RETRYING}))
        return Evidence()

    def _ended_by(self, exit: Exit, report: Evidence) -> Evidence:
        """It exits by itself after a rejected call, and after an overflow if compaction is switched off."""
        if exit.signal or exit.exit_code not in (None, 0, 1) or self._step_is_open:
            return Evidence()
        if self._rejected:
            return Evidence(signs=frozenset({Sign.TOOLS_DENIED}))
        return report


_MAX_COMPACTIONS = 3
_MAX_UNFINISHED = 5


class Loops:
    """opencode can send request after request, so that no timer sees it, and it has no limit of its own."""

    def __init__(self) -> None:
        self._compactions = 0  # Since the latest call.
        self._unfinished = 0  # Replies in a row that had neither a call nor a reason for their end.

    @property
    def sign(self) -> Sign | None:
        if self._compactions >= _MAX_COMPACTIONS:
            return Sign.COMPACTION_LOOP
        return Sign.REPLY_LOOP if self._unfinished >= _MAX_UNFINISHED else None

    def note_compaction(self) -> None:
        self._compactions += 1

    def note_call(self) -> None:
        self._compactions = 0

    def note_step(self, is_unfinished: bool) -> None:
        self._unfinished = self._unfinished + 1 if is_unfinished else 0
