"""Everything that a keeper waits for: the supervisor's words, signals, the time limit and the tree's stderr."""

import os
import select
import time

from . import system
from .system import signal

_WATCHED = (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_LOOK_EVERY = 1.0  # Seconds between looks at the parent, where its death cannot be waited for.
_LONGEST_WAIT = 86400.0
_PIPE_READS = 32  # More than a pipe can hold.


class Inbox:
    def __init__(self, line: int, parent: int, time_limit: float) -> None:
        self.stopping = False
        self.reason: str | None = None  # None if a stranger's signal is why we stop: that is no cancel.
        self.hurried = False
        self.noted = False
        self.orphaned = False
        self.spared: list[int] | None = None
        self._line = line
        self._parent = parent
        self._deadline = time.monotonic() + time_limit
        self._pipe = -1
        self._stderr = -1
        self._poller = select.poll()  # `select` fails on descriptors above 1023.
        self._poller.register(line, select.POLLIN)
        self._signals = _signal_pipe()
        self._poller.register(self._signals, select.POLLIN)
        # A fork of the supervisor would hold the socket open, so watch the process itself too.
        self._parent_fd = system.pidfd(parent)
        if self._parent_fd is not None:
            self._poller.register(self._parent_fd, select.POLLIN)

    def pipe_to(self, stderr: int) -> int:
        """A pipe that is copied to this file. `echo >/dev/stderr` would truncate the file itself."""
        self._pipe, writer = os.pipe()
        self._stderr = stderr
        os.set_blocking(self._pipe, False)
        self._poller.register(self._pipe, select.POLLIN)
        return writer

    def empty_the_pipe(self) -> None:
        for _ in range(_PIPE_READS):
            if not self._copy():
                return

    def wait(self, seconds: float = _LONGEST_WAIT) -> None:
        """Until something happens, or at most this long."""
        if not self.stopping:
            seconds = min(seconds, self._deadline - time.monotonic())
        if self._parent_fd is None:
            seconds = min(seconds, _LOOK_EVERY)
        for fd, _ in self._poller.poll(max(seconds, 0) * 1000):
            if fd == self._pipe:
                self._copy()
            elif fd == self._signals:
                if set(system.read(fd)) != {signal.SIGCHLD}:
                    self._stop(None)
            elif fd == self._line:
                self._listen()
            else:
                self._lose_parent(fd)
        if os.getppid() != self._parent:
            self.orphaned = True
        if self.orphaned:
            self._stop("cancel")
        if time.monotonic() >= self._deadline:
            self._stop("deadline")

    def _listen(self) -> None:
        words = system.read(self._line).decode().split()
        if not words:
            self._lose_parent(self._line)
        for word in words:
            if word == "now":
                self.hurried = True
            elif word == "noted":
                self.noted = True
            elif word.startswith("spare"):
                self.spared = [int(pid) for pid in word.split(",")[1:]]
            else:
                self._stop(word)

    def _lose_parent(self, fd: int) -> None:
        self._poller.unregister(fd)
        self.orphaned = True

    def _stop(self, reason: str | None) -> None:
        if not self.stopping:
            self.stopping = True
            self.reason = reason

    def _copy(self) -> bool:
        data = system.read(self._pipe)
        system.write(self._stderr, data)
        return bool(data)


def _signal_pipe() -> int:
    """A pipe that gets the number of each signal."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    for number in _WATCHED:
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _WATCHED)
    return reader
