"""Makes a worktree look like a fresh clone of its branch while the checks run, and gives it back to the agent."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, nullcontext

import trio

from ...history.records import Snapshot, Worktree
from ...workspace import WorkspaceError, as_cloned, storable, strays
from ...workspace.work import Blob
from ..context import Context
from . import restoring
from .files import bring_back_strays, give_git_back
from .worktree import T, check_cancelled, in_thread, snapshots_of_work

_MAX_NAMED = 200


@asynccontextmanager
async def as_in_a_fresh_clone(
    context: Context, originals: Mapping[str, Blob | None] = {}
) -> AsyncIterator[tuple[str, ...]]:
    """With `originals` in place of the work's files. It yields the agent's files that are set aside.

    Outside a worktree, all other files are the user's, and stay as they are.
    """
    worktree = context.history.files.worktree
    if not worktree and not originals:
        yield ()
        return
    _, now = snapshots_of_work(context)
    async with (
        _without_strays(context, now) if worktree else nullcontext(()) as left_out,
        restoring.swapped(context, now, originals) if originals else nullcontext(),
        _committed(context, worktree, now, originals) if worktree else nullcontext(),
    ):
        yield left_out


@asynccontextmanager
async def _without_strays(context: Context, now: Snapshot) -> AsyncIterator[tuple[str, ...]]:
    async def sort(how: Callable[[strays.Strays], T]) -> T:
        def work() -> T:
            with strays.of(now, context.run.path, check_cancelled) as found:
                return how(found)

        try:
            return await in_thread(work)
        except WorkspaceError as error:
            raise context.halt("commit", error.with_hint()) from None

    with trio.CancelScope(shield=True):
        set_aside = await sort(strays.Strays.set_aside)
    try:
        with restoring.hindered_by_errors(context):
            await in_thread(lambda: as_cloned.check_out(now, context.run.path, check_cancelled))
        yield tuple(map(storable, set_aside[:_MAX_NAMED]))
    finally:
        with trio.CancelScope(shield=True):
            await sort(strays.Strays.clear)
            await bring_back_strays(context)


@asynccontextmanager
async def _committed(
    context: Context, worktree: Worktree, now: Snapshot, originals: Mapping[str, Blob | None]
) -> AsyncIterator[None]:
    try:
        with restoring.hindered_by_errors(context):
            await in_thread(lambda: as_cloned.commit(worktree, now, originals, context.run.path, check_cancelled))
        yield
    finally:
        with trio.CancelScope(shield=True), restoring.hindered_by_errors(context):
            await give_git_back(context)
