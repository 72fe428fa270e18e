"""What a batch does with a job: start it, resume it, or count it as done. It is the same here and on Temporal.

A batch is run again after any interruption, so each job may have a past. The executor finds that out, from its state or
from the server, and `plan` does the rest with no I/O. A job that has begun keeps its options, except for those that
this command line gives anew. One that has succeeded is taken up again if it is given a check that it has not passed.
"""

from collections.abc import Collection
from typing import Literal

from msgspec import Struct, json
from msgspec.structs import asdict, replace

from agentsup_harnesses.errors import UsageError

from ..job import new_checks, with_targets
from ..options import OF_THE_HARNESS, OPTIONS, Job, Policy, Settings, changed, flag_of
from ..result import Result
from .jobs import BatchEntry

_OF_THE_HARNESS = {*OF_THE_HARNESS, "resume"}
_OF_THE_TARGETS = {"harness", "model", "executable", "fallback"}

_OF_THE_PLACE = {"cwd", "base"}


class KeptOptions(Struct, frozen=True):
    job: Job
    policy: Policy


class Past(Struct, frozen=True, kw_only=True):
    """What is known of a job that has begun."""

    result: Result | None = None
    options: KeptOptions | None = None  # None if the run is gone, and the job's state is from before it kept them.
    notify: str | None = None
    has_moved: bool = False  # It began in another directory than its line now means.
    has_run: bool = False  # Its run is there to be resumed.
    is_follow_up: bool = False  # That run has a message of its own in place of the line's prompt.
    lost_run: str | None = None  # The id of one that made attempts, or may have, and is gone.
    is_queued: bool = False  # Temporal has it, and will see it through as it was submitted.
    has_just_ended: bool = False  # Another batch has ended it since this one began.


class Plan(Struct, frozen=True):
    action: Literal["start", "resume", "wait", "done"]
    entry: BatchEntry  # With the options that it runs with.
    warnings: tuple[str, ...] = ()


def plan(entry: BatchEntry, past: Past | None, retry_failed: bool) -> Plan:
    """Raises `UsageError`."""
    if not past:
        return Plan("start", entry)
    warnings = _directory_warnings(entry, past)
    kept = _with_kept_options(entry, past)
    if _needs_checking(kept, past):
        return Plan("resume", kept, tuple(warnings))
    if past.has_just_ended or is_final(past.result, retry_failed):
        return Plan("done", kept, tuple(warnings))
    warnings += _overruled_warnings(entry)
    if past.is_queued and past.options:
        unheeded = _unheeded(entry, past.options)
        for name in unheeded:
            if OPTIONS[name].width or name in new_checks(entry.job, past.options.job):
                problem = f"{flag_of(name)} cannot apply to job {entry.id}, which Temporal already has"
                raise UsageError(problem, "leave that flag out, or cancel the job's workflow first")
        warnings += [f"{flag_of(name)} does not apply to the jobs that Temporal already has" for name in unheeded]
        return Plan("wait", kept, tuple(warnings))
    if past.lost_run and kept.job.worktree:
        warnings.append(
            f"job {entry.id} starts over in a new worktree, since run {past.lost_run} is gone; "
            "any work that was saved stays on that run's branch"
        )
    for name in _unheeded(entry, KeptOptions(kept.job, kept.policy)):
        warnings.append(f"{flag_of(name)} does not apply to the jobs that were interrupted")
    return Plan("resume", kept, tuple(warnings))


def is_final(result: Result | None, retry_failed: bool) -> bool:
    """A job that was cancelled, or never launched because of a cooldown, or lacks only its commit, is still to do."""
    if not result:
        return False
    if result.status == "failed":
        lacks_its_commit = result.failure is not None and result.failure.obstacle == "commit"
        return bool(result.attempts) and not retry_failed and not lacks_its_commit
    return result.status == "succeeded"


def _needs_checking(entry: BatchEntry, past: Past) -> bool:
    ended_with = past.options.job if past.options else Job(entry.job.harness, "")
    new = [name for name in new_checks(entry.job, ended_with) if name in entry.given]
    if not new or not past.result or past.result.status != "succeeded":
        return False
    if not past.has_run:
        problem = f"job {entry.id} has succeeded without that {flag_of(new[0])}, and its run is not here to be checked"
        raise UsageError(problem, "leave that flag out, or give the job a new id to do it anew")
    return True


def _overruled_warnings(entry: BatchEntry) -> list[str]:
    return [
        f'{flag_of(name)} is overruled for the jobs whose line sets "{name}"; editing a line starts its job anew'
        for name in entry.overruled
    ]


def _directory_warnings(entry: BatchEntry, past: Past) -> list[str]:
    if not past.has_moved or not past.options:
        return []
    began_in = past.options.job.cwd
    if "cwd" in entry.given:
        problem = f"job {entry.id} ran in {began_in}, so it cannot be done in {entry.job.cwd}"
        raise UsageError(problem, "for another directory, use a copy of the job file")
    return [f"the jobs that began in {began_in} stay there, and are not done in {entry.job.cwd}"]


def _with_kept_options(entry: BatchEntry, past: Past) -> BatchEntry:
    if past.notify is not None and "notify" not in entry.given:
        entry = replace(entry, notify=past.notify)
    if not past.options:
        return entry
    anew = {*entry.given, "prompt"} - _OF_THE_PLACE - ({"prompt", *_OF_THE_TARGETS} if past.is_follow_up else set())
    if "harness" in anew and entry.job.harness != past.options.job.harness:
        anew |= _OF_THE_HARNESS
    has_failed = past.result is not None and past.result.status == "failed"
    if has_failed and entry.line:  # The schema's file may have been mended.
        anew.add("schema")
    if past.has_run and not has_failed:  # Its attempts so far are counted against its targets.
        anew -= _OF_THE_TARGETS
    job = with_targets(Job(**changed(asdict(past.options.job), _fields(entry.job, anew))), entry.job.targets)
    policy = replace(past.options.policy, **_fields(entry.policy, anew))
    policy = replace(policy, prices={**policy.prices, **entry.policy.prices})  # Only the config file has them.
    return replace(entry, job=job, policy=policy)


def _fields(options: Job | Policy, names: Collection[str]) -> Settings:
    return {name: value for name, value in asdict(options).items() if name in names}


def _unheeded(entry: BatchEntry, in_force: KeptOptions) -> list[str]:
    """The flags whose value is not the one in force. They are compared as JSON, which has no tuples."""
    names = {name for name in entry.given if name not in _OF_THE_PLACE and not OPTIONS[name].adds_up}
    wanted = _fields(entry.job, names) | _fields(entry.policy, names)
    actual = _fields(in_force.job, names) | _fields(in_force.policy, names)
    return [name for name in wanted if json.encode(wanted[name]) != json.encode(actual[name])]
