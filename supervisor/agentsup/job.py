"""What a job comes to: the targets that it may go to, and how each is started."""

import os
from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

import agentsup_harnesses as harnesses

from .options import Job, NamedTarget


class Target(Struct, frozen=True):
    """Whom an attempt goes to. A launch, a cooldown and a fallback all name one."""

    harness: str
    model: str | None = None
    name: str | None = None  # In the job's `targets`.

    @property
    def called(self) -> str:
        """As a job or a fallback has it."""
        return self.name or self.harness

    def __str__(self) -> str:
        return f"{self.called}:{self.model}" if self.model else self.called

    def shares_login_with(self, other: "Target") -> bool:
        return self.called == other.called


def targets(job: Job) -> list[Target]:
    """The job's own target, then its fallbacks."""
    found = [target_called(job, job.harness, job.model)]
    found += [target_called(job, *fallback.partition(":")[::2]) for fallback in job.fallback]
    return list(dict.fromkeys(found))  # A config file's fallback may be this very target.


def target_called(job: Job, name: str, model: str | None = None) -> Target:
    named = job.targets.get(name)
    return Target(named.harness, model or named.model, name) if named else Target(name, model or None)


def harness_of(job: Job) -> str:
    return target_called(job, job.harness).harness


def command_for(job: Job, target: Target) -> tuple[str, ...]:
    """The words that start its CLI. The job's executable is for its own harness alone."""
    own = job.executable if target.called == job.harness else None
    executable = own or (job.targets[target.name].executable if target.name else None)
    if not executable:
        return harnesses.get(target.harness).programs[:1]
    if isinstance(executable, str | os.PathLike):
        return (os.fspath(executable),)
    return tuple(map(os.fspath, executable))


def args_for(job: Job, target: Target) -> tuple[str, ...]:
    """The job's native arguments mean nothing to another harness."""
    its_own = job.targets[target.name].args if target.name else ()
    return (*its_own, *(job.args if target.called == job.harness else ()))


def as_stored(job: Job) -> Job:
    """With no environment, and with only the named targets that it uses."""
    used = {target.name: job.targets[target.name] for target in targets(job) if target.name}
    stored = {name: named if named.env == {} else replace(named, env=None) for name, named in used.items()}
    return replace(job, env=None, targets=stored)


def with_targets(job: Job, defined: Mapping[str, NamedTarget]) -> Job:
    """A stored job's targets get their `env` from those that are defined here. It may use the others too."""
    known = {
        name: replace(named, env=defined[name].env)
        if name in defined and defined[name].harness == named.harness
        else named
        for name, named in job.targets.items()
    }
    return replace(job, targets={**defined, **known})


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
    """With a schema the answer is JSON alone, so it has no closing line."""
    return job.closing_line and job.schema is None


def is_confined(job: Job) -> bool:
    return job.sandbox and job.access != "full"


def guards_the_checks(job: Job) -> bool:
    """Whether the checks must also pass with their own files as they were."""
    return bool(job.verify) and job.access != "read" and "." not in job.unprotect
