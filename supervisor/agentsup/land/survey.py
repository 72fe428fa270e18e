"""What a landing makes of each job before any merge, by asking git what the target has. All of this blocks."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from agentsup_harnesses.parsing.cuts import some_of

from ..result import Changes
from ..store import landed, runs
from ..store.home import StoreError
from ..store.runs import Run
from .jobs import JobToLand, LandingOutcome, checks_of, message_of, of_run, outcome, place_of, why_it_has_no_work
from .plan import Candidate
from .target import TargetBranch, how_to_get_back


class Survey:
    """Sorts the jobs into those that have landed, those that cannot, and the candidates, with parents first."""

    def __init__(self, jobs: Sequence[JobToLand], target: TargetBranch, root: Path, home: Path) -> None:
        self.tip = target.tip()
        self.outcomes: dict[str, LandingOutcome] = {}
        self.landed_work: dict[str, str] = {}  # The commit of each job that has landed.
        self.carried: list[JobToLand] = []  # Jobs that nobody has named, but whose work is below a candidate's.
        self._target = target
        self._root = root
        self._home = home
        self._own_commits: dict[str, set[str]] = {}
        self._uncommitted = target.uncommitted()
        self._tracked = target.tracked(self.tip)
        self._merges: dict[str, dict[str, str]] = {}
        found = [(each, commit) for each in jobs if (commit := self._look_at(each))]
        candidates = {each.name: made for each, commit in found if (made := self._candidate(each, commit))}
        self.candidates = _parents_first(candidates)

    def has(self, path: str) -> bool:
        return path in self._tracked

    def _look_at(self, asked: JobToLand) -> str | None:
        """Its commit, if it may be a candidate."""
        why = why_it_has_no_work(asked)
        changes = asked.result.changes if asked.result else None
        commit = self._target.work_of(changes) if changes and not why else None
        if not commit or not changes or not changes.base:
            self._skip(asked, why or "the repository no longer has its work")
            return None
        is_discarded = not self._target.has_branch_of(changes) and not (asked.run and landed.has_ever(asked.run))
        if not self._target.lacks(self.tip, commit):
            if changes.base not in self._merges:
                self._merges[changes.base] = self._target.merges_since(self.tip, changes.base)
            self.outcomes[asked.name] = outcome(asked, "landed", None, self._merges[changes.base].get(commit, commit))
            self.landed_work[asked.name] = commit
            return None
        if is_discarded and self._target.would_gain_nothing(self.tip, commit):
            self.outcomes[asked.name] = outcome(asked, "landed", None, self.tip)
            return None
        self._own_commits[asked.name] = self._target.lacks(self.tip, commit, changes.base)
        why = how_to_get_back(changes) if is_discarded else self._what_it_would_overwrite(changes)
        if why:
            self._skip(asked, why)
        return None if why else commit

    def _skip(self, asked: JobToLand, why: str) -> None:
        self.outcomes[asked.name] = outcome(asked, "skipped", why)

    def _what_it_would_overwrite(self, changes: Changes) -> str | None:
        paths = [file.path for file in changes.files]
        folders = {str(folder) for path in paths for folder in Path(path).parents[:-1]} - self._tracked
        for root, edited in self._uncommitted.items():
            is_there = [path for path in paths if path not in self._tracked and os.path.lexists(root / path)]
            are_files = [path for path in folders if (root / path).is_symlink() or (root / path).is_file()]
            if in_the_way := sorted({*edited.intersection(paths), *is_there, *are_files}):
                return (
                    f"it would overwrite what is not committed in {root}: {some_of(in_the_way)}; commit or stash that"
                )
        return None

    def _candidate(self, asked: JobToLand, commit: str) -> Candidate | None:
        """Its branch may have the work of other jobs too. They must land first, or else pass their checks with it."""
        assert asked.result and asked.result.changes and asked.result.changes.base
        base = asked.result.changes.base
        below = self._target.lacks(self.tip, base)
        needs = {name for name, commits in self._own_commits.items() if commits & below}
        for name in asked.after:
            known = self.outcomes.get(name)
            if below and known and known.status != "landed" and not known.changed_nothing:
                needs.add(name)
        carried = self._jobs_behind(below.difference(*self._own_commits.values()))
        replaced = [each.name for each in carried if each.name in asked.after and each.name not in needs]
        if replaced:
            self._skip(asked, f"it builds on an earlier version of {some_of(replaced)}; edit its line to run it anew")
            return None
        self.carried += carried
        checks = [check for each in (asked, *carried) for check in checks_of(each.job, self._root)]
        return Candidate(
            name=asked.name,
            commit=commit,
            message=message_of(asked),
            place=place_of(asked.job, self._root),
            checks=tuple(dict.fromkeys(checks)),
            needs=frozenset(needs - {asked.name}),
            base=base,
            unprotect=tuple(asked.job.unprotect),
        )

    def _jobs_behind(self, commits: set[str]) -> list[JobToLand]:
        found = [of_run(self._makers[commit]) for commit in sorted(commits) if commit in self._makers]
        return list({each.name: each for each in found}.values())

    @cached_property
    def _makers(self) -> dict[str, Run]:
        """The stored runs, by the commits that they have made."""
        makers = {}
        for run in runs.every(self._home):
            with suppress(StoreError):
                result = run.result()
                if result and result.changes and result.changes.commit:
                    makers[result.changes.commit] = run
        return makers


def _parents_first(candidates: dict[str, Candidate]) -> list[Candidate]:
    """Apart from that, the jobs keep the order in which they were given."""
    depth: dict[str, int] = {}
    try:
        for name in TopologicalSorter({name: each.needs for name, each in candidates.items()}).static_order():
            needs = candidates[name].needs if name in candidates else ()
            depth[name] = max((depth[parent] + 1 for parent in needs), default=0)
    except CycleError:  # Branches that were merged into each other by hand. Each then waits for the other.
        return list(candidates.values())
    return sorted(candidates.values(), key=lambda each: depth[each.name])
