"""Finds saved output by the name that a user gives: a stream, recordings, or stored runs."""

import re
import sys
from collections.abc import Iterator, Sequence
from io import BufferedReader
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from agentsup_harnesses.errors import UsageError

from ..events import AttemptStarted
from ..store import journal, recordings, runs


class SavedOutput(Struct, frozen=True):
    """One attempt's saved output. A `case` with no harness is still to be detected."""

    name: str
    stdout: Path | None  # None is stdin.
    stderr: Path | None = None
    case: recordings.Case = recordings.Case(harness="")

    def chunks(self) -> Iterator[bytes]:
        if self.stdout and not self.stdout.exists():
            return
        with open(self.stdout or sys.stdin.fileno(), "rb", closefd=bool(self.stdout)) as file:
            assert isinstance(file, BufferedReader)
            yield from recordings.chunks(file)


Series = runs.Run | Sequence[SavedOutput]  # Attempts that followed each other.


def discover(name: str) -> list[Series]:
    """What a path holds: a stream, a recording, a run, or a folder of recordings and runs. `-` is stdin."""
    path = Path(name)
    if name == "-":
        return [[SavedOutput(name, None)]]
    if not path.is_dir():
        is_part = path.name in (recordings.CASE, recordings.STDOUT) and path.with_name(recordings.CASE).exists()
        return discover(str(path.parent)) if is_part else [[SavedOutput(name, path)]]
    found = list(_walk(path))
    if not found:
        raise UsageError(f"there is no recording in {name}", f"one is a folder with a {recordings.STDOUT}")
    return found


def attempts_of(series: Series) -> Sequence[SavedOutput]:
    if not isinstance(series, runs.Run):
        return series
    starts = [record for record in series.records() if isinstance(record, AttemptStarted)]
    return [of_attempt(series, started.number, started.harness) for started in starts]


def of_attempt(run: runs.Run, number: int, harness: str) -> SavedOutput:
    folder = run.attempt(number)
    return replace(_bare(folder), case=recordings.salvage_case(folder, harness))


def _walk(folder: Path) -> Iterator[Series]:
    if (folder / journal.FILE).exists():
        yield runs.Run(folder)
    elif (folder / recordings.STDOUT).exists():
        yield [_recorded(folder)]
    elif (folder / recordings.CASE).exists():
        raise UsageError(f"{folder} has no {recordings.STDOUT}", "if the CLI printed nothing, add an empty one")
    else:
        children = sorted(child for child in folder.iterdir() if child.is_dir() and not child.is_symlink())
        attempts = [child for child in children if re.fullmatch(r"attempt-\d+", child.name)]
        if attempts:
            attempts.sort(key=lambda child: int(child.name.removeprefix("attempt-")))
            yield [_recorded(child) for child in attempts]
        for child in children:
            if child not in attempts:
                yield from _walk(child)


def _bare(folder: Path) -> SavedOutput:
    return SavedOutput(str(folder), folder / recordings.STDOUT, folder / recordings.STDERR)


def _recorded(folder: Path) -> SavedOutput:
    if (folder / recordings.CASE).exists():
        return replace(_bare(folder), case=recordings.read_case(folder))
    return _bare(folder)
