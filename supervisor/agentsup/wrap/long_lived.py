"""A CLI that stays for several turns: its keeper, a pipe to its stdin, and the files that it writes to."""

import os
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import trio

from agentsup_harnesses.verdict.evidence import StoppedBy

from ..process import poller, spool, tree
from ..process.spool import ReservedSpace

_FULL = 2**20


class News:
    """Wakes whoever waits for a condition, so that they look at it again."""

    def __init__(self) -> None:
        self._waiting = trio.lowlevel.ParkingLot()

    def tell(self) -> None:
        self._waiting.unpark_all()

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self._waiting.park()


class Outbox:
    """Bytes for a reader that may be slow. `put` never waits; a writer that can afford to looks at `is_full`."""

    def __init__(self, write: Callable[[bytes], Awaitable[None]], on_written: Callable[[], None]) -> None:
        self._write = write
        self._on_written = on_written
        self._pieces: list[bytes] = []
        self._size = 0
        self._closed = False
        self._news = News()

    @property
    def is_full(self) -> bool:
        return self._size > _FULL

    def put(self, data: bytes) -> None:
        if data and not self._closed:
            self._pieces.append(data)
            self._size += len(data)
            self._news.tell()

    def close(self) -> None:
        self._closed = True
        self._news.tell()

    async def deliver(self) -> None:
        """Returns once it is closed and empty."""
        while True:
            await self._news.until(lambda: self._pieces or self._closed)
            if not self._pieces:
                return
            data = b"".join(self._pieces)
            self._pieces = []
            await self._write(data)
            self._size -= len(data)
            self._on_written()


Take = Callable[[bytes], Awaitable[None]]


class LongLivedCli:
    def __init__(self, command: tree.Command, folder: Path) -> None:
        self.stdin = Outbox(self._write, lambda: None)
        self.report: tree.ExitReport | None = None  # Once it has ended, and all its output has been taken.
        self.is_ending = False
        self._command = command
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
                async with tree.spawn(self._command, [reader, stdout, stderr]) as self.tree:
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
        space = ReservedSpace(fd)
        while data := await tail.receive(self._ended):
            if not space.keep():
                self.stop("output_cap")
            await take(data)
            self._taken[fd] = tail.offset
            self._news.tell()
