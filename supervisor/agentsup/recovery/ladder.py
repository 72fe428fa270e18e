"""Which attempt follows one that did not succeed: the same session, a safer one, a new one, or a fallback."""

from msgspec.structs import replace

from agentsup_harnesses.failures import Failure

from ..result import Rung
from . import delays
from .steps import Finish, Launch
from .table import Action
from .tries import Situation, Try

# The rungs after the first attempt: whether each resumes, and whether it is safer.
RUNGS: dict[Rung, tuple[bool, bool]] = {
    "same_session": (True, False),
    "safer_invocation": (True, True),
    "fresh_session": (False, False),
    "fresh_session_safer_invocation": (False, True),
}
_FIRST_FRESH = 3
LONG_PROGRESS = 600  # Seconds of work after which a crash starts the climb again, once.


def rung_of(resumes: bool, safer: bool) -> Rung:
    return next(rung for rung, traits in RUNGS.items() if traits == (resumes, safer))


def decide(situation: Situation) -> Launch | Finish:
    if not situation.tries:
        cooling = situation.outside.cooling.get(situation.first.target)
        return _move_on(situation, "the target is cooling down", cooling) if cooling else situation.first
    last = situation.tries[-1]
    failure = last.attempt.failure
    if last.action is Action.STOP and failure:
        return Finish(f"{failure.class_} is not retried", failure)
    choice = _on_the_same_target(situation, last)
    return choice if isinstance(choice, Launch) else _move_on(situation, choice, failure)


def _on_the_same_target(situation: Situation, last: Try) -> Launch | str:
    """Another attempt, or the reason why there is none."""
    failure = last.attempt.failure
    if not failure and situation.just_resumed:
        return _again(situation, last, "going on after a cancel")
    if failure and not failure.retryable:
        return f"{failure.class_} is not retried"
    if situation.is_used_up(last.launch.target):
        return f"all {situation.policy.max_attempts} attempt(s) are used"
    if not failure or not last.action:
        return _again(situation, last, "going on after a cancel")
    return _REMEDIES[last.action](situation, last, failure.class_.value)


def _climb(situation: Situation, last: Try, cause: str) -> Launch | str:
    climbs = [each for each in situation.failures(last.launch.target) if each.action is Action.CLIMB]
    long_ones = [each for each in climbs if each.launch.step and each.worked_for >= LONG_PROGRESS]
    step = 1 if long_ones and long_ones[0] is last else last.launch.step + 1
    session = _session(situation, last)
    if not session:
        step = max(step, _FIRST_FRESH)
    if step > len(RUNGS):
        return "the last rung failed"
    rung = list(RUNGS)[step - 1]
    resumes, safer = RUNGS[rung]
    return replace(
        last.launch,
        rung=rung,
        reason=f"going up the ladder after {cause}",
        step=step,
        resume=session if resumes else None,
        safer=safer,
        delay=delays.pause(situation) if len(climbs) > 1 else 0.0,
    )


def _back_off(situation: Situation, last: Try, cause: str) -> Launch | str:
    if delays.gives_way(situation, last):
        return f"{cause} persists"
    delay = max(delays.stated(situation, last), delays.backoff(situation, last.launch.target))
    return replace(_again(situation, last, f"backing off after {cause}"), delay=delay)


def _resume_once(situation: Situation, last: Try, cause: str) -> Launch | str:
    if _recurs(situation, last):
        return "it timed out twice"
    return _again(situation, last, f"resuming once after a {cause}")


def _drop_session(situation: Situation, last: Try, cause: str) -> Launch | str:
    if _recurs(situation, last):
        return f"a fresh session does not cure {cause}"
    launch = _again(situation, last, f"dropping the session after {cause}")
    if last.launch.step and last.launch.resume:  # It was climbing, and the rungs that resume are of no more use.
        return replace(launch, step=max(launch.step, _FIRST_FRESH))
    return launch


def _shorten(situation: Situation, last: Try, cause: str) -> Launch | str:
    was_the_bare_task = not last.launch.resume and not last.worked
    if _recurs(situation, last) or was_the_bare_task:
        return f"a fresh session does not cure {cause}"
    return replace(_again(situation, last, f"starting afresh after {cause}"), short=True)


_REMEDIES = {
    Action.CLIMB: _climb,
    Action.BACK_OFF: _back_off,
    Action.BACK_OFF_THEN_FALL_BACK: _back_off,
    Action.COOL_DOWN: _back_off,  # These three only where the rule that fired makes an exception.
    Action.FALL_BACK: _back_off,
    Action.CHANGE_HARNESS: _back_off,
    Action.RESUME_ONCE: _resume_once,
    Action.DROP_SESSION: _drop_session,
    Action.SHORTEN: _shorten,
}


def _recurs(situation: Situation, last: Try) -> bool:
    assert last.action
    return situation.count(last.launch.target, last.action) > 1


def _again(situation: Situation, last: Try, reason: str) -> Launch:
    """The same target without climbing: its latest session if it has one, as safe as before."""
    session = _session(situation, last)
    rung = rung_of(resumes=bool(session), safer=last.launch.safer)
    return replace(last.launch, rung=rung, reason=reason, resume=session, delay=0.0)


def _session(situation: Situation, last: Try) -> str | None:
    dropped = [each for each in situation.failures(last.launch.target) if each.spoilt_its_session]
    if any(last.session in (each.attempt.session_id, each.launch.resume) for each in dropped):
        return None
    # Some CLIs save no session before the model's first reply. Once is enough to learn that.
    if not last.worked and not last.launch.resume and any(each.launch.resume for each in dropped):
        return None
    return last.session


def _move_on(situation: Situation, why: str, failure: Failure | None) -> Launch | Finish:
    """The next target that may work; else a wait for the first limit to reset; else the end."""
    index = situation.next_target()
    if index is not None:
        return Launch(rung="failover", reason=f"{why}; falling back to {situation.targets[index]}", target=index)
    if situation.may_only_resume and len(situation.targets) > 1:
        why += ", and --after-effects stop rules out a fallback"
    resets = {target: delays.reset_of(situation, target) for target in situation.open_targets()}
    known = [(when, target) for target, when in resets.items() if when]
    if not known or not situation.policy.wait_for_reset:
        return Finish(why, failure)
    when, index = min(known)
    wait = (when - situation.outside.now).total_seconds()
    if wait > situation.policy.wait_for_reset:
        return Finish(f"{why}, and the reset is later than --wait-for-reset allows", failure)
    return _after_a_reset(situation, index, wait)


def _after_a_reset(situation: Situation, target: int, wait: float) -> Launch:
    reason = f"waiting for the limit on {situation.targets[target]} to reset"
    if not situation.tries and target == situation.first.target:
        launch = situation.first
    elif situation.tries and situation.tries[-1].launch.target == target:
        launch = _again(situation, situation.tries[-1], reason)
    else:
        launch = Launch(rung="failover", reason=reason, target=target)
    # A clock time is cut to the minute, so the limit can outlast it.
    least = delays.backoff(situation, target) if situation.failures(target) else 0
    return replace(launch, reason=reason, delay=max(wait, least))
