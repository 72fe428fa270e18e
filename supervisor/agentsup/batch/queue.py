"""Which job of a batch is to start next. It does no I/O.

Jobs go in the file's order, but one that cannot start yet must hold up no other, and take no slot. So it steps aside
into a lane, with the others that wait for the same thing. Only the head of each lane is looked at again, which keeps a
batch of thousands quick.
"""

from collections import deque
from collections.abc import Callable, Hashable, Iterable
from typing import Generic, TypeVar

from .jobs import BatchEntry

Need = TypeVar("Need", bound=Hashable)


class Queue(Generic[Need]):
    def __init__(self, need_of: Callable[[BatchEntry], Need], must_wait: Callable[[Need], bool]) -> None:
        self._need_of = need_of
        self._must_wait = must_wait
        self._ahead: deque[BatchEntry] = deque()
        self._lanes: dict[Need, deque[BatchEntry]] = {}

    def __bool__(self) -> bool:
        return bool(self._ahead or self._lanes)

    def add(self, entries: Iterable[BatchEntry]) -> None:
        self._ahead.extend(entries)

    def take(self) -> BatchEntry | None:
        for need, lane in self._lanes.items():
            if not self._must_wait(need):
                if len(lane) == 1:
                    del self._lanes[need]
                return lane.popleft()
        while self._ahead:
            entry = self._ahead.popleft()
            need = self._need_of(entry)
            if not self._must_wait(need):
                return entry
            self._lanes.setdefault(need, deque()).append(entry)
        return None
