"""What a run knows of the files that it works on."""

from collections.abc import Iterable

from msgspec.structs import asdict, replace

from ..events import AttemptStarted, CheckStarted, RollingBack, RunEnded, RunStarted
from ..job import new_checks
from ..options import Job
from ..result import Changes, CheckResult
from .records import (
    Committed,
    Record,
    SavedWork,
    Snapshot,
    Snapshotted,
    TakenOver,
    Worktree,
    WorktreePlanned,
    WorktreeSaved,
    WorktreeSetUp,
)


class Files:
    def __init__(self, records: Iterable[Record] = ()) -> None:
        self.worktree: Worktree | None = None
        self.setup: str | None = None
        self.is_set_up = False
        self.is_for_checks = False  # The worktree was made anew, so that the setup would see the work.
        self.failed_setup: CheckResult | None = None
        self.restores: str | None = None
        self.saved: SavedWork | None = None  # Once the branch has the work.
        self.is_cleared_away = False
        self.has_taken_over = False
        self.first: Snapshot | None = None
        self.latest: Snapshot | None = None
        self.is_current = False  # Nothing has run since `latest`, or since a snapshot last failed.
        self.problem: str | None = None  # Why that one failed.
        self.is_checks_doing = False  # Only a check has run since `latest`.
        self.lacks_work = False  # An agent or a rollback has run since `latest`.
        self.carried: Snapshot | None = None  # Of work that was finished, and that the next first snapshot is to keep.
        self._changes: Changes | None = None
        self._job: Job | None = None
        self._has_succeeded = False
        for record in records:
            self.apply(record)

    @property
    def changes(self) -> Changes | None:
        saved = self.saved
        if not saved or not self.worktree:
            return self._changes
        changes = self._changes or Changes(base=self.worktree.base)
        return replace(changes, branch=saved.branch, commit=saved.commit, kept=saved.kept, kept_in=saved.kept_in)

    @property
    def now(self) -> Snapshot | None:
        """The latest snapshot, if it shows the files as they are."""
        return self.latest if self.is_current and not self.problem else None

    def _reopen(self) -> None:
        """Finished work is to be checked anew. What has happened to the files since is no part of it."""
        self.carried = self.latest
        if self.worktree and self.saved:
            self.worktree = replace(self.worktree, follows=self.saved.commit, merged=(), conflicts=())
            self.saved = None
            self.is_cleared_away = False
        else:
            self.first = None

    def apply(self, record: Record) -> None:
        match record:
            case RunStarted():
                if self._job and new_checks(record.job, self._job) and (self.saved or self._has_succeeded):
                    self._reopen()
                self._job = record.job
                self._has_succeeded = False
            case RunEnded():
                self._has_succeeded = record.result.status == "succeeded"
            case AttemptStarted() | RollingBack():
                self.is_current = False
                self.is_checks_doing = False
                self.lacks_work = True
            case CheckStarted(kind="command" | "original"):
                self.is_current = False
                self.is_checks_doing = not self.lacks_work
            case WorktreePlanned():
                self.worktree = record.worktree
                self.setup = record.setup
                self.is_set_up = False
                self.is_for_checks = record.is_for_checks
                self.failed_setup = None
                self.restores = record.restores
                self.first = None
                self.lacks_work = False
            case TakenOver():
                vars(self).update(asdict(record))
                self.has_taken_over = True
            case WorktreeSetUp():
                self.is_set_up = True
                self.failed_setup = record.failed
            case Committed() | WorktreeSaved():
                self.saved = record.saved
                self.is_cleared_away = isinstance(record, WorktreeSaved)
            case Snapshotted():
                self._take(record)

    def _take(self, note: Snapshotted) -> None:
        self.is_current = True
        self.problem = None if note.snapshot else note.problem or "the snapshot failed"
        self._changes = note.changes  # After a failure, an old list would pass for the truth.
        if note.snapshot:
            self.first = note.snapshot if note.is_first else self.first or note.snapshot
            self.latest = note.snapshot
            self.carried = None
            self.is_checks_doing = False
            self.lacks_work = False
