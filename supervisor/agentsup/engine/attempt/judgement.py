"""Puts the verdict on the current attempt on record."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

import trio
from msgspec.structs import replace

from agentsup_harnesses.protocol import Verdict
from agentsup_harnesses.verdict.evidence import Exit

from ...decide import conclusions
from ...decide.table import own_failure
from ...events import AttemptEnded
from ...history.records import OutputEnded, WeakVerdict
from ...result import Failure
from ...store import recordings, sessions
from ...store.home import StoreError
from ..context import Context
from ..machine import access_for
from .session_log import LogFollower
from .watch import Observed

_WITHIN_A_SECOND = timedelta(seconds=1)  # A keeper's note has whole seconds.


async def judge(context: Context, case: recordings.Case, observed: Observed) -> None:
    """On a process that we have watched."""
    case = recordings.with_exit(case, observed.exit, observed.exit.stdout_size)
    verdict = context.history.verdict(case, observed.stderr, case.access, context.policy)
    was_cut_off = verdict.finding is not None and verdict.state in ("not_started", "running")
    own = own_failure("disk_full", case.harness) if observed.disk_full and was_cut_off else None
    context.note(OutputEnded(case.stdout_size or 0, observed.whole))
    await _conclude(context, case, verdict, observed.worked_for, own)


async def adopt(context: Context) -> None:
    """On a process whose supervisor died, if there is one. A turn that had finished needs no new process."""
    running = context.history.running
    if not running:
        return
    folder = context.run.attempt(running.started.number)
    started = running.started
    access = access_for(context.job, started.launch)
    case = replace(recordings.salvage_case(folder, started.harness), access=access, closing_line=started.closing_line)
    if not case.exit_is_known:
        case = replace(case, stopped_by="cancel")
    context.reporter.report(context.history.finish_reading())
    await LogFollower(context, case.ended_at + _WITHIN_A_SECOND if case.ended_at else None).finish()
    case = replace(case, ended_at=case.ended_at or datetime.now(UTC))
    stderr = recordings.read_stderr(folder / recordings.STDERR)
    verdict = context.history.verdict(case, stderr, case.access, context.policy)
    # With no word from the keeper, the power may have failed, and taken the end of the output with it.
    whole = case.stdout_size is not None or verdict.state == "completed"
    context.note(OutputEnded(case.stdout_size or 0, whole))
    await _conclude(context, case, verdict)


async def refuse(context: Context, obstacle: Failure | None) -> None:
    """On an attempt that could not be launched."""
    assert context.history.running
    context.reporter.words = ""
    verdict = Verdict("not_started", None)
    attempt = conclusions.of_attempt(context.history.running, Exit(), verdict, datetime.now(UTC), obstacle)
    await context.record(AttemptEnded(attempt))


async def _conclude(
    context: Context, case: recordings.Case, verdict: Verdict, worked_for: float = 0, own: Failure | None = None
) -> None:
    running = context.history.running
    assert running and case.ended_at
    with suppress(OSError):
        recordings.write_case(context.run.attempt(running.started.number), case)
    if running.started.rung != "trial":
        context.reporter.words = "" if own else verdict.words
    if verdict.weak:
        context.note(WeakVerdict())
    await _link_to_worktree(context, case.harness, running.protocol.session_id)
    attempt = conclusions.of_attempt(running, case, verdict, case.ended_at, own)
    await context.record(AttemptEnded(attempt, worked_for, None if own else verdict.remedy))


async def _link_to_worktree(context: Context, harness: str, session: str | None) -> None:
    files = context.history.files
    if files.worktree and session:
        link = (context.run.home, harness, session, files.worktree, files.setup)
        with suppress(StoreError):
            await trio.to_thread.run_sync(sessions.remember, *link)
