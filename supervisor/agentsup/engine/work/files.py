"""A run's files: made ready before the work, and compared after it. What calls git is imported only if needed."""

import os
from pathlib import Path

import trio

from ...events import RolledBack, RollingBack
from ...history.records import Snapshot, Snapshotted
from ...process import commands
from ...workspace import WorkspaceError
from ..context import Context
from ..machine import other_directory
from . import worktree
from .worktree import check_cancelled, in_thread

_AFTER_THE_END = 5  # Seconds for a last snapshot, even past a cancel or the deadline.


async def prepare(context: Context) -> None:
    """Before the first step that needs the files. It takes up whatever an earlier owner had begun."""
    elsewhere = other_directory(context.job)
    if elsewhere and context.job.verify:
        context.warn(f"The CLI works in {elsewhere}, but the checks run in {context.job.cwd}.")
    with trio.move_on_at(context.deadline):
        try:
            await worktree.enter(context)
            await _first_snapshot(context)
        except WorkspaceError as error:
            raise context.halt("workspace", f"{error}; {error.hint}" if error.hint else str(error)) from None


async def snapshot(context: Context) -> None:
    """If anything has run since the last one. A failure is only a warning."""
    files = context.history.files
    first = files.first
    if not first or files.is_current:
        return
    from ...workspace import changes, snapshots

    def take() -> Snapshotted:
        latest = snapshots.again(first, context.run.path, context.run.home, check_cancelled)
        return Snapshotted(latest, changes.record(first, latest, context.run.path, check_cancelled))

    note = Snapshotted()
    problem = "the deadline left no time for a snapshot"
    with trio.move_on_after(max(context.time_left, _AFTER_THE_END)):
        try:
            note = await in_thread(take)
        except WorkspaceError as error:
            problem = str(error)
    if not note.snapshot:
        context.warn(f"What the run changed may not be known: {problem}.")
    context.note(note)


async def conclude(context: Context) -> None:
    """However the run ends."""
    with trio.move_on_after(_AFTER_THE_END, shield=True):
        await snapshot(context)
    await worktree.save(context)


async def protected(context: Context, latest: Snapshot) -> set[str]:
    """The protected paths that differ from the run's first snapshot, relative to the job's directory."""
    from ...workspace import changes

    first = context.history.files.first
    assert first
    return set(await in_thread(lambda: changes.protected(first, latest, context.run.path, check_cancelled)))


def added(context: Context) -> set[str]:
    """Relative to the job's directory."""
    files = context.history.files
    if not files.first or not files.changes:
        return set()
    paths = [file.path for file in files.changes.files if file.status == "added"]
    return {os.path.relpath(f"/{path}", f"/{files.first.directory}") for path in paths}


async def _first_snapshot(context: Context) -> None:
    job = context.job
    history = context.history
    inherited = history.start.inherited
    if job.protect and not history.files.first and not history.files.worktree and inherited and inherited.effects:
        raise WorkspaceError("--protect needs a snapshot from before the work, and the run that has it is not here")
    is_wanted = job.changes or history.files.worktree
    # A baseline that is taken after some of the work would hide that work.
    if is_wanted and not history.files.first and not any(each.worked for each in history.attempts):
        await _take_first_snapshot(context)
    first = history.files.first
    if job.protect and (not first or first.protect != tuple(job.protect)):
        raise WorkspaceError("--protect needs a snapshot from before the work, and there is none")


async def _take_first_snapshot(context: Context) -> None:
    from ...workspace import changes, snapshots

    job = context.job
    run = context.run
    cwd = Path(str(job.cwd))
    try:
        first = await in_thread(lambda: snapshots.first(cwd, run.path, run.home, check_cancelled, job.protect))
    except WorkspaceError as error:
        if job.protect:
            raise
        context.warn(f"What the run changes will not be known: {error}.")
        return
    if not first and context.history.files.worktree:
        raise WorkspaceError("git ignores the job's directory, so no work in it could go to a branch", "check --cwd")
    if first:
        await context.note_synced(Snapshotted(first))
        for pathspec in await in_thread(lambda: changes.unmatched(first, run.path, check_cancelled)):
            context.warn(f"--protect {pathspec} matches no file that is watched, so it guards only against new ones.")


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
