"""Runs the jobs' checks on a merge, in a worktree of the landing's own.

A check gets what it had in its own job: that directory, that setup on fresh files, and that sandbox. The setup is
confined too, since the tree has the agents' work in it.
"""

import os
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, closing, suppress
from pathlib import Path

import trio
from msgspec.structs import replace

from agentsup_harnesses.calls import clip

from ..engine.context import Context, Halt
from ..engine.delivery import Reporter
from ..engine.work import confined
from ..engine.work.worktree import as_a_clone, check_cancelled, in_thread
from ..history.records import Snapshot, Worktree
from ..history.run import History
from ..options import Job, Policy
from ..store.home import Claims
from ..store.runs import OwnedRun
from ..workspace import check_files, storable, worktrees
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
        self._originals: dict[Candidate, check_files.Originals] = {}
        self._undone: dict[tuple[str, tuple[Candidate, ...]], str] = {}
        self._commands_run = 0

    async def merge(self, tip: str, candidate: Candidate) -> Merge:
        key = (tip, candidate.commit)
        if key not in self._merges:
            self._merges[key] = await in_thread(lambda: self._merger.merge(*key, candidate.message))
        return self._merges[key]

    async def first_failure(self, commit: str, checks: Sequence[PlacedCheck]) -> FailedCheck | None:
        while True:
            known = [self._results[commit, check] for check in checks if (commit, check) in self._results]
            new = [check for check in checks if (commit, check) not in self._results]
            if any(known) or not new:
                return next(filter(None, known), None)
            await self._run(commit, [check for check in new if check.place == new[0].place])

    async def check_files(self, candidate: Candidate, checks: Sequence[PlacedCheck]) -> tuple[str, ...]:
        def find() -> check_files.Originals:
            root = str(self._merger.repository.root)
            work = Snapshot("", root, candidate.place.directory, None, origin=candidate.base, work=candidate.commit)
            commands = [check.command for check in checks]
            with self._merger.editing(work.directory) as git:
                return check_files.originals(git, work, commands, candidate.unprotect, is_shared=False)

        self._originals[candidate] = await in_thread(find)
        return tuple(map(storable, self._originals[candidate].changed))

    async def with_originals(self, commit: str, candidates: Sequence[Candidate]) -> str:
        def undo() -> str:
            undone = commit
            for each in candidates:
                undone = self._merger.with_edits(undone, each.commit, self._originals[each].entries)
            return undone

        key = (commit, tuple(candidates))
        if key not in self._undone:
            self._undone[key] = await in_thread(undo)
        return self._undone[key]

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

    async def _run(self, commit: str, checks: Sequence[PlacedCheck]) -> None:
        """They share a place. It stops after one that fails, or after which the files are no longer the commit's."""
        place = checks[0].place
        job, policy = self.options[place]
        history = History()
        worktree = history.files.worktree = self._worktree(commit, place.directory)
        await in_thread(lambda: worktrees.create(worktree, check_cancelled))
        async with as_a_clone(worktree, commit), AsyncExitStack() as held:
            claims = held.enter_context(closing(Claims(self._folder.home)))
            reporter = Reporter(history, lambda events: None, None)
            context = Context(
                run=self._folder, given=job, policy=policy, sessions=claims, history=history, reporter=reporter
            )
            if place.setup and (failed := await self._try(context, checks[0], place.setup, policy.tool_timeout)):
                self._results[commit, checks[0]] = replace(failed, how=f"the setup {failed.how}")
                return
            as_set_up = await in_thread(lambda: self._stamps(worktree)) if checks[1:] else None
            for check in checks:
                history.files.worktree = self._worktree(commit, check.directory or place.directory)
                await self._tell(f"checking {commit[:12]}: {check.command}")
                failed = self._results[commit, check] = await self._try(
                    context, check, check.command, policy.verify_timeout
                )
                if failed or check is checks[-1] or await in_thread(lambda: self._stamps(worktree)) != as_set_up:
                    return

    def _stamps(self, worktree: Worktree) -> dict[str, tuple[int, int]]:
        """The size and the time of each file of the commit."""
        stamps = {}
        for path in self._merger.git.records("ls-tree", "-r", "-z", "--name-only", worktree.start):
            with suppress(OSError):
                status = os.lstat(f"{worktree.path}/{path}")
                stamps[path] = (status.st_size, status.st_mtime_ns)
        return stamps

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
