"""How a job's end is told, wherever it ran."""

from typing import Protocol

from msgspec import Struct

from agentsup_harnesses.closing import Declared
from agentsup_harnesses.errors import Error
from agentsup_harnesses.events import Usage
from agentsup_harnesses.parsing.cuts import ends_of

from ..decide.table import changed_check_files, own_failure
from ..engine.delivery import leaves
from ..events import Waiting
from ..job import harness_of
from ..options import Job
from ..result import Result
from .jobs import BatchEntry, JobId

_MAX_WORDS = 2000


class Listener(Protocol):
    async def finished(self, entry: BatchEntry, result: Result, earlier: bool) -> None:
        """`earlier` means that the job had ended before this batch came to it."""

    async def warn(self, text: str) -> None: ...

    async def waits(self, entry: BatchEntry, reason: str | None) -> None:
        """For other jobs, or for a limit to reset. None says that it does so no more."""


class JobStatus(Struct, frozen=True):
    """Where a job stands, for `--status`."""

    id: JobId
    status: str
    run_id: str | None = None
    branch: str | None = None
    usage: Usage | None = None
    reason: str | None = None
    verified: bool | None = None
    declared: Declared | None = None
    needs_you: bool = False
    last_words: str | None = None
    landing: str | None = None  # For work on a branch: `ready`, or what a landing has made of it.
    changed_check_files: tuple[str, ...] = ()  # If it needs its user for those.


def status_after(entry: BatchEntry, result: Result) -> JobStatus:
    reason = result.failure.message if result.failure else result.reason
    branch = result.changes.branch if result.changes else None
    return JobStatus(
        entry.id,
        result.status,
        result.run_id or None,
        branch,
        result.usage,
        reason,
        result.verified,
        result.declared,
        result.needs_you,
        last_words(result, entry.job),
        "ready" if branch and result.status == "succeeded" else None,
        changed_check_files(result),
    )


def last_words(result: Result, job: Job) -> str | None:
    """The agent's, where they are all that came of a run: it needs its user, or could write and has changed nothing."""
    changes = result.changes
    has_done_nothing = changes is not None and not (changes.files or changes.kept) and job.access != "read"
    is_worth_telling = result.needs_you or (result.status == "succeeded" and has_done_nothing)
    return ends_of(result.text, _MAX_WORDS) if is_worth_telling else None


def wait_in_words(waiting: Waiting) -> str:
    return f"{waiting.reason}, until {waiting.until.astimezone():%H:%M}"


def is_fatal(entry: BatchEntry, result: Result) -> bool:
    return entry.required and result.status == "failed"


def result_of_error(entry: BatchEntry, run_id: str, error: BaseException) -> Result:
    """For a job that could not be supervised. It has no attempts, so the next batch tries it again."""
    return Result(
        run_id=run_id,
        status="failed",
        harness=harness_of(entry.job),
        failure=own_failure("refused", harness_of(entry.job)),
        reason="; ".join(map(_described, leaves(error))),
        usage=Usage(complete=False),
    )


def _described(error: BaseException) -> str:
    if isinstance(error, Error):
        return f"{error} ({error.hint})" if error.hint else str(error)
    return f"{type(error).__name__}: {error}"
