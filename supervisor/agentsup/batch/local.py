"""A batch on this machine."""

from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path

import trio
from msgspec import Struct
from msgspec.structs import replace

from ..engine.loop import supervise
from ..engine.progress import Latest
from ..job import Job
from ..recovery.ledger import LOST, Ledger
from ..result import Result
from ..store.home import Claims
from ..store.runs import OwnedRun, Run, RunBusy, by_id, new_id
from .common import Finished, Parked, is_final
from .directories import Directories
from .jobs import Entry
from .state import State

_ASK_AGAIN = 0.2  # Seconds until we look again at jobs that another process holds.


class _Work(Struct, frozen=True):
    run: OwnedRun
    job: Job
    inherited: Ledger | None


class Batch:
    def __init__(self, home: Path, name: str, finished: Finished, retry_failed: bool = False) -> None:
        self.running: dict[str | int, Latest] = {}
        self.cancelled: dict[str | int, Result] = {}
        self.parked = Parked()
        self._home, self._name, self._finished, self._retry_failed = home, name, finished, retry_failed
        self._state = State(home, name)
        self._directories = Directories()
        self._earlier: dict[str, Result | None] = {}
        self._scope = trio.CancelScope()

    async def run(self, entries: Sequence[Entry], jobs: int, stagger: float) -> None:
        with self._scope:
            pending: deque[Entry] = deque()
            for entry in entries:
                self._earlier[entry.key] = result = saved.result if (saved := self._state.load(entry.key)) else None
                if result and is_final(result, self._retry_failed):
                    await self._report(entry, result, earlier=True)
                else:
                    pending.append(entry)
            await self._schedule(pending, trio.Semaphore(jobs), stagger)

    async def _schedule(self, pending: deque[Entry], slots: trio.Semaphore, stagger: float) -> None:
        held: list[Entry] = []
        async with trio.open_nursery() as nursery:
            while pending or held:
                if not pending:
                    await trio.sleep(_ASK_AGAIN)
                    pending, held = deque(held), []
                await slots.acquire()
                entry = pending.popleft()
                with ExitStack() as claims:
                    claims.callback(slots.release)
                    # A required job that is parked goes on to fail, without a launch.
                    if self.parked.holds(entry) and not entry.required:
                        continue
                    if not (work := self._claim(entry, claims)):
                        held.append(entry)
                    elif isinstance(work, Result):
                        await self._report(entry, work, earlier=True)
                    else:
                        nursery.start_soon(self._work, entry, work, claims.pop_all())
                        await trio.sleep(stagger)

    def _claim(self, entry: Entry, claims: ExitStack) -> _Work | Result | None:
        """The job's work; or its result, if it has ended elsewhere; or None, if it must wait."""
        if not claims.enter_context(closing(Claims(self._home))).take(f"job {self._name} {entry.key}"):
            return None
        saved = self._state.load(entry.key)
        if saved and saved.result and saved.result != self._earlier[entry.key]:
            return saved.result
        stored = by_id(self._home, saved.run_id if saved else new_id())
        job, pruned = _job(entry, stored), saved and not stored.path.exists()
        if not claims.enter_context(self._directories.claim(replace(entry, job=job))):
            return None
        try:
            run = claims.enter_context(OwnedRun.create(self._home, stored.id))
        except RunBusy:
            return None
        if (result := run.result()) and is_final(result, self._retry_failed):
            self._state.save(entry.key, entry.id, run, result)  # The last batch died before it could.
            return result
        self._state.save(entry.key, entry.id, run)
        return _Work(run, job, LOST if pruned else None)

    async def _work(self, entry: Entry, work: _Work, claims: ExitStack) -> None:
        with claims:
            latest = self.running[entry.id] = Latest()
            try:
                result = await supervise(
                    work.run, work.job, entry.policy, inherited=work.inherited, barred=self.parked, on_progress=latest
                )
            except trio.Cancelled:
                if latest.progress.result:
                    self.cancelled[entry.id] = latest.progress.result
                raise
            finally:
                del self.running[entry.id]
            self.parked.learn(result)
            self._state.save(entry.key, entry.id, work.run, result)
            await self._report(entry, result, earlier=False)

    async def _report(self, entry: Entry, result: Result, earlier: bool) -> None:
        if not await self._finished(entry, result, earlier):
            self._scope.cancel()
            await trio.lowlevel.checkpoint()


def _job(entry: Entry, run: Run) -> Job:
    """A job stays in the directory where it began, and a half-climbed ladder keeps its targets too."""
    if not run.begun():
        return entry.job
    begun = run.start().job
    return replace(entry.job, cwd=begun.cwd) if run.status() == "failed" else begun
