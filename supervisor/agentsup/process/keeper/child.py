"""The keeper's child, and the two ways of ending all that it has started."""

import os
import time

from . import system
from .inbox import Inbox
from .system import signal

GIVE_UP_AFTER = 10  # Seconds of SIGKILL, for a child that we may not signal or that the kernel holds.


class Child:
    def __init__(self, argv: list[str], env: dict[str, str], stdio: list[int], inbox: Inbox) -> None:
        self.pid = os.posix_spawn(
            argv[0],
            argv,
            env,
            file_actions=[(os.POSIX_SPAWN_DUP2, fd, number) for number, fd in enumerate(stdio)],
            setpgroup=0,  # Not `setsid`, which Pythons built for an old glibc lack, as those of conda do.
            setsigmask=(),
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
        )
        self.status: int | None = None
        self.awaited: dict[int, int | None] = {}  # The statuses of other processes that someone wants to know.
        self._inbox = inbox
        self._terminated: set[int] = set()

    def is_running(self) -> bool:
        self.reap()
        return self.status is None

    def end_descendants(self, grace: float) -> bool:
        """For a subreaper. Returns whether the tree is empty, which having no child proves."""
        if not self.reap():
            return True
        first = system.family(os.getpid(), system.parents())
        end = time.monotonic() + grace
        while self.reap() and not self._inbox.hurried and time.monotonic() < end:
            left = end - time.monotonic()
            # A CLI that sees its tool die may report the call as finished, so it gets a head start.
            self._terminate(also=first if left < grace / 2 else [])
            self._inbox.wait(min(left, grace / 4, 0.25))
        end = time.monotonic() + GIVE_UP_AFTER
        while self.reap():
            if time.monotonic() > end:
                return False
            # Only our own children: until we reap them, their ids cannot pass to a stranger.
            for pid, parent in system.parents().items():
                if parent == os.getpid():
                    system.kill(pid, signal.SIGKILL)
            self._inbox.wait(0.002)
        return True

    def other_groups(self) -> list[int]:
        return system.groups_under(self.pid) if self.is_running() else []

    def end_process_groups(self, others: list[int], grace: float) -> None:
        """Where orphans are out of reach: the child's group, and then those of its descendants."""
        groups = [self.pid, *others]
        self._terminate_groups([self.pid], grace / 2)
        self._terminate_groups(others, grace / 2, watched=groups)
        for group in groups:
            system.kill(-group, signal.SIGKILL)
        end = time.monotonic() + GIVE_UP_AFTER
        while self.is_running() and time.monotonic() < end:
            self._inbox.wait(0.002)

    def _terminate_groups(self, groups: list[int], seconds: float, watched: list[int] | None = None) -> None:
        if self._inbox.hurried:
            return
        for group in groups:
            system.kill(-group, signal.SIGTERM)
            system.kill(-group, signal.SIGCONT)
        end = time.monotonic() + seconds
        while not self._inbox.hurried and time.monotonic() < end:
            self.reap()
            if not any(system.kill(-group, 0) for group in watched or groups):
                return
            self._inbox.wait(0.02)

    def _terminate(self, also: list[int]) -> None:
        """Our children, each once. What one starts in order to clean up is spared until it is orphaned."""
        parents = system.parents()
        family = system.family(os.getpid(), parents)
        for pid in family[1:]:
            if pid in self._terminated:
                continue
            if parents[pid] == os.getpid():
                self.terminate_once(pid)
            elif pid in also:
                self._terminated.add(pid)
                system.terminate_if_child_of(family, pid)

    def terminate_once(self, pid: int) -> None:
        """A child of the keeper's."""
        if pid not in self._terminated:
            self._terminated.add(pid)
            system.kill(pid, signal.SIGTERM)
            system.kill(pid, signal.SIGCONT)

    def reap(self) -> bool:
        """Whether the keeper has any child left."""
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if not pid:
                return True
            if pid == self.pid:
                self.status = os.waitstatus_to_exitcode(status)
            elif pid in self.awaited:
                self.awaited[pid] = os.waitstatus_to_exitcode(status)
