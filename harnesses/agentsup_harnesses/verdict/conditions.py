"""What can make a rule fire."""

import re
from abc import ABC, abstractmethod

from .evidence import Evidence, Exit, Sign, StoppedBy
from .failures import RuleSource


class Condition(ABC):
    source: RuleSource = "structure"

    @abstractmethod
    def find(self, evidence: Evidence, exit: Exit) -> str | None:
        """None if it does not hold. Otherwise the failure's code, which may be empty and is never the CLI's text."""

    @abstractmethod
    def __str__(self) -> str: ...


class Says(Condition):
    """The CLI's error text has one of these patterns, in any case."""

    source = "text"

    def __init__(self, *patterns: str) -> None:
        self._pattern = "|".join(patterns)

    def find(self, evidence: Evidence, exit: Exit) -> str | None:
        if evidence.words and re.search(self._pattern, evidence.words, re.IGNORECASE | re.MULTILINE):
            return ""
        return None

    def __str__(self) -> str:
        return self._pattern


class Code(Condition):
    """The CLI or the API gave one of these names to what happened."""

    source = "code"

    def __init__(self, *names: str) -> None:
        self._names = names

    def find(self, evidence: Evidence, exit: Exit) -> str | None:
        return next((name for name in self._names if name in evidence.codes), None)

    def __str__(self) -> str:
        return f"code {', '.join(self._names)}"


class HttpStatus(Condition):
    """The API answered with one of these HTTP statuses."""

    source = "code"

    def __init__(self, *statuses: int) -> None:
        self._statuses = statuses

    def find(self, evidence: Evidence, exit: Exit) -> str | None:
        return str(evidence.status) if evidence.status in self._statuses else None

    def __str__(self) -> str:
        return f"status {', '.join(map(str, self._statuses))}"


class ServerError(HttpStatus):
    def __init__(self) -> None:
        super().__init__(*range(500, 600))

    def __str__(self) -> str:
        return "status 5xx"


class Shows(Condition):
    def __init__(self, *signs: Sign) -> None:
        self._signs = signs

    def find(self, evidence: Evidence, exit: Exit) -> str | None:
        return None if evidence.signs.isdisjoint(self._signs) else ""

    def __str__(self) -> str:
        return ", ".join(self._signs)


class Stopped(Condition):
    """We ended the process, for one of these reasons."""

    def __init__(self, *reasons: StoppedBy) -> None:
        self._reasons = reasons

    def find(self, evidence: Evidence, exit: Exit) -> str | None:
        return exit.stopped_by if exit.stopped_by in self._reasons else None

    def __str__(self) -> str:
        return f"stopped by {', '.join(self._reasons)}"


class ExitCode(Condition):
    def __init__(self, *codes: int) -> None:
        self._codes = codes

    def find(self, evidence: Evidence, exit: Exit) -> str | None:
        return _describe(exit) if exit.exit_code in self._codes else None

    def __str__(self) -> str:
        return f"exit {', '.join(map(str, self._codes))}"


class OwnExitCode(ExitCode):
    """An exit code to which this CLI gives a meaning."""

    source = "code"


class ExitedCleanly(Condition):
    def find(self, evidence: Evidence, exit: Exit) -> str | None:
        return None if exit.exit_code or exit.signal else _describe(exit)

    def __str__(self) -> str:
        return "exit 0, or unknown"


class ExitedSomehow(Condition):
    def find(self, evidence: Evidence, exit: Exit) -> str | None:
        return _describe(exit) or None

    def __str__(self) -> str:
        return "any exit code or signal"


class Killed(Condition):
    # A shell or a launcher reports its child's SIGABRT, SIGKILL, SIGSEGV or SIGTERM as 128 + n.
    _BY_LAUNCHER = (134, 137, 139, 143)

    def find(self, evidence: Evidence, exit: Exit) -> str | None:
        code = exit.exit_code or 0
        if exit.signal or code < 0 or code in self._BY_LAUNCHER:  # Python's `returncode` is minus the signal.
            return _describe(exit)
        return None

    def __str__(self) -> str:
        return f"a signal, or exit {', '.join(map(str, self._BY_LAUNCHER))}"


class Either(Condition):
    """A CLI has several ways to give the same code."""

    source = "code"

    def __init__(self, *conditions: Condition) -> None:
        self._conditions = conditions

    def find(self, evidence: Evidence, exit: Exit) -> str | None:
        codes = (condition.find(evidence, exit) for condition in self._conditions)
        return next((code for code in codes if code is not None), None)

    def __str__(self) -> str:
        return "; or ".join(map(str, self._conditions))


def _describe(exit: Exit) -> str:
    if exit.exit_code is not None:
        return f"exit {exit.exit_code}"
    return "" if exit.signal is None else f"signal {exit.signal}"
