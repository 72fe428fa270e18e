"""Which jobs may work side by side. A rollback would undo a neighbour's work, so it needs its directory alone."""

import fcntl
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

from ..store.home import try_lock
from .jobs import Entry


class Directories:
    def __init__(self) -> None:
        self._in_use: list[tuple[Path, bool]] = []

    @contextmanager
    def claim(self, entry: Entry) -> Iterator[bool]:
        """Whether the job may work now. Other processes are kept out of the directory itself, not of those in it."""
        path, alone = use = Path(str(entry.job.cwd)).resolve(), bool(entry.policy.rollback)
        if any((alone or theirs) and _overlap(path, other) for other, theirs in self._in_use):
            yield False
            return
        self._in_use.append(use)
        try:
            with _locked(path, fcntl.LOCK_EX if alone else fcntl.LOCK_SH) as free:
                yield free
        finally:
            self._in_use.remove(use)


@contextmanager
def _locked(path: Path, how: int) -> Iterator[bool]:
    fd, free = None, True
    try:
        fd = os.open(path, os.O_RDONLY)
        free = try_lock(fd, how)
    except OSError:  # It has gone, which the job will report; or its file system has no locks.
        pass
    try:
        yield free
    finally:
        if fd is not None:
            os.close(fd)


def shared_by_writers(entries: Iterable[Entry]) -> Path | None:
    """A directory in which two jobs may write at once, if there is one."""
    writers = (entry for entry in entries if entry.job.access != "read" and not entry.policy.rollback)
    paths = sorted(Path(str(entry.job.cwd)).resolve() for entry in writers)
    return next((outer for outer, inner in pairwise(paths) if _overlap(outer, inner)), None)


def _overlap(one: Path, other: Path) -> bool:
    return one.is_relative_to(other) or other.is_relative_to(one)
