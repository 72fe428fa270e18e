"""Disk space ahead of a growing file. We cannot see a write of the CLI's fail, so we see to it that none does."""

import errno
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from .poller import size

_AHEAD = 256 * 1024
_NEARLY_NONE = 16 * 1024
_KEEP_SIZE = 1


class Room:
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
