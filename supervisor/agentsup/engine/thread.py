"""A run on a trio loop of its own, for callers that have none: plain code and asyncio."""

import threading
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from typing import Any

import trio
from msgspec import Struct

from agentsup_harnesses.events import Event

from ..result import Result
from .delivery import Consumer

Work = Callable[[Consumer | None], Awaitable[Result]]


class Handover(Struct, frozen=True):
    """Events for the caller's thread, which finishes `taken` when it is ready for more."""

    events: Sequence[Event]
    taken: Future[None]


class RunThread:
    """`post` gets each handover, and None at the end."""

    def __init__(self, work: Work, post: Callable[[Handover | None], object], wants_events: bool) -> None:
        self.outcome: Future[Result] = Future()
        self.outcome.set_running_or_notify_cancel()
        self._post = post
        self._scope = trio.CancelScope()
        self._token: Future[trio.lowlevel.TrioToken] = Future()
        consume = self._consume if wants_events else None
        threading.Thread(target=self._main, args=(work, consume), name="agentsup", daemon=True).start()

    def cancel(self) -> None:
        if not self.outcome.done():
            with suppress(trio.RunFinishedError):
                self._token.result().run_sync_soon(self._scope.cancel)

    def _main(self, work: Work, consume: Consumer | None) -> None:
        async def main() -> Result:
            self._token.set_result(trio.lowlevel.current_trio_token())
            with self._scope:
                return await work(consume)
            raise CancelledError

        try:
            self.outcome.set_result(trio.run(main))
        except BaseException as error:
            self.outcome.set_exception(error)
        self._post(None)

    async def _consume(self, events: Sequence[Event]) -> None:
        handover = Handover(events, Future())
        self._post(handover)
        await until_done(handover.taken)


async def until_done(future: Future[Any]) -> None:
    """Waits, on trio's loop, for another thread."""
    token = trio.lowlevel.current_trio_token()
    done = trio.Event()

    def wake(_: object) -> None:
        with suppress(trio.RunFinishedError):
            token.run_sync_soon(done.set)

    future.add_done_callback(wake)
    await done.wait()
