"""Follows a CLI's own session log through one attempt."""

import os
import re
import stat
from collections import OrderedDict
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import datetime
from glob import escape, glob

from agentsup_harnesses.events import Call
from agentsup_harnesses.harness import Harness
from agentsup_harnesses.session_log import Entry, Parser, identity
from agentsup_harnesses.wire import Lines

BYTES_PER_POLL = 2**20
MAX_FINAL_POLLS = 4096
REMEMBERED = 20_000  # Entries. A CLI repeats only recent lines, or those that a subagent inherits.
_OVERLAP = 256


class SessionLogReader:
    """Gives each request and each hidden call of one attempt once. It never raises, and holds no file open.

        log = SessionLogReader(harness, env, cwd, started_at, resumed=session_id)
        log.follow(event.session_id)      # At each `SessionOpened`.
        record(log.poll())                # Now and then; again soon if `log.behind`.
        for entries in log.finish(calls): # After the exit, with the calls that the stream gave.
            record(entries)
        if log.problem: ...               # Usage is incomplete; with `hides_calls`, something may have happened.

    The entries depend only on the files and the arguments, so a new reader gives the same ones again, under the
    same ids. Those of different files may come in another order. Give `ended_at` for an attempt that is over, since
    its session may have been taken further.
    """

    def __init__(
        self,
        harness: Harness,
        env: Mapping[str, str],
        cwd: str,
        started_at: datetime,
        resumed: str | None = None,
        ended_at: datetime | None = None,
    ) -> None:
        self.behind = False  # The latest poll left something unread.
        self._title = harness.title
        self._log = harness.session_log
        self._env = env
        self._cwd = cwd
        self._started_at = started_at
        self._ended_at = ended_at
        self._session_id = resumed
        self._files: dict[str, _File] = {}  # By path.
        self._found: set[str] = set()  # The sessions and subagents that have a file.
        self._beside: dict[str, str] = {}  # Patterns for further files, each with its session.
        self._given: OrderedDict[tuple[type, str], None] = OrderedDict()

    def follow(self, session_id: str) -> None:
        self._session_id = session_id

    def poll(self) -> list[Entry]:
        """The new entries, from at most `BYTES_PER_POLL` of the log."""
        self._discover()
        entries: list[Entry] = []
        allowance = BYTES_PER_POLL
        for file in self._files.values():
            chunk = file.read(allowance)
            entries += file.parse(chunk)
            allowance -= len(chunk)
        self.behind = allowance == 0
        return self._new(entries)

    def finish(self, reported: Collection[Call] = ()) -> Iterator[list[Entry]]:
        """All the remaining entries, a poll's worth at a time."""
        for _ in range(MAX_FINAL_POLLS):
            missing = self._missing()
            yield self.poll()
            if not self.behind and self._missing() <= missing:  # No further subagent was named.
                break
        for file in self._files.values():
            yield self._new(file.finish(reported))

    @property
    def found(self) -> bool:
        """Whether the attempt has written to a log that can be read."""
        return any(file.parser.active for file in self._files.values())

    @property
    def problem(self) -> str | None:
        """Why calls or requests may be missing, as a sentence without its full stop. It is final after `finish`."""
        if not self._log:
            return f"{self._title} keeps no session log that agentsup can read"
        for file in self._files.values():
            if file.problem:
                return f"{self._title}'s session log {file.problem}"
        if not self.found:
            return f"{self._title}'s session log was not found"
        if self._missing():
            return f"{self._title}'s session log was found only in part"
        if self.behind:
            return f"{self._title}'s session log was not read to its end"
        return None

    def _missing(self) -> set[str]:
        wanted = {self._session_id} if self._session_id else set()
        for file in self._files.values():
            wanted |= file.parser.subagents
        return wanted - self._found

    def _discover(self) -> None:
        if not self._log:
            return
        for session_id in sorted(self._missing()):
            if not re.fullmatch(r"[\w-]{1,200}", session_id):  # It goes into a pattern for a path.
                continue
            for path in _matches(self._log.files(self._env, self._cwd, session_id)):
                self._add(path, session_id)
                self._found.add(session_id)
                for pattern in self._log.beside(session_id):
                    self._beside[f"{escape(os.path.dirname(path))}/{pattern}"] = session_id
        for pattern, session_id in self._beside.items():
            for path in _matches([pattern]):
                self._add(path, session_id)

    def _add(self, path: str, session_id: str) -> None:
        if self._log and path not in self._files:
            self._files[path] = _File(path, self._log.parser(session_id, self._started_at, self._ended_at))

    def _new(self, entries: Iterable[Entry]) -> list[Entry]:
        new = []
        for entry in entries:
            key = identity(entry)
            if key in self._given:
                continue
            self._given[key] = None
            if len(self._given) > REMEMBERED:
                self._given.popitem(last=False)
            new.append(entry)
        return new


class _File:
    def __init__(self, path: str, parser: Parser) -> None:
        self.parser = parser
        self._path = path
        self._lines = Lines()
        self._offset = 0
        self._tail = b""  # The last bytes read. If they change, the file was rewritten.
        self._read_through: tuple[int, int] | None = None  # Its size and time when it was last read to its end.
        self._error: str | None = None
        self._gave_entries = False

    @property
    def problem(self) -> str | None:
        return self._error or self.parser.problem

    def read(self, limit: int) -> bytes:
        if self.parser.foreign or not limit:
            return b""
        try:
            status = os.stat(self._path)
            if not stat.S_ISREG(status.st_mode):
                self._error = "is not a regular file"
                return b""
            self._error = None
            version = (status.st_size, status.st_mtime_ns)
            if version == self._read_through:
                return b""
            chunk = self._read(limit)
        except FileNotFoundError:
            if self._gave_entries:
                self._error = "was deleted"
            else:  # On a resume, Gemini begins a second file and deletes it again.
                self.parser.active = False
            return b""
        except OSError as error:
            self._error = f"cannot be read: {error.strerror}"
            return b""
        self._read_through = version if len(chunk) < limit else None
        return chunk

    def _read(self, limit: int) -> bytes:
        descriptor = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)  # It may have become a FIFO meanwhile.
        try:
            if os.pread(descriptor, len(self._tail), self._offset - len(self._tail)) != self._tail:
                self._rewind()
            chunk = os.pread(descriptor, limit, self._offset)
        finally:
            os.close(descriptor)
        self._offset += len(chunk)
        self._tail = (self._tail + chunk[-_OVERLAP:])[-_OVERLAP:]
        return chunk

    def _rewind(self) -> None:
        self._lines = Lines()
        self._offset = 0
        self._tail = b""
        self.parser.rewind()

    def parse(self, chunk: bytes) -> list[Entry]:
        if not chunk:
            return []
        skipped = self._lines.skipped
        lines = self._lines.feed(chunk)
        if self._lines.skipped > skipped:
            self.parser.lost_line()
        entries = [entry for line in lines for entry in self.parser.feed(line)]
        if entries:
            self._gave_entries = True
        return entries

    def finish(self, reported: Collection[Call]) -> list[Entry]:
        return [*self.parse(b"\n"), *self.parser.finish(reported)]


def _matches(patterns: Iterable[str]) -> list[str]:
    try:
        return sorted(path for pattern in patterns for path in glob(pattern, recursive=True))
    except (OSError, ValueError):
        return []
