"""Submits a batch to Temporal, and collects its results."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import trio
from msgspec import Struct
from msgspec.structs import replace

from agentsup_harnesses.errors import UsageError
from agentsup_harnesses.parsing.cuts import ends_of

from ...engine.delivery import cancel_on, sole_error
from ...result import Result
from ...store import runs
from ...store.home import StoreError
from .. import state
from ..dependencies import Dependencies, ParentsConflict
from ..jobs import BatchEntry, admitted_for_a_worker
from ..outcomes import JobStatus, Listener, is_fatal, status_after
from ..plan import KeptOptions, Past, Plan, plan
from ..sharing import Bases
from ..statuses import with_their_waits
from .payloads import MAX_ENTRY, VERSION, JobProgress, Order, size
from .server import Server, connected

_AT_ONCE = 16  # Short requests.
_LONG_POLLS = 50  # A server allows only so many, for all of its clients.
_SWEEP_PAUSE = 0.02  # Seconds between two looks at the jobs that have no long poll.
_LEAST_HEARTBEAT = 3
_MAX_NOTED = 4000  # Of an answer.


class _Known(Struct, frozen=True):
    """A job's plan, with how its latest workflow ended."""

    plan: Plan
    end: JobProgress | None = None


class Submission:
    def __init__(self, server: Server, home: Path, name: str, heartbeat: float, retry_failed: bool) -> None:
        self._server = server
        self._name = name
        self._heartbeat = max(heartbeat, _LEAST_HEARTBEAT)
        self._retry_failed = retry_failed
        # The server has the jobs. This has `notify`, which often holds a secret, and the ids of those that ended.
        self._notes = state.BatchState(home, name + state.ON_TEMPORAL)
        self._waiting: dict[str, BatchEntry] = {}
        self._bases = Bases()
        self._dependencies = Dependencies()
        self._polled: set[str] = set()
        self._long_polls = trio.CapacityLimiter(_LONG_POLLS)
        self._giving_up = trio.Event()

    async def statuses(self, entries: Sequence[BatchEntry]) -> list[JobStatus]:
        found: dict[str, tuple[JobStatus, Result | None]] = {}

        async def look(entry: BatchEntry) -> None:
            is_running = await self._remote.is_running(entry)
            if is_running is False:
                result = _result(await self._end_of(entry))
                found[entry.key] = status_after(entry, result), result
            else:
                found[entry.key] = JobStatus(entry.id, "submitted" if is_running else "pending"), None

        async with connected(self._server, self._name) as self._remote:
            entries = [await self._as_keyed(entry) for entry in entries]
            await _for_each(entries, look, _AT_ONCE)
        return await trio.to_thread.run_sync(with_their_waits, entries, [found[entry.key] for entry in entries])

    async def _end_of(self, entry: BatchEntry) -> JobProgress:
        """The server knows nothing of a follow-up, which this machine does if it shares the worker's state."""
        end = await self._remote.end(entry)
        run = runs.by_id(self._notes.home, end.run_id)
        latest = await trio.to_thread.run_sync(run.latest) if end.run_id else run
        result = await trio.to_thread.run_sync(latest.result) if latest.id != run.id else None
        return replace(end, run_id=latest.id, result=result) if result else end

    async def _as_keyed(self, entry: BatchEntry) -> BatchEntry:
        """Under the key that an older version gave it, if that is how the server knows it."""
        if not entry.line or await self._remote.is_running(entry) is not None:
            return entry
        noted = await trio.to_thread.run_sync(lambda: self._notes.records_by_id.get(entry.id, {}))
        for key in (entry.key_with(entry.job.schema), *noted):
            older = replace(entry, key=key)
            is_known = await self._remote.is_running(older) is not None
            if is_known and key == entry.key_with((await self._remote.order(older)).entry.job.schema):
                return older
        return entry

    async def run(self, entries: Sequence[BatchEntry], listener: Listener, stop: trio.Event) -> None:
        """`stop` only ends the watching: the jobs go on."""
        self._listener = listener
        with sole_error():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(cancel_on, stop, nursery.cancel_scope)
                async with connected(self._server, self._name) as self._remote:
                    await self._submit([await self._as_keyed(entry) for entry in entries])
                    await self._watch()
                nursery.cancel_scope.cancel()

    async def _submit(self, entries: Sequence[BatchEntry]) -> None:
        """Every job is looked up first, so that a refusal starts nothing."""
        known: dict[str, _Known] = {}

        async def look_up(entry: BatchEntry) -> None:
            known[entry.key] = await self._look_up(entry)

        await _for_each(entries, look_up, _AT_ONCE)
        await self._warn(self._bases.warnings(any(job.plan.action in ("resume", "wait") for job in known.values())))
        await self._warn(await trio.to_thread.run_sync(self._notes.edit_warnings, entries))
        for entry in entries:
            job = known[entry.key]
            if job.plan.action == "done" and job.end:
                await self._note(job.plan.entry, _result(job.end))
                await self._report(entry, _result(job.end), earlier=True)
        await _for_each(entries, lambda entry: self._start(known[entry.key]), _AT_ONCE)

    async def _look_up(self, entry: BatchEntry) -> _Known:
        is_running = await self._remote.is_running(entry)
        end = await self._end_of(entry) if is_running is False else None
        past = None if is_running is None else await self._past_of(entry, end)
        planned = plan(entry, past, self._retry_failed)
        await self._warn(planned.warnings)
        if planned.action == "start":
            planned = replace(planned, entry=await trio.to_thread.run_sync(self._bases.fixed_for, planned.entry))
        if planned.action == "resume":
            planned = replace(planned, entry=await trio.to_thread.run_sync(admitted_for_a_worker, planned.entry))
        if planned.action in ("start", "resume") and size(planned.entry) > MAX_ENTRY:
            raise UsageError(f"job {entry.id} is over 1 MiB, too large for Temporal", "put its data in a file")
        return _Known(planned, end)

    async def _past_of(self, entry: BatchEntry, end: JobProgress | None) -> Past:
        order = await self._remote.order(entry)
        cwd = (end or order.progress).cwd
        result = _result(end) if end else None
        noted = await trio.to_thread.run_sync(self._noted, entry)
        has_ended = result and (result.attempts or result.status != "failed")
        return Past(
            result=result if has_ended else None,
            options=KeptOptions(replace(order.entry.job, cwd=cwd), order.entry.policy),
            notify=noted.notify if noted else None,
            has_moved=entry.is_elsewhere_than(cwd),
            has_run=bool(end and end.run_id and result and result.status != "succeeded"),
            is_queued=not end,
        )

    async def _start(self, job: _Known) -> None:
        entry = job.plan.entry
        needs_a_workflow = job.plan.action in ("start", "resume")
        is_held_back = self._giving_up.is_set() or entry.key in self._bases.refused
        if job.plan.action == "done" or (needs_a_workflow and is_held_back):
            return
        if job.plan.action == "start" and entry.after:
            if self._dependencies.holds_back(entry):
                await self._listener.waits(entry, self._dependencies.why_it_waits(entry))
                return
            try:
                entry = await trio.to_thread.run_sync(self._dependencies.on_its_parents_work, entry)
            except ParentsConflict as conflict:
                await self._listener.waits(entry, str(conflict))
                return
            await self._listener.waits(entry, None)
        if entry.notify is not None:
            await self._note(entry, None)
        if needs_a_workflow:
            progress = _taken_up(job.end) if job.end else JobProgress(str(entry.job.cwd))
            order = Order(VERSION, replace(entry, notify=None, line=""), self._heartbeat, progress)
            await self._remote.start(order, again=bool(job.end))
        self._waiting[entry.key] = entry

    async def _warn(self, warnings: Iterable[str]) -> None:
        for warning in warnings:
            await self._listener.warn(warning)

    async def _watch(self) -> None:
        """The queue is about first in, first out. So the first jobs get a long poll, and the rest are asked in turn."""
        required_first = sorted(self._waiting.values(), key=lambda entry: not entry.required)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._cancel_when_giving_up)
            async with trio.open_nursery() as self._watchers:
                self._watchers.start_soon(self._sweep)
                await _for_each(required_first, self._collect, _LONG_POLLS)
            self._giving_up.set()  # With nothing left to cancel.
        for entry in self._dependencies.held_back():
            await self._listener.waits(entry, self._dependencies.why_it_waits(entry))

    async def _see_through(self, child: BatchEntry) -> None:
        await self._start(_Known(Plan("start", child)))
        async with self._long_polls:
            if child.key in self._waiting:
                await self._collect(self._waiting[child.key])

    async def _sweep(self) -> None:
        while self._waiting.keys() - self._polled:
            for entry in list(self._waiting.values()):
                if entry.key not in self._polled:
                    await trio.sleep(_SWEEP_PAUSE)
                    if await self._remote.is_running(entry) is False:
                        await self._collect(entry)

    async def _collect(self, entry: BatchEntry) -> None:
        if entry.key in self._polled:
            return
        self._polled.add(entry.key)
        result = _result(await self._remote.end(entry))
        del self._waiting[entry.key]
        await self._note(entry, result)
        await self._report(entry, result, earlier=False)

    async def _cancel_when_giving_up(self) -> None:
        await self._giving_up.wait()
        await _for_each(list(self._waiting.values()), self._remote.cancel, _AT_ONCE)

    async def _report(self, entry: BatchEntry, result: Result, earlier: bool) -> None:
        if is_fatal(entry, result):
            self._giving_up.set()
        await self._listener.finished(entry, result, earlier)
        for child in self._dependencies.ended(entry, result):
            self._watchers.start_soon(self._see_through, child)

    def _noted(self, entry: BatchEntry) -> state.JobRecord | None:
        with suppress(StoreError):
            return self._notes.load(entry.key)
        return None

    async def _note(self, entry: BatchEntry, result: Result | None) -> None:
        """With what a landing needs."""
        record = state.JobRecord(state.VERSION, entry.id, result.run_id if result else "", notify=entry.notify)
        if result:
            verdict = replace(result, attempts=(), checks=(), data=None, text=ends_of(result.text, _MAX_NOTED))
            record = replace(record, result=verdict, options=state.to_store(KeptOptions(entry.job, entry.policy)))
        try:
            if await trio.to_thread.run_sync(self._noted, entry) != record:
                await trio.to_thread.run_sync(self._notes.save, entry.key, record)
        except StoreError as error:
            await self._listener.warn(f"this machine will not remember the batch: {error}")


def _taken_up(end: JobProgress) -> JobProgress:
    attempts = _result(end).attempts
    return replace(end, reported=attempts[-1].number if attempts else end.reported, result=None)


def _result(end: JobProgress) -> Result:
    assert end.result
    return end.result


async def _for_each(entries: Iterable[BatchEntry], act: Callable[[BatchEntry], Awaitable[None]], at_once: int) -> None:
    queue = iter(entries)

    async def take_turns() -> None:
        for entry in queue:
            await act(entry)

    async with trio.open_nursery() as nursery:
        for _ in range(at_once):
            nursery.start_soon(take_turns)
