"""The attempts so far, as the ladder sees them."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from agentsup_harnesses.events import Call, Usage
from agentsup_harnesses.failures import Failure, FailureClass, failure
from agentsup_harnesses.harness import Access

from ..job import Policy, Target
from ..result import Attempt, CheckResult
from .steps import Launch, Outside
from .table import POLICY, Action

MAX_WAITS_FOR_PROGRAM = 5


class Verification(Struct, frozen=True):
    """All the checks of one finished turn."""

    checks: tuple[CheckResult, ...]
    data: Any = None

    @property
    def failed(self) -> list[CheckResult]:
        return [check for check in self.checks if not check.passed]


class Try(Struct, frozen=True):
    """An attempt, with what the run needs to know beyond its public record."""

    launch: Launch
    attempt: Attempt
    asked_for: str | None = None  # The model.
    forked: bool = False
    worked: bool = False  # The agent said or did something.
    worked_for: float = 0
    changed: bool = False  # It changed files. Without a snapshot: it may have.
    repeated: tuple[Call, ...] = ()
    usage: Usage | None = None
    unpriced: str | None = None
    log_problem: str | None = None
    is_doubted: bool = False  # Its class rests on weak wording.
    is_being_updated: bool = False
    verification: Verification | None = None
    undone: bool = False  # A rollback has begun since.

    @property
    def failure(self) -> Failure | None:
        """Of the attempt, or of the checks that followed."""
        if self.verification and self.verification.failed:
            return failure(FailureClass.VERIFY_FAILED, f"{self.attempt.harness}/check/failed")
        return self.attempt.failure

    @property
    def action(self) -> Action | None:
        failure = self.failure
        if not failure:
            return None
        if self.is_being_updated:
            return Action.WAIT_FOR_PROGRAM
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


def is_being_updated(attempt: Attempt, earlier: Sequence[Try]) -> bool:
    """A program that has run, and now is missing or cannot be executed, is most likely replacing itself."""
    if attempt.state != "not_started" or not attempt.failure:
        return False
    if attempt.exit_code not in (126, 127) and not attempt.failure.rule_id.endswith("/launch/not-found"):
        return False
    its_tries = [each for each in earlier if each.attempt.harness == attempt.harness]
    has_run = any(each.attempt.state != "not_started" for each in its_tries)
    return has_run and sum(each.is_being_updated for each in its_tries) < MAX_WAITS_FOR_PROGRAM


class Situation(Struct, frozen=True, kw_only=True):
    policy: Policy
    outside: Outside
    targets: Sequence[Target]
    first: Launch  # How to begin, if there is no try yet.
    tries: Sequence[Try]  # Since the run began, or was resumed after a failure.
    just_resumed: bool  # Nothing has been launched since the user asked to go on.
    effects: bool
    has_changed_files: bool
    access: Access | None

    @property
    def may_only_resume(self) -> bool:
        return self.effects and self.policy.after_effects == "stop"

    def failures(self, target: int) -> list[Try]:
        return [each for each in self.tries if each.launch.target == target and each.failure]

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
