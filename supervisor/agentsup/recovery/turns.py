"""A two-way session is one run of many turns. Each has a ladder of its own, which never leaves the conversation."""

from msgspec.structs import replace

from agentsup_harnesses.failures import Failure, FailureClass, failure

from .history import History
from .ladder import rung_of
from .steps import Finish, Launch, Listen, Standing, Step, Wait
from .tries import Try

_FINAL = ("deadline", "budget", "output_cap")


def instead_of_the_ladder(history: History, standing: Standing) -> Listen | Finish | None:
    """The step, if the client or the end of a turn decides it."""
    if standing.obstacle:
        rule_id = f"{history.start.job.harness}/launch/session-lost"
        return Finish(standing.obstacle, _with_message(failure(FailureClass.LAUNCH_FAILURE, rule_id)))
    if not history.tries:
        return None
    if standing.is_done:
        last = last_turn(history) or history.tries[-1]
        return Finish("the client ended the session after this failure", last.failure) if last.failure else Finish()
    attempt = history.tries[-1].attempt
    if isinstance(history.previous_step, Listen) or attempt.stopped_by in _FINAL:
        return None
    # A hollow success is the client's to judge, and it may have asked for the interruption.
    return Listen() if attempt.state == "completed" or not standing.may_retry else None


def next_launch(history: History, standing: Standing) -> Launch:
    """What follows `Listen`."""
    last = history.tries[-1]
    session = last.attempt.session_id or last.launch.resume
    if standing.lives:
        return Launch(rung="initial", reason="the next turn", resume=session, safer=last.launch.safer)
    return Launch(rung=rung_of(resumes=bool(session), safer=False), reason="the CLI died between turns", resume=session)


def within_the_session(step: Step, history: History, standing: Standing) -> Step:
    """Takes the step that a one-way run would. A turn can fail while the session goes on, if its process does."""
    is_retry = history.tries and not isinstance(history.previous_step, Listen)
    if not is_retry:
        return step
    launch = step.then if isinstance(step, Wait) else step
    if isinstance(launch, Launch):
        kept = _keeping_the_conversation(launch, history, standing)
        if kept:
            return Wait(kept) if isinstance(step, Wait) else kept
        step = Finish("a new session would lose the conversation", history.failure)
    if not isinstance(step, Finish) or not standing.lives:
        return step
    is_over_budget = step.failure is not None and step.failure.class_ is FailureClass.BUDGET_EXCEEDED
    return step if is_over_budget else Listen(step.reason)


def last_turn(history: History) -> Try | None:
    """A process that was only ever set up, and then let go, has no turn."""
    return next((each for each in reversed(history.tries) if each.attempt.state != "not_started"), None)


def _keeping_the_conversation(launch: Launch, history: History, standing: Standing) -> Launch | None:
    last = history.tries[-1]
    if not last.session:
        has_begun = any(each.worked or each.attempt.state == "completed" for each in history.tries)
        return None if standing.lives or has_begun or history.start.job.resume else launch
    safer = last.launch.safer if standing.lives else launch.safer
    return replace(launch, rung=rung_of(resumes=True, safer=safer), resume=last.session, safer=safer)


def _with_message(found: Failure) -> Failure:
    return replace(found, message="The session could not be kept as its client had set it up.")
