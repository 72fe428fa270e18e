"""The one question that a run keeps asking. `replay` asks it too, so the two cannot disagree."""

from agentsup_harnesses.verdict.failures import Failure, FailureClass, failure

from ..events import Launch
from ..history.run import History
from ..history.steps import Check, Conditions, Finish, Listen, RollBack, Step, Wait
from ..job import Policy
from ..result import Rung
from . import ladder, limits, turns
from .situation import Situation
from .table import Action


def next_step(history: History, policy: Policy, conditions: Conditions) -> Step:
    if not conditions.session:
        return _towards_the_end(history, policy, conditions)
    step = turns.instead_of_the_ladder(history, conditions.session)
    return step or turns.within_the_session(_towards_the_end(history, policy, conditions), history, conditions.session)


def _towards_the_end(history: History, policy: Policy, conditions: Conditions) -> Step:
    """Of the task, or of the turn."""
    if history.succeeded and not isinstance(history.previous_step, Listen):
        return Finish()
    if history.rollback_failed:
        return Finish("the rollback failed", history.failure)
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
            over_budget = _over_budget(history, policy) if was_stopped_at_the_cap else None
            return over_budget or choice
        launch = choice
        delay = launch.delay
    refusal = _over_budget(history, policy) or _refusal(situation, launch, delay)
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
        just_resumed=history.just_resumed,
        effects=history.ledger.effects,
        has_changed_files=any(each.changed for each in history.attempts),
        access=history.start.job.access,
    )


def _first_launch(history: History, conditions: Conditions) -> Launch:
    """How to begin, or to begin again after a run that had failed."""
    if not history.first_counted_attempt:
        return Launch(rung="initial", reason="first attempt", resume=history.start.job.resume)
    if conditions.session:
        return turns.next_launch(history, conditions.session)
    # In the session that did the latest work, which may be a fallback's.
    tries = history.attempts[: history.first_counted_attempt]
    worker = next((each for each in reversed(tries) if each.worked), tries[0])
    harness = worker.attempt.harness
    last = [each for each in tries if (each.attempt.harness, each.asked_for) == (harness, worker.asked_for)][-1]
    # The targets can have changed since.
    able = [index for index, target in enumerate(history.targets) if target.harness == harness]
    if not last.session or not able:
        return Launch(rung="fresh_session", reason="resuming a failed run")
    target = next((index for index in able if history.targets[index].model == worker.asked_for), able[0])
    rung: Rung = "repair" if last.action is Action.REPAIR else "same_session"
    return Launch(rung=rung, reason="resuming a failed run", target=target, resume=last.session)


def _over_budget(history: History, policy: Policy) -> Finish | None:
    why = limits.why_over_budget(history, policy)
    if not why:
        return None
    harness = history.attempts[-1].attempt.harness if history.attempts else history.start.job.harness
    return Finish(why, failure(FailureClass.BUDGET_EXCEEDED, f"{harness}/limit/budget"))


def _refusal(situation: Situation, launch: Launch, delay: float) -> Finish | None:
    if _is_too_late(situation, delay):
        return Finish("the deadline leaves no time for another attempt", _cause(situation) or _timeout(situation))
    if situation.may_only_resume and not launch.keeps_history(situation.targets):
        why = "the agent has had side effects, and --after-effects stop allows only a sure resume"
        return Finish(why, _cause(situation))
    return None


def _is_too_late(situation: Situation, delay: float) -> bool:
    if situation.attempts and not situation.just_resumed and situation.attempts[-1].attempt.stopped_by == "deadline":
        return True
    time_left = situation.conditions.time_left
    return time_left is not None and delay >= time_left


def _needs_rollback(history: History, situation: Situation, launch: Launch) -> bool:
    if not situation.policy.rollback or launch.resume:
        return False
    if launch.target in situation.conditions.missing:  # Work is not undone for a CLI that is not there to do it again.
        return False
    return bool(history.attempts or history.start.inherited)


def _cause(situation: Situation) -> Failure | None:
    if situation.attempts:
        return situation.attempts[-1].failure
    return situation.conditions.cooling.get(situation.first.target)


def _timeout(situation: Situation) -> Failure:
    harness = situation.targets[situation.first.target].harness
    return failure(FailureClass.TIMEOUT, f"{harness}/timer/expired", code="deadline")
