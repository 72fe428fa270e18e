"""What a run records about its workspace. Importing this is cheap."""

from typing import Literal

from msgspec import Struct

from agentsup_harnesses.exceptions import Error

Status = Literal["added", "modified", "deleted"]


class WorkspaceError(Error):
    """A snapshot or a worktree could not be made, read or removed."""

    exit_code = 78


class ChangedFile(Struct, frozen=True):
    """`path` starts at the repository's root. `added` and `removed` count lines, and are None for a binary file."""

    path: str
    status: Status
    added: int | None
    removed: int | None


class Changes(Struct, frozen=True):
    """What a run changed. `base` was HEAD when it began; `branch` and `commit` hold the work of a worktree."""

    files: tuple[ChangedFile, ...] = ()
    base: str | None = None
    branch: str | None = None
    commit: str | None = None

    def summary(self) -> str:
        if not self.files:
            return "no files changed"
        added = sum(file.added or 0 for file in self.files)
        removed = sum(file.removed or 0 for file in self.files)
        noun = "file" if len(self.files) == 1 else "files"
        return f"{len(self.files)} {noun} changed, +{added} -{removed}"

    def stat(self) -> str:
        """A line for each file, then the summary. It is safe to print."""
        lines = []
        for file in self.files:
            counts = "binary" if file.added is None else f"+{file.added} -{file.removed}"
            path = file.path if file.path.isprintable() else repr(file.path)
            lines.append(f"{file.status:<8}  {counts:<11}  {path}")
        return "\n".join([*lines, self.summary()])


class Snapshot(Struct, frozen=True):
    """The files of a working tree at one moment, as a git tree whose new objects are in the run's folder."""

    tree: str
    root: str
    directory: str  # The job's, relative to `root`.
    base: str | None  # HEAD at the run's first snapshot.
    protect: tuple[str, ...] = ()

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


class Saved(Struct, frozen=True):
    """Where a worktree's work is. With no change there is no branch. A `warning` says why the worktree was kept."""

    branch: str | None = None
    commit: str | None = None
    warning: str | None = None
