"""The recording format: a folder with `stdout.jsonl`, `stderr.txt` and `case.json`."""

import codecs
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from io import BufferedReader
from pathlib import Path

import msgspec
from msgspec.structs import replace

from agentsup_harnesses.errors import UsageError
from agentsup_harnesses.harness import Access
from agentsup_harnesses.parsing.cuts import ends_of
from agentsup_harnesses.parsing.lines import MAX_LINE
from agentsup_harnesses.verdict.evidence import Exit

from ..values import decode

FORMAT = 1
STDOUT = "stdout.jsonl"
STDERR = "stderr.txt"
CASE = "case.json"
PROMPT = "prompt.txt"
EXIT = "exit.json"  # The keeper's note of the exit, if the supervisor was not there to put it into the case.
_STDERR_KEPT = 32 * 1024  # Characters from each end.
MAX_CASE = 16 * 2**20
_ONE_DOCUMENT = rb"\s*(\[\s*\{|\{\s*\n)"  # An array of events, or a pretty-printed one.


class Case(Exit, frozen=True, kw_only=True):
    format: int = FORMAT
    harness: str
    version: str | None = None
    argv: tuple[str, ...] | None = None
    access: Access | None = None
    closing_line: bool = False
    stdout_size: int | None = None
    expect: str | None = None
    also_fair: tuple[str, ...] = ()
    expect_resets_at: datetime | None = None

    @property
    def exit_is_known(self) -> bool:
        return self.exit_code is not None or self.signal is not None or bool(self.lives_on)


class _Format(msgspec.Struct):
    format: int = FORMAT


class _Note(Exit, frozen=True, kw_only=True):
    stdout_size: int | None = None


class NewerFormat(UsageError):
    pass


def read_case(folder: Path) -> Case:
    path = folder / CASE
    try:
        if path.stat().st_size > MAX_CASE:
            raise ValueError(f"it is larger than {MAX_CASE >> 20} MiB")
        text = decode(path.read_bytes())
        format = msgspec.json.decode(text, type=_Format).format
        case = msgspec.json.decode(text, type=Case) if format <= FORMAT else None
        if case and case.ended_at and not 1970 <= case.ended_at.year < 3000:  # Delays are added to it.
            raise ValueError(f"ended_at is in the year {case.ended_at.year}")
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"cannot read {path}: {error}", "it needs harness, exit_code and signal") from error
    if not case:
        raise NewerFormat(f"{path} has format {format}, which is newer than this agentsup", "upgrade agentsup")
    return _with_note(case, folder)


def salvage_case(folder: Path, harness: str) -> Case:
    """Of a stored run. Only the journal is synced, so a power cut can have left anything here."""
    try:
        return read_case(folder)
    except NewerFormat:
        raise
    except UsageError:
        return _with_note(Case(harness=harness), folder)


def with_exit(case: Case, exit: Exit, stdout_size: int | None) -> Case:
    return replace(
        case,
        exit_code=exit.exit_code,
        signal=exit.signal,
        stopped_by=exit.stopped_by,
        lives_on=exit.lives_on,
        ended_at=exit.ended_at,
        stdout_size=stdout_size,
    )


def _with_note(case: Case, folder: Path) -> Case:
    if not case.exit_is_known:
        with suppress(OSError, ValueError):
            note = msgspec.json.decode((folder / EXIT).read_bytes(), type=_Note)
            return with_exit(case, note, note.stdout_size)
    return case


def write_case(folder: Path, case: Case) -> None:
    always = ("exit_code", "signal")
    fields = msgspec.to_builtins(case)
    fields = {name: value for name, value in fields.items() if value not in (None, (), []) or name in always}
    draft = folder / f"{CASE}.new"
    draft.write_bytes(msgspec.json.format(msgspec.json.encode(fields)) + b"\n")
    draft.replace(folder / CASE)


def chunks(file: BufferedReader) -> Iterator[bytes]:
    """A saved stream, as JSONL in UTF-8."""
    pieces = (text.encode() for text in _texts(file))
    head = next(pieces, b"")
    if re.match(_ONE_DOCUMENT, head):  # As from `claude -p --output-format json`.
        for piece in pieces:
            head += piece
            if len(head) > MAX_LINE:
                break
        with suppress(ValueError, RecursionError):
            document = msgspec.json.decode(head)
            head = msgspec.json.Encoder().encode_lines(document if isinstance(document, list) else [document])
    yield head
    yield from pieces


def read_stderr(path: Path) -> str:
    """The start and the end of a saved one."""
    text = ""
    with suppress(FileNotFoundError), path.open("rb") as file:
        for piece in _texts(file):
            text = ends_of(text + piece, 2 * _STDERR_KEPT)
    return text


def _texts(file: BufferedReader) -> Iterator[str]:
    """A file that a person may have saved, piece by piece."""
    return codecs.iterdecode(iter(lambda: file.read1(2**18), b""), json.detect_encoding(file.peek(4)), "replace")
