"""A reader turns one CLI's lines into events. It is all that a harness needs to write about its stream.

Besides the public events, a reader gives `Hint`s. They tell the protocol and the supervisor what users need not see,
such as the CLI's own words on an error, which can hold secrets.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence, Set
from typing import Any, ClassVar

from msgspec.structs import replace

from .events import Call, Event, Usage
from .session_log import RequestUsage
from .verdict.evidence import Ending, Evidence, Exit, Standstill, is_generic, last_error, stated_in, without


class Hint(Event, frozen=True):
    """An event that goes no further than the supervisor."""


class Working(Hint, frozen=True):
    """Progress with nothing to report, such as reasoning. It feeds the watchdog."""


WORKING = (Working(),)


class Reported(Hint, frozen=True):
    """What a terminal event or a retry notice says. The latest is the evidence for the verdict."""

    evidence: Evidence


class ReplyBegan(Hint, frozen=True):
    """For a stream that shows a reply before the session log does. Its usage is a lower bound."""

    usage: Usage


class Billed(Hint, frozen=True):
    """For a stream that has the usage of each request."""

    request: RequestUsage


class AnsweredItself(Hint, frozen=True):
    """A command of the CLI's own did the work, so the model owes no answer."""


class AskedAgain(Hint, frozen=True):
    """The CLI has asked the model again, with no call to answer, so what it said before is no answer."""


class CallMayBeOpen(Hint, frozen=True):
    """For a CLI that reports a call only once it has ended."""

    is_possible: bool


class CallTook(Hint, frozen=True):
    """For a CLI that reports a call only once it has ended. It comes just before that."""

    seconds: float


class Reader(ABC):
    """Reads one process. With `shape_is_checked`, an answer of the wrong shape still ends a turn."""

    wire: ClassVar[Any]  # A union of tagged structs, in which every field has a default.
    filler: ClassVar[tuple[bytes, ...]] = ()  # The starts of lines that only show progress, and are not decoded.
    chores: ClassVar[Set[str]] = frozenset()  # The tools that only plan or delegate. Their success is no work.
    noise: ClassVar[str] = "(?i:warn)"  # A pattern for the lines on stderr that never say why it ended.
    error_start: ClassVar[str] = "Error: "  # How its own error lines on stderr start.

    def __init__(self, args: Sequence[str], open_calls: Mapping[str, Call], shape_is_checked: bool) -> None:
        self._open_calls = open_calls  # By id; the protocol keeps it up to date.
        self._shape_is_checked = shape_is_checked

    @abstractmethod
    def read(self, line: Any) -> Sequence[Event]: ...

    def lost_line(self) -> None:  # noqa: B027
        """A line was too long to read."""

    def hear_stderr(self, stderr: str) -> None:  # noqa: B027
        """stderr has grown while the CLI runs. This is its start and its end."""

    def standstill(self) -> Standstill | None:
        """Asked as time passes, since it may rest on stderr and on the stream together."""
        return None

    def is_retrying(self) -> bool:
        """Whether the latest news is of a request that failed, for a CLI that says so on stderr alone."""
        return False

    def owes_a_turn(self, exit: Exit) -> bool:
        """Whether the agent left the rest of its work to a later turn, which never came."""
        return False

    def evidence(self, ending: Ending, exit: Exit, report: Evidence, stderr: str) -> Evidence:
        """What the verdict rests on. `report` is the latest that was `Reported`, unless the CLI has got past it."""
        if ending == "failed" and is_generic(report.words):
            return explained_by(last_error(self.error_start, stderr), report)
        if ending in ("completed", "failed", "stalled"):
            return report
        return Evidence(words=without(self.noise, stderr))


def explained_by(error: str, report: Evidence) -> Evidence:
    """The report, with the cause that it did not give."""
    if not error:
        return report
    cause = stated_in(error)
    return replace(report, words=cause.words, status=report.status or cause.status, codes=report.codes + cause.codes)
