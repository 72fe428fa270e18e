"""Verifies the work of a finished turn: the answer's shape, the user's commands, and the protected paths.

What passes is one tree. A command that edits the work, as a formatter does, leaves a tree that the commands before it
have not seen, so then they all run once more. If the work has changed the commands' own files, they must then pass with
those as they were, too.
"""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import trio
from msgspec.structs import replace

from agentsup_harnesses import closing
from agentsup_harnesses.calls import clip

from ...events import CheckEnded, CheckStarted
from ...history.records import Checked, Snapshot, Snapshotted
from ...job import guards_the_checks
from ...process import commands
from ...result import CheckKind, CheckResult
from ...workspace import WorkspaceError, changes, check_files, merges, snapshots
from ..context import Context
from ..machine import environment
from . import confined, restoring, schemas, setup
from .files import bring_back_strays, prepare, snapshot
from .fresh_clone import as_in_a_fresh_clone, with_originals
from .worktree import check_cancelled, in_thread, snapshots_of_work

_MAX_NAMED = 200


async def check(context: Context) -> None:
    """Every check runs, so that one repair can mend them all."""
    job = context.job
    files = context.history.files
    await restoring.on_request(context)
    if not await _set_up_for_the_work(context):
        return
    at_start = snapshots_of_work(context)[1] if files.worktree else files.now
    data = await _check_schema(context) if job.schema is not None else None
    passed, left_out = await _check_commands(context)
    judged = files.now
    if passed and at_start and judged and judged.work != at_start.work:
        if not await _set_up_for_the_work(context):
            return
        judged = files.now
        passed, left_out = await _check_commands(context)
    to_restore = await _check_with_originals(context) if passed and guards_the_checks(job) else []
    if passed and files.worktree and judged and files.now and files.now.work != judged.work:
        await _hold_the_work_at(context, replace(files.now, work=judged.work))  # No check has seen the later edits.
    if context.time_left <= 0:  # The deadline has cut it short, which says nothing of the work.
        return
    if files.worktree:
        snapshots_of_work(context)
    if job.protect:
        to_restore += await _check_protected(context, at_start)
    if files.worktree and files.worktree.conflicts:
        await _check_for_markers(context, files.worktree.conflicts)
    patch = await restoring.patch_of(context, to_restore)
    context.note(Checked(data, files.latest.work if files.latest else None, left_out, patch))


async def _set_up_for_the_work(context: Context) -> bool:
    """Returns whether there is time left."""
    with restoring.hindered_by_errors(context):
        if context.job.verify and context.time_left > 0 and await setup.give_up_stale_files(context):
            await prepare(context, with_strays=False)
    return context.time_left > 0


async def _check_commands(context: Context) -> tuple[bool, tuple[str, ...]]:
    """Whether all have passed, and the agent's files that they ran without."""
    if not context.job.verify:
        return True, ()
    if failed := context.history.files.failed_setup:
        begun = await _begin(context, "command", failed.command)
        await context.record(CheckEnded(replace(failed, attempt=begun.attempt)))
        await snapshot(context)
        await bring_back_strays(context)
        return False, ()
    passed = []
    async with as_in_a_fresh_clone(context) as left_out:
        for number, command in enumerate(context.job.verify, 1):
            passed.append(context.time_left > 0 and await _check_command(context, command, str(number)))
    await snapshot(context)
    return all(passed), left_out


async def _check_with_originals(context: Context) -> list[str]:
    """Returns the commands' own files that the work has changed, if they fail with those as they were."""
    now, originals = await restoring.originals(context)
    if not originals.changed:
        return []
    paths = changes.from_job(originals.changed, now)[:_MAX_NAMED]
    passed = []
    log = _unused_log(context, "setup-original")
    async with with_originals(context, originals.entries, log) as (place, failed_setup):
        if failed_setup:
            begun = await _begin(context, "original", str(context.history.files.setup))
            passed.append(await _end(context, begun, failed_setup, log, paths))
        for number, command in enumerate(() if failed_setup else context.job.verify, 1):
            name = f"{number}-original"
            passed.append(context.time_left > 0 and await _check_command(context, command, name, paths, place))
    await snapshot(context)
    return [] if all(passed) else originals.changed


async def _hold_the_work_at(context: Context, held: Snapshot) -> None:
    try:
        listed = await in_thread(lambda: changes.record(held, context.run.path, check_cancelled))
    except WorkspaceError as error:
        raise context.halt("commit", error.with_hint()) from None
    context.note(Snapshotted(held, listed))


async def _begin(context: Context, kind: CheckKind, command: str) -> CheckResult:
    await trio.lowlevel.checkpoint()
    await context.record(CheckStarted(kind, command))
    return CheckResult(attempt=len(context.history.attempts), kind=kind, command=command, passed=False)


async def _check_schema(context: Context) -> Any:
    """Returns the answer's data, if it fits."""
    result = await _begin(context, "schema", "--schema")
    answer, _ = closing.split(context.history.text)  # An earlier prompt of the session may have asked for that line.
    text = await trio.to_thread.run_sync(schemas.without_fence, answer)
    command = context.command(schemas.validator_command(str(context.job.cwd)), context.policy.verify_timeout)
    command = replace(command, env={**os.environ, **environment(context.given)})  # The redactor needs the job's.
    question = msgspec.json.encode([text, context.job.schema])
    finished = await context.execute(command, _unused_log(context, "schema"), question)
    if finished.exit.succeeded:
        data = await trio.to_thread.run_sync(msgspec.json.decode, text)
        try:
            await trio.to_thread.run_sync(context.convert or bool, data)
        except msgspec.ValidationError as error:
            await context.record(CheckEnded(replace(result, output=clip(context.redact(str(error))))))
            return None
        await context.record(CheckEnded(replace(result, passed=True)))
        return data
    if finished.exit.exit_code != schemas.MISFIT and not finished.exit.stopped_by:
        raise context.halt("check_hindered", f"the validator {finished.how}: {finished.output[-300:].strip()}")
    problem = finished.output if finished.exit.exit_code == schemas.MISFIT else f"The validator {finished.how}."
    await context.record(CheckEnded(replace(result, timed_out=finished.exit.stopped_by == "deadline", output=problem)))
    return None


async def _check_command(
    context: Context, text: str, name: str, as_they_were: tuple[str, ...] = (), place: Context | None = None
) -> bool:
    result = await _begin(context, "original" if as_they_were else "command", text)

    async def run() -> tuple[commands.Finished, Path]:
        log = _unused_log(context, name)
        return await confined.run(place or context, text, context.policy.verify_timeout, log), log

    finished, log = await run()
    if finished.exit.interrupted:  # That says nothing of the work. Only once, since the check itself may be the cause.
        context.warn("A check was interrupted from outside, and is run again.")
        finished, log = await run()
    return await _end(context, result, finished, log, as_they_were)


async def _end(
    context: Context, result: CheckResult, finished: commands.Finished, log: Path, as_they_were: tuple[str, ...]
) -> bool:
    exit = finished.exit
    if not exit.succeeded:
        confined.halt_if_the_disk_is_full(context, finished.output)
    had_nothing_to_bend = bool(as_they_were) and check_files.found_no_test(
        result.command, exit.exit_code, finished.output
    )
    result = replace(
        result,
        passed=exit.succeeded or had_nothing_to_bend,
        exit_code=None if exit.stopped_by or exit.interrupted else exit.exit_code,
        timed_out=exit.stopped_by == "deadline",
        output=clip(finished.output),
        output_file=str(log),
        paths=as_they_were,
    )
    await context.record(CheckEnded(result))
    return result.passed


def _unused_log(context: Context, name: str) -> Path:
    """A resumed run checks the same attempt again."""
    folder = context.run.attempt(len(context.history.attempts))
    path = folder / f"check-{name}.txt"
    again = 1
    while path.exists():
        again += 1
        path = folder / f"check-{name}.{again}.txt"
    return path


async def _check_protected(context: Context, at_start: Snapshot | None) -> list[str]:
    """In the work as the agent left it, and as the commands did. Returns the paths that have changed."""
    first, now = snapshots_of_work(context, "check_hindered")
    result = await _begin(context, "protect", " ".join(["--protect", *context.job.protect]))
    changed: set[str] = set()
    with restoring.hindered_by_errors(context):
        if not at_start:
            raise WorkspaceError("there is no snapshot of the files as the agent left them")
        for each in {at_start, now}:
            changed |= await in_thread(partial(changes.protected, first, each, context.run.path, check_cancelled))
    paths = changes.from_job(changed, now)
    await context.record(
        CheckEnded(replace(result, passed=not changed, output=clip("\n".join(paths)), paths=paths[:_MAX_NAMED]))
    )
    return sorted(changed)


async def _check_for_markers(context: Context, conflicts: Sequence[str]) -> None:
    """Git would commit them, and no test may read the file that has them."""
    _, now = snapshots_of_work(context, "check_hindered")
    result = await _begin(context, "conflict", "no conflict markers are left")

    def find() -> list[str]:
        with snapshots.reading("look for conflict markers", now, context.run.path, check_cancelled) as git:
            return merges.with_markers(git, now.work, conflicts)

    with restoring.hindered_by_errors(context):
        paths = changes.from_job(await in_thread(find), now)
    await context.record(CheckEnded(replace(result, passed=not paths, output=clip("\n".join(paths)))))
