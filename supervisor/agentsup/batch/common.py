"""The rules of a batch that hold wherever its jobs run."""

import resource
from typing import Protocol

from msgspec import Struct

from agentsup_harnesses.errors import Error, UsageError
from agentsup_harnesses.events import Usage
from agentsup_harnesses.verdict.failures import Failure, FailureClass, failure

from ..engine.delivery import leaves
from ..job import targets
from ..result import Result
from .jobs import BatchEntry, JobId

_DESCRIPTORS_EACH = 10
_DESCRIPTORS_SPARE = 64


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


def standing_of(entry: BatchEntry, result: Result) -> JobStatus:
    reason = result.failure.message if result.failure else result.reason
    branch = result.changes.branch if result.changes else None
    return JobStatus(entry.id, result.status, result.run_id or None, branch, result.usage, reason)


def is_final(result: Result | None, retry_failed: bool) -> bool:
    """A job that was cancelled, or never launched because of a cooldown, is still to do."""
    if not result:
        return False
    if result.status == "failed":
        return bool(result.attempts) and not retry_failed
    return result.status == "succeeded"


def is_fatal(entry: BatchEntry, result: Result) -> bool:
    return entry.required and result.status == "failed"


def result_of_error(entry: BatchEntry, run_id: str, error: BaseException) -> Result:
    """For a job that could not be supervised. It has no attempts, so the next batch tries it again."""
    return Result(
        run_id=run_id,
        status="failed",
        harness=entry.job.harness,
        failure=failure(FailureClass.LAUNCH_FAILURE, f"{entry.job.harness}/launch/refused"),
        reason="; ".join(map(_described, leaves(error))),
        usage=Usage(complete=False),
    )


def _described(error: BaseException) -> str:
    if isinstance(error, Error):
        return f"{error} ({error.hint})" if error.hint else str(error)
    return f"{type(error).__name__}: {error}"


class Parked(dict[str, Failure]):
    """The harnesses whose login or account has failed. Launching each of their jobs would cure nothing."""

    def learn(self, result: Result) -> None:
        # Only each harness's latest word counts: a resumed run still lists the failure that was cured.
        latest = {attempt.harness: attempt.failure for attempt in result.attempts}
        for harness, found in latest.items():
            if found and found.class_ in (FailureClass.AUTH, FailureClass.BILLING):
                self[harness] = found

    def holds(self, entry: BatchEntry) -> Failure | None:
        """The reason, if the job has nowhere else to go."""
        if entry.job.harness in self and all(target.harness in self for target in targets(entry.job)):
            return self[entry.job.harness]
        return None


def reserve_descriptors(jobs: int) -> None:
    needed = _DESCRIPTORS_EACH * jobs + _DESCRIPTORS_SPARE
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= hard < needed:
        most = max((hard - _DESCRIPTORS_SPARE) // _DESCRIPTORS_EACH, 1)
        hint = f"use -j {most} or less, or raise the limit with `ulimit -n`"
        raise UsageError(f"{jobs} jobs at once need {needed} file descriptors, and the limit is {hard}", hint)
    if 0 <= soft < needed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))
