"""What an agent has done over all the attempts of a run, in order and in bounded memory."""

from collections import deque
from collections.abc import Iterable, Sequence
from itertools import count

from msgspec import Struct, field
from msgspec.structs import replace

from agentsup_harnesses.calls import Deeds
from agentsup_harnesses.cuts import start_of
from agentsup_harnesses.events import Call, CallEnded, Outcome, Text, Usage

from ..result import ChangedFile

MAX_CALLS = 500
MAX_READS = 100  # They are counted apart, so that reading never pushes out a call with side effects.
MAX_SAID = 400


class Entry(Struct, frozen=True, gc=False, tag="call_ended"):
    call: Call
    outcome: Outcome = "unknown"
    attempt: int = 0  # 0 is an attempt of an earlier run.
    output: str = ""
    exit_code: int | None = None
    said: str = ""  # The start of the agent's message before the call.


class Ledger(Deeds, frozen=True):
    """A snapshot. It is what a handoff is written from, and what follows a job to another machine."""

    calls: tuple[Entry, ...] = field(default=(), name="ended")
    open: dict[str, Call] = field(default_factory=dict)  # Version 1 kept the calls in flight apart.
    omitted: int = 0
    files: tuple[str, ...] = ()
    last_message: str = ""
    cut_short: bool = False  # A call may not be on record, as when a process has ended mid-turn.
    rolled_back: bool = False
    unreliable: bool = False  # A rollback did not finish, or part of the record is lost.
    usage: Usage | None = None  # It counts against the job's budget.

    def deeds(self) -> Deeds:
        return Deeds(**{name: getattr(self, name) for name in Deeds.__struct_fields__})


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
        self._said = ""
        for entry in earlier.calls:
            self._add(replace(entry, attempt=0))
        for call in earlier.open.values():
            self._add(Entry(call))

    @property
    def entries(self) -> Iterable[Entry]:
        return self._entries.values()

    def files(self, changed: Sequence[ChangedFile] = ()) -> tuple[str, ...]:
        """Those that a snapshot shows to have changed, or else those that the agent's own file tools wrote."""
        return tuple(file.path for file in changed[:MAX_CALLS]) or tuple(self._files)

    def say(self, text: Text) -> None:
        if not text.delta:
            self._said = text.text[: MAX_SAID + 1]
        elif len(self._said) <= MAX_SAID:
            self._said += text.text[: MAX_SAID + 1]

    def start(self, attempt: int, call: Call) -> None:
        self._open.add(self._add(Entry(call, "unknown", attempt, said=self._take_said())))

    def end(self, attempt: int, event: CallEnded) -> None:
        call = event.call
        output = "" if call.kind == "read" else event.output
        place = self._places.get((attempt, call.id))
        # Some CLIs say only later that a failed call was in fact denied.
        if place is not None and (place in self._open or event.outcome == "denied"):
            self._open.discard(place)
            said = self._entries[place].said
            self._entries[place] = Entry(call, event.outcome, attempt, output, event.exit_code, said)
        else:
            self._add(Entry(call, event.outcome, attempt, output, event.exit_code, self._take_said()))
        if event.outcome == "ok" and call.kind == "write" and len(self._files) < MAX_CALLS:
            self._files.update(dict.fromkeys(call.detail.split("\n")))

    def fail(self, attempt: int, call_id: str, exit_code: int) -> bool:
        """Corrects a call that has ended, and says whether there was one."""
        place = self._places.get((attempt, call_id))
        if place is None or place in self._open:
            return False
        self._entries[place] = replace(self._entries[place], outcome="failed", exit_code=exit_code)
        return True

    def _take_said(self) -> str:
        said = self._said
        self._said = ""
        return start_of(said, MAX_SAID)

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
