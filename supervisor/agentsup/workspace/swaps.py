"""Puts other versions of some files in place for a while, and the agent's back afterwards, whatever is killed
meanwhile.

The agent's versions are copied into the run's folder first, and then a list of the paths is written. From then on
`put_back` can always be called, and called again.
"""

import filecmp
import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from ..store.home import replace_file
from . import work
from .git import Git
from .work import Blob


def folder_of(run_folder: Path) -> Path:
    return run_folder / "swapped"


def edits_of(run_folder: Path) -> Path:
    return run_folder / "edited"


def is_pending(run_folder: Path) -> bool:
    return (folder_of(run_folder) / "list.json").exists()


def swap(git: Git, root: Path, tree: str, entries: Mapping[str, Blob | None], run_folder: Path) -> None:
    """`tree` is the work. An entry of None takes a file away."""
    folder = folder_of(run_folder)
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "incoming").mkdir(parents=True)
    work.edited(git, tree, entries)  # It leaves them in the index, beside the attributes.
    wanted = "".join(f"{path}\0" for path, blob in entries.items() if blob and not work.is_submodule(blob))
    git.run("checkout-index", f"--prefix={folder.absolute()}/incoming/", "-z", "--stdin", stdin=os.fsencode(wanted))
    for path in entries:
        if _is_a_file_in(root, path):
            _copy(root / path, folder / "agents" / path)
    replace_file(folder / "list.json", json.dumps({"root": str(root), "paths": list(entries)}).encode())
    _place(folder / "incoming", root, list(entries))


def keep(run_folder: Path) -> None:
    """Makes the swap final."""
    (folder_of(run_folder) / "list.json").unlink()
    shutil.rmtree(folder_of(run_folder))


def put_back(run_folder: Path, saves_edits_in: Path | None = None) -> list[str]:
    """The user may have edited those files meanwhile. Their versions are saved, and the result names them."""
    if not is_pending(run_folder):
        return []
    folder = folder_of(run_folder)
    listed = json.loads((folder / "list.json").read_text())
    root = Path(listed["root"])
    edited = []
    for path in listed["paths"] if saves_edits_in else ():
        known = [folder / version / path for version in ("agents", "incoming")]
        is_plain = _is_a_file_in(root, path) and not (root / path).is_symlink()
        if (
            saves_edits_in
            and is_plain
            and not any(each.is_file() and filecmp.cmp(root / path, each, False) for each in known)
        ):
            _copy(root / path, saves_edits_in / path)
            edited.append(path)
    if root.is_dir():  # A worktree that is gone comes back from its snapshot.
        _place(folder / "agents", root, listed["paths"])
    keep(run_folder)
    return edited


def _place(source: Path, root: Path, paths: list[str]) -> None:
    """Makes the paths under `root` as they are under `source`. It never writes through a link, which a check may have
    left.
    """
    seconds = {}
    for path in paths:
        if _is_a_file_in(root, path):
            seconds[path] = int((root / path).lstat().st_mtime)
            (root / path).unlink()
    for path in (path for path in paths if _is_a_file_in(source, path)):
        for parent in reversed(Path(path).parents[:-1]):
            if _is_a_file_in(root, str(parent)):
                (root / parent).unlink()
        shutil.rmtree(root / path, ignore_errors=True)
        _copy(source / path, root / path)
        status = (root / path).lstat()
        if int(status.st_mtime) <= seconds.get(path, 0):  # Python tells versions of one size apart by whole seconds.
            os.utime(root / path, (status.st_atime, seconds[path] + 1), follow_symlinks=False)


def _is_a_file_in(root: Path, path: str) -> bool:
    """Or a link, and not behind one."""
    file = root / path
    is_behind_a_link = os.path.realpath(file.parent) != os.path.normpath(Path(os.path.realpath(root), path).parent)
    return not is_behind_a_link and (file.is_symlink() or file.is_file())


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    shutil.copy(source, target, follow_symlinks=False)
    if not target.is_symlink():
        with target.open("rb") as copy:
            os.fsync(copy.fileno())
