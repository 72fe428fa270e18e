"""The user's checkout, and the commit in it at which a worktree starts.

A worktree has only what is committed. If the user has a failing test that is not, the check passes there with nothing
done. So unless a base is named, a checkout whose changes could matter is refused.
"""

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from agentsup_harnesses.parsing.cuts import some_of

from . import WorkspaceError, names, repository, staging, standin
from .git import Bounds, CheckCancelled, Git, bounded
from .repository import Repository

SECONDS = 600


class Uncommitted(Struct):
    """How a checkout differs from its HEAD."""

    changed: list[str]
    untracked: list[str]


def choose(cwd: Path, home: Path, ref: str | None, checks: Sequence[str], check_cancelled: CheckCancelled) -> str:
    with bounded("make a worktree", SECONDS, check_cancelled) as bounds:
        cwd = Path(os.path.realpath(cwd))
        found = repository_around(cwd, bounds)
        commit = resolve(found, ref, bounds)
    if ref:
        return commit
    work = uncommitted(cwd, home, check_cancelled)
    named = {os.path.relpath(cwd / word, found.root) for word in re.findall(r"[\w./-]+", " ".join(checks))}
    missed = [*work.changed, *(path for path in work.untracked if names.is_test(path) or path in named)]
    if missed:
        problem = f"a worktree would lack what is not committed in {found.root}: {some_of(missed)}"
        raise WorkspaceError(problem, "commit that, or pass --base HEAD to go without it")
    return commit


def repository_around(cwd: Path, bounds: Bounds) -> Repository:
    found = repository.around(cwd)
    if not found:
        raise WorkspaceError(f"{cwd} is not in a git repository", "run it in one, or leave out --worktree")
    found.check_owner(bounds)
    return found


def resolve(found: Repository, ref: str | None, bounds: Bounds) -> str:
    commit = None if ref and ref.startswith("-") else found.git(bounds).resolve(f"{ref or 'HEAD'}^{{commit}}")
    if not commit and ref:
        raise WorkspaceError(f"{found.root} has no commit {ref!r}", "give --base a branch, a tag or a commit")
    if not commit:
        raise WorkspaceError(f"{found.root} has no commit yet", "make a first commit, or leave out --worktree")
    return commit


def uncommitted(cwd: Path, home: Path, check_cancelled: CheckCancelled) -> Uncommitted:
    with (
        bounded("look for uncommitted work", SECONDS, check_cancelled) as bounds,
        tempfile.TemporaryDirectory(prefix="agentsup-") as scratch,
    ):
        found = repository_around(Path(os.path.realpath(cwd)), bounds)
        return _uncommitted(found, Path(scratch), found.git(bounds), Path(os.path.realpath(home)))


def _uncommitted(found: Repository, scratch: Path, outer: Git, home: Path) -> Uncommitted:
    head = found.git(outer.bounds, outer.search_path).resolve("HEAD")
    git = standin.writing_to(found, Path(tempfile.mkdtemp(dir=scratch)), outer, found.root)
    git = git.using(f"lfs.storage={scratch}")
    pending = staging.survey(git, leave_out=home)
    tracked = set(git.records("ls-files", "-z"))
    staged = git.records("diff-index", "--cached", "-z", "--name-only", head, "--") if head else []
    changed = {*staged, *pending.gone, *tracked.intersection(pending.written)}
    untracked = [path for path in (*pending.written, *pending.nested) if path not in tracked]
    for path in tracked.intersection(pending.nested):
        submodule = repository.at(found.root / path)
        assert submodule
        inside = _uncommitted(submodule, scratch, outer, home)
        if inside.changed or submodule.git(outer.bounds, outer.search_path).resolve("HEAD") != git.resolve(f":{path}"):
            changed.add(path)
        untracked += [f"{path}/{each}" for each in inside.untracked]
    return Uncommitted(sorted(changed), untracked)


def matches_a_file(cwd: Path, pathspec: str, check_cancelled: CheckCancelled) -> bool:
    with bounded("check the protected paths", SECONDS, check_cancelled) as bounds, _standing_in(cwd, bounds) as git:
        listing = ("ls-files", "--cached", "--others", "--exclude-standard", "--", pathspec)
        return os.path.lexists(cwd / pathspec) or bool(replace(git, cwd=cwd).run(*listing))


def not_tracked(checkout: Path, check_cancelled: CheckCancelled) -> list[str]:
    """The files and whole folders of the checkout that are no part of any commit, such as dependencies."""
    with (
        bounded("list the checkout's files", SECONDS, check_cancelled) as bounds,
        _standing_in(checkout, bounds) as git,
    ):
        paths = git.records("ls-files", "-z", "--others", "--directory", "--no-empty-directory")
    return [str(checkout / path) for path in paths if "__pycache__" not in path]


@contextmanager
def _standing_in(cwd: Path, bounds: Bounds) -> Iterator[Git]:
    found = repository.around(Path(os.path.realpath(cwd)))
    if not found:
        raise WorkspaceError(f"{cwd} is not in a git repository")
    with tempfile.TemporaryDirectory(prefix="agentsup-") as scratch:
        yield standin.writing_to(found, Path(scratch), found.git(bounds), found.root)
