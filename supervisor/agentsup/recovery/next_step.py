"""The one question that a run keeps asking. `replay` asks it too, so the two cannot disagree."""

import agentsup_harnesses as harnesses
from agentsup_harnesses.failures import Failure, FailureClass, failure

from ..job import Policy
from . import ladder
from .history import History
from .steps import Finish, Launch, Outside, RollBack, Step, Wait
from .tries import Situation


def next_step(history: History, policy: Policy, outside: Outside) -> Step:
    if history.succeeded:
        return Finish()
    if history.rollback_failed:
        return Finish("the rollback failed", history.failure)
    situation = situation_of(history, policy, outside)
    previous = history.previous_step
    if isinstance(previous, Wait | RollBack):
        launch = previous.then
        delay = 0.0
    else:
        choice = ladder.decide(situation)
        if isinstance(choice, Finish):
            return choice
        launch = choice
        delay = launch.delay
    if _is_too_late(situation, delay):
        return Finish("the deadline leaves no time for another attempt", _cause(situation) or _timeout(situation))
    if situation.may_only_resume and not _keeps_its_history(situation, launch):
        why = "the agent has had side effects, and --after-effects stop allows only a sure resume"
        return Finish(why, _cause(situation))
    if delay:
        return Wait(launch)
    if _needs_rollback(history, situation, launch) and not isinstance(previous, RollBack):
        return RollBack(launch)
    return launch


def situation_of(history: History, policy: Policy, outside: Outside) -> Situation:
    return Situation(
        policy=policy,
        outside=outside,
        targets=history.targets,
        first=_first_launch(history),
        tries=history.tries[history.spent :],
        just_resumed=history.just_resumed,
        effects=history.ledger.effects,
    )


def _first_launch(history: History) -> Launch:
    """How to begin, or to begin again after a run that had failed."""
    if not history.spent:
        return Launch(rung="initial", reason="first attempt", resume=history.start.job.resume)
    # In the session that did the latest work, which may be a fallback's.
    tries = history.tries[: history.spent]
    worker = next((each for each in reversed(tries) if each.worked), tries[0]).attempt
    its_tries = [each for each in tries if (each.attempt.harness, each.attempt.model) == (worker.harness, worker.model)]
    session = its_tries[-1].session
    # The targets can have changed since.
    able = [index for index, target in enumerate(history.targets) if target.harness == worker.harness]
    if not session or not able:
        return Launch(rung="fresh_session", reason="resuming a failed run")
    target = next((index for index in able if history.targets[index].model == worker.model), able[0])
    return Launch(rung="same_session", reason="resuming a failed run", target=target, resume=session)


def _is_too_late(situation: Situation, delay: float) -> bool:
    if situation.tries and not situation.just_resumed and situation.tries[-1].attempt.stopped_by == "deadline":
        return True
    time_left = situation.outside.time_left
    return time_left is not None and delay >= time_left


def _keeps_its_history(situation: Situation, launch: Launch) -> bool:
    return bool(launch.resume) and harnesses.get(situation.targets[launch.target].harness).resume_is_sure


def _needs_rollback(history: History, situation: Situation, launch: Launch) -> bool:
    if not situation.policy.rollback or launch.resume:
        return False
    if launch.target in situation.outside.missing:  # Work is not undone for a CLI that is not there to do it again.
        return False
    return bool(history.tries or history.start.inherited)


def _cause(situation: Situation) -> Failure | None:
    if situation.tries:
        return situation.tries[-1].attempt.failure
    return situation.outside.cooling.get(situation.first.target)


def _timeout(situation: Situation) -> Failure:
    harness = situation.targets[situation.first.target].harness
    return failure(FailureClass.TIMEOUT, f"{harness}/timer/expired", code="deadline")
