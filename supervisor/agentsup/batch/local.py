"""A batch on this machine.

Several batches may run over one file at once. Each job is claimed under a lock, and planned again then, since another
batch may have begun or ended it meanwhile.
"""

from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import trio
from msgspec import Struct
from msgspec.structs import replace

from agentsup_harnesses.errors import Error
from agentsup_harnesses.events import Usage

from ..engine.delivery import Latest
from ..engine.loop import supervise
from ..events import Waiting
from ..history.calls import LOST
from ..history.usage import Cost, cost_of
from ..job import Target, targets
from ..result import Result
from ..store.home import StoreError
from ..store.runs import OwnedRun, Run, RunBusy, by_id
from .dependencies import Dependencies, ParentsConflict
from .jobs import BatchEntry, JobId, admitted
from .outcomes import Listener, is_fatal, result_of_error, wait_in_words
from .plan import KeptOptions, plan
from .queue import Queue
from .sharing import Bases, Directories, Parked, Use, use_of
from .spending import Account, check_enforceable, usage_of_job, with_estimate
from .state import VERSION, BatchState, JobRecord, past_of, to_store

_ASK_AGAIN = 0.2  # Seconds until we look again at jobs that another process holds.
_Need = tuple[Use | None, tuple[Target, ...]]


class _Work(Struct, frozen=True):
    entry: BatchEntry
    run: OwnedRun
    record: JobRecord


class _EndedElsewhere(Struct, frozen=True):
    result: Result
    warnings: Sequence[str]


class Batch:
    """Each entry goes through `prepare` before `run` gets it."""

    def __init__(
        self, home: Path, name: str, jobs: int, stagger: float, retry_failed: bool, total_cost: float | None
    ) -> None:
        self.running: dict[JobId, Latest] = {}
        self.parked = Parked()
        self.cost: Cost | None = None  # Once it has run.
        self._state = BatchState(home, name)
        self._slots = trio.Semaphore(jobs)
        self._stagger = stagger
        self._retry_failed = retry_failed
        self._total_cost = total_cost
        self._directories = Directories()
        self._queue = Queue(_need_of, self._must_wait)
        self._dependencies = Dependencies()
        self._limited: Counter[tuple[Target, ...]] = Counter()  # The targets of the jobs that wait for a reset.
        self._without_slot: set[str] = set()
        self._begun: set[str] = set()
        self._news = trio.Event()  # A job has let go of what others may be waiting for.
        self._keys_running: dict[str, Latest] = {}
        self._earlier: dict[str, Result | None] = {}
        self._why_spent: str | None = None
        self._done: set[str] = set()
        self._warnings: list[str] = []
        self._bases = Bases()
        self._resumed: list[Run] = []

    def prepare(self, entry: BatchEntry) -> BatchEntry:
        """The job with the options that it will run with."""
        entry = self._state.as_keyed(entry)
        try:
            record = self._state.load(entry.key)
            past = past_of(entry, record, self._state.home) if record else None
        except StoreError:  # The job will meet it again, and fail alone.
            return entry
        self._earlier[entry.key] = past.result if past else None
        planned = plan(entry, past, self._retry_failed)
        self._warnings += planned.warnings
        if planned.action == "done":
            self._done.add(entry.key)
            return planned.entry  # It need not be able to run any more: its directory may have been cleared away.
        entry = admitted(planned.entry)
        if self._total_cost is not None:
            check_enforceable(entry, self._total_cost)
        if not record:
            return self._bases.fixed_for(entry)
        self._begun.add(entry.key)
        self._resumed.append(by_id(self._state.home, record.run_id))
        return entry

    async def run(self, entries: Sequence[BatchEntry], listener: Listener, stop: trio.Event) -> None:
        """`stop` cancels the running jobs and starts no more. A required job that fails sets it."""
        self._listener = listener
        self._stop = stop
        self._warnings += self._bases.warnings(some_have_begun=bool(self._resumed))
        await trio.to_thread.run_sync(self._state.create)
        for run in self._resumed:
            await trio.to_thread.run_sync(run.keep_fresh)
        prices = entries[0].policy.prices
        self._account = await trio.to_thread.run_sync(Account, self._state, entries, prices)
        for warning in self._warnings + await trio.to_thread.run_sync(self._state.edit_warnings, entries):
            await listener.warn(warning)
        for entry in entries:
            result = self._earlier.get(entry.key)
            if result and entry.key in self._done:
                await trio.to_thread.run_sync(self._catch_up, entry)
                await self._report(entry, result, earlier=True)
        for entry in entries:
            if entry.key in self._done or entry.key in self._bases.refused:
                continue
            if entry.key not in self._begun and self._dependencies.holds_back(entry):
                await listener.waits(entry, self._dependencies.why_it_waits(entry))
            else:
                self._queue.add([entry])
        async with trio.open_nursery() as helpers:
            if self._total_cost is not None:
                helpers.start_soon(self._follow_the_spending)
            async with trio.open_nursery() as jobs:
                await self._schedule(jobs)
            helpers.cancel_scope.cancel()
        for entry in self._dependencies.held_back():
            await listener.waits(entry, self._dependencies.why_it_waits(entry))
        self.cost = await trio.to_thread.run_sync(self._account.total)

    async def _schedule(self, nursery: trio.Nursery) -> None:
        held: list[BatchEntry] = []  # By another process.
        while self._queue or held or (nursery.child_tasks and self._dependencies.held_back()):
            await self._slots.acquire()
            if await self._is_spent() or self._stop.is_set():
                return
            self._news = trio.Event()
            entry = self._queue.take()
            if not entry:
                self._slots.release()
                with trio.move_on_after(_ASK_AGAIN):
                    await self._news.wait()
                self._queue.add(held)
                held.clear()
            elif self.parked.holds(entry) and not entry.required:  # A required one goes on to fail, without a launch.
                self._slots.release()
            elif await nursery.start(self._take, entry):
                await self._pause(self._stagger if entry.id in self.running else 0)
            else:
                held.append(entry)

    def _must_wait(self, need: _Need) -> bool:
        use, its_targets = need
        return self._directories.is_taken(use) or self._limited[its_targets] > 0

    @asynccontextmanager
    async def _until_reset(self, entry: BatchEntry, waiting: Waiting) -> AsyncIterator[None]:
        """It gives up its slot. The jobs that could only wait beside it do not begin, so that they hold nothing."""
        _, its_targets = _need_of(entry)
        await self._listener.waits(entry, wait_in_words(waiting))
        self._limited[its_targets] += 1
        self._without_slot.add(entry.key)
        self._slots.release()
        try:
            yield
        finally:
            self._limited[its_targets] -= 1
        await self._slots.acquire()
        self._without_slot.remove(entry.key)
        await self._listener.waits(entry, None)

    async def _is_spent(self) -> bool:
        if self._total_cost is None:
            return False
        await self._refresh_the_account()
        reason = self._total_reached()
        if reason:
            await self._listener.warn(reason)
        return bool(reason)

    async def _follow_the_spending(self) -> None:
        """Of other batches over the same file."""
        while True:
            await trio.sleep(_ASK_AGAIN)
            await self._refresh_the_account()

    async def _refresh_the_account(self) -> None:
        await trio.to_thread.run_sync(self._account.refresh, set(self._keys_running))

    def _total_reached(self) -> str | None:
        assert self._total_cost is not None
        usages = {key: latest.progress.ledger.usage for key, latest in self._keys_running.items()}
        so_far = {key: cost_of(usage or Usage()).usd for key, usage in usages.items()}
        return self._why_spent or self._account.why_stop(self._total_cost, so_far)

    async def _pause(self, seconds: float) -> None:
        with trio.move_on_after(seconds):
            await self._stop.wait()

    async def _take(self, entry: BatchEntry, task_status: trio.TaskStatus[bool]) -> None:
        """Sees to one job in a slot that has been acquired. It starts with False if the job must wait."""
        claims = ExitStack()
        try:
            try:
                work = await trio.to_thread.run_sync(self._claim, entry, claims)
            except ParentsConflict as conflict:
                await self._listener.waits(entry, str(conflict))
                task_status.started(True)
                return
            except (Error, OSError) as error:
                await self._report(entry, result_of_error(entry, "", error), earlier=False)
                task_status.started(True)
                return
            if isinstance(work, _Work):
                self.running[entry.id] = self._keys_running[entry.key] = Latest()
                task_status.started(True)
                await self._report(work.entry, await self._supervise(work), earlier=False)
            else:
                if work:
                    for warning in work.warnings:
                        await self._listener.warn(warning)
                    await self._report(entry, work.result, earlier=True)
                task_status.started(work is not None)
        finally:
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(claims.close)
            if entry.key not in self._without_slot:
                self._slots.release()
            self._news.set()

    def _claim(self, entry: BatchEntry, claims: ExitStack) -> _Work | _EndedElsewhere | None:
        """None if the job must wait."""
        if not self._state.take(entry.key, claims):
            return None
        earlier = self._state.load(entry.key)
        past = past_of(entry, earlier, self._state.home) if earlier else None
        if past and past.result and past.result.status != "cancelled" and past.result != self._earlier.get(entry.key):
            past = replace(past, has_just_ended=True)
        planned = plan(entry, past, self._retry_failed)
        if planned.action == "done" and past and past.result:
            return _EndedElsewhere(past.result, planned.warnings)
        entry = planned.entry if earlier else self._dependencies.on_its_parents_work(planned.entry)
        if not claims.enter_context(self._directories.claim(entry)):
            return None
        # A run whose journal is gone is not used again: the folders of its attempts would be in the way.
        is_lost = bool(past and past.lost_run)
        try:
            run = claims.enter_context(
                OwnedRun.create(self._state.home, earlier.run_id if earlier and not is_lost else None)
            )
        except RunBusy:
            return None
        if past and past.has_run and not run.begun():  # It was pruned just now.
            return None
        options = to_store(KeptOptions(entry.job, entry.policy))
        record = JobRecord(VERSION, entry.id, run.id, options=options, notify=entry.notify)
        if earlier:
            usage_before = self._usage_so_far(entry, earlier) if is_lost else earlier.usage_before
            record = replace(record, lost=is_lost or earlier.lost, usage_before=usage_before)
        run.keep_notify_command(entry.notify)
        self._state.link(entry.key, run)
        self._state.save(entry.key, record)
        return _Work(entry, run, record)

    def _usage_so_far(self, entry: BatchEntry, record: JobRecord) -> Usage:
        return usage_of_job(self._state, record, entry.policy.prices) or record.usage_before or Usage(complete=False)

    def _catch_up(self, entry: BatchEntry) -> None:
        """Saves what only the job's run knows, as when a batch died just after the job ended."""
        with ExitStack() as claims, suppress(StoreError):
            record = self._state.load(entry.key)
            past = past_of(entry, record, self._state.home) if record else None
            if not record or not past or not past.options:
                return
            whole = self._priced(
                entry, replace(record, id=entry.id, result=past.result, options=to_store(past.options))
            )
            if whole != record and self._state.take(entry.key, claims) and self._state.load(entry.key) == record:
                self._state.save(entry.key, whole)

    def _priced(self, entry: BatchEntry, record: JobRecord) -> JobRecord:
        return with_estimate(self._state, record, entry.policy.prices)

    async def _supervise(self, work: _Work) -> Result:
        entry = work.entry
        try:
            result = await supervise(
                work.run,
                entry.job,
                entry.policy,
                label=str(entry.id),
                inherited=replace(LOST, usage=work.record.usage_before) if work.record.lost else None,
                barred=self.parked.bars,
                stop=self._stop,
                neighbours=entry.neighbours,
                until_reset=partial(self._until_reset, entry),
                total_reached=None if self._total_cost is None else self._total_reached,
                on_progress=self.running[entry.id],
            )
        except* (Error, OSError) as errors:
            result = result_of_error(entry, work.run.id, errors)
        else:
            self.parked.learn(result)
            await self._save(work, result)
        finally:
            if self._total_cost is not None:  # First, so that its cost is never out of the total.
                await trio.to_thread.run_sync(self._account.refresh, self._keys_running.keys() - {entry.key})
            del self.running[entry.id], self._keys_running[entry.key]
        if result.status == "cancelled" and result.reason:
            self._why_spent = result.reason
            await self._listener.warn(result.reason)
        return result

    async def _save(self, work: _Work, result: Result) -> None:
        record = await trio.to_thread.run_sync(self._priced, work.entry, replace(work.record, result=result))
        try:
            await trio.to_thread.run_sync(self._state.save, work.entry.key, record)
        except StoreError as error:
            await self._listener.warn(f"the end of job {work.entry.id} could not be saved: {error}")

    async def _report(self, entry: BatchEntry, result: Result, earlier: bool) -> None:
        if is_fatal(entry, result):
            self._stop.set()
        await self._listener.finished(entry, result, earlier)
        for child in self._dependencies.ended(entry, result):
            await self._listener.waits(child, None)
            self._queue.add([child])


def _need_of(entry: BatchEntry) -> _Need:
    return use_of(entry), tuple(targets(entry.job)) if entry.policy.wait_for_reset else ()
