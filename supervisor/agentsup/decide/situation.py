"""The attempts so far as the ladder sees them, and how long they call for waiting.

A run has two kinds of wait: its own backoff, and the cooldown that it leaves for other runs to honour.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta

from msgspec import Struct

from agentsup_harnesses.harness import Access
from agentsup_harnesses.verdict.failures import FailureClass, Finding

from ..events import Launch
from ..history.attempts import AttemptRecord
from ..history.records import Conditions
from ..history.run import History
from ..job import Target
from ..options import Policy
from ..result import Failure
from .table import CLASSES, REMEDIES, Action, failure_from

MAX_BACKOFF = 300
MAX_STATED_DELAY = 3600
_WAITS = (Action.BACK_OFF, Action.BACK_OFF_THEN_FALL_BACK, Action.COOL_DOWN)


def failure_of(record: AttemptRecord) -> Failure | None:
    """Of the attempt, or of the checks that followed."""
    if record.failed_checks and not record.lacks_closing_line:
        return failure_from(Finding(FailureClass.VERIFY_FAILED, f"{record.attempt.harness}/check/failed"))
    return record.attempt.failure


def latest_failure(history: History) -> Failure | None:
    attempts = history.attempts_at_the_task
    return failure_of(attempts[-1]) if attempts else None


def action_after(record: AttemptRecord) -> Action | None:
    failure = failure_of(record)
    if not failure:
        return None
    if record.is_being_updated:
        return Action.WAIT_FOR_PROGRAM
    if record.lacks_closing_line:
        return Action.REMIND
    return REMEDIES[record.remedy] if record.remedy else CLASSES[failure.class_].action


def spoilt_its_session(record: AttemptRecord) -> bool:
    return action_after(record) in (Action.DROP_SESSION, Action.SHORTEN)


def usable_session(record: AttemptRecord) -> str | None:
    """The session to go on with, unless it is known to be unusable."""
    if record.undone or record.is_trial or spoilt_its_session(record):
        return None
    return record.attempt.session_id or record.launch.resume


class Situation(Struct, frozen=True, kw_only=True):
    policy: Policy
    conditions: Conditions
    targets: Sequence[Target]
    first: Launch  # How to begin, if there is no attempt yet.
    attempts: Sequence[AttemptRecord]  # Since the run began, or was resumed after a failure.
    is_just_started: bool  # Nothing has been launched since the user asked to go on.
    effects: bool
    has_changed_files: bool
    access: Access | None

    @property
    def may_only_resume(self) -> bool:
        return self.effects and self.policy.after_effects == "stop"

    def failures(self, target: Target) -> list[AttemptRecord]:
        return [each for each in self.attempts if each.launch.target == target and failure_of(each)]

    def count(self, target: Target, *actions: Action) -> int:
        return sum(action_after(each) in actions for each in self.failures(target))

    def is_used_up(self, target: Target) -> bool:
        """Every launch counts, whatever ended it."""
        return sum(each.launch.target == target for each in self.attempts) >= self.policy.max_attempts

    def open_targets(self) -> list[Target]:
        """Those that nothing has ruled out for good."""
        barred = [each.launch.target for each in self.attempts if action_after(each) is Action.CHANGE_HARNESS]
        latest = self.attempts[-1].launch if self.attempts else self.first
        allowed = [latest.target] if self.may_only_resume else self.targets
        return [target for target in allowed if not any(map(target.shares_login_with, barred))]

    def next_target(self) -> Target | None:
        return next(iter(self._untried()), None)

    def has_fallback_for(self, target: Target) -> bool:
        """One that could begin at once."""
        return any(each != target and each not in self.conditions.missing for each in self._untried())

    def _untried(self) -> list[Target]:
        fresh = [target for target in self.open_targets() if not self.failures(target)]
        return [target for target in fresh if not self.is_used_up(target) and not self.conditions.cooldown_of(target)]

    def backoff(self, target: Target) -> float:
        first = self.policy.backoff
        doublings = min(max(self.count(target, *_WAITS) - 1, 0), 30)
        seconds = min(first * 2.0**doublings, max(MAX_BACKOFF, first))
        return seconds * (0.8 + 0.2 * self.conditions.jitter)

    def pause(self) -> float:
        """Between crashes. A second one may come from something that passes, such as a lack of memory."""
        return min(self.policy.backoff, 1) * (0.5 + self.conditions.jitter) / 2

    def asked_to_wait(self, last: AttemptRecord) -> float:
        """The seconds for which the API itself asked us to wait."""
        failure = last.attempt.failure
        if not failure or not failure.resets_at:
            return 0
        return (failure.resets_at - self.conditions.now).total_seconds()

    def has_waited_enough(self, last: AttemptRecord) -> bool:
        """Whether a throttled or overloaded target has been tried, or would be waited for, long enough."""
        if last.attempt.stopped_by == "futile" and self.has_fallback_for(last.launch.target):
            return action_after(last) in (Action.BACK_OFF, Action.BACK_OFF_THEN_FALL_BACK)
        if action_after(last) is not Action.BACK_OFF_THEN_FALL_BACK:
            return False
        if self.next_target() is None:
            return self.asked_to_wait(last) > max(MAX_STATED_DELAY, self.policy.wait_for_reset)
        failures = self.failures(last.launch.target)
        actions = [action_after(each) for each in failures if action_after(each) is not Action.DROP_SESSION]
        return self.asked_to_wait(last) > MAX_BACKOFF or actions[-3:] == [action_after(last)] * 3

    def cooldown_until(self) -> datetime | None:
        """Until when other runs should leave the last attempt's target alone."""
        if not self.attempts:
            return None
        last = self.attempts[-1]
        if last.has_weak_verdict:
            return None
        if action_after(last) is Action.COOL_DOWN or self.has_waited_enough(last):
            return _reset(last)
        return None

    def reset_of(self, target: Target) -> datetime | None:
        """When a target that is at its limit can be tried again."""
        if self.is_used_up(target):
            return None
        failures = self.failures(target)
        if failures:
            return _reset(failures[-1]) if action_after(failures[-1]) is Action.COOL_DOWN else None
        cooling = self.conditions.cooldown_of(target)
        return cooling.resets_at if cooling else None


def _reset(last: AttemptRecord) -> datetime:
    failure = last.attempt.failure
    assert failure
    default = last.attempt.ended_at + timedelta(seconds=CLASSES[failure.class_].cooldown)
    if failure.class_ is FailureClass.USAGE_LIMIT:
        return failure.resets_at or default
    return max(failure.resets_at or default, default)
