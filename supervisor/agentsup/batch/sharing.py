"""What the jobs of a batch share: directories, logins and file descriptors.

A rollback would undo a neighbour's work, so such a job needs its directory alone. A login that has failed for one job
would fail for the next, so those are parked.
"""

import fcntl
import os
import resource
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import pairwise
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from agentsup_harnesses.errors import UsageError
from agentsup_harnesses.verdict.failures import FailureClass

from ..engine.admission import in_its_checkout
from ..job import Target, targets
from ..result import Failure, Result
from ..store.home import try_lock
from .jobs import BatchEntry

_DESCRIPTORS_EACH = 10
_DESCRIPTORS_SPARE = 64


class _Use(Struct, frozen=True):
    path: Path
    alone: bool

    def excludes(self, other: "_Use") -> bool:
        return (self.alone or other.alone) and _overlap(self.path, other.path)


class Directories:
    """Any thread may use it."""

    def __init__(self) -> None:
        self._uses: list[_Use] = []
        self._lock = threading.Lock()

    @contextmanager
    def claim(self, entry: BatchEntry) -> Iterator[bool]:
        """Whether the job may work now. Other processes are kept out of the directory itself, not of those in it."""
        if entry.job.worktree:
            yield True
            return
        use = _Use(_directory(entry), alone=bool(entry.policy.rollback))
        if not self._add(use):
            yield False
            return
        with ExitStack() as held:
            held.callback(self._remove, use)
            yield _lock_out_others(use, held)

    def _add(self, use: _Use) -> bool:
        with self._lock:
            if any(use.excludes(other) for other in self._uses):
                return False
            self._uses.append(use)
            return True

    def _remove(self, use: _Use) -> None:
        with self._lock:
            self._uses.remove(use)


def _lock_out_others(use: _Use, held: ExitStack) -> bool:
    with suppress(OSError):  # It has gone, which the job will report; or its file system has no locks.
        fd = os.open(use.path, os.O_RDONLY)
        held.callback(os.close, fd)
        return try_lock(fd, fcntl.LOCK_EX if use.alone else fcntl.LOCK_SH)
    return True


def shared_by_writers(entries: Iterable[BatchEntry]) -> Path | None:
    """A directory in which two jobs may write at once, if there is one."""
    sharing = (entry for entry in entries if not entry.job.worktree)
    writers = (entry for entry in sharing if entry.job.access != "read" and not entry.policy.rollback)
    paths = sorted(map(_directory, writers))
    return next((outer for outer, inner in pairwise(paths) if _overlap(outer, inner)), None)


def _directory(entry: BatchEntry) -> Path:
    return Path(os.path.realpath(str(entry.job.cwd)))


def _overlap(one: Path, other: Path) -> bool:
    return one.is_relative_to(other) or other.is_relative_to(one)


class Parked(dict[Target, Failure]):
    """The targets whose login or account has failed. Launching each of their jobs would cure nothing."""

    def learn(self, result: Result) -> None:
        # Only each harness's latest word counts: a resumed run still lists the failure that was cured.
        for attempt in {attempt.harness: attempt for attempt in result.attempts}.values():
            if attempt.failure and attempt.failure.class_ in (FailureClass.AUTH, FailureClass.BILLING):
                self[Target(attempt.harness)] = attempt.failure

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
