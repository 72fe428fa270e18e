"""What came of a run, and of each attempt."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct, field

from agentsup_harnesses.closing import Declared
from agentsup_harnesses.errors import Error
from agentsup_harnesses.events import Usage
from agentsup_harnesses.protocol import State
from agentsup_harnesses.verdict.evidence import StoppedBy
from agentsup_harnesses.verdict.failures import FailureClass, RuleSource

Status = Literal["succeeded", "failed", "cancelled"]
Rung = Literal[
    "initial",
    "same_session",
    "safer_invocation",
    "fresh_session",
    "fresh_session_safer_invocation",
    "failover",
    "repair",
    "trial",
]
# An `original` is a command that runs with its own files as they were.
CheckKind = Literal["command", "original", "protect", "schema", "conflict"]
FileStatus = Literal["added", "modified", "deleted"]

# What agentsup itself has met, where a failure does not come from a CLI's output.
Obstacle = Literal[
    "not_found",
    "session_held",
    "refused",
    "workspace",
    "setup",
    "session_lost",
    "other_session",
    "commit",
    "check_cannot_start",
    "check_changed",
    "check_hindered",
    "sandbox",
    "checkout",
    "disk_full",
    "cooling",
    "no_price",
    "no_usage",
    "total_cost",
    "not_sent",
]


class Failure(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Why an attempt or a run failed. It holds no output of the CLI's, so it is safe to post anywhere."""

    class_: FailureClass = field(name="class")
    message: str
    retryable: bool
    resets_at: datetime | None
    code: str | None
    rule_id: str
    source: RuleSource
    obstacle: Obstacle | None = None


class Attempt(Struct, frozen=True, kw_only=True):
    """One process. `model` is the one that was asked for or, if none was, the one that it was `answered_by`."""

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
    answered_by: str | None = None
    declared: Declared | None = None
    target: str | None = None  # The name of a named target.

    @property
    def succeeded(self) -> bool:
        return self.state == "completed" and not self.failure


class CheckResult(Struct, frozen=True, kw_only=True):
    """One check of the work of one attempt. `output` is the start and the end of what is in `output_file`."""

    attempt: int
    kind: CheckKind
    command: str
    passed: bool
    exit_code: int | None = None
    timed_out: bool = False
    output: str = ""
    output_file: str | None = None
    paths: tuple[str, ...] = ()  # The protected files, or the check's own, that the run has changed.


class ChangedFile(Struct, frozen=True):
    """`path` starts at the repository's root. `added` and `removed` count lines, and are None for a binary file."""

    path: str
    status: FileStatus
    added: int | None
    removed: int | None


class Changes(Struct, frozen=True):
    """What a run changed since the commit `base`.

    `branch` and `commit` hold the work of a worktree. `kept` names the agent's files there that git leaves out, which
    are now in the folder `kept_in`.
    """

    files: tuple[ChangedFile, ...] = ()
    base: str | None = None
    branch: str | None = None
    commit: str | None = None
    kept: tuple[str, ...] = ()
    kept_in: str | None = None

    def summary(self) -> str:
        if self.commit and not self.files:  # The last snapshot may have failed.
            return "the branch has commits, but no changed file is known"
        if not self.files:
            return "no files changed"
        added = sum(file.added or 0 for file in self.files)
        removed = sum(file.removed or 0 for file in self.files)
        noun = "file" if len(self.files) == 1 else "files"
        return f"{len(self.files)} {noun} changed, +{added} -{removed}"

    def stat(self) -> str:
        """A line for each file, then the summary. It is safe to print."""
        lines = []
        for file in self.files:
            counts = "binary" if file.added is None else f"+{file.added} -{file.removed}"
            path = file.path if file.path.isprintable() else repr(file.path)
            lines.append(f"{file.status:<8}  {counts:<11}  {path}")
        return "\n".join([*lines, self.summary()])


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
    changes: Changes | None = None
    verified: bool | None = None
    checks: tuple[CheckResult, ...] = ()
    data: Any = None
    declared: Declared | None = None
    follows: str | None = None  # For a follow-up: the id of the run before it.

    @property
    def needs_you(self) -> bool:
        """The agent has asked a question or is blocked, or its changes to the checks await approval."""
        awaits_approval = self.failure is not None and self.failure.obstacle == "check_changed"
        return self.status == "failed" and (self.declared in ("question", "blocked") or awaits_approval)

    @property
    def last_attempt(self) -> Attempt | None:
        """At the task, which a trial is not."""
        return next((each for each in reversed(self.attempts) if each.rung != "trial"), None)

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
