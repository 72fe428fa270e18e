"""Refuses, before anything starts, whatever can be known to be wrong with a job."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from string import Template
from typing import get_args

import msgspec
from msgspec.structs import asdict, replace

import agentsup_harnesses as harnesses
from agentsup_harnesses.errors import Unrepeatable, UsageError, unknown
from agentsup_harnesses.harness import Access

from ..decide import limits
from ..events import Launch
from ..history.usage import is_priced, prices_of
from ..job import Target, args_for, command_for, harness_of, targets
from ..options import MAX_PROMPT, OPTIONS, Job, NamedTarget, Policy, check_bounds, flag_of
from ..store import home, sessions
from ..workspace import WorkspaceError, storable
from . import confinement
from .machine import environment, other_directory, request
from .work import schemas

_DESCRIPTOR = r"(^|=)/(dev/std(in|out|err)|(dev|proc/self)/fd/\d+)$"

_LISTS = [name for name in Job.__struct_fields__ if name in OPTIONS and OPTIONS[name].default == ()]


def admit(job: Job, policy: Policy, is_wrapped: bool = False) -> Job:
    """Raises `UsageError`, or returns the job as it is to be stored."""
    job = checked(job)
    check_policy(policy)
    for target in targets(job):
        asked = request(job, policy, Launch(rung="initial", reason="", target=target), opening=True)
        harnesses.get(target.harness).invoke(asked)
        check_cap(job, policy, target)
    confinement.require_a_sandbox(job, is_wrapped)
    return job


def admit_new(job: Job, policy: Policy, is_wrapped: bool = False) -> Job:
    """For a job that has not begun."""
    return in_its_checkout(admit(job, policy, is_wrapped))


def in_its_checkout(job: Job) -> Job:
    """With the very commit at which its worktree is to start, so that it keeps that whatever becomes of HEAD."""
    if not (job.worktree or job.protect) or (job.resume and sessions.find(home.default(), harness_of(job), job.resume)):
        return job
    from ..workspace import bases

    cwd = Path(str(job.cwd))
    try:
        for pathspec in () if job.setup or job.base else job.protect:  # Else only the first snapshot can tell.
            if not bases.matches_a_file(cwd, pathspec, lambda: None):
                raise WorkspaceError(f"--protect {pathspec} matches no file in {cwd}", "check its spelling")
        base = bases.choose(cwd, home.default(), job.base, job.verify, lambda: None) if job.worktree else None
    except WorkspaceError as error:
        raise UsageError(storable(str(error)), error.hint) from None
    return replace(job, base=base)


def checked(job: Job) -> Job:
    """With its paths made absolute, so that it means the same when it is resumed from elsewhere."""
    for name in _LISTS:
        if isinstance(getattr(job, name), str):
            raise UsageError(f"{name} is a string", "give a list of strings")
    job = replace(job, **{name: tuple(map(os.fspath, getattr(job, name))) for name in _LISTS})
    _check_types(replace(job, cwd=None, executable=None, access=None, env=job.env and dict(job.env), targets={}))
    job = replace(job, targets={name: _checked_target(name, named) for name, named in job.targets.items()})
    _check_targets(job)
    job = replace(job, cwd=os.path.abspath(job.cwd or "."))
    program, *rest = command_for(job, targets(job)[0])
    if job.access not in (None, *get_args(Access)):
        raise unknown("access level", str(job.access), get_args(Access))
    check_bounds(asdict(replace(job, executable=(program, *rest))), OPTIONS)
    _check_text(job)
    _check_choices(job)
    _check_place(job)
    return replace(
        job,
        executable=(os.path.abspath(program) if os.sep in program else program, *rest),
        protect=tuple(_from_cwd(pathspec, job) for pathspec in job.protect),
        unprotect=tuple(_from_cwd(pathspec, job) for pathspec in job.unprotect),
        writable=tuple(map(_existing, job.writable)),
        schema=None if job.schema is None else schemas.described(job.schema),
    )


def _checked_target(name: str, named: NamedTarget) -> NamedTarget:
    if not isinstance(named, NamedTarget) or not re.fullmatch(r"[\w.-]{1,60}", name) or name in harnesses.REGISTRY:
        raise UsageError(f"{name!r} cannot be a target", "name it with letters, digits, - or _, and not after a CLI")
    given = named.executable or ()
    words = [os.fspath(word) for word in ([given] if isinstance(given, str | os.PathLike) else given)]
    words[:1] = [os.path.abspath(os.path.expanduser(word)) if os.sep in word else word for word in words[:1]]
    named = replace(named, executable=tuple(words) or None)
    _check_types(named)
    return named


def _check_targets(job: Job) -> None:
    for target in targets(job):
        if target.harness not in harnesses.REGISTRY:
            raise unknown("harness", target.harness, [*harnesses.REGISTRY, *(() if target.name else job.targets)])
        written = job.targets[target.name].env if target.name else {}
        if written is None:
            problem = f"the env of the target {target.name} is never stored, and is not in the config file here"
            raise UsageError(problem, f"pass --config with a file that has [targets.{target.name}]")
        for variable in (name for value in written.values() for name in Template(value).get_identifiers()):
            if not environment(job).get(variable):
                raise UsageError(f"the target {target.name} names ${variable}, which is not set", "export it")
        _check_variables(written, f"the env of the target {target.name}")


def _check_variables(env: Mapping[str, str], whose: str) -> None:
    if any("=" in name or not name or "\0" in name + value for name, value in env.items()):
        raise UsageError(f"{whose} has a name that is empty or has =, or a NUL character", "correct that variable")


def _existing(given: str) -> str:
    path = os.path.abspath(os.path.expanduser(given))
    if not os.path.exists(path):
        raise UsageError(f"--writable {given} does not exist", "create it first, or give the folder that it is in")
    return path


def _from_cwd(pathspec: str, job: Job) -> str:
    """So that it means the same in a worktree."""
    if not os.path.isabs(pathspec):
        return pathspec
    return os.path.relpath(os.path.realpath(pathspec), os.path.realpath(str(job.cwd)))


def _check_text(job: Job) -> None:
    _check_variables(job.env or {}, "env")
    if not job.prompt.strip():
        raise UsageError("the prompt is empty", "give the task as an argument, or pipe it in and pass -")
    if len(job.prompt) > MAX_PROMPT:
        raise UsageError(f"the prompt is over {MAX_PROMPT >> 20} MiB", "put the data in a file, and name the file")
    if re.search("[\ud800-\udfff]", job.prompt):
        raise UsageError("the prompt is not valid UTF-8 text", "convert it with iconv")


def _check_choices(job: Job) -> None:
    for arg in job.args:
        if re.search(_DESCRIPTOR, arg):
            raise Unrepeatable(f"{arg} names a file descriptor, which an attempt does not get", "use a real file")
    if job.resume is not None and job.resume[:1] in ("", "-"):
        raise UsageError(f"{job.resume!r} is not a session id", "`agentsup show RUN` has the id of an earlier run")
    others = [target for target in targets(job) if target.called != job.harness]
    has_args = bool(args_for(job, targets(job)[0]))
    if not job.access and any(has_args or target.harness != harness_of(job) for target in others):
        raise UsageError(
            "a fallback to another harness or named target needs --access, since native arguments do not carry over",
            "add --access read, edit or full",
        )
    if job.allow and job.access not in ("edit", "full"):
        raise UsageError("--allow adds commands to --access edit", "add --access edit")
    if job.setup and not job.worktree and not job.resume:
        raise UsageError("--setup prepares a worktree", "add --worktree")
    if job.base and not job.worktree:
        raise UsageError("--base says where a worktree starts", "add --worktree")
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
    flags = [flag_of(name) for name in ("worktree", "protect", "verify") if getattr(job, name)]
    elsewhere = other_directory(job) if flags else None
    if elsewhere:
        problem = f"a native flag makes the CLI work in {elsewhere}, where {flags[0]} does not reach"
        raise UsageError(problem, "leave that flag out, and give the directory as --cwd or change to it")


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


def _check_storable(path: Path, hint: str) -> None:
    """For a path that will be in the journal, which is JSON."""
    if re.search("[\ud800-\udfff]", str(path)):
        name = bytes(path).decode(errors="backslashreplace")
        raise UsageError(f"the path {name} is not valid UTF-8 text, so a run cannot record it", hint)


def _check_types(given: Job | Policy | NamedTarget) -> None:
    try:
        msgspec.convert(asdict(given), type(given))
    except msgspec.ValidationError as error:
        raise UsageError(f"a field of the {type(given).__name__} is wrong: {error}", "see its annotation") from None


def check_policy(policy: Policy) -> None:
    _check_types(policy)
    check_bounds(asdict(policy), OPTIONS)
    try:
        prices_of(policy.prices)
    except msgspec.ValidationError as error:
        raise UsageError(f"a price is wrong: {error}", "give input and output, in USD for a million tokens") from None
    known = [id for harness in harnesses.every() for id in harness.rule_ids()] if policy.disable_rule else []
    for rule in policy.disable_rule:
        if rule not in known:
            raise unknown("rule", rule, known, listed_by="agentsup rules")


def check_cap(job: Job, policy: Policy, target: Target, flag: str = "--max-cost") -> None:
    """Refuses a cap on spending that could not be enforced. `flag` is what has set the cap on cost."""
    if not limits.is_capped(policy):
        return
    harness = harnesses.get(target.harness)
    log = harness.session_log
    if not log and not harness.usage_in_stream:
        problem = f"a cap on spending cannot be enforced: {harness.title} does not report usage as it goes"
        raise UsageError(problem, "bound the run with --deadline instead")
    switch = log and log.switched_off_by(args_for(job, target), environment(job, target))
    if switch:
        problem = f"a cap on spending cannot be enforced: {switch} switches off {harness.title}'s session log"
        raise UsageError(problem, f"leave out {switch}")
    if policy.max_cost is None:
        return
    # Asked even of a model that only the log will name: the first answer is slow, and must not hold up the run.
    has_price = is_priced(target.model or "", prices_of(policy.prices))
    if target.model and not has_price and not (log and log.is_alias(target.model)):
        hint = f"{limits.ask_for_price(target.model)}, or use --max-tokens"
        raise UsageError(f"{flag} cannot be enforced: {target.model} has no known price", hint)
