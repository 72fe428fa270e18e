"""What to do (`Job`), and how hard to try (`Policy`)."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal, get_args

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

import agentsup_harnesses as harnesses
from agentsup_harnesses.exceptions import Unrepeatable, UsageError, unknown
from agentsup_harnesses.harness import Access
from agentsup_harnesses.rules import ENDINGS, table

if TYPE_CHECKING:
    StrPath = str | os.PathLike[str]
else:
    StrPath = str  # Paths are made strings by `checked`, before they are stored.

MAX_PROMPT = 8 * 2**20
MAX_SECONDS = 366 * 86400
_DESCRIPTOR = r"(^|=)/(dev/std(in|out|err)|(dev|proc/self)/fd/\d+)$"


class Target(Struct, frozen=True):
    """A harness and a model, and how to call them."""

    harness: str
    model: str | None = None
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.harness}:{self.model}" if self.model else self.harness


class Job(Struct, frozen=True):
    """A task for an agent.

    `executable` is a path, or a command such as `["npx", "@openai/codex"]`. `args` are the CLI's own.
    `fallback` holds `HARNESS` or `HARNESS:MODEL`. `env` replaces the environment, and is never stored.
    """

    harness: str
    prompt: str
    model: str | None = None
    cwd: StrPath | None = None
    executable: StrPath | Sequence[str] | None = None
    resume: str | None = None
    access: Access | None = None
    trust: bool = False
    args: Sequence[str] = ()
    fallback: Sequence[str] = ()
    env: Mapping[str, str] | None = None


class Policy(Struct, frozen=True, kw_only=True):
    """The bounds of recovery. Times are in seconds, and `max_output` is in bytes for each attempt."""

    max_attempts: int = 8
    backoff: float = 5.0
    deadline: float | None = None
    wait_for_reset: float = 0.0
    startup_timeout: float = 180.0
    idle_timeout: float = 900.0
    tool_timeout: float = 3600.0
    linger: float = 10.0
    grace: float = 3.0
    max_output: int = 2 * 2**30
    after_effects: Literal["handoff", "stop"] = "handoff"
    rollback: str | None = None
    keep_mcp: bool = False
    ignore_cooldown: bool = False
    disable_rule: Sequence[str] = ()


def targets(job: Job) -> list[Target]:
    """The job's own target, then its fallbacks. Another harness gets no executable and no native arguments."""
    found = [Target(job.harness, job.model or None, _command(job) or _usual_command(job.harness), tuple(job.args))]
    for text in job.fallback:
        harness, _, model = text.partition(":")
        if harness == job.harness:
            found.append(replace(found[0], model=model or None))
        else:
            found.append(Target(harness, model or None, _usual_command(harness)))
    return list(dict.fromkeys(found))  # A config file's fallback may be this very target.


def _usual_command(harness: str) -> tuple[str, ...]:
    return harnesses.get(harness).programs[:1]


def _command(job: Job) -> tuple[str, ...]:
    if isinstance(job.executable, str | os.PathLike):
        return (os.fspath(job.executable),)
    return tuple(map(os.fspath, job.executable or ()))


def rule_ids(name: str) -> list[str]:
    rules = harnesses.get(name).rules
    return list(dict.fromkeys(f"{name}/{rule.id}" for ending in ENDINGS for rule in table(rules, ending)))


def checked(job: Job) -> Job:
    """The job with its paths made absolute, so that it means the same when it is resumed from elsewhere."""
    for name in ("args", "fallback"):
        if isinstance(getattr(job, name), str):
            raise UsageError(f"{name} is a string", "give a list of strings")
    job = replace(job, args=tuple(map(os.fspath, job.args)), fallback=tuple(job.fallback))
    _check_types(replace(job, cwd=None, executable=None, access=None, env=job.env and dict(job.env)))
    if any("=" in name or not name or "\0" in name + value for name, value in (job.env or {}).items()):
        raise UsageError("env has a name that is empty or has =, or a NUL character", "give names and values apart")
    everyone = targets(job)
    if not job.prompt.strip():
        raise UsageError("the prompt is empty", "give the task as an argument, or pipe it in and pass -")
    if len(job.prompt) > MAX_PROMPT:
        raise UsageError(f"the prompt is over {MAX_PROMPT >> 20} MiB", "put the data in a file, and name the file")
    cwd = os.path.abspath(job.cwd or ".")
    words = [cwd, job.model or "", job.resume or "", *_command(job), *job.args, *job.fallback]
    if any(re.search("[\ud800-\udfff]", text) for text in (job.prompt, *words)) or "\0" in "".join(words):
        raise UsageError("the prompt, a path or an argument is not valid UTF-8 text", "convert it with iconv")
    if not os.path.isdir(cwd) or not os.access(cwd, os.X_OK):
        raise UsageError(f"cannot work in {cwd}: it is not a directory that can be entered", "check --cwd")
    for arg in job.args:
        if re.search(_DESCRIPTOR, arg):
            raise Unrepeatable(f"{arg} names a file descriptor, which an attempt does not get", "use a real file")
    if job.access not in (None, *get_args(Access)):
        raise unknown("access level", str(job.access), get_args(Access))
    if job.resume is not None and job.resume[:1] in ("", "-"):
        raise UsageError(f"{job.resume!r} is not a session id", "`agentsup show RUN` has the id of an earlier run")
    if not job.access and any(target.harness != job.harness for target in everyone):
        raise UsageError(
            "a fallback to another harness needs --access, since native arguments do not carry over",
            "add --access read, edit or full",
        )
    program, *rest = everyone[0].command
    executable = (os.path.abspath(program) if os.sep in program else program, *rest)
    return replace(job, cwd=cwd, executable=executable)


def _check_types(given: Job | Policy) -> None:
    try:
        msgspec.convert(asdict(given), type(given))
    except msgspec.ValidationError as error:
        raise UsageError(f"a field of the {type(given).__name__} is wrong: {error}", "see its annotation") from None


def check_policy(policy: Policy) -> None:
    _check_types(policy)
    may_be_zero = ("backoff", "wait_for_reset", "linger", "grace")
    for name in (*may_be_zero, "deadline", "startup_timeout", "idle_timeout", "tool_timeout"):
        seconds = getattr(policy, name)
        if seconds is not None and not (0 < seconds <= MAX_SECONDS or (seconds == 0 and name in may_be_zero)):
            least = "0" if name in may_be_zero else "more than 0"
            raise UsageError(f"{name} is {seconds:g} seconds", f"give {least}, and at most a year")
    for name in ("max_attempts", "max_output"):
        if not 1 <= getattr(policy, name) < 2**63:
            raise UsageError(f"{name} is {getattr(policy, name)}", "give 1 or more")
    for rule in policy.disable_rule:
        name = rule.partition("/")[0]
        if name not in harnesses.REGISTRY:
            raise UsageError(f"unknown rule {rule!r}", "`agentsup rules` lists them")
        if rule not in rule_ids(name):
            raise unknown("rule", rule, rule_ids(name))
