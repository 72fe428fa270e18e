"""While the checks run, git sees a worktree as it would see a fresh clone of its branch.

A check may ask git which files there are, or whether a generator has changed any. It would miss a new file that the
agent has not added, and take each of its edits for the generator's. So the work is committed for that time, on no
branch. The agent's own HEAD and index wait in the worktree's git directory, and `put_back` can always be called.
"""

import filecmp
import os
import shutil
import stat
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from ..history.records import Snapshot, Worktree
from ..process.sandbox import is_below
from ..store.home import replace_file
from . import commits, filters, repository, snapshots, work, worktrees
from .git import CheckCancelled, Git, bounded, nul_separated

_AGENTS_HEAD = "agentsup-HEAD"
_AGENTS_INDEX = "agentsup-index"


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


def commit(
    worktree: Worktree,
    now: Snapshot,
    swapped: Mapping[str, work.Blob | None],
    run_folder: Path,
    check_cancelled: CheckCancelled,
) -> None:
    """`swapped` are the files that stand in for the work's."""
    linked = worktrees.linked(worktree)
    if not (linked.git_dir / "HEAD").is_file():
        return
    with (
        snapshots.reading("show the work to git", now, run_folder, check_cancelled) as store,
        worktrees.owning(worktree, store.bounds) as git,
    ):
        shown = replace(now, work=work.edited(store, now.work, swapped))
        tree = commits.copied_to_repository(store, git, worktree, shown, run_folder)
        head = worktree.start
        if git.resolve(f"{head}^{{tree}}") != tree:
            head = git.text("commit-tree", "--no-gpg-sign", "-p", head, tree, stdin=b"The work, for its checks\n")
        index = Path(store.environment["GIT_INDEX_FILE"])
        shutil.copy2(store.git_dir / "index", index)  # It knows the files that have not changed.
        store.run("read-tree", "-m", "-i", tree)
        among_the_files = replace(store, cwd=linked.root).using(GIT_WORK_TREE=linked.root)
        among_the_files.run("update-index", "-q", "--ignore-submodules", "--refresh", allow=1)

        refs = linked.git_for_refs(store.bounds)
        agents_head = refs.text("symbolic-ref", "--quiet", "HEAD", allow=1) or refs.text("rev-parse", "HEAD")
        replace_file(linked.git_dir / _AGENTS_HEAD, os.fsencode(agents_head))
        if os.path.lexists(linked.git_dir / "index"):
            os.replace(linked.git_dir / "index", linked.git_dir / _AGENTS_INDEX)
        shutil.copy2(index, linked.git_dir / "index")
        _set_head(refs, head)


def put_back(worktree: Worktree, check_cancelled: CheckCancelled) -> None:
    linked = worktrees.linked(worktree)
    note = linked.git_dir / _AGENTS_HEAD
    if not note.is_file():
        return
    with bounded("put the agent's HEAD back", worktrees.SECONDS, check_cancelled) as bounds:
        head = os.fsdecode(repository.read_small(note))
        _set_head(linked.git_for_refs(bounds), head)
        if os.path.lexists(linked.git_dir / _AGENTS_INDEX):
            os.replace(linked.git_dir / _AGENTS_INDEX, linked.git_dir / "index")
        note.unlink()


def _set_head(git: Git, head: str) -> None:
    (git.git_dir / "HEAD.lock").unlink(missing_ok=True)  # Nothing else is running, so a killed git has left it.
    command = ("symbolic-ref",) if head.startswith("refs/") else ("update-ref", "--no-deref")
    git.run(*command, "--", "HEAD", head)
