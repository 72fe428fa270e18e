"""Reads a CLI's output as it comes, and stops the CLI at a limit."""

import os
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

import trio
from msgspec import Struct
from msgspec.structs import replace

from agentsup_harnesses.events import Event, SessionOpened

from ...decide.limits import Alarm, Limits
from ...decide.next_step import has_fallback
from ...process import poller, spool, tree
from ...process.spool import ReservedSpace
from ..context import Context, Watched
from .session_log import LogFollower

# Each report and each look at the limits has a cost, so a busy stream is read in longer strides, within bounded memory.
_CHUNKS_AT_ONCE = 8
_ENOUGH_EVENTS = 1000
_DRAIN_BYTES = 2 * 2**20
_DRAIN_SECONDS = 2


class Observed(Struct, frozen=True, kw_only=True):
    """What the watching of a process has shown, beside its events."""

    exit: tree.ExitReport
    stderr: str
    worked_for: float = 0.0
    whole: bool = True  # None of its output is known to be lost.
    disk_full: bool = False


class Watch:
    def __init__(self, context: Context, child: Watched, stdout: int, stderr: int) -> None:
        assert context.history.running
        self._context = context
        self._running = context.history.running
        self._child = child
        self._stdout = spool.Tail(stdout)
        self._stderr = stderr
        self._stderr_heard = 0
        self._space = ReservedSpace(stdout)
        may_fall_back = partial(has_fallback, context.history, context.policy)
        self._limits = Limits(context.policy, context.history, poller.awake_time(), may_fall_back)
        self._log = LogFollower(context)
        self._out_of_room = False
        self._cut_off = False

    async def until_it_ends(self) -> None:
        while True:
            if self._log.seconds_to_next_look() <= 0:  # First, so that the stream is never the older of the two.
                self._log.look()
            is_behind = await self._read()
            noise = self._hear_stderr()
            output = poller.size(self._stdout.fd) + noise
            alarm = self._next_alarm(output)
            if not self._space.keep():
                self._out_of_room = True
                self._child.stop("output_cap")
                return
            if alarm.seconds <= 0:
                self._child.stop(alarm.limit)
                return
            if is_behind:
                continue
            with (
                trio.move_on_after(max(min(alarm.seconds, self._log.seconds_to_next_look()), 0)) as asleep,
                poller.watching(asleep.cancel, (self._stdout.fd, self._stdout.offset), (self._stderr, noise)),
            ):
                await self._child.exited()
                return

    def _hear_stderr(self) -> int:
        """Returns the size of stderr."""
        size = poller.size(self._stderr)
        if size != self._stderr_heard:
            self._stderr_heard = size
            self._running.protocol.hear_stderr(spool.read_ends(self._stderr))
        return size

    def _next_alarm(self, output: int) -> Alarm:
        if self._context.is_capped and self._running.calls_ended and not self._running.meter.requests:
            self._log.look()  # Quick calls may all have come since the last look, and the log would seem to be empty.
        alarm = self._ask_limits(output)
        if alarm.seconds <= 0 and alarm.limit in ("idle", "tool"):  # The log may show work that the stream does not.
            self._log.look()
            return self._ask_limits(output)
        return alarm

    async def catch_up(self) -> None:
        while await self._read():
            pass

    def _ask_limits(self, output: int) -> Alarm:
        self._context.note_total()
        client = self._context.client
        rested_at = client.rested_at() if client else 0
        return self._limits.next_alarm(poller.awake_time(), self._context.time_left, output, rested_at)

    async def finish(self) -> Observed:
        """Ends the tree if it is still there, and reads the rest."""
        self._child.stop("cancel")
        exit = await self._child.wait()
        out_of_room = self._out_of_room or not self._space.keep()
        disk_full = out_of_room or self._space.disk_is_full()
        await self._drain(hurry=bool(exit.stopped_by))
        self._space.release()
        self._context.reporter.report(self._context.history.finish_reading())
        await self._log.finish()
        return Observed(
            exit=replace(exit, ended_at=datetime.now(UTC), stdout_size=self._stdout.offset),
            stderr=spool.read_ends(self._stderr),
            worked_for=self._limits.worked_for,
            whole=not (out_of_room or self._cut_off or self._stdout.truncated),
            disk_full=disk_full,
        )

    async def _drain(self, hurry: bool) -> None:
        """A flood can be minutes ahead of us. Once we have stopped it, what we cannot read soon is cut off."""
        enough = self._stdout.offset + _DRAIN_BYTES
        until = trio.current_time() + _DRAIN_SECONDS
        while await self._read():
            if hurry and self._stdout.offset >= enough and trio.current_time() >= until:
                os.ftruncate(self._stdout.fd, self._stdout.offset)
                self._cut_off = True

    async def _read(self) -> bool:
        """Reads a few chunks, and says whether there may be more."""
        self._running.now = poller.awake_time()
        events: list[Event] = []
        for _ in range(_CHUNKS_AT_ONCE):
            data = self._stdout.read()
            if data:
                events += self._context.history.read(data)
            if len(data) < spool.CHUNK or len(events) >= _ENOUGH_EVENTS:
                break
        if SessionOpened in map(type, events):
            with suppress(OSError):
                self._context.claim_session(self._running.started.harness, str(self._running.protocol.session_id))
        self._context.reporter.report(events)
        await trio.lowlevel.checkpoint()
        return len(data) >= spool.CHUNK
