"""A run's worktree, from its plan to its branch. What calls git is imported only if it is needed."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

import trio
from msgspec.structs import replace

from agentsup_harnesses.parsing.cuts import some_of

from ...history.records import Committed, Snapshot, Worktree, WorktreePlanned, WorktreeSaved
from ...history.run import History
from ...job import harness_of
from ...prompts.commits import commit_message
from ...result import Obstacle
from ...store import sessions
from ...store.home import StoreError
from ...workspace import WorkspaceError, storable
from ..context import Context

T = TypeVar("T")
_MAX_NAMED = 1000  # Of the files that are kept.
_gits: trio.lowlevel.RunVar[trio.CapacityLimiter] = trio.lowlevel.RunVar("agentsup.gits")
check_cancelled = trio.from_thread.check_cancelled  # For git's thread to call now and then.


async def in_thread(work: Callable[[], T]) -> T:
    """For calls of git, which block. They have a limit of their own, so that a large batch's hold up no journal."""
    limiter = _gits.get(trio.CapacityLimiter(16))
    _gits.set(limiter)
    return await trio.to_thread.run_sync(work, limiter=limiter)


async def enter(context: Context) -> bool:
    """If the job has one, or its session had. It takes up whatever an earlier owner had begun.

    Returns whether the files are fresh, and so need the setup.
    """
    files = context.history.files
    if not files.worktree and not context.history.attempts:
        await _plan(context)
    worktree = files.worktree
    if not worktree and context.job.worktree:
        problem = f"the run began in {context.job.cwd}, and cannot move to a worktree"
        raise WorkspaceError(problem, "go on there with --no-worktree, or give the job a new id")
    if not worktree:
        return False
    from ...workspace import worktrees

    if not context.sessions.take(sessions.claim_on(worktree)):
        raise WorkspaceError(f"another run is working in {worktree.path}")
    if files.saved:
        return False
    is_there = worktrees.holds_work(worktree)
    if not is_there and (files.first or files.is_set_up):
        await _plan_anew(context, worktree)
    if is_there and (files.is_set_up or not files.setup):  # A setup that was cut short starts from clean files.
        return False
    create = partial(worktrees.create, worktree, check_cancelled, files.restores, keeps_git=files.is_for_checks)
    for warning in await in_thread(create):
        context.warn(f"{warning[0].upper()}{warning[1:]}.")
    return True


async def _plan(context: Context) -> None:
    job = context.job
    run = context.run
    earlier = sessions.find(run.home, harness_of(job), job.resume) if job.resume and not context.in_place else None
    if not earlier and not job.worktree:
        if job.setup:
            raise WorkspaceError("--setup prepares a worktree, and that session has none", "pass --no-setup")
        return
    from ...workspace import bases, worktrees

    if earlier and worktrees.holds_work(earlier.worktree):
        problem = f"an earlier run of that session has left its work in {earlier.worktree.path}"
        raise WorkspaceError(problem, "go on with that run, by `agentsup resume`")

    def plan() -> tuple[Worktree, list[str]]:
        if earlier:
            return worktrees.plan_follow_up(earlier.worktree, None, check_cancelled), []
        cwd = Path(str(job.cwd))
        planned = worktrees.plan(cwd, run.home, run.id, context.label, job.base, check_cancelled)
        left = bases.uncommitted(cwd, run.home, check_cancelled)
        return planned, [*left.changed, *left.untracked]

    worktree, left_behind = await in_thread(plan)
    await context.note_synced(WorktreePlanned(worktree, job.setup or (earlier.setup if earlier else None)))
    if left_behind:
        context.warn(
            f"The worktree lacks the uncommitted work in {worktree.checkout}: {storable(some_of(left_behind))}."
        )


async def _plan_anew(context: Context, worktree: Worktree) -> None:
    """For one that someone has deleted, or whose finished work is to be checked again."""
    from ...workspace import commits

    files = context.history.files
    latest = files.latest
    restores = files.restores
    is_reopened = bool(files.carried)
    if files.first and latest:
        restores = await in_thread(lambda: commits.tree_to_restore(worktree, latest, context.run.path, check_cancelled))
    rest = "; what the agent did after that is done again" if files.lacks_work else ""
    await context.note_synced(WorktreePlanned(worktree, files.setup, restores))
    if context.history.attempts and not is_reopened:
        context.warn(f"The worktree is gone, and is made anew with the work of its latest snapshot{rest}.")


@asynccontextmanager
async def as_a_clone(worktree: Worktree, tree: str) -> AsyncIterator[None]:
    """Git has the tree committed meanwhile, in a directory that a confined command may write to."""
    from ...workspace import as_cloned

    try:
        await in_thread(lambda: as_cloned.begin(worktree, tree, check_cancelled))
        yield
    finally:
        with trio.CancelScope(shield=True):
            await in_thread(lambda: as_cloned.end(worktree, check_cancelled))


@asynccontextmanager
async def in_a_trial(context: Context, tree: str) -> AsyncIterator[Context]:
    """For commands that run on fresh files of some other tree, beside the agent's own."""
    from ...workspace import worktrees

    assert context.history.files.worktree
    history = History()
    trial = history.files.worktree = worktrees.trial_of(context.history.files.worktree)
    try:
        await in_thread(lambda: worktrees.create(trial, check_cancelled, tree))
        async with as_a_clone(trial, tree):
            yield replace(context, history=history)
    finally:
        with trio.CancelScope(shield=True):
            await in_thread(lambda: worktrees.remove(trial, check_cancelled))


async def commit(context: Context) -> None:
    """Once it has begun, a cancel waits for it."""
    from ...workspace import commits

    files = context.history.files
    worktree = files.worktree
    assert worktree
    message = await trio.to_thread.run_sync(_commit_message, context, worktree)
    with trio.CancelScope(shield=True):
        if not files.saved:
            first, latest = snapshots_of_work(context)
            try:
                await trio.to_thread.run_sync(context.run.journal.sync)
                saved = await in_thread(
                    lambda: commits.commit(worktree, first, latest, context.run.path, message, check_cancelled)
                )
                await context.note_synced(Committed(saved))
            except (WorkspaceError, StoreError) as error:
                raise context.halt("commit", error.with_hint()) from None
        await _clear_away(context, worktree)


def snapshots_of_work(context: Context, obstacle: Obstacle = "commit") -> tuple[Snapshot, Snapshot]:
    """The first, and one of the files as they are. Without them, there is no work to check or to commit."""
    files = context.history.files
    if not files.first or not files.now:
        raise context.halt(obstacle, files.problem or "there is no snapshot of the work")
    return files.first, files.now


async def _clear_away(context: Context, worktree: Worktree) -> None:
    from ...workspace import strays, worktrees

    files = context.history.files
    folder = context.run.path
    assert files.saved

    def clear_away() -> None:
        if files.latest and worktrees.holds_work(worktree):
            with strays.of(files.latest, folder, check_cancelled) as found:
                found.keep()
        worktrees.remove(worktree, check_cancelled)
        strays.forget_setup(folder)

    try:
        await in_thread(clear_away)
    except WorkspaceError as error:
        context.warn(f"The branch has the work, but {worktree.path} is still there: {error}.")
    kept = tuple(map(storable, (await in_thread(lambda: strays.kept(folder)))[:_MAX_NAMED]))
    kept_in = str(strays.kept_folder(folder)) if kept else None
    context.note(WorktreeSaved(replace(files.saved, kept=kept, kept_in=kept_in)))


def _commit_message(context: Context, worktree: Worktree) -> str:
    """A follow-up's message is a subject only if the task has its commit already."""
    follows = context.history.start.follows
    task = follows.conversation[0].prompt if follows and not worktree.follows else context.job.prompt
    return commit_message(task, context.history.text, context.run.id, context.redact)
