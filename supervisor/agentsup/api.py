"""The Python API for trio and for plain code. It installs no signal handler and sets up no logging."""

import inspect
import threading
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from functools import partial
from queue import SimpleQueue

import trio

from agentsup_harnesses.events import Event

from . import delivery
from .engine import Engine, admit
from .job import Job, Policy
from .result import Result
from .store import home
from .store.runs import OwnedRun

OnEvent = Callable[[Event], object]
Work = Callable[[delivery.Consumer | None], Awaitable[Result]]
Turn = tuple[Sequence[Event], Future[None]]


async def run(job: Job, *, policy: Policy = Policy(), on_event: OnEvent | None = None) -> Result:
    """Supervises a job to its end. A failed run is a `Result` too: see `Result.raise_for_failure`.

    `on_event` gets every event in order, and may be async. As anywhere in trio it must not block, but it
    may wait for as long as it likes. If it raises, or the call is cancelled, the CLI is ended first.
    """

    async def consume(batch: Sequence[Event]) -> None:
        if on_event:
            await call_each(on_event, batch)

    return await new_run(job, policy, consume if on_event else None)


def run_sync(job: Job, *, policy: Policy = Policy(), on_event: OnEvent | None = None) -> Result:
    """`run` for plain code. `on_event` is called on the caller's thread, and may block."""
    turns: SimpleQueue[Turn | None] = SimpleQueue()
    thread = RunThread(partial(new_run, job, policy), turns.put, wants_events=bool(on_event))
    try:
        while on_event and (turn := turns.get()):
            for event in turn[0]:
                on_event(event)
            turn[1].set_result(None)
        return thread.outcome.result()
    finally:
        thread.cancel()
        thread.outcome.exception()


async def call_each(on_event: OnEvent, batch: Sequence[Event]) -> None:
    for event in batch:
        if (pending := on_event(event)) is not None and inspect.isawaitable(pending):
            await pending


async def new_run(job: Job, policy: Policy, consume: delivery.Consumer | None) -> Result:
    job = admit(job, policy)
    with OwnedRun.create(home.default()) as owned:
        engine = Engine(owned, job, policy)
        result = await (delivery.supervise(engine, consume) if consume else engine.supervise())
    assert result
    return result


class RunThread:
    """A run on a trio loop of its own. `post` gets each batch with a future to finish, and None at the end."""

    def __init__(self, work: Work, post: Callable[[Turn | None], object], wants_events: bool) -> None:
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

    def _main(self, work: Work, consume: delivery.Consumer | None) -> None:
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

    async def _consume(self, batch: Sequence[Event]) -> None:
        done, token, turn = trio.Event(), trio.lowlevel.current_trio_token(), Future[None]()

        def wake(_: object) -> None:
            with suppress(trio.RunFinishedError):
                token.run_sync_soon(done.set)

        turn.add_done_callback(wake)
        self._post((batch, turn))
        await done.wait()
