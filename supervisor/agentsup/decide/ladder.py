"""Which attempt follows one that did not succeed.

The table gives each class of failure an action, and each action has a remedy here, which tries the same target again.
After a crash that is a climb up the ladder: the same session, then with safer settings, then a new session, then a new
one with safer settings. Other failures back off, drop the session or repair the work. A remedy that has run out says
why, and the run moves on to the next fallback, waits for a limit to reset, or ends.
"""

import re

from msgspec.structs import replace

from agentsup_harnesses.closing import Declared
from agentsup_harnesses.parsing.cuts import some_of
from agentsup_harnesses.verdict.failures import FailureClass

from ..events import Launch
from ..history.attempts import CANNOT_START, AttemptRecord
from ..history.records import Finish
from ..job import Target
from ..result import Failure, Rung
from .situation import Situation, action_after, failure_of, spoilt_its_session, usable_session
from .table import Action, own_failure

# The rungs after the first attempt: whether each resumes, and whether it is safer.
RUNGS: dict[Rung, tuple[bool, bool]] = {
    "same_session": (True, False),
    "safer_invocation": (True, True),
    "fresh_session": (False, False),
    "fresh_session_safer_invocation": (False, True),
}
_FIRST_FRESH = 3
LONG_PROGRESS = 600  # Seconds of work after which a crash starts the climb again, once.
FRUITLESS_RESUMES = 3
_WHY_STOP: dict[Declared | None, str] = {"question": "it needs your answer", "blocked": "it needs your help"}
_FALL_BACK_ANYWAY = "--retry-unknown falls back anyway"
_WITHOUT_THE_LINE = "for a model that cannot write a closing line, pass --no-closing-line"
_MAY_BE_THE_SESSION = (FailureClass.NETWORK, FailureClass.OVERLOADED)


def rung_of(resumes: bool, safer: bool) -> Rung:
    return next(rung for rung, traits in RUNGS.items() if traits == (resumes, safer))


def decide(situation: Situation) -> Launch | Finish:
    if not situation.attempts:
        cooling = situation.conditions.cooldown_of(situation.first.target)
        if cooling:
            return _move_on(situation, "an earlier run met a limit that still holds", cooling)
        return situation.first
    last = situation.attempts[-1]
    failure = failure_of(last)
    if last.is_trial:
        return _after_a_trial(situation, last)
    if last.changed_check_files:
        return _after_changed_check_files(situation, last)
    if action_after(last) is Action.STOP:
        return Finish(_WHY_STOP.get(last.attempt.declared, "this kind of failure is not retried"), failure)
    dead_end = _dead_end(situation, last)
    if dead_end:
        return dead_end
    choice = _on_the_same_target(situation, last)
    if isinstance(choice, Launch):
        return choice
    if action_after(last) is Action.FIND_THE_CAUSE and not situation.policy.retry_unknown:
        return _trial(situation, last, choice)
    return _move_on(situation, choice, failure)


def _after_changed_check_files(situation: Situation, last: AttemptRecord) -> Launch | Finish:
    """The agent is told once. Whether the task needs its versions is then for a person to say, not a fallback."""
    was_told = any(each.changed_check_files for each in situation.attempts[:-1])
    choice = None if was_told else _on_the_same_target(situation, last)
    if isinstance(choice, Launch):
        return choice
    why = f"the check fails with these as they were: {some_of(last.changed_check_files, 20)}"
    return Finish(why, own_failure("check_changed", last.attempt.harness))


def _trial(situation: Situation, last: AttemptRecord, why: str) -> Launch | Finish:
    """A failure that no rule knows may be a guard's refusal of the task, which a fallback must not go round.

    So the same target is asked something harmless first. If that fails too, the task is not the cause.
    """
    target = last.launch.target
    if not situation.has_fallback_for(target):
        return Finish(why, failure_of(last))
    if situation.is_used_up(target):
        return Finish(f"{why}, and the task may be the cause; {_FALL_BACK_ANYWAY}", failure_of(last))
    return Launch(rung="trial", reason="finding out whether the task is the cause", target=target)


def _after_a_trial(situation: Situation, trial: AttemptRecord) -> Launch | Finish:
    failed = next(each for each in reversed(situation.attempts) if not each.is_trial)
    failure = trial.attempt.failure
    if situation.policy.retry_unknown or (failure and not failure.obstacle):
        return _move_on(situation, "a trivial prompt fails too, so the task is not the cause", failure_of(failed))
    if not failure and not trial.attempt.succeeded:  # It was cancelled.
        return _trial(situation, failed, "its trial was cut short")
    found = "could not be tried" if failure else "works"
    return Finish(
        f"a trivial prompt {found}, so a guard may have refused the task; {_FALL_BACK_ANYWAY}", failure_of(failed)
    )


def _on_the_same_target(situation: Situation, last: AttemptRecord) -> Launch | str:
    """Another attempt, or the reason why there is none."""
    failure = failure_of(last)
    action = action_after(last)
    if failure and action not in _REMEDIES and not failure.retryable:
        return "this kind of failure is not retried"
    is_owed_a_launch = situation.is_just_started and not last.attempt.failure
    if situation.is_used_up(last.launch.target) and not is_owed_a_launch:
        why = f"--max-attempts allows no more than {situation.policy.max_attempts}"
        return f"{why}; {_WITHOUT_THE_LINE}" if action is Action.REMIND else why
    if not failure or not action:
        return _again(situation, last, "going on after a cancel")
    choice = _REMEDIES.get(action, _back_off)(situation, last, failure.class_)
    return choice if isinstance(choice, str) else replace(choice, reminds=action is Action.REMIND, awaits_reset=False)


def _climb(situation: Situation, last: AttemptRecord, cause: FailureClass) -> Launch | str:
    climbs = [each for each in situation.failures(last.launch.target) if action_after(each) is Action.CLIMB]
    long_ones = [each for each in climbs if each.launch.step and each.worked_for >= LONG_PROGRESS]
    step = 1 if long_ones and long_ones[0] is last else last.launch.step + 1
    session = _session(situation, last)
    if not session:
        step = max(step, _FIRST_FRESH)
    if step > len(RUNGS):
        return "even a new session with safer settings failed"
    rung = list(RUNGS)[step - 1]
    resumes, safer = RUNGS[rung]
    return replace(
        last.launch,
        rung=rung,
        reason=f"recovering from {cause}",
        step=step,
        resume=session if resumes else None,
        safer=safer,
        set_aside=None,
        delay=situation.pause() if len(climbs) > 1 else 0.0,
    )


def _back_off(situation: Situation, last: AttemptRecord, cause: FailureClass) -> Launch | str:
    if situation.has_waited_enough(last):
        return f"{cause} persists"
    delay = max(situation.asked_to_wait(last), situation.backoff(last.launch.target))
    launch = replace(_again(situation, last, f"trying again after {cause}"), delay=delay)
    if last.launch.set_aside and not last.worked and not last.undone:  # So the session was not to blame.
        return replace(launch, rung=rung_of(resumes=True, safer=launch.safer), resume=last.launch.set_aside)
    if _suspects_the_session(situation, last):
        rung = rung_of(resumes=False, safer=launch.safer)
        reason = f"trying a new session, since every resume ends in {cause}"
        return replace(launch, rung=rung, reason=reason, resume=None, set_aside=launch.resume)
    return launch


def _suspects_the_session(situation: Situation, last: AttemptRecord) -> bool:
    failures = situation.failures(last.launch.target)
    if situation.may_only_resume or any(each.launch.set_aside for each in failures):
        return False
    resumes = [each for each in failures[-FRUITLESS_RESUMES:] if each.launch.resume and not each.worked]
    return sum(_class_of(each) in _MAY_BE_THE_SESSION for each in resumes) == FRUITLESS_RESUMES


def _resume_once(situation: Situation, last: AttemptRecord, cause: FailureClass) -> Launch | str:
    if [_class_of(each) for each in situation.failures(last.launch.target)].count(cause) > 1:
        return f"it ended in {cause} twice"
    return _again(situation, last, f"resuming once after {cause}")


def _resume_once_later(situation: Situation, last: AttemptRecord, cause: FailureClass) -> Launch | str:
    choice = _resume_once(situation, last, cause)
    if isinstance(choice, str):
        return choice
    return replace(choice, delay=situation.backoff(last.launch.target))


def _try_again(situation: Situation, last: AttemptRecord, cause: FailureClass) -> Launch | str:
    if _recurs(situation, last):
        return f"it ended in {cause} twice"
    return replace(_again(situation, last, f"trying once more after {cause}"), delay=situation.pause())


def _remind(situation: Situation, last: AttemptRecord, cause: FailureClass) -> Launch | str:
    if not last.has_ignored_a_reminder:
        return _again(situation, last, "the turn ended without its closing line")
    check = ", and the work fails its check" if last.failed_checks else ""
    return f"a reminder brought neither work nor a closing line{check}; {_WITHOUT_THE_LINE}"


def _repair(situation: Situation, last: AttemptRecord, cause: FailureClass) -> Launch | str:
    launch = _again(situation, last, "repairing the work after a failed check")
    return _why_no_repair(situation, last) or replace(launch, rung="repair", step=0)


def _wait_for_program(situation: Situation, last: AttemptRecord, cause: FailureClass) -> Launch | str:
    waits = situation.count(last.launch.target, Action.WAIT_FOR_PROGRAM)
    return replace(last.launch, reason="waiting for the CLI, which may be updating itself", delay=2.0 ** (waits - 1))


def _drop_session(situation: Situation, last: AttemptRecord, cause: FailureClass) -> Launch | str:
    if _recurs(situation, last):
        return f"a new session does not cure {cause}"
    launch = _again(situation, last, f"starting a new session after {cause}")
    if last.launch.step and last.launch.resume:  # It was climbing, and the rungs that resume are of no more use.
        return replace(launch, step=max(launch.step, _FIRST_FRESH))
    return launch


def _shorten(situation: Situation, last: AttemptRecord, cause: FailureClass) -> Launch | str:
    was_the_bare_task = not last.launch.resume and not last.worked
    if _recurs(situation, last) or was_the_bare_task:
        return f"a new session does not cure {cause}"
    return replace(_again(situation, last, f"starting a new session after {cause}"), short=True)


_REMEDIES = {
    Action.CLIMB: _climb,
    Action.BACK_OFF: _back_off,
    Action.BACK_OFF_THEN_FALL_BACK: _back_off,
    Action.FIND_THE_CAUSE: _resume_once_later,
    Action.TRY_AGAIN: _try_again,
    Action.REMIND: _remind,
    Action.REPAIR: _repair,
    Action.WAIT_FOR_PROGRAM: _wait_for_program,
    Action.RESUME_ONCE: _resume_once,
    Action.DROP_SESSION: _drop_session,
    Action.SHORTEN: _shorten,
}


def _recurs(situation: Situation, last: AttemptRecord) -> bool:
    return sum(action_after(each) is action_after(last) for each in situation.failures(last.launch.target)) > 1


def _class_of(record: AttemptRecord) -> FailureClass | None:
    failure = failure_of(record)
    return failure.class_ if failure else None


def _again(situation: Situation, last: AttemptRecord, reason: str) -> Launch:
    """The same target without climbing: its latest session if it has one, as safe as before."""
    session = _session(situation, last)
    rung = rung_of(resumes=bool(session), safer=last.launch.safer)
    return replace(last.launch, rung=rung, reason=reason, resume=session, delay=0.0, set_aside=None, reminds=False)


def _session(situation: Situation, last: AttemptRecord) -> str | None:
    dropped = [each for each in situation.failures(last.launch.target) if spoilt_its_session(each)]
    if any(usable_session(last) in (each.attempt.session_id, each.launch.resume) for each in dropped):
        return None
    # Some CLIs save no session before the model's first reply. Once is enough to learn that.
    if not last.worked and not last.launch.resume and any(each.launch.resume for each in dropped):
        return None
    return usable_session(last)


def _move_on(situation: Situation, why: str, failure: Failure | None) -> Launch | Finish:
    """The next target that may work; else a wait for the first limit to reset; else the end."""
    fallback = situation.next_target()
    if fallback:
        return Launch(rung="failover", reason=f"{why}; falling back to {fallback}", target=fallback)
    if situation.may_only_resume and len(situation.targets) > 1:
        why += ", and --after-effects stop rules out a fallback"
    resets = {target: when for target in situation.open_targets() if (when := situation.reset_of(target))}
    if not resets or not situation.policy.wait_for_reset:
        return Finish(why, failure)
    soonest = min(resets, key=resets.__getitem__)
    wait = (resets[soonest] - situation.conditions.now).total_seconds()
    if wait > situation.policy.wait_for_reset:
        return Finish(f"{why}, and the reset is later than --wait-for-reset allows", failure)
    return _after_a_reset(situation, soonest, wait)


def _after_a_reset(situation: Situation, target: Target, wait: float) -> Launch:
    reason = f"waiting for the limit on {target} to reset"
    if not situation.attempts and target == situation.first.target:
        launch = situation.first
    elif situation.attempts and situation.attempts[-1].launch.target == target:
        launch = _again(situation, situation.attempts[-1], reason)
    else:
        launch = Launch(rung="failover", reason=reason, target=target)
    # A clock time is cut to the minute, so the limit can outlast it.
    least = situation.backoff(target) if situation.failures(target) else 0
    return replace(launch, reason=reason, delay=max(wait, least), awaits_reset=True)


def _dead_end(situation: Situation, last: AttemptRecord) -> Finish | None:
    """Where a check has failed, and no agent, this one or another, could help."""
    has_written = situation.has_changed_files or (last.verification and last.verification.left_out)
    if not has_written and any(check.exit_code in CANNOT_START for check in last.failed_checks):
        cause = own_failure("check_cannot_start", last.attempt.harness)
        return Finish("the check's command is missing or cannot be run, and no file was changed", cause)
    if situation.access == "read" and any(check.kind != "schema" for check in last.failed_checks):
        return Finish("under --access read, the agent cannot repair the work", failure_of(last))
    return None


def _why_no_repair(situation: Situation, last: AttemptRecord) -> str | None:
    """Why this target gets no more repairs."""
    mine = [each for each in situation.attempts if each.launch.target == last.launch.target]
    rounds = sum(each.launch.rung == "repair" and not each.is_being_updated for each in mine)
    if rounds >= situation.policy.verify_rounds:
        return f"the check fails, and --verify-rounds allows no more than {rounds}"
    checked = [index for index, each in enumerate(mine) if each.verification]
    if len(checked) < 2:
        return None
    before = mine[checked[-2]]
    changed = any(each.changed for each in mine[checked[-2] + 1 :])
    if not changed and _gist(before) == _gist(last):
        return "a repair changed nothing, and the check fails as before"
    return None


def _gist(record: AttemptRecord) -> list[tuple[str, int | None, str]]:
    """How its checks failed, without the numbers in the output, since times and addresses differ from run to run."""
    return [
        (check.command, check.exit_code, re.sub(r"0x[0-9a-f]+|\d+", "0", check.output))
        for check in record.failed_checks
    ]
