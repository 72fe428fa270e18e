"""What came of a run, and of each attempt."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

import agentsup_harnesses as harnesses
from agentsup_harnesses.events import Usage
from agentsup_harnesses.exceptions import Error
from agentsup_harnesses.failures import Failure
from agentsup_harnesses.harness import StoppedBy
from agentsup_harnesses.protocol import State

Status = Literal["succeeded", "failed", "cancelled"]
Rung = Literal[
    "initial",
    "same_session",
    "safer_invocation",
    "fresh_session",
    "fresh_session_safer_invocation",
    "failover",
]


class Attempt(Struct, frozen=True, kw_only=True):
    """One process. `usage` is as the CLI reported it, which may cover the session's earlier attempts."""

    number: int
    rung: Rung
    harness: str
    model: str | None = None
    session_id: str | None = None
    state: State = "not_started"
    exit_code: int | None = None
    signal: int | None = None
    stopped_by: StoppedBy | None = None
    failure: Failure | None = None
    warnings: tuple[str, ...] = ()
    usage: Usage | None = None
    started_at: datetime
    ended_at: datetime

    @property
    def succeeded(self) -> bool:
        return self.state == "completed" and not self.failure


class Result(Struct, frozen=True, kw_only=True):
    """`text` is the agent's last message. `reason` says why a run that did not succeed went no further."""

    run_id: str
    status: Status
    text: str = ""
    harness: str
    session_id: str | None = None
    failure: Failure | None = None
    reason: str | None = None
    warnings: tuple[str, ...] = ()
    usage: Usage = Usage()
    attempts: tuple[Attempt, ...] = ()

    def raise_for_failure(self) -> None:
        if self.status != "succeeded":
            raise RunFailed(self)


class RunFailed(Error):
    """A run that failed or was cancelled."""

    def __init__(self, result: Result) -> None:
        cause = f"{result.failure.class_}: {result.failure.message}" if result.failure else result.status
        super().__init__(f"run {result.run_id}, after {len(result.attempts)} attempt(s): {cause}")
        self.result = result
        self.attempts = result.attempts

    def __reduce__(self) -> tuple[type["RunFailed"], tuple[Result]]:
        return RunFailed, (self.result,)


def total_usage(attempts: Sequence[Attempt]) -> Usage:
    """The sum, in which a report that covers the whole session replaces the session's earlier ones."""
    sessions: dict[object, Usage] = {}
    complete = True
    for attempt in attempts:
        usage = attempt.usage
        if attempt.state == "running" or (attempt.state != "not_started" and not usage):
            complete = False
        if not usage:
            continue
        key = (attempt.harness, attempt.session_id or attempt.number)
        if not harnesses.get(attempt.harness).cumulative_tokens:
            before = sessions.get(key, Usage())  # A cost always covers the session.
            usage = replace(before + usage, cost_usd=usage.cost_usd or before.cost_usd)
        sessions[key] = usage
    return sum(sessions.values(), Usage(complete=complete))
