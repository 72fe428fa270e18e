"""Whether what a setup has left is still good for the work.

A setup that installs or builds has read the project as it was before the agent. If the work changes a file that it
read, a check on its output says nothing of a fresh clone, so it must run again. But that takes time, and most work
touches no such file. The times of access tell which it has read. Where the disk keeps none, it has read them all.
"""

import json
import os
from pathlib import Path

from ..history.records import Snapshot, Worktree
from ..process.sandbox import is_below
from ..store.home import replace_file
from . import WorkspaceError, snapshots, strays, work, worktrees
from .git import CheckCancelled, bounded


def begin(run_folder: Path) -> None:
    """The note's own time is the start of the setup, by the clock of the disk."""
    _note(run_folder).parent.mkdir(parents=True, exist_ok=True)
    replace_file(_note(run_folder), b"[]")


def note_what_it_read(worktree: Worktree, tree: str, run_folder: Path, check_cancelled: CheckCancelled) -> None:
    """Files and folders of the tree. If it has left nothing beside them, nothing of it can go stale."""
    with (
        bounded("see what the setup has read", worktrees.SECONDS, check_cancelled) as bounds,
        worktrees.owning(worktree, bounds) as git,
    ):
        root = Path(worktree.path)
        paths = {".", *git.records("ls-tree", "-r", "-t", "-z", "--name-only", tree)}
        began = _note(run_folder).stat()
        _note(run_folder).read_bytes()
        keeps_times = _note(run_folder).stat().st_atime_ns > began.st_atime_ns
        read = [path for path in paths if not keeps_times or _was_read(root / path, began.st_mtime_ns)]
        folders = {os.path.dirname(path) for path in paths}
        present = (
            os.path.join(each, name) for each in folders if (root / each).is_dir() for name in os.listdir(root / each)
        )
        has_output = any(path not in paths and path != ".git" for path in present)
        replace_file(_note(run_folder), json.dumps(read if has_output else []).encode())


def _was_read(file: Path, since: int) -> bool:
    """Linux notes only the first reading after a write, so an earlier one would hide the setup's."""
    try:
        status = file.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    return status.st_atime_ns > min(since, status.st_mtime_ns)


def is_stale(first: Snapshot, now: Snapshot, run_folder: Path, check_cancelled: CheckCancelled) -> bool:
    read = set(json.loads(_note(run_folder).read_bytes())) if _note(run_folder).exists() else set()
    if not read or first.work == now.work:
        return False
    with snapshots.reading("see what the setup has read", now, run_folder, check_cancelled) as git:
        for path, change in work.differences(git, first.work, now.work, "-t").items():
            is_new_or_gone = not change.before or not change.after
            is_a_file = bool(change.before and change.before.mode != work.FOLDER)
            if (is_a_file and path in read) or (is_new_or_gone and (os.path.dirname(path) or ".") in read):
                return True
    return False


def can_run_again(worktree: Worktree, now: Snapshot, run_folder: Path, check_cancelled: CheckCancelled) -> bool:
    """It takes a new worktree, to which work in a nested repository would not get. That work cannot be committed."""
    with snapshots.reading("run the setup again", now, run_folder, check_cancelled) as git:
        if not snapshots.has_the_same_settings(worktrees.linked(worktree), Path(worktree.checkout), git):
            problem = "git's filters, or its settings for line ends and modes, have changed during the run"
            raise WorkspaceError(problem, "put them back as they were")
        return not any(is_below(path, now.nested) for path in work.differences(git, now.origin, now.work))


def _note(run_folder: Path) -> Path:
    return strays.setup_folder(run_folder) / "read.json"
