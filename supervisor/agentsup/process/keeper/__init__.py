"""The keeper: a small process that owns one CLI's whole tree, and outlives the supervisor to end it.

A process group is not enough, since every one of these CLIs starts its tools in new sessions. So on Linux the keeper is
a subreaper, and each orphan of the tree becomes its child. When the CLI exits, a stop is asked for or the supervisor
dies, it signals its children until it has none. That proves the tree empty, and never risks a reused process id. Other
systems have no subreaper, so there it notes the tree's sessions as they appear, and signals their groups in the end.

It holds the run's lock until then, and keeps the deadline even while the supervisor is suspended. A signal to the
keeper alone ends the attempt as a crash. If it is killed, `sweep` finds what it kept.

There is one for every attempt, so it imports nothing else of agentsup, and little of the standard library.
It talks with the supervisor over a socket:

    supervisor: the command, marshalled, after its length
    supervisor: perhaps a word for why to stop. `now` before it means no grace, and after it cuts the grace short
    keeper:     perhaps `?`, if the CLI has crashed, something of it lives on, and calls may settle
    supervisor: then `spare`, with a comma and a process id for each call
    keeper:     its report, marshalled, once the tree has ended
    supervisor: `noted`, once the exit is on record. Without that, the keeper leaves a note of it in a file
"""

import marshal
import os
import sys
import time

from . import system
from .child import Child, ask_what_to_spare, settle
from .inbox import Inbox
from .system import signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Fields = dict[str, Any]

NAME = "agentsup-keeper"
_ANSWER_WITHIN = 1
_TICK = 0.02
_BUSY = 0.05
_QUIET = 0.5


def main() -> None:
    line = int(sys.argv[1])
    command = _read_command(line)
    for fd in (line, *command["stdio"], *command["locks"]):
        os.set_inheritable(fd, False)
    if command["subreaper"]:
        system.become_subreaper(NAME)
    inbox = Inbox(line, command["parent"], command["time_limit"])
    report = _keep(command, line, inbox)
    report["ended_at"] = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    report["stdout_size"] = os.fstat(command["stdio"][1]).st_size
    if not _hand_over(report, line, inbox):
        _stand_in(command, report)
    os._exit(0)


def _read_command(line: int) -> "Fields":
    size = int.from_bytes(os.read(line, 8))
    data = b""
    while len(data) < size:
        more = os.read(line, size - len(data))
        if not more:
            sys.exit(1)
        data += more
    command: Fields = marshal.loads(data)
    return command


def _keep(command: "Fields", line: int, inbox: Inbox) -> "Fields":
    """Runs the tree to its end, and says how it ended."""
    placeholders = [path for path in command["placeholders"] if not os.path.lexists(path)]
    stdin, stdout, stderr = command["stdio"]
    try:
        os.chdir(command["cwd"])
        child = Child(command["argv"], command["env"], [stdin, stdout, inbox.pipe_to(stderr)], inbox)
    except OSError as error:
        system.write(stderr, os.fsencode(f"{error.filename}: {error.strerror}\n"))
        not_found = isinstance(error, FileNotFoundError) and error.filename != command["cwd"]
        return {"exit_code": 127 if not_found else 126, "empty": True}
    if command["pauses_with_us"] or not command["subreaper"]:
        _watch(child, inbox, command)
    while child.is_running() and not inbox.stopping:
        inbox.wait()
    stopped_by = inbox.reason if child.is_running() else None
    interrupted = inbox.stopping and not inbox.reason
    groups = [] if command["subreaper"] else child.other_groups()
    if stopped_by in command["kill_when"]:
        system.kill(-child.pid, signal.SIGKILL)
    cut_off = []
    if command["subreaper"]:
        if command["settle"] and child.status and not inbox.stopping and child.reap():
            cut_off = settle(ask_what_to_spare(line, inbox), child, inbox, command["settle"], command["grace"])
        empty = child.end_descendants(command["grace"])
    else:
        child.end_process_groups(groups, command["grace"])
        empty = False
    inbox.empty_the_pipe()
    for path in placeholders:
        system.remove_placeholder(path)
    status = -signal.SIGKILL if child.status is None else child.status
    ending = {"exit_code": status} if status >= 0 else {"signal": -status}
    cause = {"stopped_by": stopped_by, "interrupted": interrupted}
    return {**ending, **cause, "empty": empty, "spared": child.awaited, "cut_off": cut_off}


def _watch(child: Child, inbox: Inbox, command: "Fields") -> None:
    """For what no signal tells of: a supervisor that is suspended, and so cannot count, or a new session in the tree.

    Without /proc each look starts `ps`. So those are rare, but for just after the CLI has printed something.
    """
    size = 0
    looked_at = active_at = time.monotonic()
    while child.is_running() and not inbox.stopping:
        inbox.wait(_TICK)
        now = time.monotonic()
        if size != (size := os.fstat(command["stdio"][1]).st_size):
            active_at = now
        if not command["subreaper"]:
            if now - looked_at < (_BUSY if now - active_at < _QUIET else _QUIET):
                continue
            looked_at = now
            child.other_groups()
        if command["pauses_with_us"] and system.is_suspended(command["parent"]):
            paused = child.pause(command["subreaper"])
            while system.is_suspended(command["parent"]) and not inbox.stopping:
                inbox.wait(_BUSY if command["subreaper"] else _QUIET)
            for pid in reversed(paused):
                system.kill(pid, signal.SIGCONT)


def _hand_over(report: "Fields", line: int, inbox: Inbox) -> bool:
    """Whether the supervisor has taken the report."""
    system.write(line, marshal.dumps(report))
    until = time.monotonic() + _ANSWER_WITHIN
    while not inbox.noted and not inbox.orphaned and time.monotonic() < until:
        inbox.wait(until - time.monotonic())
    return inbox.noted


def _stand_in(command: "Fields", report: "Fields") -> None:
    """Does what a supervisor that is dead or suspended cannot."""
    import json  # It takes as long to import as the rest of the keeper takes to start.
    from contextlib import suppress

    if not report["empty"]:
        os.chdir("/")
        os.waitpid(os.posix_spawn(command["sweeper"][0], command["sweeper"], command["sweeper_env"]), 0)
    if command["note"]:
        # The run may be deleted or its disk full, and a traceback of ours would pass for the CLI's stderr.
        with suppress(OSError), open(command["note"], "w") as file:
            json.dump(report, file)
