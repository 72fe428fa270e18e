"""Notices an agent that keeps making the same calls, though they fail, are denied or bring nothing new."""

import re
from collections import deque

from agentsup_harnesses.calls import Rut
from agentsup_harnesses.events import Call, CallEnded

MAX_DISTINCT = 3
_WAITS = r"\bsleep\s+[\d.$\"]|--w(?:atch|ait)\b|\bwait\b"  # Then it is polling, which is meant to fail for a while.


class Repeats:
    def __init__(self, limit: int) -> None:
        self.calls: tuple[Call, ...] = ()  # Once the limit is reached: one of each.
        self._failures: deque[Call] = deque(maxlen=limit)

    def note_rut(self, rut: Rut) -> None:
        limit = self._failures.maxlen
        if limit and rut.times >= max(limit, 2) and not any(re.search(_WAITS, call.detail) for call in rut.calls):
            self.calls = rut.calls[:MAX_DISTINCT]

    def note(self, ended: CallEnded) -> None:
        call = ended.call
        if ended.outcome == "unknown" or not self._failures.maxlen:
            return
        if ended.outcome == "ok" or (ended.outcome == "failed" and re.search(_WAITS, call.detail)):
            self._failures.clear()
            return
        if ended.outcome == "denied" and any(call.id == earlier.id for earlier in self._failures):
            return  # It has ended before, as failed.
        self._failures.append(call)
        if len(self._failures) == self._failures.maxlen:
            distinct = {(each.name, each.detail): each for each in self._failures}
            if len(distinct) <= min(MAX_DISTINCT, len(self._failures) - 1):
                self.calls = tuple(distinct.values())
