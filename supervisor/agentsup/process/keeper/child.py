"""The keeper's child, and the ways of ending all that it has started.

After a crash, the calls that were in flight may first end by themselves. Each is a session, named by its leader.
"""

import os
import time

from . import system
from .inbox import Inbox
from .system import signal

GIVE_UP_AFTER = 10  # Seconds of SIGKILL, for a child that we may not signal or that the kernel holds.

QUESTION = b"?"  # No marshalled report starts with it.
_ANSWER_WITHIN = 2
_LOOK_EVERY = 0.05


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
        self._sessions = {os.getpid()}  # The keeper leads one of its own.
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

    def pause(self, is_subreaper: bool) -> list[int]:
        """Returns the processes, or else the groups, that it has suspended. Parents come first."""

        def members() -> list[int]:
            if is_subreaper:
                return system.family(os.getpid(), system.parents())[1:]
            return [-group for group in (self.pid, *self.other_groups())]

        paused: list[int] = []
        while new := [pid for pid in members() if pid not in paused]:  # One may have forked meanwhile.
            for pid in new:
                system.kill(pid, signal.SIGSTOP)
            paused += new
        return paused

    def other_groups(self) -> list[int]:
        """Where orphans are out of reach: the further groups of the tree, parents first.

        An orphan is known by its session, which each call notes. The sweep cannot be left to find it, since macOS hides
        the environment of its own shells.
        """
        listing = system.listing()
        session_of = {pid: system.session(pid) for pid in listing}
        parents = {pid: parent for pid, (parent, _) in listing.items()}
        known = [pid for pid in listing if session_of[pid] in self._sessions and pid != os.getpid()]
        eldest = [pid for pid in known if parents[pid] not in known]
        members = [member for pid in eldest for member in system.family(pid, parents)]
        self._sessions = {os.getpid(), *filter(None, map(session_of.get, members))}
        groups = dict.fromkeys(listing[pid][1] for pid in members)
        return [group for group in groups if group not in (self.pid, os.getpid())]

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


def ask_what_to_spare(line: int, inbox: Inbox) -> list[int]:
    """Nothing is reaped meanwhile, so no exit status is missed."""
    system.write(line, QUESTION)
    until = time.monotonic() + _ANSWER_WITHIN
    while inbox.spared is None and not inbox.stopping and time.monotonic() < until:
        inbox.wait(until - time.monotonic())
    return inbox.spared or []


def settle(calls: list[int], child: Child, inbox: Inbox, seconds: float, grace: float) -> list[int]:
    """Ends everything else, and waits. Returns the calls that are still running when the wait is over."""
    child.awaited = dict.fromkeys(calls)
    started_at = time.monotonic()
    others_are_left = True
    while True:
        child.reap()
        running = [pid for pid in calls if child.awaited[pid] is None and system.session(pid) == pid]
        waited = time.monotonic() - started_at
        if not running or inbox.stopping or waited >= seconds:
            return running
        if others_are_left:  # Once they are gone, whatever appears is a call's, even in a session of its own.
            others_are_left = _end_others(calls, child, at_once=waited >= grace)
        inbox.wait(_LOOK_EVERY if others_are_left else seconds - waited)


def _end_others(calls: list[int], child: Child, at_once: bool) -> bool:
    """Signals the keeper's children that belong to no call, and says whether there were any."""
    parents = system.parents()
    others = [pid for pid, parent in parents.items() if parent == os.getpid() and system.session(pid) not in calls]
    for pid in others:
        # An agent that has outlived its launcher would answer SIGTERM by killing its calls, or go on working.
        is_agent = any(member in calls for member in system.family(pid, parents))
        if is_agent or at_once:
            system.kill(pid, signal.SIGKILL)
        else:
            child.terminate_once(pid)
    return bool(others)
