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
from ...process import commands, poller, spool, tree
from ...result import CheckKind, CheckResult
from ...store import recordings
from ...store.home import writing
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
    result = await _begin(context, "schema", "--schema")
    exit, printed = await _validate(context)
    if exit.succeeded:
        data = await trio.to_thread.run_sync(msgspec.json.decode, printed)
        await context.record(CheckEnded(replace(result, passed=True)))
        return data
    if exit.exit_code == schemas.MISFIT:
        problem = await trio.to_thread.run_sync(context.redact, printed.decode())
    else:
        problem = f"The validator {commands.describe(exit)}."
    await context.record(CheckEnded(replace(result, timed_out=exit.stopped_by == "deadline", output=problem)))
    return None


async def _validate(context: Context) -> tuple[tree.ExitReport, bytes]:
    from tempfile import TemporaryFile

    orders = context.orders(schemas.validator_command(str(context.job.cwd)), context.policy.verify_timeout)
    orders = replace(orders, env={**os.environ, **orders.env})  # Python may need ours, and the redactor the job's.
    folder = context.run.path
    with writing(folder), TemporaryFile(dir=folder) as question, TemporaryFile(dir=folder) as output:
        question.write(msgspec.json.encode([context.history.text, context.job.schema]))
        question.seek(0)
        with open(os.devnull, "w") as nowhere:
            exit = await commands.run(orders, [question.fileno(), output.fileno(), nowhere.fileno()])
        output.seek(0)
        return exit, output.read()


async def _check_command(context: Context, command: str, number: int) -> None:
    result = await _begin(context, "command", command)
    folder = context.run.make_folder(context.run.attempt(result.attempt))
    path = _unused(folder, number)
    exit, text = await _run(context, command, path)
    if exit.interrupted:  # That says nothing of the work. Only once, since the check itself may be the cause.
        context.warn("A check was interrupted from outside, and is run again.")
        path = _unused(folder, number)
        exit, text = await _run(context, command, path)
    result = replace(
        result,
        passed=exit.succeeded,
        exit_code=None if exit.stopped_by or exit.interrupted else exit.exit_code,
        timed_out=exit.stopped_by == "deadline",
        output=clip(await trio.to_thread.run_sync(context.redact, text)),
        output_file=str(path),
    )
    await context.record(CheckEnded(result))


async def _run(context: Context, command: str, path: Path) -> tuple[tree.ExitReport, str]:
    # Both streams go through the keeper's pipe, so that they keep their order.
    orders = context.orders(commands.shell(f"exec >&2\n{command}"), context.policy.verify_timeout)
    with writing(path.parent), open(os.devnull) as nothing, spool.create(path) as output:
        stdio = [nothing.fileno(), output.fileno(), output.fileno()]
        async with tree.spawn(replace(orders, grace=context.policy.grace), stdio) as child:
            exit = await _until_it_ends(child, orders.time_limit, output.fileno(), context.policy.max_output)
        return exit, recordings.ends_of(output)


async def _until_it_ends(child: tree.Tree, seconds: float, output: int, max_output: int) -> tree.ExitReport:
    def stop_a_flood() -> None:
        if poller.size(output) > max_output:
            child.stop("output_cap")

    with trio.move_on_after(max(seconds, 0)), poller.watching(stop_a_flood, (output, 0)):
        await child.exited()
    child.stop("deadline")
    return await child.wait()


def _unused(folder: Path, number: int) -> Path:
    """A resumed run checks the same attempt again."""
    path = folder / f"check-{number}.txt"
    again = 1
    while path.exists():
        again += 1
        path = folder / f"check-{number}.{again}.txt"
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
