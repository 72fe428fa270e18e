"""Where the jobs of a batch on this machine stand, as its state and their runs tell it. All of this blocks."""

from collections.abc import Sequence

from msgspec.structs import replace

from ..events import Waiting
from ..result import Result
from ..store.home import StoreError
from ..store.runs import by_id
from ..workspace import WorkspaceError
from .dependencies import Dependencies, ParentsConflict
from .jobs import BatchEntry
from .outcomes import JobStatus, status_after, wait_in_words
from .spending import usage_of_job
from .state import BatchState, past_of


def statuses_of(state: BatchState, entries: Sequence[BatchEntry]) -> list[JobStatus]:
    return with_their_waits(entries, [_status_of(state, state.as_keyed(entry)) for entry in entries])


def with_their_waits(
    entries: Sequence[BatchEntry], found: Sequence[tuple[JobStatus, Result | None]]
) -> list[JobStatus]:
    """Each job that is pending behind others gets the reason."""
    dependencies = Dependencies()
    for entry, (_, result) in zip(entries, found, strict=True):
        if result:
            dependencies.ended(entry, result)
    return [
        replace(status, reason=_why_it_waits(entry, dependencies)) if status.status == "pending" else status
        for entry, (status, _) in zip(entries, found, strict=True)
    ]


def _why_it_waits(entry: BatchEntry, dependencies: Dependencies) -> str | None:
    if dependencies.holds_back(entry):
        return dependencies.why_it_waits(entry)
    try:
        dependencies.on_its_parents_work(replace(entry, job=replace(entry.job, worktree=True)))
    except (ParentsConflict, WorkspaceError) as error:
        return str(error)
    return None


def _status_of(state: BatchState, entry: BatchEntry) -> tuple[JobStatus, Result | None]:
    try:
        record = state.load(entry.key)
        if not record:
            return JobStatus(entry.id, "pending"), None
        result = past_of(entry, record, state.home).result
    except StoreError as error:
        return JobStatus(entry.id, "unreadable", reason=str(error)), None
    usage = usage_of_job(state, record, entry.policy.prices)
    if result:
        return replace(status_after(entry, result), usage=usage), result
    run = by_id(state.home, record.run_id)
    if not run.owner():
        return JobStatus(entry.id, "abandoned", run.id, usage=usage), None
    last = run.records()[-1] if run.begun() else None
    reason = wait_in_words(last) if isinstance(last, Waiting) else None
    return JobStatus(entry.id, "running", run.id, usage=usage, reason=reason), None
