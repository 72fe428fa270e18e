"""opencode's turn. It has no terminal event: a step that leaves nothing to do ends it, and a later event reopens it."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from .. import events as ev
from ..evidence import Ending, Evidence, Exit, Setback, Sign, is_generic, stated_in
from ..harness import Reader
from ..session_log import Spent
from ..wire import Json
from . import calls, errors, lines, logs
from .access import AGENT
from .flags import GRAMMAR
from .loops import Loops

_OVERFLOW = "ContextOverflowError"
_GOES_ON = ("tool-calls", "unknown")
# Seconds. Its own pauses between retries reach 40; and an error that it does not retry ends the turn at once.
_LONGEST_PAUSE = 45
_TO_GIVE_UP = 2


def recognises(event: Json) -> bool:
    return "sessionID" in event and ("part" in event or "error" in event)


class OpencodeReader(Reader):
    wire = lines.Line
    chores = ("todoread", "todowrite", "skill")

    def __init__(self, args: Sequence[str], open_calls: Mapping[str, ev.Call]) -> None:
        super().__init__(args, open_calls)
        self._model = GRAMMAR.scan(args).value("--model") or ""
        self._session_id = ""
        self._usage = ev.Usage()
        self._loops = Loops()
        self._turn_is_open = False
        self._compacting = False  # After an overflow, so the next reply is a summary and no answer.
        self._just_compacted = False  # The latest step was such a summary.
        self._answered = False  # In this step.
        self._rejected = False  # A call of this step.
        self._calling_message: str | None = None  # A reply that is retried keeps its id.
        self._replied_at = 0.0
        self._heard_at = 0.0
        self._ref = ""
        self._retry: logs.Retry | None = None
        self._access_lost = False

    def read(self, line: lines.Line) -> Sequence[ev.Event]:
        events: list[ev.Event] = []
        if line.session_id and not self._session_id:
            self._session_id = line.session_id
            events.append(ev.SessionOpened(line.session_id))
        if not self._turn_is_open:
            self._turn_is_open = True
            events.append(ev.TurnStarted())
        self._heard_at = line.timestamp
        match line:
            case lines.StepStart():
                self._start_step(line)
            case lines.Text():
                events += self._text(line.part)
            case lines.ToolUse():
                events += self._call(line.part)
            case lines.StepFinish():
                events += self._finish_step(line)
            case lines.Error():
                events += self._error(line.error)
        return events or ev.WORKING

    def lost_line(self) -> None:
        self._answered = True  # It may have been the answer.

    def _start_step(self, line: lines.StepStart) -> None:
        self.may_be_in_a_call = not self._compacting
        self.report = Evidence()
        self._answered = False
        self._rejected = False
        self._replied_at = line.timestamp

    def _text(self, part: lines.Part) -> list[ev.Event]:
        if part.synthetic:  # Its own prompt, after a compaction.
            self._answered = False
            if not self._just_compacted:
                self._loops.note_compaction()
            return []
        if self._compacting:
            return []
        if part.text.strip():
            self._answered = True
            return [ev.Text(part.text)]
        return []

    def _call(self, part: lines.Part) -> list[ev.Event]:
        ended = calls.ended(part)
        self._calling_message = part.message_id
        self._loops.note_call(ended.call, part)
        if calls.was_rejected(part):
            self._rejected = True
        if part.tool == "task" and ended.outcome != "denied":  # A subagent's steps are in no event.
            self._usage = replace(self._usage, complete=False)
        return [ev.CallStarted(ended.call), ended]

    def _finish_step(self, line: lines.StepFinish) -> list[ev.Event]:
        reason = line.part.reason
        has_called = line.part.message_id == self._calling_message
        self.may_be_in_a_call = False
        self._loops.note_step(is_unfinished=reason in _GOES_ON and not has_called)
        self.rut = self._loops.rut
        counted = self._count(line)
        self._just_compacted = self._compacting and reason == "stop"
        self._compacting = False
        if has_called or self._just_compacted or reason in _GOES_ON:
            return [counted]
        if reason != "stop":
            self.report = Evidence(codes=(reason,), signs=frozenset({Sign.NO_ERROR_GIVEN}))
        elif not self._answered:
            self.report = Evidence(signs=frozenset({Sign.EMPTY_REPLY}))
        return [counted, self._end_turn(ok=reason == "stop")]

    def _count(self, line: lines.StepFinish) -> ev.UsageReported:
        tokens = line.part.tokens
        spent = Spent(
            request_id=line.part.id,
            model=self._model,
            at=line.at,
            input_tokens=tokens.input + tokens.cache.read + tokens.cache.write,
            cached_input_tokens=tokens.cache.read,
            cache_write_tokens=tokens.cache.write,
            output_tokens=tokens.output + tokens.reasoning,
            cost_usd=line.part.cost or None,  # It gives 0 for a model whose price it does not know.
        )
        self.requests.append(spent)
        self._usage += replace(spent.usage, cost_usd=spent.cost_usd)
        return ev.UsageReported(self._usage)

    def _error(self, error: lines.Problem) -> list[ev.Event]:
        data = error.data
        earlier = self.report  # One failure can take two events.
        if earlier.codes[:1] == (_OVERFLOW,) and error.name != _OVERFLOW:  # The compaction has a failure of its own.
            earlier = Evidence()
        words = "\n".join(text for text in (earlier.words, data.message, data.response_body) if text)
        stated = stated_in(logs.without_quotes(words))
        self.report = replace(stated, status=data.status_code or stated.status, codes=(error.name, *stated.codes))
        self._ref = data.ref
        self.may_be_in_a_call = False
        if error.name == _OVERFLOW and not self._compacting:
            self._compacting = True
            self._loops.note_compaction()
            return []
        return [ev.UsageReported(self._usage), self._end_turn(ok=False)]

    def _end_turn(self, ok: bool) -> ev.TurnEnded:
        self._turn_is_open = False
        return ev.TurnEnded(ok)

    def overhear(self, stderr: str) -> None:
        self._retry = logs.latest_retry(stderr)
        if f'agent "{AGENT}" not found' in logs.complaints(stderr):  # It goes on with its default, which has no limits.
            self._access_lost = True

    def setback(self) -> Setback | None:
        if self._access_lost or self._loops.sign:
            return Setback(patience=0)
        retry = self._pending_retry()
        if not retry:
            return None
        if errors.is_lasting(stated_in(retry.words)):
            return Setback(_TO_GIVE_UP, retry)
        # Nothing would show that a subagent has got over it.
        return Setback(_LONGEST_PAUSE, retry) if self._is_own(retry) else None

    def _pending_retry(self) -> logs.Retry | None:
        retry = self._retry
        if not retry:
            return None
        got_on_at = self._replied_at if self._is_own(retry) else self._heard_at
        return retry if retry.at >= got_on_at else None

    def _is_own(self, retry: logs.Retry) -> bool:
        return not self._session_id or retry.session_id == self._session_id

    def owes_a_turn(self, exit: Exit) -> bool:
        return exit.stopped_by == "futile"  # In a loop of compactions, every summary looks like an answer.

    def evidence(self, ending: Ending, exit: Exit, stderr: str) -> Evidence:
        self.overhear(stderr)
        if self._access_lost:
            return Evidence(signs=frozenset({Sign.ACCESS_LOST}))
        if ending in ("stalled", "stuck"):
            return self._held_up_by()
        if ending == "died":
            return self._ended_by(exit)
        if ending == "refused":
            return Evidence(words=logs.complaints(stderr))
        if ending == "failed" and self._ref:  # The event's own words say only that the log has more.
            return self._explained_by(logs.cause_of(self._ref, stderr) or "Unknown error")
        if ending == "failed" and is_generic(self.report.words):
            return self._explained_by(logs.cause_of("", stderr))
        return self.report

    def _held_up_by(self) -> Evidence:
        if self._loops.sign:
            return Evidence(signs=frozenset({self._loops.sign}))
        retry = self._pending_retry()
        if retry and self.setback():
            return replace(stated_in(retry.words), signs=frozenset({Sign.RETRYING}))
        return Evidence()

    def _ended_by(self, exit: Exit) -> Evidence:
        """It exits by itself after a rejected call, and after an overflow if compaction is switched off."""
        if exit.signal or exit.exit_code not in (None, 0, 1) or self.may_be_in_a_call:
            return Evidence()
        if self._rejected:
            return Evidence(signs=frozenset({Sign.TOOLS_DENIED}))
        return self.report
