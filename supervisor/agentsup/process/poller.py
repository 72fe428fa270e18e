"""One task for each event loop looks at every file that someone is waiting on."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

import trio
from msgspec import Struct

_TICK = 0.05
_QUIET_AFTER = 40  # Ticks. From then on a file is looked at only every fifth.
_FROZEN_AFTER = 1.0  # A longer gap between two ticks means that this process was suspended.


def size(fd: int) -> int:
    return os.lseek(fd, 0, os.SEEK_END)  # A third of the cost of fstat, and the files are append-only.


class _Watch(Struct, frozen=True, eq=False):
    wake: Callable[[], None]
    sizes: Sequence[tuple[int, int]]
    since: int
    at_once: bool

    def look(self) -> None:
        for fd, known in self.sizes:
            if size(fd) != known:
                self.wake()


class _Poller:
    def __init__(self) -> None:
        self.watches: set[_Watch] = set()
        self.tick = 0
        self._running = False
        self._seen_at = 0.0
        self._frozen_for = 0.0
        self._writes: WriteWatcher | None = None

    def start(self) -> None:
        if not self._running:
            self._running = True
            self._seen_at = trio.current_time()
            trio.lowlevel.spawn_system_task(self._run)

    @contextmanager
    def hurrying(self, watch: _Watch) -> Iterator[None]:
        self._writes = self._writes or WriteWatcher(self._look_at_all)
        with self._writes.expecting([fd for fd, _ in watch.sizes]):
            watch.look()
            yield

    def _look_at_all(self) -> None:
        for watch in self.watches:
            if watch.at_once:
                watch.look()

    def awake_time(self) -> float:
        now = trio.current_time()
        if self._running and now - self._seen_at > _FROZEN_AFTER:
            self._frozen_for += now - self._seen_at
        self._seen_at = now
        return now - self._frozen_for

    async def _run(self) -> None:
        while self.watches:
            await trio.sleep(_TICK)
            self.awake_time()
            self.tick += 1
            newer_than = self.tick - _QUIET_AFTER if self.tick % 5 else -1
            for watch in self.watches:
                if watch.since > newer_than:
                    watch.look()
        self._running = False


_pollers: trio.lowlevel.RunVar[_Poller] = trio.lowlevel.RunVar("agentsup.poller")


def _poller() -> _Poller:
    try:
        return _pollers.get()
    except LookupError:
        _pollers.set(_Poller())
        return _pollers.get()


@contextmanager
def watching(wake: Callable[[], None], *sizes: tuple[int, int], at_once: bool = False) -> Iterator[None]:
    """Calls `wake` when one of these descriptors no longer has the size given with it.

    `at_once` is for a relay. Whoever only takes note is better off without it, and reads many lines at a time.
    """
    poller = _poller()
    watch = _Watch(wake, sizes, poller.tick, at_once)
    poller.watches.add(watch)
    poller.start()
    try:
        with poller.hurrying(watch) if at_once else nullcontext():
            yield
    finally:
        poller.watches.remove(watch)


def awake_time() -> float:
    """A clock that stands still while we are suspended. The CLI most likely was too, and so was not idle."""
    return _poller().awake_time()


_MODIFY = 0x2
_ONE_SHOT = 0x80000000  # Writes that nobody is waiting for then cost nothing.


class WriteWatcher:
    """Linux's inotify, for those who cannot wait for the next tick. Where it is missing or used up, they have to."""

    def __init__(self, on_write: Callable[[], None]) -> None:
        self._fd = -1
        if sys.platform == "linux":
            import ctypes

            self._libc = ctypes.CDLL(None)
            self._libc.inotify_add_watch.argtypes = [ctypes.c_int, ctypes.c_char_p, ctypes.c_uint32]
            self._fd = self._libc.inotify_init1(os.O_CLOEXEC | os.O_NONBLOCK)
        if self._fd >= 0:
            trio.lowlevel.spawn_system_task(self._run, on_write)

    @contextmanager
    def expecting(self, fds: Sequence[int]) -> Iterator[None]:
        """A watch must not stay behind: with one in place, the kernel takes some 15 ms to close our descriptor."""
        if self._fd < 0:
            yield
            return
        watches = [self._libc.inotify_add_watch(self._fd, b"/proc/self/fd/%d" % fd, _MODIFY | _ONE_SHOT) for fd in fds]
        try:
            yield
        finally:
            for watch in watches:
                self._libc.inotify_rm_watch(self._fd, watch)

    async def _run(self, on_write: Callable[[], None]) -> None:
        try:
            while True:
                await trio.lowlevel.wait_readable(self._fd)
                os.read(self._fd, 4096)
                on_write()
        finally:
            os.close(self._fd)
            self._fd = -1
