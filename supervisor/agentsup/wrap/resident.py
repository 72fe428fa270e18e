"""A CLI that stays for several turns: its keeper, a pipe to its stdin, and the files that it writes to."""

import os
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import trio

from agentsup_harnesses.harness import StoppedBy

from ..process import poller, spool, tree
from ..process.room import Room
from .outbox import News, Outbox

Take = Callable[[bytes], Awaitable[None]]


class Resident:
    def __init__(self, orders: tree.Orders, folder: Path) -> None:
        self.stdin = Outbox(self._write, lambda: None)
        self.report: tree.Report | None = None  # Once it has ended, and all its output has been taken.
        self.is_ending = False
        self._orders = orders
        self._folder = folder
        self._stopping = trio.CancelScope()
        self._ended = trio.Event()
        self._taken: dict[int, int] = {}  # How much of each file.
        self._news = News()

    async def run(
        self, take_stdout: Take, take_stderr: Take, on_survivors: Callable[[], None], task_status: trio.TaskStatus[None]
    ) -> None:
        """Only `stop` ends it early, so that even a cancelled attempt learns how it ended.

        After a crash that calls have outlived, `on_survivors` must see to it that they are spared or stopped.
        """
        with trio.CancelScope(shield=True), ExitStack() as files:
            stdout = self._spool(files, "process.stdout")
            stderr = self._spool(files, "process.stderr")
            reader, writer = os.pipe()
            self._pipe = trio.lowlevel.FdStream(writer)
            files.callback(self._pipe.close)
            stdin = files.enter_context(open(reader, "rb"))
            async with trio.open_nursery() as nursery:
                async with tree.spawn(self._orders, [reader, stdout, stderr]) as self.tree:
                    stdin.close()
                    nursery.start_soon(self._feed)
                    nursery.start_soon(self._follow, stdout, take_stdout)
                    nursery.start_soon(self._follow, stderr, take_stderr)
                    task_status.started()
                    with self._stopping:
                        await self.tree.exited()
                        self.is_ending = True
                        if self.tree.has_survivors:
                            await self._news.until(lambda: self._taken.get(stdout, 0) >= poller.size(stdout))
                            on_survivors()
                            await self.tree.ended()
                    report = await self.tree.wait()
                self._ended.set()
                self.stdin.close()
                self._pipe.close()
            self.report = report

    def stop(self, why: StoppedBy, at_once: bool = False) -> None:
        if not self._ended.is_set():
            self.tree.stop(why, at_once)
        self.is_ending = True
        self._stopping.cancel()

    def _spool(self, files: ExitStack, name: str) -> int:
        """The attempts keep what it holds, so it is left only if we are killed."""
        path = self._folder / name
        files.callback(path.unlink, missing_ok=True)
        return files.enter_context(spool.create(path)).fileno()

    async def _write(self, data: bytes) -> None:
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):  # Its exit will tell why.
            await self._pipe.send_all(data)

    async def _feed(self) -> None:
        await self.stdin.deliver()
        self._pipe.close()

    async def _follow(self, fd: int, take: Take) -> None:
        tail = spool.Tail(fd)
        room = Room(fd)
        while data := await tail.receive(self._ended):
            if not room.keep():
                self.stop("output_cap")
            await take(data)
            self._taken[fd] = tail.offset
            self._news.tell()
