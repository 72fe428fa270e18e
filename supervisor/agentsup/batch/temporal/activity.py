"""One job on a worker. A session is local to its machine, so the ledger travels in the heartbeat."""

import asyncio
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import trio
from msgspec import Struct
from msgspec.structs import replace

from agentsup_harnesses.exceptions import UsageError

from ...engine import progress as engine
from ...engine.delivery import Consumer
from ...engine.loop import supervise
from ...result import Result
from ...store.follow import history_of
from ...store.runs import OwnedRun, RunBusy, by_id, new_id
from ..common import Parked, is_final
from ..directories import Directories
from ..jobs import Entry, admitted
from .payloads import VERSION, Order

_ASK_AGAIN = 0.5


class Site(Struct, frozen=True):
    """What the jobs of one worker share."""

    home: Path
    say: Callable[[str], None]
    parked: Parked
    directories: Directories


class Visit:
    """A job's time on this worker. It is made on asyncio's loop, and `work` runs on a trio loop of its own."""

    def __init__(self, site: Site, order: Order) -> None:
        self.progress = order.progress  # Kept up to date, and not yet fit to send.
        self.changed = asyncio.Event()
        self._site = site
        self._order = order
        self._loop = asyncio.get_running_loop()

    async def work(self, _: Consumer | None) -> Result:
        entry = await trio.to_thread.run_sync(self._admit)
        claims = ExitStack()
        try:
            while True:
                run = await trio.to_thread.run_sync(self._claim, entry, claims)
                if run:
                    return await self._supervise(entry, run)
                await trio.to_thread.run_sync(claims.close)
                await trio.sleep(_ASK_AGAIN)
        finally:
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(claims.close)

    def _admit(self) -> Entry:
        order = self._order
        if order.version > VERSION:
            raise UsageError("the job comes from a newer agentsup than this worker's", "upgrade the worker")
        if order.version > 1 and not order.whole:
            raise UsageError("an older worker has dropped some of the job's options", "upgrade every worker")
        return admitted(replace(order.entry, job=replace(order.entry.job, cwd=order.progress.cwd)))

    def _claim(self, entry: Entry, claims: ExitStack) -> OwnedRun | None:
        if not claims.enter_context(self._site.directories.claim(entry)):
            return None
        run_id = self.progress.run_id
        is_here = bool(run_id) and by_id(self._site.home, run_id).begun()
        try:
            run = claims.enter_context(OwnedRun.create(self._site.home, run_id if is_here else new_id()))
        except RunBusy:
            return None
        if not is_here:
            self.progress = replace(self.progress, run_id=run.id, reported=0)
            self._loop.call_soon_threadsafe(self.changed.set)
        self._site.say(f"job {entry.id}: {'resuming' if is_here else 'starting'} run {run.id}")
        return run

    async def _supervise(self, entry: Entry, run: OwnedRun) -> Result:
        result = await trio.to_thread.run_sync(run.result)
        if result and is_final(result, retry_failed=False) and len(result.attempts) > self.progress.reported:
            history = await trio.to_thread.run_sync(history_of, run)  # Its verdict never got through.
            self.progress = replace(self.progress, ledger=history.ledger)
            return result
        return await supervise(
            run,
            entry.job,
            entry.policy,
            label=str(entry.id),
            inherited=self.progress.ledger,
            barred=self._site.parked,
            on_progress=self._note,
        )

    def _note(self, snapshot: engine.Progress) -> None:
        if snapshot.ledger != self.progress.ledger:
            self.progress = replace(self.progress, ledger=snapshot.ledger)
            self._loop.call_soon_threadsafe(self.changed.set)
