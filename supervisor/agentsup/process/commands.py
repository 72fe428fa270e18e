"""Short commands, such as a probe or a rollback, contained like any other process."""

import os
from pathlib import Path

import trio
from msgspec import Struct

from . import tree

_KEPT = 2**20


class Captured(Struct, frozen=True):
    exit: tree.ExitReport
    stdout: str
    stderr: str


async def run(orders: tree.Command, stdio: list[int]) -> tree.ExitReport:
    """Runs a command until it ends, or until its time limit."""
    async with tree.spawn(orders, stdio) as command:
        with trio.move_on_after(max(orders.time_limit, 0)):
            await command.exited()
        command.stop("deadline")
        return await command.wait()


async def capture(orders: tree.Command, stdin: bytes = b"", scratch: Path | None = None) -> Captured:
    """Keeps the first MiB of each stream. `stdin` must fit into a pipe."""
    from tempfile import TemporaryFile

    reader, writer = os.pipe()
    os.write(writer, stdin)
    os.close(writer)
    with open(reader), TemporaryFile(dir=scratch) as stdout, TemporaryFile(dir=scratch) as stderr:
        exit = await run(orders, [reader, stdout.fileno(), stderr.fileno()])
        return Captured(exit, _text(stdout.fileno()), _text(stderr.fileno()))


def shell(command: str) -> list[str]:
    return ["/bin/sh", "-c", command]


def describe(exit: tree.ExitReport) -> str:
    if exit.stopped_by:
        return "timed out"
    if exit.interrupted:
        return "was interrupted"
    if exit.signal:
        return f"died of signal {exit.signal}"
    return f"exited with {exit.exit_code}"


def _text(fd: int) -> str:
    return os.pread(fd, _KEPT, 0).decode(errors="replace")
