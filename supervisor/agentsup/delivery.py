"""Gets a run's events to a consumer that may be slow, without stalling the run or growing memory."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import closing, contextmanager

import trio

from agentsup_harnesses.events import Event

from .engine import Engine
from .history import History, events
from .result import Result
from .store.runs import Run

Consumer = Callable[[Sequence[Event]], Awaitable[None]]
_BATCHES = 16
_POLL = 0.05


@contextmanager
def sole_error() -> Iterator[None]:
    """Raises the first error of a nursery as itself, as a caller of a plain function expects."""
    try:
        yield
    except BaseExceptionGroup as group:
        _, errors = group.split(trio.Cancelled)
        first: BaseException = errors or group
        while isinstance(first, BaseExceptionGroup):
            first = first.exceptions[0]
        raise first from first.__cause__


async def supervise(engine: Engine, consume: Consumer, scope: trio.CancelScope | None = None) -> Result | None:
    """Runs the engine, and returns when `consume` has had every event.

    Cancelling `scope` cancels the run alone. Only then can there be no result, if it had not yet begun.
    """
    send, receive = trio.open_memory_channel[Sequence[Event]](_BATCHES)
    ended, behind = trio.Event(), False

    def report(batch: Sequence[Event]) -> None:
        nonlocal behind
        try:
            if not behind:
                send.send_nowait(batch)
        except trio.WouldBlock:
            behind = True
            send.close()

    async def deliver() -> None:
        delivered = 0
        async for batch in receive:
            await consume(batch)
            delivered += len(batch)
        if behind:  # The run's files give the same events again, at the consumer's own pace.
            await follow(engine.run, consume, ended.is_set, skip=delivered)

    engine.report = report
    with sole_error():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(deliver)
            with send, scope or trio.CancelScope():
                await engine.supervise()
            ended.set()
    return engine.result


async def follow(run: Run, consume: Consumer, ended: Callable[[], bool], skip: int = 0) -> None:
    """Gives `consume` a stored run's events after the first `skip`, and new ones until `ended()`."""
    last_look = False
    with closing(events(run, History())) as batches:
        for batch in batches:
            if batch[skip:]:
                await consume(batch[skip:])
            skip = max(skip - len(batch), 0)
            if not batch:
                if last_look:
                    return
                last_look = ended()
            await trio.sleep(0 if batch or last_look else _POLL)
