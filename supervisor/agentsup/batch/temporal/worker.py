"""Takes jobs from the queue, and keeps the server informed of each."""

import asyncio
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import msgspec
from msgspec.structs import replace
from temporalio import activity
from temporalio.client import Client
from temporalio.service import RPCError
from temporalio.worker import Worker

from ... import aio
from ...result import Result
from ..common import Parked, result_of_error
from ..directories import Directories
from .activity import Site, Visit
from .payloads import Order, Packer, Progress, encode
from .server import Server, Unreachable
from .workflow import ACTIVITY, JobWorkflow

_BEAT = 0.5
_THROTTLE = timedelta(milliseconds=20)  # A call that ends later than the last heartbeat is not handed over.
_PARKED_FOR = 300
_TO_SHUT_DOWN = 60


class Runner:
    def __init__(self, home: Path, say: Callable[[str], None]) -> None:
        self._site = Site(home, say, Parked(), Directories())
        self._packer = Packer()
        self._contact = time.monotonic()
        self._parked_until = 0.0

    async def keep_contact(self, client: Client) -> None:
        while True:
            asked = time.monotonic()
            with suppress(RPCError):
                await client.service_client.check_health(timeout=timedelta(seconds=5))
                self._contact = asked
            await asyncio.sleep(_BEAT)

    @activity.defn(name=ACTIVITY)
    async def run(self, payload: str) -> str:
        """It returns whatever happens: a failed activity would take the run's id and its ledger with it."""
        order = msgspec.json.decode(payload, type=Order)
        if time.monotonic() > self._parked_until:
            self._site.parked.clear()
        visit = Visit(self._site, order)
        try:
            result = await self._attend(visit, order.heartbeat)
        except Exception as error:
            result = result_of_error(order.entry, visit.progress.run_id, error)
        if result:
            self._park(result)
        self._site.say(f"job {order.entry.id}: {result.status if result else 'left to another worker'}")
        packing = asyncio.create_task(asyncio.to_thread(self._pack, replace(visit.progress, result=result)))
        await _outlast_cancels(packing)
        return packing.result()

    async def _attend(self, visit: Visit, heartbeat: float) -> Result | None:
        """None if this worker is stopped or cut off, or the batch has cancelled the job."""
        work = asyncio.create_task(aio._bridge(visit.work, None))
        work.add_done_callback(lambda _: visit.changed.set())
        try:
            with suppress(asyncio.CancelledError):
                await self._beat(visit, work, heartbeat)
        finally:
            work.cancel()
            await _outlast_cancels(work)
        return None if work.cancelled() else work.result()

    async def _beat(self, visit: Visit, work: asyncio.Task[Result], heartbeat: float) -> None:
        visit.changed.set()
        while time.monotonic() - self._contact < heartbeat / 2:
            is_last = work.done()
            if visit.changed.is_set():
                visit.changed.clear()
                payload = await asyncio.to_thread(self._pack, visit.progress)
            activity.heartbeat(payload)
            if is_last:
                return
            if not work.done():
                with suppress(TimeoutError):
                    await asyncio.wait_for(visit.changed.wait(), _BEAT)

    def _pack(self, progress: Progress) -> str:
        ledger = self._packer.ledger(progress.ledger) if progress.ledger else None
        result = self._packer.result(progress.result) if progress.result else None
        return encode(replace(progress, ledger=ledger, result=result))

    def _park(self, result: Result) -> None:
        known = len(self._site.parked)
        self._site.parked.learn(result)
        if len(self._site.parked) > known:
            self._parked_until = time.monotonic() + _PARKED_FOR


async def _outlast_cancels(task: asyncio.Task[object]) -> None:
    while not task.done():
        with suppress(asyncio.CancelledError):
            await asyncio.wait([task])


async def serve(server: Server, jobs: int, home: Path, say: Callable[[str], None]) -> int:
    """Works until a signal comes, and returns its number."""
    client = await server.connect()
    signals = asyncio.Queue[int]()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, number)
    runner = Runner(home, say)
    contact = asyncio.create_task(runner.keep_contact(client))
    worker = Worker(
        client,
        task_queue=server.queue,
        workflows=[JobWorkflow],
        activities=[runner.run],
        max_concurrent_activities=jobs,
        max_cached_workflows=0,  # A lost worker then holds up no workflow.
        max_heartbeat_throttle_interval=_THROTTLE,
        default_heartbeat_throttle_interval=_THROTTLE,
    )
    try:
        async with worker:
            say(f"taking up to {jobs} at once from {server.address}, queue {server.queue}")
            received = await signals.get()
            _exit_soon(received)
            return received
    except RuntimeError as error:
        raise Unreachable(f"the worker lost its server: {error}", "start it again") from error
    finally:
        contact.cancel()


def _exit_soon(number: int) -> None:
    """The SDK's shutdown can wait for ever on a server that has gone. The keepers end our agents in any case."""
    loop = asyncio.get_running_loop()
    loop.call_later(_TO_SHUT_DOWN, os._exit, 128 + number)
    for again in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(again, os._exit, 128 + number)
