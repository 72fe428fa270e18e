"""The one question that a run keeps asking. `replay` asks it too, so the two cannot disagree."""

from agentsup_harnesses.verdict.failures import FailureClass, Finding

from ..events import Launch
from ..history.records import Check, Commit, Conditions, Finish, Listen, RollBack, Step, Wait
from ..history.run import History
from ..options import Policy
from ..result import Failure, Rung
from . import ladder, turns
from .limits import over_budget
from .situation import Situation, failure_of, latest_failure, usable_session
from .table import failure_from


def next_step(history: History, policy: Policy, conditions: Conditions) -> Step:
    if not conditions.session:
        return _next_for_the_task(history, policy, conditions)
    step = turns.instead_of_the_ladder(history, conditions.session)
    return step or turns.within_the_session(
        _next_for_the_task(history, policy, conditions), history, conditions.session
    )


def _next_for_the_task(history: History, policy: Policy, conditions: Conditions) -> Step:
    """In a two-way session, the task is the present turn."""
    if history.succeeded and not isinstance(history.previous_step, Listen):
        return Finish()
    if history.awaits_commit:
        return Commit()
    if history.rollback_failed:
        return Finish("the rollback failed", latest_failure(history))
    situation = situation_of(history, policy, conditions)
    if history.awaits_checks:
        if conditions.time_left is not None and conditions.time_left <= 0:
            return Finish("the deadline leaves no time to check the work", _timeout(situation))
        return Check()
    previous = history.previous_step
    if isinstance(previous, Wait | RollBack):
        launch = previous.then
        delay = 0.0
    else:
        choice = ladder.decide(situation)
        if isinstance(choice, Finish):
            was_stopped_at_the_cap = choice.failure and choice.failure.class_ is FailureClass.BUDGET_EXCEEDED
            return (over_budget(history, policy) if was_stopped_at_the_cap else None) or choice
        launch = choice
        delay = launch.delay
    refusal = over_budget(history, policy) or _refusal(situation, launch, delay)
    if history.attempts and history.needs_its_session and not launch.resume and not conditions.session:
        refusal = refusal or Finish("a new session would not know the earlier conversation", latest_failure(history))
    if refusal:
        return refusal
    if delay:
        return Wait(launch)
    if _needs_rollback(history, situation, launch) and not isinstance(previous, RollBack):
        return RollBack(launch)
    return launch


def situation_of(history: History, policy: Policy, conditions: Conditions) -> Situation:
    return Situation(
        policy=policy,
        conditions=conditions,
        targets=history.targets,
        first=_first_launch(history, conditions),
        attempts=history.attempts[history.first_counted_attempt :],
        is_just_started=history.is_just_started,
        effects=history.ledger.effects,
        has_changed_files=any(each.changed for each in history.attempts),
        access=history.start.job.access,
    )


def _first_launch(history: History, conditions: Conditions) -> Launch:
    """How to begin, or to begin again after a run that had failed."""
    own = history.targets[0]
    if not history.first_counted_attempt:
        return Launch(rung="initial", reason="first attempt", target=own, resume=history.start.job.resume)
    if conditions.session:
        return turns.next_launch(history, conditions.session)
    # In the session that did the latest work, which may be a fallback's.
    earlier = [each for each in history.attempts[: history.first_counted_attempt] if not each.is_trial]
    worker = next((each for each in reversed(earlier) if each.worked), earlier[0]).launch.target
    last = [each for each in earlier if each.launch.target == worker][-1]
    session = usable_session(last)
    able = [target for target in history.targets if target.shares_login_with(worker)]  # The user may have given others.
    if not session and history.needs_its_session:  # The user may have found it again.
        return Launch(rung="same_session", reason="resuming a failed run", target=own, resume=history.start.job.resume)
    if not session or not able:
        return Launch(rung="fresh_session", reason="resuming a failed run", target=own)
    rung: Rung = "repair" if last.failed_checks else "same_session"
    return Launch(
        rung=rung, reason="resuming a failed run", target=worker if worker in able else able[0], resume=session
    )


def _refusal(situation: Situation, launch: Launch, delay: float) -> Finish | None:
    if _is_too_late(situation, delay):
        return Finish("the deadline leaves no time for another attempt", _cause(situation) or _timeout(situation))
    if situation.may_only_resume and not launch.keeps_history:
        why = "the agent has had side effects, and --after-effects stop allows only a sure resume"
        return Finish(why, _cause(situation))
    return None


def _is_too_late(situation: Situation, delay: float) -> bool:
    if situation.attempts and not situation.is_just_started and situation.attempts[-1].attempt.stopped_by == "deadline":
        return True
    time_left = situation.conditions.time_left
    return time_left is not None and delay >= time_left


def _needs_rollback(history: History, situation: Situation, launch: Launch) -> bool:
    if not situation.policy.rollback or launch.resume or launch.rung == "trial":
        return False
    if launch.target in situation.conditions.missing:  # Work is not undone for a CLI that is not there to do it again.
        return False
    return bool(history.attempts or history.start.inherited)


def _cause(situation: Situation) -> Failure | None:
    attempts = [each for each in situation.attempts if not each.is_trial]
    if attempts:
        return failure_of(attempts[-1])
    return situation.conditions.cooldown_of(situation.first.target)


def _timeout(situation: Situation) -> Failure:
    harness = situation.first.target.harness
    return failure_from(Finding(FailureClass.TIMEOUT, f"{harness}/timer/expired", code="deadline"))


def has_fallback(history: History, policy: Policy) -> bool:
    """For the attempt that is running."""
    if not history.running or not history.conditions:
        return False
    return situation_of(history, policy, history.conditions).has_fallback_for(history.running.started.launch.target)
