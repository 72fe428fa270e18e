"""opencode's busy loops. It sends request after request, so no timer sees them, and it has no limit of its own."""

from ..calls import Rut
from ..events import Call
from ..evidence import Sign
from ..wire import dump
from .lines import Part

_MAX_COMPACTIONS = 3
_MAX_UNFINISHED = 5


class Loops:
    def __init__(self) -> None:
        self.rut = Rut()
        self._compactions = 0  # Since the latest call.
        self._unfinished = 0  # Replies in a row that had neither a call nor a reason for their end.
        self._calls: dict[int, Call] = {}  # Of this step, by a hash of their whole input and output.
        self._calls_before: set[int] = set()

    @property
    def sign(self) -> Sign | None:
        if self._compactions >= _MAX_COMPACTIONS:
            return Sign.COMPACTION_LOOP
        return Sign.REPLY_LOOP if self._unfinished >= _MAX_UNFINISHED else None

    def note_compaction(self) -> None:
        self._compactions += 1

    def note_call(self, call: Call, part: Part) -> None:
        self._compactions = 0
        state = part.state
        arguments = {name: value for name, value in state.input.items() if name != "description"}
        self._calls[hash((part.tool, dump(arguments), state.output, state.error))] = call

    def note_step(self, is_unfinished: bool) -> None:
        self._unfinished = self._unfinished + 1 if is_unfinished else 0
        if not self._calls:
            return
        times = self.rut.times + 1 if self._calls.keys() == self._calls_before else 1
        self.rut = Rut(tuple(self._calls.values()), times)
        self._calls_before = set(self._calls)
        self._calls = {}
