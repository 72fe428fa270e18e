"""Brings a stand-in's index up to date with the files: `git add --all`, but bounded, and blind to no file."""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from . import WorkspaceError, names, repository
from .git import Git, nul_separated

MAX_FILES = 100_000
# The lines of `ls-files -v --stage` other than those of plainly tracked files, which are too many to look at.
_UNUSUAL = rb"\0(?!H 1[02])(?:\? |(?P<tag>[A-Za-z]) (?P<mode>\d+) [^\t]+\t)(?P<path>[^\0]+)"


class Pending(Struct, frozen=True):
    """How the files differ from the index."""

    written: list[str]
    gone: list[str]
    nested: list[str]  # Submodules that are checked out, and other repositories inside this one.


def survey(
    git: Git,
    also: Iterable[str] = (),
    leave_out: Path | None = None,
    forced: Iterable[str] = (),
    counts: Callable[[str], object] = bool,
) -> Pending:
    """`also` names files that count in any case, and `forced` those that count although git ignores them.

    Nothing under `leave_out` counts, nothing that `counts` rejects, and no new file in a dependency or cache folder,
    unless git tracks that folder.
    """
    paths = set(also)
    new = set(forced)
    submodules = set()
    assumed = []
    skipped = []
    listing = git.run("ls-files", "-z", "-v", "--stage", "--others", "--exclude-standard")
    for entry in re.finditer(_UNUSUAL, b"\0" + listing):
        path = os.fsdecode(entry["path"])
        tag = entry["tag"]
        if entry["mode"] == b"160000":
            submodules.add(path)
        elif tag is None:
            new.add(path)
        elif tag in (b"M", b"m"):
            paths.add(path)
        elif tag == b"h":
            assumed.append(path)
        elif os.path.lexists(f"{git.cwd}/{path}"):  # Else it lies outside a sparse checkout.
            assumed.append(path)
            skipped.append(path)
    caches = {path: names.cache_around(path) for path in new}
    tracked = {cache for cache in set(caches.values()) if cache and os.fsencode(f"\t{cache}/") in listing}
    paths.update(path for path, cache in caches.items() if not cache or cache in tracked)
    _update(git, assumed, "--no-assume-unchanged")
    _update(git, skipped, "--no-skip-worktree")

    # With any other choice for submodules, git would run in each of them, under its configuration.
    records = git.records("diff", "-z", "--name-status", "--no-renames", "--ignore-submodules=dirty")
    statuses = dict(zip(records[1::2], records[::2], strict=True))
    paths.update(statuses)
    if leave_out and leave_out != git.cwd and leave_out.is_relative_to(git.cwd):
        prefix = f"{leave_out.relative_to(git.cwd)}/"
        paths = {path for path in paths if not path.startswith(prefix)}
    paths = set(filter(counts, paths))
    if len(paths) > MAX_FILES:
        raise WorkspaceError(f"more than {MAX_FILES:,} files are new or changed", "have git ignore generated files")

    pending = Pending([], [], [])
    for path in sorted({path.removesuffix("/") for path in paths} | submodules):
        git.bounds.check()
        file = git.cwd / path
        is_folder = file.is_dir() and os.path.realpath(file) == str(file)
        if is_folder and repository.at(file):
            pending.nested.append(path)
        elif statuses.get(path) == "D":
            pending.gone.append(path)
        elif path in paths and not is_folder:
            pending.written.append(path)
    return pending


def refuse_more_than(limit: int, git: Git, pending: Pending) -> None:
    sizes = {}
    for path in pending.written:
        with suppress(FileNotFoundError):
            sizes[path] = os.lstat(git.cwd / path).st_size
    if sum(sizes.values()) > limit:
        largest = max(sizes, key=sizes.__getitem__)
        raise WorkspaceError(
            f"the new and changed files have more than {limit // 2**20} MiB; the largest is {largest!r}",
            "have git ignore generated files",
        )


def stage(git: Git, pending: Pending) -> str:
    """The id of the tree that holds the files. Nested repositories stay as the index has them."""
    _update(git, pending.gone, "--force-remove")
    _update(git, pending.written, "--add", "--remove", "--replace")
    return git.text("write-tree", "--missing-ok")


def _update(git: Git, paths: list[str], *flags: str) -> None:
    if paths:
        git.run("update-index", *flags, "-z", "--stdin", stdin=nul_separated(paths))
