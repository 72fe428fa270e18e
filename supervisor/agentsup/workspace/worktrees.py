"""A worktree for each job, on a branch of its own.

Any function may be killed and called again, by one rule: a worktree holds work unless the file `<path>.disposable`
exists. That file is there while the worktree is being filled, and again while it is being removed.
"""

import os
import re
import shutil
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from ..history.records import Worktree
from ..store.home import Claims, folder, try_lock
from . import WorkspaceError, bases, checkout, merges, repository
from .git import POLL_SECONDS, Bounds, CheckCancelled, Git, bounded, search_path
from .merges import checked_out_at
from .repository import Repository

SECONDS = 600


class BranchInUse(WorkspaceError):
    pass


def plan(
    cwd: Path, home: Path, run_id: str, job_id: str | None, base: str | None, check_cancelled: CheckCancelled
) -> Worktree:
    """Where a run's worktree will be. Nothing is made yet."""
    with bounded("make a worktree", SECONDS, check_cancelled) as bounds:
        cwd = Path(os.path.realpath(cwd))
        found = bases.repository_around(cwd, bounds)
        git = found.git(bounds)
        base = bases.resolve(found, base, bounds)
        name = _slug(run_id)
        path = Path(os.path.realpath(home), "worktrees", name)
        if job_id and _slug(job_id):
            name = f"{_slug(job_id)}-{name[-8:]}"
        # Git cannot have both a branch and a folder of branches by one name.
        branch = f"agentsup-{name}" if git.resolve("refs/heads/agentsup") else f"agentsup/{name}"
        if git.resolve(f"refs/heads/{branch}"):
            raise WorkspaceError(f"the branch {branch} exists already")
        inside = path / cwd.relative_to(found.root)
        return Worktree(str(path), str(inside), branch, base, str(found.root), str(found.common_dir))


def plan_follow_up(worktree: Worktree, landed_on: str | None, check_cancelled: CheckCancelled) -> Worktree:
    """The same path and branch for a later run. If the branch is gone, it starts anew where the work went."""
    with bounded("reopen the worktree", SECONDS, check_cancelled) as bounds:
        git = _origin(worktree).git(bounds)
        tip = git.resolve(f"refs/heads/{worktree.branch}")
        now = (landed_on and git.resolve(f"refs/heads/{landed_on}")) or git.resolve("HEAD") or worktree.base
        has_landed = tip and landed_on and merges.has(git, now, tip)
        start = replace(worktree, merged=(), conflicts=())
        return replace(start, follows=tip) if tip and not has_landed else replace(start, follows=None, base=now)


def starts_on_agents_work(worktree: Worktree, check_cancelled: CheckCancelled) -> bool:
    """Whether its base has commits that only the branches of other runs have, as with a job that builds on those."""
    with bounded("look at the base", SECONDS, check_cancelled) as bounds:
        git = _origin(worktree).git(bounds)
        count = ("rev-list", "--count", "--ignore-missing", worktree.base, "--not", "HEAD", "--tags", "--remotes")
        return git.text(*count, "--exclude=agentsup[/-]*", "--branches") != git.text(*count, "--branches")


def trial_of(worktree: Worktree) -> Worktree:
    """A second worktree, in which to try some other tree. Its branch is never made, and it goes with the first."""
    path = f"{worktree.path}.trial"
    inside = Path(path, os.path.relpath(worktree.cwd, worktree.path))
    return replace(worktree, path=path, cwd=str(inside), branch=f"{worktree.branch}-trial", follows=worktree.start)


def create(
    worktree: Worktree, check_cancelled: CheckCancelled, restores: str | None = None, keeps_git: bool = False
) -> list[str]:
    """Makes the worktree anew, with the files of the commit that it starts at or the tree that it `restores`.

    If it `keeps_git`, only the files are new, and the agent's HEAD and index stay. Returns warnings.
    """
    with bounded("make a worktree", SECONDS, check_cancelled) as bounds, owning(worktree, bounds) as git:
        inside = linked(worktree)
        keeps_git = keeps_git and (inside.git_dir / "HEAD").is_file()
        _disposable(worktree).touch()
        if keeps_git:
            delete(inside.root, bounds)
            inside.root.mkdir()
            (inside.root / ".git").write_bytes(os.fsencode(f"gitdir: {inside.git_dir}\n"))
        else:
            _remove(worktree, git)
            _add(worktree, git)
        files = restores or worktree.start
        empty = checkout.fill(inside, files, Path(worktree.checkout), _scratch(worktree), git, keeps_git)
        if not Path(os.path.realpath(worktree.cwd)).is_relative_to(worktree.path):
            raise WorkspaceError("in the commit, the job's directory is a link that leads out of the repository")
        os.makedirs(worktree.cwd, exist_ok=True)  # It may have no committed file.
        _disposable(worktree).unlink()
    return [
        f"the submodule {str(path.relative_to(worktree.path))!r} is empty in the worktree, since the checkout lacks "
        "its commit; --setup 'git submodule update --init --recursive' fetches it"
        for path in empty
    ]


def _add(worktree: Worktree, git: Git) -> None:
    with _alone_in_repository(worktree, git) as alone:
        tip = git.resolve(f"refs/heads/{worktree.branch}")
        if not tip and not worktree.follows:
            _move_branch(worktree.common_dir, alone, worktree.branch, worktree.start)
        # A branch that has finished work is kept from the agent, whose own commits would move it.
        has_landed = tip and tip != worktree.start and merges.has(git, worktree.start, tip)
        is_detached = worktree.follows or has_landed or checked_out_at(git, worktree.branch)
        head = ["--detach", worktree.path, worktree.start] if is_detached else [worktree.path, worktree.branch]
        alone.run("worktree", "add", "--quiet", "--no-checkout", *head)


def remove(worktree: Worktree, check_cancelled: CheckCancelled) -> None:
    """With all that is in it. A branch that has no work goes too, unless someone has it checked out."""
    trial = trial_of(worktree)
    if os.path.lexists(trial.path) or _disposable(trial).exists():  # A kill has left it.
        remove(trial, check_cancelled)
    with bounded("remove the worktree", SECONDS, check_cancelled) as bounds:
        if not os.path.isdir(worktree.common_dir):
            delete(Path(worktree.path), bounds)
            return
        with owning(worktree, bounds) as git:
            _disposable(worktree).touch()
            _remove(worktree, git)
            with _alone_in_repository(worktree, git) as alone:
                is_empty = git.resolve(f"refs/heads/{worktree.branch}") == worktree.base
                if is_empty and not checked_out_at(git, worktree.branch):
                    _move_branch(worktree.common_dir, alone, worktree.branch, None)
            _disposable(worktree).unlink()


def set_branch(worktree: Worktree, git: Git, branch: str, commit: str, may_move_files: bool) -> None:
    """The user may have it checked out, to look at an earlier run's work."""
    with _alone_in_repository(worktree, git) as alone:
        tip = git.resolve(f"refs/heads/{branch}")
        elsewhere = [path for path in checked_out_at(git, branch) if path != worktree.path]
        if not elsewhere or not tip or tip == commit:
            _move_branch(worktree.common_dir, alone, branch, commit)
        elif may_move_files and merges.has(git, worktree.start, tip):
            merges.advance(alone, branch, tip, commit)
        else:
            raise BranchInUse(f"the branch {branch} is checked out in {elsewhere[0]}", "switch to another one there")


def _slug(name: str) -> str:
    return "-".join(re.findall(r"[A-Za-z0-9_]+", name))[:60].rstrip("-")


def _origin(worktree: Worktree) -> Repository:
    common_dir = Path(worktree.common_dir)
    if not common_dir.is_dir():
        raise WorkspaceError(f"its repository {common_dir} is gone", f"any work is still in {worktree.path}")
    found = repository.at(Path(worktree.checkout))
    if found and found.common_dir == common_dir:
        return found
    return Repository(Path(worktree.checkout), common_dir, common_dir)


def linked(worktree: Worktree) -> Repository:
    """From the record, never from the worktree's .git file, which the agent could have replaced."""
    path = Path(worktree.path)
    return Repository(path, Path(worktree.common_dir, "worktrees", path.name), Path(worktree.common_dir))


def head_of(worktree: Worktree, git: Git, name: str = "HEAD") -> str | None:
    inside = linked(worktree)
    return inside.git(git.bounds, git.search_path).resolve(name) if (inside.git_dir / "HEAD").is_file() else None


def _disposable(worktree: Worktree) -> Path:
    return Path(f"{worktree.path}.disposable")


def _scratch(worktree: Worktree) -> Path:
    return Path(f"{worktree.path}.scratch")


def holds_work(worktree: Worktree) -> bool:
    return os.path.isdir(worktree.path) and not _disposable(worktree).exists()


@contextmanager
def owning(worktree: Worktree, bounds: Bounds) -> Iterator[Git]:
    """Git for the repository's refs, once no other process works on this worktree."""
    home = Path(worktree.path).parent.parent
    folder(home, "worktrees")
    claims = Claims(home)
    try:
        while not claims.take(f"worktree {worktree.path}"):
            bounds.check()
            time.sleep(POLL_SECONDS)
        delete(_scratch(worktree), bounds)
        _scratch(worktree).mkdir()
        try:
            trusted = search_path([Path(worktree.checkout), Path(worktree.path)])
            yield replace(_origin(worktree).git_for_refs(bounds), search_path=trusted, locks=tuple(claims.fds))
        finally:
            shutil.rmtree(_scratch(worktree), ignore_errors=True)
    finally:
        claims.close()


@contextmanager
def _alone_in_repository(worktree: Worktree, git: Git) -> Iterator[Git]:
    """`git worktree add` fails when it meets another worktree that is half made or half removed."""
    fd = os.open(worktree.common_dir, os.O_RDONLY)
    try:
        while not try_lock(fd):
            git.bounds.check()
            time.sleep(POLL_SECONDS / 5)
        yield replace(git, locks=(*git.locks, fd))
    finally:
        os.close(fd)


def _move_branch(common_dir: str, git: Git, branch: str, commit: str | None) -> None:
    ref = f"refs/heads/{branch}"
    if os.path.isfile(f"{common_dir}/{ref}.lock"):  # The branch is ours, so a killed git left this.
        os.unlink(f"{common_dir}/{ref}.lock")
    git.using("core.fsync=reference").run("update-ref", "--no-deref", *([ref, commit] if commit else ["-d", ref]))


def _remove(worktree: Worktree, git: Git) -> None:
    """Not by `git worktree remove`, which runs `git status` there, and refuses submodules and what is half made."""
    delete(Path(worktree.path), git.bounds)
    with _alone_in_repository(worktree, git):
        delete(linked(worktree).git_dir, git.bounds)


def delete(path: Path, bounds: Bounds) -> None:
    """Read-only folders too, such as Go's module cache. It follows no link."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    bounds.check()
    path.chmod(stat.S_IRWXU)
    for child in list(path.iterdir()):
        delete(child, bounds)
    path.rmdir()
