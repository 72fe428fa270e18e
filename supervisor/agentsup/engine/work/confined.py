"""Runs a check or a setup on an agent's work, and tells the failures that no repair could mend."""

import os
import re
import shlex
import shutil
from contextlib import suppress
from pathlib import Path

import trio
from msgspec.structs import replace

from ...job import is_confined
from ...process import commands
from ...process.sandbox import Sandbox, is_below, nearest_existing
from ...workspace import WorkspaceError, storable
from .. import confinement, keys
from ..context import Context
from ..machine import environment

_CANNOT_CONFINE = "agentsup: cannot confine"  # As `landlock.py` says it.
_FULL = 2**16
_NEARLY_FULL = 2**28  # A command that has failed for lack of room may have cleared up since.


async def run(context: Context, text: str, time_limit: float, log: Path) -> commands.Finished:
    """Runs a command of the user's on the agent's work. It raises `Halt` if the sandbox is why that fails."""
    job = context.job
    worktree = context.history.files.worktree
    env = await trio.to_thread.run_sync(keys.environment_of_checks, job)
    if not is_confined(job):
        return await context.execute(replace(context.command(commands.shell(text), time_limit), env=env), log)
    try:
        sandbox = await trio.to_thread.run_sync(confinement.for_checks, job, context.run.home, worktree, [text])
    except WorkspaceError as error:
        raise context.halt("check_hindered", error.with_hint()) from None
    command = replace(context.command(sandbox.around(commands.shell(text)), time_limit), env=env)
    finished = await context.execute(command, log)
    if finished.exit.succeeded:
        return finished
    if finished.output.startswith(_CANNOT_CONFINE):
        raise context.halt("check_hindered", f"{finished.output.strip()}; --no-sandbox runs it with your own rights")
    path = await trio.to_thread.run_sync(sandbox.denied_in, finished.output, command.cwd)
    path = path or await trio.to_thread.run_sync(_hidden_package_in, finished.output, command.cwd, sandbox)
    if path and worktree and sandbox.hides(path) and is_below(path, [worktree.checkout]):
        raise context.halt("checkout", f"it tried to use {storable(path)}, which is not the agent's work; see {log}")
    if path:
        flag = shlex.join(["--writable", nearest_existing(path)])
        raise context.halt(
            "sandbox", storable(f"it was denied {path}; `{flag}` or --no-sandbox would allow that; see {log}")
        )
    return finished


def _hidden_package_in(output: str, cwd: str, sandbox: Sandbox) -> str | None:
    """Node takes a package that it may not read for one that is missing."""
    names = re.findall(r"""Cannot find (?:module|package) '((?:@[\w.-]+/)?[\w.-]+)""", output)
    places = [folder / "node_modules" / name for name in names for folder in (Path(cwd), *Path(cwd).parents)]
    return next((path for path in map(os.path.realpath, places) if os.path.exists(path) and sandbox.hides(path)), None)


def halt_if_the_disk_is_full(context: Context, output: str) -> None:
    least = _NEARLY_FULL if "No space left on device" in output or "ENOSPC" in output else _FULL
    for folder in (str(context.job.cwd), context.run.path, environment(context.job).get("TMPDIR") or "/tmp"):
        with suppress(OSError):
            if shutil.disk_usage(folder).free < least:
                raise context.halt("check_hindered", storable(f"a check has failed, and the disk of {folder} is full"))
