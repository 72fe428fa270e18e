"""What became of a job on this machine, from the batch's state and the job's run. All of it blocks."""

from msgspec import Struct
from msgspec.structs import replace

from ..result import Result
from ..store.home import StoreError
from ..store.runs import Run, by_id
from .common import JobStatus, standing_of
from .jobs import BatchEntry
from .options import KeptOptions, kept
from .spending import usage_of_job
from .state import BatchState, JobRecord, options_of


class Past(Struct, frozen=True):
    saved: JobRecord
    run: Run
    result: Result | None
    options: KeptOptions | None  # None if the run is gone, and version 0.1 saved the job.
    notify: str | None
    has_record: bool

    @property
    def lost(self) -> bool:
        """Whether attempts were made, or may have been, of which the run knows nothing."""
        if self.saved.lost or self.has_record:
            return self.saved.lost
        return bool(self.result) or not self.run.path.exists() or self.run.attempt(1).exists()

    def applied_to(self, entry: BatchEntry) -> BatchEntry:
        if self.notify is not None and "notify" not in entry.given:
            entry = replace(entry, notify=self.notify)
        if not self.options:
            return entry
        has_failed = self.result is not None and self.result.status == "failed"
        return kept(entry, self.options, unfinished=self.has_record and not has_failed)


def recall(state: BatchState, entry: BatchEntry) -> Past | None:
    saved = state.load(entry.key)
    return past_of(state, saved) if saved else None


def past_of(state: BatchState, saved: JobRecord) -> Past:
    run = by_id(state.home, saved.run_id)
    as_saved = Past(saved, run, saved.result, saved.options, saved.notify, has_record=False)
    succeeded = saved.result is not None and saved.result.status == "succeeded"
    if (succeeded and saved.options) or not run.begun():
        return as_saved
    try:
        notify = run.notify_command()
        return Past(saved, run, run.result(), options_of(run), saved.notify if notify is None else notify, True)
    except StoreError:
        if succeeded:
            return as_saved
        raise


def standing(state: BatchState, entry: BatchEntry) -> JobStatus:
    try:
        past = recall(state, entry)
    except StoreError as error:
        return JobStatus(entry.id, "unreadable", reason=str(error))
    if not past:
        return JobStatus(entry.id, "pending")
    usage = usage_of_job(state, past.saved, entry.policy.prices)
    if past.result:
        return replace(standing_of(entry, past.result), usage=usage)
    return JobStatus(entry.id, "running" if past.run.owner() else "abandoned", past.run.id, usage=usage)
