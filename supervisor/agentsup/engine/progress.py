"""What the caller of a run hears while it goes."""

from collections.abc import Callable, Sequence

from msgspec import Struct

from agentsup_harnesses.events import Call, Event

from ..events import AttemptStarted
from ..recovery.history import History
from ..recovery.ledger import Ledger
from ..result import Result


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
        current = self._history.current
        return Progress(
            attempt=current.started if current else None,
            open_calls=tuple(current.protocol.open_calls.values()) if current else (),
            ledger=self._history.ledger,
            result=self._history.result,
            words=self.words,
        )
