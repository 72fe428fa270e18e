"""A two-way session is one run of many turns. Each has a ladder of its own, which never leaves the conversation."""

from msgspec.structs import replace

from agentsup_harnesses.verdict.failures import FailureClass

from ..events import Launch
from ..history.attempts import AttemptRecord
from ..history.records import Finish, Listen, SessionState, Step, Wait
from ..history.run import History
from .ladder import rung_of
from .situation import failure_of, latest_failure, usable_session
from .table import own_failure

_FINAL = ("deadline", "budget", "output_cap")


def instead_of_the_ladder(history: History, session: SessionState) -> Listen | Finish | None:
    """The step, if the client or the end of a turn decides it."""
    if session.obstacle:
        return Finish(session.obstacle, own_failure("session_lost", history.start.job.harness))
    if not history.attempts:
        return None
    if session.is_done:
        failure = failure_of(last_turn(history) or history.attempts[-1])
        return Finish("the client ended the session after this failure", failure) if failure else Finish()
    attempt = history.attempts[-1].attempt
    if isinstance(history.previous_step, Listen) or attempt.stopped_by in _FINAL:
        return None
    # The client judges a turn that has completed, even an empty one. It may also have interrupted the turn itself.
    return Listen() if attempt.state == "completed" or not session.may_retry else None


def next_launch(history: History, session: SessionState) -> Launch:
    """What follows `Listen`."""
    last = history.attempts[-1]
    resume = last.attempt.session_id or last.launch.resume
    launch = Launch(rung="initial", reason="the next turn", target=last.launch.target, resume=resume)
    if session.lives:
        return replace(launch, safer=last.launch.safer)
    return replace(launch, rung=rung_of(resumes=bool(resume), safer=False), reason="the CLI died between turns")


def within_the_session(step: Step, history: History, session: SessionState) -> Step:
    """Takes the step that a one-way run would. A turn can fail while the session goes on, if its process does."""
    is_retry = history.attempts and not isinstance(history.previous_step, Listen)
    if not is_retry:
        return step
    launch = step.then if isinstance(step, Wait) else step
    if isinstance(launch, Launch):
        kept = _keeping_the_conversation(launch, history, session)
        if kept:
            return Wait(kept) if isinstance(step, Wait) else kept
        step = Finish("a new session would lose the conversation", latest_failure(history))
    if not isinstance(step, Finish) or not session.lives:
        return step
    is_over_budget = step.failure is not None and step.failure.class_ is FailureClass.BUDGET_EXCEEDED
    return step if is_over_budget else Listen(step.reason)


def last_turn(history: History) -> AttemptRecord | None:
    """A process that was only ever set up, and then let go, has no turn."""
    return next((each for each in reversed(history.attempts) if each.attempt.state != "not_started"), None)


def _keeping_the_conversation(launch: Launch, history: History, session: SessionState) -> Launch | None:
    last = history.attempts[-1]
    if not usable_session(last):
        has_begun = any(each.worked or each.attempt.state == "completed" for each in history.attempts)
        return None if session.lives or has_begun or history.start.job.resume else launch
    safer = last.launch.safer if session.lives else launch.safer
    return replace(launch, rung=rung_of(resumes=True, safer=safer), resume=usable_session(last), safer=safer)
