"""The attempts so far, as the ladder sees them."""

from collections.abc import Sequence

from msgspec import Struct

from ..job import Policy, Target
from ..result import Attempt
from .steps import Launch, Outside
from .table import POLICY, Action


class Try(Struct, frozen=True):
    """An attempt, with what the ladder needs to know beyond its public record."""

    launch: Launch
    attempt: Attempt
    worked: bool = False  # The agent said or did something.
    worked_for: float = 0
    undone: bool = False  # A rollback has begun since.

    @property
    def action(self) -> Action | None:
        failure = self.attempt.failure
        if not failure:
            return None
        action = POLICY[failure.class_].action
        if action is Action.STOP and failure.retryable:
            return Action.CLIMB
        return action

    @property
    def spoilt_its_session(self) -> bool:
        return self.action in (Action.DROP_SESSION, Action.SHORTEN)

    @property
    def session(self) -> str | None:
        """The session to go on with, unless it is known to be unusable."""
        if self.undone or self.spoilt_its_session:
            return None
        return self.attempt.session_id or self.launch.resume


class Situation(Struct, frozen=True, kw_only=True):
    policy: Policy
    outside: Outside
    targets: Sequence[Target]
    first: Launch  # How to begin, if there is no try yet.
    tries: Sequence[Try]  # Since the run began, or was resumed after a failure.
    just_resumed: bool  # Nothing has been launched since the user asked to go on.
    effects: bool

    @property
    def may_only_resume(self) -> bool:
        return self.effects and self.policy.after_effects == "stop"

    def failures(self, target: int) -> list[Try]:
        return [each for each in self.tries if each.launch.target == target and each.attempt.failure]

    def count(self, target: int, *actions: Action) -> int:
        return sum(each.action in actions for each in self.failures(target))

    def is_used_up(self, target: int) -> bool:
        """Every launch counts, whatever ended it."""
        return sum(each.launch.target == target for each in self.tries) >= self.policy.max_attempts

    def open_targets(self) -> list[int]:
        """Those that nothing has ruled out for good."""
        barred = {each.attempt.harness for each in self.tries if each.action is Action.CHANGE_HARNESS}
        current = self.tries[-1].launch if self.tries else self.first
        allowed = [current.target] if self.may_only_resume else range(len(self.targets))
        return [index for index in allowed if self.targets[index].harness not in barred]

    def next_target(self) -> int | None:
        for index in self.open_targets():
            if not self.failures(index) and not self.is_used_up(index) and index not in self.outside.cooling:
                return index
        return None
