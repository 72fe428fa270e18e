"""Submits a batch to Temporal, and collects its results."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import trio
from msgspec import Struct
from msgspec.structs import replace

from agentsup_harnesses.errors import UsageError

from ...engine.delivery import sole_error
from ...result import Result
from ...store.home import StoreError
from .. import state
from ..common import JobStatus, Listener, is_fatal, is_final, standing_of
from ..jobs import BatchEntry, admitted
from ..options import (
    KeptOptions,
    check_directory,
    checks_given,
    directory_warning,
    kept,
    overruled_warnings,
    unchecked_warnings,
    unheeded,
)
from .payloads import MAX_ENTRY, VERSION, JobProgress, Order, size
from .server import Server, connected

_AT_ONCE = 16  # Short requests.
_LONG_POLLS = 50  # A server allows only so many, for all of its clients.
_SWEEP_PAUSE = 0.02  # Seconds between two looks at the jobs that have no long poll.
_LEAST_HEARTBEAT = 3


class _Plan(Struct, frozen=True):
    """A job has ended, or it is to be started, or else it is running."""

    entry: BatchEntry
    result: Result | None = None
    start: JobProgress | None = None
    is_known: bool = True


class Submission:
    def __init__(self, server: Server, home: Path, name: str, heartbeat: float, retry_failed: bool) -> None:
        self._server = server
        self._name = name
        self._heartbeat = max(heartbeat, _LEAST_HEARTBEAT)
        self._retry_failed = retry_failed
        # The server has the jobs. This has `notify`, which often holds a secret, and the ids of those that ended.
        self._notes = state.BatchState(home, name + state.ON_TEMPORAL)
        self._waiting: dict[str, BatchEntry] = {}
        self._polled: set[str] = set()
        self._giving_up = trio.Event()

    async def standings(self, entries: Sequence[BatchEntry]) -> list[JobStatus]:
        found: dict[str, JobStatus] = {}

        async def look(entry: BatchEntry) -> None:
            is_running = await remote.is_running(entry)
            if is_running is False:
                found[entry.key] = standing_of(entry, _result(await remote.end(entry)))
            else:
                found[entry.key] = JobStatus(entry.id, "submitted" if is_running else "pending")

        async with connected(self._server, self._name) as remote:
            await _for_each(entries, look, _AT_ONCE)
        return [found[entry.key] for entry in entries]

    async def run(self, entries: Sequence[BatchEntry], listener: Listener, stop: trio.Event) -> None:
        """`stop` only ends the watching: the jobs go on."""
        self._listener = listener
        with sole_error():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(_cancel_on, stop, nursery.cancel_scope)
                async with connected(self._server, self._name) as self._remote:
                    await self._submit(entries)
                    await self._watch()
                nursery.cancel_scope.cancel()

    async def _submit(self, entries: Sequence[BatchEntry]) -> None:
        """Every job is looked up first, so that a refusal starts nothing."""
        plans: dict[str, _Plan] = {}

        async def plan(entry: BatchEntry) -> None:
            plans[entry.key] = await self._plan(await trio.to_thread.run_sync(self._with_notify, entry))

        await _for_each(entries, plan, _AT_ONCE)
        await self._warn(await trio.to_thread.run_sync(self._notes.edit_warnings, entries))
        for entry in entries:
            result = plans[entry.key].result
            if result:
                await self._report(entry, result, earlier=True)

        async def start(entry: BatchEntry) -> None:
            plan = plans[entry.key]
            if plan.result or (plan.start and self._giving_up.is_set()):
                return
            if plan.entry.notify is not None:
                await self._note(plan.entry, None)
            if plan.start:
                order = Order(VERSION, replace(plan.entry, notify=None), self._heartbeat, plan.start, whole=True)
                await self._remote.start(order, again=plan.is_known)
            self._waiting[entry.key] = plan.entry

        await _for_each(entries, start, _AT_ONCE)

    async def _plan(self, entry: BatchEntry) -> _Plan:
        is_running = await self._remote.is_running(entry)
        if is_running is None:
            return _Plan(_sendable(entry), start=JobProgress(str(entry.job.cwd)), is_known=False)
        if is_running:
            order = await self._remote.order(entry)
            await self._check_directory(entry, order.progress.cwd)
            for flag in unheeded(entry, order.entry):
                await self._listener.warn(f"{flag} does not apply to the jobs that Temporal already has")
            await self._warn(overruled_warnings(entry, is_taken_up=True))
            return _Plan(entry)
        end = await self._remote.end(entry)
        await self._check_directory(entry, end.cwd)
        result = _result(end)
        if is_final(result, self._retry_failed):
            if checks_given(entry):  # Otherwise it is not worth a request.
                order = await self._remote.order(entry)
                await self._warn(unchecked_warnings(entry, order.entry.job))
            return _Plan(entry, result=result)
        await self._warn(overruled_warnings(entry, is_taken_up=True))
        earlier = (await self._remote.order(entry)).entry
        stored = KeptOptions(replace(earlier.job, cwd=end.cwd), earlier.policy)
        has_failed = result.status == "failed" and bool(result.attempts)
        resumed = kept(entry, stored, unfinished=bool(end.run_id) and not has_failed)
        for flag in unheeded(entry, resumed):
            await self._listener.warn(f"{flag} does not apply to the jobs that were interrupted")
        reported = result.attempts[-1].number if result.attempts else end.reported
        resumed = await trio.to_thread.run_sync(admitted, resumed)
        return _Plan(_sendable(resumed), start=replace(end, reported=reported, result=None))

    async def _warn(self, warnings: Iterable[str]) -> None:
        for warning in warnings:
            await self._listener.warn(warning)

    async def _check_directory(self, entry: BatchEntry, began_in: str) -> None:
        check_directory(entry, began_in)
        warning = directory_warning(entry, began_in)
        if warning:
            await self._listener.warn(warning)

    async def _watch(self) -> None:
        """The queue is about first in, first out. So the first jobs get a long poll, and the rest are asked in turn."""
        required_first = sorted(self._waiting.values(), key=lambda entry: not entry.required)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._cancel_when_giving_up)
            nursery.start_soon(self._sweep)
            await _for_each(required_first, self._collect, _LONG_POLLS)
            self._giving_up.set()  # With nothing left to cancel.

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

    def _with_notify(self, entry: BatchEntry) -> BatchEntry:
        with suppress(StoreError):
            saved = self._notes.load(entry.key)
            if saved and saved.notify is not None and "notify" not in entry.given:
                return replace(entry, notify=saved.notify)
        return entry

    async def _note(self, entry: BatchEntry, result: Result | None) -> None:
        verdict = Result(run_id=result.run_id, status=result.status, harness=result.harness) if result else None
        saved = state.JobRecord(state.VERSION, entry.id, result.run_id if result else "", verdict, notify=entry.notify)
        try:
            await trio.to_thread.run_sync(self._notes.save, entry.key, saved)
        except StoreError as error:
            await self._listener.warn(f"this machine will not remember the batch: {error}")


def _sendable(entry: BatchEntry) -> BatchEntry:
    if size(entry) > MAX_ENTRY:
        raise UsageError(f"job {entry.id} is over 1 MiB, too large for Temporal", "put its data in a file")
    return entry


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


async def _cancel_on(stop: trio.Event, scope: trio.CancelScope) -> None:
    await stop.wait()
    scope.cancel()
