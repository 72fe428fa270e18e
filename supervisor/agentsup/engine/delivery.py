"""Gets a run's events to a consumer that may be slow, without stalling the run or growing memory."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager

import trio

from agentsup_harnesses.events import Event

from ..recovery.history import History
from ..store.follow import Follower
from ..store.runs import Run

Consumer = Callable[[Sequence[Event]], Awaitable[None]]
_BATCHES = 16
_ASK_EVERY = 0.25  # Seconds. An owner that dies writes nothing that would wake us.


class Delivery:
    def __init__(self, run: Run, consume: Consumer | None) -> None:
        self._run = run
        self._consume = consume
        self._send, self._receive = trio.open_memory_channel[Sequence[Event]](_BATCHES)
        self._behind = False
        self._closed = False

    def offer(self, events: Sequence[Event]) -> None:
        if not self._consume or self._behind:
            return
        try:
            self._send.send_nowait(events)
        except trio.WouldBlock:
            self._behind = True
            self._send.close()

    def close(self) -> None:
        self._closed = True
        self._send.close()

    async def deliver(self) -> None:
        """Returns when the consumer has had every event."""
        if not self._consume:
            return
        with Follower(self._run) as follower:
            delivered = 0
            async for events in self._receive:
                await self._consume(events)
                delivered += len(events)
            if self._behind:  # The run's files give the same events again, at the consumer's own pace.
                await follow(follower, self._consume, lambda: self._closed, skip=delivered)


async def follow(follower: Follower, consume: Consumer, has_ended: Callable[[], bool], skip: int = 0) -> None:
    """Gives `consume` a run's events after the first `skip`, and new ones until the run `has_ended`."""
    history = History()
    while True:
        is_last_look = has_ended()
        for events in follower.events(history):
            if events[skip:]:
                await consume(events[skip:])
            skip = max(skip - len(events), 0)
            await trio.lowlevel.checkpoint()
        if is_last_look:
            return
        if not has_ended():
            with trio.move_on_after(_ASK_EVERY):
                await follower.wait()


@contextmanager
def sole_error() -> Iterator[None]:
    """Raises a nursery's only error as itself, as the caller of a plain function expects. Several stay a group."""
    try:
        yield
    except BaseExceptionGroup as group:
        found = leaves(group)
        errors = [error for error in found if not isinstance(error, trio.Cancelled)] or found[:1]
        if len(errors) > 1:
            raise
        raise errors[0] from errors[0].__cause__


def leaves(error: BaseException) -> list[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return [leaf for part in error.exceptions for leaf in leaves(part)]
    return [error]
