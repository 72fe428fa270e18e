"""Makes the output of several attempts into the one turn that the CLI would have printed.

Each attempt's files are held open from the moment it begins. A slow reader then costs no memory, and loses nothing even
if the run is deleted.
"""

import os
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

import trio
from msgspec import Struct, field

from agentsup_harnesses.harness import Wrapper
from agentsup_harnesses.parsing.lines import Json, Lines, dump, parse

from ..engine.delivery import Progress
from ..process.spool import Tail
from ..result import Result
from ..store import recordings
from ..store.runs import Run


class Output(Struct, frozen=True):
    number: int
    stdout: int
    stderr: int
    is_trial: bool  # Nothing of it is passed on.
    ended: trio.Event = field(default_factory=trio.Event)
    stderr_copied: trio.Event = field(default_factory=trio.Event)


class Outputs:
    def __init__(self, run: Run, files: ExitStack) -> None:
        self.attempts: list[Output] = []
        self.result: Result | None = None
        self.words = ""
        self._run = run
        self._files = files
        self._news = trio.Event()

    def on_progress(self, progress: Progress) -> None:
        started = progress.attempt
        if started and started.number > len(self.attempts):
            folder = self._run.attempt(started.number)
            is_trial = started.rung == "trial"
            stdout, stderr = (self._open(folder / name, is_trial) for name in (recordings.STDOUT, recordings.STDERR))
            self.attempts.append(Output(started.number, stdout, stderr, is_trial))
        if self.attempts and (not started or progress.result):
            self.attempts[-1].ended.set()
        self.result = progress.result
        self.words = progress.words
        self._news.set()

    async def get(self, number: int) -> Output | None:
        """Waits for an attempt to begin. None if the run has ended without it."""
        while number > len(self.attempts) and not self.result:
            if self._news.is_set():
                self._news = trio.Event()
            await self._news.wait()
        return self.attempts[number - 1] if number <= len(self.attempts) else None

    async def is_last_at_the_task(self, number: int) -> bool:
        later = await self.get(number + 1)
        return not later or (later.is_trial and await self.is_last_at_the_task(later.number))

    def _open(self, path: Path, is_trial: bool) -> int:
        has_output = path.exists() and not is_trial
        return self._files.enter_context(open(path if has_output else os.devnull, "rb", buffering=0)).fileno()


Write = Callable[[bytes], Awaitable[None]]
Render = Callable[[Iterable[Json]], Iterable[str]]


class _Splice:
    """Decides what becomes of each line."""

    def __init__(self, wrapper: Wrapper) -> None:
        self._wrapper = wrapper
        self._opened: dict[str, int] = {}  # The attempt in which each opening event was shown.
        self._shown_session: object = None
        self._closed = False

    def within(self, line: bytes, event: Json, attempt: int) -> bytes:
        """A line that does not end the turn."""
        opening = self._wrapper.opens(event)
        if opening:
            if self._opened.setdefault(opening, attempt) != attempt:
                return b""
            self._shown_session = self._shown_session or event.get(self._wrapper.session_key)
        return self._renumbered(line, event, attempt)

    def ending(self, line: bytes, event: Json, attempt: int, result: Result) -> bytes:
        """A line that does, in the last attempt. It names the session if that is no longer the first."""
        self._closed = True
        key = self._wrapper.session_key
        if result.session_id != self._shown_session and key not in event:
            event = event | {key: result.session_id}
            line = _line_of(event)
        return self._renumbered(line, event, attempt)

    def closing(self, result: Result) -> bytes:
        """A terminal event of our own, for a turn that was cut off."""
        state = result.last_attempt.state if result.last_attempt else "running"
        has_ended = state in ("completed", "failed") or (self._closed and state != "running")
        if not self._opened or has_ended:
            return b""
        message = result.failure.message if result.failure else "The run was cancelled."
        return _line_of(self._wrapper.failed(message) | {self._wrapper.session_key: result.session_id})

    def _renumbered(self, line: bytes, event: Json, attempt: int) -> bytes:
        renamed = self._wrapper.renumber(event, attempt) if attempt > 1 else event
        return line if renamed is event else _line_of(renamed)


def _line_of(event: Json) -> bytes:
    return dump(event).encode() + b"\n"


async def stream(outputs: Outputs, wrapper: Wrapper, write: Write) -> None:
    """As it comes. At a terminal event the reading pauses, until we know whether the attempt is retried."""
    splice = _Splice(wrapper)
    output = await outputs.get(1)
    while output:
        await _stream_attempt(output, outputs, wrapper, splice, write)
        output = await outputs.get(output.number + 1)
    assert outputs.result
    await write(splice.closing(outputs.result))


async def _stream_attempt(output: Output, outputs: Outputs, wrapper: Wrapper, splice: _Splice, write: Write) -> None:
    tail = Tail(output.stdout)
    lines = Lines()
    while True:
        data = await tail.receive(output.ended)
        ready = []
        for line in lines.feed(data) if data else _last_line(lines):
            event = parse(line) or {}
            if not wrapper.ends(event):
                ready.append(splice.within(line, event, output.number))
                continue
            await write(b"".join(ready))
            ready = []
            if await outputs.is_last_at_the_task(output.number) and outputs.result:
                ready.append(splice.ending(line, event, output.number, outputs.result))
        await write(b"".join(ready))
        if not data:
            return


async def rendered(outputs: Outputs, wrapper: Wrapper, render: Render, write: Write) -> None:
    """In another format than JSONL, once the run has ended."""
    while await outputs.get(len(outputs.attempts) + 1):
        pass
    events = (event for event in map(parse, _whole_turn(outputs, wrapper)) if event)
    texts = iter(await trio.to_thread.run_sync(render, events))
    while (text := await trio.to_thread.run_sync(next, texts, None)) is not None:
        await write(text.encode())


def _whole_turn(outputs: Outputs, wrapper: Wrapper) -> Iterator[bytes]:
    assert outputs.result
    splice = _Splice(wrapper)
    for output in outputs.attempts:
        for line in _lines_of(output):
            event = parse(line) or {}
            if not wrapper.ends(event):
                yield splice.within(line, event, output.number)
            elif all(later.is_trial for later in outputs.attempts[output.number :]):
                yield splice.ending(line, event, output.number, outputs.result)
    yield splice.closing(outputs.result)


def _lines_of(output: Output) -> Iterator[bytes]:
    lines = Lines()
    for data in iter(Tail(output.stdout).read, b""):
        yield from lines.feed(data)
    yield from _last_line(lines)


def _last_line(lines: Lines) -> list[bytes]:
    """One without a newline is left out if it was cut."""
    line = lines.flush()
    return [line + b"\n"] if parse(line) else []


async def stderr(outputs: Outputs, write: Write) -> None:
    """Every attempt's, unchanged."""
    output = await outputs.get(1)
    while output:
        tail = Tail(output.stderr)
        while data := await tail.receive(output.ended):
            await write(data)
        output.stderr_copied.set()
        output = await outputs.get(output.number + 1)
