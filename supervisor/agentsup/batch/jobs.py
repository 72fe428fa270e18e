"""The job file. All of it is checked before anything starts."""

import json
import re
from collections.abc import Callable, Iterator
from hashlib import sha256
from pathlib import Path

from msgspec import Struct

from agentsup_harnesses.exceptions import UsageError

from ..cli import settings
from ..cli.settings import Option, Settings
from ..engine.invocation import admit
from ..job import Job, Policy

MAX_FILE = 64 * 2**20
MAX_JOBS = 100_000
_MAX_ERRORS = 10


def _id(value: object) -> str | int:
    if (
        isinstance(value, bool)
        or not isinstance(value, str | int)
        or not re.fullmatch(r"[^\ud800-\udfff]{1,200}", str(value))
    ):
        raise ValueError("a number, or a string of 1 to 200 characters")
    return value


_FIELDS = settings.OPTIONS | {
    "id": Option(_id, "", ""),
    "harness": Option(settings.text, "", ""),
    "prompt": Option(settings.text, "", ""),
    "required": Option(settings.switch, "", ""),
    "args": Option(settings.texts, "", ""),
}


class Entry(Struct, frozen=True):
    id: str | int
    key: str  # Of what the line says, however it is laid out: a job whose line changes is a new job.
    job: Job
    policy: Policy
    required: bool = False
    notify: str | None = None


def batch_id(path: Path) -> str:
    return sha256(bytes(path.resolve())).hexdigest()[:16]


def read(path: Path, defaults: Settings, done: Callable[[str], bool] = lambda key: False) -> list[Entry]:
    """A job that is `done` need not be able to run any more: its directory may have been cleared away."""
    entries: list[Entry] = []
    lines: dict[str, int] = {}
    errors: list[UsageError] = []
    for line, raw in _values(settings.read_text(path, MAX_FILE), path):
        where = f"{path}, line {line}"
        try:
            entries.append(entry := _entry(raw, where, defaults, done))
            if (first := lines.get(str(entry.id))) is not None:
                raise UsageError(f"{where}: id {entry.id!r} is already used on line {first}", "ids must be unique")
            lines[str(entry.id)] = line
        except UsageError as error:
            errors.append(error)
        if len(entries) > MAX_JOBS:
            raise UsageError(f"{path} has more than {MAX_JOBS:,} jobs", "split it")
        if len(errors) == _MAX_ERRORS:
            break
    if len(errors) > 1:
        raise UsageError("\n  ".join(["no job was started:", *(f"{error} ({error.hint})" for error in errors)]))
    if errors:
        raise errors[0]
    if not entries:
        raise UsageError(f"{path} has no jobs", 'a line reads: {"id": "a", "harness": "codex", "prompt": "..."}')
    return entries


def _values(text: str, path: Path) -> Iterator[tuple[int, object]]:
    """JSON values, one after another or in an array, each with the line on which it starts."""
    text = re.sub(r"\r\n?", "\n", text)
    decoder, gap = json.JSONDecoder(object_pairs_hook=_unique), re.compile(r"[\s,\ufeff\x1a]*")
    in_array = text.lstrip().startswith("[")
    position, counted, line = text.index("[") + 1 if in_array else 0, 0, 1
    while (found := gap.match(text, position)) and (position := found.end()) < len(text):
        line, counted = line + text.count("\n", counted, position), position
        if in_array and text[position] == "]":
            position, in_array = position + 1, False
            continue
        try:
            value, position = decoder.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            problem = (
                f"{error.msg} (at {error.lineno}:{error.colno})" if isinstance(error, json.JSONDecodeError) else error
            )
            raise UsageError(
                f"{path}, line {line}: this is not valid JSON: {problem}", "give one object a line"
            ) from None
        yield line, value
    if in_array:
        raise UsageError(f"{path}, line {line}: the array is not closed", "was the file cut short?")


def _unique(pairs: list[tuple[str, object]]) -> dict[str, object]:
    found: dict[str, object] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the field {key[:60]!r} is given twice")
        found[key] = value
    return found


def _entry(raw: object, where: str, defaults: Settings, done: Callable[[str], bool]) -> Entry:
    if not isinstance(raw, dict):
        raise UsageError(f"{where}: a job is a JSON object", "it needs id, harness and prompt")
    own = settings.convert(raw, where, _FIELDS)
    chosen = defaults | own
    if missing := next((name for name in ("id", "harness", "prompt") if name not in chosen), None):
        raise UsageError(f"{where}: {missing} is missing", "a job needs id, harness and prompt")
    job, policy = settings.build(chosen)
    key = sha256(json.dumps(own, sort_keys=True).encode()).hexdigest()[:24]
    try:
        job = admit(job, policy)
    except UsageError as error:
        if not done(key):
            raise UsageError(f"{where}: {error}", error.hint) from None
    return Entry(chosen["id"], key, job, policy, chosen.get("required", False), chosen.get("notify"))
