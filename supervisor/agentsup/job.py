"""What to do (`Job`), and how hard to try (`Policy`)."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct
from msgspec.structs import replace

import agentsup_harnesses as harnesses
from agentsup_harnesses.harness import Access

if TYPE_CHECKING:
    StrPath = str | os.PathLike[str]
else:
    StrPath = str  # Paths are made strings by `checked`, before they are stored.

MAX_PROMPT = 8 * 2**20
MAX_SECONDS = 366 * 86400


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
    `schema` is a JSON Schema, or a type that msgspec can describe.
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
    changes: bool = True
    worktree: bool = False
    setup: str | None = None
    verify: Sequence[str] = ()
    protect: Sequence[str] = ()
    schema: Any = None
    allow: Sequence[str] = ()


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
    retry_unknown: bool = False
    max_repeats: int = 15
    settle: float = 30.0
    verify_rounds: int = 3
    verify_timeout: float = 900.0
    max_cost: float | None = None
    max_tokens: int | None = None
    prices: Mapping[str, Mapping[str, float]] = {}


def has_checks(job: Job) -> bool:
    return bool(job.verify or job.protect) or job.schema is not None


def targets(job: Job) -> list[Target]:
    """The job's own target, then its fallbacks. Another harness gets no executable and no native arguments."""
    found = [Target(job.harness, job.model or None, command_of(job) or _usual_command(job.harness), tuple(job.args))]
    for text in job.fallback:
        harness, _, model = text.partition(":")
        if harness == job.harness:
            found.append(replace(found[0], model=model or None))
        else:
            found.append(Target(harness, model or None, _usual_command(harness)))
    return list(dict.fromkeys(found))  # A config file's fallback may be this very target.


def _usual_command(harness: str) -> tuple[str, ...]:
    return harnesses.get(harness).programs[:1]


def command_of(job: Job) -> tuple[str, ...]:
    if isinstance(job.executable, str | os.PathLike):
        return (os.fspath(job.executable),)
    return tuple(map(os.fspath, job.executable or ()))
