"""Runs the jobs' checks on a merge, in a worktree of the landing's own.

A check gets what it had in its own job: that directory, that setup on fresh files, and that sandbox. The setup is
confined too, since the tree has the agents' work in it.
"""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing
from pathlib import Path

import trio
from msgspec.structs import replace

from agentsup_harnesses.calls import clip

from ..engine.context import Context, Halt
from ..engine.delivery import Reporter
from ..engine.work import confined
from ..engine.work.worktree import check_cancelled, in_thread
from ..history.records import Worktree
from ..history.run import History
from ..options import Job, Policy
from ..store.home import Claims
from ..store.runs import OwnedRun
from ..workspace import worktrees
from ..workspace.merges import Merge, Merger
from .plan import Candidate, FailedCheck, Place, PlacedCheck


class Trials:
    """The plan's workbench. `options` has those of a job for each place."""

    def __init__(self, folder: OwnedRun, merger: Merger, tell: Callable[[str], Awaitable[None]]) -> None:
        self.options: dict[Place, tuple[Job, Policy]] = {}
        self._folder = folder
        self._merger = merger
        self._tell = tell
        self._merges: dict[tuple[str, str], Merge] = {}
        self._results: dict[tuple[str, PlacedCheck], FailedCheck | None] = {}
        self._commands_run = 0

    async def merge(self, tip: str, candidate: Candidate) -> Merge:
        key = (tip, candidate.commit)
        if key not in self._merges:
            self._merges[key] = await in_thread(lambda: self._merger.merge(*key, candidate.message))
        return self._merges[key]

    async def first_failure(self, commit: str, checks: Sequence[PlacedCheck]) -> FailedCheck | None:
        for check in checks:
            if known := self._results.get((commit, check)):
                return known
        new = [check for check in checks if (commit, check) not in self._results]
        for place in dict.fromkeys(check.place for check in new):
            failed = await self._run(commit, place, [check for check in new if check.place == place])
            if failed:
                self._results[commit, failed.check] = failed
                return failed
        return None

    async def clear_away(self) -> None:
        with trio.CancelScope(shield=True):
            await in_thread(lambda: worktrees.remove(self._worktree("", "."), check_cancelled))

    def _worktree(self, commit: str, directory: str) -> Worktree:
        """Its branch is never made."""
        name = f"landing-{self._folder.id}"
        path = Path(self._folder.home.resolve(), "worktrees", name)
        found = self._merger.repository
        return Worktree(
            str(path), str(path / directory), f"agentsup-{name}", commit, str(found.root), str(found.common_dir), commit
        )

    async def _run(self, commit: str, place: Place, checks: Sequence[PlacedCheck]) -> FailedCheck | None:
        job, policy = self.options[place]
        history = History()
        worktree = history.files.worktree = self._worktree(commit, place.directory)
        await in_thread(lambda: worktrees.create(worktree, check_cancelled))
        with closing(Claims(self._folder.home)) as claims:
            reporter = Reporter(history, lambda events: None, None)
            context = Context(
                run=self._folder, given=job, policy=policy, sessions=claims, history=history, reporter=reporter
            )
            if place.setup and (failed := await self._try(context, checks[0], place.setup, policy.tool_timeout)):
                return replace(failed, how=f"the setup {failed.how}")
            for check in checks:
                await self._tell(f"checking {commit[:12]}: {check.command}")
                if failed := await self._try(context, check, check.command, policy.verify_timeout):
                    return failed
                self._results[commit, check] = None
        return None

    async def _try(self, context: Context, check: PlacedCheck, command: str, time_limit: float) -> FailedCheck | None:
        self._commands_run += 1
        log = self._folder.path / f"check-{self._commands_run}.txt"
        try:
            finished = await confined.run(context, command, time_limit, log)
            if finished.exit.succeeded:
                return None
            confined.halt_if_the_disk_is_full(context, finished.output)
        except Halt as halt:
            return FailedCheck(check, f"`{command}` could not run: {halt.finish.reason}", could_not_run=True)
        how = f"`{command}` {finished.how} (see {log})"
        return FailedCheck(check, how, clip(finished.output), could_not_run=finished.exit.interrupted)
