"""One turn, as the client counts them. It sees only the first init and the last result.

              init             result             settle
BETWEEN ─────────> RUNNING ─────────> ENDED ─────────> BETWEEN
                    ^   │ died          │ retry
            started │   v               │
           RESUMING <── STALLED <───────┘
                   begin
"""

from enum import Enum, auto

from msgspec import Struct

from ...wire import Json


class Phase(Enum):
    BETWEEN = auto()
    RUNNING = auto()
    ENDED = auto()  # Its result is held back, until we know whether it is retried.
    STALLED = auto()  # The client is still waiting, and the CLI is not working.
    RESUMING = auto()  # The CLI has been asked to go on.


class Line(Struct, frozen=True):
    event: Json
    raw: bytes = b""  # As the CLI printed it.


class Turn:
    def __init__(self) -> None:
        self.phase = Phase.BETWEEN
        self.held: list[Line] = []  # The result, and the error message that announces one.
        self.init_shown = False
        self.command: str | None = None  # The slash command that a prompt to go on ends with.
        self.worked = False
        self.recovered = False
        self.lost_its_process = False  # The latest time that it stalled.

    def stall(self, lost_its_process: bool) -> None:
        self.phase = Phase.STALLED
        self.recovered = True
        self.lost_its_process = lost_its_process
