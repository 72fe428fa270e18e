"""The recording format: a folder with `stdout.jsonl`, `stderr.txt` and `case.json`."""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from io import BufferedReader
from pathlib import Path
from typing import Any

import msgspec

from agentsup_harnesses.exceptions import UsageError
from agentsup_harnesses.harness import Access, Exit
from agentsup_harnesses.wire import MAX_LINE

FORMAT = 1
STDOUT, STDERR, CASE = "stdout.jsonl", "stderr.txt", "case.json"
EXIT = "exit.json"  # The keeper's note of the exit, until the supervisor has put it into the case.
STDERR_KEPT = 32 * 1024  # From each end.
MAX_CASE = 16 * 2**20


class Case(Exit, frozen=True, kw_only=True):
    format: int = FORMAT
    harness: str
    version: str | None = None
    argv: tuple[str, ...] | None = None
    access: Access | None = None
    expect: str | None = None
    also_fair: tuple[str, ...] = ()
    expect_resets_at: datetime | None = None


def read_case(folder: Path) -> Case:
    path = folder / CASE
    try:
        fields = _read_json(path)
        if isinstance(format := fields.get("format"), int) and format > FORMAT:
            raise UsageError(f"{path} has format {format}, which is newer than this agentsup", "upgrade agentsup")
        if (folder / EXIT).exists() and (folder / EXIT).stat().st_size:
            fields |= _read_json(folder / EXIT)
        case = msgspec.convert(fields, Case)
        if case.ended_at and not 1970 <= case.ended_at.year < 3000:  # Delays are added to it.
            raise ValueError(f"ended_at is in the year {case.ended_at.year}")
        return case
    except (OSError, ValueError, RecursionError) as error:
        if isinstance(error, UsageError):
            raise
        raise UsageError(f"cannot read {path}: {error}", "it needs harness, exit_code and signal") from error


def _read_json(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_CASE:
        raise ValueError(f"it is larger than {MAX_CASE >> 20} MiB")
    return msgspec.json.decode(decode(path.read_bytes()), type=dict[str, Any])


def write_case(folder: Path, case: Case) -> None:
    fields = {k: v for k, v in msgspec.to_builtins(case).items() if v or k in ("exit_code", "signal")}
    draft = folder / f"{CASE}.new"
    draft.write_bytes(msgspec.json.format(msgspec.json.encode(fields)) + b"\n")
    draft.replace(folder / CASE)


def encoding_of(head: bytes) -> str:
    """PowerShell and Notepad save UTF-16, or UTF-8 with a BOM."""
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if len(head) >= 4 and head[0] and head[2] and not head[1] and not head[3]:
        return "utf-16-le"
    return "utf-8-sig"


def decode(data: bytes, errors: str = "strict") -> str:
    return data.decode(encoding_of(data), errors)


def chunks(file: BufferedReader) -> Iterator[bytes]:
    """A saved stream, as JSONL in UTF-8."""
    encoding = encoding_of(file.peek(4))
    pieces: Iterator[bytes] = iter(lambda: file.read1(2**18), b"")
    if encoding != "utf-8-sig":
        pieces = (text.encode() for text in codecs.iterdecode(pieces, encoding, "replace"))
    head = next(pieces, b"")
    if re.match(rb"(\xef\xbb\xbf)?\s*\[\s*\{", head):  # As from `claude -p --output-format json --verbose`.
        data = bytearray(head)
        while len(data) <= MAX_LINE and (piece := next(pieces, None)) is not None:
            data += piece
        head = bytes(data)
        with suppress(ValueError, RecursionError):
            head = msgspec.json.Encoder().encode_lines(msgspec.json.decode(decode(head)))
    yield head
    yield from pieces


def read_stderr(path: Path) -> str:
    """Its two ends, however long it is."""
    if not path.exists():
        return ""
    with path.open("rb") as file:
        data = file.read(2 * STDERR_KEPT)
        if file.read(1):
            file.seek(-STDERR_KEPT, 2)
            data = data[:STDERR_KEPT] + file.read()
    return decode(data, "replace")
