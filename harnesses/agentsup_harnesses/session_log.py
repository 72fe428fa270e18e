"""What a CLI's own session log adds to its stream: the usage of each request, and the calls that the stream omits."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime
from typing import Annotated, Any, ClassVar

from msgspec import Meta, Struct

from .events import Call, CallEnded, CallStarted, Usage
from .parsing.lines import decode_lines

Count = Annotated[int, Meta(ge=0, le=10**12)]
Moment = Annotated[datetime, Meta(tz=True)]


class RequestUsage(Struct, frozen=True, kw_only=True, tag="spent", omit_defaults=True):
    """One request to a model."""

    request_id: str
    model: str
    at: datetime
    input_tokens: int = 0  # With those read from the cache and written to it.
    cached_input_tokens: int = 0
    cache_write_tokens: int = 0
    long_cache_write_tokens: int = 0  # The part of the writes that is kept for an hour, and costs more.
    output_tokens: int = 0  # With thinking.
    tier: tuple[
        tuple[str, str], ...
    ] = ()  # The settings that change its price, such as fast mode, as the API has them.
    aside: bool = False  # For a subagent or a chore such as compaction, so it may name another model.
    exact: bool = True  # False if the CLI logged no final figures: these are then lower bounds.
    cost_usd: float | None = None  # The CLI's own figure, for a model that we have no price for.

    @property
    def usage(self) -> Usage:
        return Usage(self.input_tokens, self.cached_input_tokens, self.output_tokens, complete=self.exact)


class CommandFailed(Struct, frozen=True, tag="command_failed"):
    """The truth about a command that the stream calls a success."""

    call: Call
    exit_code: int


LogEntry = RequestUsage | CallStarted | CallEnded | CommandFailed


def identity(entry: LogEntry) -> tuple[type, str]:
    """An entry that comes again has the same."""
    return type(entry), entry.request_id if isinstance(entry, RequestUsage) else entry.call.id


class LogParser(ABC):
    """Turns the lines of one file into the entries of one attempt.

    The CLIs repeat lines, within a file and between files, so an entry can come again under the same id.
    """

    wire: ClassVar[Any]  # A struct with a `timestamp`, in which every field has a default.

    def __init__(self, session_id: str, since: datetime, until: datetime | None = None) -> None:
        self.session_id = session_id
        self.active = False  # The attempt has written to this file.
        self.foreign = False  # The file is another session's.
        self.problem: str | None = None  # Why some of the attempt's entries may be missing.
        self.subagents: set[str] = set()  # The sessions that this one has started, each with a log of its own.
        self._since = since.replace(microsecond=since.microsecond // 1000 * 1000)  # The logs count milliseconds.
        self._latest = self._since
        self._until = until
        self._provisional: RequestUsage | None = None

    def feed(self, raw: bytes) -> Sequence[LogEntry]:
        if self.foreign or not raw.strip():
            return ()
        (line,) = decode_lines([raw], self.wire)
        if line is None:
            self.lost_line()
            return ()
        self.identify(line)
        at = line.timestamp
        if self.foreign or at is None or at < self._since or (self._until and at > self._until):
            return ()
        self.active = True
        return self.read(line, at)

    def lost_line(self) -> None:
        if self.active:  # Before that, it is most likely the torn end of an earlier process.
            self.problem = "has a line that cannot be read"

    def rewind(self) -> None:
        """The file was rewritten, and will be fed again from its start."""
        self._since = self._latest

    def identify(self, line: Any) -> None:  # noqa: B027
        """Sees every line, however old, to learn whose file this is."""

    @abstractmethod
    def read(self, line: Any, at: datetime) -> Sequence[LogEntry]:
        """Sees the lines of the attempt."""

    def finish(self, reported: Collection[Call]) -> Sequence[LogEntry]:
        """What was held back in case a later line would say more. `reported` has the calls of the stream."""
        return [self._provisional] if self._provisional else []

    def _count(self, spent: RequestUsage) -> list[LogEntry]:
        """Holds provisional figures back until final ones replace them, or another request follows."""
        entries: list[LogEntry] = []
        if self._provisional and self._provisional.request_id != spent.request_id:
            entries.append(self._provisional)
        self._latest = spent.at
        if spent.exact:
            self._provisional = None
            entries.append(spent)
        else:
            self._provisional = spent
        return entries


class SessionLog(Struct, frozen=True, kw_only=True):
    """Where a CLI logs a session, and how to read that. Files are given as glob patterns."""

    parser: type[LogParser]
    # From a session's id, and relative to the CLI's home. They are searched until one is found.
    files: Callable[[str], Sequence[str]]
    # From a session's id: files that can appear at any time, relative to the folder of the one that was found.
    beside: Callable[[str], Sequence[str]] = lambda session_id: ()
    # From the native arguments and the environment: the flag or variable that keeps the CLI from logging.
    switched_off_by: Callable[[Sequence[str], Mapping[str, str]], str | None] = lambda args, env: None
    # Whether a name stands for a model that only the log will name, so that its price cannot be known up front.
    is_alias: Callable[[str], bool] = lambda model: False
    hides_calls: bool  # The stream omits some calls, so without the log something may have happened.
