"""Refuses, before anything starts, whatever can be known to be wrong with a job."""

import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import get_args

import msgspec
from msgspec.structs import asdict, replace

import agentsup_harnesses as harnesses
from agentsup_harnesses.errors import Unrepeatable, UsageError, unknown
from agentsup_harnesses.harness import Access
from agentsup_harnesses.verdict.rules import rule_ids

from ..decide import limits
from ..events import Launch
from ..history.usage import is_priced, prices_of
from ..job import MAX_PROMPT, MAX_SECONDS, Job, Policy, Target, command_of, targets
from ..store import home
from .machine import other_directory, request
from .work import schemas

_DESCRIPTOR = r"(^|=)/(dev/std(in|out|err)|(dev|proc/self)/fd/\d+)$"
_LISTS = ("args", "fallback", "verify", "protect", "allow")
_MAY_BE_ZERO = ("backoff", "wait_for_reset", "linger", "grace", "settle")
_TIMEOUTS = ("deadline", "startup_timeout", "idle_timeout", "tool_timeout", "verify_timeout")
_LEAST = {"max_attempts": 1, "max_output": 1, "max_tokens": 1, "max_repeats": 0, "verify_rounds": 0}


def admit(job: Job, policy: Policy) -> Job:
    """Raises `UsageError`, or returns the job as it is to be stored."""
    job = checked(job)
    check_policy(policy)
    for target in targets(job):
        asked = request(job, policy, target, Launch(rung="initial", reason=""), opening=True)
        harnesses.get(target.harness).invoke(asked)
        check_cap(policy, target, asked.env)
    return job


def checked(job: Job) -> Job:
    """With its paths made absolute, so that it means the same when it is resumed from elsewhere."""
    for name in _LISTS:
        if isinstance(getattr(job, name), str):
            raise UsageError(f"{name} is a string", "give a list of strings")
    job = replace(job, **{name: tuple(map(os.fspath, getattr(job, name))) for name in _LISTS})
    _check_types(replace(job, cwd=None, executable=None, access=None, env=job.env and dict(job.env)))
    job = replace(job, cwd=os.path.abspath(job.cwd or "."))
    program, *rest = targets(job)[0].command
    _check_text(job)
    _check_choices(job)
    _check_place(job)
    return replace(
        job,
        executable=(os.path.abspath(program) if os.sep in program else program, *rest),
        protect=tuple(_from_cwd(pathspec, job) for pathspec in job.protect),
        schema=None if job.schema is None else schemas.described(job.schema),
    )


def _from_cwd(pathspec: str, job: Job) -> str:
    """So that it means the same in a worktree."""
    if not os.path.isabs(pathspec):
        return pathspec
    return os.path.relpath(os.path.realpath(pathspec), os.path.realpath(str(job.cwd)))


def _check_text(job: Job) -> None:
    if any("=" in name or not name or "\0" in name + value for name, value in (job.env or {}).items()):
        raise UsageError("env has a name that is empty or has =, or a NUL character", "give names and values apart")
    if not job.prompt.strip():
        raise UsageError("the prompt is empty", "give the task as an argument, or pipe it in and pass -")
    if len(job.prompt) > MAX_PROMPT:
        raise UsageError(f"the prompt is over {MAX_PROMPT >> 20} MiB", "put the data in a file, and name the file")
    words = [str(job.cwd), job.model or "", job.resume or "", job.setup or "", *command_of(job)]
    for name in _LISTS:
        words += getattr(job, name)
    if any(re.search("[\ud800-\udfff]", text) for text in (job.prompt, *words)) or "\0" in "".join(words):
        raise UsageError("the prompt, a path or an argument is not valid UTF-8 text", "convert it with iconv")
    for name in ("verify", "protect", "allow"):
        if any(not text.strip() for text in getattr(job, name)):  # As from a variable that is not set.
            raise UsageError(f"--{name} is empty", "give it a value, or leave it out")


def _check_choices(job: Job) -> None:
    for arg in job.args:
        if re.search(_DESCRIPTOR, arg):
            raise Unrepeatable(f"{arg} names a file descriptor, which an attempt does not get", "use a real file")
    if job.access not in (None, *get_args(Access)):
        raise unknown("access level", str(job.access), get_args(Access))
    if job.resume is not None and job.resume[:1] in ("", "-"):
        raise UsageError(f"{job.resume!r} is not a session id", "`agentsup show RUN` has the id of an earlier run")
    if not job.access and any(target.harness != job.harness for target in targets(job)):
        raise UsageError(
            "a fallback to another harness needs --access, since native arguments do not carry over",
            "add --access read, edit or full",
        )
    if job.allow and job.access not in ("edit", "full"):
        raise UsageError("--allow adds commands to --access edit", "add --access edit")
    if job.setup and not job.worktree and not job.resume:
        raise UsageError("--setup prepares a worktree", "add --worktree")
    if job.protect and not job.changes:
        raise UsageError("--protect needs to see what the run changes", "leave out --no-changes")


def _check_place(job: Job) -> None:
    cwd = str(job.cwd)
    if not os.path.isdir(cwd) or not os.access(cwd, os.X_OK):
        raise UsageError(f"cannot work in {cwd}: it is not a directory that can be entered", "check --cwd")
    if job.verify or job.worktree:
        for state in (home.default(), Path(os.path.realpath(home.default()))):
            _check_storable(state, "set AGENTSUP_HOME to another directory")
    if job.changes or job.worktree:
        _check_repository(job)


def _check_repository(job: Job) -> None:
    from ..workspace import repository

    cwd = Path(os.path.realpath(str(job.cwd)))
    found = repository.around(cwd)
    if found:
        _check_storable(cwd, "rename that folder")
    if not job.protect and not job.worktree:
        return
    flag = "--worktree" if job.worktree else "--protect"
    if not found:
        raise UsageError(f"{flag} needs a git repository, and {job.cwd} is not in one", "check --cwd")
    if job.worktree:
        _check_storable(found.common_dir, "rename that folder")
    elsewhere = other_directory(job)
    if elsewhere:
        problem = f"a native flag makes the CLI work in {elsewhere}, where {flag} does not reach"
        raise UsageError(problem, "leave that flag out, and give the directory as --cwd or change to it")


def _check_storable(path: Path, hint: str) -> None:
    """For a path that will be in the journal, which is JSON."""
    if re.search("[\ud800-\udfff]", str(path)):
        name = bytes(path).decode(errors="backslashreplace")
        raise UsageError(f"the path {name} is not valid UTF-8 text, so a run cannot record it", hint)


def _check_types(given: Job | Policy) -> None:
    try:
        msgspec.convert(asdict(given), type(given))
    except msgspec.ValidationError as error:
        raise UsageError(f"a field of the {type(given).__name__} is wrong: {error}", "see its annotation") from None


def check_policy(policy: Policy) -> None:
    _check_types(policy)
    if re.search("[\0\ud800-\udfff]", policy.rollback or ""):
        raise UsageError("--rollback is not valid UTF-8 text", "put the command in a script")
    for name in (*_MAY_BE_ZERO, *_TIMEOUTS):
        seconds = getattr(policy, name)
        if seconds is None or 0 < seconds <= MAX_SECONDS or (seconds == 0 and name in _MAY_BE_ZERO):
            continue
        least = "0" if name in _MAY_BE_ZERO else "more than 0"
        raise UsageError(f"{name} is {seconds:g} seconds", f"give {least}, and at most a year")
    for name, smallest in _LEAST.items():
        number = getattr(policy, name)
        if number is not None and not smallest <= number < 2**63:
            raise UsageError(f"{name} is {number}", f"give {smallest} or more")
    if policy.max_cost is not None and not 0 < policy.max_cost < math.inf:
        raise UsageError(f"max_cost is {policy.max_cost}", "give more than 0, in US dollars")
    try:
        prices_of(policy.prices)
    except msgspec.ValidationError as error:
        raise UsageError(f"a price is wrong: {error}", "give input and output, in USD for a million tokens") from None
    for rule in policy.disable_rule:
        name = rule.partition("/")[0]
        if name not in harnesses.REGISTRY:
            raise UsageError(f"unknown rule {rule!r}", "`agentsup rules` lists them")
        if rule not in rule_ids(harnesses.get(name)):
            raise unknown("rule", rule, rule_ids(harnesses.get(name)))


def check_cap(policy: Policy, target: Target, env: Mapping[str, str]) -> None:
    if not limits.is_capped(policy):
        return
    harness = harnesses.get(target.harness)
    log = harness.session_log
    if not log and not harness.usage_in_stream:
        problem = f"a cap on spending cannot be enforced: {harness.title} does not report usage as it goes"
        raise UsageError(problem, "bound the run with --deadline instead")
    switch = log and log.switched_off_by(target.args, env)
    if switch:
        problem = f"a cap on spending cannot be enforced: {switch} switches off {harness.title}'s session log"
        raise UsageError(problem, f"leave out {switch}")
    if policy.max_cost is None:
        return
    # Asked even of a model that only the log will name: the first answer is slow, and must not hold up the run.
    has_price = is_priced(target.model or "", prices_of(policy.prices))
    if target.model and not has_price and not (log and log.is_alias(target.model)):
        hint = f"{limits.ask_for_price(target.model)}, or use --max-tokens"
        raise UsageError(f"--max-cost cannot be enforced: {target.model} has no known price", hint)
