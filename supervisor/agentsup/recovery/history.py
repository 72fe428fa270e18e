"""What a run has been through: its records and its output go in, its state comes out."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import asdict, replace

import agentsup_harnesses as harnesses
from agentsup_harnesses.calls import MAX_DETAIL
from agentsup_harnesses.events import CallEnded, CallStarted, Event
from agentsup_harnesses.failures import Failure
from agentsup_harnesses.protocol import Protocol

from ..events import AttemptEnded, AttemptStarted, RolledBack, RollingBack, RunEnded, RunStarted
from ..job import Target, targets
from ..result import Result
from .ledger import CallLog, Ledger
from .records import Decided, OutputEnded, Record, Warned
from .steps import Step
from .table import Action
from .tries import Try


class Current(Struct):
    """The attempt that is under way."""

    started: AttemptStarted
    protocol: Protocol
    size: int = 0  # Of the output that has been read.


class History:
    """The loop, `resume`, `show` and `replay` each keep one, and feed it the same things in the same order."""

    start: RunStarted  # The latest. It is the first record of every run.

    def __init__(self) -> None:
        self.targets: list[Target] = []
        self.tries: list[Try] = []
        self.spent = 0  # How many of the tries led to a failure that the user has since chosen to resume.
        self.just_resumed = False
        self.current: Current | None = None
        self.previous_step: Step | None = None  # Since the latest attempt or start.
        self.rollback_failed = False
        self.text = ""
        self.warnings: list[str] = []
        self.damaged: list[int] = []  # The attempts whose output is not all there.
        self.result: Result | None = None
        self._ledger = Ledger()  # Without the calls, and without the current attempt.
        self._calls = CallLog()

    @property
    def ledger(self) -> Ledger:
        ledger = self._ledger
        if self.current:
            ledger = replace(ledger, **asdict(self.current.protocol.deeds))
        return replace(
            ledger,
            effects=ledger.effects or self._ledger.effects,
            unreliable=self._ledger.unreliable,
            calls=tuple(self._calls.entries),
            omitted=self._calls.omitted,
            files=tuple(self._calls.files),
        )

    @property
    def failure(self) -> Failure | None:
        return self.tries[-1].attempt.failure if self.tries else None

    @property
    def succeeded(self) -> bool:
        return bool(self.tries) and self.tries[-1].attempt.succeeded

    def read(self, output: bytes) -> list[Event]:
        """The events in a piece of the current attempt's stdout."""
        if not self.current:
            return []
        self.current.size += len(output)
        return self._observe(self.current.protocol.feed(output))

    def finish_reading(self) -> list[Event]:
        """The output has ended, perhaps without a last newline."""
        return self._observe(self.current.protocol.close()) if self.current else []

    def apply(self, record: Record, argv: Sequence[str] = ()) -> None:
        """`argv` goes with the start of an attempt."""
        match record:
            case RunStarted():
                self._begin(record)
            case Decided():
                self.previous_step = record.step
            case AttemptStarted():
                self.current = Current(record, Protocol(harnesses.get(record.harness), argv, self._ledger))
                self.previous_step = None
                self.just_resumed = False
            case OutputEnded() if self.current:
                if not record.whole or self.current.size < record.size:
                    self._lose_output(self.current)
            case AttemptEnded() if self.current:
                self._end_attempt(self.current, record)
            case RollingBack():
                self.rollback_failed = True  # Until we hear otherwise.
                self._ledger = replace(self._ledger, unreliable=True)
                self.tries = [replace(each, undone=True) for each in self.tries]
            case RolledBack():
                self.rollback_failed = False
                self._ledger = Ledger(rolled_back=True)
                self._calls = CallLog()
            case Warned():
                self.warnings.append(record.text)
            case RunEnded():
                self.result = record.result

    def _observe(self, events: list[Event]) -> list[Event]:
        number = len(self.tries) + 1
        for event in events:
            if type(event) is CallStarted:
                self._calls.start(number, event.call)
            elif type(event) is CallEnded:
                self._calls.end(number, event)
        return events

    def _begin(self, start: RunStarted) -> None:
        if start.inherited:
            self._ledger = replace(start.inherited, open={}, cut_short=True)
            self._calls = CallLog(start.inherited)
        had_failed = self.result is not None and self.result.status == "failed"
        # Whether a limit still holds is for the shared cooldowns to say, not for an old attempt.
        was_limited = bool(self.tries) and not self.current and self.tries[-1].action is Action.COOL_DOWN
        if had_failed or was_limited:
            self.spent = len(self.tries)
        self.start = start
        self.targets = targets(start.job)
        self.just_resumed = True
        self.previous_step = None
        self.rollback_failed = False
        self.warnings = []
        self.result = None

    def _end_attempt(self, current: Current, ended: AttemptEnded) -> None:
        protocol = current.protocol
        if protocol.state == "not_started" and ended.attempt.state != "not_started":
            self._lose_output(current)
        self._ledger = replace(
            self.ledger,
            cut_short=self._ledger.cut_short or ended.attempt.state == "running",
            last_message=protocol.text[-MAX_DETAIL:] or self._ledger.last_message,
        )
        if protocol.text or ended.attempt.succeeded:
            self.text = protocol.text
        worked = bool(protocol.calls or protocol.text)
        self.tries.append(Try(current.started.launch, ended.attempt, worked, ended.worked_for))
        self.current = None

    def _lose_output(self, current: Current) -> None:
        """Anything may have happened in the part that is gone."""
        self._ledger = replace(self._ledger, effects=True, unreliable=True)
        self.damaged.append(current.started.number)
