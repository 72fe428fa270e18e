"""Output goes straight to files, since a pipe loses data when either end dies. This is how they are made and read.

We cannot see a write of the CLI's fail, so we see to it that none does, by reserving disk space ahead of the file. A
loss then goes unseen only if the disk fills, that space is used up and the disk is freed, all between two of our looks.
"""

import errno
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from io import FileIO
from pathlib import Path

import trio

from agentsup_harnesses.parsing.cuts import joined

from .poller import size, watching

CHUNK = 256 * 1024
_ANCHOR = 32


def create(path: Path) -> FileIO:
    """A file to give to a child. It is read-only by name, so that `echo >/dev/stdout` cannot truncate it."""
    path.unlink(missing_ok=True)
    return FileIO(os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_EXCL, 0o400), "a+")


def read_ends(fd: int, width: int = 64 * 1024) -> str:
    """The start and the end of a process's output, however long it is. `width` is in bytes."""
    whole = os.fstat(fd).st_size
    if whole <= width:
        return os.pread(fd, whole, 0).decode(errors="replace")
    half = width // 2
    start = os.pread(fd, half, 0).decode(errors="replace")
    end = os.pread(fd, half, whole - half).decode(errors="replace")
    return joined(start, whole - 2 * half, end)


class Tail:
    """Reads a growing file, and starts again if it is truncated (as root can, whatever its mode)."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self.offset = 0
        self.truncated = False
        self._anchor = b""  # The last bytes that were read. If they have changed, the file was truncated.

    def read(self, most: int = CHUNK) -> bytes:
        """What is new, up to a chunk."""
        prefix = b""
        if os.pread(self.fd, len(self._anchor), self.offset - len(self._anchor)) != self._anchor:
            self.offset = 0
            self.truncated = True
            self._anchor = b""
            prefix = b"\n"
        data = os.pread(self.fd, min(most, CHUNK), self.offset)
        self.offset += len(data)
        self._anchor = (self._anchor + data[-_ANCHOR:])[-_ANCHOR:]
        return prefix + data

    async def receive(self, closed: trio.Event) -> bytes:
        """Waits for what is new. Nothing means that the writer has `closed` the file, and all of it is read."""
        await trio.lowlevel.checkpoint()
        while size(self.fd) == self.offset and not closed.is_set():
            with trio.CancelScope() as asleep, watching(asleep.cancel, (self.fd, self.offset), at_once=True):
                await closed.wait()
        return self.read()


_AHEAD = 256 * 1024
_NEARLY_NONE = 16 * 1024
_KEEP_SIZE = 1


class ReservedSpace:
    """A disk that is full for a moment then costs nothing. Where space cannot be reserved, that is only noticed."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._reserved_to = 0
        self._refused = False

    def keep(self) -> bool:
        """Reserves more if need be. False means that output may have been lost."""
        written = size(self._fd)
        if self._reserved_to - written < _AHEAD // 2:
            problem = _allocator()(self._fd, written, _AHEAD)
            self._refused = problem in (errno.ENOSPC, errno.EDQUOT)
            if not problem:
                self._reserved_to = written + _AHEAD
        return self._reserved_to - written > _NEARLY_NONE or not self.disk_is_full()

    def disk_is_full(self) -> bool:
        disk = os.fstatvfs(self._fd)
        free = disk.f_bfree if os.geteuid() == 0 else disk.f_bavail
        if disk.f_blocks and free * disk.f_frsize < _NEARLY_NONE:
            return True
        # A quota does not show in the figures of the disk.
        return self._refused and bool(_allocator()(self._fd, max(size(self._fd), self._reserved_to), _NEARLY_NONE))

    def release(self) -> None:
        """Gives back what was not used. Nobody else may be writing."""
        if self._reserved_to or self._refused:  # Otherwise the file keeps its time, by which its run is pruned.
            with suppress(OSError):
                os.ftruncate(self._fd, size(self._fd))
        self._reserved_to = 0


@cache
def _allocator() -> Callable[[int, int, int], int]:
    """Returns an errno, or 0. `os.posix_fallocate` would not do, since it moves the end of the file."""
    if sys.platform != "linux" or sys.maxsize < 2**32:
        return lambda fd, offset, length: errno.ENOTSUP
    import ctypes

    fallocate = ctypes.CDLL(None, use_errno=True).fallocate
    fallocate.argtypes = [ctypes.c_int, ctypes.c_int, ctypes.c_int64, ctypes.c_int64]
    return lambda fd, offset, length: ctypes.get_errno() if fallocate(fd, _KEEP_SIZE, offset, length) else 0
