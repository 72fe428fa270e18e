"""Files as they were before the work: put in place while a check runs, or for good when the agent asks."""

import math
import os
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import trio

from agentsup_harnesses.calls import clip

from ...history.records import Snapshot
from ...prompts import RESTORE
from ...store.home import StoreError
from ...workspace import WorkspaceError, changes, check_files, repository, swaps, work
from ...workspace.git import bounded
from ...workspace.snapshots import reading
from ..context import Context
from .files import snapshot, tell_of_edits
from .worktree import check_cancelled, in_thread, snapshots_of_work

_MAX_SHOWN = 50


@contextmanager
def hindered_by_errors(context: Context) -> Iterator[None]:
    """Our own trouble is never sent for repair."""
    try:
        yield
    except (WorkspaceError, StoreError) as error:
        raise context.halt("check_hindered", error.with_hint()) from None


async def originals(context: Context) -> tuple[Snapshot, check_files.Originals]:
    _, now = snapshots_of_work(context, "check_hindered")
    job = context.job

    def find() -> check_files.Originals:
        with reading("find the check's own files", now, context.run.path, check_cancelled) as git:
            return check_files.originals(git, now, job.verify, job.unprotect, is_shared=not job.worktree)

    with hindered_by_errors(context):
        return now, check_files.Originals([], {}) if now.work == now.origin else await in_thread(find)


@asynccontextmanager
async def swapped(context: Context, now: Snapshot, entries: Mapping[str, work.Blob | None]) -> AsyncIterator[None]:
    folder = context.run.path

    def swap() -> None:
        with reading("put the check's own files in place", now, folder, check_cancelled) as git:
            swaps.swap(git, Path(now.root), now.work, entries, folder)

    def put_back() -> list[str]:
        with bounded("put the agent's files back", math.inf, check_cancelled):
            return swaps.put_back(folder, None if context.history.files.worktree else swaps.edits_of(folder))

    try:
        with hindered_by_errors(context):
            await in_thread(swap)
        yield
    finally:
        with trio.CancelScope(shield=True), hindered_by_errors(context):
            tell_of_edits(context, await in_thread(put_back))


async def on_request(context: Context) -> None:
    """An agent with no shell can neither check a file out nor delete one. It can write a word into it."""
    files = context.history.files
    first, now = files.first, files.now
    named = {path for check in context.history.checks if not check.passed for path in check.paths}
    if not named or not first or not now:
        return
    paths = [os.path.normpath(f"{now.directory}/{path}") for path in named]

    def restore() -> bool:
        asked = [path for path in paths if repository.read_small(Path(now.root, path)).strip() == RESTORE.encode()]
        if not asked:
            return False
        with reading("restore files", now, context.run.path, check_cancelled) as git:
            changed = work.differences(git, check_files.as_it_was(git, first), now.tree)
            entries = check_files.with_room_for(
                {path: changed[path].before for path in asked if path in changed}, changed
            )
            swaps.swap(git, Path(now.root), now.work, entries, context.run.path)
            swaps.keep(context.run.path)
        return True

    with hindered_by_errors(context):
        if await in_thread(restore):
            files.is_current = False
            await snapshot(context)


async def patch_of(context: Context, paths: Sequence[str]) -> str:
    if not paths:
        return ""
    _, now = snapshots_of_work(context, "check_hindered")

    def read() -> str:
        with reading("list the changes", now, context.run.path, check_cancelled) as git:
            return clip(context.redact(changes.patch_of(git, now, paths[:_MAX_SHOWN])))

    with hindered_by_errors(context):
        return await in_thread(read)
