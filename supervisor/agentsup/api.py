"""The Python API for trio and for plain code. It installs no signal handler and sets up no logging.

A caller with no trio loop gets one on a thread, which hands each batch of events over and waits until it is taken.
"""

import inspect
import threading
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any

import msgspec
import trio
from msgspec import Struct
from msgspec.structs import replace

from agentsup_harnesses.events import Event

from .engine import follow_ups
from .engine.admission import admit, admit_new
from .engine.delivery import Consumer
from .engine.loop import supervise
from .events import Earlier
from .job import harness_of
from .options import Job, Policy
from .result import Result
from .store import home
from .store.runs import OwnedRun

OnEvent = Callable[[Event], object]


async def run(job: Job, *, policy: Policy = Policy(), on_event: OnEvent | None = None) -> Result:
    """Supervises a job to its end. A failed run is a `Result` too: see `Result.raise_for_failure`.

    `on_event` gets every event in order, and may be async. As anywhere in trio it must not block, but it
    may wait for as long as it likes. If it raises, or the call is cancelled, the CLI is ended first.
    """
    return await new_run(job, policy, partial(call_each, on_event) if on_event else None)


def run_sync(job: Job, *, policy: Policy = Policy(), on_event: OnEvent | None = None) -> Result:
    """`run` for plain code. `on_event` is called on the caller's thread, and may block."""
    handovers: SimpleQueue[Handover | None] = SimpleQueue()
    thread = RunThread(partial(new_run, job, policy), handovers.put, wants_events=bool(on_event))
    try:
        while on_event and (handover := handovers.get()):
            for event in handover.events:
                on_event(event)
            handover.taken.set_result(None)
        return thread.outcome.result()
    finally:
        thread.cancel()
        thread.outcome.exception()


async def call_each(on_event: OnEvent, events: Sequence[Event]) -> None:
    for event in events:
        pending = on_event(event)
        if pending is not None and inspect.isawaitable(pending):
            await pending


async def new_run(job: Job, policy: Policy, consume: Consumer | None) -> Result:
    """If the schema is a type, the data must convert to it, since a type can have rules that JSON Schema lacks."""
    admitted, policy, follows = await trio.to_thread.run_sync(_admitted, job, policy)
    is_a_type = job.schema is not None and not isinstance(job.schema, dict)
    convert = partial(msgspec.convert, type=job.schema, str_keys=True) if is_a_type else None
    with await trio.to_thread.run_sync(OwnedRun.create, home.default()) as owned:
        result = await supervise(owned, admitted, policy, follows=follows, consume=consume, convert=convert)
    return replace(result, data=convert(result.data)) if convert and result.status == "succeeded" else result


def _admitted(job: Job, policy: Policy) -> tuple[Job, Policy, Earlier | None]:
    """A follow-up keeps the options of its earlier run, but for those that are not at their defaults here."""
    run = follow_ups.run_behind(home.default(), harness_of(job), job.resume) if isinstance(job.resume, str) else None
    if not run:
        return admit_new(job, policy), policy, None
    follow_up = follow_ups.of(run, job.prompt, follow_ups.chosen_in(job, policy))
    return admit(follow_up.job, follow_up.policy), follow_up.policy, follow_up.earlier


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
