"""What the supervisor itself reports. These events are also records of a run's journal."""

from datetime import datetime

from agentsup_harnesses.events import Event

from .job import Job, Policy
from .recovery.ledger import Ledger
from .recovery.steps import Launch
from .result import Attempt, CheckKind, CheckResult, Result, Rung


class RunStarted(Event, frozen=True, kw_only=True):
    """A run begins or, if this comes again, is resumed."""

    version: int
    run_id: str
    at: datetime
    job: Job
    policy: Policy
    inherited: Ledger | None = None  # What an earlier run of the job did, on another machine.
    two_way: bool = False  # A client sends the prompts, and the job has none.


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


class CheckStarted(Event, frozen=True):
    kind: CheckKind
    command: str


class CheckEnded(Event, frozen=True):
    check: CheckResult


class RunEnded(Event, frozen=True):
    result: Result
