"""What a run has been through: its records and its output go in, its state comes out."""

from collections.abc import Sequence

from msgspec.structs import asdict, replace

import agentsup_harnesses as harnesses
from agentsup_harnesses.calls import clip
from agentsup_harnesses.events import Event, Usage
from agentsup_harnesses.failures import Failure
from agentsup_harnesses.harness import Access, Exit
from agentsup_harnesses.protocol import Protocol, Verdict

from ..events import (
    AttemptEnded,
    AttemptStarted,
    CheckEnded,
    CheckStarted,
    RolledBack,
    RollingBack,
    RunEnded,
    RunStarted,
)
from ..job import Policy, Target, has_checks, targets
from ..result import CheckResult, Result
from . import records
from .current import Current
from .files import Files
from .ledger import CallLog, Ledger
from .meter import Meter
from .prices import Prices, prices_of
from .repeats import Repeats
from .steps import Listen, Step
from .table import Action
from .tries import Try, Verification, is_being_updated


class History:
    """The loop, `resume`, `show` and `replay` each keep one, and feed it the same things in the same order.

    It estimates costs if it is given `prices`, or the run has a cap on cost.
    """

    start: RunStarted  # The latest. It is the first record of every run.

    def __init__(self, prices: Prices | None = None) -> None:
        self.targets: list[Target] = []
        self.tries: list[Try] = []
        self.turns: list[Try] = []  # In a two-way session, the last try of each.
        self.spent = 0  # How many of the tries no longer count, since the run or a turn has begun anew.
        self.before_start = 0  # How many came before the latest start.
        self.just_resumed = False
        self.has_inherited = False  # The job was begun by another run.
        self.current: Current | None = None
        self.previous_step: Step | None = None  # Since the latest attempt, check or start.
        self.rollback_failed = False
        self.checks: list[CheckResult] = []
        self.files = Files()
        self.text = ""
        self.warnings: list[str] = []
        self.damaged: list[int] = []  # The attempts whose output is not all there.
        self.result: Result | None = None
        self._prices = prices
        self._ledger = Ledger()  # Without the calls, and without the current attempt.
        self._calls = CallLog()
        self._round: list[CheckResult] = []
        self._awaits_snapshot = False
        self._inherited_usage: Usage | None = None
        self._session_totals: dict[str | None, Usage] = {}  # As each session's stream last gave them.

    @property
    def ledger(self) -> Ledger:
        ledger = self._ledger
        if self.current:
            ledger = replace(ledger, **asdict(self.current.protocol.deeds))
        changes = self.files.changes
        return replace(
            ledger,
            effects=ledger.effects or self._ledger.effects,
            calls=tuple(self._calls.entries),
            omitted=self._calls.omitted,
            files=self._calls.files(changes.files if changes else ()),
            usage=self.usage_of_job(),
        )

    @property
    def failure(self) -> Failure | None:
        return self.tries[-1].failure if self.tries else None

    @property
    def awaits_checks(self) -> bool:
        last = self.tries[-1] if self.tries and not self.current else None
        return bool(last and last.attempt.succeeded and not last.verification and has_checks(self.start.job))

    @property
    def succeeded(self) -> bool:
        return bool(self.tries) and self.tries[-1].attempt.succeeded and not self.awaits_checks and not self.failure

    def usages(self) -> list[Usage]:
        """Of each attempt that reached the model, or may have."""
        found = [each.usage for each in self.tries if each.usage]
        current = self.current.usage() if self.current else None
        return [*found, current] if current else found

    def usage_of_job(self) -> Usage | None:
        """With what it spent on another machine."""
        usages = [self._inherited_usage, *self.usages()] if self._inherited_usage else self.usages()
        return sum(usages[1:], usages[0]) if usages else None

    def read(self, output: bytes) -> list[Event]:
        """The events in a piece of the current attempt's stdout."""
        return self.current.read(output) if self.current else []

    def finish_reading(self) -> list[Event]:
        """The output has ended, perhaps without a last newline."""
        return self.current.finish_reading() if self.current else []

    def verdict(self, exit: Exit, stderr: str, access: Access | None, policy: Policy) -> Verdict:
        """On the current attempt."""
        assert self.current
        return self.current.protocol.verdict(exit, stderr, access, policy.disable_rule)

    def apply(self, record: records.Record, argv: Sequence[str] = ()) -> list[Event]:
        """Returns the events that the record stands for. `argv` goes with the start of an attempt."""
        match record:
            case records.Logged() if self.current:
                return self.current.take(record.entries)
            case RunStarted():
                self._begin(record)
            case records.Decided():
                self.previous_step = record.step
                self._round = []
                if isinstance(record.step, Listen):
                    self._end_turn()
            case AttemptStarted():
                self._begin_attempt(record, argv)
            case records.LogEnded() if self.current:
                self.current.log_problem = record.problem
                self.current.meter.log_is_whole = not record.problem
            case records.OutputEnded() if self.current:
                if not record.whole or self.current.size < record.size:
                    self._lose_output(self.current)
            case records.Doubted() if self.current:
                self.current.is_doubted = True
            case AttemptEnded() if self.current:
                self._end_attempt(self.current, record)
            case RollingBack() | RolledBack():
                self._roll_back(is_done=isinstance(record, RolledBack))
            case CheckStarted(kind="command"):
                self.files.begin_check()
            case CheckEnded():
                self.checks.append(record.check)
                self._round.append(record.check)
            case records.Checked():
                self.tries[-1] = replace(self.tries[-1], verification=Verification(tuple(self._round), record.data))
                self.files.made_by_checks.update(record.made)
                self.files.before_checks = None
                self.previous_step = None
            case records.Snapshotted():
                self._compare(record)
                self.files.apply(record)
            case records.WorktreePlanned() if self.start.inherited or self.tries:  # The earlier work is not in it.
                self._ledger = replace(self._ledger, unreliable=True)
                self.files.apply(record)
            case records.WorktreePlanned() | records.WorktreeSetUp() | records.WorktreeSaved():
                self.files.apply(record)
            case records.Warned():
                self.warnings.append(record.text)
            case RunEnded():
                self.result = record.result
        return [record] if isinstance(record, Event) else []

    def _begin(self, start: RunStarted) -> None:
        if start.inherited:
            self.has_inherited = True
            self._ledger = replace(start.inherited, open={}, cut_short=True)
            self._calls = CallLog(start.inherited)
            self._inherited_usage = start.inherited.usage
        if self.tries or self.current:
            self._resume(start)
        self.start = start
        self.targets = targets(start.job)
        self.before_start = len(self.tries) + bool(self.current)
        self.just_resumed = True
        self.previous_step = None
        self.rollback_failed = False
        self.warnings = []
        self.result = None

    def _resume(self, start: RunStarted) -> None:
        last = self.tries[-1] if self.tries and not self.current else None
        had_failed = self.result is not None and self.result.status == "failed"
        # Whether a limit still holds is for the shared cooldowns to say, not for an old attempt.
        was_limited = last is not None and last.action is Action.COOL_DOWN
        if had_failed or was_limited or targets(start.job) != self.targets:
            self.spent = len(self.tries) + bool(self.current)
        if self.files.before_checks:  # The user may have mended the work since its check was interrupted.
            self.files.is_current = False
        if not last or last.undone:  # Once its work is rolled back, a check could pass with nothing done.
            return
        if last.verification and (last.failure or start.job.verify != self.start.job.verify):
            self.tries[-1] = replace(last, verification=None)  # The user may have mended it since.
            self.files.is_current = False

    def _begin_attempt(self, started: AttemptStarted, argv: Sequence[str]) -> None:
        harness = harnesses.get(started.harness)
        policy = self.start.policy
        prices = self._prices
        if prices is None and policy.max_cost is not None:
            prices = prices_of(policy.prices)
        before = None
        if harness.cumulative_tokens:
            resumed = started.launch.resume
            before = self._session_totals.get(resumed, Usage(complete=False)) if resumed else Usage()
        meter = Meter(started.model, started.at, prices, before)
        shape_is_checked = self.start.job.schema is not None
        protocol = Protocol(harness, argv, self._ledger.deeds(), shape_is_checked)
        self.current = Current(started, argv, protocol, self._calls, meter, Repeats(policy.max_repeats))
        if self.start.two_way:  # A prompt can start a new session.
            self.current.forks = True
        self.files.is_current = False
        self.files.before_checks = None
        self.previous_step = None
        self.just_resumed = False

    def _end_attempt(self, current: Current, ended: AttemptEnded) -> None:
        protocol = current.protocol
        attempt = ended.attempt
        began = attempt.state != "not_started"
        if began and protocol.state == "not_started":
            self._lose_output(current)
        log = protocol.harness.session_log
        may_hide_calls = bool(began and current.log_problem and log and log.hides_calls)
        ledger = self.ledger
        self._ledger = replace(
            ledger,
            effects=ledger.effects or may_hide_calls,
            cut_short=ledger.cut_short or attempt.state == "running" or may_hide_calls,
            last_message=clip(protocol.text) or ledger.last_message,
        )
        if protocol.text or attempt.succeeded:
            self.text = protocol.text
        if protocol.usage:
            self._session_totals[protocol.session_id] = protocol.usage
        if not self._session_totals.get(protocol.session_id) and not current.started.launch.resume:
            self._session_totals[protocol.session_id] = Usage()
        usage = current.final_usage(attempt.state)
        self.tries.append(
            Try(
                current.started.launch,
                attempt,
                asked_for=current.started.model,
                forked=current.forks,
                worked=bool(protocol.calls or protocol.text),
                worked_for=ended.worked_for,
                changed=current.had_effects or current.is_in_a_call or may_hide_calls,
                repeated=current.repeats.calls,
                usage=Usage(complete=False) if began and not usage else usage,
                unpriced=current.meter.unpriced,
                log_problem=current.log_problem,
                is_doubted=current.is_doubted,
                is_being_updated=is_being_updated(attempt, self.tries[self.spent :]),
            )
        )
        self.current = None
        self._awaits_snapshot = self.files.first is not None

    def _end_turn(self) -> None:
        """The next has a ladder and a ledger of its own."""
        self.turns.append(self.tries[-1])
        self.spent = len(self.tries)
        self._ledger = Ledger()
        self._calls = CallLog()

    def _compare(self, note: records.Snapshotted) -> None:
        """A snapshot that follows an attempt shows what it did, whatever its calls seemed to do."""
        before = self.files.latest
        follows_an_attempt = self._awaits_snapshot
        self._awaits_snapshot = False
        if not follows_an_attempt or not before or not note.snapshot:
            return
        changed = note.snapshot.differs_from(before)
        self.tries[-1] = replace(self.tries[-1], changed=changed)
        if changed:
            self._ledger = replace(self._ledger, effects=True)

    def _roll_back(self, is_done: bool) -> None:
        self.rollback_failed = not is_done
        self.files.is_current = False
        self.tries = [replace(each, undone=True) for each in self.tries]
        self._ledger = replace(self._ledger, unreliable=True)
        if is_done:
            self._ledger = Ledger(rolled_back=True)
            self._calls = CallLog()

    def _lose_output(self, current: Current) -> None:
        """Anything may have happened in the part that is gone."""
        self._ledger = replace(self._ledger, effects=True, unreliable=True)
        self.damaged.append(current.started.number)
