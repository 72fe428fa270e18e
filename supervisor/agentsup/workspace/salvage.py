"""What is left of a worktree whose run is about to be deleted."""

import os
from contextlib import suppress
from functools import partial
from pathlib import Path

from ..history.files import Files
from ..history.records import Snapshotted
from ..process.sandbox import is_below
from ..store.home import StoreError
from ..store.runs import Run, every
from . import WorkspaceError, as_cloned, commits, snapshots, strays, work, worktrees
from .git import CheckCancelled


class Leftovers:
    def __init__(self, files: Files, run_folder: Path, home: Path, check_cancelled: CheckCancelled) -> None:
        assert files.worktree
        self._files = files
        self._worktree = files.worktree
        self._folder = run_folder
        self._home = home
        self._check_cancelled = check_cancelled

    def only_copies(self) -> list[str]:
        """The paths of all that the branch could not take. It comes first, since it looks at the files anew."""
        paths = [f"{strays.kept_folder(self._folder)}/{path}" for path in strays.kept(self._folder)]
        if not self._is_ours() or not worktrees.holds_work(self._worktree):
            return paths
        if not self._files.first:
            return [*paths, self._worktree.path] if self._files.lacks_work else paths
        try:
            return paths + [f"{self._worktree.path}/{path}" for path in self._left_out()]
        except WorkspaceError as error:
            return [*paths, f"{self._worktree.path} ({error})"]

    def save_and_remove(self, message: str, force: bool) -> str | None:
        """Returns the branch that has the work, if there was any."""
        if not self._is_ours():
            return None
        branch = None
        try:
            if not self._files.saved and os.path.isdir(self._worktree.common_dir):
                branch = self._commit(message)
        except WorkspaceError:
            if not force:
                raise
        worktrees.remove(self._worktree, self._check_cancelled)
        return branch

    def _is_ours(self) -> bool:
        """A follow-up may have taken it over, or made it anew at the same path."""
        if Run(self._folder).follow_up():
            return False
        if not self._files.is_cleared_away:
            return True
        later = (run for run in every(self._home) if run.id > self._folder.name and run.begun())
        return os.path.isdir(self._worktree.path) and not any(self._works_there(run) for run in later)

    def _works_there(self, run: Run) -> bool:
        try:
            worktree = Files(run.records()).worktree
        except StoreError:
            return True
        return worktree is not None and worktree.path == self._worktree.path

    def _left_out(self) -> list[str]:
        files = self._files
        assert files.first
        if not strays.has_note_of_setup(self._folder):  # The run is from before the setup's files were told apart.
            first = snapshots.without_setup(files.first, self._folder, self._check_cancelled)
            files.apply(Snapshotted(first, is_first=True))
        as_cloned.end(self._worktree, self._check_cancelled)
        latest = snapshots.again(files, self._folder, self._home, self._check_cancelled)
        files.apply(Snapshotted(latest))
        with strays.of(latest, self._folder, self._check_cancelled) as found:
            paths = [path for path in found.find() if not os.path.isdir(f"{latest.root}/{path}")]
        with snapshots.reading("list the changes", latest, self._folder, self._check_cancelled) as git:
            changed = work.differences(git, latest.origin, latest.work)
        return paths + [path for path in changed if is_below(path, latest.nested)]

    def _commit(self, message: str) -> str | None:
        """A branch that has an earlier run's finished work, or that the user has checked out, stays as it is."""
        latest = self._files.latest
        first = self._files.first or (latest if self._files.is_for_checks else None)  # It ended in a second setup.
        if not first or not latest:
            return None
        save = partial(
            commits.commit, self._worktree, first, latest, self._folder, message, self._check_cancelled, whole=False
        )
        if not self._worktree.follows:
            with suppress(worktrees.BranchInUse):
                return save().branch
        return save(branch=f"{self._worktree.branch}-unfinished-{self._folder.name[-8:]}").branch
