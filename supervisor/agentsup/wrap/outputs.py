"""The attempts' output files, held open from the moment each begins. A slow reader then costs no memory, and
loses nothing even if the run is deleted."""

import os
from contextlib import ExitStack
from pathlib import Path

import trio
from msgspec import Struct, field

from ..engine.progress import Progress
from ..result import Result
from ..store import recordings
from ..store.runs import Run


class Output(Struct, frozen=True):
    number: int
    stdout: int
    stderr: int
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
            stdout = self._open(folder / recordings.STDOUT)
            self.attempts.append(Output(started.number, stdout, self._open(folder / recordings.STDERR)))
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

    def _open(self, path: Path) -> int:
        launched = path.exists()
        return self._files.enter_context(open(path if launched else os.devnull, "rb", buffering=0)).fileno()
