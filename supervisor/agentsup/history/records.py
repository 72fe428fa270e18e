"""What a journal holds: the supervisor's public events, and notes that only agentsup reads."""

from typing import Any

from msgspec import Struct, field

from agentsup_harnesses.session_log import LogEntry

from ..events import (
    AttemptEnded,
    AttemptStarted,
    CheckEnded,
    CheckStarted,
    RolledBack,
    RollingBack,
    RunEnded,
    RunStarted,
    Waiting,
)
from ..result import Changes
from .steps import Conditions, Step


class Decided(Struct, frozen=True, tag="decided"):
    conditions: Conditions = field(name="outside")
    step: Step


class Warned(Struct, frozen=True, tag="warned"):
    text: str


class Logged(Struct, frozen=True, tag="logged"):
    """What the CLI's session log added, when its stdout had been read up to `offset`."""

    offset: int
    entries: list[LogEntry]


class LogEnded(Struct, frozen=True, tag="log_ended"):
    problem: str | None  # Why requests or calls may be missing.


class OutputEnded(Struct, frozen=True, tag="output_ended"):
    """Output is not synced, so a power cut can shorten it. The size tells."""

    size: int
    whole: bool = True


class WeakVerdict(Struct, frozen=True, tag="doubted"):
    """The verdict that follows rests on weak wording."""


class Checked(Struct, frozen=True, tag="checked"):
    """Every check has run on the latest turn. `made` has the protected paths that the checks themselves added."""

    data: Any = None
    made: tuple[str, ...] = ()


class Snapshot(Struct, frozen=True):
    """The files of a working tree at one moment, as a git tree whose new objects are in the run's folder."""

    tree: str
    root: str
    directory: str  # The job's, relative to `root`.
    base: str | None  # HEAD at the run's first snapshot.
    protect: tuple[str, ...] = ()
    resolved: tuple[str, ...] = ()  # Each of `protect`, through the symbolic links that were there at first.

    @property
    def pathspecs(self) -> tuple[str, ...]:
        return (*self.protect, *self.resolved)

    def differs_from(self, other: "Snapshot") -> bool:
        return self.tree != other.tree


class Worktree(Struct, frozen=True):
    """A job's own checkout. It is recorded before it is made, so that nothing is ever left that no run knows of."""

    path: str
    cwd: str  # The job's directory, inside `path`.
    branch: str
    base: str
    checkout: str  # The user's own working tree.
    common_dir: str  # The git directory that all worktrees of the repository share.


class SavedWork(Struct, frozen=True):
    """Where a worktree's work is. With no change there is no branch. A `warning` says why the worktree was kept."""

    branch: str | None = None
    commit: str | None = None
    warning: str | None = None


class WorktreePlanned(Struct, frozen=True, tag="worktree_planned"):
    worktree: Worktree
    setup: str | None


class WorktreeSetUp(Struct, frozen=True, tag="worktree_set_up"):
    pass


class WorktreeSaved(Struct, frozen=True, tag="worktree_saved"):
    saved: SavedWork


class Snapshotted(Struct, frozen=True, tag="snapshotted"):
    """With no snapshot, it could not be taken. `changes` are since the run's first."""

    snapshot: Snapshot | None = None
    changes: Changes | None = None


AboutWorkspace = WorktreePlanned | WorktreeSetUp | WorktreeSaved | Snapshotted
Note = Decided | Warned | Logged | LogEnded | OutputEnded | WeakVerdict | Checked | AboutWorkspace
Public = (
    RunStarted
    | AttemptStarted
    | AttemptEnded
    | Waiting
    | RollingBack
    | RolledBack
    | CheckStarted
    | CheckEnded
    | RunEnded
)
Record = Public | Note
