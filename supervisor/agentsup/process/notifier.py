"""Linux's inotify, for those who cannot wait for the poller. Where it is missing or used up, they have to."""

import os
import sys
from collections.abc import Callable

import trio

_MODIFY = 0x2
_ONE_SHOT = 0x80000000  # Writes that nobody is waiting for then cost nothing.


class Notifier:
    def __init__(self, on_write: Callable[[], None]) -> None:
        self._fd = -1
        if sys.platform == "linux":
            import ctypes

            self._libc = ctypes.CDLL(None)
            self._libc.inotify_add_watch.argtypes = [ctypes.c_int, ctypes.c_char_p, ctypes.c_uint32]
            self._fd = self._libc.inotify_init1(os.O_CLOEXEC | os.O_NONBLOCK)
        if self._fd >= 0:
            trio.lowlevel.spawn_system_task(self._run, on_write)

    def expect_write(self, fd: int) -> None:
        if self._fd >= 0:
            self._libc.inotify_add_watch(self._fd, b"/proc/self/fd/%d" % fd, _MODIFY | _ONE_SHOT)

    async def _run(self, on_write: Callable[[], None]) -> None:
        try:
            while True:
                await trio.lowlevel.wait_readable(self._fd)
                os.read(self._fd, 4096)
                on_write()
        finally:
            os.close(self._fd)
            self._fd = -1
