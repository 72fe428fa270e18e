"""How long to wait: a run's own backoff, and the cooldown that other runs honour."""

from datetime import datetime, timedelta

from agentsup_harnesses.failures import FailureClass

from .table import Action
from .tries import Situation, Try

MAX_BACKOFF = 300
MAX_STATED_DELAY = 3600
_COOLDOWNS = {FailureClass.USAGE_LIMIT: 3600, FailureClass.OVERLOADED: 300, FailureClass.RATE_LIMIT: 300}
_WAITS = (Action.BACK_OFF, Action.BACK_OFF_THEN_FALL_BACK, Action.COOL_DOWN)


def backoff(situation: Situation, target: int) -> float:
    first = situation.policy.backoff
    doublings = min(max(situation.count(target, *_WAITS) - 1, 0), 30)
    seconds = min(first * 2.0**doublings, max(MAX_BACKOFF, first))
    return seconds * (0.8 + 0.2 * situation.outside.jitter)


def pause(situation: Situation) -> float:
    """Between crashes. A second one may come from something that passes, such as a lack of memory."""
    return min(situation.policy.backoff, 1) * (0.5 + situation.outside.jitter) / 2


def stated(situation: Situation, last: Try) -> float:
    """The seconds for which the API itself asked us to wait."""
    failure = last.attempt.failure
    if not failure or not failure.resets_at:
        return 0
    return (failure.resets_at - situation.outside.now).total_seconds()


def gives_way(situation: Situation, last: Try) -> bool:
    """Whether a throttled or overloaded target has been tried, or would be waited for, long enough."""
    if last.action is not Action.BACK_OFF_THEN_FALL_BACK:
        return False
    if situation.next_target() is None:
        return stated(situation, last) > max(MAX_STATED_DELAY, situation.policy.wait_for_reset)
    failures = situation.failures(last.launch.target)
    actions = [each.action for each in failures if each.action is not Action.DROP_SESSION]
    return stated(situation, last) > MAX_BACKOFF or actions[-3:] == [last.action] * 3


def cooldown_until(situation: Situation) -> datetime | None:
    """Until when other runs should leave the last attempt's target alone."""
    if not situation.tries:
        return None
    last = situation.tries[-1]
    if last.is_doubted:
        return None
    if last.action is Action.COOL_DOWN or gives_way(situation, last):
        return _reset(last)
    return None


def reset_of(situation: Situation, target: int) -> datetime | None:
    """When a target that is at its limit can be tried again."""
    if situation.is_used_up(target):
        return None
    failures = situation.failures(target)
    if failures:
        return _reset(failures[-1]) if failures[-1].action is Action.COOL_DOWN else None
    cooling = situation.outside.cooling.get(target)
    return cooling.resets_at if cooling else None


def _reset(last: Try) -> datetime:
    failure = last.attempt.failure
    assert failure
    default = last.attempt.ended_at + timedelta(seconds=_COOLDOWNS[failure.class_])
    if failure.class_ is FailureClass.USAGE_LIMIT:
        return failure.resets_at or default
    return max(failure.resets_at or default, default)
