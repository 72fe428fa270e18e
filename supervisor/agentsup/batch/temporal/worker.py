"""Runs jobs as activities. A session is local to its machine, so the ledger travels in the heartbeat."""

import asyncio
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from datetime import timedelta
from pathlib import Path

import msgspec
from msgspec.structs import replace
from temporalio import activity
from temporalio.client import Client
from temporalio.service import RPCError
from temporalio.worker import Worker

from agentsup_harnesses.events import CallEnded, CallStarted, Event
from agentsup_harnesses.exceptions import UsageError

from ... import aio
from ...engine.delivery import Consumer
from ...engine.invocation import admit
from ...engine.loop import supervise
from ...engine.progress import Latest
from ...events import RolledBack, RollingBack
from ...recovery.ledger import Ledger
from ...result import Result
from ...store.follow import history_of
from ...store.redact import Redactor
from ...store.runs import OwnedRun, by_id, new_id
from ..common import Parked, is_final
from ..directories import Directories
from ..jobs import Entry
from .workflow import ACTIVITY, VERSION, JobWorkflow, Order, Progress, Unreachable, connect, encode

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
        order = msgspec.json.decode(payload, type=Order)
        entry, before = order.entry, order.progress
        try:
            if order.version > VERSION:
                raise UsageError("the job comes from a newer agentsup than this worker's")
            entry = replace(entry, job=admit(replace(entry.job, cwd=before.cwd), entry.policy))
        except UsageError as error:
            refusal = Result(run_id=before.run_id, status="failed", harness=entry.job.harness, reason=str(error))
            return encode(replace(before, result=refusal))
        if not (is_here := before.run_id and by_id(self._home, before.run_id).begun()):
            before = replace(before, run_id=new_id(), reported=0)
        with ExitStack() as claims:
            while not claims.enter_context(self._directories.claim(entry)):
                claims.close()
                activity.heartbeat()
                await asyncio.sleep(_BEAT)
            run = claims.enter_context(OwnedRun.create(self._home, before.run_id))
            if time.monotonic() > self._parked_until:
                self._parked.clear()
            self._say(f"job {entry.id}: {'resuming' if is_here else 'starting'} run {run.id}")
            result = run.result()
            if result and is_final(result, False) and len(result.attempts) > before.reported:  # It never got through.
                ledger = history_of(run).ledger
            else:
                latest = Latest()
                latest.progress = replace(latest.progress, ledger=before.ledger or Ledger())
                result = await self._supervise(run, entry, before, latest)
                ledger = latest.progress.ledger
        self._say(f"job {entry.id}: {result.status if result else 'left to another worker'}")
        return encode(replace(before, ledger=self._portable(ledger), result=result and self._conclude(result)))

    def _conclude(self, result: Result) -> Result:
        known = len(self._parked)
        self._parked.learn(result)
        if len(self._parked) > known:
            self._parked_until = time.monotonic() + _PARKED_FOR
        cut = [f"The answer is cut; run {result.run_id} has all of it."] * (len(result.text) > _TEXT)
        return replace(result, text=self._redact(result.text[:_TEXT]), warnings=(*result.warnings, *cut))

    async def _supervise(self, run: OwnedRun, entry: Entry, before: Progress, latest: Latest) -> Result | None:
        """None if this worker is stopped or cut off, or the batch has cancelled the job."""

        def beat() -> None:
            activity.heartbeat(encode(replace(before, ledger=self._portable(latest.progress.ledger))))

        def on_event(event: Event) -> None:
            if isinstance(event, CallStarted | CallEnded | RollingBack | RolledBack):
                beat()

        async def drive(consume: Consumer | None) -> Result:
            return await supervise(
                run,
                entry.job,
                entry.policy,
                inherited=before.ledger,
                barred=self._parked,
                consume=consume,
                on_progress=latest,
            )

        timeout = activity.info().heartbeat_timeout
        assert timeout
        work = asyncio.create_task(aio._bridge(drive, on_event))
        with suppress(asyncio.CancelledError):
            while not work.done() and time.monotonic() - self._contact < timeout.total_seconds() / 2:
                beat()
                await asyncio.wait([work], timeout=_BEAT)
        work.cancel()
        await asyncio.wait([work])
        beat()
        return None if work.cancelled() else work.result()

    def _portable(self, ledger: Ledger) -> Ledger:
        calls = [
            replace(entry, call=replace(entry.call, detail=self._redact(entry.call.detail)[:_DETAIL]))
            for entry in ledger.calls[-_CALLS:]
        ]
        return replace(
            ledger,
            calls=tuple(calls),
            omitted=ledger.omitted + len(ledger.calls) - len(calls),
            files=ledger.files[-_CALLS:],
            last_message=self._redact(ledger.last_message),
        )


async def serve(address: str, namespace: str, queue: str, jobs: int, runner: Runner, ready: Callable[[], None]) -> int:
    """Works until a signal comes, and returns its number."""
    client, stopped = await connect(address, namespace), asyncio.Queue[int]()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopped.put_nowait, number)
    contact = asyncio.create_task(runner.keep_contact(client))
    worker = Worker(
        client,
        task_queue=queue,
        workflows=[JobWorkflow],
        activities=[runner.run],
        max_concurrent_activities=jobs,
        max_cached_workflows=0,  # A lost worker then holds up no workflow.
        max_heartbeat_throttle_interval=_THROTTLE,
        default_heartbeat_throttle_interval=_THROTTLE,
    )
    try:
        async with worker:
            ready()
            return await stopped.get()
    except RuntimeError as error:
        raise Unreachable(f"the worker lost its server: {error}", "start it again") from error
    finally:
        contact.cancel()
