"""After a crash, the calls that were in flight may end by themselves. Each is a session, named by its leader."""

import os
import time

from . import system
from .child import Child
from .inbox import Inbox
from .system import signal

QUESTION = b"?"  # No marshalled report starts with it.
_ANSWER_WITHIN = 2
_LOOK_EVERY = 0.05


def ask(line: int, inbox: Inbox) -> list[int]:
    """Which calls to spare. Nothing is reaped meanwhile, so no exit status is missed."""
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
