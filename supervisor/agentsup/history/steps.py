"""What a run can do next, and what that choice rests on besides the run's own history."""

from datetime import datetime

from msgspec import Struct

from agentsup_harnesses.verdict.failures import Failure

from ..events import Launch


class SessionState(Struct, frozen=True, kw_only=True):
    """How a two-way session stands."""

    lives: bool  # Its process can serve another attempt.
    may_retry: bool  # The client has neither interrupted the turn nor gone on to the next.
    is_done: bool  # The client has left, and so has the process.
    obstacle: str | None = None  # Why it cannot go on.


class Conditions(Struct, frozen=True, kw_only=True):
    """The world at the moment of a choice. It is recorded, so that `replay` can choose again."""

    now: datetime
    time_left: float | None = None  # Until the deadline.
    cooling: dict[int, Failure] = {}  # By target. Each `resets_at` is when its cooldown ends.
    missing: tuple[int, ...] = ()  # The targets whose program is not there.
    jitter: float = 1.0  # From 0 to 1.
    session: SessionState | None = None


class Wait(Struct, frozen=True, tag="wait", tag_field="do"):
    """Let the delay of a launch pass."""

    then: Launch


class RollBack(Struct, frozen=True, tag="roll_back", tag_field="do"):
    """Undo the work, before a launch that will do it again."""

    then: Launch


class Check(Struct, frozen=True, tag="check", tag_field="do"):
    """Verify the work of a turn that has finished."""


class Listen(Struct, frozen=True, tag="listen", tag_field="do"):
    """End a turn of a two-way session, and wait for the next. `reason` is why one that failed goes no further."""

    reason: str | None = None


class Finish(Struct, frozen=True, tag="finish", tag_field="do"):
    """End the run. With no reason to give, it has succeeded."""

    reason: str | None = None
    failure: Failure | None = None


Step = Launch | Wait | RollBack | Check | Listen | Finish
