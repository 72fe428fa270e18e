"""A two-way session: a client program on one side, and on the other one process of the CLI after another."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence

ReadFiles = Callable[[Sequence[str]], Mapping[str, str]]  # From glob patterns to each file's text, by path.


class CannotRestore(Exception):
    """A recovery would lack something that the session had. The message says what, and holds no secret."""


class Conversation(ABC):
    """Lines and news go in. What is to be written piles up in three lists, which the caller empties.

    An attempt lasts from `begin` until the turn is over or the process has died. Then comes `retry` or `settle`.
    """

    def __init__(self) -> None:
        self.to_client: list[bytes] = []
        self.to_cli: list[bytes] = []
        self.to_record: list[bytes] = []  # The attempt's output, on which it is judged.
        self.interrupted = False  # The client has asked for this turn to end.

    @abstractmethod
    def from_client(self, line: bytes) -> None: ...

    @abstractmethod
    def client_closed(self) -> None:
        """There is no more input. What has been asked is still owed."""

    @abstractmethod
    def from_cli(self, line: bytes) -> None:
        """Raises `CannotRestore`. Not to be called while `must_pause`."""

    @abstractmethod
    def arguments(self, args: Sequence[str], spent_usd: float) -> tuple[str, ...]:
        """Those for the next process, from those that a one-way run would use. Raises `CannotRestore`."""

    @abstractmethod
    def launched(self) -> None: ...

    @abstractmethod
    def died(self) -> None:
        """After the last line of a process."""

    @abstractmethod
    def review(self, env: Mapping[str, str], read: ReadFiles) -> None:
        """Comes before each `begin`, for restrictions that only the CLI's files tell of. Raises `CannotRestore`."""

    @abstractmethod
    def begin(self, note: str) -> None:
        """An attempt begins. If it goes on with a turn that was cut short, the agent is told `note`."""

    @abstractmethod
    def retry(self) -> None:
        """The turn will get another attempt, so the client must not see this one end."""

    @abstractmethod
    def settle(self) -> None:
        """The turn gets no other attempt, and the session goes on."""

    @abstractmethod
    def end(self, message: str) -> None:
        """The session ends here. A client that may be waiting gets a failing result, with this message."""

    @property
    @abstractmethod
    def needs_attempt(self) -> bool:
        """There is work that no attempt is watching."""

    @property
    @abstractmethod
    def turn_is_over(self) -> bool: ...

    @property
    @abstractmethod
    def must_pause(self) -> bool:
        """The CLI's next line belongs to an attempt that has not begun."""

    @property
    @abstractmethod
    def has_moved_on(self) -> bool:
        """The CLI has another prompt already, so the turn that is over cannot be tried again."""

    @property
    @abstractmethod
    def is_resting(self) -> bool:
        """It is the client's move, so no timer may run."""

    @property
    @abstractmethod
    def is_finished(self) -> bool:
        """The client has closed its side and is owed no turn, so the CLI's stdin can be closed."""

    @property
    @abstractmethod
    def has_background(self) -> bool:
        """The CLI has work that outlasts the turn."""
