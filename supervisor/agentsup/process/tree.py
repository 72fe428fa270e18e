"""The supervisor's end of a keeper: start a process tree, learn of its exit, stop it."""

import marshal
import math
import os
import signal
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import msgspec
import trio
from msgspec import Struct, field

from agentsup_harnesses.verdict.evidence import Exit, StoppedBy

from . import keeper, sweep
from .keeper import system
from .keeper.child import GIVE_UP_AFTER, QUESTION

# The keeper's folder is named by the working directory, since its path would put "python" on the command line.
_START_KEEPER = "import os, sys; sys.path.append(os.getcwd()); import keeper; keeper.main()"
_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)  # The host may not be ignoring it.
_living: trio.lowlevel.RunVar[set["Tree"]] = trio.lowlevel.RunVar("agentsup.trees")


class Command(Struct, frozen=True, kw_only=True):
    """What a keeper is to run."""

    argv: Sequence[str]
    cwd: str
    env: Mapping[str, str]
    grace: float = 1.0
    kill_when: Sequence[StoppedBy] = ()  # At these stops the command's own process group gets no grace.
    time_limit: float = math.inf  # The keeper holds to it even while the supervisor is suspended.
    pauses_with_us: bool = False  # While the supervisor is suspended, so is the tree.
    settle: float = 0  # For how long the calls that we name may outlive a crash.
    marker: str = field(default_factory=lambda: sweep.marker(os.urandom(16)))
    locks: Sequence[int] = ()  # They stay held until the tree has ended, even if the supervisor is killed.
    placeholders: Sequence[str] = ()  # Empty directories to remove afterwards.
    note: str | None = None  # The file in which to note the exit, if the supervisor is not there to take it.


class ExitReport(Exit, frozen=True, kw_only=True):
    """How a tree ended."""

    interrupted: bool = False  # By a stranger, who signalled the keeper.
    empty: bool = False  # The keeper has proved that no process is left.
    stdout_size: int | None = None
    spared: Mapping[int, int | None] = {}  # The status of each call, if the keeper got it. A signal is negative.
    cut_off: Sequence[int] = ()  # Those of them that did not end by themselves.

    @property
    def succeeded(self) -> bool:
        """A command that is stopped may still exit with 0."""
        return self.exit_code == 0 and not self.stopped_by and not self.interrupted


class Tree:
    def __init__(self, command: Command, process: subprocess.Popen[bytes], line: socket.socket) -> None:
        self.report: ExitReport | None = None
        self.has_survivors = False  # The process has crashed, and the keeper asks what to `spare`.
        self._command = command
        self._keeper = process
        self._line = line
        self._stopped_by: StoppedBy | None = None
        self._give_up_at = math.inf
        self._has_spoken = False

    def stop(self, why: StoppedBy, at_once: bool = False) -> None:
        """SIGTERM now and SIGKILL after the grace, or else SIGKILL at once. The first reason counts."""
        if self._has_spoken:
            return
        if at_once:
            self._say("now")  # First, since the keeper answers the reason alone with SIGTERM.
        if not self._stopped_by:
            self._stopped_by = why
            self._give_up_at = trio.current_time() + self._command.grace + GIVE_UP_AFTER + 1
            self._say(why)

    async def exited(self) -> None:
        """Until the keeper has something to say. Unlike `wait`, it can be cancelled at no cost."""
        if not self._has_spoken and not self.has_survivors:
            await self._listen()

    async def ended(self) -> None:
        """Waits for the keeper's report. It can be cancelled at no cost."""
        while not self._has_spoken:
            await self._listen()

    def sessions(self) -> dict[int, list[str]]:
        """The arguments of each process of the tree that leads a session. It blocks."""
        _, *members = system.family(self._keeper.pid, system.parents())
        return {pid: system.arguments(pid) for pid in members if system.session(pid) == pid}

    def spare(self, leaders: Iterable[int]) -> None:
        """These sessions may end by themselves. The rest of the tree is ended now."""
        self._say(",".join(["spare", *map(str, leaders)]))

    async def wait(self) -> ExitReport:
        """Returns once the whole tree has ended, so that nothing can add to its output any more."""
        if not self.report:
            with trio.move_on_at(self._give_up_at):
                await self.ended()
            report = self._receive()
            if not report.empty:
                with trio.CancelScope(shield=True):
                    await trio.to_thread.run_sync(sweep.sweep, self._command.marker)
            self.report = report
        return self.report

    async def close(self) -> None:
        self.stop("cancel")
        await self.wait()
        self._say("noted")
        while self._keeper.poll() is None:  # It exits at once.
            self._keeper.send_signal(signal.SIGCONT)
            await trio.sleep(0.001)

    async def _listen(self) -> None:
        await trio.lowlevel.wait_readable(self._line)
        with suppress(OSError):
            if self._line.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT) == QUESTION:
                self._line.recv(1)
                self.has_survivors = True
                return
        self._has_spoken = True

    def _receive(self) -> ExitReport:
        try:
            return msgspec.convert(marshal.loads(self._line.recv(65536, socket.MSG_DONTWAIT)), ExitReport)
        except (OSError, EOFError):  # The keeper was killed, or does not answer. The sweep ends its tree.
            self._keeper.kill()
            stopped_by = None if self.has_survivors else self._stopped_by
            return ExitReport(signal=signal.SIGKILL.value, stopped_by=stopped_by, interrupted=not stopped_by)

    def _say(self, word: str) -> None:
        with suppress(OSError):
            self._line.send(f"{word}\n".encode(), _NO_SIGPIPE)
        self._keeper.send_signal(signal.SIGCONT)  # Someone may have suspended it.


def kill_all() -> None:
    """Ends every tree of this event loop without a grace."""
    for tree in _living.get(set()):
        tree.stop("cancel", at_once=True)


@asynccontextmanager
async def spawn(command: Command, stdio: Sequence[int]) -> AsyncIterator[Tree]:
    """However the block is left, the tree is gone by then. Put its exit on record before you leave."""
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            tree = Tree(command, _start_keeper(theirs.fileno(), stdio, command.locks), ours)
        living = _living.get(set())
        _living.set(living)
        living.add(tree)
        try:
            with suppress(ConnectionError):
                ours.sendall(_encode(command, stdio), _NO_SIGPIPE)
            yield tree
        finally:
            with trio.CancelScope(shield=True):
                await tree.close()
            living.remove(tree)


def _start_keeper(line: int, stdio: Sequence[int], locks: Sequence[int]) -> subprocess.Popen[bytes]:
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    env["PYTHONHOME"] = f"{sys.base_prefix}:{sys.base_exec_prefix}"  # Under another name, it cannot find its own.
    return subprocess.Popen(
        [keeper.NAME, "-S", "-P", "-c", _START_KEEPER, str(line)],
        executable=sys.executable,
        cwd=Path(__file__).parent,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=stdio[2],
        pass_fds=(line, *stdio, *locks),
        start_new_session=True,
    )


def _encode(command: Command, stdio: Sequence[int]) -> bytes:
    env = {**command.env, command.marker: "1"}
    if "PWD" in env:
        env["PWD"] = command.cwd
    fields = msgspec.structs.asdict(command) | {
        "env": env,
        "stdio": list(stdio),
        "parent": os.getpid(),
        "subreaper": has_subreaper(),
        "sweeper": [sys.executable, "-P", sweep.__file__, command.marker],
        "sweeper_env": dict(os.environ),
    }
    data = marshal.dumps(fields)
    return len(data).to_bytes(8) + data


def has_subreaper() -> bool:
    """The variable lets the tests take the path of other systems on Linux."""
    return sys.platform == "linux" and not os.environ.get("AGENTSUP_NO_SUBREAPER")
