"""A worker's `-j`. A job that waits for a limit to reset holds no slot, so the worker may take another meanwhile.

The SDK reserves a slot for each poll, long before a job comes. So there are two counts: of the jobs that the worker may
take from the server, and of those that may work.
"""

import asyncio
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio
from temporalio.worker import (
    CustomSlotSupplier,
    SlotMarkUsedContext,
    SlotPermit,
    SlotReleaseContext,
    SlotReserveContext,
)

MAX_WAITING = 32  # Each holds a thread and some descriptors.
_ASK_AGAIN = 0.05


class Slots(CustomSlotSupplier):
    """Any thread may use it."""

    def __init__(self, jobs: int) -> None:
        self._jobs = jobs
        self._taken = 0
        self._working: set[object] = set()
        self._waiting: set[object] = set()
        self._lock = threading.Lock()
        self._loop = asyncio.get_running_loop()
        self._news = asyncio.Event()

    async def reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit:
        while not (permit := self.try_reserve_slot(ctx)):
            await self._news.wait()
            self._news.clear()
        return permit

    def try_reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit | None:
        with self._lock:
            if self._taken >= self._jobs + min(len(self._waiting), MAX_WAITING):
                return None
            self._taken += 1
            return SlotPermit()

    def mark_slot_used(self, ctx: SlotMarkUsedContext) -> None:
        pass

    def release_slot(self, ctx: SlotReleaseContext) -> None:
        with self._lock:
            self._taken -= 1
        self._loop.call_soon_threadsafe(self._news.set)

    @asynccontextmanager
    async def working(self, job: object) -> AsyncIterator[None]:
        """On the job's own trio loop."""
        try:
            await self._until_it_may_work(job)
            yield
        finally:
            self._working.discard(job)

    @asynccontextmanager
    async def waiting(self, job: object) -> AsyncIterator[None]:
        self._working.discard(job)
        self._waiting.add(job)
        self._loop.call_soon_threadsafe(self._news.set)
        try:
            yield
        finally:
            self._waiting.discard(job)
        await self._until_it_may_work(job)

    async def _until_it_may_work(self, job: object) -> None:
        while True:
            with self._lock:
                if len(self._working) < self._jobs:
                    self._working.add(job)
                    return
            await trio.sleep(_ASK_AGAIN)
