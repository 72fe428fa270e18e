"""The files in a worktree that are not part of its work, and that its branch will not have.

A check must pass without them, as it must in a fresh clone. So for as long as the checks run, the agent's strays are
set aside in the run's folder, and what the setup left is as the setup left it. Whatever is stray after that, a check
has made, and it is deleted. When the worktree goes, the agent's strays are set aside for good, since they may be its
results. Dependency and cache folders are never touched: they are large, and a tool can make them again.

Every function can be killed and called again, since a file is always in one of the two places.
"""

import filecmp
import json
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..history.records import Snapshot
from . import names, snapshots
from .git import CheckCancelled, Git

# Of what the setup left, so much is copied, to be put back for the checks if someone changes it.
_MAX_COPY = 4 * 2**20
_MAX_COPIES = 64 * 2**20

Stamp = list[int] | None  # A file's size and time. It is empty for a folder, and None fits no file.


def kept_folder(run_folder: Path) -> Path:
    return run_folder / "kept"


def kept(run_folder: Path) -> list[str]:
    """The files that are set aside."""
    folder = kept_folder(run_folder)
    return sorted(path for path in _leaves(folder, set()) if not _is_folder(folder / path)) if folder.is_dir() else []


def has_note_of_setup(run_folder: Path) -> bool:
    return (setup_folder(run_folder) / "stamps.json").exists()


def forget_setup(run_folder: Path) -> None:
    """Its copies may hold secrets."""
    shutil.rmtree(setup_folder(run_folder), ignore_errors=True)


def bring_back(root: Path, run_folder: Path) -> None:
    folder = kept_folder(run_folder)
    if not folder.is_dir():
        return
    for path in list(_leaves(folder, set())):
        with suppress(FileExistsError, NotADirectoryError, IsADirectoryError):  # Its place is taken, so it stays.
            _move(folder, root, path, stays=set())
    with suppress(OSError):
        folder.rmdir()


@contextmanager
def of(snapshot: Snapshot, run_folder: Path, check_cancelled: CheckCancelled) -> Iterator["Strays"]:
    with snapshots.reading("sort the worktree's files", snapshot, run_folder, check_cancelled) as git:
        yield Strays(git, snapshot, run_folder)


class Strays:
    def __init__(self, git: Git, snapshot: Snapshot, run_folder: Path) -> None:
        self._root = Path(snapshot.root)
        self._kept = kept_folder(run_folder)
        self._copies = setup_folder(run_folder) / "copies"
        self._stamps = setup_folder(run_folder) / "stamps.json"
        self._of_setup: dict[str, Stamp] = json.loads(self._stamps.read_text()) if self._stamps.exists() else {}
        self._of_work = set(git.records("ls-tree", "-r", "-t", "-z", "--name-only", snapshot.work))
        self._repositories = {".git", *(f"{path}/.git" for path in snapshot.nested)}

    def note_as_setups(self, is_sure: bool = True) -> None:
        """If it is not sure who made them, they stay where they are for the checks, and are kept at the end."""
        shutil.rmtree(self._copies, ignore_errors=True)
        self._copies.mkdir(parents=True)
        room = _MAX_COPIES if is_sure else -1
        stamps: dict[str, Stamp] = {}
        for path in self._others():
            file = self._root / path
            stamps[path] = _stamp(file) if is_sure else None
            size = file.lstat().st_size
            if (file.is_file() or file.is_symlink()) and size <= min(_MAX_COPY, room):
                _copy(file, self._copies / path)
                room -= size
        self._stamps.with_suffix(".new").write_text(json.dumps(stamps))
        self._stamps.with_suffix(".new").replace(self._stamps)

    def find(self) -> list[str]:
        """Files, links and empty folders."""
        return sorted(path for path in self._others() if not self._is_as_set_up(path))

    def set_aside(self) -> list[str]:
        """For the checks. Returns all that is now aside."""
        for path in self._movable():
            _move(self._root, self._kept, path, stays=self._of_work)
        self._put_back_the_setups()
        return sorted(_leaves(self._kept, set())) if self._kept.is_dir() else []

    def clear(self) -> None:
        """After the checks, and before what was set aside comes back."""
        for path in self._movable():
            file = self._root / path
            remove = os.rmdir if _is_folder(file) else os.unlink
            remove(file)
            _remove_empty_parents(self._root, path, stays=self._of_work)
        self._put_back_the_setups()

    def keep(self) -> None:
        """Before the worktree is removed."""
        for path in self.find():
            if not _is_folder(self._root / path):
                _move(self._root, self._kept, path, stays=self._of_work)

    def _others(self) -> Iterator[str]:
        for path in _leaves(self._root, self._repositories, searched=self._of_work):
            if path not in self._of_work:
                yield path

    def _movable(self) -> list[str]:
        """A file of the setup's that has no copy is better left changed than missing."""
        return [path for path in self.find() if path not in self._of_setup or os.path.lexists(self._copies / path)]

    def _is_as_set_up(self, path: str) -> bool:
        file = self._root / path
        if path not in self._of_setup:
            return False
        if _is_folder(file) or self._of_setup[path] == _stamp(file):
            return True
        return file.is_file() and (self._copies / path).is_file() and filecmp.cmp(file, self._copies / path, False)

    def _put_back_the_setups(self) -> None:
        for path, stamp in self._of_setup.items():
            file = self._root / path
            if os.path.lexists(file) or os.path.realpath(file.parent) != str(file.parent):
                continue
            with suppress(FileExistsError, NotADirectoryError):  # The work has a file where its folder was.
                if os.path.lexists(self._copies / path):
                    _copy(self._copies / path, file)
                elif stamp == []:
                    file.mkdir(parents=True)


def setup_folder(run_folder: Path) -> Path:
    return snapshots.store_of(run_folder) / "setup"


def _leaves(root: Path, skipped: set[str], searched: set[str] | None = None) -> Iterator[str]:
    """Its files, links and empty folders. With `searched`, no dependencies or caches but for those paths."""
    folders = [""]
    for folder in folders:
        if not os.access(root / folder, os.R_OK | os.W_OK | os.X_OK):
            (root / folder).chmod((root / folder).stat().st_mode | stat.S_IRWXU)
        entries = list(os.scandir(root / folder))
        if folder and not entries:
            yield folder.removesuffix("/")
        for entry in entries:
            path = folder + entry.name
            if path in skipped or (searched is not None and path not in searched and names.is_cache(root / path)):
                continue
            if entry.is_dir(follow_symlinks=False):
                folders.append(f"{path}/")
            else:
                yield path


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _stamp(file: Path) -> Stamp:
    status = file.lstat()
    return [] if _is_folder(file) else [status.st_size, status.st_mtime_ns]


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy2(source, target, follow_symlinks=False)


def _move(source: Path, target: Path, path: str, stays: set[str]) -> None:
    """It never writes through a link, which could lead anywhere."""
    parent = (target / path).parent
    if os.path.realpath(parent) != os.path.normpath(Path(os.path.realpath(target), path).parent):
        raise NotADirectoryError(f"{parent} is a link")
    parent.mkdir(parents=True, exist_ok=True)
    if _is_folder(source / path):
        (target / path).mkdir(exist_ok=True)
        (source / path).rmdir()
    else:
        os.replace(source / path, target / path)
    _remove_empty_parents(source, path, stays)


def _remove_empty_parents(root: Path, path: str, stays: set[str]) -> None:
    with suppress(OSError):
        while (path := os.path.dirname(path)) and path not in stays:
            (root / path).rmdir()
