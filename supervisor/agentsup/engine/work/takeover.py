"""A follow-up takes over the files of the run before it, so that its checks and its diff are of the whole work.

A worktree that holds unfinished work is taken as it stands. One whose work is on its branch is made anew from that.
In the user's own checkout, the earlier work is carried into a new first snapshot, since the user may have been at work
too.
"""

import shutil
from pathlib import Path

from msgspec.structs import replace

from ...events import Earlier
from ...history.files import Files
from ...history.records import TakenOver, Worktree
from ...store import fingerprints, landed
from ...store.home import writing
from ...store.runs import Run, by_id
from ...workspace import WorkspaceError, merges, snapshots, strays, swaps, worktrees
from ..context import Context
from .worktree import check_cancelled, in_thread


async def take_over(context: Context, follows: Earlier) -> None:
    run = context.run
    earlier = by_id(run.home, follows.run_id)
    later = earlier.follow_up()
    has_the_files = context.history.files.has_taken_over
    if has_the_files and (not earlier.begun() or (later and later.id == run.id)):
        return
    try:
        if (later and later.begun()) or not earlier.begun():
            raise WorkspaceError(f"run {earlier.id} is gone, or has another follow-up", "give the message anew")
        with writing(run.path), earlier.held() as is_ours:
            if not is_ours:
                raise WorkspaceError(f"run {earlier.id} is in use", "try again shortly")
            if not has_the_files:
                await context.note_synced(await in_thread(lambda: _files_of(earlier, context, follows)))
            await in_thread(lambda: earlier.hand_over_to(run))
    except WorkspaceError as error:
        raise context.halt("workspace", error.with_hint()) from None


def _files_of(earlier: Run, context: Context, follows: Earlier) -> TakenOver:
    folder = context.run.path
    files = Files(earlier.records())
    if not earlier.result():
        earlier.end_leftovers()
    swaps.put_back(earlier.path, saves_edits_in=swaps.edits_of(earlier.path))
    fingerprints.keep(folder, (), inherited=fingerprints.of_run(earlier.path))
    worktree = files.worktree
    if worktree and files.saved:
        if worktrees.holds_work(worktree) and not files.is_cleared_away:
            raise WorkspaceError(f"run {earlier.id} has yet to clear its worktree away", "`agentsup resume` it first")
        return TakenOver(worktree=_reopened(worktree, earlier, follows), setup=context.job.setup or files.setup)
    if not worktree and files.first and files.lacks_work:
        files.latest = snapshots.again(files, earlier.path, earlier.home, check_cancelled)
    if files.latest:
        _copy_snapshots(earlier.path, folder)
    if not worktree:
        return TakenOver(carried=files.latest or files.carried)
    stays = worktrees.holds_work(worktree) and files.first  # Otherwise it gets fresh files.
    strays.bring_back(Path(worktree.path) if stays else strays.kept_folder(folder), earlier.path)
    return TakenOver(**{name: getattr(files, name) for name in TakenOver.__struct_fields__})


def _reopened(worktree: Worktree, earlier: Run, follows: Earlier) -> Worktree:
    landing = landed.of_run(earlier)
    worktree = worktrees.plan_follow_up(worktree, landing.onto if landing and landing.commit else None, check_cancelled)
    if not follows.merges or not worktree.follows:
        return worktree
    parents = (worktree.follows, follows.merges)
    with merges.in_repository(Path(worktree.checkout), check_cancelled) as merger:
        merge = merger.merge(*parents, "A merge that has yet to be mended")
    return replace(worktree, base=follows.merges, follows=merge.commit, merged=parents, conflicts=merge.conflicts)


def _copy_snapshots(source: Path, target: Path) -> None:
    shutil.rmtree(snapshots.store_of(target), ignore_errors=True)
    shutil.copytree(snapshots.store_of(source), snapshots.store_of(target), symlinks=True)
