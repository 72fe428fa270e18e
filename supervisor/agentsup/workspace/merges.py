"""Merges commits with no working tree, and moves a branch that someone may have checked out.

Both go through a stand-in, so no merge driver or hook runs. A checkout's files are moved before its branch is, and
never over a file that is not committed. If that is cut short, the same call finishes it, and `take_back` undoes it.
"""

import math
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from agentsup_harnesses.parsing.cuts import some_of

from . import WorkspaceError, bases, repository, standin, storable, work
from .git import CheckCancelled, Git, bounded
from .repository import Repository

SECONDS = 600
_LEAST_GIT = (2, 38)
_MARKER = r"^(<{7}|>{7})( |$)"


class InTheWay(WorkspaceError):
    pass


class BranchMoved(WorkspaceError):
    pass


class Merge(Struct, frozen=True):
    commit: str  # If there are conflicts, it has their markers.
    conflicts: tuple[str, ...] = ()


class Merger:
    def __init__(self, found: Repository, git: Git, scratch: Path) -> None:
        self.repository = found
        self.git = git
        self._standin = standin.writing_to(found, scratch, git, None)
        if (found.common_dir / "shallow").is_file():
            shutil.copy(found.common_dir / "shallow", scratch)
        version = tuple(map(int, re.findall(r"\d+", git.text("version"))[:2]))
        if version < _LEAST_GIT:
            raise WorkspaceError("merging needs git 2.38 or later", "upgrade git")

    def merge(self, ours: str, theirs: str, message: str) -> Merge:
        """Always a new commit. Its conflict markers call the two sides `ours` and `theirs`."""
        for name, commit in (("ours", ours), ("theirs", theirs)):
            (self._standin.git_dir / "refs" / name).write_text(f"{commit}\n")
        listing = ("merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", "ours", "theirs")
        tree, *conflicts = self._standin.using("core.fsync=loose-object").records(*listing, allow=1) or [""]
        if not tree:  # It exits 1 for this as for a conflict.
            raise WorkspaceError(f"the repository lacks {ours} or {theirs}")
        text = message.replace("\0", "").encode(errors="replace") + b"\n"
        parents = ("-p", ours, "-p", theirs)
        commit = self.git.using("core.fsync=loose-object").text("commit-tree", *parents, tree, stdin=text)
        return Merge(commit, tuple(map(storable, filter(None, conflicts))))

    def joined(self, commits: Sequence[str], message: str) -> Merge:
        """The least commit that has them all, or the first merge that conflicts."""
        tip, *others = self.git.text("merge-base", "--independent", *commits).split()
        merge = Merge(tip)
        for other in others:
            if not merge.conflicts:
                merge = self.merge(merge.commit, other, message)
        return merge

    @contextmanager
    def editing(self, directory: str = ".") -> Iterator[Git]:
        """Git for comparing and editing trees, with an index of its own. Its working tree has only that folder."""
        with tempfile.TemporaryDirectory(prefix="agentsup-") as scratch:
            root = Path(scratch, "root")
            (root / directory).mkdir(parents=True)
            yield replace(self._standin, cwd=root).using(GIT_WORK_TREE=root, GIT_INDEX_FILE=Path(scratch, "index"))

    def with_edits(self, commit: str, ancestor: str, entries: Mapping[str, work.Blob | None]) -> str:
        """As if the ancestor had been edited so. Where that conflicts with later work, the edits win."""

        def edited(parent: str) -> str:
            with self.editing() as git:
                return self.git.text("commit-tree", "-p", parent, work.edited(git, parent, entries), stdin=b"A trial\n")

        merge = self.merge(commit, edited(ancestor), "A trial")
        return edited(commit) if merge.conflicts else merge.commit


@contextmanager
def in_repository(cwd: Path, check_cancelled: CheckCancelled) -> Iterator[Merger]:
    """It has no time limit, since a landing keeps it while checks and agents run."""
    with (
        bounded("merge", math.inf, check_cancelled) as bounds,
        tempfile.TemporaryDirectory(prefix="agentsup-") as scratch,
    ):
        found = bases.repository_around(Path(os.path.realpath(cwd)), bounds)
        yield Merger(found, found.git_for_refs(bounds), Path(scratch))


def has(git: Git, tip: str, commit: str) -> bool:
    """Whether the commit is in the tip's history."""
    return bool(git.resolve(f"{commit}^{{commit}}")) and not git.run("rev-list", "-1", commit, f"^{tip}", "--")


def with_markers(git: Git, tree: str, paths: Sequence[str]) -> list[str]:
    found = git.records("--literal-pathspecs", "grep", "-lzIE", _MARKER, tree, "--", *paths, allow=1) if paths else []
    return [path.removeprefix(f"{tree}:") for path in found]


def checked_out_at(git: Git, branch: str) -> list[str]:
    """The working trees that have the branch. To move it under one would leave that with the reverse of the move."""
    listing = git.text("worktree", "list", "--porcelain")
    paths = re.findall(rf"(?m)^worktree (.*)\nHEAD \w+\nbranch refs/heads/{re.escape(branch)}$", listing)
    return [_main_checkout(git, path) if path == str(_common_dir(git)) else path for path in paths]


def _common_dir(git: Git) -> Path:
    return (git.cwd / git.text("rev-parse", "--git-common-dir")).resolve()


def _main_checkout(git: Git, git_dir: str) -> str:
    """Git lists the git directory in its place where that lies elsewhere, as a submodule's does."""
    path = git.main_checkout or git.text("config", "--local", "--get", "core.worktree", allow=1)
    if not path:
        raise InTheWay(f"git does not say where the files of {git_dir} are", "have that checkout leave the branch")
    return os.path.realpath(os.path.join(git_dir, path))


def advance(git: Git, branch: str, old: str, new: str) -> None:
    """With the files of any checkout that has it. Raises `BranchMoved` if it is no longer at `old`."""
    ref = f"refs/heads/{branch}"
    if _is_being_rebased(git, ref):
        raise InTheWay(f"{branch} is being rebased", "finish that, or abort it")
    for found in _checkouts_at(git, branch, old):
        _move_files(found, git, old, new)
    try:
        git.using("core.fsync=reference").run("update-ref", "-m", "agentsup", ref, new, old)
    except WorkspaceError:
        if git.resolve(ref) == old:
            raise
        raise BranchMoved(f"{branch} has moved meanwhile") from None


def take_back(git: Git, branch: str, old: str, new: str) -> None:
    """The files of an `advance` that has not got as far as the branch."""
    for found in _checkouts_at(git, branch, old) if git.resolve(f"{new}^{{commit}}") else ():
        _move_files(found, git, new, old)


def _checkouts_at(git: Git, branch: str, commit: str) -> list[Repository]:
    paths = checked_out_at(git, branch) if git.resolve(f"refs/heads/{branch}") == commit else []
    return [found for path in paths if (found := repository.at(Path(path)))]


def _is_being_rebased(git: Git, ref: str) -> bool:
    """That checkout is on no branch meanwhile, and in the end it sets this one, whatever it has become."""
    common_dir = _common_dir(git)
    notes = [*common_dir.glob("rebase-*/head-name"), *common_dir.glob("worktrees/*/rebase-*/head-name")]
    return any(repository.read_small(note).strip() == os.fsencode(ref) for note in notes)


def _move_files(found: Repository, outer: Git, old: str, new: str) -> None:
    if any((found.git_dir / name).exists() for name in ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD")):
        raise InTheWay(f"a merge is under way in {found.root}", "finish it, or abort it")
    with tempfile.TemporaryDirectory(prefix="agentsup-") as scratch:
        git = standin.writing_to(found, Path(scratch), outer, None)
        changed = work.differences(git, old, new)
        staged = set(git.records("diff-index", "--cached", "-z", "--name-only", "--no-renames", old, "--"))
        unlike_new = set(git.records("diff-index", "--cached", "-z", "--name-only", "--no-renames", new, "--"))
        moved, in_the_way = _sorted_out(git, found.root, new, changed)
        in_the_way += sorted(staged & unlike_new & changed.keys())
        if in_the_way:
            problem = f"that would overwrite what is not committed in {found.root}: {storable(some_of(in_the_way))}"
            raise InTheWay(problem, "commit that, or move it away")
        git = git.using(GIT_INDEX_FILE=found.git_dir / "index")
        work.put_in_index(git, {path: changed[path].after for path in moved}, len(new))
        git.run("update-index", "-q", "--refresh", allow=1)
        git.run("read-tree", "-m", "-u", "--no-recurse-submodules", old, new)


def _sorted_out(git: Git, root: Path, new: str, changed: dict[str, work.Difference]) -> tuple[list[str], list[str]]:
    """Of the paths that change: those whose files are as in `new` already, and those that are the user's own."""

    def unlike(version: str) -> set[str]:
        blobs = {path: getattr(change, version) for path, change in changed.items()}
        git.run("read-tree", "--empty")
        work.put_in_index(git, {path: blob for path, blob in blobs.items() if blob}, len(new))
        git.run("update-index", "-q", "--refresh", allow=1)
        edited = git.records("diff-files", "-z", "--name-only", "--ignore-submodules")
        return {
            *edited,
            *(path for path, blob in blobs.items() if not blob and _holds_other_files(root, path, changed)),
        }

    unlike_old = unlike("before")
    unlike_new = unlike("after")
    is_there = {path for path in changed if os.path.lexists(root / path)}
    parents = {str(parent) for path, change in changed.items() if change.after for parent in Path(path).parents[:-1]}
    not_folders = [path for path in parents - changed.keys() if (root / path).is_symlink() or (root / path).is_file()]
    return sorted(unlike_old - unlike_new), sorted({*(unlike_old & unlike_new & is_there), *not_folders})


def _holds_other_files(root: Path, path: str, changed: dict[str, work.Difference]) -> bool:
    if (root / path).is_symlink() or not (root / path).is_dir():
        return os.path.lexists(root / path)
    inside = (str(file.relative_to(root)) for file in (root / path).rglob("*") if file.is_symlink() or file.is_file())
    return any(each not in changed for each in inside)
