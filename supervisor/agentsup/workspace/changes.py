"""What a run's work changes: the list of files, the patch, and the protected paths among them."""

import os
import re
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec.structs import replace

from ..history.files import Files
from ..history.records import Snapshot
from ..result import ChangedFile, Changes, FileStatus
from . import snapshots, storable, work
from .git import CheckCancelled, Git, bounded

_DIFF = ("diff-tree", "-r", "--no-renames", "--no-ext-diff", "--no-textconv")
_STATUSES: dict[str, FileStatus] = {"A": "added", "D": "deleted", "M": "modified", "T": "modified"}


def patch_file(run_folder: Path) -> Path:
    return run_folder / "changes.patch"


def record(snapshot: Snapshot, run_folder: Path, check_cancelled: CheckCancelled) -> Changes:
    """Lists the changes, and writes their patch to `patch_file`, whole or not at all."""
    draft = patch_file(run_folder).with_suffix(".new")
    files: tuple[ChangedFile, ...] = ()
    with snapshots.reading("list the changes", snapshot, run_folder, check_cancelled) as git:
        draft.unlink(missing_ok=True)  # The git of a killed supervisor may still be writing to it.
        try:
            with draft.open("wb") as patch:
                if snapshot.work != snapshot.origin:
                    tree = _with_lfs_content(git, snapshot, snapshots.lfs_objects(run_folder))
                    files = _files(git, snapshot.origin, tree)
                    git.write(patch, *_DIFF, "--patch", "--binary", "--full-index", snapshot.origin, tree)
                    os.fsync(patch.fileno())
            os.replace(draft, patch_file(run_folder))
        finally:
            draft.unlink(missing_ok=True)
    return Changes(files, snapshot.base)


def protected(first: Snapshot, now: Snapshot, run_folder: Path, check_cancelled: CheckCancelled) -> set[str]:
    """The protected paths that the work changes, or that the setup made and are no longer as it left them."""
    with snapshots.reading("check the protected paths", first, run_folder, check_cancelled) as git:
        by_setup = work.differences(git, first.work, first.tree)
        git = replace(git, cwd=git.cwd / first.directory)
        paths = set(work.differences(git, now.origin, now.work, "--", *first.pathspecs))
        if by_setup:
            paths |= by_setup.keys() & work.differences(git, first.tree, now.tree, "--", *first.pathspecs)
    return paths


def from_job(paths: Iterable[str], snapshot: Snapshot) -> tuple[str, ...]:
    """As the agent and its user know them."""
    return tuple(sorted(storable(os.path.relpath(f"/{path}", f"/{snapshot.directory}")) for path in paths))


def patch_of(git: Git, snapshot: Snapshot, paths: Sequence[str]) -> str:
    patch = git.run("--literal-pathspecs", *_DIFF, "--patch", snapshot.origin, snapshot.work, "--", *paths)
    return patch.decode(errors="replace")


def unmatched(first: Snapshot, run_folder: Path, check_cancelled: CheckCancelled) -> list[str]:
    """Those of `protect` that match no file in the snapshot. It refuses a pathspec that git does not take."""
    if not first.protect:
        return []
    with snapshots.reading("check the protected paths", first, run_folder, check_cancelled) as git:
        git = replace(git, cwd=git.cwd / first.directory)
        listing = (*_DIFF, "--name-only", git.text("mktree"), first.tree, "--")
        pairs = zip(first.protect, first.resolved, strict=True)
        return [given for given, resolved in pairs if not git.run(*listing, given, resolved)]


def _files(git: Git, before: str, after: str) -> tuple[ChangedFile, ...]:
    records = git.records(*_DIFF, "-z", "--name-status", before, after)
    statuses = dict(zip(records[1::2], records[::2], strict=True))
    files = []
    for line in git.records(*_DIFF, "-z", "--numstat", before, after):
        added, removed, path = line.split("\t", 2)
        counts = (None, None) if added == "-" else (int(added), int(removed))
        files.append(ChangedFile(storable(path), _STATUSES[statuses[path]], *counts))
    return tuple(files)


def _with_lfs_content(git: Git, snapshot: Snapshot, lfs_objects: Path) -> str:
    """The work with the content in place of each new LFS pointer, which would lead nowhere outside the run's folder."""
    if not any(lfs_objects.glob("*/*/*")):
        return snapshot.work
    pointers = work.differences(git, snapshot.origin, snapshot.work, "-Goid sha256:", "--diff-filter=AM", "--text")
    entries = {}
    for path, change in pointers.items():
        assert change.after
        pointer = re.match(r"version \S+\noid sha256:([0-9a-f]{64})\n", git.text("cat-file", "blob", change.after.id))
        for content in lfs_objects.glob(f"*/*/{pointer[1]}") if pointer else ():
            entries[path] = replace(change.after, id=git.text("hash-object", "-w", "--no-filters", str(content)))
    return work.edited(git, snapshot.work, entries)


def so_far(files: Files, run_folder: Path, home: Path, scratch: Path) -> Changes:
    """Of a run whose agent is at work. Its folder is its owner's, so the snapshot and the patch go into `scratch`."""
    with bounded("list the changes", snapshots.SECONDS, lambda: None):
        left_out = shutil.ignore_patterns("scratch", "setup", "tmp_obj_*")
        shutil.copytree(snapshots.store_of(run_folder), snapshots.store_of(scratch), symlinks=True, ignore=left_out)
    return record(snapshots.again(files, scratch, home, lambda: None), scratch, lambda: None)
