"""What differs between two snapshots: the list of files, the patch, and the protected paths among them."""

import os
import re
from pathlib import Path

from msgspec.structs import replace

from ..history.records import Snapshot
from ..result import ChangedFile, Changes, FileStatus
from . import snapshots
from .git import CheckCancelled, Git, bounded, nul_separated

_DIFF = ("diff-tree", "-r", "--no-renames", "--no-ext-diff", "--no-textconv")
_STATUSES: dict[str, FileStatus] = {"A": "added", "D": "deleted", "M": "modified", "T": "modified"}


def patch_file(run_folder: Path) -> Path:
    return run_folder / "changes.patch"


def record(before: Snapshot, after: Snapshot, run_folder: Path, check_cancelled: CheckCancelled) -> Changes:
    """Lists the changes, and writes their patch to `patch_file`, whole or not at all."""
    with bounded("list the changes", snapshots.SECONDS, check_cancelled) as bounds:
        draft = patch_file(run_folder).with_suffix(".new")
        draft.unlink(missing_ok=True)  # The git of a killed supervisor may still be writing to it.
        files: tuple[ChangedFile, ...] = ()
        try:
            with draft.open("wb") as patch:
                if after.differs_from(before):
                    with snapshots.reading(before, run_folder, bounds) as git:
                        git = replace(git, cwd=Path(git.environment["GIT_WORK_TREE"]))
                        tree = _with_lfs_content(git, before.tree, after.tree, snapshots.lfs_objects(run_folder))
                        files = _files(git, before.tree, tree)
                        git.write(patch, *_DIFF, "--patch", "--binary", "--full-index", before.tree, tree)
                    os.fsync(patch.fileno())
            os.replace(draft, patch_file(run_folder))
        finally:
            draft.unlink(missing_ok=True)
        return Changes(files, before.base)


def protected(before: Snapshot, after: Snapshot, run_folder: Path, check_cancelled: CheckCancelled) -> tuple[str, ...]:
    """The changed paths that match the first snapshot's `protect`, relative to the job's directory."""
    with (
        bounded("check the protected paths", snapshots.SECONDS, check_cancelled) as bounds,
        snapshots.reading(before, run_folder, bounds) as git,
    ):
        paths = git.records(*_DIFF, "-z", "--name-only", before.tree, after.tree, "--", *before.pathspecs)
    return tuple(_as_text(os.path.relpath(f"/{path}", f"/{before.directory}")) for path in paths)


def unmatched(first: Snapshot, run_folder: Path, check_cancelled: CheckCancelled) -> list[str]:
    """Those of `protect` that match no file in the snapshot. It refuses a pathspec that git does not take."""
    if not first.protect:
        return []
    with (
        bounded("check the protected paths", snapshots.SECONDS, check_cancelled) as bounds,
        snapshots.reading(first, run_folder, bounds) as git,
    ):
        listing = (*_DIFF, "--name-only", git.text("mktree"), first.tree, "--")
        pairs = zip(first.protect, first.resolved, strict=True)
        return [given for given, resolved in pairs if not git.run(*listing, given, resolved)]


def _as_text(path: str) -> str:
    """Bytes that are not UTF-8 become escapes, since JSON cannot hold them."""
    return os.fsencode(path).decode(errors="backslashreplace")


def _files(git: Git, before: str, after: str) -> tuple[ChangedFile, ...]:
    records = git.records(*_DIFF, "-z", "--name-status", before, after)
    statuses = dict(zip(records[1::2], records[::2], strict=True))
    files = []
    for line in git.records(*_DIFF, "-z", "--numstat", before, after):
        added, removed, path = line.split("\t", 2)
        counts = (None, None) if added == "-" else (int(added), int(removed))
        files.append(ChangedFile(_as_text(path), _STATUSES[statuses[path]], *counts))
    return tuple(files)


def _with_lfs_content(git: Git, before: str, after: str, lfs_objects: Path) -> str:
    """`after` with the content in place of each new LFS pointer, which would lead nowhere outside the run's folder."""
    if not any(lfs_objects.glob("*/*/*")):
        return after
    pointers = ("-Goid sha256:", "--diff-filter=AM", "--text")
    records = git.records(*_DIFF, "-z", "--raw", *pointers, before, after)
    entries = []
    for change, path in zip(records[::2], records[1::2], strict=True):
        _, mode, _, blob, _ = change.split()
        pointer = re.match(r"version \S+\noid sha256:([0-9a-f]{64})\n", git.text("cat-file", "blob", blob))
        for content in lfs_objects.glob(f"*/*/{pointer[1]}") if pointer else ():
            entries.append(f"{mode} {git.text('hash-object', '-w', '--no-filters', str(content))}\t{path}")
    git = git.using(GIT_INDEX_FILE=git.cwd / "index")
    git.run("read-tree", after)
    git.run("update-index", "-z", "--index-info", stdin=nul_separated(entries))
    return git.text("write-tree", "--missing-ok")
