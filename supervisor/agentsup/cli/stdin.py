"""A prompt, or part of one, that is piped in."""

import fcntl
import os
import select
import sys
import termios

from agentsup_harnesses.errors import UsageError

from ..options import MAX_PROMPT
from ..values import decode
from .views import terminal

_MAX_BYTES = 4 * MAX_PROMPT


def read(errors: str = "strict") -> str:
    data = sys.stdin.buffer.read(_MAX_BYTES + 1) if sys.stdin else b""
    if len(data) > _MAX_BYTES:
        raise UsageError(f"the prompt is over {MAX_PROMPT >> 20} MiB", "put the data in a file, and name the file")
    try:
        return decode(data, errors)
    except UnicodeError:
        raise UsageError("the prompt on stdin is not UTF-8 text", "convert it with iconv") from None


class Unread:
    """Data that is piped in beside a prompt. It is left there, since a shell loop may be reading its lines."""

    def __init__(self, was_read: bool) -> None:
        self._is_settled = was_read

    def warn(self) -> None:
        """Once. Ask again at the end of the run, since the writer may be slow."""
        if not self._is_settled and has_data():
            self._is_settled = True
            terminal.warn("there is data on stdin, which the agent does not get; --stdin adds it")


def is_ready(within: float) -> bool:
    return bool(select.select([0], [], [], within)[0])


def has_data() -> bool:
    """Without taking any. A terminal's typeahead does not count."""
    if os.isatty(0) or not is_ready(within=0):
        return False
    try:
        return any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
    except OSError:
        return False
