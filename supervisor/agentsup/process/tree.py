"""The supervisor's end of a keeper: start a process tree, learn of its exit, stop it."""

import marshal
import os
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from hashlib import sha256
from pathlib import Path

import msgspec
import trio

from agentsup_harnesses.harness import Exit, StoppedBy

_KEEPER = str(Path(__file__).with_name("keeper.py"))
_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)  # The host may not be ignoring it.
_living: trio.lowlevel.RunVar[set["Tree"]] = trio.lowlevel.RunVar("agentsup.trees")


class _Report(Exit, frozen=True, kw_only=True):
    empty: bool = False


class Tree:
    def __init__(self, line: socket.socket) -> None:
        self.exit: _Report | None = None
        self._line = line
        self._heard = b""
        self._stopped_by: StoppedBy | None = None

    def stop(self, why: StoppedBy, at_once: bool = False) -> None:
        """SIGTERM now and SIGKILL after the grace, or else SIGKILL at once. The first reason counts."""
        words = [why] * (not self._stopped_by) + ["now"] * at_once
        self._stopped_by = self._stopped_by or why
        with suppress(OSError):
            self._line.send("".join(f"{word}\n" for word in words).encode(), _NO_SIGPIPE)

    async def wait(self) -> Exit:
        """Returns as soon as the whole tree has ended."""
        while not self.exit:
            await trio.lowlevel.wait_readable(self._line)
            try:
                data = self._line.recv(4096)
            except ConnectionError:
                data = b""
            self._heard += data
            if self._heard.endswith(b"\n"):
                self.exit = msgspec.json.decode(self._heard, type=_Report)
            elif not data:  # The keeper was killed, so its tree will be.
                self.exit = _Report(signal=9, stopped_by=self._stopped_by)
        return self.exit


def kill_all() -> None:
    """Ends every tree of this event loop without a grace."""
    for tree in _living.get(set()):
        tree.stop("cancel", at_once=True)


def marker(name: object) -> str:
    """A variable whose name is unique to one tree, so that trees can nest."""
    return f"AGENTSUP_TREE_{sha256(os.fsencode(str(name))).hexdigest()[:16]}"


@asynccontextmanager
async def spawn(
    argv: Sequence[str],
    *,
    cwd: str,
    env: Mapping[str, str],
    stdio: Sequence[int],
    grace: float,
    exit_file: Path | None = None,
    locks: Sequence[int] = (),
    litter: Sequence[str] = (),
) -> AsyncIterator[Tree]:
    """However the block is left, the tree is gone by then. `locks` stay held even if we are killed."""
    mark = marker(exit_file or os.urandom(16))
    orders = {
        "argv": list(argv),
        "cwd": cwd,
        "env": {**env, mark: "1", **({"PWD": cwd} if "PWD" in env else {})},
        "stdio": list(stdio),
        "locks": list(locks),
        "litter": list(litter),
        "grace": grace,
        "exit_file": str(exit_file or os.devnull),
        "parent": os.getpid(),
    }
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            keeper = subprocess.Popen(
                [sys.executable, "-I", "-S", _KEEPER, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=stdio[2],
                pass_fds=(theirs.fileno(), *stdio, *locks),
                start_new_session=True,
            )
        tree, living = Tree(ours), _living.get(set())
        _living.set(living)
        living.add(tree)
        try:
            data = marshal.dumps(orders)
            with suppress(ConnectionError):
                ours.sendall(len(data).to_bytes(8) + data)
            yield tree
        finally:
            with trio.CancelScope(shield=True):
                tree.stop("cancel")
                await tree.wait()
                living.remove(tree)
                while keeper.poll() is None:  # It exits right after its report.
                    await trio.sleep(0.001)
                if tree.exit and not tree.exit.empty:
                    await trio.to_thread.run_sync(sweep, mark)


def sweep(mark: str) -> None:
    """The second line of defence, for when no keeper proved the tree empty: kill what carries its marker."""
    import psutil

    for _ in range(20):
        marked = [p for p in psutil.process_iter(["environ"]) if mark in (p.info["environ"] or {})]
        if not marked:
            return
        for process in marked:
            with suppress(psutil.Error):
                process.kill()


async def capture(
    argv: Sequence[str],
    *,
    cwd: str,
    env: Mapping[str, str],
    timeout: float,
    stdin: str = os.devnull,
    locks: Sequence[int] = (),
) -> tuple[Exit, str, str]:
    """Runs a short command, contained like any other: its exit, and the first MiB of stdout and of stderr."""
    import tempfile

    with open(stdin) as given, tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        stdio = [given.fileno(), out.fileno(), err.fileno()]
        async with spawn(argv, cwd=cwd, env=env, stdio=stdio, grace=1, locks=locks) as tree:
            with trio.move_on_after(timeout):
                await tree.wait()
            tree.stop("deadline")
            exit = await tree.wait()
        stdout, stderr = (os.pread(fd, 2**20, 0).decode(errors="replace") for fd in stdio[1:])
    return exit, stdout, stderr


def describe(exit: Exit) -> str:
    if exit.stopped_by:
        return "timed out"
    return f"died of signal {exit.signal}" if exit.signal else f"exited with {exit.exit_code}"
