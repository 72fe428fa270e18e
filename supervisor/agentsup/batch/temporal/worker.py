"""A worker: it takes jobs from the queue, runs each, and keeps the server informed.

A session is local to its machine, so the ledger travels in the heartbeat. Whoever takes the job over can then tell a
new session what has been done.
"""

import asyncio
import os
import signal
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from datetime import timedelta
from pathlib import Path

import msgspec
import trio
from msgspec import Struct
from msgspec.structs import replace
from temporalio import activity
from temporalio.client import Client
from temporalio.service import RPCError
from temporalio.worker import FixedSizeSlotSupplier, Worker, WorkerTuner

from agentsup_harnesses.errors import UsageError

from ... import aio
from ...engine import delivery as engine
from ...engine.delivery import Consumer
from ...engine.loop import supervise
from ...engine.machine import secrets_of
from ...job import with_targets
from ...options import Job, NamedTarget
from ...result import Result
from ...store.follow import history_of
from ...store.runs import OwnedRun, RunBusy, by_id, new_id
from ..jobs import BatchEntry, admitted
from ..outcomes import result_of_error
from ..plan import is_final
from ..sharing import Directories, Parked
from .payloads import VERSION, JobProgress, Order, Packer, encode
from .server import Server, Unreachable
from .slots import Slots
from .workflow import ACTIVITY, JobWorkflow

_ASK_AGAIN = 0.5


class WorkerState(Struct, frozen=True):
    """What the jobs of one worker share."""

    home: Path
    say: Callable[[str], None]
    parked: Parked
    directories: Directories
    slots: Slots
    targets: Mapping[str, NamedTarget]  # Of its config file.
    own_variables: dict[str, str]  # Those of Temporal, which no child inherits.


class JobOnWorker:
    """A job's time on this worker. It is made on asyncio's loop, and `work` runs on a trio loop of its own."""

    def __init__(self, worker: WorkerState, order: Order) -> None:
        self.progress = order.progress  # Kept up to date, and not yet fit to send.
        self.changed = asyncio.Event()
        self._worker = worker
        self._order = order
        self._loop = asyncio.get_running_loop()

    async def work(self, _: Consumer | None) -> Result:
        entry = await trio.to_thread.run_sync(self._admit)
        claims = ExitStack()
        try:
            while True:
                run = await trio.to_thread.run_sync(self._claim, entry, claims)
                if run:
                    async with self._worker.slots.working(self):
                        return await self._supervise(entry, run)
                await trio.to_thread.run_sync(claims.close)
                await trio.sleep(_ASK_AGAIN)
        finally:
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(claims.close)

    def _admit(self) -> BatchEntry:
        order = self._order
        if order.version > VERSION:
            raise UsageError("the job comes from a newer agentsup than this worker's", "upgrade the worker")
        job = with_targets(order.entry.job, self._worker.targets)
        passed = {name: value for name, value in self._worker.own_variables.items() if name in job.pass_env}
        return admitted(replace(order.entry, job=replace(job, cwd=order.progress.cwd, env={**os.environ, **passed})))

    def _claim(self, entry: BatchEntry, claims: ExitStack) -> OwnedRun | None:
        if not claims.enter_context(self._worker.directories.claim(entry)):
            return None
        run_id = self.progress.run_id
        is_here = bool(run_id) and by_id(self._worker.home, run_id).begun()
        try:
            run = claims.enter_context(OwnedRun.create(self._worker.home, run_id if is_here else new_id()))
        except RunBusy:
            return None
        if not is_here:
            self.progress = replace(self.progress, run_id=run.id, reported=0)
            self._loop.call_soon_threadsafe(self.changed.set)
        self._worker.say(f"job {entry.id}: {'resuming' if is_here else 'starting'} run {run.id}")
        return run

    async def _supervise(self, entry: BatchEntry, run: OwnedRun) -> Result:
        result = await trio.to_thread.run_sync(run.result)
        if result and is_final(result, retry_failed=False) and len(result.attempts) > self.progress.reported:
            history = await trio.to_thread.run_sync(history_of, run)  # Its verdict never got through.
            self.progress = replace(self.progress, ledger=history.ledger)
            return result
        if result and result.follows:  # It has a message of its own in place of the line's prompt.
            start = await trio.to_thread.run_sync(run.start)
            entry = replace(entry, job=replace(with_targets(start.job, self._worker.targets), env=entry.job.env))
        return await supervise(
            run,
            entry.job,
            entry.policy,
            label=str(entry.id),
            inherited=self.progress.ledger,
            barred=self._worker.parked.bars,
            on_progress=self._note,
            neighbours=entry.neighbours,
            until_reset=lambda waiting: self._worker.slots.waiting(self),
        )

    def _note(self, snapshot: engine.Progress) -> None:
        if snapshot.ledger != self.progress.ledger:
            self.progress = replace(self.progress, ledger=snapshot.ledger)
            self._loop.call_soon_threadsafe(self.changed.set)


_LOOK_EVERY = 0.5
_THROTTLE = timedelta(milliseconds=20)  # A call that ends later than the last heartbeat is not handed over.
_PARKED_FOR = 300
_TO_SHUT_DOWN = 60
_WORKFLOW_TASKS = 100  # As is the SDK's default.


class Runner:
    def __init__(
        self, home: Path, targets: Mapping[str, NamedTarget], say: Callable[[str], None], slots: Slots
    ) -> None:
        self._packer = Packer(secrets_of(Job("", "", targets=targets)))  # First, so that it knows those secrets too.
        own = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("TEMPORAL_")}
        self._worker = WorkerState(home, say, Parked(), Directories(), slots, targets, own)
        self._contact = time.monotonic()
        self._parked_until = 0.0

    async def keep_contact(self, client: Client) -> None:
        while True:
            asked = time.monotonic()
            with suppress(RPCError):
                await client.service_client.check_health(timeout=timedelta(seconds=5))
                self._contact = asked
            await asyncio.sleep(_LOOK_EVERY)

    @activity.defn(name=ACTIVITY)
    async def run(self, payload: str) -> str:
        """It returns whatever happens: a failed activity would take the run's id and its ledger with it."""
        order = msgspec.json.decode(payload, type=Order)
        if time.monotonic() > self._parked_until:
            self._worker.parked.clear()
        job = JobOnWorker(self._worker, order)
        try:
            result = await self._attend(job, order.heartbeat)
        except Exception as error:
            result = result_of_error(order.entry, job.progress.run_id, error)
        if result:
            self._park(result)
        self._worker.say(f"job {order.entry.id}: {result.status if result else 'left to another worker'}")
        packing = asyncio.create_task(asyncio.to_thread(self._pack, replace(job.progress, result=result)))
        await _outlast_cancels(packing)
        return packing.result()

    async def _attend(self, job: JobOnWorker, heartbeat: float) -> Result | None:
        """None if this worker is stopped or cut off, or the batch has cancelled the job."""
        work = asyncio.create_task(aio._bridge(job.work, None))
        work.add_done_callback(lambda _: job.changed.set())
        try:
            with suppress(asyncio.CancelledError):
                await self._beat(job, work, heartbeat)
        finally:
            work.cancel()
            await _outlast_cancels(work)
        return None if work.cancelled() else work.result()

    async def _beat(self, job: JobOnWorker, work: asyncio.Task[Result], heartbeat: float) -> None:
        """A server may bill each heartbeat. So one is sent when there is news, and else only as the timeout needs."""
        job.changed.set()
        due_at = 0.0
        while time.monotonic() - self._contact < heartbeat / 2:
            is_last = work.done()
            if job.changed.is_set():
                job.changed.clear()
                payload = await asyncio.to_thread(self._pack, job.progress)
                due_at = 0
            if time.monotonic() >= due_at:
                activity.heartbeat(payload)
                due_at = time.monotonic() + heartbeat / 3
            if is_last:
                return
            if not work.done():
                with suppress(TimeoutError):
                    async with asyncio.timeout(_LOOK_EVERY):  # On Python 3.11, `wait_for` can swallow a cancel.
                        await job.changed.wait()

    def _pack(self, progress: JobProgress) -> str:
        ledger = self._packer.ledger(progress.ledger) if progress.ledger else None
        result = self._packer.result(progress.result) if progress.result else None
        return encode(replace(progress, ledger=ledger, result=result))

    def _park(self, result: Result) -> None:
        known = len(self._worker.parked)
        self._worker.parked.learn(result)
        if len(self._worker.parked) > known:
            self._parked_until = time.monotonic() + _PARKED_FOR


async def _outlast_cancels(task: asyncio.Task[object]) -> None:
    while not task.done():
        with suppress(asyncio.CancelledError):
            await asyncio.wait([task])


async def serve(
    server: Server, jobs: int, home: Path, targets: Mapping[str, NamedTarget], say: Callable[[str], None]
) -> int:
    """Works until a signal comes, and returns its number."""
    client = await server.connect()
    signals = asyncio.Queue[int]()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, number)
    slots = Slots(jobs)
    others = FixedSizeSlotSupplier(_WORKFLOW_TASKS)
    runner = Runner(home, targets, say, slots)
    contact = asyncio.create_task(runner.keep_contact(client))
    worker = Worker(
        client,
        task_queue=server.queue,
        workflows=[JobWorkflow],
        activities=[runner.run],
        tuner=WorkerTuner.create_composite(
            workflow_supplier=others, activity_supplier=slots, local_activity_supplier=others, nexus_supplier=others
        ),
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
