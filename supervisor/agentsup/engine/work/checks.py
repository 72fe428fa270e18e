"""Verifies the work of a finished turn: the answer's shape, the user's commands, and the protected paths."""

import os
from pathlib import Path
from typing import Any

import msgspec
import trio
from msgspec.structs import replace

from agentsup_harnesses.calls import clip

from ...events import CheckEnded, CheckStarted
from ...history.records import Checked, Snapshot
from ...process import commands
from ...result import CheckKind, CheckResult
from ...workspace import WorkspaceError
from ..context import Context
from . import schemas
from .files import added, protected, snapshot


async def check(context: Context) -> None:
    """Every check runs, so that one repair can mend them all."""
    job = context.job
    at_start = context.history.files.now
    data = await _check_schema(context) if job.schema is not None else None
    for number, command in enumerate(job.verify, 1):
        if context.time_left > 0:
            await _check_command(context, command, number)
    if context.time_left <= 0:  # The deadline has cut it short, which says nothing of the work.
        return
    await snapshot(context)
    made = await _check_protected(context, at_start) if job.protect else ()
    context.note(Checked(data, made))


async def _begin(context: Context, kind: CheckKind, command: str) -> CheckResult:
    await trio.lowlevel.checkpoint()
    await context.record(CheckStarted(kind, command))
    return CheckResult(attempt=len(context.history.attempts), kind=kind, command=command, passed=False)


async def _check_schema(context: Context) -> Any:
    """Returns the answer's data, if it fits."""
    result = await _begin(context, "schema", "--schema")
    text = await trio.to_thread.run_sync(schemas.without_fence, context.history.text)
    command = context.command(schemas.validator_command(str(context.job.cwd)), context.policy.verify_timeout)
    command = replace(command, env={**os.environ, **command.env})  # Python may need ours, and the redactor the job's.
    question = msgspec.json.encode([text, context.job.schema])
    finished = await context.execute(command, _unused_log(context, "schema"), question)
    if finished.exit.succeeded:
        data = await trio.to_thread.run_sync(msgspec.json.decode, text)
        await context.record(CheckEnded(replace(result, passed=True)))
        return data
    problem = finished.output if finished.exit.exit_code == schemas.MISFIT else f"The validator {finished.how}."
    await context.record(CheckEnded(replace(result, timed_out=finished.exit.stopped_by == "deadline", output=problem)))
    return None


async def _check_command(context: Context, text: str, number: int) -> None:
    result = await _begin(context, "command", text)

    async def run() -> tuple[commands.Finished, Path]:
        log = _unused_log(context, str(number))
        return await context.execute(context.command(commands.shell(text), context.policy.verify_timeout), log), log

    finished, log = await run()
    if finished.exit.interrupted:  # That says nothing of the work. Only once, since the check itself may be the cause.
        context.warn("A check was interrupted from outside, and is run again.")
        finished, log = await run()
    exit = finished.exit
    result = replace(
        result,
        passed=exit.succeeded,
        exit_code=None if exit.stopped_by or exit.interrupted else exit.exit_code,
        timed_out=exit.stopped_by == "deadline",
        output=clip(finished.output),
        output_file=str(log),
    )
    await context.record(CheckEnded(result))


def _unused_log(context: Context, name: str) -> Path:
    """A resumed run checks the same attempt again."""
    folder = context.run.attempt(len(context.history.attempts))
    path = folder / f"check-{name}.txt"
    again = 1
    while path.exists():
        again += 1
        path = folder / f"check-{name}.{again}.txt"
    return path


async def _check_protected(context: Context, at_start: Snapshot | None) -> tuple[str, ...]:
    """Returns the protected paths that the commands added, such as caches. They are not held against the agent."""
    files = context.history.files
    now = files.now
    result = await _begin(context, "protect", " ".join(["--protect", *context.job.protect]))
    try:
        if not at_start or not now:
            raise WorkspaceError("there is no snapshot of the files, so it cannot be told whether they changed")
        by_agent = await protected(context, at_start)
        if files.before_checks and files.before_checks.differs_from(at_start):  # A check was interrupted.
            by_agent &= await protected(context, files.before_checks)
        at_end = await protected(context, now)
    except WorkspaceError as error:
        await context.record(CheckEnded(replace(result, output=str(error))))
        return ()
    made = (at_end - by_agent) & added(context)
    changed = sorted((by_agent | at_end) - made - files.made_by_checks)
    await context.record(CheckEnded(replace(result, passed=not changed, output=clip("\n".join(changed)))))
    return tuple(sorted(made))
