"""How a job's end is told, wherever it ran."""

from typing import Protocol

from msgspec import Struct

from agentsup_harnesses.errors import Error
from agentsup_harnesses.events import Usage

from ..decide.table import own_failure
from ..engine.delivery import leaves
from ..result import Result
from .jobs import BatchEntry, JobId


class Listener(Protocol):
    async def finished(self, entry: BatchEntry, result: Result, earlier: bool) -> None:
        """`earlier` means that the job had ended before this batch came to it."""

    async def warn(self, text: str) -> None: ...


class JobStatus(Struct, frozen=True):
    """Where a job stands, for `--status`."""

    id: JobId
    status: str
    run_id: str | None = None
    branch: str | None = None
    usage: Usage | None = None
    reason: str | None = None


def status_after(entry: BatchEntry, result: Result) -> JobStatus:
    reason = result.failure.message if result.failure else result.reason
    branch = result.changes.branch if result.changes else None
    return JobStatus(entry.id, result.status, result.run_id or None, branch, result.usage, reason)


def is_fatal(entry: BatchEntry, result: Result) -> bool:
    return entry.required and result.status == "failed"


def result_of_error(entry: BatchEntry, run_id: str, error: BaseException) -> Result:
    """For a job that could not be supervised. It has no attempts, so the next batch tries it again."""
    return Result(
        run_id=run_id,
        status="failed",
        harness=entry.job.harness,
        failure=own_failure("refused", entry.job.harness),
        reason="; ".join(map(_described, leaves(error))),
        usage=Usage(complete=False),
    )


def _described(error: BaseException) -> str:
    if isinstance(error, Error):
        return f"{error} ({error.hint})" if error.hint else str(error)
    return f"{type(error).__name__}: {error}"
