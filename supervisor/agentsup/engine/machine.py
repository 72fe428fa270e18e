"""What a harness needs to know of this machine in order to build a command line."""

import glob
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from string import Template
from uuid import uuid4

from msgspec.structs import replace

import agentsup_harnesses as harnesses
from agentsup_harnesses.harness import Access, AttemptRequest

from ..decide.limits import is_capped
from ..events import Launch
from ..history.records import Worktree
from ..job import Target, args_for, asks_for_closing_line, command_for, targets
from ..options import Job, Policy
from ..store.redact import secrets_in

# With one of these, as a git hook has them, git in a worktree would work on the user's own checkout and branch.
_OF_A_REPOSITORY = (
    r"GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|PREFIX|OBJECT_DIRECTORY|IMPLICIT_WORK_TREE|QUARANTINE_PATH)"
)
PYTHON_PATH = Path(__file__).parents[1] / "workspace/python_path"


def environment(job: Job, target: Target | None = None) -> Mapping[str, str]:
    env = os.environ if job.env is None else job.env
    if not target or not target.name:
        return env
    own = own_variables(job, target.name)
    return {name: value for name, value in {**env, **own}.items() if value or name not in own}


def own_variables(job: Job, name: str) -> dict[str, str]:
    """Of a named target. A variable that is not set stays as it is written, for admission to refuse."""
    env = environment(job)
    written = job.targets[name].env or {}
    return {
        key: Template(re.sub(r"^~(?=/|$)", "${HOME}", value)).safe_substitute(env) for key, value in written.items()
    }


def secrets_of(job: Job) -> list[str]:
    environments = [environment(job), *(own_variables(job, name) for name in job.targets)]
    return [secret for env in environments for secret in secrets_in(env)]


def in_worktree(job: Job, worktree: Worktree) -> Job:
    """With nothing in its environment that leads git or Python back to the user's checkout."""
    env = {name: value for name, value in environment(job).items() if not re.fullmatch(_OF_A_REPOSITORY, name)}
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(PYTHON_PATH), env.get("PYTHONPATH")]))
    env |= {"AGENTSUP_CHECKOUT": worktree.checkout, "AGENTSUP_WORKTREE": worktree.path}
    return replace(job, cwd=worktree.cwd, worktree=True, env=env)


def locate(job: Job, target: Target) -> list[str] | None:
    """The target's command with its program's whole path, or None if there is no such program."""
    program, *rest = command_for(job, target)
    found = program if os.sep in program else shutil.which(program, path=environment(job, target).get("PATH"))
    return [os.path.abspath(found), *rest] if found and os.path.lexists(found) else None


def other_directory(job: Job) -> str | None:
    """Where the native arguments make the CLI work, as they give it, if that is not the job's directory."""
    given = (harnesses.get(target.harness).directory(args_for(job, target)) for target in targets(job))
    directory = next(filter(None, given), None)
    if not directory:
        return None
    is_the_same = os.path.realpath(Path(str(job.cwd), directory)) == os.path.realpath(str(job.cwd))
    leaves_the_worktree = job.worktree and os.path.isabs(directory)
    return directory if leaves_the_worktree or not is_the_same else None


def access_for(job: Job, launch: Launch) -> Access | None:
    return "read" if launch.rung == "trial" else job.access


def request(
    job: Job,
    policy: Policy,
    launch: Launch,
    opening: bool,
    handoff: bool = False,
    recalled: tuple[bytes, ...] = (),
    checkout_cwd: str | None = None,
) -> AttemptRequest:
    target = launch.target
    is_trial = launch.rung == "trial"
    has_more_than_the_task = not is_trial and (handoff or asks_for_closing_line(job))
    command = locate(job, target) or []
    asked = AttemptRequest(
        program=os.path.realpath(command[0]) if len(command) == 1 else None,
        model=target.model,
        access=access_for(job, launch),
        trust=job.trust,
        args=args_for(job, target),
        resume=launch.resume,
        new_session=str(uuid4()),
        opening=opening and not is_trial,
        handoff=handoff,
        is_trial=is_trial,
        slash_command=job.prompt if has_more_than_the_task and re.match(r"\s*/[\w:.-]+(\s|$)", job.prompt) else None,
        recalled=recalled,
        safer=launch.safer,
        allow=tuple(job.allow),
        schema=None if is_trial else job.schema,
        keep_mcp=policy.keep_mcp,
        capped=is_capped(policy),
        root=os.geteuid() == 0,
        cwd=str(job.cwd),
        real_cwd=os.path.realpath(str(job.cwd)),
        checkout_cwd=checkout_cwd,
        env=environment(job, target),
    )
    return replace(asked, files=read_files(harnesses.get(target.harness).config_files(asked)))


def read_files(patterns: Sequence[str]) -> dict[str, str]:
    files = {}
    for pattern in patterns:
        for path in filter(os.path.isfile, glob.glob(pattern)):  # Reading a pipe could take for ever.
            with suppress(OSError):
                files[path] = Path(path).read_text(errors="replace")
    return files


def local_zone(env: Mapping[str, str]) -> str | None:
    """The name of the zone in which the CLI prints its times."""
    return env.get("TZ", "").lstrip(":") or os.path.realpath("/etc/localtime").partition("zoneinfo/")[2] or None
