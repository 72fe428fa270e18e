"""A prompt, or part of one, that is piped in."""

import fcntl
import os
import select
import stat
import sys
import termios

import trio

from agentsup_harnesses.errors import UsageError

from ..options import MAX_PROMPT
from ..values import decode

_MAX_BYTES = 4 * MAX_PROMPT


def read(errors: str = "strict") -> str:
    data = sys.stdin.buffer.read(_MAX_BYTES + 1) if sys.stdin else b""
    if len(data) > _MAX_BYTES:
        raise UsageError(f"the prompt is over {MAX_PROMPT >> 20} MiB", "put the data in a file, and name the file")
    try:
        return decode(data, errors)
    except UnicodeError:
        raise UsageError("the prompt on stdin is not UTF-8 text", "convert it with iconv") from None


def refuse_unread() -> None:
    """Data beside a prompt is left where it is, since a shell loop may be reading its lines."""
    if has_data():
        hint = "pass --stdin to add it to the prompt, or --no-stdin if it is not for the agent"
        raise UsageError("there is data on stdin, which the agent does not get", hint)


async def until_data_comes() -> None:
    """As from a command that is slow to begin."""
    mode = os.fstat(0).st_mode
    if stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
        await trio.lowlevel.wait_readable(0)
    if not has_data():
        await trio.sleep_forever()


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
