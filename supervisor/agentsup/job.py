"""What a job comes to: the targets that it may go to, and how each is started."""

import os

from msgspec import Struct

import agentsup_harnesses as harnesses

from .options import Job


class Target(Struct, frozen=True):
    """Whom an attempt goes to. A launch, a cooldown and a fallback all name one."""

    harness: str
    model: str | None = None

    def __str__(self) -> str:
        return f"{self.harness}:{self.model}" if self.model else self.harness

    def shares_login_with(self, other: "Target") -> bool:
        return self.harness == other.harness


def targets(job: Job) -> list[Target]:
    """The job's own target, then its fallbacks."""
    found = [Target(job.harness, job.model or None)]
    for fallback in job.fallback:
        harness, _, model = fallback.partition(":")
        found.append(Target(harness, model or None))
    return list(dict.fromkeys(found))  # A config file's fallback may be this very target.


def command_for(job: Job, target: Target) -> tuple[str, ...]:
    """The words that start its CLI. The job's executable is for its own harness alone."""
    if target.harness != job.harness or not job.executable:
        return harnesses.get(target.harness).programs[:1]
    if isinstance(job.executable, str | os.PathLike):
        return (os.fspath(job.executable),)
    return tuple(map(os.fspath, job.executable))


def args_for(job: Job, target: Target) -> tuple[str, ...]:
    """Native arguments mean nothing to another harness."""
    return tuple(job.args) if target.harness == job.harness else ()


def has_checks(job: Job) -> bool:
    return bool(job.verify or job.protect) or job.schema is not None


def new_checks(job: Job, earlier: Job) -> list[str]:
    """The options with which it asks for a check that the earlier one lacks."""
    has_more = {
        "verify": set(job.verify) - set(earlier.verify),
        "protect": set(job.protect) - set(earlier.protect),
        "schema": job.schema not in (None, earlier.schema),
    }
    return [name for name in has_more if has_more[name]]


def asks_for_closing_line(job: Job) -> bool:
    """Under a schema, the answer is the closing."""
    return job.closing_line and job.schema is None


def is_confined(job: Job) -> bool:
    return job.sandbox and job.access != "full"


def guards_the_checks(job: Job) -> bool:
    """Whether the checks must also pass with their own files as they were."""
    return bool(job.verify) and job.access != "read" and "." not in job.unprotect
