"""After a crash, a call in flight may end by itself, and how it did goes on record."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import trio
from msgspec import Struct

from agentsup_harnesses.calls import clip
from agentsup_harnesses.events import Call, CallEnded
from agentsup_harnesses.harness import CallProcess
from agentsup_harnesses.session_log import LogEntry

from ...history.records import Logged
from ...process import spool, tree
from ..context import Context, Watched

_KILLED = "[The call was killed partway, so only some of it may have been done.]"


class _Survivor(Struct, frozen=True):
    call: Call
    pid: int
    output: str | None  # A path.


class Settling:
    def __init__(self, context: Context, child: Watched) -> None:
        assert context.history.running
        self._context = context
        self._running = context.history.running
        self._child = child
        self._survivors: list[_Survivor] = []

    async def wait(self) -> None:
        """For the calls that the output, which must be read by now, shows to be open."""
        protocol = self._running.protocol
        knowledge = protocol.harness.call_process
        if not knowledge or not protocol.open_calls or protocol.state != "running":
            return
        calls = list(protocol.open_calls.values())
        self._survivors = await trio.to_thread.run_sync(self._find, calls, knowledge)
        self._child.spare(survivor.pid for survivor in self._survivors)
        # The keeper holds to both limits too, but someone may have suspended it.
        with trio.move_on_after(max(min(self._context.policy.settle, self._context.time_left), 0)):
            await self._child.ended()

    async def record(self, report: tree.ExitReport) -> None:
        """Once the tree has ended."""
        entries: list[LogEntry] = []
        for survivor in self._survivors:
            # A CLI that outlived its launcher may have reported the call after all.
            if survivor.call.id in self._running.protocol.open_calls:
                entries.append(await trio.to_thread.run_sync(_ending, survivor, report))
        if entries:
            self._context.note(Logged(self._running.size, entries))

    def _find(self, calls: Sequence[Call], knowledge: CallProcess) -> list[_Survivor]:
        pairs = _pair(calls, self._child.sessions(), knowledge)
        return [_Survivor(call, pid, _output_of(pid, knowledge)) for call, pid in pairs]


def _output_of(pid: int, knowledge: CallProcess) -> str | None:
    """Not simply its stdout, which a shell moves aside while a loop of its own is redirected."""
    with suppress(OSError):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            path = os.path.realpath(link)
            if knowledge.is_output(path) and os.path.isfile(path):
                return path
    return None


def _pair(
    calls: Sequence[Call], sessions: Mapping[int, Sequence[str]], knowledge: CallProcess
) -> list[tuple[Call, int]]:
    """Only where one process fits the call, and no other call fits that process."""
    fits = [(call, pid) for call in calls for pid, argv in sessions.items() if knowledge.runs(call, argv)]
    fitting_calls = [call for call, _ in fits]
    fitting_pids = [pid for _, pid in fits]
    return [(call, pid) for call, pid in fits if fitting_calls.count(call) == fitting_pids.count(pid) == 1]


def _ending(survivor: _Survivor, report: tree.ExitReport) -> CallEnded:
    output = "" if survivor.output is None else _ends_of(survivor.output)
    status = report.spared.get(survivor.pid)
    was_cut_off = survivor.pid in report.cut_off
    if status is not None and status >= 0 and not was_cut_off:
        return CallEnded(survivor.call, "failed" if status else "ok", output, status)
    if status is None and not was_cut_off:
        return CallEnded(survivor.call, "unknown", output)
    # A status that the call chose when it was told to stop says nothing of its work.
    exit_code = 128 - status if status and status < 0 else None
    return CallEnded(survivor.call, "unknown", f"{output}\n{_KILLED}".lstrip("\n"), exit_code)


def _ends_of(path: str) -> str:
    with suppress(OSError), open(path, "rb") as file:
        return clip(spool.read_ends(file.fileno()).rstrip("\n"))
    return ""
