"""The tool calls of a run, over all its attempts.

`CallLog` keeps them in order and in bounded memory, so that a later attempt can be told what has been done. `Repeats`
notices an agent that keeps making the same calls, though they fail, are denied or bring nothing new.
"""

import re
from collections import deque
from collections.abc import Iterable, Sequence
from itertools import count

from msgspec.structs import replace

from agentsup_harnesses.events import Call, CallEnded, Outcome, Text
from agentsup_harnesses.parsing.cuts import start_of
from agentsup_harnesses.reader import RepeatedReplies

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
_WAITS = r"\bsleep\s+[\d.$\"]|--w(?:atch|ait)\b|\bwait\b"  # Then it is polling, which is meant to fail for a while.


class Repeats:
    def __init__(self, limit: int) -> None:
        self.calls: tuple[Call, ...] = ()  # Once the limit is reached: one of each.
        self._limit = limit
        self._latest: deque[tuple[Call, Outcome]] = deque(maxlen=limit)

    def note_replies(self, repeated_replies: RepeatedReplies) -> None:
        if (
            self._limit
            and repeated_replies.times >= max(self._limit, 2)
            and not any(map(_waits, repeated_replies.calls))
        ):
            self.calls = repeated_replies.calls[:MAX_DISTINCT]

    def note(self, ended: CallEnded) -> None:
        if ended.outcome == "unknown":
            return
        if ended.outcome == "denied" and any(ended.call.id == call.id for call, _ in self._latest):
            return  # It has ended before, as failed.
        self._latest.append((ended.call, ended.outcome))
        if ended.outcome != "ok":
            self._look()

    def fail(self, call_id: str) -> None:
        """For one that was noted as a success."""
        for place, (call, _) in enumerate(self._latest):
            if call.id == call_id:
                self._latest[place] = (call, "failed")
                self._look()
                return

    def _look(self) -> None:
        if len(self._latest) < self._limit or not all(_got_nowhere(*each) for each in self._latest):
            return
        distinct = {(call.name, call.detail): call for call, _ in self._latest}
        if len(distinct) <= min(MAX_DISTINCT, self._limit - 1):
            self.calls = tuple(distinct.values())


def _got_nowhere(call: Call, outcome: Outcome) -> bool:
    return outcome == "denied" or (outcome == "failed" and not _waits(call))


def _waits(call: Call) -> bool:
    return bool(re.search(_WAITS, call.detail))
