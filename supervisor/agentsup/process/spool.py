"""Output goes straight to files, since a pipe loses data when either end dies. This is how they are read."""

import os
from io import FileIO
from pathlib import Path

import trio

from .poller import size, watching

CHUNK = 512 * 1024
_ANCHOR = 32


def create(path: Path) -> FileIO:
    """A file to give to a child. It is read-only by name, so that `echo >/dev/stdout` cannot truncate it."""
    path.unlink(missing_ok=True)
    return FileIO(os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_EXCL, 0o400), "a+")


class Tail:
    """Reads a growing file, and starts again if it is truncated (as root can, whatever its mode)."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self.offset = 0
        self.truncated = False
        self._anchor = b""  # The last bytes that were read. If they have changed, the file was truncated.

    def read(self, most: int = CHUNK) -> bytes:
        """What is new, up to a chunk."""
        prefix = b""
        if os.pread(self.fd, len(self._anchor), self.offset - len(self._anchor)) != self._anchor:
            self.offset = 0
            self.truncated = True
            self._anchor = b""
            prefix = b"\n"
        data = os.pread(self.fd, min(most, CHUNK), self.offset)
        self.offset += len(data)
        self._anchor = (self._anchor + data[-_ANCHOR:])[-_ANCHOR:]
        return prefix + data

    async def receive(self, closed: trio.Event) -> bytes:
        """Waits for what is new. Nothing means that the writer has `closed` the file, and all of it is read."""
        await trio.lowlevel.checkpoint()
        while size(self.fd) == self.offset and not closed.is_set():
            with trio.CancelScope() as asleep, watching(asleep.cancel, (self.fd, self.offset), at_once=True):
                await closed.wait()
        return self.read()
