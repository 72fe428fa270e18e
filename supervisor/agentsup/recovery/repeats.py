"""Notices an agent that keeps making the same calls, though they fail, are denied or bring nothing new."""

import re
from collections import deque

from agentsup_harnesses.calls import Rut
from agentsup_harnesses.events import Call, CallEnded, Outcome

MAX_DISTINCT = 3
_WAITS = r"\bsleep\s+[\d.$\"]|--w(?:atch|ait)\b|\bwait\b"  # Then it is polling, which is meant to fail for a while.


class Repeats:
    def __init__(self, limit: int) -> None:
        self.calls: tuple[Call, ...] = ()  # Once the limit is reached: one of each.
        self._limit = limit
        self._latest: deque[tuple[Call, Outcome]] = deque(maxlen=limit)

    def note_rut(self, rut: Rut) -> None:
        if self._limit and rut.times >= max(self._limit, 2) and not any(map(_waits, rut.calls)):
            self.calls = rut.calls[:MAX_DISTINCT]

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
