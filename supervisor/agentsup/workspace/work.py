"""A run's work is one git tree: where it began, plus what the agent did.

The working tree holds more than that, since a setup and a check write there too. A snapshot is taken whenever the turn
passes from one of them to another, so the difference between two snapshots is one party's doing. The agent's goes into
the work. A check's does only where it edits a file of the work, as a formatter does. The setup's does not, even when
the agent then edits the same file: a copied `.env` stays out, and of a tracked file only the agent's lines go in.
`setups.py` has the one exception.
"""

import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from ..history.records import Snapshot
from ..process.sandbox import is_below
from . import WorkspaceError
from .git import Git, nul_separated

SUBMODULE = "160000"
_REGULAR = ("100644", "100755")
_GAP = b"agentsup: git takes edits to two lines in a row for a conflict\n"


class Blob(Struct, frozen=True):
    mode: str
    id: str


class Difference(Struct, frozen=True):
    before: Blob | None
    after: Blob | None


def differences(git: Git, before: str, after: str, *options: str) -> dict[str, Difference]:
    if before == after:
        return {}
    records = git.records("diff-tree", "-r", "-z", "--raw", "--no-renames", before, after, *options)
    found = {}
    for change, path in zip(records[::2], records[1::2], strict=True):
        old_mode, new_mode, old_id, new_id, _ = change.removeprefix(":").split()
        found[path] = Difference(_blob(old_mode, old_id), _blob(new_mode, new_id))
    return found


def edited(git: Git, tree: str, entries: Mapping[str, Blob | None]) -> str:
    """The tree with these entries. None takes a path out. `git` must have an index of its own."""
    if not entries:
        return git.text("rev-parse", f"{tree}^{{tree}}")
    git.run("read-tree", tree)
    put_in_index(git, entries, len(tree))
    return git.text("write-tree", "--missing-ok")


def put_in_index(git: Git, entries: Mapping[str, Blob | None], id_length: int) -> None:
    nothing = Blob("0", "0" * id_length)
    gone_first = sorted(entries.items(), key=lambda item: item[1] is not None)  # A file may take a folder's place.
    lines = (f"{(blob or nothing).mode} {(blob or nothing).id}\t{path}" for path, blob in gone_first)
    git.run("update-index", "-z", "--replace", "--index-info", stdin=nul_separated(lines))


def as_in_snapshot(git: Git, commit: str, snapshot: Snapshot) -> str:
    """The commit's tree, with the files of each submodule that the snapshot has in place of its link."""
    found = differences(git, commit, snapshot.tree) if snapshot.nested else {}
    filled = [path for path in snapshot.nested if path in found and is_submodule(found[path].before)]
    return edited(git, commit, {path: each.after for path, each in found.items() if is_below(path, filled)})


def advance(git: Git, first: Snapshot, previous: Snapshot, tree: str, by_check: bool) -> str:
    """The work, now that the files have gone from `previous` to `tree`."""
    if previous.work == previous.tree and first.work == first.tree and not by_check:
        return tree
    by_setup = differences(git, first.work, first.tree)
    apart = differences(git, previous.work, previous.tree)
    entries = {}
    for path, change in differences(git, previous.tree, tree).items():
        is_in_work = (apart.get(path) or change).before is not None
        if path in by_setup:
            entries[path] = _without_the_setups(git, by_setup[path], change.after)
        elif is_in_work or not by_check:
            entries[path] = change.after
    return edited(git, previous.work, entries)


def is_submodule(blob: Blob | None) -> bool:
    return blob is not None and blob.mode == SUBMODULE


def _blob(mode: str, id: str) -> Blob | None:
    return Blob(mode, id) if int(mode) else None


def _without_the_setups(git: Git, setups: Difference, now: Blob | None) -> Blob | None:
    """Where the setup's edit and the agent's cannot be told apart, the file counts whole, and so is in the diff."""
    if not setups.before or now == setups.after:
        return setups.before
    if not now or not setups.after or any(blob.mode not in _REGULAR for blob in (setups.before, setups.after, now)):
        return now
    mode = setups.before.mode if now.mode == setups.after.mode else now.mode
    with tempfile.TemporaryDirectory() as folder, suppress(WorkspaceError):
        files = [Path(folder, name) for name in ("committed", "set up", "now")]
        for file, blob in zip(files, (setups.before, setups.after, now), strict=True):
            file.write_bytes(git.run("cat-file", "blob", blob.id).replace(b"\n", b"\n" + _GAP))
        merged = git.run("merge-file", "--stdout", *map(str, files)).replace(_GAP, b"")
        return Blob(mode, git.text("hash-object", "-w", "--no-filters", "--stdin", stdin=merged))
    return Blob(mode, now.id)
