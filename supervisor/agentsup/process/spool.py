"""Output goes straight to files, since a pipe loses data when either end dies. One poller watches them all."""

import os
from collections.abc import Callable, Sequence
from io import FileIO
from pathlib import Path

import trio

CHUNK = 256 * 1024
_TICK = 0.05
_QUIET_AFTER = 40  # Ticks; from then on a file is looked at only every fifth.
_ANCHOR = 32


def create(path: Path) -> FileIO:
    """A file to give to a child. It is read-only by name, so that `echo >/dev/stdout` cannot truncate it."""
    return FileIO(os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_EXCL, 0o400), "a+")


class Tail:
    """Reads a growing file, and starts again if it is truncated (as root can, whatever its mode)."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self.offset = 0
        self.truncated = False
        self._anchor = b""

    def read(self) -> bytes:
        """What is new, up to a chunk."""
        prefix = b""
        if os.pread(self.fd, len(self._anchor), self.offset - len(self._anchor)) != self._anchor:
            self.offset, self._anchor, self.truncated, prefix = 0, b"", True, b"\n"
        data = os.pread(self.fd, CHUNK, self.offset)
        self.offset += len(data)
        self._anchor = (self._anchor + data[-_ANCHOR:])[-_ANCHOR:]
        return prefix + data


def size(fd: int) -> int:
    return os.lseek(fd, 0, os.SEEK_END)  # A third of the cost of fstat, and the files are append-only.


class _Poller:
    def __init__(self) -> None:
        self.waiting: dict[Callable[[], None], tuple[Sequence[tuple[int, int]], int]] = {}
        self.tick = 0
        self.running = False

    async def run(self) -> None:
        while self.waiting:
            await trio.sleep(_TICK)
            self.tick += 1
            newer_than = self.tick - _QUIET_AFTER if self.tick % 5 else -1
            for wake, (sizes, since) in self.waiting.items():
                if since > newer_than:
                    for fd, known in sizes:
                        if size(fd) != known:
                            wake()
        self.running = False


_poller: trio.lowlevel.RunVar[_Poller] = trio.lowlevel.RunVar("agentsup.poller")


class watching:
    """Calls `wake` when one of these descriptors no longer has the size given with it."""

    def __init__(self, wake: Callable[[], None], *sizes: tuple[int, int]) -> None:
        self._wake, self._sizes = wake, sizes
        self._poller = _poller.get(_Poller())
        _poller.set(self._poller)

    def __enter__(self) -> None:
        self._poller.waiting[self._wake] = self._sizes, self._poller.tick
        if not self._poller.running:
            self._poller.running = True
            trio.lowlevel.spawn_system_task(self._poller.run)

    def __exit__(self, *_: object) -> None:
        del self._poller.waiting[self._wake]
