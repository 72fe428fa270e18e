"""A run's attempts as recordings that can be shared."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from agentsup_harnesses.errors import UsageError
from agentsup_harnesses.parsing.lines import Lines
from agentsup_harnesses.verdict.failures import FailureClass

from ..events import AttemptEnded, AttemptStarted, CheckEnded
from ..result import Attempt
from ..store import recordings
from ..store.redact import Redactor
from ..store.runs import Run

_BLOCK = 2**20
_MAX_HELD = 100_000  # Lines.
_PIECE = r'''"(?:text|content|thinking|partial_json)": ?"(?P<text>(?:[^"\\]++|\\.)*+)"'''
_KINDS = r""""(?:type|role|index)": ?[^,}]*|"\w+":"""


def save(run: Run, destination: Path) -> int:
    """Returns how many attempts there were."""
    if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
        raise UsageError(f"{destination} exists and is not an empty directory", "name a new one")
    records = run.records()
    starts = [record for record in records if isinstance(record, AttemptStarted)]
    ends = {record.attempt.number: record.attempt for record in records if isinstance(record, AttemptEnded)}
    launched = [started for started in starts if (run.attempt(started.number) / recordings.STDOUT).exists()]
    if not launched:
        raise UsageError(f"run {run.id} launched no process", f"`agentsup show {run.id}` says why")
    checks = [record.check for record in records if isinstance(record, CheckEnded)]
    misfits = {check.attempt for check in checks if check.kind == "schema" and not check.passed}
    redact = Redactor().learn(run.path)
    for started in launched:
        source = run.attempt(started.number)
        folder = destination / source.name
        folder.mkdir(parents=True)
        for name in (recordings.STDOUT, recordings.STDERR, recordings.PROMPT):
            if (source / name).exists():
                _copy(source / name, folder / name, redact)
        case = msgspec.json.encode(recordings.salvage_case(source, started.harness)).decode()
        clean = msgspec.json.decode(redact(case), type=recordings.Case)
        if started.number in misfits:  # A recording has no check to leave the answer's shape to.
            clean = replace(clean, also_fair=(FailureClass.INVALID_RESPONSE,))
        recordings.write_case(folder, replace(clean, stdout_size=None, expect=_expect(ends.get(started.number))))
    return len(launched)


def _expect(attempt: Attempt | None) -> str | None:
    if attempt and attempt.failure:
        return attempt.failure.class_
    return "ok" if attempt and attempt.succeeded else None


def _copy(source: Path, target: Path, redact: Redactor) -> None:
    """Whole lines are taken in large blocks, since a private key spans many."""
    with target.open("w", encoding="utf-8", errors="surrogateescape", newline="") as writer:
        block: list[str] = []
        size = 0
        for line in _with_pieces_joined(_lines_of(source), redact):
            block.append(line)
            size += len(line)
            if size > _BLOCK:
                writer.write(redact("".join(block)))
                block, size = [], 0
        writer.write(redact("".join(block)))


def _lines_of(path: Path) -> Iterator[str]:
    lines = Lines()
    with path.open("rb") as reader:
        while chunk := reader.read(_BLOCK):
            yield from (line.decode(errors="surrogateescape") for line in lines.feed(chunk))
    yield lines.flush().decode(errors="surrogateescape")


def _with_pieces_joined(lines: Iterable[str], redact: Redactor) -> Iterator[str]:
    """A text that is streamed comes in lines of one shape, and a secret can be split between them."""
    held: list[tuple[str, re.Match[str] | None]] = []
    shape = None
    for line in lines:
        piece = re.search(_PIECE, line) if line.startswith("{") else None
        its_shape = re.findall(_KINDS, line[: piece.start("text")]) if piece else shape
        if its_shape != shape or len(held) > _MAX_HELD:
            yield from _joined(held, redact)
            held = []
        shape = its_shape
        held.append((line, piece))
    yield from _joined(held, redact)


def _joined(held: Sequence[tuple[str, re.Match[str] | None]], redact: Redactor) -> Iterator[str]:
    """If they split a secret, the last piece gets all of it, and the others nothing."""
    pieces = [piece for _, piece in held if piece]
    has_secret = len(pieces) > 1 and _splits_a_secret([piece["text"] for piece in pieces], redact)
    whole = "".join(piece["text"] for piece in pieces)
    for line, piece in held:
        if piece and has_secret:
            line = line[: piece.start("text")] + (whole if piece is pieces[-1] else "") + line[piece.end("text") :]
        yield line


def _splits_a_secret(pieces: Sequence[str], redact: Redactor) -> bool:
    """Each piece is the inside of a JSON string."""

    def clean(text: str) -> str:
        return redact(f'["{text}"]')[2:-2]

    whole = "".join(pieces)
    as_one = clean(whole)
    return as_one != whole and as_one != "".join(map(clean, pieces))
