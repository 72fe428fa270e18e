"""A worktree and a branch for each job.

Any function may be killed and called again, by one rule: a worktree holds work unless the file `<path>.disposable`
exists. That file is there while the worktree is being filled, and again once its work is on the branch.
"""

import os
import re
import shutil
import stat
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from ..history.records import SavedWork, Worktree
from ..store.home import Claims, folder, try_lock
from . import WorkspaceError, checkout, repository, staging, standin
from .git import POLL_SECONDS, Bounds, CheckCancelled, Git, bounded, search_path
from .repository import Repository

SECONDS = 600
MAX_BYTES = 2 * 2**30


def plan(cwd: Path, home: Path, run_id: str, job_id: str | None, check_cancelled: CheckCancelled) -> Worktree:
    """Where a run's worktree will be. Nothing is made yet."""
    with bounded("make a worktree", SECONDS, check_cancelled) as bounds:
        cwd = Path(os.path.realpath(cwd))
        found = _repository_around(cwd)
        git = found.git(bounds)
        base = git.resolve("HEAD")
        if not base:
            raise WorkspaceError(f"{found.root} has no commit yet", "make a first commit, or leave out --worktree")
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


def plan_follow_up(worktree: Worktree, check_cancelled: CheckCancelled) -> Worktree:
    """The same path and branch for a later run. If the branch is gone, it starts anew at the checkout's HEAD."""
    with bounded("reopen the worktree", SECONDS, check_cancelled) as bounds:
        git = _origin(worktree).git(bounds)
        if holds_work(worktree) or git.resolve(f"refs/heads/{worktree.branch}"):
            return worktree
        return replace(worktree, base=git.resolve("HEAD") or worktree.base)


def has_uncommitted_work(cwd: Path, home: Path, check_cancelled: CheckCancelled) -> bool:
    """Whether the checkout around `cwd` has anything that a worktree at HEAD would lack."""
    with (
        bounded("look for uncommitted work", SECONDS, check_cancelled) as bounds,
        tempfile.TemporaryDirectory(prefix="agentsup-") as scratch,
    ):
        found = _repository_around(Path(os.path.realpath(cwd)))
        git = found.git(bounds)
        return _differs(found, git.resolve("HEAD"), Path(scratch), git, Path(os.path.realpath(home)))


def create(worktree: Worktree, check_cancelled: CheckCancelled) -> list[str]:
    """Makes the worktree, at its branch if that exists. One that is there is left as it is. Returns warnings."""
    with bounded("make a worktree", SECONDS, check_cancelled) as bounds, _owning(worktree, bounds) as git:
        if holds_work(worktree):
            return []
        _disposable(worktree).touch()
        _remove(worktree, git)
        commit = git.resolve(f"refs/heads/{worktree.branch}")
        with _alone_in_repository(worktree, git) as alone:
            if not commit:
                commit = worktree.base
                _move_branch(worktree, alone, commit)
            alone.run("worktree", "add", "--quiet", "--no-checkout", worktree.path, worktree.branch)
        empty = checkout.fill(_linked(worktree), commit, Path(worktree.checkout), _scratch(worktree), git)
        if not Path(os.path.realpath(worktree.cwd)).is_relative_to(worktree.path):
            raise WorkspaceError("in the commit, the job's directory is a link that leads out of the repository")
        os.makedirs(worktree.cwd, exist_ok=True)  # It may have no committed file.
        _disposable(worktree).unlink()
    return [
        f"the submodule {str(path.relative_to(worktree.path))!r} is empty in the worktree, since the checkout lacks "
        "its commit; --setup 'git submodule update --init --recursive' fetches it"
        for path in empty
    ]


def finish(worktree: Worktree, message: str, check_cancelled: CheckCancelled) -> SavedWork:
    """Commits what is uncommitted, removes the worktree, and drops the branch if nothing changed.

    Work inside a submodule or a new nested repository cannot go on the branch, so then the worktree stays.
    """
    with bounded("save the worktree", SECONDS, check_cancelled) as bounds, _owning(worktree, bounds) as git:
        unsaved = _commit(worktree, message, git) if holds_work(worktree) else []
        commit = git.resolve(f"refs/heads/{worktree.branch}")
        saved = SavedWork() if commit in (None, worktree.base) else SavedWork(worktree.branch, commit)
        if unsaved:
            why = f"{unsaved[0]!r} is a repository of its own, whose changes the branch cannot hold"
            return replace(saved, warning=f"the worktree {worktree.path} was kept: {why}")
        _disposable(worktree).touch()
        _remove(worktree, git)
        if commit == worktree.base:
            with _alone_in_repository(worktree, git) as alone:
                _move_branch(worktree, alone, None)
        _disposable(worktree).unlink()
        return saved


def salvage(worktree: Worktree, message: str, check_cancelled: CheckCancelled) -> SavedWork:
    """`finish` for a run that is about to be deleted. If this raises, the worktree has work, and the run must stay."""
    if not os.path.lexists(worktree.path) and not os.path.isdir(worktree.common_dir):
        return SavedWork()
    saved = finish(worktree, message, check_cancelled)
    if saved.warning:
        raise WorkspaceError(saved.warning, "take what you need from it, then delete that folder")
    return saved


def _slug(name: str) -> str:
    return "-".join(re.findall(r"[A-Za-z0-9_]+", name))[:60].rstrip("-")


def _repository_around(cwd: Path) -> Repository:
    found = repository.around(cwd)
    if not found:
        raise WorkspaceError(f"{cwd} is not in a git repository", "run it in one, or leave out --worktree")
    return found


def _origin(worktree: Worktree) -> Repository:
    common_dir = Path(worktree.common_dir)
    if not common_dir.is_dir():
        raise WorkspaceError(f"its repository {common_dir} is gone", f"any work is still in {worktree.path}")
    found = repository.at(Path(worktree.checkout))
    if found and found.common_dir == common_dir:
        return found
    return Repository(Path(worktree.checkout), common_dir, common_dir)


def _linked(worktree: Worktree) -> Repository:
    """From the record, never from the worktree's .git file, which the agent could have replaced."""
    path = Path(worktree.path)
    return Repository(path, Path(worktree.common_dir, "worktrees", path.name), Path(worktree.common_dir))


def _disposable(worktree: Worktree) -> Path:
    return Path(f"{worktree.path}.disposable")


def _scratch(worktree: Worktree) -> Path:
    return Path(f"{worktree.path}.scratch")


def holds_work(worktree: Worktree) -> bool:
    return os.path.isdir(worktree.path) and not _disposable(worktree).exists()


@contextmanager
def _owning(worktree: Worktree, bounds: Bounds) -> Iterator[Git]:
    """Git for the repository's refs, once no other process works on this worktree."""
    home = Path(worktree.path).parent.parent
    folder(home, "worktrees")
    claims = Claims(home)
    try:
        while not claims.take(f"worktree {worktree.path}"):
            bounds.check()
            time.sleep(POLL_SECONDS)
        _delete(_scratch(worktree), bounds)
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


def _move_branch(worktree: Worktree, git: Git, commit: str | None) -> None:
    ref = f"refs/heads/{worktree.branch}"
    if os.path.isfile(f"{worktree.common_dir}/{ref}.lock"):  # The branch is ours, so a killed git left this.
        os.unlink(f"{worktree.common_dir}/{ref}.lock")
    git.run("update-ref", "--no-deref", *([ref, commit] if commit else ["-d", ref]))


def _commit(worktree: Worktree, message: str, git: Git) -> list[str]:
    """Puts the files on the branch, wherever the agent left HEAD. Returns the nested repositories that have work."""
    linked = _linked(worktree)
    tips = [git.resolve(f"refs/heads/{worktree.branch}") or worktree.base]
    is_registered = (linked.git_dir / "HEAD").is_file()
    if is_registered:
        inside = linked.git(git.bounds, git.search_path)
        tips = [tip for tip in (inside.resolve("HEAD"), *tips, inside.resolve("MERGE_HEAD")) if tip]
    else:
        linked = replace(linked, git_dir=linked.common_dir)
    files = standin.writing_to(linked, _scratch(worktree) / "commit", git).using("core.fsync=loose-object")
    if not is_registered or not (files.git_dir / "index").exists():
        files.run("read-tree", tips[0])
    pending = staging.survey(files)
    staging.refuse_more_than(MAX_BYTES, files, pending)
    tree = staging.stage(files, pending)

    independent = git.text("merge-base", "--independent", *tips).split()
    parents = [tip for tip in dict.fromkeys(tips) if tip in independent]
    commit = parents[0]
    git = git.using("core.fsync=loose-object,reference")
    if len(parents) > 1 or git.resolve(f"{commit}^{{tree}}") != tree:
        flags = [word for parent in parents for word in ("-p", parent)]
        text = message.replace("\0", "").encode(errors="replace") + b"\n"
        commit = git.text("commit-tree", "--no-gpg-sign", *flags, tree, stdin=text)
    with _alone_in_repository(worktree, git) as alone:
        _move_branch(worktree, alone, commit)
    if is_registered:
        shutil.copy2(files.git_dir / "index", linked.git_dir / "index.new")
        os.replace(linked.git_dir / "index.new", linked.git_dir / "index")
    return _nested_with_work(linked, worktree.base, pending.nested, _scratch(worktree), git)


def _nested_with_work(outer: Repository, commit: str, paths: list[str], scratch: Path, git: Git) -> list[str]:
    found = []
    for path in paths:
        nested = repository.at(outer.root / path)
        pinned = outer.git(git.bounds, git.search_path).resolve(f"{commit}:{path}")
        if nested and _differs(nested, pinned, scratch, git):
            found.append(path)
    return found


def _differs(found: Repository, commit: str | None, scratch: Path, git: Git, leave_out: Path | None = None) -> bool:
    """Whether a working tree, its index or its HEAD is anything but `commit`."""
    if not commit or found.git(git.bounds, git.search_path).resolve("HEAD") != commit:
        return True
    files = standin.writing_to(found, Path(tempfile.mkdtemp(dir=scratch)), git).using(f"lfs.storage={scratch}")
    pending = staging.survey(files, leave_out=leave_out)
    if pending.written or pending.gone or files.run("diff-index", "--cached", "--name-only", commit, "--"):
        return True
    return bool(_nested_with_work(found, commit, pending.nested, scratch, git))


def _remove(worktree: Worktree, git: Git) -> None:
    """Not by `git worktree remove`, which runs `git status` there, and refuses submodules and what is half made."""
    _delete(Path(worktree.path), git.bounds)
    with _alone_in_repository(worktree, git):
        _delete(_linked(worktree).git_dir, git.bounds)


def _delete(path: Path, bounds: Bounds) -> None:
    """Read-only folders too, such as Go's module cache. It follows no link."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    bounds.check()
    path.chmod(stat.S_IRWXU)
    for child in list(path.iterdir()):
        _delete(child, bounds)
    path.rmdir()
