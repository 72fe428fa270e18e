"""What the caller of a run hears while it goes: snapshots of its progress, and every event.

A consumer of events may be slow, and must neither stall the run nor grow its memory. So events wait in a short queue,
and a consumer that falls behind it reads the rest from the run's files, which tell the same events in the same order.
"""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager

import trio
from msgspec import Struct

from agentsup_harnesses.events import Call, Event

from ..events import AttemptStarted, Ledger
from ..history.run import History
from ..result import Result
from ..store.follow import Follower
from ..store.runs import Run


class Progress(Struct, frozen=True, kw_only=True):
    """A snapshot, which any thread may keep."""

    attempt: AttemptStarted | None = None  # The one under way.
    open_calls: tuple[Call, ...] = ()
    ledger: Ledger = Ledger()
    result: Result | None = None  # Once the run has ended, however it did.
    words: str = ""  # The CLI's own on the latest failure. They are unredacted, and never stored.


class Latest:
    """An `on_progress` that only remembers."""

    def __init__(self) -> None:
        self.progress = Progress()

    def __call__(self, progress: Progress) -> None:
        self.progress = progress


class Reporter:
    def __init__(
        self,
        history: History,
        on_events: Callable[[Sequence[Event]], None],
        on_progress: Callable[[Progress], None] | None,
    ) -> None:
        self.words = ""
        self._history = history
        self._on_events = on_events
        self._on_progress = on_progress

    def repeat(self, events: Sequence[Event]) -> None:
        """Those of the run's earlier owners. They are no progress."""
        if events:
            self._on_events(events)

    def report(self, events: Sequence[Event]) -> None:
        if events:
            self.report_progress()
            self._on_events(events)

    def report_progress(self) -> None:
        if self._on_progress:
            self._on_progress(self._snapshot())

    def _snapshot(self) -> Progress:
        running = self._history.running
        return Progress(
            attempt=running.started if running else None,
            open_calls=tuple(running.protocol.open_calls.values()) if running else (),
            ledger=self._history.ledger,
            result=self._history.result,
            words=self.words,
        )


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


async def cancel_on(stop: trio.Event, scope: trio.CancelScope) -> None:
    await stop.wait()
    scope.cancel()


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
