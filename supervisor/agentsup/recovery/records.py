"""What a journal holds: the supervisor's public events, and notes that only agentsup reads."""

from typing import Any

from msgspec import Struct

from agentsup_harnesses.session_log import Entry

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
from ..workspace.data import Changes, Saved, Snapshot, Worktree
from .steps import Outside, Step


class Decided(Struct, frozen=True, tag="decided"):
    outside: Outside
    step: Step


class Warned(Struct, frozen=True, tag="warned"):
    text: str


class Logged(Struct, frozen=True, tag="logged"):
    """What the CLI's session log added, when its stdout had been read up to `offset`."""

    offset: int
    entries: list[Entry]


class LogEnded(Struct, frozen=True, tag="log_ended"):
    problem: str | None  # Why requests or calls may be missing.


class OutputEnded(Struct, frozen=True, tag="output_ended"):
    """Output is not synced, so a power cut can shorten it. The size tells."""

    size: int
    whole: bool = True


class Doubted(Struct, frozen=True, tag="doubted"):
    """The verdict that follows rests on weak wording."""


class Checked(Struct, frozen=True, tag="checked"):
    """Every check has run on the latest turn. `made` has the protected paths that the checks themselves added."""

    data: Any = None
    made: tuple[str, ...] = ()


class WorktreePlanned(Struct, frozen=True, tag="worktree_planned"):
    worktree: Worktree
    setup: str | None


class WorktreeSetUp(Struct, frozen=True, tag="worktree_set_up"):
    pass


class WorktreeSaved(Struct, frozen=True, tag="worktree_saved"):
    saved: Saved


class Snapshotted(Struct, frozen=True, tag="snapshotted"):
    """With no snapshot, it could not be taken. `changes` are since the run's first."""

    snapshot: Snapshot | None = None
    changes: Changes | None = None


AboutWorkspace = WorktreePlanned | WorktreeSetUp | WorktreeSaved | Snapshotted
Note = Decided | Warned | Logged | LogEnded | OutputEnded | Doubted | Checked | AboutWorkspace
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
