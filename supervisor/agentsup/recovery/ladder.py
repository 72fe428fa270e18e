"""The decision after each attempt: a pure function of the attempts so far."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from msgspec import Struct
from msgspec.structs import replace

import agentsup_harnesses as harnesses
from agentsup_harnesses.failures import F, Failure

from ..events import Launch
from ..job import Policy, Target
from ..result import Attempt, Rung
from .table import POLICY, Action

# The rungs after the first attempt: whether each resumes, and whether it is safer.
RUNGS: dict[Rung, tuple[bool, bool]] = {
    "same_session": (True, False),
    "safer_invocation": (True, True),
    "fresh_session": (False, False),
    "fresh_session_safer_invocation": (False, True),
}
_FIRST_FRESH = 3
MAX_BACKOFF = 300
MAX_STATED_DELAY = 3600
LONG_PROGRESS = 600
_COOLDOWNS = {F.USAGE_LIMIT: 3600, F.OVERLOADED: 300, F.RATE_LIMIT: 300}


class Try(Struct, frozen=True):
    """An attempt, with what the ladder needs to know beyond its public record."""

    launch: Launch
    attempt: Attempt
    worked: bool = False  # The agent said or did something.
    worked_for: float = 0
    undone: bool = False  # A rollback has begun since.

    @property
    def action(self) -> Action | None:
        if not (failure := self.attempt.failure):
            return None
        action = POLICY[failure.class_].action
        return Action.CLIMB if action is Action.STOP and failure.retryable else action

    @property
    def session(self) -> str | None:
        """The session to go on with, unless it is known to be unusable."""
        if self.undone or self.action in (Action.DROP_SESSION, Action.SHORTEN):
            return None
        return self.attempt.session_id or self.launch.resume


class Stop(Struct, frozen=True):
    reason: str
    failure: Failure | None = None


class Situation(Struct, frozen=True, kw_only=True):
    policy: Policy
    targets: Sequence[Target]
    now: datetime
    tries: Sequence[Try] = ()
    first: Launch = Launch(rung="initial", reason="first attempt")
    effects: bool = False
    cooling: Mapping[int, Failure] = {}  # By target; each `resets_at` is when its cooldown ends.
    time_left: float = float("inf")
    jitter: float = 0.5  # From 0 to 1.

    @property
    def may_only_resume(self) -> bool:
        return self.effects and self.policy.after_effects == "stop"


def rung_of(resumes: bool, safer: bool) -> Rung:
    return next(rung for rung, traits in RUNGS.items() if traits == (resumes, safer))


def decide(s: Situation) -> Launch | Stop:
    """What follows an attempt that did not succeed or, with no attempt yet, what comes first."""
    decision = _after(s, s.tries[-1]) if s.tries else _begin(s)
    if isinstance(decision, Stop):
        return decision
    failure = s.tries[-1].attempt.failure if s.tries else s.cooling.get(s.first.target)
    if decision.delay >= s.time_left:
        return Stop("the deadline leaves no time for another attempt", failure)
    keeps_history = decision.resume and harnesses.get(s.targets[decision.target].harness).resume_is_sure
    if s.may_only_resume and not keeps_history:
        return Stop("the agent has had side effects, and --after-effects stop allows only a sure resume", failure)
    return decision


def cooldown_until(s: Situation) -> datetime | None:
    """Until when other runs should leave the last attempt's target alone."""
    last = s.tries[-1]
    if last.action is Action.COOL_DOWN or (last.action is Action.BACK_OFF_THEN_FALL_BACK and _gives_way(s, last)):
        return _reset(last)
    return None


def _begin(s: Situation) -> Launch | Stop:
    cooling = s.cooling.get(s.first.target)
    return _move_on(s, "the target is cooling down", cooling) if cooling else s.first


def _after(s: Situation, last: Try) -> Launch | Stop:
    failure, action = last.attempt.failure, last.action
    if not failure:
        return _again(s, last, "going on after a cancel")
    mine = _tries_of(s, last.launch.target)
    recurs = sum(t.action is action for t in mine) > 1
    name = failure.class_.value

    def give_up(why: str) -> Launch | Stop:
        return _move_on(s, why, failure)

    if action is Action.STOP:
        return Stop(f"{name} is not retried", failure)
    if not failure.retryable:
        return give_up(f"{name} is not retried")
    if len(mine) >= s.policy.max_attempts:
        return give_up(f"all {s.policy.max_attempts} attempt(s) are used")
    match action:
        case Action.CLIMB:
            return _climb(s, last, name) or give_up("the last rung failed")
        case Action.RESUME_ONCE:
            return give_up("it timed out twice") if recurs else _again(s, last, f"resuming once after a {name}")
        case Action.DROP_SESSION if not recurs:
            step = max(last.launch.step, _FIRST_FRESH) if last.launch.step and last.launch.resume else None
            return _again(s, last, f"dropping the session after {name}", step=step)
        case Action.SHORTEN if not recurs and (last.launch.resume or last.worked):
            return replace(_again(s, last, f"starting afresh after {name}"), short=True)
        case Action.DROP_SESSION | Action.SHORTEN:
            return give_up(f"a fresh session does not cure {name}")
    stated = (failure.resets_at - s.now).total_seconds() if failure.resets_at else 0
    if action is Action.BACK_OFF_THEN_FALL_BACK and _gives_way(s, last):
        return give_up(f"{name} persists")
    return replace(_again(s, last, f"backing off after {name}"), delay=max(stated, _backoff(s, mine)))


def _climb(s: Situation, last: Try, name: str) -> Launch | None:
    climbs = [t for t in _tries_of(s, last.launch.target) if t.action is Action.CLIMB]
    earned_reset = next((t for t in climbs if t.launch.step and t.worked_for >= LONG_PROGRESS), None)
    step = 1 if earned_reset is last else last.launch.step + 1
    session = _session(s, last)
    if not session:
        step = max(step, _FIRST_FRESH)
    if step > len(RUNGS):
        return None
    rung = list(RUNGS)[step - 1]
    resumes, safer = RUNGS[rung]
    return replace(
        last.launch,
        rung=rung,
        reason=f"going up the ladder after {name}",
        step=step,
        resume=session if resumes else None,
        safer=safer,
        # A second crash may come from something that passes, such as a lack of memory.
        delay=min(s.policy.backoff, 1) * (0.5 + s.jitter) / 2 if len(climbs) > 1 else 0.0,
    )


def _again(s: Situation, last: Try, reason: str, step: int | None = None) -> Launch:
    """The same target without climbing: its latest session if it has one, as safe as before."""
    session = _session(s, last)
    rung = rung_of(bool(session), last.launch.safer)
    return replace(last.launch, rung=rung, reason=reason, step=step or last.launch.step, resume=session, delay=0.0)


def _session(s: Situation, last: Try) -> str | None:
    dropped = [t for t in _tries_of(s, last.launch.target) if t.action in (Action.DROP_SESSION, Action.SHORTEN)]
    if any(last.session in (t.attempt.session_id, t.launch.resume) for t in dropped):
        return None
    # Some CLIs save no session before the model's first reply. Once is enough to learn that.
    unsaved = not last.worked and not last.launch.resume and any(t.launch.resume for t in dropped)
    return None if unsaved else last.session


def _move_on(s: Situation, why: str, failure: Failure) -> Launch | Stop:
    """The next target that may work; else a wait for the first limit to reset; else the end."""
    if (index := _next_target(s)) is not None:
        return Launch(rung="failover", reason=f"{why}; falling back to {s.targets[index]}", target=index)
    if s.may_only_resume and len(s.targets) > 1:
        why += ", and --after-effects stop rules out a fallback"
    resets = [(when, i) for i in _open_targets(s) if (when := _reset_of(s, i))]
    if not resets or not s.policy.wait_for_reset:
        return Stop(why, failure)
    when, index = min(resets)
    if (wait := (when - s.now).total_seconds()) > s.policy.wait_for_reset:
        return Stop(f"{why}, and the reset is later than --wait-for-reset allows", failure)
    reason, mine = f"waiting for the limit on {s.targets[index]} to reset", _tries_of(s, index)
    if not s.tries and index == s.first.target:
        launch = s.first
    elif s.tries and s.tries[-1].launch.target == index:
        launch = _again(s, s.tries[-1], reason)
    else:
        launch = Launch(rung="failover", reason=reason, target=index)
    # A clock time is cut to the minute, so the limit can outlast it.
    return replace(launch, reason=reason, delay=max(wait, _backoff(s, mine) if mine else 0))


def _open_targets(s: Situation) -> list[int]:
    barred = {t.attempt.harness for t in s.tries if t.action is Action.CHANGE_HARNESS}
    current = (s.tries[-1].launch if s.tries else s.first).target
    allowed = [current] if s.may_only_resume else range(len(s.targets))
    return [index for index in allowed if s.targets[index].harness not in barred]


def _next_target(s: Situation) -> int | None:
    return next((i for i in _open_targets(s) if not _tries_of(s, i) and i not in s.cooling), None)


def _reset_of(s: Situation, index: int) -> datetime | None:
    if not (mine := _tries_of(s, index)):
        return s.cooling[index].resets_at if index in s.cooling else None
    return _reset(mine[-1]) if mine[-1].action is Action.COOL_DOWN and len(mine) < s.policy.max_attempts else None


def _reset(last: Try) -> datetime:
    failure = last.attempt.failure
    assert failure
    default = last.attempt.ended_at + timedelta(seconds=_COOLDOWNS[failure.class_])
    if failure.class_ is F.USAGE_LIMIT:
        return failure.resets_at or default
    return max(failure.resets_at or default, default)


def _gives_way(s: Situation, last: Try) -> bool:
    """Whether a throttled or overloaded target has been tried, or would be waited for, long enough."""
    failure = last.attempt.failure
    stated = (failure.resets_at - s.now).total_seconds() if failure and failure.resets_at else 0
    if _next_target(s) is None:
        return stated > max(MAX_STATED_DELAY, s.policy.wait_for_reset)
    actions = [t.action for t in _tries_of(s, last.launch.target) if t.action is not Action.DROP_SESSION]
    return stated > MAX_BACKOFF or actions[-3:] == [last.action] * 3


def _backoff(s: Situation, mine: Sequence[Try]) -> float:
    waits = (Action.BACK_OFF, Action.BACK_OFF_THEN_FALL_BACK, Action.COOL_DOWN)
    doublings = min(sum(t.action in waits for t in mine) - 1, 30)
    return min(s.policy.backoff * 2.0**doublings, max(MAX_BACKOFF, s.policy.backoff)) * (0.8 + 0.2 * s.jitter)


def _tries_of(s: Situation, target: int) -> list[Try]:
    """A cancelled attempt is not held against its target."""
    return [t for t in s.tries if t.launch.target == target and t.attempt.failure]
