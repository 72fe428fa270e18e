"""Takes what a CLI's own session log adds into the run's journal."""

from datetime import datetime

import trio

from agentsup_harnesses.session_log import Entry

from ..process.session_logs import SessionLogReader
from ..recovery import budget
from ..recovery.records import LogEnded, Logged
from .context import Context
from .invocation import environment

# Seconds between looks: just after the CLI's output has grown, and while it is quiet.
_PACE = (0.5, 60.0)
_PACE_UNDER_A_CAP = (0.01, 0.1)
_JUST_AFTER = 0.25


class LogFollower:
    def __init__(self, context: Context, ended_at: datetime | None = None) -> None:
        current = context.history.current
        assert current
        self._context = context
        self._current = current
        self._reader = SessionLogReader(
            current.protocol.harness,
            environment(context.job),
            str(context.job.cwd),
            current.started.at,
            current.started.launch.resume,
            ended_at,
        )
        self._pace = _PACE_UNDER_A_CAP if budget.is_capped(context.policy) else _PACE
        self._looked_at = trio.current_time()
        self._active_at = trio.current_time()
        self._size = 0

    def seconds_to_next_look(self) -> float:
        if self._reader.behind:
            return 0
        now = trio.current_time()
        if self._current.size != self._size:
            self._size = self._current.size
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
        if not self._current.protocol.harness.session_log or self._current.protocol.state == "not_started":
            return
        self._follow()
        number = self._current.started.number
        calls = [entry.call for entry in self._context.history.ledger.calls if entry.attempt == number]
        for entries in self._reader.finish(calls):
            self._take(entries)
            await trio.lowlevel.checkpoint()
        self._context.note(LogEnded(self._reader.problem))

    def _follow(self) -> None:
        if self._current.protocol.session_id:
            self._reader.follow(self._current.protocol.session_id)

    def _take(self, entries: list[Entry]) -> None:
        new = self._current.not_yet_logged(entries)  # An earlier owner may have taken some.
        if new:
            self._context.note(Logged(self._current.size, new))
