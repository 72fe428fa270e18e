"""The attempts so far as the ladder sees them, and how long they call for waiting.

A run has two kinds of wait: its own backoff, and the cooldown that it leaves for other runs to honour.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta

from msgspec import Struct

from agentsup_harnesses.harness import Access
from agentsup_harnesses.verdict.failures import FailureClass

from ..events import Launch
from ..history.attempts import AttemptRecord
from ..history.steps import Conditions
from ..job import Policy, Target
from ..result import Attempt
from .table import Action

MAX_WAITS_FOR_PROGRAM = 5


def is_being_updated(attempt: Attempt, earlier: Sequence[AttemptRecord]) -> bool:
    """A program that has run, and now is missing or cannot be executed, is most likely replacing itself."""
    if attempt.state != "not_started" or not attempt.failure:
        return False
    if attempt.exit_code not in (126, 127) and not attempt.failure.rule_id.endswith("/launch/not-found"):
        return False
    its_tries = [each for each in earlier if each.attempt.harness == attempt.harness]
    has_run = any(each.attempt.state != "not_started" for each in its_tries)
    return has_run and sum(each.is_being_updated for each in its_tries) < MAX_WAITS_FOR_PROGRAM


MAX_BACKOFF = 300
MAX_STATED_DELAY = 3600
_COOLDOWNS = {FailureClass.USAGE_LIMIT: 3600, FailureClass.OVERLOADED: 300, FailureClass.RATE_LIMIT: 300}
_WAITS = (Action.BACK_OFF, Action.BACK_OFF_THEN_FALL_BACK, Action.COOL_DOWN)


class Situation(Struct, frozen=True, kw_only=True):
    policy: Policy
    conditions: Conditions
    targets: Sequence[Target]
    first: Launch  # How to begin, if there is no try yet.
    attempts: Sequence[AttemptRecord]  # Since the run began, or was resumed after a failure.
    just_resumed: bool  # Nothing has been launched since the user asked to go on.
    effects: bool
    has_changed_files: bool
    access: Access | None

    @property
    def may_only_resume(self) -> bool:
        return self.effects and self.policy.after_effects == "stop"

    def failures(self, target: int) -> list[AttemptRecord]:
        return [each for each in self.attempts if each.launch.target == target and each.failure]

    def count(self, target: int, *actions: Action) -> int:
        return sum(each.action in actions for each in self.failures(target))

    def is_used_up(self, target: int) -> bool:
        """Every launch counts, whatever ended it."""
        return sum(each.launch.target == target for each in self.attempts) >= self.policy.max_attempts

    def open_targets(self) -> list[int]:
        """Those that nothing has ruled out for good."""
        barred = {each.attempt.harness for each in self.attempts if each.action is Action.CHANGE_HARNESS}
        latest = self.attempts[-1].launch if self.attempts else self.first
        allowed = [latest.target] if self.may_only_resume else range(len(self.targets))
        return [index for index in allowed if self.targets[index].harness not in barred]

    def next_target(self) -> int | None:
        for index in self.open_targets():
            if not self.failures(index) and not self.is_used_up(index) and index not in self.conditions.cooling:
                return index
        return None

    def backoff(self, target: int) -> float:
        first = self.policy.backoff
        doublings = min(max(self.count(target, *_WAITS) - 1, 0), 30)
        seconds = min(first * 2.0**doublings, max(MAX_BACKOFF, first))
        return seconds * (0.8 + 0.2 * self.conditions.jitter)

    def pause(self) -> float:
        """Between crashes. A second one may come from something that passes, such as a lack of memory."""
        return min(self.policy.backoff, 1) * (0.5 + self.conditions.jitter) / 2

    def stated(self, last: AttemptRecord) -> float:
        """The seconds for which the API itself asked us to wait."""
        failure = last.attempt.failure
        if not failure or not failure.resets_at:
            return 0
        return (failure.resets_at - self.conditions.now).total_seconds()

    def gives_way(self, last: AttemptRecord) -> bool:
        """Whether a throttled or overloaded target has been tried, or would be waited for, long enough."""
        if last.action is not Action.BACK_OFF_THEN_FALL_BACK:
            return False
        if self.next_target() is None:
            return self.stated(last) > max(MAX_STATED_DELAY, self.policy.wait_for_reset)
        failures = self.failures(last.launch.target)
        actions = [each.action for each in failures if each.action is not Action.DROP_SESSION]
        return self.stated(last) > MAX_BACKOFF or actions[-3:] == [last.action] * 3

    def cooldown_until(self) -> datetime | None:
        """Until when other runs should leave the last attempt's target alone."""
        if not self.attempts:
            return None
        last = self.attempts[-1]
        if last.has_weak_verdict:
            return None
        if last.action is Action.COOL_DOWN or self.gives_way(last):
            return _reset(last)
        return None

    def reset_of(self, target: int) -> datetime | None:
        """When a target that is at its limit can be tried again."""
        if self.is_used_up(target):
            return None
        failures = self.failures(target)
        if failures:
            return _reset(failures[-1]) if failures[-1].action is Action.COOL_DOWN else None
        cooling = self.conditions.cooling.get(target)
        return cooling.resets_at if cooling else None


def _reset(last: AttemptRecord) -> datetime:
    failure = last.attempt.failure
    assert failure
    default = last.attempt.ended_at + timedelta(seconds=_COOLDOWNS[failure.class_])
    if failure.class_ is FailureClass.USAGE_LIMIT:
        return failure.resets_at or default
    return max(failure.resets_at or default, default)
