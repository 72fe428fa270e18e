"""The I/O of a two-way session. What each line means is for the harness's `Conversation` to say.

Here an attempt is one try at one turn, with a folder and a verdict like any other, and the same loop runs it. This is
the engine's `Client`: it keeps the process from turn to turn, and copies each turn's lines into its attempt.
"""

import os
import select
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import trio
from msgspec.structs import replace

from agentsup_harnesses.conversation import CannotRestore, Conversation
from agentsup_harnesses.parsing.lines import MAX_LINE, Lines
from agentsup_harnesses.verdict.evidence import StoppedBy

from ..engine.machine import read_files
from ..history.records import SessionState
from ..options import Policy
from ..process import poller, spool, tree
from ..result import Result
from .long_lived import LongLivedCli, News, Outbox
from .relay import Write


class TwoWayClient:
    """Stands between our stdin and stdout and the CLI's. To the engine it is both the `Client` and each `Child`."""

    def __init__(self, conversation: Conversation, policy: Policy, folder: Path, stdout: Write, stderr: Write) -> None:
        self.has_survivors = False
        self._own_exit_code: int | None = None  # The CLI's, if it left because the client had.
        self._conversation = conversation
        self._policy = policy
        self._folder = folder
        self._news = News()
        self._stdout = Outbox(stdout, self._flush)
        self._stderr = Outbox(stderr, self._news.tell)
        self._process: LongLivedCli | None = None
        self._last_exit = tree.ExitReport(stopped_by="cancel")
        self._stdin_is_closed = False  # The process's.
        self._output: Sequence[int] = ()  # The files of the attempt that is under way.
        self._obstacle: str | None = None
        self._lost_background = False
        self._hung_up = False
        self._was_resting = False
        self._rested_at = 0.0

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        """Leaves when the client has been sent everything."""
        async with trio.open_nursery() as writers:
            writers.start_soon(self._stdout.deliver)
            writers.start_soon(self._stderr.deliver)
            async with trio.open_nursery() as self._nursery:
                self._nursery.start_soon(self._read_client)
                try:
                    yield
                finally:
                    await self.hang_up()
                self._nursery.cancel_scope.cancel()
            self._stdout.close()
            self._stderr.close()

    def end(self, result: Result) -> None:
        cause = result.failure.message if result.failure else "The run was cancelled."
        self._conversation.end(f"{cause} agentsup stopped because {result.reason}." if result.reason else cause)
        self._flush()

    def exit_code(self, result: Result, signalled: int | None) -> int | None:
        """For a session that its client has ended: the CLI's own, unless it had no chance to give one."""
        if self._own_exit_code is not None:
            return self._own_exit_code
        turn = next((each for each in reversed(result.attempts) if each.state != "not_started"), None)
        if self._conversation.is_finished and turn and turn.state == "completed" and not signalled:
            return 0
        return None

    def session_state(self) -> SessionState:
        conversation = self._conversation
        return SessionState(
            lives=self._lives,
            may_retry=not (conversation.interrupted or conversation.has_moved_on),
            is_done=conversation.is_finished and not self._process,
            obstacle=self._obstacle,
        )

    @asynccontextmanager
    async def serve(
        self, command: tree.Command, args: Sequence[str], output: Sequence[int], note: str, spent_usd: float
    ) -> AsyncIterator["TwoWayClient"]:
        self._conversation.retry()
        self._flush()
        with trio.CancelScope(shield=True):  # The attempt is on record, and is owed a verdict.
            if not self._lives:
                await self._replace_process(command, args, spent_usd)
        self._output = output
        try:
            self._conversation.review(command.env, read_files)
            self._conversation.begin(note)
        except CannotRestore as what:
            self._give_up(f"another attempt cannot be given {what}")
        self._flush()
        try:
            yield self
        finally:
            self._output = ()

    def stop(self, why: StoppedBy) -> None:
        if self._process and (self.has_survivors or not self._conversation.turn_is_over):
            self._process.stop(why)
            self._news.tell()

    async def exited(self) -> None:
        await trio.lowlevel.checkpoint()
        await self._news.until(lambda: self._is_over() or self.has_survivors)

    def sessions(self) -> dict[int, list[str]]:
        process = self._process
        return process.tree.sessions() if process else {}

    def spare(self, leaders: Iterable[int]) -> None:
        if self._process:
            self._process.tree.spare(leaders)

    async def ended(self) -> None:
        await self._news.until(lambda: self._is_over() or self._conversation.interrupted)

    async def wait(self) -> tree.ExitReport:
        await self._news.until(self._is_over)
        conversation = self._conversation
        self._output = ()
        report = tree.ExitReport(lives_on=True) if self._process else self._last_exit
        was_let_go = conversation.is_finished and report.exit_code == 0
        if conversation.interrupted or was_let_go:
            return replace(report, stopped_by=report.stopped_by or "cancel")
        return report

    def rested_at(self) -> float:
        return poller.awake_time() if self._was_resting else self._rested_at

    async def back_off(self, seconds: float) -> None:
        conversation = self._conversation
        conversation.retry()
        self._flush()
        with trio.move_on_after(seconds):
            await self._news.until(lambda: conversation.turn_is_over or conversation.needs_attempt or self._obstacle)

    async def listen(self) -> str | None:
        conversation = self._conversation
        conversation.settle()
        self._lost_background = False
        self._flush()

        def has_news() -> bool:
            return not self._process or conversation.needs_attempt or bool(self._obstacle)

        await self._news.until(lambda: has_news() or conversation.is_finished)
        with trio.move_on_after(self._policy.tool_timeout if conversation.has_background else self._policy.linger):
            await self._news.until(has_news)
        if not has_news():
            self.stop("linger")
            await self._news.until(has_news)
        return "The CLI ended between turns, and left background work unfinished." if self._lost_background else None

    async def hang_up(self) -> None:
        self._hung_up = True
        self._stop_process()
        with trio.CancelScope(shield=True):
            await self._news.until(lambda: not self._process)

    @property
    def _lives(self) -> bool:
        """Whether the process can serve an attempt. With its stdin closed, only one that it has begun itself."""
        can_serve = not self._stdin_is_closed or self._conversation.needs_attempt
        return self._process is not None and not self._process.is_ending and can_serve

    def _is_over(self) -> bool:
        return not self._process or self._conversation.turn_is_over

    def _on_survivors(self) -> None:
        """An attempt may let its calls finish. Between turns there is none."""
        if self._output and not self._conversation.turn_is_over:
            self.has_survivors = True
            self._news.tell()
        else:
            self._stop_process()

    def _stop_process(self) -> None:
        if self._process:
            self._process.stop("cancel")
            self._news.tell()

    async def _replace_process(self, command: tree.Command, args: Sequence[str], spent_usd: float) -> None:
        self._stop_process()
        # Its last lines may hold a turn of their own, which this attempt then takes.
        await self._news.until(lambda: not self._process or self._conversation.must_pause)
        if self._process:
            return
        self._last_exit = tree.ExitReport(stopped_by="cancel")
        try:
            argv = [*command.argv[: -len(args)], *self._conversation.arguments(args, spent_usd)]
        except CannotRestore as what:
            self._give_up(f"a new process cannot be given {what}")
            return
        self._stdin_is_closed = False
        await self._nursery.start(self._keep, LongLivedCli(replace(command, argv=argv, note=None), self._folder))
        self._conversation.launched()

    async def _keep(self, process: LongLivedCli, task_status: trio.TaskStatus[None]) -> None:
        lines = Lines()
        self._process = process
        try:
            take_stdout = partial(self._take_stdout, process, lines)
            await process.run(take_stdout, self._take_stderr, self._on_survivors, task_status)
        finally:
            self.has_survivors = False
            self._process = None
            self._news.tell()
        assert process.report
        self._last_exit = process.report
        was_let_go = self._conversation.is_finished and not process.report.stopped_by
        self._own_exit_code = process.report.exit_code if was_let_go else None
        if not self._hung_up:  # Or else a result that is held back is still good.
            self._lost_background = self._conversation.has_background and self._own_exit_code is None
            self._conversation.died()
            self._flush()

    async def _take_stdout(self, process: LongLivedCli, lines: Lines, data: bytes) -> None:
        conversation = self._conversation
        for line in self._split(lines, data, "the CLI printed"):
            await self._until_it_may_go_on(process)
            if self._hung_up or self._obstacle:
                return
            try:
                conversation.from_cli(line)
            except CannotRestore as what:
                self._give_up(f"a new process cannot be given {what}")
            self._flush()
        await self._until_it_may_go_on(process)  # So that its death, too, is news only after the turn's end.

    async def _until_it_may_go_on(self, process: LongLivedCli) -> None:
        def may_go_on() -> bool:
            has_room = not self._stdout.is_full or process.is_ending
            return self._hung_up or (has_room and not self._conversation.must_pause)

        await self._news.until(may_go_on)

    async def _take_stderr(self, data: bytes) -> None:
        self._record(1, data)
        self._stderr.put(data)
        await self._news.until(lambda: not self._stderr.is_full or not self._process or self._process.is_ending)

    async def _read_client(self) -> None:
        lines = Lines()
        while data := await trio.to_thread.run_sync(_read_stdin, abandon_on_cancel=True):
            for line in self._split(lines, data, "the client sent"):
                self._conversation.from_client(line)
            self._flush()
        last = lines.flush()
        if last:
            self._conversation.from_client(last)
        self._conversation.client_closed()
        self._flush()

    def _split(self, lines: Lines, data: bytes, source: str) -> list[bytes]:
        """To go on without a line would leave one side waiting for ever."""
        whole = lines.feed(data)
        if lines.skipped:
            self._give_up(f"{source} a line of over {MAX_LINE >> 20} MiB")
            return []
        return [line.removesuffix(b"\n") for line in whole]

    def _give_up(self, reason: str) -> None:
        self._obstacle = self._obstacle or reason
        if self._process:
            self._process.stop("cancel", at_once=True)

    def _flush(self) -> None:
        """Follows every change."""
        conversation = self._conversation
        self._stdout.put(_taken(conversation.to_client))
        if self._output:
            self._record(0, _taken(conversation.to_record))
        if self._process:
            self._process.stdin.put(_taken(conversation.to_cli))
            if conversation.is_finished:
                self._process.stdin.close()
                self._stdin_is_closed = True
        if self._was_resting:
            self._rested_at = poller.awake_time()
        self._was_resting = conversation.is_resting or self._stdout.is_full
        self._news.tell()

    def _record(self, stream: int, data: bytes) -> None:
        if data and self._output:
            with suppress(OSError):  # The attempt's watch notices a full disk.
                os.write(self._output[stream], data)


def _taken(lines: list[bytes]) -> bytes:
    data = b"".join(line + b"\n" for line in lines)
    lines.clear()
    return data


def _read_stdin() -> bytes:
    select.select([0], [], [])  # The client may have made it non-blocking.
    try:
        return os.read(0, spool.CHUNK)
    except OSError:
        return b""
