"""A run's worktree, from its plan to its branch."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import trio

from agentsup_harnesses.parsing.cuts import ends_of, start_of

from ...history.records import Worktree, WorktreePlanned, WorktreeSaved, WorktreeSetUp
from ...process import commands
from ...store import sessions
from ...workspace import WorkspaceError
from ..context import Context


async def enter(context: Context) -> None:
    """If the job has one, or its session had."""
    files = context.history.files
    if not files.worktree and not context.history.attempts:
        await _plan(context)
    worktree = files.worktree
    if not worktree and context.job.worktree:
        problem = f"the run began in {context.job.cwd}, and cannot move to a worktree"
        raise WorkspaceError(problem, "go on there with --no-worktree, or give the job a new id")
    if not worktree:
        return
    from ...workspace import worktrees

    if not context.sessions.take(sessions.claim_on(worktree)):
        raise WorkspaceError(f"another run is working in {worktree.path}")
    was_there = os.path.isdir(worktree.path)  # If it is made anew, its ignored files are gone.
    if not was_there and context.history.attempts:
        await context.note_synced(WorktreePlanned(worktree, files.setup))
        context.warn("The worktree is gone, and is made anew without the work that was not committed.")
    for warning in await in_thread(lambda: worktrees.create(worktree, check_cancelled)):
        context.warn(_sentence(warning))
    if files.setup and not (files.is_set_up and was_there):
        await _set_up(context, files.setup)


async def _plan(context: Context) -> None:
    job = context.job
    run = context.run
    earlier = sessions.find(run.home, job.harness, job.resume) if job.resume and not context.in_place else None
    if not earlier and not job.worktree:
        if job.setup:
            context.warn("The setup was not run, since that session has no worktree.")
        return
    from ...workspace import worktrees

    if earlier and job.protect and worktrees.holds_work(earlier.worktree):  # It would go to the branch as verified.
        problem = "--protect needs a snapshot from before the work, and an earlier run left work in the worktree"
        raise WorkspaceError(problem, "go on with that run, by `agentsup resume`")

    def plan() -> tuple[Worktree, bool]:
        if earlier:
            return worktrees.plan_follow_up(earlier.worktree, check_cancelled), False
        cwd = Path(str(job.cwd))
        planned = worktrees.plan(cwd, run.home, run.id, context.label, check_cancelled)
        return planned, worktrees.has_uncommitted_work(cwd, run.home, check_cancelled)

    worktree, leaves_work_behind = await in_thread(plan)
    await context.note_synced(WorktreePlanned(worktree, job.setup or (earlier.setup if earlier else None)))
    if leaves_work_behind:
        context.warn(f"The worktree starts at HEAD, without the uncommitted work in {worktree.checkout}.")


async def _set_up(context: Context, text: str) -> None:
    log = context.run.path / "setup.txt"
    finished = await context.execute(context.command(commands.shell(text), context.policy.tool_timeout), log)
    if not finished.exit.succeeded:
        context.warn(f"The setup printed: {' '.join(ends_of(finished.output, 600).split()) or 'nothing'}")
        raise context.halt("setup", f"the setup {finished.how}; see {log}")
    await context.note_synced(WorktreeSetUp())


async def save(context: Context) -> None:
    """After a success, its work goes onto its branch."""
    history = context.history
    worktree = history.files.worktree
    if not worktree or not history.succeeded or history.files.saved:
        return
    from ...workspace import worktrees

    message = _commit_message(context.redact(start_of(context.job.prompt, 2000)), context.run.id)
    with trio.CancelScope(shield=True):
        try:
            await trio.to_thread.run_sync(context.run.journal.sync)  # The success, before the files go.
            saved = await in_thread(lambda: worktrees.finish(worktree, message, check_cancelled))
        except WorkspaceError as error:
            context.warn(f"The work is not committed, and is still in {worktree.path}: {error}.")
            return
    if saved.warning:
        context.warn(_sentence(saved.warning))
    context.note(WorktreeSaved(saved))


def _commit_message(task: str, run_id: str) -> str:
    subject = start_of(" ".join(task.strip().partition("\n")[0].split()), 72)
    return f"{subject}\n\nThe work of agentsup run {run_id}."


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."


T = TypeVar("T")
check_cancelled = trio.from_thread.check_cancelled  # For such a thread to call now and then.
_gits: trio.lowlevel.RunVar[trio.CapacityLimiter] = trio.lowlevel.RunVar("agentsup.gits")


async def in_thread(work: Callable[[], T]) -> T:
    """They have a limit of their own, so that a large batch's git calls hold up no journal."""
    limiter = _gits.get(trio.CapacityLimiter(16))
    _gits.set(limiter)
    return await trio.to_thread.run_sync(work, limiter=limiter)
