"""What a journal holds: the supervisor's public events, and notes that only agentsup reads."""

from msgspec import Struct

from ..events import AttemptEnded, AttemptStarted, RolledBack, RollingBack, RunEnded, RunStarted, Waiting
from .steps import Outside, Step


class Decided(Struct, frozen=True, tag="decided"):
    outside: Outside
    step: Step


class Warned(Struct, frozen=True, tag="warned"):
    text: str


class OutputEnded(Struct, frozen=True, tag="output_ended"):
    """Output is not synced, so a power cut can shorten it. The size tells."""

    size: int
    whole: bool = True


Note = Decided | Warned | OutputEnded
Public = RunStarted | AttemptStarted | AttemptEnded | Waiting | RollingBack | RolledBack | RunEnded
Record = Public | Note
