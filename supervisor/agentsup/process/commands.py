"""The one runner of a command that is not an agent: a check, a setup, a rollback, the validator, a notice, a probe.

Each is contained like an attempt, and is stopped at its time limit or when it prints too much.
"""

import math
import os
from pathlib import Path
from typing import IO

import trio
from msgspec import Struct

from . import poller, spool, tree

_MAX_ANSWER = 2**20


class Finished(Struct, frozen=True):
    exit: tree.ExitReport
    output: str  # Its start and its end.

    @property
    def how(self) -> str:
        """As the rest of a sentence about the command."""
        if self.exit.stopped_by == "output_cap":
            return "printed more than --max-output allows"
        if self.exit.stopped_by:
            return "timed out"
        if self.exit.interrupted:
            return "was interrupted"
        if self.exit.signal:
            return f"died of signal {self.exit.signal}"
        return f"exited with {self.exit.exit_code}"


def shell(text: str) -> list[str]:
    """Both its streams go through the keeper's one pipe, so that they keep their order."""
    return ["/bin/sh", "-c", f"exec >&2\n{text}"]


async def run(
    command: tree.Command, log: Path | None = None, stdin: bytes = b"", max_output: float = math.inf
) -> Finished:
    """All that it prints is kept in `log`, if there is one."""
    from tempfile import TemporaryFile

    with spool.create(log) if log else _scratch() as output, TemporaryFile(dir=log and log.parent) as source:
        source.write(stdin)
        source.seek(0)
        exit = await _until_it_ends(command, [source.fileno(), output.fileno(), output.fileno()], max_output)
        return Finished(exit, spool.read_ends(output.fileno()))


async def ask(command: tree.Command) -> str | None:
    """What a program answers on stdout alone. None if it fails."""
    with _scratch() as answer, open(os.devnull, "r+") as nothing:
        exit = await _until_it_ends(command, [nothing.fileno(), answer.fileno(), nothing.fileno()], _MAX_ANSWER)
        return spool.read_ends(answer.fileno(), _MAX_ANSWER) if exit.succeeded else None


async def _until_it_ends(command: tree.Command, stdio: list[int], max_output: float) -> tree.ExitReport:
    def stop_a_flood() -> None:
        if poller.size(stdio[1]) > max_output:
            child.stop("output_cap")

    async with tree.spawn(command, stdio) as child:
        with trio.move_on_after(max(command.time_limit, 0)), poller.watching(stop_a_flood, (stdio[1], 0)):
            await child.exited()
        child.stop("deadline")
        return await child.wait()


def _scratch() -> IO[bytes]:
    from tempfile import TemporaryFile

    return TemporaryFile("a+b")
