"""Whether what a setup has left is still good for the work.

A setup that installs or builds has read the project as it was before the agent. If the work changes a file that it
read, a check on its output says nothing of a fresh clone, so it must run again. But that takes time, and much work
touches no such file. The times of access tell which it has read. Where the disk keeps none, it has read them all.
"""

import json
from pathlib import Path

from msgspec.structs import replace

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
    """Files and folders of the tree."""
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
        replace_file(_note(run_folder), json.dumps(read).encode())


def _was_read(file: Path, since: int) -> bool:
    """One that was read before the setup counts too, since Linux would not note a second reading."""
    try:
        status = file.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    return status.st_atime_ns > min(since, status.st_mtime_ns)


def must_run_again(
    worktree: Worktree,
    set_up: str,
    now: Snapshot,
    run_folder: Path,
    check_cancelled: CheckCancelled,
    has_failed: bool = False,
) -> bool:
    """Whether its output, which is good for the tree `set_up`, is stale `now`. It raises if no new run is safe."""
    read = set(json.loads(_note(run_folder).read_bytes())) if _note(run_folder).exists() else set()
    if not has_failed and (not read or set_up == now.work):
        return False
    with snapshots.reading("run the setup again", now, run_folder, check_cancelled) as git:
        changes = work.differences(git, set_up, now.work)
        if not has_failed and not any(_would_notice(path, change, read) for path, change in changes.items()):
            return False
        if not snapshots.has_the_same_settings(worktrees.linked(worktree), Path(worktree.checkout), git):
            problem = "git's filters, or its settings for line ends and modes, have changed during the run"
            raise WorkspaceError(problem, "put them back as they were")
        # Work in a nested repository would not get to the fresh files. It cannot be committed either.
        return not any(is_below(path, now.nested) for path in work.differences(git, now.origin, now.work))


def _would_notice(path: str, change: work.Difference, read: set[str]) -> bool:
    """Looking for a file that is not there leaves no trace, so any new one may matter."""
    was_listed = any(str(folder) in read for folder in Path(path).parents)
    return path in read or not change.before or (was_listed and not change.after)


def with_edits_for_the_work(
    first: Snapshot, is_again: bool, run_folder: Path, check_cancelled: CheckCancelled
) -> Snapshot:
    """A file that the setup left alone at first, and now edits, has followed the work, as a lock file does.

    That is not so if the agent has edited the file too: the setup may be filling a secret into the agent's lines.
    """
    note = strays.setup_folder(run_folder) / "edits.json"
    with snapshots.reading("see what the setup has edited", first, run_folder, check_cancelled) as git:
        edits = work.differences(git, first.work, first.tree, "--diff-filter=M")
        if not is_again:
            replace_file(note, json.dumps(dict.fromkeys(edits)).encode())
        if not is_again or not note.exists():
            return first
        earlier: dict[str, str | None] = json.loads(note.read_bytes())  # With the version that has joined the work.
        by_the_work = work.differences(git, first.origin, first.work)
        followed = {
            path: edit.after
            for path, edit in edits.items()
            if edit.before and edit.after
            if earlier.get(path) == edit.before.id or (path not in earlier and path not in by_the_work)
        }
        replace_file(note, json.dumps(earlier | {path: blob.id for path, blob in followed.items()}).encode())
        return replace(first, work=work.edited(git, first.work, followed))


def _note(run_folder: Path) -> Path:
    return strays.setup_folder(run_folder) / "read.json"
