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
from ..result import Changes, CheckResult, Failure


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


class Commit(Struct, frozen=True, tag="commit", tag_field="do"):
    """Put the work of a worktree on its branch, and clear the worktree away."""


class Listen(Struct, frozen=True, tag="listen", tag_field="do"):
    """End a turn of a two-way session, and wait for the next. `reason` is why one that failed goes no further."""

    reason: str | None = None


class Finish(Struct, frozen=True, tag="finish", tag_field="do"):
    """End the run. With no reason to give, it has succeeded."""

    reason: str | None = None
    failure: Failure | None = None


Step = Launch | Wait | RollBack | Check | Commit | Listen | Finish


class Decided(Struct, frozen=True, tag="decided"):
    conditions: Conditions
    step: Step


class Warned(Struct, frozen=True, tag="warned"):
    text: str


class TotalReached(Struct, frozen=True, tag="total_reached"):
    """The run's batch may spend no more."""

    reason: str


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
    """Every check has run on the latest turn."""

    data: Any = None
    tree: str | None = None  # The work that they judged, if there is a snapshot of it.
    left_out: tuple[str, ...] = ()  # The agent's files that were set aside, since the branch would not have them.
    patch: str = ""  # The start and the end of what was done to the files that must be restored.


class Snapshot(Struct, frozen=True):
    """A working tree at one moment, as git trees whose new objects are in the run's folder."""

    tree: str  # All that git sees there, whoever made it.
    root: str
    directory: str  # The job's, relative to `root`.
    base: str | None  # The commit at which the run began.
    protect: tuple[str, ...] = ()
    resolved: tuple[str, ...] = ()  # Each of `protect`, through the symbolic links that were there at first.
    origin: str = ""  # The tree that the work is told against.
    work: str = ""  # `origin`, plus what the agent has done. It is what is checked, shown and committed.
    nested: tuple[str, ...] = ()  # The submodules and other repositories whose files the trees hold as ordinary ones.
    guards_checks: bool = False  # It has the runners' configuration, even where git ignores that.
    is_partial: bool = False  # It is only for guarding the checks, and has no other files.

    @property
    def pathspecs(self) -> tuple[str, ...]:
        return (*self.protect, *self.resolved)


class Worktree(Struct, frozen=True):
    """A job's own checkout. It is recorded before it is made, so that nothing is ever left that no run knows of."""

    path: str
    cwd: str  # The job's directory, inside `path`.
    branch: str
    base: str
    checkout: str  # The user's own working tree.
    common_dir: str  # The git directory that all worktrees of the repository share.

    follows: str | None = None  # For a follow-up: the commit that an earlier run left on the branch.
    # If `follows` is a merge that a landing has made: its parents, and the paths in which they conflict.
    merged: tuple[str, ...] = ()
    conflicts: tuple[str, ...] = ()

    @property
    def start(self) -> str:
        return self.follows or self.base


class SavedWork(Struct, frozen=True):
    """Where a worktree's work is. With no change there is no branch."""

    branch: str | None = None
    commit: str | None = None
    kept: tuple[str, ...] = ()  # The agent's files that git leaves out.
    kept_in: str | None = None


class WorktreePlanned(Struct, frozen=True, tag="worktree_planned"):
    """It comes again if the worktree was lost, or if the checks need the setup to run again.

    `restores` is then the tree of the work that a snapshot has.
    """

    worktree: Worktree
    setup: str | None
    restores: str | None = None
    is_for_checks: bool = False


class TakenOver(Struct, frozen=True, kw_only=True, tag="taken_over"):
    """A follow-up has the files of the run before it. The fields are those of `Files`."""

    worktree: Worktree | None = None
    setup: str | None = None
    is_set_up: bool = False
    is_for_checks: bool = False
    failed_setup: CheckResult | None = None
    restores: str | None = None
    first: Snapshot | None = None
    latest: Snapshot | None = None
    carried: Snapshot | None = None
    lacks_work: bool = False
    is_checks_doing: bool = False


class WorktreeSetUp(Struct, frozen=True, tag="worktree_set_up", omit_defaults=True):
    failed: CheckResult | None = None  # Where the work is to blame, so that the agent can mend it.


class Committed(Struct, frozen=True, tag="committed"):
    """The branch has the work. Only the clearing away of the worktree is left."""

    saved: SavedWork


class WorktreeSaved(Struct, frozen=True, tag="worktree_saved"):
    saved: SavedWork


class Snapshotted(Struct, frozen=True, tag="snapshotted"):
    """With no snapshot, `problem` says why. One that `is_first` is a new start for those that follow."""

    snapshot: Snapshot | None = None
    changes: Changes | None = None
    problem: str | None = None
    is_first: bool = False


AboutWorkspace = TakenOver | WorktreePlanned | WorktreeSetUp | Committed | WorktreeSaved | Snapshotted
Note = Decided | Warned | TotalReached | Logged | LogEnded | OutputEnded | WeakVerdict | Checked | AboutWorkspace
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
