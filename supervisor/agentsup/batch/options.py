"""A job that has begun keeps its options, except for those that this command line gives anew."""

import os
from collections.abc import Collection

from msgspec import Struct, json
from msgspec.structs import asdict, replace

from agentsup_harnesses.errors import UsageError

from ..job import Job, Policy
from .jobs import BatchEntry

_OF_THE_HARNESS = {"model", "executable", "resume"}
_TARGETS = {"harness", "model", "executable", "fallback"}
_CHECKS = ("verify", "protect", "schema")


class KeptOptions(Struct, frozen=True):
    job: Job
    policy: Policy


def kept(entry: BatchEntry, stored: KeptOptions, unfinished: bool) -> BatchEntry:
    """An `unfinished` run keeps its targets in any case: its attempts so far are counted against them."""
    check_directory(entry, str(stored.job.cwd))
    anew = {*entry.given, "prompt"} - {"cwd"}
    if "harness" in anew and entry.job.harness != stored.job.harness:
        anew |= _OF_THE_HARNESS
    if unfinished:
        anew -= _TARGETS
    job = replace(stored.job, **_fields(entry.job, anew))
    policy = replace(stored.policy, **_fields(entry.policy, anew))
    policy = replace(policy, prices={**policy.prices, **entry.policy.prices})  # Only the config file has them.
    return replace(entry, job=job, policy=policy)


def _fields(options: Job | Policy, names: Collection[str]) -> dict[str, object]:
    return {name: value for name, value in asdict(options).items() if name in names}


def check_directory(entry: BatchEntry, began_in: str) -> None:
    if "cwd" in entry.given and _has_moved(entry, began_in):
        raise UsageError(
            f"job {entry.id} ran in {began_in}, so it cannot be done in {entry.job.cwd}",
            "for another directory, use a copy of the job file",
        )


def _has_moved(entry: BatchEntry, began_in: str) -> bool:
    return os.path.realpath(str(entry.job.cwd)) != os.path.realpath(began_in)


def directory_warning(entry: BatchEntry, began_in: str) -> str | None:
    if not _has_moved(entry, began_in):
        return None
    return f"the jobs that began in {began_in} stay there, and are not done in {entry.job.cwd}"


def unheeded(asked: BatchEntry, actual: BatchEntry) -> list[str]:
    """The flags of this command line that the job does not go by."""
    wanted = _plain(asked)
    in_force = _plain(actual)
    names = [name for name in asked.given if name != "cwd" and wanted.get(name) != in_force.get(name)]
    return [_flag(name) for name in names]


def overruled_warnings(entry: BatchEntry, is_taken_up: bool) -> list[str]:
    """A flag is only a default for a new job, so that goes without saying, unless it is about permissions."""
    return [
        f'{_flag(name)} is overruled for the jobs whose line sets "{name}"; editing a line starts its job anew'
        for name in entry.overruled
        if is_taken_up or name == "access"
    ]


def checks_given(entry: BatchEntry) -> tuple[str, ...]:
    return tuple(name for name in entry.given if name in _CHECKS)


def unchecked_warnings(entry: BatchEntry, ended_with: Job | None) -> list[str]:
    """For a job that is not run again. With no `ended_with`, it dates from before there were checks."""
    checks = checks_given(entry)
    if not checks:
        return []
    earlier = replace(entry, job=ended_with or Job(entry.job.harness, ""))
    flags = unheeded(replace(entry, given=checks), earlier)
    return [f"{flag} does not apply to the jobs that had already ended" for flag in flags]


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _plain(entry: BatchEntry) -> dict[str, bytes]:
    """As JSON, in which a list equals a tuple."""
    return {name: json.encode(value) for name, value in (asdict(entry.job) | asdict(entry.policy)).items()}
