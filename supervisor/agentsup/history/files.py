"""What a run knows of the files that it works on."""

from msgspec.structs import replace

from ..result import Changes
from .records import (
    AboutWorkspace,
    SavedWork,
    Snapshot,
    Snapshotted,
    Worktree,
    WorktreePlanned,
    WorktreeSaved,
    WorktreeSetUp,
)


class Files:
    def __init__(self) -> None:
        self.worktree: Worktree | None = None
        self.setup: str | None = None
        self.is_set_up = False
        self.saved: SavedWork | None = None
        self.first: Snapshot | None = None
        self.latest: Snapshot | None = None
        self.is_current = False  # Nothing has run since `latest`, or since the attempt to take one that failed.
        self.failed = False  # The latest snapshot could not be taken.
        self.before_checks: Snapshot | None = None  # Of a round of checks that has begun, and not come to its end.
        self.made_by_checks: set[str] = set()
        self._changes: Changes | None = None

    @property
    def changes(self) -> Changes | None:
        if not self.saved or not self.worktree:
            return self._changes
        changes = self._changes or Changes(base=self.worktree.base)
        return replace(changes, branch=self.saved.branch, commit=self.saved.commit)

    @property
    def now(self) -> Snapshot | None:
        """The latest snapshot, if it shows the files as they are."""
        return self.latest if self.is_current and not self.failed else None

    def begin_check(self) -> None:
        self.before_checks = self.before_checks or self.now
        self.is_current = False

    def apply(self, note: AboutWorkspace) -> None:
        match note:
            case WorktreePlanned():
                self.worktree = note.worktree
                self.setup = note.setup
            case WorktreeSetUp():
                self.is_set_up = True
            case WorktreeSaved():
                self.saved = note.saved
            case Snapshotted():
                self.is_current = True
                self.failed = note.snapshot is None
                self.first = self.first or note.snapshot
                self.latest = note.snapshot or self.latest
                self._changes = note.changes  # After a failure, an old list would pass for the truth.
