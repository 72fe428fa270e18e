"""Puts a run's work on its branch. The commit is made from the snapshot's tree, never from the files again.

The agent's own commits stay below it, wherever it left HEAD, as long as they hold nothing that the diff hides. If one
has a file of the setup's, say, they all give way to a single commit, which keeps their messages.
"""

import shutil
import tempfile
from pathlib import Path

from msgspec.structs import replace

from ..history.records import SavedWork, Snapshot, Worktree
from ..process.sandbox import is_below
from . import WorkspaceError, filters, merges, snapshots, work, worktrees
from .git import CheckCancelled, Git


def commit(
    worktree: Worktree,
    first: Snapshot,
    latest: Snapshot,
    run_folder: Path,
    message: str,
    check_cancelled: CheckCancelled,
    branch: str | None = None,
    whole: bool = True,
) -> SavedWork:
    """Onto the worktree's own branch, unless another is named. If it need not be `whole`, nested work is left out."""
    branch = branch or worktree.branch
    with (
        snapshots.reading("commit the work", first, run_folder, check_cancelled) as store,
        worktrees.owning(worktree, store.bounds) as git,
    ):
        changed = work.differences(store, latest.origin, latest.work)
        for path in (*first.nested, *latest.nested):
            if whole and any(is_below(each, [path]) for each in changed):
                problem = f"{path!r} is a repository of its own, whose changes the branch cannot hold"
                raise WorkspaceError(problem, f"the work is in {worktree.path}: undo those, or delete that .git")
        tree = _copied_to_repository(store, git, worktree, latest, run_folder)

        tip = git.resolve(f"refs/heads/{branch}")
        if worktree.follows and tip and not merges.has(git, worktree.start, tip):
            if git.resolve(f"{tip}^{{tree}}") == tree:  # An earlier try has got this far.
                return SavedWork(branch, tip)
            if branch == worktree.branch:
                problem = f"the branch {branch} has got commits that the work lacks"
                raise WorkspaceError(problem, f"move those elsewhere, and reset it to {worktree.start[:12]}")
        parents = _tips(worktree, git)
        if worktree.merged:  # In place of the merge that has the markers.
            parents = list(worktree.merged)
        elif not _hides_nothing(parents, worktree, first, set(changed), git, store):
            earlier = git.text("rev-list", "--reverse", "--format=%B", *parents, f"^{worktree.start}")
            message += "\n\nIn place of the agent's own commits:\n\n" + earlier
            parents = [worktree.start]
        made = parents[0]
        if len(parents) > 1 or git.resolve(f"{made}^{{tree}}") != tree:
            flags = [word for parent in parents for word in ("-p", parent)]
            text = message.replace("\0", "").encode(errors="replace") + b"\n"
            made = git.using("core.fsync=loose-object").text("commit-tree", "--no-gpg-sign", *flags, tree, stdin=text)
        if made == worktree.start and branch != worktree.branch:
            return SavedWork()
        worktrees.set_branch(worktree, git, branch, made, may_move_files=whole)
        return SavedWork() if made == worktree.base else SavedWork(branch, made)


def tree_to_restore(worktree: Worktree, latest: Snapshot, run_folder: Path, check_cancelled: CheckCancelled) -> str:
    """The work, as a tree that the repository has."""
    with (
        snapshots.reading("restore the work", latest, run_folder, check_cancelled) as store,
        worktrees.owning(worktree, store.bounds) as git,
    ):
        return _copied_to_repository(store, git, worktree, latest, run_folder)


def _copied_to_repository(store: Git, git: Git, worktree: Worktree, latest: Snapshot, run_folder: Path) -> str:
    changed = work.differences(store, latest.origin, latest.work)
    entries = {path: each.after for path, each in changed.items() if not is_below(path, latest.nested)}
    tree = work.edited(store, latest.base or worktree.start, entries)
    new = [each.after for each in work.differences(store, worktree.start, tree, "-t").values()]
    ids = [tree, *(blob.id for blob in new if blob and not work.is_submodule(blob))]
    with tempfile.TemporaryFile(dir=run_folder) as pack:
        packing = replace(store, max_output=2 * snapshots.WORKTREE_MAX_BYTES)
        packing.write(pack, "pack-objects", "--quiet", "--window=0", "--stdout", stdin="\n".join([*ids, ""]).encode())
        git.using("core.fsync=loose-object").run("unpack-objects", "-q", stdin=pack)
    if snapshots.lfs_objects(run_folder).is_dir():
        place = git.text("config", "--get", "lfs.storage", allow=1) or "lfs"
        _copy_lfs_objects(snapshots.lfs_objects(run_folder), Path(worktree.common_dir, place, "objects"))
    return tree


def _copy_lfs_objects(source: Path, target: Path) -> None:
    for file in source.glob("*/*/*"):
        copy = target / file.relative_to(source)
        if not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, copy.with_suffix(".new"))
            copy.with_suffix(".new").replace(copy)


def _tips(worktree: Worktree, git: Git) -> list[str]:
    """The commits that the agent left, none of which is an ancestor of another."""
    on_branch = None if worktree.follows else git.resolve(f"refs/heads/{worktree.branch}")
    tips = [worktrees.head_of(worktree, git), on_branch, worktree.start, worktrees.head_of(worktree, git, "MERGE_HEAD")]
    known = [tip for tip in dict.fromkeys(tips) if tip]
    independent = git.text("merge-base", "--independent", *known).split() if len(known) > 1 else known
    return [tip for tip in known if tip in independent]


def _hides_nothing(tips: list[str], worktree: Worktree, first: Snapshot, shown: set[str], git: Git, store: Git) -> bool:
    """Whether the agent's commits touch only files of the diff, which neither the setup nor a filter has a hand in."""
    if tips == [worktree.start]:
        return True
    commits = git.run("rev-list", *tips, f"^{worktree.start}")
    listing = ("diff-tree", "--stdin", "-r", "-m", "--root", "-z", "--name-only", "--no-commit-id", "--no-renames")
    touched = set(store.records(*listing, stdin=commits))
    store.run("read-tree", first.tree)
    by_setup = work.differences(store, first.work, first.tree)
    return touched <= shown and touched.isdisjoint(by_setup) and not filters.filtered(store, list(touched), "--cached")
