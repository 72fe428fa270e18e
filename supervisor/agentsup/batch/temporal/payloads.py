"""What passes between client and worker. Temporal takes no payload over 2 MiB, and shows them to whoever asks."""

import json
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from ...decide.table import own_failure
from ...events import Ledger
from ...result import Result
from ...store.redact import Redactor
from ..jobs import BatchEntry

VERSION = 3
# In bytes as sent. An order has an entry and a ledger; an answer has a ledger and a result.
MAX_ENTRY = 2**20
MAX_RESULT = 3 * 2**19
MAX_LEDGER = 2**18
# What is too large is cut to the first of these that makes it fit: characters of a string, items of a list.
_CUTS = ((2**20, 10_000), (250_000, 2000), (60_000, 600), (2000, 600), (500, 200), (200, 50), (200, 5), (64, 1))
_SHORT = 10_000

Record = TypeVar("Record", Ledger, Result)


class JobProgress(Struct, frozen=True):
    """What a job has done. It is an activity's heartbeat, and what the activity and the workflow return."""

    cwd: str  # Where the job began.
    run_id: str = ""
    ledger: Ledger | None = None
    reported: int = 0  # How many of the run's attempts an earlier workflow has accounted for.
    result: Result | None = None


class Order(Struct, frozen=True):
    """The job has no environment: keys stay on the workers."""

    version: int
    entry: BatchEntry
    heartbeat: float
    progress: JobProgress


def encode(value: Struct) -> str:
    return msgspec.json.encode(value).decode()


def size(value: Struct) -> int:
    """A payload is a JSON string that holds JSON."""
    return len(json.dumps(encode(value), ensure_ascii=False).encode())


class Packer:
    """Makes a ledger or a result fit to send, whatever its fields: without secrets, and small enough."""

    def __init__(self, secrets: Sequence[str] = ()) -> None:
        self._own_secrets = [json.dumps(secret)[1:-1] for secret in secrets]
        self._redact = Redactor().add(secrets).secrets
        self._redact_short = lru_cache(4096)(self._redact)  # Each heartbeat has most of the last one's strings.

    def ledger(self, ledger: Ledger) -> Ledger:
        whole: Ledger = _mapped(ledger, self._redacted)
        cut = _fitted(whole, MAX_LEDGER)
        return replace(cut, omitted=ledger.omitted + len(ledger.calls) - len(cut.calls))

    def result(self, result: Result) -> Result:
        """Data that has passed its check is sent exactly, or the job fails."""
        data = json.dumps(result.data)
        if any(secret in data for secret in self._own_secrets):
            result = _without_data(result, "it holds a secret of the worker's")
        whole: Result = _mapped(result, self._redacted)
        if whole.text != result.text:
            warning = f"What looks like a secret is redacted in the answer; run {result.run_id} has it unchanged."
            whole = replace(whole, warnings=(*whole.warnings, warning))
        if size(replace(_cut(whole, *_CUTS[-1]), data=whole.data)) > MAX_RESULT:
            whole = _without_data(whole, "it is too large")
        cut = _fitted(whole, MAX_RESULT)
        if cut == whole:
            return whole
        what = "result" if cut.text == whole.text else "answer"
        return replace(cut, warnings=(*cut.warnings, f"The {what} is cut; run {result.run_id} has all of it."))

    def _redacted(self, value: object) -> object:
        if type(value) is str:
            return self._redact_short(value) if len(value) < _SHORT else self._redact(value)
        return value


def _without_data(result: Result, why: str) -> Result:
    failure = own_failure("not_sent", result.harness)
    return replace(result, status="failed", verified=False, data=None, failure=failure, reason=why)


def _fitted(record: Record, limit: int) -> Record:
    cut = record
    for characters, items in _CUTS:
        if size(cut) <= limit:
            break
        cut = _cut(record, characters, items)
    return cut


def _cut(record: Record, characters: int, items: int) -> Record:
    def shorten(value: object) -> object:
        if type(value) is str:
            return value[:characters]
        if isinstance(value, tuple | list):
            return value[-items:]  # The latest calls, attempts and checks matter most.
        return value

    shortened: Record = _mapped(record, shorten)
    return shortened


def _mapped(value: Any, change: Callable[[object], object]) -> Any:
    """With `change` applied to everything in it but a result's data, from the outside in."""
    value = change(value)
    if isinstance(value, Struct):
        parts = {field: _mapped(part, change) for field, part in asdict(value).items() if field != "data"}
        return replace(value, **parts)
    if isinstance(value, dict):
        return {key: _mapped(part, change) for key, part in value.items()}
    if isinstance(value, tuple | list):
        return type(value)(_mapped(part, change) for part in value)
    return value
