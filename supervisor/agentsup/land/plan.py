"""Which jobs can land together. It does no I/O: it is given a way to merge, and a way to run checks on a commit.

Two branches that each pass can fail as a pair, so only a check of the merged tree counts. All the jobs are tried at
once. If that fails, each half is tried on top of what has been accepted so far, down to the single job that cannot go
in. So any number of good branches costs one trial, and each bad one about twice the logarithm of their number.

A target may be red, since that is how "fix the failing tests" begins. But then a failure is not always the doing of
the job that was merged last, and such a job is not sent back for it.

A job's own run has shown that it does not pass its checks by bending their files. Nothing has shown that of the other
jobs' checks, or of the landing's own. So those must also pass with such files as they were.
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
    directory: str | None = None  # If it runs elsewhere than the setup: for the landing's own, where the user stands.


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
    base: str = ""  # Where its own work begins.
    unprotect: tuple[str, ...] = ()


class Rejection(Struct, frozen=True):
    kind: Literal["conflict", "check", "bent", "red", "waits"]  # `red` is a check that fails without the job too.
    names: tuple[str, ...] = ()  # The paths that conflict or are bent, or the jobs that it waits for.
    failed: FailedCheck | None = None
    is_final: bool = True  # Or else it may go in once others have been decided.


class Workbench(Protocol):
    async def merge(self, tip: str, candidate: Candidate) -> Merge:
        """The same commit each time it is asked."""

    async def first_failure(self, commit: str, checks: Sequence[PlacedCheck]) -> FailedCheck | None:
        """It runs no check twice on one commit."""

    async def check_files(self, candidate: Candidate, checks: Sequence[PlacedCheck]) -> tuple[str, ...]:
        """Those of the checks' own files that the job has changed."""

    async def with_originals(self, commit: str, candidates: Sequence[Candidate]) -> str:
        """The commit, with these jobs' changes to those files undone."""


class LandingPlan:
    """`standing` are the checks of the jobs that have landed before, and `own` are the landing's."""

    def __init__(
        self, bench: Workbench, target: str, standing: Sequence[PlacedCheck], own: Sequence[PlacedCheck]
    ) -> None:
        self.tip = target
        self.accepted: dict[Candidate, str] = {}  # Each with its merge.
        self.rejected: dict[Candidate, Rejection] = {}
        self._bench = bench
        self._target = target
        self._standing = list(standing)
        self._own_checks = own
        self._owners: Counter[PlacedCheck] = Counter()

    async def decide(self, candidates: Sequence[Candidate]) -> None:
        """Parents come before the jobs that need them."""
        self._owners.update(check for each in candidates for check in each.checks)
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
        bent = {} if failed else await self._bent(merged[jobs[-1]], jobs, checks)
        if bent:
            self.rejected |= bent
            await self._settle([each for each in jobs if each not in bent])
        elif not failed:
            self.accepted |= merged
            self.tip = merged[jobs[-1]]
        elif len(jobs) == 1:
            await self._judge(jobs[0], failed)
        else:
            await self._settle(jobs[: len(jobs) // 2])
            await self._settle(jobs[len(jobs) // 2 :])

    async def _bent(
        self, commit: str, jobs: Sequence[Candidate], checks: Sequence[PlacedCheck]
    ) -> dict[Candidate, Rejection]:
        """The jobs with whose versions alone the checks pass. They are tried all at once, and if that fails, each."""
        not_its_own = {each: [check for check in checks if check not in each.checks] for each in jobs}
        files = {each: await self._bench.check_files(each, its) for each, its in not_its_own.items() if its}
        suspects = [each for each in files if files[each]]

        async def failure_without(group: Sequence[Candidate]) -> FailedCheck | None:
            theirs = list(dict.fromkeys(check for each in group for check in not_its_own[each]))
            return await self._bench.first_failure(await self._bench.with_originals(commit, group), theirs)

        together = await failure_without(suspects) if suspects else None
        if not together:
            return {}
        alone = {each: failed for each in suspects if (failed := await failure_without([each]))}
        guilty = alone or {suspects[-1]: together}
        return {each: Rejection("bent", files[each], failed) for each, failed in guilty.items()}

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
