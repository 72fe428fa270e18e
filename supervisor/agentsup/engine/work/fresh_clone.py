"""Makes a worktree look like a fresh clone of its branch while the checks run, and gives it back to the agent."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path

import trio
from msgspec.structs import replace

from ...history.records import Snapshot, Worktree
from ...process.commands import Finished
from ...workspace import WorkspaceError, as_cloned, commits, setups, snapshots, storable, strays
from ...workspace.work import Blob, edited
from ..context import Context
from . import confined, restoring
from .files import bring_back_strays
from .worktree import T, as_a_clone, check_cancelled, in_a_trial, in_thread, snapshots_of_work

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
async def with_originals(
    context: Context, originals: Mapping[str, Blob | None], log: Path
) -> AsyncIterator[tuple[Context, Finished | None]]:
    """Where to run the checks with their own files as they were, and how the setup has failed there, if it has.

    A setup may have built the agent's versions into its output, as a compiler does with tests. Then it runs anew.
    """
    files = context.history.files
    worktree = files.worktree
    folder = context.run.path
    _, now = snapshots_of_work(context)
    with restoring.hindered_by_errors(context):
        if worktree and files.setup:
            then = await in_thread(lambda: _edited(now, originals, folder))
            if await in_thread(lambda: setups.must_run_again(worktree, now.work, then, folder, check_cancelled)):
                tree = await in_thread(lambda: commits.tree_to_restore(worktree, then, folder, check_cancelled))
                async with in_a_trial(context, tree) as trial:
                    finished = await confined.run(trial, files.setup, context.policy.tool_timeout, log)
                    yield trial, None if finished.exit.succeeded else finished
                return
    async with as_in_a_fresh_clone(context, originals):
        yield context, None


def _edited(now: Snapshot, entries: Mapping[str, Blob | None], folder: Path) -> Snapshot:
    if not entries:
        return now
    with snapshots.reading("put the check's own files in place", now, folder, check_cancelled) as git:
        return replace(now, work=edited(git, now.work, entries))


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
    folder = context.run.path
    with restoring.hindered_by_errors(context):
        shown = await in_thread(lambda: _edited(now, originals, folder))
        tree = await in_thread(lambda: commits.tree_to_restore(worktree, shown, folder, check_cancelled))
        async with as_a_clone(worktree, tree):
            yield
