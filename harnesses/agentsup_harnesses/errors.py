"""Errors that reach the user as one line and a hint."""

from collections.abc import Iterable


class Error(Exception):
    """The base of agentsup's errors. `hint` says what to do about it."""

    exit_code = 1

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.hint = hint

    def with_hint(self) -> str:
        """On one line, for where there is no room for two."""
        return f"{self}; {self.hint}" if self.hint else str(self)


class UsageError(Error, ValueError):
    """What was asked for makes no sense, and nothing was started."""

    exit_code = 2


class Unrepeatable(UsageError):
    """A command line that would work once, but not on a second attempt. `wrap` runs it unchanged."""


def unknown(what: str, name: str, known: Iterable[str], listed_by: str | None = None) -> UsageError:
    """`listed_by` is the command to name, if there are too many choices for a hint."""
    from difflib import get_close_matches

    choices = list(known)
    hint = f"`{listed_by}` lists them" if listed_by else f"choose from {', '.join(choices)}"
    close = get_close_matches(name[:100], choices, 1)
    return UsageError(f"unknown {what} {name[:100]!r}", f"did you mean {close[0]!r}?" if close else hint)
