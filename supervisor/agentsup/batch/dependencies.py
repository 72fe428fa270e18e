"""Jobs that build on others. Order is not enough: in a worktree, the later job must start from the earlier one's work.

That base is chosen when the job begins, from what its parents have by then. A job that has begun waits for nobody.
"""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from agentsup_harnesses.errors import Error, UsageError
from agentsup_harnesses.parsing.cuts import some_of

from ..result import Result
from ..workspace import merges, repository
from .jobs import BatchEntry


class ParentsConflict(Error):
    pass


def refuse_if_work_would_be_missed(entries: Sequence[BatchEntry]) -> None:
    writers = [entry for entry in entries if entry.job.access != "read"]
    on_branches = {str(entry.id) for entry in writers if entry.job.worktree}
    in_place = {str(entry.id): entry for entry in writers if not entry.job.worktree}
    for entry in entries:
        for name in () if entry.job.worktree else on_branches.intersection(entry.after):
            problem = f"job {entry.id} would not see the work of {name}, which is on a branch"
            raise UsageError(problem, 'give it "worktree": true')
        for name in (name for name in entry.after if entry.job.worktree and name in in_place):
            if _share_a_repository(entry, in_place[name]):
                problem = f"job {entry.id} has a worktree, so it would not see the uncommitted work of {name}"
                raise UsageError(problem, f'give {name} "worktree": true')


def _share_a_repository(*entries: BatchEntry) -> bool:
    found = [repository.around(Path(str(entry.job.cwd)).resolve()) for entry in entries]
    return len({each.root if each else None for each in found}) == 1


class Dependencies:
    def __init__(self) -> None:
        self._results: dict[str, Result] = {}
        self._children: dict[str, list[BatchEntry]] = {}

    def holds_back(self, entry: BatchEntry) -> bool:
        """If so, `ended` gives it back when its time has come."""
        unmet = self._unmet(entry)
        if unmet:
            self._children.setdefault(unmet[0], []).append(entry)
        return bool(unmet)

    def ended(self, entry: BatchEntry, result: Result) -> list[BatchEntry]:
        """The jobs that can begin now."""
        self._results[str(entry.id)] = result
        children = self._children.pop(str(entry.id), []) if result.status == "succeeded" else []
        return [child for child in children if not self.holds_back(child)]

    def held_back(self) -> list[BatchEntry]:
        return [child for children in self._children.values() for child in children]

    def why_it_waits(self, entry: BatchEntry) -> str:
        return "it waits for " + some_of([name + _how(self._results.get(name)) for name in self._unmet(entry)])

    def on_its_parents_work(self, entry: BatchEntry) -> BatchEntry:
        """It blocks, and raises `ParentsConflict`. The job's own base is merged in too, where that is clean."""
        work = [self._results[name].changes for name in entry.after]
        commits = [changes.commit or changes.base for changes in work if changes]
        if not entry.job.worktree or not commits:
            return entry
        with merges.in_repository(Path(str(entry.job.cwd)), lambda: None) as merger:
            here = [commit for commit in commits if commit and merger.git.resolve(f"{commit}^{{commit}}")]
            for changes in work:  # A parent in another repository has neither its base nor its commit here.
                is_missing = changes and changes.commit and changes.commit not in here
                if changes and is_missing and merger.git.resolve(f"{changes.base}^{{commit}}"):
                    raise ParentsConflict(f"this repository lacks the branch {changes.branch}; fetch it")
            tips = {
                each.commit: merger.git.resolve(f"refs/heads/{each.branch}") for each in work if each and each.branch
            }
            here = [tips.get(commit) or commit for commit in here]  # With what the user has added to a branch.
            message = f"Merge the work of {some_of(entry.after)}"
            merge = merger.joined([*here, entry.job.base or "HEAD"], message)
            if merge.conflicts:
                merge = merger.joined(here, message)
        if merge.conflicts:
            problem = f"the work of {some_of(entry.after)} conflicts in {some_of(merge.conflicts)}"
            raise ParentsConflict(f"{problem}; land those jobs, which mends that")
        return replace(entry, job=replace(entry.job, base=merge.commit))

    def _unmet(self, entry: BatchEntry) -> Sequence[str]:
        return [name for name in entry.after if name not in self._results or self._results[name].status != "succeeded"]


def _how(result: Result | None) -> str:
    if not result:
        return ""
    return " (needs you)" if result.needs_you else f" ({result.status})"
