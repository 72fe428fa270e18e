"""Which jobs can land together. It does no I/O: it is given a way to merge, and a way to run checks on a commit.

Two branches that each pass can fail as a pair, so only a check of the merged tree counts. All the jobs are tried at
once. If that fails, each half is tried on top of what has been accepted so far, down to the single job that cannot go
in. So any number of good branches costs one trial, and each bad one about twice the logarithm of their number.

A target may be red, since that is how "fix the failing tests" begins. But then a failure is not always the doing of
the job that was merged last, and such a job is not sent back for it.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, Protocol

from msgspec import Struct

from ..workspace.merges import Merge


class Place(Struct, frozen=True):
    """Where and how a job's checks run."""

    directory: str  # From the repository's root.
    setup: str | None
    is_confined: bool
    writable: tuple[str, ...]
    pass_env: tuple[str, ...]


class PlacedCheck(Struct, frozen=True):
    command: str
    place: Place


class FailedCheck(Struct, frozen=True):
    check: PlacedCheck
    how: str  # A clause that names the command.
    output: str = ""
    could_not_run: bool = False  # No change to the work would help.


class Candidate(Struct, frozen=True):
    name: str
    commit: str
    message: str  # Of its merge.
    place: Place
    checks: tuple[PlacedCheck, ...]
    needs: frozenset[str] = frozenset()  # The jobs that must land first.


class Rejection(Struct, frozen=True):
    kind: Literal["conflict", "check", "red", "waits"]  # `red` is a check that fails without the job too.
    names: tuple[str, ...] = ()  # The paths that conflict, or the jobs that it waits for.
    failed: FailedCheck | None = None
    is_final: bool = True  # Or else it may go in once others have been decided.


class Workbench(Protocol):
    async def merge(self, tip: str, candidate: Candidate) -> Merge:
        """The same commit each time it is asked."""

    async def first_failure(self, commit: str, checks: Sequence[PlacedCheck]) -> FailedCheck | None:
        """It runs no check twice on one commit."""


class LandingPlan:
    """`standing` are the checks of the jobs that have landed before, and `commands` are the landing's own."""

    def __init__(self, bench: Workbench, target: str, standing: Sequence[PlacedCheck], commands: Sequence[str]) -> None:
        self.tip = target
        self.accepted: dict[Candidate, str] = {}  # Each with its merge.
        self.rejected: dict[Candidate, Rejection] = {}
        self._bench = bench
        self._target = target
        self._standing = list(standing)
        self._commands = commands
        self._own_checks: list[PlacedCheck] = []
        self._owners: Counter[PlacedCheck] = Counter()

    async def decide(self, candidates: Sequence[Candidate]) -> None:
        """Parents come before the jobs that need them."""
        self._owners.update(check for each in candidates for check in each.checks)
        self._own_checks = [PlacedCheck(command, each.place) for each in candidates[:1] for command in self._commands]
        undecided = list(candidates)
        while undecided:
            await self._settle(undecided)
            left = [each for each in undecided if each in self.rejected and not self.rejected[each].is_final]
            if len(left) == len(undecided):
                return
            undecided = left

    async def _settle(self, candidates: Sequence[Candidate]) -> None:
        merged = await self._merged(candidates)
        if not merged:
            return
        jobs = list(merged)
        checks = [check for each in (*jobs, *self.accepted) for check in each.checks]
        checks = list(dict.fromkeys([*checks, *self._own_checks, *self._standing]))
        failed = await self._bench.first_failure(merged[jobs[-1]], checks)
        if not failed:
            self.accepted |= merged
            self.tip = merged[jobs[-1]]
        elif len(jobs) == 1:
            await self._judge(jobs[0], failed)
        else:
            await self._settle(jobs[: len(jobs) // 2])
            await self._settle(jobs[len(jobs) // 2 :])

    async def _merged(self, candidates: Sequence[Candidate]) -> dict[Candidate, str]:
        """One after another onto the tip, but for those that cannot be."""
        merged: dict[Candidate, str] = {}
        present = {each.name for each in self.accepted}
        tip = self.tip
        for each in candidates:
            self.rejected.pop(each, None)
            if each.needs - present:
                self.rejected[each] = Rejection("waits", tuple(sorted(each.needs - present)), is_final=False)
                continue
            merge = await self._bench.merge(tip, each)
            if merge.conflicts:  # Perhaps with a job that will not be accepted.
                self.rejected[each] = Rejection("conflict", merge.conflicts, is_final=not merged)
                continue
            tip = merged[each] = merge.commit
            present.add(each.name)
        return merged

    async def _judge(self, candidate: Candidate, failed: FailedCheck) -> None:
        """A check that only this job has is its own to pass, whatever the target makes of it."""
        check = failed.check
        is_its_alone = check in candidate.checks and self._owners[check] == 1 and check not in self._standing
        if is_its_alone or not await self._was_red(check):
            self.rejected[candidate] = Rejection("check", failed=failed)
        elif check in candidate.checks or check in self._own_checks:
            self.rejected[candidate] = Rejection("red", failed=failed, is_final=False)
        else:
            self._standing.remove(check)
            await self._settle([candidate])

    async def _was_red(self, check: PlacedCheck) -> bool:
        for commit in (self.tip, self._target):
            if not await self._bench.first_failure(commit, [check]):
                return False
        return True
