"""The public accounts of an attempt and of a run."""

from datetime import datetime

from agentsup_harnesses.failures import FailureClass
from agentsup_harnesses.harness import Exit
from agentsup_harnesses.protocol import Verdict

from ..result import Attempt, Result, Status, total_usage
from .history import Current, History
from .ladder import rung_of
from .steps import Finish


def of_attempt(current: Current, exit: Exit, verdict: Verdict, ended_at: datetime) -> Attempt:
    started = current.started
    asked_for = started.launch.resume
    opened = current.protocol.session_id
    rung = started.rung
    warnings = [*started.warnings, *verdict.warnings]
    if asked_for and opened and opened != asked_for:
        warnings.append(f"Session {asked_for} was asked for, but {opened} was opened.")
        if rung != "initial":
            rung = rung_of(resumes=False, safer=started.launch.safer)
    is_stale = verdict.failure is not None and verdict.failure.class_ is FailureClass.STALE_SESSION
    if rung == "initial" and asked_for and is_stale:
        warnings.append(f"Session {asked_for} could not be resumed, so the agent does not have its history.")
    return Attempt(
        number=started.number,
        rung=rung,
        harness=started.harness,
        model=started.model,
        session_id=opened,
        state=verdict.state,
        exit_code=exit.exit_code,
        signal=exit.signal,
        stopped_by=exit.stopped_by,
        failure=verdict.failure,
        warnings=tuple(warnings),
        usage=current.protocol.usage,
        started_at=started.at,
        ended_at=max(ended_at, started.at),
    )


def of_run(history: History, finish: Finish | None) -> Result:
    """With no `finish`, the run was cancelled."""
    attempts = tuple(each.attempt for each in history.tries)
    last = history.tries[-1] if history.tries else None
    status = _status(history, finish)
    failed = finish if status == "failed" else None
    return Result(
        run_id=history.start.run_id,
        status=status,
        text=history.text,
        harness=last.attempt.harness if last else history.start.job.harness,
        session_id=(last.attempt.session_id or last.session) if last else None,
        failure=(failed.failure or history.failure) if failed else None,  # A fault of ours never hides the attempt's.
        reason=failed.reason if failed else None,
        warnings=_warnings(history),
        usage=total_usage(attempts),
        attempts=attempts,
    )


def _status(history: History, finish: Finish | None) -> Status:
    if history.succeeded:  # A cancel that comes after the work changes nothing.
        return "succeeded"
    return "failed" if finish else "cancelled"


def _warnings(history: History) -> tuple[str, ...]:
    warnings = list(history.warnings)
    for number in history.damaged:
        warnings.append(f"The output of attempt {number} was truncated or not saved; part may be lost.")
    for each in history.tries:
        warnings += each.attempt.warnings
    return tuple(dict.fromkeys(warnings))
