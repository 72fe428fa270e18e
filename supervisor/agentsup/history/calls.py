"""The tool calls of a run, over all its attempts.

`CallLog` keeps them in order and in bounded memory, so that a later attempt can be told what has been done. `Repeats`
notices an agent that keeps making the same calls, though they fail, are denied or bring nothing new.
"""

from collections import deque
from collections.abc import Iterable, Sequence
from itertools import count

from msgspec.structs import replace

from agentsup_harnesses.events import Call, CallEnded, Outcome, Text
from agentsup_harnesses.parsing.cuts import start_of

from ..events import Ledger, RecordedCall
from ..result import ChangedFile

MAX_CALLS = 500
MAX_READS = 100  # They are counted apart, so that reading never pushes out a call with side effects.
MAX_SAID = 400


# For earlier attempts whose record is gone: they may have done anything.
LOST = Ledger(effects=True, unreliable=True)


class CallLog:
    """The calls in the order in which they began. An id means one call only within its attempt."""

    def __init__(self, earlier: Ledger = Ledger()) -> None:
        self.omitted = earlier.omitted
        self._files = dict.fromkeys(earlier.files)
        self._entries: dict[int, RecordedCall] = {}
        self._places: dict[tuple[int, str], int] = {}
        self._open: set[int] = set()
        self._reads: deque[int] = deque()
        self._others: deque[int] = deque()
        self._serials = count()
        self._said = ""
        self._results: dict[int, list[str]] = {}  # The outputs that recent calls have had, by call and outcome.
        self._results_kept = 0
        for entry in earlier.calls:
            self._add(replace(entry, attempt=0))
        for call in earlier.open.values():
            self._add(RecordedCall(call))

    @property
    def entries(self) -> Iterable[RecordedCall]:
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
        self._open.add(self._add(RecordedCall(call, "unknown", attempt, said=self._take_said())))

    def end(self, attempt: int, event: CallEnded) -> None:
        call = event.call
        output = "" if call.kind == "read" else event.output
        place = self._places.get((attempt, call.id))
        # Some CLIs say only later that a failed call was in fact denied.
        if place is not None and (place in self._open or event.outcome == "denied"):
            self._open.discard(place)
            said = self._entries[place].said
            self._entries[place] = RecordedCall(call, event.outcome, attempt, output, event.exit_code, said)
        else:
            self._add(RecordedCall(call, event.outcome, attempt, output, event.exit_code, self._take_said()))
        if event.outcome == "ok" and call.kind == "write" and len(self._files) < MAX_CALLS:
            self._files.update(dict.fromkeys(call.detail.split("\n")))

    def is_new(self, ended: CallEnded) -> bool:
        """Whether the run has not had this very call with this very result. It counts as seen from now on."""
        call = ended.call
        key = hash((call.name, call.detail, call.digest, ended.outcome))
        if ended.output in self._results.get(key, ()):  # Most calls are made once, and their output is never read.
            return call.kind == "write" and not call.digest  # What it wrote is not known.
        if self._results_kept >= MAX_CALLS:
            self._results.clear()
            self._results_kept = 0
        self._results.setdefault(key, []).append(ended.output)
        self._results_kept += 1
        return True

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

    def _add(self, entry: RecordedCall) -> int:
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


MAX_DISTINCT = 3
MAX_WITH_NOTHING_NEW = 100
# In seconds. A call that takes its time may be polling, which is meant to bring nothing for a while.
_AT_ONCE = 0.75
_SLOW = 10


class Repeats:
    """`limit` calls in a row that fail at once are a loop. So are a hundred quick ones that bring nothing new."""

    def __init__(self, limit: int) -> None:
        self.calls: tuple[Call, ...] = ()  # Once there is a loop: one of each.
        self._limit = limit
        self._latest: deque[tuple[Call, Outcome]] = deque(maxlen=limit)
        self._with_nothing_new = 0

    def note(self, ended: CallEnded, seconds: float, is_new: bool) -> None:
        if ended.outcome == "unknown" or not self._limit:
            return
        if ended.outcome == "denied" and any(ended.call.id == call.id for call, _ in self._latest):
            return  # It has ended before, as failed.
        self._with_nothing_new = 0 if is_new or seconds >= _SLOW else self._with_nothing_new + 1
        if self._with_nothing_new >= MAX_WITH_NOTHING_NEW:
            self.calls = (ended.call,)
        if seconds < _AT_ONCE or ended.outcome == "denied":
            self._latest.append((ended.call, ended.outcome))
            if ended.outcome != "ok":
                self._look()
        elif ended.outcome == "ok" or seconds >= _SLOW:
            self._latest.clear()

    def fail(self, call_id: str) -> None:
        """For one that was noted as a success."""
        for place, (call, _) in enumerate(self._latest):
            if call.id == call_id:
                self._latest[place] = (call, "failed")
                self._look()
                return

    def _look(self) -> None:
        if len(self._latest) < self._limit or any(outcome == "ok" for _, outcome in self._latest):
            return
        distinct = {(call.name, call.detail): call for call, _ in self._latest}
        if len(distinct) <= min(MAX_DISTINCT, max(self._limit - 1, 1)):
            self.calls = tuple(distinct.values())
