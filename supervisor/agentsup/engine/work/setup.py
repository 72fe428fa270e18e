"""Runs `--setup` in a worktree: before the agent, and again for the checks if the work changes what it has read.

On an agent's work it is confined. If it fails there, it is tried without that work. Only if it then passes is the work
to blame, and the failure goes to the agent like that of a check.
"""

from contextlib import nullcontext
from functools import partial
from pathlib import Path

from agentsup_harnesses.calls import clip
from agentsup_harnesses.parsing.cuts import ends_of

from ...history.records import WorktreePlanned, WorktreeSetUp
from ...job import is_confined
from ...process import commands
from ...result import CheckResult
from ...store.home import writing
from ...workspace import as_cloned, commits, setups, strays, worktrees
from ..context import Context
from . import confined
from .worktree import as_a_clone, check_cancelled, in_a_trial, in_thread, snapshots_of_work


async def run(context: Context) -> None:
    """On fresh files."""
    folder = context.run.path
    log = folder / "setup.txt"
    limit = context.policy.tool_timeout
    files = context.history.files
    worktree = files.worktree
    assert worktree and files.setup
    tree = files.restores or worktree.start
    has_own_work = bool(files.restores or worktree.follows)
    has_agents_work = has_own_work or await in_thread(
        lambda: worktrees.starts_on_agents_work(worktree, check_cancelled)
    )
    needs_its_own_git = files.is_for_checks or (has_agents_work and is_confined(context.job))
    async with as_a_clone(worktree, tree) if needs_its_own_git else nullcontext():
        with writing(folder):
            await in_thread(lambda: setups.begin(folder))
        if has_agents_work:
            finished = await confined.run(context, files.setup, limit, log)
        else:
            command = context.command(commands.shell(files.setup), limit)
            finished = await context.execute(command, log)
    if finished.exit.succeeded:
        with writing(folder):
            await in_thread(lambda: as_cloned.adopt_keys(worktree))
        await in_thread(lambda: setups.note_what_it_read(worktree, tree, folder, check_cancelled))
        await context.note_synced(WorktreeSetUp())
        return
    how = finished.how
    if has_own_work and not finished.exit.stopped_by and not finished.exit.interrupted:
        confined.halt_if_the_disk_is_full(context, finished.output)
        async with in_a_trial(context, worktree.base) as trial:
            without_the_work = await confined.run(trial, files.setup, limit, folder / "setup-base.txt")
        if without_the_work.exit.succeeded:
            if not context.job.verify:
                context.warn(f"The setup fails on the work so far, so the agent starts without it; see {log}.")
            await context.note_synced(WorktreeSetUp(_as_a_check(files.setup, finished, log)))
            return
        how += " when it ran again, even without the agent's work"
    if has_agents_work:
        where = " and ran in a sandbox, which --no-sandbox lifts" if is_confined(context.job) else ""
        how += f" (it got only the keys that --pass-env names{where})"
    context.warn(f"The setup printed: {' '.join(ends_of(finished.output, 600).split()) or 'nothing'}")
    raise context.halt("setup", f"the setup {how}; see {log}")


def _as_a_check(text: str, finished: commands.Finished, log: Path) -> CheckResult:
    """Its attempt is filled in when the checks come."""
    return CheckResult(
        attempt=0,
        kind="command",
        command=text,
        passed=False,
        exit_code=finished.exit.exit_code,
        output=clip(finished.output),
        output_file=str(log),
    )


async def give_up_stale_files(context: Context) -> bool:
    """If the setup must run again, fresh files are planned, and the agent's strays are taken to safety."""
    files = context.history.files
    worktree = files.worktree
    if not worktree or not files.setup:
        return False
    first, now = snapshots_of_work(context)
    folder = context.run.path
    is_stale = partial(setups.must_run_again, worktree, first.work, now, folder, check_cancelled)
    if not await in_thread(lambda: is_stale(has_failed=bool(files.failed_setup))):
        return False

    def save() -> str:
        with strays.of(now, folder, check_cancelled) as found:
            found.set_aside()
            found.keep()
        return commits.tree_to_restore(worktree, now, folder, check_cancelled)

    await context.note_synced(WorktreePlanned(worktree, files.setup, await in_thread(save), is_for_checks=True))
    return True
