"""The job file. All of it is checked before anything starts."""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from agentsup_harnesses import REGISTRY
from agentsup_harnesses.errors import UsageError, unknown
from agentsup_harnesses.parsing.cuts import some_of

from ..engine.admission import admit
from ..job import as_stored, targets, with_targets
from ..options import OF_THE_HARNESS, OPTIONS, Job, Option, Policy, Settings, build, convert, flag_of, layered
from ..values import SWITCH, Kind, read_text

MAX_FILE = 64 * 2**20
MAX_JOBS = 100_000
_MAX_ERRORS = 10
_MAX_NAMED = 20

JobId = str | int


class BatchEntry(Struct, frozen=True):
    id: JobId
    key: str  # Of what the line says, however it is laid out: a job whose line changes is a new job.
    job: Job
    policy: Policy
    required: bool = False
    notify: str | None = None
    given: tuple[str, ...] = ()  # The options that come from this command line.
    overruled: tuple[str, ...] = ()  # Those of this command line for which the job's line has another value.
    neighbours: tuple[str, ...] = ()  # Every harness that the batch may launch.
    after: tuple[str, ...] = ()  # The ids of the jobs that must succeed first.
    shares_cwd: bool = False  # It may write to its directory while others do.
    line: str = ""  # If it names a schema's file: what it says, as JSON.

    def key_with(self, schema: object) -> str:
        """Under version 1 of a batch's state, the key had the content of the schema's file in place of its name."""
        return _key(json.loads(self.line) | {"schema": schema})

    def is_elsewhere_than(self, directory: object) -> bool:
        return os.path.realpath(str(self.job.cwd)) != os.path.realpath(str(directory))


def _id(value: object) -> JobId:
    if (
        isinstance(value, JobId)
        and not isinstance(value, bool)
        and re.fullmatch(r"[^\ud800-\udfff]{1,200}", str(value))
    ):
        return value
    raise ValueError("a number, or a string of 1 to 200 characters")


def _ids(value: object) -> tuple[str, ...]:
    try:
        return tuple(dict.fromkeys(str(_id(each)) for each in (value if isinstance(value, list) else [value])))
    except ValueError:
        raise ValueError("a list of the ids of other jobs") from None


_FIELDS = {name: option for name, option in OPTIONS.items() if option.in_batch} | {
    "id": Option(Kind(_id)),
    "required": Option(SWITCH),
    "after": Option(Kind(_ids)),
}
_CHECKS = [name for name, option in OPTIONS.items() if option.is_check]


def batch_id(path: Path) -> str:
    return sha256(bytes(path.resolve())).hexdigest()[:16]


def admitted(entry: BatchEntry) -> BatchEntry:
    return replace(entry, job=admit(entry.job, entry.policy))


def admitted_for_a_worker(entry: BatchEntry) -> BatchEntry:
    """The `env` of a named target is the worker's to give."""
    blank = {name: replace(named, env={}) for name, named in entry.job.targets.items()}
    job = admit(replace(entry.job, targets=blank), entry.policy)
    return replace(entry, job=as_stored(with_targets(job, entry.job.targets)))


def read(
    path: Path,
    config: Settings,
    flags: Mapping[str, Any] = {},
    prepare: Callable[[BatchEntry], BatchEntry] = admitted,
    shares_cwd: bool = False,
) -> list[BatchEntry]:
    """A line overrides `config`, and stays within `flags`. `prepare` may refuse a job with a `UsageError`."""
    flags = dict(flags)
    values = list(islice(_values(read_text(path, MAX_FILE), path), MAX_JOBS + 1))
    if len(values) > MAX_JOBS:
        raise UsageError(f"{path} has more than {MAX_JOBS:,} jobs", "split it")
    owner = _harness_of_flags([raw for _, raw in values if isinstance(raw, dict)], config, flags)
    entries: list[BatchEntry] = []
    lines: dict[str, int] = {}
    errors: list[UsageError] = []
    for line, raw in values:
        where = f"{path}, line {line}"
        try:
            entry = replace(_entry(raw, where, config, flags, owner), shares_cwd=shares_cwd)
            name = str(entry.id)
            if name in lines:
                raise UsageError(
                    f"{where}: id {entry.id!r} is already used on line {lines[name]}", "ids must be unique"
                )
            lines[name] = line
            entries.append(_prepared(entry, where, prepare))
        except UsageError as error:
            errors.append(error)
        if len(errors) == _MAX_ERRORS:
            break
    if len(errors) > 1:
        raise UsageError("\n  ".join(["no job was started:", *(f"{error} ({error.hint})" for error in errors)]))
    if errors:
        raise errors[0]
    if not entries:
        raise UsageError(f"{path} has no jobs", 'a line reads: {"id": "a", "harness": "codex", "prompt": "..."}')
    _check_order(entries, lambda entry: f"{path}, line {lines[str(entry.id)]}")
    harnesses = tuple(sorted({target.harness for entry in entries for target in targets(entry.job)} & set(REGISTRY)))
    return [replace(entry, neighbours=harnesses) for entry in entries]


def _check_order(entries: Sequence[BatchEntry], where: Callable[[BatchEntry], str]) -> None:
    by_name = {str(entry.id): entry for entry in entries}
    for entry in entries:
        for name in entry.after:
            if name not in by_name:
                error = unknown("job", name, list(by_name)[:_MAX_NAMED])
                raise UsageError(f"{where(entry)}: after: {error}", error.hint)
    try:
        TopologicalSorter({name: entry.after for name, entry in by_name.items() if entry.after}).prepare()
    except CycleError as cycle:
        names = cycle.args[1][1:]
        problem = f"{where(by_name[names[0]])}: these jobs wait for each other in a cycle: {some_of(names)}"
        raise UsageError(problem, 'take one out of an "after"') from None


def _harness_of_flags(lines: Sequence[Settings], config: Settings, flags: Settings) -> str | None:
    """The harness that `--model` and `--executable` are for. None if there is only one that they could be for."""
    usual = flags.get("harness") or config.get("harness")
    for name in filter(flags.get, OF_THE_HARNESS):
        takers = sorted({str(line.get("harness") or usual) for line in lines if not line.get(name)})
        if len(takers) > 1 and not usual:
            problem = f"{flag_of(name)} is for one harness, and the jobs are for {some_of(takers)}"
            raise UsageError(problem, f'say which with --harness, or give the lines their own "{name}"')
        if len(takers) > 1 or "harness" in flags:
            return usual
    return None


def _entry(raw: object, where: str, config: Settings, flags: Settings, harness_of_flags: str | None) -> BatchEntry:
    if not isinstance(raw, dict):
        raise UsageError(f"{where}: a job is a JSON object", "it needs id, harness and prompt")
    own = convert(raw, where, _FIELDS)
    if harness_of_flags and own.get("harness", harness_of_flags) != harness_of_flags:
        flags = {name: value for name, value in flags.items() if name not in OF_THE_HARNESS}
    _refuse_what_is_wider(own, flags, where)
    added = {
        name: tuple(dict.fromkeys([*own[name], *flags[name]])) for name in _CHECKS if name in own and name in flags
    }
    chosen = layered(config, flags | own | added)
    for name in ("id", "harness", "prompt"):
        if name not in chosen:
            raise UsageError(f"{where}: {name} is missing", "a job needs id, harness and prompt")
    job, policy = build(_with_paths(chosen))
    names_a_schema = isinstance(raw.get("schema"), str)
    said = own | {"schema": raw["schema"]} if names_a_schema else own
    given = [name for name in flags if name not in own or name in added]
    return BatchEntry(
        id=chosen["id"],
        key=_key(said),
        job=job,
        policy=policy,
        required=chosen.get("required", False),
        notify=chosen.get("notify"),
        after=chosen.get("after", ()),
        given=tuple(given),
        overruled=tuple(name for name in flags if name not in given and _differ(flags[name], own[name])),
        line=json.dumps(said) if names_a_schema else "",
    )


def _key(said: Settings) -> str:
    return sha256(json.dumps(said, sort_keys=True).encode()).hexdigest()[:24]


def _refuse_what_is_wider(own: Settings, flags: Settings, where: str) -> None:
    for name, limit in flags.items():
        width = OPTIONS[name].width
        is_set = limit is not None and name in own
        if width and is_set and width(own[name]) > width(limit):
            problem = f'{where}: "{name}": {json.dumps(own[name])} goes beyond {flag_of(name)}'
            raise UsageError(problem, "a flag is a limit for every job; for a mere default, use the config file")


def _differ(one: object, other: object) -> bool:
    """As JSON, in which a list equals a tuple."""
    return msgspec.json.encode(one) != msgspec.json.encode(other)


def _with_paths(chosen: Settings) -> Settings:
    """No shell has seen a file's `~`."""
    paths: Settings = {"cwd": os.path.abspath(_expanded(chosen.get("cwd", ".")))}
    if chosen.get("executable"):
        program, *rest = chosen["executable"]
        paths["executable"] = (os.path.abspath(_expanded(program)) if os.sep in program else program, *rest)
    return chosen | paths


def _expanded(path: str) -> str:
    return os.path.expanduser(path) if path.isprintable() else path


def _prepared(entry: BatchEntry, where: str, prepare: Callable[[BatchEntry], BatchEntry]) -> BatchEntry:
    try:
        return prepare(entry)
    except UsageError as error:
        raise UsageError(f"{where}: {error}", error.hint) from None


MAX_PARTS = 100_000  # Strings, brackets and commas in one job. Decoded, each takes far more room than its text.
_GAP = re.compile(r"[\s,\ufeff\x1a]*")
_PART = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[\[\]{},]')
_DEPTH = {"[": 1, "{": 1, "]": -1, "}": -1}


def _values(text: str, path: Path) -> Iterator[tuple[int, object]]:
    """The file's JSON values, which follow one another or are in an array. Each has the line on which it starts."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    position = _skip_gap(text, 0)
    in_array = text.startswith("[", position)
    if in_array:
        position = _skip_gap(text, position + 1)
    line = 1
    counted = 0
    while position < len(text):
        line += text.count("\n", counted, position)
        counted = position
        if in_array and text[position] == "]":
            in_array = False
            position += 1
        else:
            value, position = _decode(text, position, f"{path}, line {line}")
            yield line, value
        position = _skip_gap(text, position)
    if in_array:
        raise UsageError(f"{path}, line {line}: the array is not closed", "was the file cut short?")


def _skip_gap(text: str, position: int) -> int:
    gap = _GAP.match(text, position)
    return gap.end() if gap else position


def _decode(text: str, start: int, where: str) -> tuple[object, int]:
    """The value, and where it ends."""
    limit = _overflow(text, start)
    try:
        return json.JSONDecoder(object_pairs_hook=_unique).raw_decode(text[:limit], start)
    except json.JSONDecodeError as error:
        if error.pos == limit:
            raise UsageError(f"{where}: this has over {MAX_PARTS:,} parts", "give one job a line") from None
        problem = f"{error.msg} (at {error.lineno}:{error.colno})"
    except (ValueError, RecursionError) as error:
        problem = str(error)
    raise UsageError(f"{where}: this is not valid JSON: {problem}", "give one object a line")


def _overflow(text: str, start: int) -> int | None:
    """Where the value has had more parts than a job may, if it does."""
    if text[start] not in "[{":
        return None
    depth = 0
    for number, part in enumerate(_PART.finditer(text, start)):
        depth += _DEPTH.get(text[part.start()], 0)
        if depth == 0:
            break
        if number == MAX_PARTS:
            return part.end()
    return None


def _unique(pairs: list[tuple[str, object]]) -> dict[str, object]:
    found: dict[str, object] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the field {key[:60]!r} is given twice")
        found[key] = value
    return found
