"""Bytes on their way to a reader that may be slow."""

from collections.abc import Awaitable, Callable

import trio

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
    """`put` never waits. A writer that can afford to wait looks at `is_full`."""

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
