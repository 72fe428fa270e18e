"""A run as its files tell it: its records and its output, in the order in which they happened."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import Self

import trio

from agentsup_harnesses.events import Event, Usage

from ..decide import conclusions
from ..events import AttemptEnded, AttemptStarted
from ..history.records import LogEnded, Logged, OutputEnded, Record
from ..history.run import History
from ..history.usage import Prices, prices_of
from ..options import PriceTable
from ..process import poller
from ..process.spool import Tail
from . import journal, recordings
from .runs import Run


class Follower:
    """Each call takes up where the last one stopped."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._files = ExitStack()
        self._journal = journal.JournalReader(run.path)
        self._journal_size = 0
        self._attempt: int | None = None
        self._stdout: Tail | None = None

    def read(self) -> Iterator[Record | bytes]:
        """What is new: records, and pieces of the current attempt's stdout."""
        self._journal_size = poller.size(self._journal.fileno())
        # Records are read first: an attempt's output is whole before its end is written.
        for record in list(self._journal.read()):
            yield from self._output(up_to=record.offset if isinstance(record, Logged) else sys.maxsize)
            if isinstance(record, AttemptStarted | AttemptEnded):
                self._files.close()
                self._stdout = None
                self._attempt = record.number if isinstance(record, AttemptStarted) else None
            yield record
        yield from self._output()

    def events(self, history: History) -> Iterator[Sequence[Event]]:
        """Feeds what is new to `history`, and gives the very events that the run's owner reported."""
        for item in self.read():
            if isinstance(item, bytes):
                yield history.read(item)
                continue
            if isinstance(item, LogEnded | OutputEnded | AttemptEnded):
                yield history.finish_reading()
            yield history.apply(item, self.argv(item))

    def argv(self, record: Record) -> Sequence[str]:
        if isinstance(record, AttemptStarted):
            return recordings.salvage_case(self._run.attempt(record.number), record.harness).argv or ()
        return ()

    async def wait(self) -> None:
        """Until there is something new."""
        sizes = [(self._journal.fileno(), self._journal_size)]
        if self._stdout:
            sizes.append((self._stdout.fd, self._stdout.offset))
        grown = trio.Event()
        with poller.watching(grown.set, *sizes):
            await grown.wait()

    def _output(self, up_to: int = sys.maxsize) -> Iterator[bytes]:
        if self._attempt and not self._stdout:
            with suppress(FileNotFoundError):  # It was never launched.
                file = (self._run.attempt(self._attempt) / recordings.STDOUT).open("rb", buffering=0)
                self._stdout = Tail(self._files.enter_context(file).fileno())
        while self._stdout and self._stdout.offset < up_to:
            data = self._stdout.read(up_to - self._stdout.offset)
            if not data:
                return
            yield data

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._files.close()
        self._journal.__exit__()


def history_of(run: Run, prices: Prices | None = None) -> History:
    history = History(prices)
    with Follower(run) as follower:
        for _ in follower.events(history):
            pass
    return history


def usage_of(run: Run, prices: PriceTable) -> Usage:
    """With an estimate of its cost. It reads the whole run, and may take a second to load the prices."""
    return conclusions.total_usage(history_of(run, prices_of({**run.start().policy.prices, **prices})))
