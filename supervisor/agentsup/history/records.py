"""What a journal holds: the supervisor's public events, and notes that only agentsup reads.

The first of those notes is the decision. It has the step that was chosen, and the `Conditions` on which the choice
rested besides the run's own history, so that `replay` can choose again.
"""

from datetime import datetime
from typing import Any

from msgspec import Struct

from agentsup_harnesses.session_log import LogEntry

from ..events import (
    AttemptEnded,
    AttemptStarted,
    CheckEnded,
    CheckStarted,
    Launch,
    RolledBack,
    RollingBack,
    RunEnded,
    RunStarted,
    Waiting,
)
from ..job import Target
from ..result import Changes, Failure


class SessionState(Struct, frozen=True, kw_only=True):
    """How a two-way session stands."""

    lives: bool  # Its process can serve another attempt.
    may_retry: bool  # The client has neither interrupted the turn nor gone on to the next.
    is_done: bool  # The client has left, and so has the process.
    obstacle: str | None = None  # Why it cannot go on.


class Conditions(Struct, frozen=True, kw_only=True):
    """The world at the moment of a choice. It is recorded, so that `replay` can choose again."""

    now: datetime
    time_left: float | None = None  # Until the deadline.
    cooling: tuple[tuple[Target, Failure], ...] = ()  # Each `resets_at` is when that cooldown ends.
    missing: tuple[Target, ...] = ()  # The targets whose program is not there.
    jitter: float = 1.0  # From 0 to 1.
    session: SessionState | None = None

    def cooldown_of(self, target: Target) -> Failure | None:
        return dict(self.cooling).get(target)


class Wait(Struct, frozen=True, tag="wait", tag_field="do"):
    """Let the delay of a launch pass."""

    then: Launch


class RollBack(Struct, frozen=True, tag="roll_back", tag_field="do"):
    """Undo the work, before a launch that will do it again."""

    then: Launch


class Check(Struct, frozen=True, tag="check", tag_field="do"):
    """Verify the work of a turn that has finished."""


class Listen(Struct, frozen=True, tag="listen", tag_field="do"):
    """End a turn of a two-way session, and wait for the next. `reason` is why one that failed goes no further."""

    reason: str | None = None


class Finish(Struct, frozen=True, tag="finish", tag_field="do"):
    """End the run. With no reason to give, it has succeeded."""

    reason: str | None = None
    failure: Failure | None = None


Step = Launch | Wait | RollBack | Check | Listen | Finish


class Decided(Struct, frozen=True, tag="decided"):
    conditions: Conditions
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
