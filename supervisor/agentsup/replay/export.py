"""A run's attempts as recordings that can be shared."""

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
    redact = Redactor()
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
    def clean(data: bytes) -> bytes:
        return redact(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")

    lines = Lines()
    with source.open("rb") as reader, target.open("wb") as writer:
        while chunk := reader.read(2**20):
            writer.write(clean(b"".join(lines.feed(chunk))))
        writer.write(clean(lines.flush()))
