"""What the jobs of a batch share: directories, logins and file descriptors.

Two jobs that write to one directory would overwrite each other, so they take turns. A rollback would undo a neighbour's
work, so such a job needs its directory alone. A login that has failed for one job would fail for the next, so those are
parked.
"""

import fcntl
import os
import resource
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from agentsup_harnesses.errors import UsageError
from agentsup_harnesses.verdict.failures import FailureClass

from ..engine.admission import in_its_checkout
from ..job import Target, targets
from ..process.sandbox import is_below
from ..result import Failure, Result
from ..store.home import try_lock
from .jobs import BatchEntry

_MAX_ABOVE = 6
_DESCRIPTORS_EACH = 10 + _MAX_ABOVE
_DESCRIPTORS_SPARE = 64


class Use(Struct, frozen=True):
    """Of a directory, and of all that is below it."""

    path: str
    kind: Literal["reads", "shares", "writes", "rolls back"]

    def excludes(self, other: "Use") -> bool:
        kinds = {self.kind, other.kind}
        clashes = "rolls back" in kinds or ("writes" in kinds and "reads" not in kinds)
        return clashes and (is_below(self.path, [other.path]) or is_below(other.path, [self.path]))


def use_of(entry: BatchEntry) -> Use | None:
    if entry.job.worktree:
        return None
    path = os.path.realpath(str(entry.job.cwd))
    if entry.policy.rollback:
        return Use(path, "rolls back")
    if entry.job.access == "read":
        return Use(path, "reads")
    return Use(path, "shares" if entry.shares_cwd else "writes")


class Directories:
    """Any thread may use it."""

    def __init__(self) -> None:
        self._uses: Counter[Use] = Counter()
        self._lock = threading.RLock()

    def is_taken(self, use: Use | None) -> bool:
        """By a job of this process. It does not block."""
        with self._lock:
            return use is not None and any(map(use.excludes, self._uses))

    @contextmanager
    def claim(self, entry: BatchEntry) -> Iterator[bool]:
        """Whether the job may work now."""
        use = use_of(entry)
        with ExitStack() as held:
            yield not use or (self._add(use, held) and _lock_out_others(use, held))

    def _add(self, use: Use, held: ExitStack) -> bool:
        with self._lock:
            if self.is_taken(use):
                return False
            self._uses[use] += 1
        held.callback(self._remove, use)
        return True

    def _remove(self, use: Use) -> None:
        with self._lock:
            self._uses[use] -= 1
            if not self._uses[use]:
                del self._uses[use]


def _lock_out_others(use: Use, held: ExitStack) -> bool:
    """A writer also takes a shared lock on each directory above, which keeps out a writer of all of that."""
    if use.kind == "reads":
        return True
    locks = {Path(use.path): fcntl.LOCK_SH if use.kind == "shares" else fcntl.LOCK_EX}
    if use.kind != "shares":
        locks |= dict.fromkeys(Path(use.path).parents[:-1][:_MAX_ABOVE], fcntl.LOCK_SH)
    for path, how in locks.items():
        with suppress(OSError):  # It has gone, which the job will report; or its file system has no locks.
            fd = os.open(path, os.O_RDONLY)
            held.callback(os.close, fd)
            if not try_lock(fd, how):
                return False
    return True


def shared_by_writers(entries: Iterable[BatchEntry]) -> Path | None:
    """A directory in which jobs must take turns to write, if there is one."""
    paths = sorted(Path(use.path) for use in map(use_of, entries) if use and use.kind == "writes")
    return next((outer for outer, inner in pairwise(paths) if inner.is_relative_to(outer)), None)


class Parked(dict[Target, Failure]):
    """The targets whose login or account has failed. Launching each of their jobs would cure nothing."""

    def learn(self, result: Result) -> None:
        # Only each harness's latest word counts: a resumed run still lists the failure that was cured.
        for attempt in {attempt.target or attempt.harness: attempt for attempt in result.attempts}.values():
            if attempt.failure and attempt.failure.class_ in (FailureClass.AUTH, FailureClass.BILLING):
                self[Target(attempt.harness, name=attempt.target)] = attempt.failure

    def bars(self, target: Target) -> Failure | None:
        return next((failure for parked, failure in list(self.items()) if target.shares_login_with(parked)), None)

    def holds(self, entry: BatchEntry) -> Failure | None:
        """The reason, if the job has nowhere else to go."""
        reasons = [self.bars(target) for target in targets(entry.job)]
        return reasons[0] if all(reasons) else None


def reserve_descriptors(jobs: int) -> None:
    needed = _DESCRIPTORS_EACH * jobs + _DESCRIPTORS_SPARE
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= hard < needed:
        most = max((hard - _DESCRIPTORS_SPARE) // _DESCRIPTORS_EACH, 1)
        hint = f"use -j {most} or less, or raise the limit with `ulimit -n`"
        raise UsageError(f"{jobs} jobs at once need {needed} file descriptors, and the limit is {hard}", hint)
    if 0 <= soft < needed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))


class Bases:
    """One start of a batch gives all the jobs that it begins the same base, even if the user commits meanwhile.

    A checkout with uncommitted work refuses the batch, but holds up none of the jobs that have begun.
    """

    def __init__(self) -> None:
        self.refused: dict[str, UsageError] = {}  # By the job's key.
        self._chosen: dict[object, str | UsageError | None] = {}
        self._commits: dict[object, str | None] = {}
        self._lock = threading.Lock()

    def fixed_for(self, entry: BatchEntry) -> BatchEntry:
        """It blocks."""
        job = entry.job
        question = (job.worktree, job.cwd, job.base, job.resume, tuple(job.verify), tuple(job.protect), job.setup)
        with self._lock:
            if question not in self._chosen:
                try:
                    self._chosen[question] = self._commits.setdefault(question[:4], in_its_checkout(job).base)
                except UsageError as error:
                    self._chosen[question] = error
        base = self._chosen[question]
        if isinstance(base, UsageError):
            self.refused[entry.key] = base
            return entry
        return replace(entry, job=replace(job, base=base))

    def warnings(self, some_have_begun: bool) -> list[str]:
        """Raises `UsageError` if there is nothing else to do."""
        if self.refused and not some_have_begun:
            raise next(iter(self.refused.values()))
        return [f"the new jobs stay pending, since {error.with_hint()}" for error in self.refused.values()]
