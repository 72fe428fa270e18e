"""What a batch remembers: a small file for each job, which outlasts the pruning of its run. All of it blocks."""

import os
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from functools import cached_property
from pathlib import Path

import msgspec
from msgspec.structs import replace

from agentsup_harnesses.errors import UsageError
from agentsup_harnesses.events import Usage

from ..job import as_stored, new_checks
from ..result import Result
from ..store import runs
from ..store.home import Claims, StoreError, Versioned, folder, read_versioned, replace_file, writing
from ..store.runs import OwnedRun, Run, RunBusy
from ..workspace import storable
from .jobs import BatchEntry, JobId, batch_id
from .plan import KeptOptions, Past

VERSION = 2
ON_TEMPORAL = "-temporal"  # After a batch's id: what the submitting machine notes of its jobs on Temporal.
_COMMAND = "command"
_SAVED = "saved.log"  # A line with the job's key for each save, so that no reader need look at every job.


class JobRecord(Versioned, frozen=True):
    id: JobId
    run_id: str
    result: Result | None = None
    options: KeptOptions | None = None  # Without the prompt, which the line has.
    notify: str | None = None
    lost: bool = False  # The job has had attempts whose record is gone.
    usage: Usage | None = None  # The result's, with an estimate of its cost.
    usage_before: Usage | None = None  # In the job's earlier runs.


class CommandAsTyped(Versioned, frozen=True):
    """How the batch was last started."""

    cwd: str
    words: list[str]  # After `agentsup batch`.
    at: float


class BatchState:
    def __init__(self, home: Path, batch: str) -> None:
        self.home = home
        self._batch = batch
        self._folder = home / "batches" / batch

    def create(self) -> None:
        with writing(self.home):
            folder(folder(self.home, "batches"), self._batch)

    def take(self, key: str, held: ExitStack) -> bool:
        """Claims a job against every other batch, until `held` is closed."""
        with writing(self.home):
            return held.enter_context(closing(Claims(self.home))).take(self._claim_name(key))

    def load(self, key: str) -> JobRecord | None:
        path = self._path(key)
        try:
            record = read_versioned(path, JobRecord, VERSION)
        except (OSError, ValueError) as error:
            run_id = self._linked_runs.get(f"{self._batch}/{key}")
            if run_id:  # The run has all that matters.
                return JobRecord(VERSION, "", run_id)
            raise StoreError(f"cannot read {path}: {error}", "delete it to run its job afresh") from error
        return _after_its_follow_ups(record, self.home) if record else None

    def save(self, key: str, record: JobRecord) -> None:
        """Once this returns, even a power cut cannot make the job look new."""
        self.create()
        replace_file(self._path(key), msgspec.json.encode(record))
        with writing(self._folder), (self._folder / _SAVED).open("a") as log:
            log.write(f"{key}\n")
        with suppress(OSError), ExitStack() as held:  # Some file systems cannot sync a directory.
            fd = os.open(self._folder, os.O_RDONLY)
            held.callback(os.close, fd)
            os.fsync(fd)

    def link(self, key: str, run: OwnedRun) -> None:
        run.link_to_job(f"{self._batch}/{key}")

    def superseded(self, entries: Sequence[BatchEntry]) -> Iterator[tuple[str, JobRecord]]:
        """What is known of these jobs from before their lines were edited."""
        names = {str(entry.id) for entry in entries}
        for key in self.keys() - {entry.key for entry in entries}:
            with suppress(StoreError):
                record = self.load(key)
                if record and str(record.id) in names:
                    yield key, record

    def edit_warnings(self, entries: Sequence[BatchEntry]) -> list[str]:
        begun = self.keys()
        ended = {str(record.id) for _, record in self.superseded(entries) if record.result}
        again = [entry.id for entry in entries if str(entry.id) in ended and entry.key not in begun]
        return [f"job {name} had ended, but its line has changed, so it runs again" for name in again]

    def keys(self) -> set[str]:
        return {path.stem for path in self._folder.glob("*.json")}

    def saved_since(self, offset: int) -> tuple[set[str], int]:
        """The keys that any process has saved since that offset, and the next offset."""
        with suppress(FileNotFoundError), (self._folder / _SAVED).open("rb") as log:
            log.seek(offset)
            lines = b"".join(log.read().rpartition(b"\n")[:2])
            return set(lines.decode(errors="replace").split()), offset + len(lines)
        return set(), offset

    def as_keyed(self, entry: BatchEntry) -> BatchEntry:
        """Under the key that version 1 gave it, if that is how it is stored."""
        if not entry.line or self._path(entry.key).exists():
            return entry
        for key, record in self.records_by_id.get(entry.id, {}).items():
            if key == entry.key_with(record.options.job.schema if record.options else entry.job.schema):
                return replace(entry, key=key)
        return entry

    @cached_property
    def records_by_id(self) -> dict[JobId, dict[str, JobRecord]]:
        """The records of each job, by their keys."""
        found: dict[JobId, dict[str, JobRecord]] = {}
        for key in self.keys():
            with suppress(StoreError):
                if record := self.load(key):
                    found.setdefault(record.id, {})[key] = record
        return found

    def keep_command(self, words: Sequence[str]) -> None:
        """So that a hint can give it whole. Jobs that have not begun take their options from it."""
        self.create()
        replace_file(
            self._folder / _COMMAND,
            msgspec.json.encode(CommandAsTyped(1, storable(os.getcwd()), list(words), time.time())),
        )

    def command(self) -> CommandAsTyped | None:
        with suppress(OSError, ValueError, StoreError):
            return read_versioned(self._folder / _COMMAND, CommandAsTyped, 1)
        return None

    def check_idle(self) -> None:
        for key in self.keys():
            with ExitStack() as held:
                if not self.take(key, held):
                    raise RunBusy("the batch is running", "stop it first")

    def drop(self) -> None:
        with writing(self.home), suppress(FileNotFoundError):
            shutil.rmtree(self._folder)

    def _path(self, key: str) -> Path:
        return self._folder / f"{key}.json"

    def _claim_name(self, key: str) -> str:
        return f"job {self._batch} {key}"

    @cached_property
    def _linked_runs(self) -> dict[str, str]:
        """The latest run of each job."""
        return {run.job_link(): run.id for run in reversed(runs.every(self.home))}


def _after_its_follow_ups(record: JobRecord, home: Path) -> JobRecord:
    """A follow-up can begin anywhere, and knows nothing of the batch."""
    while record.run_id and (later := runs.by_id(home, record.run_id).follow_up()) and later.begun():
        start = later.start()
        assert start.follows
        before = start.follows.ledger.usage or Usage()
        record = replace(
            record,
            run_id=later.id,
            result=later.result(),
            options=to_store(KeptOptions(start.job, start.policy)),
            usage=None,
            usage_before=record.usage_before + before if record.usage_before else before,
        )
    return record


def past_of(entry: BatchEntry, record: JobRecord, home: Path) -> Past:
    """The job's run knows best, unless it is gone. A job that has succeeded needs its run no more."""
    run = runs.by_id(home, record.run_id)
    past = Past(result=record.result, options=record.options, notify=record.notify)
    has_succeeded = record.result is not None and record.result.status == "succeeded"
    if run.begun() and not (has_succeeded and record.options and not new_checks(entry.job, record.options.job)):
        try:
            past = Past(
                result=run.result(),
                options=options_of(run),
                notify=run.notify_command() or record.notify,
                has_run=True,
                is_follow_up=bool(run.start().follows),
            )
        except StoreError:
            if not has_succeeded:
                raise
    elif record.lost or record.result or not run.path.exists() or run.attempt(1).exists():
        past = replace(past, lost_run=run.id)
    return replace(past, has_moved=past.options is not None and entry.is_elsewhere_than(past.options.job.cwd))


def to_store(options: KeptOptions) -> KeptOptions:
    return replace(options, job=replace(as_stored(options.job), prompt=""))


def options_of(run: Run) -> KeptOptions:
    start = run.start()
    return KeptOptions(start.job, start.policy)


def _job_of(run: Run) -> tuple[BatchState, str, JobRecord] | None:
    batch, _, key = run.job_link().partition("/")
    if not key:
        return None
    state = BatchState(run.home, batch)
    with suppress(StoreError):
        record = state.load(key)
        if record and record.run_id == run.id:
            return state, key, record
    return None


def tell_batch(run: OwnedRun) -> None:
    """For a run that has been resumed or followed up by hand, in case it is a batch's job."""
    found = _job_of(run)
    result = run.result()
    if found and result:
        state, key, record = found
        options = to_store(options_of(run))
        state.save(key, replace(record, result=result, options=options, notify=run.notify_command(), usage=None))


def states_of(home: Path, job_file: Path) -> list[BatchState]:
    """A file may have run both here and on Temporal. The one that was started last comes first."""
    states = [BatchState(home, batch_id(job_file) + where) for where in ("", ON_TEMPORAL)]
    return sorted(states, key=lambda state: -command.at if (command := state.command()) else not state.keys())


def forget(home: Path, job_file: Path, dry: bool = False) -> int:
    """Drops the state of a file's batch, so that every job is new, and returns how many it knew. The runs stay."""
    states = states_of(home, job_file)
    known = sum(len(state.keys()) for state in states)
    if not known:
        raise UsageError(f"there is no state of a batch of {job_file}", "a batch is known by its file's path")
    for state in states:
        state.check_idle()
    if not dry:
        for state in states:
            state.drop()
    return known
