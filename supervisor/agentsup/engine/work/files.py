"""A run's files: made ready before the work, and compared after it. What calls git is imported only if needed."""

from collections.abc import Sequence
from pathlib import Path

import trio

from agentsup_harnesses.parsing.cuts import some_of

from ...events import RolledBack, RollingBack
from ...history.records import Snapshot, Snapshotted
from ...job import guards_the_checks
from ...process import commands
from ...store.home import writing
from ...workspace import WorkspaceError, storable
from ..context import Context
from . import worktree
from .worktree import check_cancelled, in_thread

_AFTER_THE_END = 5  # Seconds for a last snapshot, even past a cancel or the deadline.


async def prepare(context: Context, with_strays: bool = True) -> None:
    """Before the first step that needs the files. It takes up whatever an earlier owner had begun."""
    with trio.move_on_at(context.deadline):
        try:
            if await worktree.enter(context) and context.history.files.setup:
                from . import setup

                await setup.run(context)
            if not context.history.files.saved:
                await _give_git_back(context)
                await _first_snapshot(context)
                if with_strays:
                    await bring_back_strays(context)
        except WorkspaceError as error:
            raise context.halt("workspace", error.with_hint()) from None


async def snapshot(context: Context) -> None:
    """If anything has run since the last one. A failure is a warning here; a worktree's check and commit stop at it."""
    files = context.history.files
    if not files.first or files.is_current or files.saved:
        return
    from ...workspace import changes, snapshots, swaps

    def take() -> Snapshotted:
        if swaps.is_pending(context.run.path):
            raise WorkspaceError(f"some of the agent's files are still in {swaps.folder_of(context.run.path)}")
        latest = snapshots.again(files, context.run.path, context.run.home, check_cancelled)
        return Snapshotted(
            latest, None if latest.is_partial else changes.record(latest, context.run.path, check_cancelled)
        )

    note = Snapshotted(problem="the deadline left no time for a snapshot")
    with trio.move_on_after(max(context.time_left, _AFTER_THE_END)):
        try:
            note = await in_thread(take)
        except WorkspaceError as error:
            note = Snapshotted(problem=error.with_hint())
    if note.problem:
        context.warn(f"What the run changed may not be known: {note.problem}.")
    context.note(note)


async def conclude(context: Context) -> None:
    """However the run ends."""
    with trio.move_on_after(_AFTER_THE_END, shield=True):
        await snapshot(context)


async def recover(context: Context) -> None:
    """From a kill while a check had its own files as they were."""
    if not context.history.attempts:
        return
    from ...workspace import swaps

    folder = context.run.path
    with writing(folder):
        tell_of_edits(context, await in_thread(lambda: swaps.put_back(folder, swaps.edits_of(folder))))


def tell_of_edits(context: Context, paths: Sequence[str]) -> None:
    from ...workspace import swaps

    if paths:
        context.warn(
            f"The agent's versions are back in place of these, which were edited during a check and are in "
            f"{swaps.edits_of(context.run.path)}: {storable(some_of(paths))}."
        )


async def _give_git_back(context: Context) -> None:
    """After a kill in the checks."""
    tree = context.history.files.worktree
    if tree and context.history.files.first:
        from ...workspace import as_cloned

        await in_thread(lambda: as_cloned.end(tree, check_cancelled))


async def bring_back_strays(context: Context) -> None:
    """Those that were set aside for the checks."""
    tree = context.history.files.worktree
    if tree and context.history.files.first:
        from ...workspace import strays

        with writing(context.run.path):
            await in_thread(lambda: strays.bring_back(Path(tree.path), context.run.path))


async def _first_snapshot(context: Context) -> None:
    job = context.job
    history = context.history
    files = history.files
    inherited = history.start.inherited
    if job.protect and not files.first and not files.worktree and inherited and inherited.effects:
        raise WorkspaceError("--protect needs a snapshot from before the work, and the run that has it is not here")
    # One that is taken after some of the work would hide that work.
    has_worked = any(each.worked for each in history.attempts) and not files.carried
    is_in_time = not files.lacks_work if files.worktree else not has_worked
    if files.first and files.worktree:
        await _take_over_from_version_2(context, files.first)
    elif not files.first and is_in_time and (job.changes or files.worktree):
        await _take_first_snapshot(context)
    if not files.first and not files.worktree and guards_the_checks(job):
        await _take_first_of_the_checks_files(context, is_in_time)
    if files.worktree and not files.first:
        raise WorkspaceError(f"there is no snapshot from before the work, which is in {files.worktree.path}")
    if job.protect and (not files.first or files.first.protect != tuple(job.protect)):
        raise WorkspaceError("--protect needs a snapshot from before the work, and there is none")


async def _take_first_of_the_checks_files(context: Context, is_in_time: bool) -> None:
    from ...workspace import snapshots

    run = context.run
    if not is_in_time:
        context.warn("There is no snapshot from before the work, so only later changes to the check's own files show.")
    try:
        first = await in_thread(
            lambda: snapshots.first_of_the_checks_files(Path(str(context.job.cwd)), run.path, run.home, check_cancelled)
        )
    except WorkspaceError as error:
        raise WorkspaceError(str(error), "`--unprotect .` goes without guarding them") from None
    await context.note_synced(Snapshotted(await in_thread(lambda: _with_carried_work(context, first)), is_first=True))


def _with_carried_work(context: Context, first: Snapshot) -> Snapshot:
    from ...workspace import snapshots

    files = context.history.files
    if files.worktree or not files.carried:
        return first
    return snapshots.carrying(first, files.carried, context.run.path, check_cancelled)


async def _take_over_from_version_2(context: Context, first: Snapshot) -> None:
    """Its journal did not tell the setup's files from the work."""
    from ...workspace import snapshots, strays

    folder = context.run.path
    if strays.has_note_of_setup(folder):
        return
    start = await in_thread(lambda: snapshots.without_setup(first, folder, check_cancelled))
    await context.note_synced(Snapshotted(start, is_first=True))
    context.history.files.is_current = False
    await snapshot(context)
    _, latest = worktree.snapshots_of_work(context)
    await in_thread(lambda: _note_the_setups(latest, folder, is_sure=False))


def _note_the_setups(snapshot: Snapshot, folder: Path, is_sure: bool) -> None:
    from ...workspace import strays

    with strays.of(snapshot, folder, check_cancelled) as found:
        found.note_as_setups(is_sure)


async def _take_first_snapshot(context: Context) -> None:
    from ...workspace import changes, snapshots

    job = context.job
    run = context.run
    files = context.history.files

    def take() -> Snapshotted | None:
        cwd = Path(str(job.cwd))
        first = snapshots.first(
            cwd,
            run.path,
            run.home,
            check_cancelled,
            job.protect,
            files.worktree,
            files.restores,
            guards_the_checks(job),
        )
        if not first:
            return None
        if files.setup and not files.failed_setup:
            from ...workspace import setups

            first = setups.with_edits_for_the_work(first, files.is_for_checks, run.path, check_cancelled)
        if files.worktree:
            _note_the_setups(first, run.path, is_sure=True)
        first = _with_carried_work(context, first)
        has_work = files.carried or files.restores or first.work != first.origin
        return Snapshotted(first, changes.record(first, run.path, check_cancelled) if has_work else None, is_first=True)

    try:
        note = await in_thread(take)
    except WorkspaceError as error:
        if job.protect or files.worktree:
            raise
        context.warn(f"What the run changes will not be known: {error}.")
        return
    if not note and files.worktree:
        raise WorkspaceError("git ignores the job's directory, so no work in it could go to a branch", "check --cwd")
    if note and (first := note.snapshot):
        for pathspec in await in_thread(lambda: changes.unmatched(first, run.path, check_cancelled)):
            raise WorkspaceError(f"--protect {pathspec} matches no file that git sees", "check its spelling")
        await context.note_synced(note)


async def roll_back(context: Context) -> None:
    """Runs the user's command that undoes the work, before a new session does it again."""
    assert context.policy.rollback
    await trio.lowlevel.checkpoint()
    if context.time_left <= 0:  # Then the worktree that it is meant for may not have been made.
        return
    await context.record(RollingBack())
    log = context.run.path / "rollback.txt"
    command = context.command(commands.shell(context.policy.rollback), context.policy.tool_timeout)
    finished = await context.execute(command, log)
    if finished.exit.succeeded:
        await context.record(RolledBack())
    else:
        context.warn(f"The rollback {finished.how}; its output is in {log}.")
