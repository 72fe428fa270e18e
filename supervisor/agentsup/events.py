"""What the supervisor itself reports. These events are also the records of a run's journal."""

from datetime import datetime

from msgspec import Struct

from agentsup_harnesses.events import Event

from .job import Job, Policy
from .recovery.ledger import Ledger
from .result import Attempt, Result, Rung


class Launch(Struct, frozen=True, kw_only=True):
    """The decision to make an attempt."""

    rung: Rung
    reason: str
    target: int = 0  # 0 is the job's own; the fallbacks follow.
    step: int = 0  # How far up its ladder this target is.
    resume: str | None = None
    safer: bool = False
    short: bool = False  # With a shortened handoff.
    delay: float = 0.0


class RunStarted(Event, frozen=True, kw_only=True):
    """A run begins or, if this comes again, is resumed."""

    version: int
    run_id: str
    at: datetime
    job: Job
    policy: Policy
    inherited: Ledger | None = None  # What an earlier run of the job did, on another machine.


class AttemptStarted(Event, frozen=True, kw_only=True):
    number: int
    rung: Rung
    harness: str
    model: str | None
    at: datetime
    launch: Launch
    warnings: tuple[str, ...] = ()


class AttemptEnded(Event, frozen=True):
    attempt: Attempt
    worked_for: float = 0.0  # The seconds from its start to its last progress.


class Waiting(Event, frozen=True):
    seconds: float
    until: datetime
    reason: str


class RollingBack(Event, frozen=True):
    """From here on, no earlier session knows the state of the workspace."""


class RolledBack(Event, frozen=True):
    pass


class RunEnded(Event, frozen=True):
    result: Result


Record = RunStarted | AttemptStarted | AttemptEnded | Waiting | RollingBack | RolledBack | RunEnded
