"""A run's snapshots and its worktree. The git calls block, so they run on threads, and are imported only if needed."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import trio

from agentsup_harnesses.cuts import start_of
from agentsup_harnesses.failures import FailureClass, failure

from ..process import commands
from ..recovery.quoting import ends
from ..recovery.records import Snapshot, Snapshotted, Worktree, WorktreePlanned, WorktreeSaved, WorktreeSetUp
from ..recovery.steps import Finish
from ..store import follow_ups
from ..store.home import writing
from ..workspace.errors import WorkspaceError
from .context import Context, Halt

T = TypeVar("T")
_AFTER_THE_END = 5  # Seconds for a last snapshot, even past a cancel or the deadline.
_cancelled = trio.from_thread.check_cancelled
_gits: trio.lowlevel.RunVar[trio.CapacityLimiter] = trio.lowlevel.RunVar("agentsup.gits")


async def prepare(context: Context) -> None:
    """Before the first step that needs the files. It takes up whatever an earlier owner had begun."""
    with trio.move_on_at(context.deadline):
        try:
            await _open_worktree(context)
            await _first_snapshot(context)
        except WorkspaceError as error:
            raise _halt(context, "workspace", f"{error}; {error.hint}" if error.hint else str(error)) from None


async def snapshot(context: Context) -> None:
    """If anything has run since the last one. A failure is only a warning."""
    files = context.history.files
    first = files.first
    if not first or files.is_current:
        return
    from ..workspace import changes, snapshots

    def take() -> Snapshotted:
        latest = snapshots.again(first, context.run.path, context.run.home, _cancelled)
        return Snapshotted(latest, changes.record(first, latest, context.run.path, _cancelled))

    note = Snapshotted()
    problem = "the deadline left no time for a snapshot"
    with trio.move_on_after(max(context.time_left, _AFTER_THE_END)):
        try:
            note = await _in_thread(take)
        except WorkspaceError as error:
            problem = str(error)
    if not note.snapshot:
        context.warn(f"What the run changed may not be known: {problem}.")
    context.note(note)


async def conclude(context: Context) -> None:
    """However the run ends. After a success, the worktree's work goes onto its branch."""
    history = context.history
    with trio.move_on_after(_AFTER_THE_END, shield=True):
        await snapshot(context)
    worktree = history.files.worktree
    if not worktree or not history.succeeded or history.files.saved:
        return
    from ..workspace import worktrees

    message = commit_message(context.redact(start_of(context.job.prompt, 2000)), context.run.id)
    with trio.CancelScope(shield=True):
        try:
            await trio.to_thread.run_sync(context.run.journal.sync)  # The success, before the files go.
            saved = await _in_thread(lambda: worktrees.finish(worktree, message, _cancelled))
        except WorkspaceError as error:
            context.warn(f"The work is not committed, and is still in {worktree.path}: {error}.")
            return
    if saved.warning:
        context.warn(_sentence(saved.warning))
    context.note(WorktreeSaved(saved))


def commit_message(task: str, run_id: str) -> str:
    subject = " ".join(task.strip().partition("\n")[0].split())
    if len(subject) > 72:
        subject = subject[:71] + "…"
    return f"{subject}\n\nThe work of agentsup run {run_id}."


async def protected(context: Context, latest: Snapshot) -> set[str]:
    """The protected paths that differ from the run's first snapshot, relative to the job's directory."""
    from ..workspace import changes

    first = context.history.files.first
    assert first
    return set(await _in_thread(lambda: changes.protected(first, latest, context.run.path, _cancelled)))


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
    # A baseline that is taken after some of the work would hide that work.
    if job.changes and not history.files.first and not any(each.worked for each in history.tries):
        from ..workspace import snapshots

        run = context.run
        cwd = Path(str(job.cwd))
        try:
            first = await _in_thread(lambda: snapshots.first(cwd, run.path, run.home, _cancelled, job.protect))
        except WorkspaceError as error:
            if job.protect:
                raise
            context.warn(f"What the run changes will not be known: {error}.")
            return
        if first:
            await context.keep(Snapshotted(first))
            await protected(context, first)  # It refuses a pathspec that git does not take.
    first = history.files.first
    if job.protect and (not first or first.protect != tuple(job.protect)):
        raise WorkspaceError("--protect needs a snapshot from before the work, and there is none")


async def _open_worktree(context: Context) -> None:
    files = context.history.files
    if not files.worktree and not context.history.tries:
        await _plan_worktree(context)
    worktree = files.worktree
    if not worktree and context.job.worktree:
        problem = f"the run began in {context.job.cwd}, and cannot move to a worktree"
        raise WorkspaceError(problem, "go on there with --no-worktree, or give the job a new id")
    if not worktree:
        return
    from ..workspace import worktrees

    if not context.sessions.take(follow_ups.claim_on(worktree)):
        raise WorkspaceError(f"another run is working in {worktree.path}")
    was_there = os.path.isdir(worktree.path)  # If it is made anew, its ignored files are gone.
    for warning in await _in_thread(lambda: worktrees.create(worktree, _cancelled)):
        context.warn(_sentence(warning))
    if files.setup and not (files.is_set_up and was_there):
        await _set_up(context, files.setup)


async def _plan_worktree(context: Context) -> None:
    job = context.job
    run = context.run
    earlier = follow_ups.find(run.home, job.harness, job.resume) if job.resume and job.changes else None
    if not earlier and not job.worktree:
        if job.setup:
            context.warn("The setup was not run, since that session has no worktree.")
        return
    from ..workspace import worktrees

    def plan() -> tuple[Worktree, bool]:
        if earlier:
            return worktrees.plan_follow_up(earlier.worktree, _cancelled), False
        cwd = Path(str(job.cwd))
        planned = worktrees.plan(cwd, run.home, run.id, context.label, _cancelled)
        return planned, worktrees.has_uncommitted_work(cwd, run.home, _cancelled)

    worktree, leaves_work_behind = await _in_thread(plan)
    await context.keep(WorktreePlanned(worktree, job.setup or (earlier.setup if earlier else None)))
    if leaves_work_behind:
        context.warn(f"The worktree starts at HEAD, without the uncommitted work in {worktree.checkout}.")


async def _set_up(context: Context, command: str) -> None:
    folder = context.run.make_folder(context.run.path)
    orders = context.orders(commands.shell(f"exec >&2\n{command}"), context.policy.tool_timeout)
    with writing(folder):
        done = await commands.capture(orders, scratch=folder)
        (folder / "setup.txt").write_text(done.stderr, "utf-8")
    if not done.exit.succeeded:
        redacted = await trio.to_thread.run_sync(context.redact, done.stderr)  # Whole, since a cut can hide a secret.
        output = " ".join(ends(redacted[-4000:], 600).split()) or "nothing"
        context.warn(f"The setup printed: {output}")
        raise _halt(context, "setup", f"the setup {commands.describe(done.exit)}; see {folder / 'setup.txt'}")
    await context.keep(WorktreeSetUp())


def _halt(context: Context, what: str, reason: str) -> Halt:
    return Halt(Finish(reason, failure(FailureClass.LAUNCH_FAILURE, f"{context.job.harness}/launch/{what}")))


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."


async def _in_thread(work: Callable[[], T]) -> T:
    """They have a limit of their own, so that a large batch's git calls hold up no journal."""
    limiter = _gits.get(trio.CapacityLimiter(16))
    _gits.set(limiter)
    return await trio.to_thread.run_sync(work, limiter=limiter)
