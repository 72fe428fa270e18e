"""What the supervisor itself reports. These events are also records of a run's journal."""

from datetime import datetime

from msgspec import Struct, field

import agentsup_harnesses as harnesses
from agentsup_harnesses.calls import CallSummary
from agentsup_harnesses.events import Call, Event, Outcome, Usage
from agentsup_harnesses.verdict.failures import Remedy

from .job import Target
from .options import Job, Policy
from .result import Attempt, CheckKind, CheckResult, Result, Rung


class Launch(Struct, frozen=True, kw_only=True, tag="launch", tag_field="do"):
    """The step that makes an attempt."""

    rung: Rung
    reason: str
    target: Target
    step: int = 0  # How far up its ladder this target is.
    resume: str | None = None
    safer: bool = False
    short: bool = False  # With a shortened handoff.
    delay: float = 0.0
    awaits_reset: bool = False  # The delay is until a limit resets.
    set_aside: str | None = None  # A session to go back to, unless this new one does better.
    reminds: bool = False  # The turn before it lacked only its closing line.

    @property
    def keeps_history(self) -> bool:
        """Whether the agent is sure to have its session's earlier messages."""
        return bool(self.resume) and harnesses.get(self.target.harness).resume_is_sure


class RecordedCall(Struct, frozen=True, gc=False, tag="call_ended"):
    call: Call
    outcome: Outcome = "unknown"
    attempt: int = 0  # 0 is an attempt of an earlier run.
    output: str = ""
    exit_code: int | None = None
    said: str = ""  # The start of the agent's message before the call.


class Ledger(CallSummary, frozen=True):
    """A snapshot. It is what a handoff is written from, and what follows a job to another machine."""

    calls: tuple[RecordedCall, ...] = field(default=(), name="ended")
    open: dict[str, Call] = field(default_factory=dict)  # Version 1 kept the calls in flight apart.
    omitted: int = 0
    files: tuple[str, ...] = ()
    last_message: str = ""
    cut_short: bool = False  # A call may not be on record, as when a process has ended mid-turn.
    rolled_back: bool = False
    unreliable: bool = False  # A rollback did not finish, or part of the record is lost.
    usage: Usage | None = None  # It counts against the job's budget.

    def call_summary(self) -> CallSummary:
        return CallSummary(**{name: getattr(self, name) for name in CallSummary.__struct_fields__})


class Exchange(Struct, frozen=True):
    """What an earlier run was asked, and its answer."""

    prompt: str
    answer: str


class Earlier(Struct, frozen=True, kw_only=True):
    """What a follow-up knows of the runs before it, so that it needs nothing of theirs once it has begun."""

    run_id: str
    conversation: tuple[Exchange, ...]
    is_whole: bool = True  # The conversation began with the first of those.
    ledger: Ledger = Ledger()  # Of the run that is followed. Its usage is that run's alone.
    was_cut_short: bool = False  # So its session may lack the end of that.
    usage_before: Usage = Usage()  # Of the runs before that one.
    landing_rounds: int = 0  # How many follow-ups in a row a landing has asked for, with this one.
    merges: str | None = None  # The commit that a landing wants merged into the work.

    @property
    def usage(self) -> Usage:
        return self.usage_before + self.ledger.usage if self.ledger.usage else self.usage_before


class RunStarted(Event, frozen=True, kw_only=True):
    """A run begins or, if this comes again, is resumed."""

    version: int
    run_id: str
    at: datetime
    job: Job
    policy: Policy
    inherited: Ledger | None = None  # What an earlier run of the job did, on another machine.
    follows: Earlier | None = None
    two_way: bool = False  # A client sends the prompts, and the job has none.
    shares_a_total: bool = False  # Its batch has a cap on cost.
    neighbours: tuple[str, ...] = ()  # The harnesses of the other jobs of its batch, whose keys are not for this one.


class AttemptStarted(Event, frozen=True, kw_only=True):
    number: int
    rung: Rung
    harness: str
    model: str | None
    at: datetime
    launch: Launch
    warnings: tuple[str, ...] = ()
    closing_line: bool = False  # Its answer must end with one.
    confined: bool = False  # The CLI runs in our sandbox.


class AttemptEnded(Event, frozen=True):
    attempt: Attempt
    worked_for: float = 0.0  # The seconds from its start to its last progress.
    remedy: Remedy | None = None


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
