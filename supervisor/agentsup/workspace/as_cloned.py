"""While a command runs on an agent's work, git sees the worktree as it would see a fresh clone of its branch.

A check may ask git which files there are, or whether a generator has changed any. A setup may install hooks, which the
agent's code must not do in the user's repository. So for that time the worktree's `.git` leads to a git directory of
its own, in which the work is committed, and which the command may write to. Once it has, we run no git there.

What `.git` said before waits in a note, and `end` can always be called.
"""

import filecmp
import os
import re
import shutil
import stat
from pathlib import Path

from ..history.records import Snapshot, Worktree
from ..process.sandbox import is_below
from ..store.home import replace_file
from . import filters, repository, snapshots, standin, work, worktrees
from .git import Bounds, CheckCancelled, Git, bounded, nul_separated

_OF_THE_LAYOUT = r"core\.(?:bare|worktree)|extensions\.(?!objectformat).*|include(?:if)?\..*"


def git_dir_of(worktree: Worktree) -> Path:
    return worktrees.linked(worktree).git_dir / "agentsup-clone/.git"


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
            head = _commit(git, f"{tree}^{{tree}}", head)
        _make_git_dir(worktree, head, git)
        replace_file(_note(worktree), repository.read_small(pointer))
        _point(pointer, os.fsencode(f"gitdir: {git_dir_of(worktree)}\n"), git.bounds)


def end(worktree: Worktree, check_cancelled: CheckCancelled) -> None:
    note = _note(worktree)
    if note.is_file() and worktrees.holds_work(worktree):
        with bounded("give the worktree its git back", worktrees.SECONDS, check_cancelled) as bounds:
            _point(Path(worktree.path, ".git"), repository.read_small(note), bounds)
            note.unlink()


def _commit(git: Git, tree: str, parent: str) -> str:
    """With its parent's date, so that a setup and the checks after it see the same commit."""
    date = git.text("rev-list", "-1", "--format=@%ct +0000", parent).rpartition("\n")[2]
    dated = git.using(GIT_AUTHOR_DATE=date, GIT_COMMITTER_DATE=date)
    return dated.text("commit-tree", "--no-gpg-sign", "-p", parent, tree, stdin=b"The work, for its checks\n")


def _note(worktree: Worktree) -> Path:
    return worktrees.linked(worktree).git_dir / "agentsup-pointer"


def _point(pointer: Path, text: bytes, bounds: Bounds) -> None:
    worktrees.delete(pointer, bounds)
    pointer.write_bytes(text)


def _make_git_dir(worktree: Worktree, head: str, git: Git) -> None:
    """It borrows the repository's objects, and has copies of the rest."""
    linked = worktrees.linked(worktree)
    folder = git_dir_of(worktree)
    _empty(folder.parent, ".git", git.bounds)
    _empty(folder, "modules", git.bounds)  # The submodules that a setup has fetched.
    # Setups find the user's files, such as a .env, beside the common git directory.
    for file in linked.common_dir.parent.iterdir() if linked.common_dir.name == ".git" else ():
        if file != linked.common_dir:
            (folder.parent / file.name).symlink_to(file)

    standin.make(folder, linked, linked.settings(git.bounds, git.search_path), "")
    (folder / "objects/info").mkdir()
    (folder / "objects/info/alternates").write_bytes(os.fsencode(f"{linked.common_dir / 'objects'}\n"))
    without_filters = standin.git(folder, linked.root, folder / "objects", git.search_path, git.bounds)
    without_filters.run("read-tree", "--reset", "-i", head)
    without_filters.run("update-index", "-q", "--ignore-submodules", "--refresh", allow=1)

    _copy_refs(git, folder, f"refs/heads/{worktree.branch}", head)
    keys = filters.git_crypt_keys(Path(worktree.checkout), linked.git_dir)
    if keys:
        shutil.copytree(keys, folder / filters.KEYS, symlinks=True)
    _copy_config(git, folder, has_keys=bool(keys))
    (folder / "hooks").mkdir()
    for file in [linked.common_dir / "shallow", *linked.common_dir.glob("hooks/*")]:
        if file.is_file() or file.is_symlink():
            shutil.copy(file, folder / file.relative_to(linked.common_dir), follow_symlinks=False)


def _empty(folder: Path, but: str, bounds: Bounds) -> None:
    is_there = folder.is_dir() and not folder.is_symlink()
    for old in [each for each in folder.iterdir() if each.name != but] if is_there else [folder]:
        worktrees.delete(old, bounds)
    folder.mkdir(exist_ok=True)


def _copy_refs(git: Git, folder: Path, branch: str, head: str) -> None:
    packed = {}
    symbolic = {"HEAD": branch}
    for line in git.text("for-each-ref", "--format=%(refname) %(objectname) %(symref)").split("\n"):
        if line:
            name, packed[name], target = line.split(" ")
            symbolic |= {name: target} if target else {}
    lines = (f"{commit} {name}\n" for name, commit in (packed | {branch: head}).items() if name not in symbolic)
    (folder / "packed-refs").write_bytes(os.fsencode("".join(lines)))
    for name, target in symbolic.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(os.fsencode(f"ref: {target}\n"))


def _copy_config(git: Git, folder: Path, has_keys: bool) -> None:
    lines = []
    for record in git.records("config", "--local", "--includes", "--list", "-z"):
        name, has_value, value = record.partition("\n")
        if re.fullmatch(_OF_THE_LAYOUT, name) or (".git-crypt" in name and not has_keys):
            continue
        section, _, key = name.rpartition(".")
        section, has_subsection, subsection = section.partition(".")
        heading = f"{section} {filters.quoted(subsection)}" if has_subsection else section
        lines.append(f"[{heading}]\n{key} = {filters.quoted(value if has_value else 'true')}\n")
    (folder / "config").write_bytes(os.fsencode("".join(lines)))


def adopt_keys(worktree: Worktree) -> None:
    """If only the setup has unlocked git-crypt, the agent and the snapshots need its keys too."""
    keys = git_dir_of(worktree) / filters.KEYS
    git_dir = worktrees.linked(worktree).git_dir
    if keys.is_dir() and keys.resolve() == keys and not filters.git_crypt_keys(Path(worktree.checkout), git_dir):
        shutil.copytree(keys, git_dir / filters.KEYS, symlinks=True, dirs_exist_ok=True)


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
