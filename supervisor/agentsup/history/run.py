"""What a run has been through: its records and its output go in, its state comes out."""

from collections.abc import Sequence

from msgspec.structs import asdict, replace

import agentsup_harnesses as harnesses
from agentsup_harnesses.calls import clip
from agentsup_harnesses.closing import says_it_is_not_done
from agentsup_harnesses.events import Event, Usage
from agentsup_harnesses.harness import Access
from agentsup_harnesses.protocol import Protocol, Verdict
from agentsup_harnesses.verdict.evidence import Exit
from agentsup_harnesses.verdict.failures import FailureClass

from ..events import (
    AttemptEnded,
    AttemptStarted,
    CheckEnded,
    Ledger,
    RolledBack,
    RollingBack,
    RunEnded,
    RunStarted,
)
from ..job import Target, args_for, command_for, has_checks, new_checks, targets
from ..options import Job, Policy
from ..result import Attempt, CheckResult, Result
from . import records
from .attempts import CANNOT_START, AttemptRecord, RunningAttempt, Verification
from .calls import CallLog, Repeats
from .files import Files
from .records import Listen, Step
from .usage import Meter, Prices, prices_of

_MAX_WAITS_FOR_PROGRAM = 5


class History:
    """The loop, `resume`, `show` and `replay` each keep one, and feed it the same things in the same order.

    It estimates costs if it is given `prices`, or the run has a cap on cost.
    """

    start: RunStarted  # The latest. It is the first record of every run.

    def __init__(self, prices: Prices | None = None) -> None:
        self.targets: list[Target] = []
        self.attempts: list[AttemptRecord] = []
        self.turns: list[AttemptRecord] = []  # In a two-way session, the last attempt of each.
        self.first_counted_attempt = 0  # Those before it no longer count, since the run or a turn has begun anew.
        self.attempts_before_resume = 0
        self.is_just_started = False  # Nothing has been launched since the run began or was resumed.
        self.has_inherited = False  # The job was begun by another run.
        self.has_lost_work = False  # Its worktree went before a snapshot had all that the agent did there.
        self.running: RunningAttempt | None = None
        self.previous_step: Step | None = None  # Since the latest attempt, check or start.
        self.conditions: records.Conditions | None = None  # Those of the latest decision.
        self.rollback_failed = False
        self.total_reached: str | None = None
        self.checks: list[CheckResult] = []
        self.files = Files()
        self.text = ""
        self.warnings: list[str] = []
        self.damaged: list[int] = []  # The attempts whose output is not all there.
        self.result: Result | None = None
        self._prices = prices
        self._ledger = Ledger()  # Without the calls, and without the current attempt.
        self._calls = CallLog()
        self._round: dict[tuple[str, str], CheckResult] = {}  # The latest result of each check.
        self._awaits_snapshot = False
        self._inherited_usage: Usage | None = None
        self._usage_of_ended: Usage | None = None  # A sum, since a two-way session can have thousands of attempts.
        self._session_totals: dict[str | None, Usage] = {}  # As each session's stream last gave them.

    @property
    def ledger(self) -> Ledger:
        ledger = self._ledger
        if self.running:
            ledger = replace(ledger, **asdict(self.running.protocol.call_summary))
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
    def awaits_checks(self) -> bool:
        """A check that has passed is good only for the tree that it judged."""
        last = self._finished_turn()
        has_conflicts = self.files.worktree and self.files.worktree.conflicts
        if not last or not (has_checks(self.start.job) or has_conflicts):
            return False
        if not last.verification:
            return True
        work = self.files.latest.work if self.files.latest else None
        return not last.failed_checks and last.verification.tree not in (None, work)

    @property
    def is_accepted(self) -> bool:
        """The agent has finished, and the work has passed whatever checks there are."""
        last = self._finished_turn()
        return bool(last and not last.failed_checks and not self.awaits_checks)

    @property
    def awaits_commit(self) -> bool:
        is_a_step = self.start.version >= 3  # Before that, it came after the run had finished.
        return self.is_accepted and bool(self.files.worktree) and not self.files.is_cleared_away and is_a_step

    @property
    def succeeded(self) -> bool:
        return self.is_accepted and not self.awaits_commit

    @property
    def needs_its_session(self) -> bool:
        """It goes on with a conversation that only the CLI has, so a new session would not know what is meant."""
        if self.start.follows:
            return not self.start.follows.is_whole
        first = self.attempts[0].attempt if self.attempts else None
        was_picked_by_a_native_flag = first and first.failure and first.failure.class_ is FailureClass.STALE_SESSION
        return bool(self.start.job.resume or (was_picked_by_a_native_flag and first and first.state == "not_started"))

    @property
    def attempts_at_the_task(self) -> list[AttemptRecord]:
        return [each for each in self.attempts if not each.is_trial]

    def _finished_turn(self) -> AttemptRecord | None:
        last = self.attempts[-1] if self.attempts and not self.running else None
        if not last or last.undone or last.is_trial:
            return None
        return last if last.attempt.succeeded or self._may_pass_unclosed() or self._stands_by_its_versions() else None

    def _may_pass_unclosed(self) -> bool:
        """An agent need not say that it is done, unless it has said that it is not, and has done nothing since."""
        if not self.attempts[-1].has_ignored_a_reminder or not self.start.job.verify:
            return False
        latest = next((each for each in reversed(self.attempts) if each.said_it_is_not_done or each.did_new_work), None)
        return self._has_changed_files() and not (latest and latest.said_it_is_not_done)

    def _stands_by_its_versions(self) -> bool:
        """Told that only its versions of the checks' files pass, the agent has left them, and asks for approval."""
        *earlier, last = self.attempts
        asks = last.attempt.declared in ("question", "blocked") and not last.changed
        return asks and bool(earlier and earlier[-1].changed_check_files)

    def _has_changed_files(self) -> bool:
        changes = self.files.changes
        return bool(changes.files if changes else self._calls.files()) and any(each.changed for each in self.attempts)

    def usages(self) -> list[Usage]:
        """Of each attempt that reached the model, or may have."""
        found = [each.usage for each in self.attempts if each.usage]
        running = self.running.usage() if self.running else None
        return [*found, running] if running else found

    def usage_of_job(self) -> Usage | None:
        """With what it spent on another machine, or before a landing sent it back."""
        return _sum_of(self._inherited_usage, self._usage_of_ended, self.running.usage() if self.running else None)

    def read(self, output: bytes) -> list[Event]:
        """The events in a piece of the current attempt's stdout."""
        return self.running.read(output) if self.running else []

    def finish_reading(self) -> list[Event]:
        """The output has ended, perhaps without a last newline."""
        return self.running.finish_reading() if self.running else []

    def verdict(self, exit: Exit, stderr: str, access: Access | None, policy: Policy) -> Verdict:
        """On the current attempt."""
        assert self.running
        return self.running.protocol.verdict(exit, stderr, access, policy.disable_rule)

    def apply(self, record: records.Record, argv: Sequence[str] = ()) -> list[Event]:
        """Returns the events that the record stands for. `argv` goes with the start of an attempt."""
        match record:
            case records.Logged() if self.running:
                return self.running.take(record.entries)
            case RunStarted():
                self._begin(record)
            case records.Decided():
                self.previous_step = record.step
                self.conditions = record.conditions
                self._round = {}
                if isinstance(record.step, Listen):
                    self._end_turn()
            case AttemptStarted():
                self._begin_attempt(record, argv)
            case records.LogEnded() if self.running:
                self.running.log_problem = record.problem
                self.running.meter.log_is_whole = not record.problem
            case records.OutputEnded() if self.running:
                if not record.whole or self.running.size < record.size:
                    self._lose_output(self.running)
            case records.WeakVerdict() if self.running:
                self.running.has_weak_verdict = True
            case AttemptEnded() if self.running:
                self._end_attempt(self.running, record)
            case RollingBack() | RolledBack():
                self._roll_back(is_done=isinstance(record, RolledBack))
            case CheckEnded():
                self.checks.append(record.check)
                self._round[record.check.kind, record.check.command] = record.check
            case records.Checked():
                verification = Verification(
                    tuple(self._round.values()), record.data, record.tree, record.left_out, record.patch
                )
                self.attempts[-1] = replace(self.attempts[-1], verification=verification)
                self.previous_step = None
            case records.Snapshotted():
                self._compare(record)
            case records.WorktreePlanned(is_for_checks=False) if self.start.inherited or self.attempts:
                self._begin_in_a_new_worktree()
            case records.TotalReached():
                self.total_reached = record.reason
            case records.Warned():
                self.warnings.append(record.text)
            case RunEnded():
                self.result = record.result
        self.files.apply(record)
        return [record] if isinstance(record, Event) else []

    def _begin(self, start: RunStarted) -> None:
        if start.inherited:
            self.has_inherited = True
            self._ledger = replace(start.inherited, open={}, cut_short=True)
            self._calls = CallLog(start.inherited)
            self._inherited_usage = start.inherited.usage
        if start.follows and start.follows.landing_rounds:  # Nobody has asked for it, so it gets no budget of its own.
            self._inherited_usage = start.follows.usage
        if self.attempts or self.running:
            self._resume(start)
        self.start = start
        self.targets = targets(start.job)
        self.attempts_before_resume = len(self.attempts) + bool(self.running)
        self.is_just_started = True
        self.previous_step = None
        self.rollback_failed = False
        self.total_reached = None
        self.warnings = []
        self.result = None

    def _resume(self, start: RunStarted) -> None:
        last = self.attempts[-1] if self.attempts and not self.running else None
        had_failed = self.result is not None and self.result.status == "failed"
        # Whether a limit still holds is for the shared cooldowns or the present cap to say, not for an old attempt.
        limits = (FailureClass.USAGE_LIMIT, FailureClass.BUDGET_EXCEEDED)
        was_limited = last and last.attempt.failure and last.attempt.failure.class_ in limits
        if had_failed or was_limited or _how_it_launches(start.job) != _how_it_launches(self.start.job):
            self.first_counted_attempt = len(self.attempts) + bool(self.running)
        has_new_checks = bool(new_checks(start.job, self.start.job))
        if self.files.saved and not has_new_checks:
            return
        self.files.is_current = False  # The user may have changed the files since.
        if not last or last.undone or not last.verification:  # Once its work is undone, a check could pass with none.
            return
        judged_no_known_tree = self.files.worktree and not last.verification.tree
        has_other_checks = has_new_checks or tuple(start.job.verify) != tuple(self.start.job.verify)
        if last.failed_checks or judged_no_known_tree or has_other_checks:
            self.attempts[-1] = replace(last, verification=None)

    def _begin_attempt(self, started: AttemptStarted, argv: Sequence[str]) -> None:
        harness = harnesses.get(started.harness)
        policy = self.start.policy
        prices = self._prices
        if prices is None and (policy.max_cost is not None or self.start.shares_a_total):
            prices = prices_of(policy.prices)
        before = None
        if harness.cumulative_tokens:
            resumed = started.launch.resume
            before = self._session_totals.get(resumed, Usage(complete=False)) if resumed else Usage()
        meter = Meter(started.model, started.at, prices, before)
        shape_is_checked = self.start.job.schema is not None
        protocol = Protocol(harness, argv, self._ledger.call_summary(), shape_is_checked, started.closing_line)
        calls = CallLog() if started.rung == "trial" else self._calls
        self.running = RunningAttempt(started, argv, protocol, calls, meter, Repeats(policy.max_repeats))
        if self.start.two_way:  # A prompt can start a new session.
            self.running.forks = True
        self.previous_step = None
        self.is_just_started = False

    def _end_attempt(self, running: RunningAttempt, ended: AttemptEnded) -> None:
        protocol = running.protocol
        attempt = ended.attempt
        began = attempt.state != "not_started"
        if began and protocol.state == "not_started":
            self._lose_output(running)
        log = protocol.harness.session_log
        may_hide_calls = bool(began and running.log_problem and log and log.hides_calls)
        is_at_the_task = attempt.rung != "trial"
        if is_at_the_task:
            self._learn_from(protocol, attempt, may_hide_calls)
        if protocol.usage:
            self._session_totals[protocol.session_id] = protocol.usage
        if not self._session_totals.get(protocol.session_id) and not running.started.launch.resume:
            self._session_totals[protocol.session_id] = Usage()
        usage = running.final_usage(attempt.state)
        self.attempts.append(
            AttemptRecord(
                running.started.launch,
                attempt,
                worked=is_at_the_task and bool(protocol.has_calls or protocol.text or attempt.declared),
                did_new_work=running.did_new_work,
                said_it_is_not_done=attempt.declared in ("question", "blocked") or says_it_is_not_done(protocol.text),
                remedy=ended.remedy,
                was_confined=running.started.confined,
                worked_for=ended.worked_for,
                changed=running.had_effects or running.is_in_a_call or may_hide_calls,
                repeated=running.repeats.calls if attempt.stopped_by == "looping" else (),
                usage=Usage(complete=False) if began and not usage else usage,
                unpriced=running.meter.unpriced,
                log_problem=running.log_problem,
                has_weak_verdict=running.has_weak_verdict,
                is_being_updated=_is_being_updated(attempt, self.attempts[self.first_counted_attempt :]),
            )
        )
        self._usage_of_ended = _sum_of(self._usage_of_ended, self.attempts[-1].usage)
        self.running = None
        self._awaits_snapshot = self.files.first is not None

    def _learn_from(self, protocol: Protocol, attempt: Attempt, may_hide_calls: bool) -> None:
        ledger = self.ledger
        self._ledger = replace(
            ledger,
            effects=ledger.effects or may_hide_calls,
            cut_short=ledger.cut_short or attempt.state == "running" or may_hide_calls,
            last_message=clip(protocol.text) or ledger.last_message,
        )
        if protocol.text or (attempt.succeeded and not attempt.declared):  # After the line alone, the answer stays.
            self.text = protocol.text

    def _end_turn(self) -> None:
        """The next has a ladder and a ledger of its own."""
        self.turns.append(self.attempts[-1])
        self.first_counted_attempt = len(self.attempts)
        self._ledger = Ledger()
        self._calls = CallLog()

    def _compare(self, note: records.Snapshotted) -> None:
        """A snapshot that follows an attempt shows what it did, whatever its calls seemed to do."""
        before = self.files.latest
        follows_an_attempt = self._awaits_snapshot
        self._awaits_snapshot = False
        if not follows_an_attempt or not before or not note.snapshot or note.snapshot.is_partial:
            return
        changed = note.snapshot.tree != before.tree
        last = self.attempts[-1]
        self.attempts[-1] = replace(last, changed=changed, did_new_work=last.did_new_work or changed)
        if changed:
            self._ledger = replace(self._ledger, effects=True)

    def _roll_back(self, is_done: bool) -> None:
        self.rollback_failed = not is_done
        self.attempts = [replace(each, undone=True) for each in self.attempts]
        self._ledger = replace(self._ledger, unreliable=True)
        if is_done:
            self._ledger = Ledger(rolled_back=True)
            self._calls = CallLog()

    def _begin_in_a_new_worktree(self) -> None:
        """It has the work of the latest snapshot, if there is one. What came after that must be done again."""
        self._ledger = replace(self._ledger, unreliable=True)
        self._awaits_snapshot = False
        if self.attempts and self.files.lacks_work:
            self.has_lost_work = True
            if self.attempts[-1].attempt.succeeded:
                self.attempts[-1] = replace(self.attempts[-1], undone=True)

    def _lose_output(self, running: RunningAttempt) -> None:
        """Anything may have happened in the part that is gone."""
        self._ledger = replace(self._ledger, effects=True, unreliable=True)
        self.damaged.append(running.started.number)


def _sum_of(*usages: Usage | None) -> Usage | None:
    known = [usage for usage in usages if usage]
    return sum(known[1:], known[0]) if known else None


def _is_being_updated(attempt: Attempt, earlier: Sequence[AttemptRecord]) -> bool:
    """A program that has run, and now is missing or cannot be executed, is most likely replacing itself."""
    if attempt.state != "not_started" or not attempt.failure:
        return False
    if attempt.exit_code not in CANNOT_START and attempt.failure.obstacle != "not_found":
        return False
    its_own = [
        each for each in earlier if (each.attempt.harness, each.attempt.target) == (attempt.harness, attempt.target)
    ]
    has_run = any(each.attempt.state != "not_started" for each in its_own)
    return has_run and sum(each.is_being_updated for each in its_own) < _MAX_WAITS_FOR_PROGRAM


def _how_it_launches(job: Job) -> list[object]:
    return [(target, command_for(job, target), args_for(job, target)) for target in targets(job)]
