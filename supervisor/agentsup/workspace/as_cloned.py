"""While a command runs on an agent's work, git sees the worktree as it would see a fresh clone of its branch.

A check may ask git which files there are, or whether a generator has changed any. A setup may install hooks, which the
agent's code must not do in the user's repository. So for that time the worktree's `.git` leads to a git directory of
its own, in which the work is committed, and which the command may write to. Once it has, we run no git there.

What `.git` said before waits in a note, and `end` can always be called.
"""

import filecmp
import os
import shutil
import stat
from pathlib import Path

from ..history.records import Snapshot, Worktree
from ..process.sandbox import is_below
from ..store.home import replace_file
from . import filters, repository, snapshots, standin, work, worktrees
from .git import Bounds, CheckCancelled, Git, bounded, nul_separated


def git_dir_of(worktree: Worktree) -> Path:
    return worktrees.linked(worktree).git_dir / "agentsup-clone"


def begin(worktree: Worktree, tree: str, check_cancelled: CheckCancelled) -> None:
    """The repository has the `tree`, and the worktree has its files."""
    end(worktree, check_cancelled)
    linked = worktrees.linked(worktree)
    pointer = linked.root / ".git"
    if not (linked.git_dir / "HEAD").is_file() or not pointer.is_file():
        return
    with (
        bounded("show the work to git", worktrees.SECONDS, check_cancelled) as bounds,
        worktrees.owning(worktree, bounds) as git,
    ):
        head = worktrees.head_of(worktree, git) or worktree.start
        if git.resolve(f"{head}^{{tree}}") != git.resolve(f"{tree}^{{tree}}"):
            message = b"The work, for its checks\n"
            head = git.text("commit-tree", "--no-gpg-sign", "-p", head, f"{tree}^{{tree}}", stdin=message)
        _make_git_dir(worktree, head, git)
        replace_file(_note(worktree), repository.read_small(pointer))
        _point(pointer, os.fsencode(f"gitdir: {git_dir_of(worktree)}\n"), git.bounds)


def end(worktree: Worktree, check_cancelled: CheckCancelled) -> None:
    note = _note(worktree)
    if note.is_file() and worktrees.holds_work(worktree):
        with bounded("give the worktree its git back", worktrees.SECONDS, check_cancelled) as bounds:
            _point(Path(worktree.path, ".git"), repository.read_small(note), bounds)
            note.unlink()


def _note(worktree: Worktree) -> Path:
    return worktrees.linked(worktree).git_dir / "agentsup-pointer"


def _point(pointer: Path, text: bytes, bounds: Bounds) -> None:
    worktrees.delete(pointer, bounds)
    pointer.write_bytes(text)


def _make_git_dir(worktree: Worktree, head: str, git: Git) -> None:
    """It borrows the repository's objects and settings, and has copies of its refs, hooks and keys."""
    linked = worktrees.linked(worktree)
    folder = git_dir_of(worktree)
    is_there = folder.is_dir() and not folder.is_symlink()
    for old in list(folder.iterdir()) if is_there else [folder]:
        if old.name != "modules":  # The submodules that a setup has fetched.
            worktrees.delete(old, git.bounds)
    settings = linked.settings(git.bounds, git.search_path)
    standin.make(folder, linked, settings, "")
    (folder / "objects/info").mkdir()
    (folder / "objects/info/alternates").write_bytes(os.fsencode(f"{linked.common_dir / 'objects'}\n"))
    without_filters = standin.git(folder, linked.root, folder / "objects", git.search_path, git.bounds)
    without_filters.run("read-tree", "--reset", "-i", head)
    without_filters.run("update-index", "-q", "--ignore-submodules", "--refresh", allow=1)

    branch = f"refs/heads/{worktree.branch}"
    refs = git.run("for-each-ref", "--format=%(objectname) %(refname)").splitlines(keepends=True)
    others = [line for line in refs if not line.endswith(f" {branch}\n".encode())]
    (folder / "packed-refs").write_bytes(b"".join([*others, f"{head} {branch}\n".encode()]))
    (folder / "HEAD").write_text(f"ref: {branch}\n")
    borrowed = f"[include]\npath = {filters.quoted(str(linked.common_dir / 'config'))}\n[core]\nbare = false\n"
    own = standin.config({"extensions.objectformat": settings.get("extensions.objectformat", "")})
    (folder / "config").write_bytes(os.fsencode(borrowed + own))
    (folder / "hooks").mkdir()
    for file in filter(Path.is_file, [linked.common_dir / "shallow", *linked.common_dir.glob("hooks/*")]):
        shutil.copy(file, folder / file.relative_to(linked.common_dir))
    for keys in (linked.common_dir / "git-crypt", linked.git_dir / "git-crypt"):
        if keys.is_dir() and not keys.is_symlink():
            shutil.copytree(keys, folder / "git-crypt", symlinks=True, dirs_exist_ok=True)


def check_out(now: Snapshot, run_folder: Path, check_cancelled: CheckCancelled) -> None:
    """Gives the changed files the line ends and the modes that git has stored, where those are not the agent's."""
    with snapshots.reading("check the work out", now, run_folder, check_cancelled) as store:
        changed = work.differences(store, now.origin, now.work, "--diff-filter=d")
        store.run("read-tree", now.tree)
        present = [path for path in store.records("ls-files", "-z") if path in changed]
        paths = [path for path in filters.unfiltered(store, present) if not is_below(path, now.nested)]
        store.run("checkout-index", "-z", "--stdin", stdin=nul_separated(paths))
        for path in paths:
            stored, file = store.cwd / path, Path(now.root, path)
            is_plain = file.is_file() and os.path.realpath(file) == str(file) and not stored.is_symlink()
            if is_plain and not (_is_executable(stored) == _is_executable(file) and filecmp.cmp(stored, file, False)):
                os.replace(stored, file)


def _is_executable(file: Path) -> bool:
    return bool(file.stat().st_mode & stat.S_IXUSR)
