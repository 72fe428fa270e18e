"""Runs jobs as activities. A session is local to its machine, so the ledger travels in the heartbeat."""

import asyncio
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from datetime import timedelta
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace
from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError
from temporalio.worker import Worker

from agentsup_harnesses.events import CallEnded, CallStarted, Event
from agentsup_harnesses.exceptions import UsageError
from agentsup_harnesses.ledger import Ledger

from ... import aio, delivery
from ...engine import Engine, admit
from ...events import RolledBack, RollingBack
from ...redact import Redactor
from ...result import Result
from ...store.runs import JOURNAL, OwnedRun, new_id
from ..common import Parked
from ..directories import Directories
from .workflow import ACTIVITY, VERSION, JobWorkflow, Order, Progress, connect, encode

_BEAT = 0.5
_THROTTLE = timedelta(milliseconds=20)  # A call that ends later than the last heartbeat is not handed over.
_PARKED_FOR = 300
# Temporal takes no payload over 2 MB.
_CALLS, _DETAIL, _TEXT = 200, 500, 250_000


class Runner:
    def __init__(self, home: Path, say: Callable[[str], None]) -> None:
        self._home, self._say = home, say
        self._contact = time.monotonic()
        self._parked, self._parked_until = Parked(), 0.0
        self._directories = Directories()
        self._redact = Redactor().secrets

    async def keep_contact(self, client: Client) -> None:
        while True:
            asked = time.monotonic()
            with suppress(RPCError):
                await client.service_client.check_health(timeout=timedelta(seconds=5))
                self._contact = asked
            await asyncio.sleep(_BEAT)

    @activity.defn(name=ACTIVITY)
    async def run(self, payload: str) -> str:
        try:
            order = msgspec.json.decode(payload, type=Order)
            if order.version > VERSION:
                raise UsageError("the job comes from a newer agentsup than this worker's")
            entry = replace(order.entry, job=admit(order.entry.job, order.entry.policy))
        except ValueError as error:
            raise ApplicationError(str(error), non_retryable=True) from None
        beats = activity.info().heartbeat_details
        before = msgspec.json.decode(beats[0], type=Progress) if beats else order.progress
        is_here = before and (self._home / "runs" / before.run_id / JOURNAL).exists()
        with ExitStack() as claims:
            while not claims.enter_context(self._directories.claim(entry)):
                claims.close()
                activity.heartbeat(*beats)
                await asyncio.sleep(_BEAT)
            run_id = before.run_id if before and is_here else new_id()
            run = claims.enter_context(OwnedRun.create(self._home, run_id))
            if time.monotonic() > self._parked_until:
                self._parked.clear()
            self._say(f"job {entry.id}: {'resuming' if is_here else 'starting'} run {run_id}")
            engine = Engine(run, entry.job, entry.policy, before.ledger if before else None, self._parked)
            result = await self._supervise(engine, before)
        known = len(self._parked)
        self._parked.learn(result)
        if len(self._parked) > known:
            self._parked_until = time.monotonic() + _PARKED_FOR
        self._say(f"job {entry.id}: {result.status}")
        if len(result.text) > _TEXT:
            result = replace(result, warnings=(*result.warnings, f"The answer is cut; run {run_id} has all of it."))
        result = replace(result, text=self._redact(result.text[:_TEXT]))
        return encode(Progress(run_id, self._portable(engine.history.ledger), result))

    async def _supervise(self, engine: Engine, before: Progress | None) -> Result:
        def beat() -> None:
            # Until the engine has caught up, what we were handed says more than its ledger.
            caught_up = engine.history.open or engine.result
            ledger = engine.history.ledger if caught_up or engine.history.tries or not before else before.ledger
            activity.heartbeat(encode(Progress(engine.run.id, self._portable(ledger))))

        def on_event(event: Event) -> None:
            if isinstance(event, CallStarted | CallEnded | RollingBack | RolledBack):
                beat()

        timeout = activity.info().heartbeat_timeout
        assert timeout
        work = asyncio.create_task(aio._bridge(partial(_drive, engine), on_event))
        try:
            while not work.done():
                beat()
                if time.monotonic() - self._contact > timeout.total_seconds() / 2:  # Before it is given to another.
                    raise ApplicationError("the worker lost contact with the server")
                await asyncio.wait([work], timeout=_BEAT)
            return work.result()
        except asyncio.CancelledError:
            if not (details := activity.cancellation_details()) or not details.cancel_requested:
                raise
        finally:
            work.cancel()
            await asyncio.wait([work])
            beat()
        # The batch asked for the cancel. Returning keeps the ledger for when it is run again.
        return engine.result or Result(run_id=engine.run.id, status="cancelled", harness=engine.job.harness)

    def _portable(self, ledger: Ledger) -> Ledger:
        in_flight = [CallEnded(call, "unknown") for call in list(ledger.open.values())]
        calls = [*ledger.ended, *in_flight]
        return replace(
            ledger,
            ended=[
                replace(e, call=replace(e.call, detail=self._redact(e.call.detail)[:_DETAIL])) for e in calls[-_CALLS:]
            ],
            open={},
            omitted=ledger.omitted + max(len(calls) - _CALLS, 0),
            files=ledger.files[-_CALLS:],
            last_message=self._redact(ledger.last_message),
            effects=ledger.effects or bool(in_flight),
        )


async def _drive(engine: Engine, consume: delivery.Consumer | None) -> Result:
    assert consume
    result = await delivery.supervise(engine, consume)
    assert result
    return result


async def serve(address: str, namespace: str, queue: str, jobs: int, runner: Runner, ready: Callable[[], None]) -> int:
    """Works until a signal comes, and returns its number."""
    client, stopped = await connect(address, namespace), asyncio.Queue[int]()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopped.put_nowait, number)
    contact = asyncio.create_task(runner.keep_contact(client))
    async with Worker(
        client,
        task_queue=queue,
        workflows=[JobWorkflow],
        activities=[runner.run],
        max_concurrent_activities=jobs,
        max_cached_workflows=0,  # A lost worker then holds up no workflow.
        max_heartbeat_throttle_interval=_THROTTLE,
        default_heartbeat_throttle_interval=_THROTTLE,
    ):
        ready()
        received = await stopped.get()
    contact.cancel()
    return received
