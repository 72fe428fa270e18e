"""What can make a rule fire."""

import re
from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from .evidence import Evidence, Exit, Sign, StoppedBy
from .failures import RuleSource

# A shell or a launcher reports its child's SIGABRT, SIGKILL, SIGSEGV or SIGTERM as 128 + n.
_KILLED_BY_LAUNCHER = (134, 137, 139, 143)


class Condition(Struct, frozen=True):
    """`find` gives None if it does not hold. Otherwise the failure's code, which may be empty and is never CLI text."""

    find: Callable[[Evidence, Exit], str | None]
    description: str  # As `agentsup rules` prints it.
    source: RuleSource = "structure"


def says(*patterns: str) -> Condition:
    """The CLI's error text has one of these patterns, in any case."""
    pattern = "|".join(patterns)

    def find(evidence: Evidence, exit: Exit) -> str | None:
        return "" if evidence.words and re.search(pattern, evidence.words, re.IGNORECASE | re.MULTILINE) else None

    return Condition(find, pattern, "text")


def code(*names: str) -> Condition:
    """The CLI or the API gave one of these names to what happened."""

    def find(evidence: Evidence, exit: Exit) -> str | None:
        return next((name for name in names if name in evidence.codes), None)

    return Condition(find, f"code {', '.join(names)}", "code")


def http_status(*statuses: int) -> Condition:
    def find(evidence: Evidence, exit: Exit) -> str | None:
        return str(evidence.status) if evidence.status in statuses else None

    return Condition(find, f"status {', '.join(map(str, statuses))}", "code")


def shows(*signs: Sign) -> Condition:
    return Condition(lambda evidence, exit: None if evidence.signs.isdisjoint(signs) else "", ", ".join(signs))


def stopped(*reasons: StoppedBy) -> Condition:
    """We ended the process, for one of these reasons."""

    def find(evidence: Evidence, exit: Exit) -> str | None:
        return exit.stopped_by if exit.stopped_by in reasons else None

    return Condition(find, f"stopped by {', '.join(reasons)}")


def exit_code(*codes: int, source: RuleSource = "code") -> Condition:
    """Its source is `code` where the CLI itself gives it a meaning."""
    return _exited(lambda exit: exit.exit_code in codes, f"exit {', '.join(map(str, codes))}", source)


def either(*conditions: Condition) -> Condition:
    """A CLI has several ways to give the same code."""

    def find(evidence: Evidence, exit: Exit) -> str | None:
        codes = (condition.find(evidence, exit) for condition in conditions)
        return next((found for found in codes if found is not None), None)

    return Condition(find, "; or ".join(condition.description for condition in conditions), "code")


def _exited(holds: Callable[[Exit], object], description: str, source: RuleSource = "structure") -> Condition:
    return Condition(lambda evidence, exit: _describe(exit) if holds(exit) else None, description, source)


def _describe(exit: Exit) -> str:
    if exit.exit_code is not None:
        return f"exit {exit.exit_code}"
    return "" if exit.signal is None else f"signal {exit.signal}"


def _was_killed(exit: Exit) -> bool:
    status = exit.exit_code or 0
    return (
        bool(exit.signal) or status < 0 or status in _KILLED_BY_LAUNCHER
    )  # Python's `returncode` is minus the signal.


SERVER_ERROR = replace(http_status(*range(500, 600)), description="status 5xx")
EXITED_CLEANLY = _exited(lambda exit: not exit.exit_code and not exit.signal, "exit 0, or unknown")
EXITED_SOMEHOW = _exited(_describe, "any exit code or signal")
KILLED = _exited(_was_killed, f"a signal, or exit {', '.join(map(str, _KILLED_BY_LAUNCHER))}")
