"""The public accounts of an attempt and of a run."""

import re
from datetime import datetime

from msgspec.structs import replace

from agentsup_harnesses.events import Usage
from agentsup_harnesses.parsing.cuts import some_of
from agentsup_harnesses.protocol import Verdict
from agentsup_harnesses.verdict.evidence import Exit
from agentsup_harnesses.verdict.failures import FailureClass

from ..history.attempts import RunningAttempt
from ..history.records import Finish
from ..history.run import History
from ..job import harness_of, has_checks, is_confined
from ..result import Attempt, Failure, Result, Status
from . import turns
from .ladder import rung_of
from .situation import latest_failure, usable_session
from .table import failure_from, own_failure

_SESSION_ID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_MAY_BE_THE_SANDBOX = (
    FailureClass.LAUNCH_FAILURE,
    FailureClass.HARNESS_CRASH,
    FailureClass.UNKNOWN,
    FailureClass.AUTH,
    FailureClass.AGENT_FAILED,
)


def of_attempt(
    running: RunningAttempt, exit: Exit, verdict: Verdict, ended_at: datetime, own: Failure | None = None
) -> Attempt:
    """A failure of agentsup's `own` takes the place of what the verdict has found."""
    failure = own or (failure_from(verdict.finding, verdict.declared) if verdict.finding else None)
    started = running.started
    asked_for = started.launch.resume
    opened = running.protocol.session_id
    rung = started.rung
    warnings = [*started.warnings, *verdict.warnings]
    if asked_for and opened and opened != asked_for and not running.forks:
        warnings.append(f"Session {asked_for} was asked for, but {opened} was opened.")
        if rung == "initial" and not failure and re.fullmatch(_SESSION_ID, asked_for):  # And not a name for one.
            failure = own_failure("other_session", started.harness)
        if rung not in ("initial", "repair"):
            rung = rung_of(resumes=False, safer=started.launch.safer)
    return Attempt(
        number=started.number,
        rung=rung,
        harness=started.harness,
        model=started.model or running.meter.answered_by,
        session_id=opened,
        state=verdict.state,
        exit_code=exit.exit_code,
        signal=exit.signal,
        stopped_by=exit.stopped_by,
        failure=failure,
        warnings=tuple(warnings),
        usage=running.final_usage(verdict.state),
        started_at=started.at,
        ended_at=max(ended_at, started.at),
        answered_by=running.meter.answered_by,
        declared=verdict.declared,
        target=started.launch.target.name,
    )


def of_run(history: History, finish: Finish | None) -> Result:
    """With no `finish`, the run was cancelled."""
    attempts = tuple(each.attempt for each in history.attempts)
    last = next(reversed(history.attempts_at_the_task), None)
    status = _status(history, finish)
    failed = finish if status == "failed" else None
    return Result(
        run_id=history.start.run_id,
        status=status,
        text=history.text,
        harness=last.attempt.harness if last else harness_of(history.start.job),
        session_id=(last.attempt.session_id or usable_session(last)) if last else None,
        failure=(failed.failure or latest_failure(history)) if failed else None,
        reason=_reason(history, finish) if finish and status != "succeeded" else None,
        warnings=_warnings(history),
        usage=total_usage(history),
        attempts=attempts,
        changes=history.files.changes,
        verified=status == "succeeded" if has_checks(history.start.job) else None,
        checks=tuple(history.checks),
        data=last.verification.data if last and last.verification and status == "succeeded" else None,
        declared=last.attempt.declared if last else None,
        follows=history.start.follows.run_id if history.start.follows else None,
    )


def _reason(history: History, failed: Finish) -> str | None:
    last = next(reversed(history.attempts_at_the_task), None)
    failure = failed.failure or latest_failure(history)
    if not last or not failure or failure.obstacle not in (None, "check_cannot_start"):
        return failed.reason
    has_failed_in_it = is_confined(history.start.job) and any(check.kind == "command" for check in last.failed_checks)
    if has_failed_in_it or (last.was_confined and failure.class_ in _MAY_BE_THE_SANDBOX):
        return f"{failed.reason} (it ran in a sandbox, which --no-sandbox lifts)"
    return failed.reason


def total_usage(history: History) -> Usage:
    usages = history.usages()
    if not usages:
        return Usage()
    total = sum(usages[1:], usages[0])
    # A CLI that gives a cost gives none for a process that was killed.
    costed = {each.attempt.harness for each in history.attempts if each.usage and each.usage.cost_usd is not None}
    for each in history.attempts:
        if each.attempt.harness in costed and each.usage and each.usage.input_tokens and each.usage.cost_usd is None:
            return replace(total, complete=False)
    return total


def _status(history: History, finish: Finish | None) -> Status:
    if history.start.two_way:
        if finish and finish.reason:
            return "failed"
        last = turns.last_turn(history)
        return "succeeded" if finish and last and last.attempt.succeeded else "cancelled"
    if history.succeeded:  # A cancel that comes after the work changes nothing.
        return "succeeded"
    is_paused = finish and finish.failure and finish.failure.obstacle == "total_cost"  # It is to go on later.
    return "failed" if finish and not is_paused else "cancelled"


def _warnings(history: History) -> tuple[str, ...]:
    warnings = list(history.warnings)
    for number in history.damaged:
        warnings.append(f"The output of attempt {number} was truncated or not saved; part may be lost.")
    for each in history.attempts:
        warnings += each.attempt.warnings
    for each in history.turns:
        if each.attempt.failure and each is not history.attempts[-1]:
            warnings.append(f"The turn of attempt {each.attempt.number} failed: {each.attempt.failure.message}")
    last = history.attempts[-1] if history.attempts else None
    if last and last.verification and last.verification.left_out and last.failed_checks:
        warnings.append(f"The checks ran without what git leaves out: {some_of(last.verification.left_out)}.")
    if last and last.has_ignored_a_reminder and history.is_accepted:
        warnings.append("The agent never said that it is done. It changed files, and they pass the checks.")
    if history.has_inherited:
        left_out = "its worktree and its usage" if history.files.worktree else "its changes and its usage"
        warnings.append(f"An earlier run began this job, and this result leaves out {left_out}.")
    return tuple(dict.fromkeys(warnings))
