"""What an agent has done over all the attempts of a run, in order and in bounded memory."""

from collections import deque
from collections.abc import Iterable
from itertools import count

from msgspec import Struct, field
from msgspec.structs import replace

from agentsup_harnesses.calls import Deeds
from agentsup_harnesses.events import Call, CallEnded, Outcome

MAX_CALLS = 500
MAX_READS = 100  # They are counted apart, so that reading never pushes out a call with side effects.


class Entry(Struct, frozen=True, gc=False, tag="call_ended"):
    call: Call
    outcome: Outcome = "unknown"
    attempt: int = 0  # 0 is an attempt of an earlier run.


class Ledger(Deeds, frozen=True):
    """A snapshot. It is what a handoff is written from, and what follows a job to another machine."""

    calls: tuple[Entry, ...] = field(default=(), name="ended")
    open: dict[str, Call] = {}  # Version 1 kept the calls in flight apart.
    omitted: int = 0
    files: tuple[str, ...] = ()
    last_message: str = ""
    cut_short: bool = False  # A process ended mid-turn, so its last call may not be on record.
    rolled_back: bool = False
    unreliable: bool = False  # A rollback did not finish, or part of the record is lost.


# For earlier attempts whose record is gone: they may have done anything.
LOST = Ledger(effects=True, unreliable=True)


class CallLog:
    """The calls in the order in which they began. An id means one call only within its attempt."""

    def __init__(self, earlier: Ledger = Ledger()) -> None:
        self.omitted = earlier.omitted
        self._files = dict.fromkeys(earlier.files)
        self._entries: dict[int, Entry] = {}
        self._places: dict[tuple[int, str], int] = {}
        self._open: set[int] = set()
        self._reads: deque[int] = deque()
        self._others: deque[int] = deque()
        self._serials = count()
        for entry in earlier.calls:
            self._add(replace(entry, attempt=0))
        for call in earlier.open.values():
            self._add(Entry(call))

    @property
    def entries(self) -> Iterable[Entry]:
        return self._entries.values()

    @property
    def files(self) -> Iterable[str]:
        """Those that the agent's own file tools wrote."""
        return self._files.keys()

    def start(self, attempt: int, call: Call) -> None:
        self._open.add(self._add(Entry(call, "unknown", attempt)))

    def end(self, attempt: int, event: CallEnded) -> None:
        entry = Entry(event.call, event.outcome, attempt)
        place = self._places.get((attempt, event.call.id))
        # Some CLIs say only later that a failed call was in fact denied.
        if place is not None and (place in self._open or event.outcome == "denied"):
            self._open.discard(place)
            self._entries[place] = entry
        else:
            self._add(entry)
        if event.outcome == "ok" and event.call.kind == "write" and len(self._files) < MAX_CALLS:
            self._files.update(dict.fromkeys(event.call.detail.split("\n")))

    def _add(self, entry: Entry) -> int:
        place = next(self._serials)
        self._entries[place] = entry
        self._places[entry.attempt, entry.call.id] = place
        if entry.call.kind == "read":
            self._reads.append(place)
            if len(self._reads) > MAX_READS:
                self._forget(self._reads.popleft())
        else:
            self._others.append(place)
            if len(self._others) > MAX_CALLS:
                self._forget(self._others.popleft())
                self.omitted += 1
        return place

    def _forget(self, place: int) -> None:
        entry = self._entries.pop(place)
        self._open.discard(place)
        key = (entry.attempt, entry.call.id)
        if self._places.get(key) == place:
            del self._places[key]
