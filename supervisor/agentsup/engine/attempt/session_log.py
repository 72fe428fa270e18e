"""Follows a CLI's own session log through one attempt, and takes what it adds into the run's journal.

The log belongs to the CLI, which may rewrite it, delete it or add files beside it at any time. So it is polled, and
what cannot be read becomes a `problem` that the run knows of, never an error.
"""

import os
import re
import stat
from collections import OrderedDict
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import datetime
from glob import escape, glob

import trio

from agentsup_harnesses.events import Call
from agentsup_harnesses.harness import Harness
from agentsup_harnesses.parsing.lines import Lines
from agentsup_harnesses.session_log import LogEntry, LogParser, identity

from ...history.records import LogEnded, Logged
from ..context import Context
from ..machine import environment

# Seconds between looks: just after the CLI's output has grown, and while it is quiet.
_PACE = (0.5, 60.0)
_PACE_UNDER_A_CAP = (0.01, 0.1)
_JUST_AFTER = 0.25


class LogFollower:
    def __init__(self, context: Context, ended_at: datetime | None = None) -> None:
        running = context.history.running
        assert running
        self._context = context
        self._running = running
        self._reader = SessionLogReader(
            running.protocol.harness,
            environment(context.job, running.started.launch.target),
            str(context.job.cwd),
            running.started.at,
            running.started.launch.resume,
            ended_at,
            context.log_ends if context.client else None,
        )
        self._pace = _PACE_UNDER_A_CAP if context.is_capped else _PACE
        self._looked_at = trio.current_time()
        self._active_at = trio.current_time()
        self._size = 0

    def seconds_to_next_look(self) -> float:
        if self._reader.behind:
            return 0
        now = trio.current_time()
        if self._running.size != self._size:
            self._size = self._running.size
            self._active_at = now
        busy, quiet = self._pace
        pause = busy if self._looked_at < self._active_at + _JUST_AFTER else quiet
        return self._looked_at + pause - now

    def look(self) -> None:
        self._looked_at = trio.current_time()
        self._follow()
        self._take(self._reader.poll())

    async def finish(self) -> None:
        """Once the output has been read to its end."""
        if not self._running.protocol.harness.session_log or self._running.protocol.state == "not_started":
            return
        self._follow()
        number = self._running.started.number
        calls = [entry.call for entry in self._context.history.ledger.calls if entry.attempt == number]
        for entries in self._reader.finish(calls):
            self._take(entries)
            await trio.lowlevel.checkpoint()
        self._context.note(LogEnded(self._reader.problem))

    def _follow(self) -> None:
        if self._running.protocol.session_id:
            self._reader.follow(self._running.protocol.session_id)

    def _take(self, entries: list[LogEntry]) -> None:
        new = self._running.not_yet_logged(entries)  # An earlier owner may have taken some.
        if new:
            self._context.note(Logged(self._running.size, new))


BYTES_PER_POLL = 2**20
MAX_FINAL_POLLS = 4096
REMEMBERED = 20_000  # Entries. A CLI repeats only recent lines, or those that a subagent inherits.
_OVERLAP = 256


class SessionLogReader:
    """Gives each request and each hidden call of one attempt once. It never raises, and holds no file open.

    The entries depend only on the files and the arguments, so a new reader gives the same ones again, under the
    same ids. Those of different files may come in another order. Give `ended_at` for an attempt that is over, since
    its session may have been taken further. Readers that share `ends` each begin where the last one stopped, so that a
    turn of a long session costs no more than its first.
    """

    def __init__(
        self,
        harness: Harness,
        env: Mapping[str, str],
        cwd: str,
        started_at: datetime,
        resumed: str | None = None,
        ended_at: datetime | None = None,
        ends: dict[str, tuple[int, bytes]] | None = None,
    ) -> None:
        self._ends = {} if ends is None else ends
        self.behind = False  # The latest poll left something unread.
        self._title = harness.title
        self._log = harness.session_log
        self._home = escape(str(harness.home.path(env, cwd))) if harness.home else ""
        self._started_at = started_at
        self._ended_at = ended_at
        self._session_id = resumed
        self._files: dict[str, _File] = {}  # By path.
        self._found: set[str] = set()  # The sessions and subagents that have a file.
        self._beside: dict[str, str] = {}  # Patterns for further files, each with its session.
        self._given: OrderedDict[tuple[type, str], None] = OrderedDict()

    def follow(self, session_id: str) -> None:
        self._session_id = session_id

    def poll(self) -> list[LogEntry]:
        """The new entries, from at most `BYTES_PER_POLL` of the log."""
        self._discover()
        entries: list[LogEntry] = []
        allowance = BYTES_PER_POLL
        for file in self._files.values():
            chunk = file.read(allowance)
            entries += file.parse(chunk)
            allowance -= len(chunk)
        self.behind = allowance == 0
        return self._new(entries)

    def finish(self, reported: Collection[Call] = ()) -> Iterator[list[LogEntry]]:
        """All the remaining entries, a poll's worth at a time."""
        for _ in range(MAX_FINAL_POLLS):
            missing = self._missing()
            yield self.poll()
            if not self.behind and self._missing() <= missing:  # No further subagent was named.
                break
        for file in self._files.values():
            yield self._new(file.finish(reported))
        self._ends |= {path: file.end for path, file in self._files.items() if file.end[1].endswith(b"\n")}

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
            for path in _matches(f"{self._home}/{pattern}" for pattern in self._log.files(session_id)):
                self._add(path, session_id)
                self._found.add(session_id)
                for pattern in self._log.beside(session_id):
                    self._beside[f"{escape(os.path.dirname(path))}/{pattern}"] = session_id
        for pattern, session_id in self._beside.items():
            for path in _matches([pattern]):
                self._add(path, session_id)

    def _add(self, path: str, session_id: str) -> None:
        if self._log and path not in self._files:
            parser = self._log.parser(session_id, self._started_at, self._ended_at)
            self._files[path] = _File(path, parser, *self._ends.get(path, (0, b"")))

    def _new(self, entries: Iterable[LogEntry]) -> list[LogEntry]:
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
    def __init__(self, path: str, parser: LogParser, offset: int, tail: bytes) -> None:
        self.parser = parser
        self._path = path
        self._lines = Lines()
        self._offset = offset
        self._tail = tail  # The last bytes read. If they change, the file was rewritten.
        self._read_through: tuple[int, int] | None = None  # Its size and time when it was last read to its end.
        self._error: str | None = None
        self._gave_entries = False

    @property
    def end(self) -> tuple[int, bytes]:
        return self._offset, self._tail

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

    def parse(self, chunk: bytes) -> list[LogEntry]:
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

    def finish(self, reported: Collection[Call]) -> list[LogEntry]:
        return [*self.parse(b"\n"), *self.parser.finish(reported)]


def _matches(patterns: Iterable[str]) -> list[str]:
    try:
        return sorted(path for pattern in patterns for path in glob(pattern, recursive=True))
    except (OSError, ValueError):
        return []
