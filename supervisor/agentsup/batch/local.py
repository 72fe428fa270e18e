"""A batch on this machine."""

from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path

import trio

from ..engine import Engine
from ..result import Result
from ..store.home import Claims
from ..store.runs import OwnedRun, RunBusy, new_id
from .common import Finished, Parked, is_final
from .directories import Directories
from .jobs import Entry
from .state import State

_ASK_AGAIN = 0.2  # Seconds until we look again at jobs that another process holds.


class Batch:
    def __init__(self, home: Path, name: str, finished: Finished, retry_failed: bool = False) -> None:
        self.running: dict[str | int, Engine] = {}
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
                self._earlier[entry.key] = result = saved.result if (saved := self._state.load(entry)) else None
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
                    if self.parked.holds(entry):
                        continue
                    if not (work := self._claim(entry, claims)):
                        held.append(entry)
                    elif isinstance(work, Result):
                        await self._report(entry, work, earlier=True)
                    else:
                        nursery.start_soon(self._work, entry, work, claims.pop_all())
                        await trio.sleep(stagger)

    def _claim(self, entry: Entry, claims: ExitStack) -> OwnedRun | Result | None:
        """The job's run; or its result, if another batch has finished it; or None, if it must wait."""
        if not claims.enter_context(self._directories.claim(entry)):
            return None
        if not claims.enter_context(closing(Claims(self._home))).take(f"job {self._name} {entry.key}"):
            return None
        saved = self._state.load(entry)
        if saved and saved.result and saved.result != self._earlier[entry.key] and is_final(saved.result, False):
            return saved.result
        run_id = saved.run_id if saved else new_id()
        try:
            run = claims.enter_context(OwnedRun.create(self._home, run_id))
        except RunBusy:
            return None
        if saved and not saved.result and (result := run.result()) and is_final(result, self._retry_failed):
            self._state.save(entry, run_id, result)  # The last batch died before it could.
            return result
        self._state.save(entry, run_id)
        return run

    async def _work(self, entry: Entry, run: OwnedRun, claims: ExitStack) -> None:
        with claims:
            # A ladder that is half climbed keeps its targets, whatever the defaults have become.
            job = run.start().job if any(run.read()) and run.status() != "failed" else entry.job
            self.running[entry.id] = engine = Engine(run, job, entry.policy, barred=self.parked)
            try:
                result = await engine.supervise()
            except trio.Cancelled:
                if engine.result:
                    self.cancelled[entry.id] = engine.result
                raise
            finally:
                del self.running[entry.id]
            self.parked.learn(result)
            self._state.save(entry, run.id, result)
            await self._report(entry, result, earlier=False)

    async def _report(self, entry: Entry, result: Result, earlier: bool) -> None:
        if not await self._finished(entry, result, earlier):
            self._scope.cancel()
            await trio.lowlevel.checkpoint()
