"""A run's journal: one record a line, only ever appended to."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Self

import msgspec

from ..events import RunStarted
from ..history.records import Record
from ..process.poller import size
from ..process.spool import ReservedSpace
from .home import StoreError, writing
from .upgrades import Upgrade

VERSION = 3
FILE = "journal.jsonl"


class _Head(msgspec.Struct):
    """What a record of any version has."""

    type: str
    version: int = 0


class JournalReader:
    """Reads what is new each time. It holds the file open, so it goes on even if the run is deleted."""

    def __init__(self, folder: Path) -> None:
        self.offset = 0
        self._folder = folder
        self._upgrade: Upgrade | None = None
        try:
            self._file = (folder / FILE).open("rb")
        except OSError as error:
            raise self._unreadable(error) from error

    def fileno(self) -> int:
        return self._file.fileno()

    def read(self) -> Iterator[Record]:
        """A last line that a kill or a full disk has torn is not a record."""
        try:
            self._file.seek(0, os.SEEK_END)  # Drops the buffer, which may hold a torn line that has been replaced.
            self._file.seek(self.offset)
            for line in self._file:
                record = self._decode(line) if line.endswith(b"\n") else None
                if record is None:
                    return
                if self.offset == 0 and not isinstance(record, RunStarted):
                    raise ValueError("it does not begin with a start")
                self.offset += len(line)
                yield record
        except (OSError, ValueError, RecursionError) as error:
            raise self._unreadable(error) from error

    def _decode(self, line: bytes) -> Record | None:
        try:
            if self._upgrade:
                record: Record = msgspec.convert(self._upgrade(msgspec.json.decode(line)), Record)
            else:
                record = _decoder().decode(line)
        except (ValueError, LookupError, TypeError, AttributeError) as problem:
            head = _head_of(line)
            if head:  # It is whole, so it must not pass for torn, which would get it erased.
                self._check_version(head.version)
                what = f"a record {head.type[:40]!r} that this agentsup cannot read ({problem})"
                raise StoreError(f"run {self._folder.name} has {what}", "if a newer one wrote it, upgrade") from None
            if self.offset and not self._file.peek(1):
                return None
            raise ValueError(problem) from None
        if isinstance(record, RunStarted):
            self._check_version(record.version)
            self._upgrade = Upgrade(record) if record.version < VERSION else None
        return record

    def _check_version(self, version: int) -> None:
        if version > VERSION:
            problem = f"run {self._folder.name} has journal version {version}, which is newer"
            raise StoreError(problem, "upgrade agentsup")

    def _unreadable(self, error: Exception) -> StoreError:
        problem = f"cannot read the journal of run {self._folder.name} at byte {self.offset}: {error}"
        return StoreError(problem, f"the attempts' output is still in {self._folder}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()


def _head_of(line: bytes) -> _Head | None:
    try:
        return msgspec.json.decode(line, type=_Head)
    except ValueError:
        return None


class JournalWriter:
    """For the run's owner alone. It refuses a journal that it cannot read to the end."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        (folder / FILE).touch(0o600)
        with JournalReader(folder) as reader:
            for _ in reader.read():
                pass
        self._end = reader.offset
        self._fd = os.open(folder / FILE, os.O_WRONLY)
        self._space = ReservedSpace(
            self._fd
        )  # So that a disk that fills up can still be named, and the loss put on record.

    def append(self, record: Record, sync: bool) -> None:
        """With `sync` it blocks, and the record and all before it survive a power cut."""
        line = msgspec.json.encode(record) + b"\n"
        with writing(self._folder):
            if size(self._fd) != self._end:  # A torn line.
                os.ftruncate(self._fd, self._end)
                self._space.release()
            self._space.keep()
            written = 0
            while written < len(line):
                written += os.pwrite(self._fd, line[written:], self._end + written)
            if sync:
                os.fsync(self._fd)
        self._end += len(line)

    def sync(self) -> None:
        with suppress(OSError):
            os.fsync(self._fd)

    def close(self) -> None:
        self._space.release()
        os.close(self._fd)


@cache
def _decoder() -> msgspec.json.Decoder[Record]:
    """It takes milliseconds to build, and a new run has nothing to read."""
    return msgspec.json.Decoder(Record)
