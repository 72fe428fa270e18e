"""A whole run: ask what comes next, do it, record it, and ask again.

The journal is written before each step and after it, so a run that is killed anywhere can be taken up by reading it.
Cooldowns are shared with other runs, so the question is asked under their lock.
"""

import math
import random
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, closing, nullcontext
from datetime import UTC, datetime, timedelta
from functools import partial

import trio
from msgspec.structs import replace

from agentsup_harnesses.errors import Error

from ..decide import conclusions
from ..decide.next_step import next_step, situation_of
from ..events import Earlier, Launch, Ledger, RunEnded, RunStarted, Waiting
from ..history.records import Check, Commit, Conditions, Decided, Finish, Listen, RollBack, Step, Wait
from ..history.run import History
from ..history.usage import prices_of
from ..job import Target, as_stored, new_checks
from ..options import Job, Policy
from ..process import poller
from ..result import Failure, Result
from ..store import cooldowns, fingerprints, journal
from ..store.follow import Follower
from ..store.home import Claims, StoreError
from ..store.runs import OwnedRun
from . import pruning
from .attempt.judgement import adopt
from .attempt.launch import attempt
from .context import Client, Context, Halt
from .delivery import Consumer, Delivery, Progress, Reporter, sole_error
from .keys import account_of
from .machine import locate, secrets_of
from .work import files
from .work.files import roll_back
from .work.worktree import commit


async def _loop(context: Context) -> Finish:
    await files.recover(context)
    is_prepared = context.history.files.worktree is not None
    if is_prepared:  # First, since what comes next depends on what is left of it.
        await files.prepare(context)
    while True:
        await files.snapshot(context)
        step = await decide(context)
        if not is_prepared and not isinstance(step, Wait | Finish):
            await files.prepare(context)
            is_prepared = True
        match step:
            case Launch():
                await attempt(context, step)
            case Wait(then=launch):
                await _wait(context, launch)
            case RollBack():
                await roll_back(context)
            case Check():
                from .work.checks import check  # Most runs have none, and need not wait for its imports.

                await check(context)
            case Commit():
                await commit(context)
            case Listen():
                await _listen(context)
            case Finish():
                return step


async def _wait(context: Context, launch: Launch) -> None:
    waiting = Waiting(launch.delay, datetime.now(UTC) + timedelta(seconds=launch.delay), launch.reason)
    await context.record(waiting)
    sleep = context.client.back_off if context.client else trio.sleep
    async with context.until_reset(waiting) if launch.awaits_reset else nullcontext():
        await sleep(launch.delay)


async def _listen(context: Context) -> None:
    assert context.client
    warning = await context.client.listen()
    if warning:
        context.warn(warning)


async def supervise(
    run: OwnedRun,
    job: Job,
    policy: Policy,
    *,
    label: str | None = None,
    inherited: Ledger | None = None,
    follows: Earlier | None = None,
    barred: Callable[[Target], Failure | None] = lambda target: None,
    stop: trio.Event | None = None,
    consume: Consumer | None = None,
    on_progress: Callable[[Progress], None] | None = None,
    client: Client | None = None,
    in_place: bool = False,
    neighbours: Sequence[str] = (),
    convert: Callable[[object], object] | None = None,
    total_reached: Callable[[], str | None] | None = None,
    until_reset: Callable[[Waiting], AbstractAsyncContextManager[None]] = lambda waiting: nullcontext(),
) -> Result:
    """Takes a run that is new, or was cut short, to its end. The job must have been admitted.

    `label` names a worktree's branch. `inherited` is what the job did in a run that is not here, and `follows` makes a
    new run a follow-up. `stop` cancels the run, which then still has a result. `consume` gets every event from the
    run's very start, and may be slow. `on_progress` is called at once, and must not block. With a `client`, the run is
    a two-way session. `in_place` keeps a follow-up from its earlier run's files. `convert` must accept the data.

    The rest is for a batch. `barred` says why it knows a target to be unusable, `neighbours` are its harnesses,
    `total_reached` says why it may spend no more, and `until_reset` is entered while the run waits for a limit.
    """
    history = History(None if policy.max_cost is None and not total_reached else prices_of(policy.prices))
    delivery = Delivery(run, consume)
    context = Context(
        run=run,
        given=job,
        policy=policy,
        label=label,
        barred=barred,
        deadline=trio.current_time() + (policy.deadline or math.inf),
        sessions=Claims(run.home),
        history=history,
        reporter=Reporter(history, delivery.offer, on_progress),
        client=client,
        in_place=in_place,
        convert=convert,
        total_reached=total_reached,
        until_reset=until_reset,
    )
    with sole_error():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(delivery.deliver)
            with closing(delivery), closing(context.sessions):
                await _catch_up(context)
                has_succeeded = history.result and history.result.status == "succeeded"
                if has_succeeded and not new_checks(job, history.start.job):
                    context.reporter.report_progress()
                else:
                    await _go_on(context, inherited, follows, neighbours, trio.Event() if stop is None else stop)
    assert history.result
    return history.result


async def _catch_up(context: Context) -> None:
    """Takes in what earlier owners did."""
    run = context.run
    if run.begun() and not run.result():  # Its CLI may still be at work, and add to what we are about to read.
        await trio.to_thread.run_sync(run.end_leftovers)
    with Follower(run) as follower:
        for events in follower.events(context.history):
            context.reporter.repeat(events)
            await trio.lowlevel.checkpoint()


async def _go_on(
    context: Context, inherited: Ledger | None, follows: Earlier | None, neighbours: Sequence[str], stop: trio.Event
) -> None:
    """From a start to an end in the journal, whatever happens in between."""
    start = RunStarted(
        version=journal.VERSION,
        run_id=context.run.id,
        at=datetime.now(UTC),
        job=as_stored(context.given),
        policy=context.policy,
        inherited=None if context.history.attempts else inherited,
        follows=context.history.start.follows if context.history.targets else follows,
        two_way=context.client is not None,
        shares_a_total=context.total_reached is not None,
        neighbours=tuple(neighbours or (context.history.start.neighbours if context.history.targets else ())),
    )
    await trio.to_thread.run_sync(fingerprints.keep, context.run.path, secrets_of(context.given))
    await context.record(start)
    finish = None
    try:
        await adopt(context)
        if start.follows and not context.in_place and not context.history.attempts:
            from .work.takeover import take_over

            await take_over(context, start.follows)
        with sole_error():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(_cancel_when_asked, context.run, stop, nursery.cancel_scope)
                nursery.start_soon(pruning.in_background, context.run.home)
                finish = await _loop(context)
                nursery.cancel_scope.cancel()
    except Halt as halt:
        finish = halt.finish
    except StoreError as error:
        finish = Finish(str(error))
        if not context.history.attempts:
            raise
    except Exception as error:
        if not isinstance(error, Error):  # The run must not read as if someone had cancelled it.
            finish = Finish(f"agentsup itself has failed ({type(error).__name__})")
        raise
    finally:
        if context.client:
            await context.client.hang_up()
        await files.conclude(context)
        await context.record(RunEnded(conclusions.of_run(context.history, finish)))


async def _cancel_when_asked(run: OwnedRun, stop: trio.Event, scope: trio.CancelScope) -> None:
    """By the caller, or by `agentsup stop`."""
    with poller.watching(scope.cancel, (run.lock, run.lock_size)):
        await stop.wait()
    scope.cancel()


async def decide(context: Context) -> Step:
    context.note_total()
    session = context.client.session_state() if context.client else None
    time_left = None if math.isinf(context.time_left) else context.time_left
    known = Conditions(now=datetime.now(UTC), time_left=time_left, session=session)
    decided, problem = await trio.to_thread.run_sync(_decide, context, known)
    if problem:
        context.warn(problem)
    context.note(decided)
    return decided.step


def _decide(context: Context, known: Conditions) -> tuple[Decided, str | None]:
    history = context.history
    decided = None
    try:
        with cooldowns.edit(context.run.home, known.now) as table:
            conditions = _conditions_now(context, table, known)
            decided = Decided(conditions, next_step(history, context.policy, conditions))
            _update(table, context, decided)
    except StoreError as error:
        conditions = _conditions_now(context, cooldowns.Cooldowns(), known)
        decided = decided or Decided(conditions, next_step(history, context.policy, conditions))
        return decided, f"The cooldowns could not be kept: {error}."
    return decided, table.problem


def _conditions_now(context: Context, table: cooldowns.Cooldowns, known: Conditions) -> Conditions:
    """`known` has what only the event loop may ask."""
    now = datetime.now(UTC)
    targets = context.history.targets
    cooling = []
    for target in targets:
        reason = context.barred(target)
        if not reason and not context.policy.ignore_cooldown:
            reason = table.holds_back(target, partial(account_of, context.job), now)
        if reason:
            cooling.append((target, reason))
    return replace(
        known,
        now=now,
        time_left=None if known.time_left is None else known.time_left - (now - known.now).total_seconds(),
        cooling=tuple(cooling),
        missing=tuple(target for target in targets if not locate(context.job, target)),
        jitter=random.SystemRandom().random(),
    )


def _update(table: cooldowns.Cooldowns, context: Context, decided: Decided) -> None:
    history = context.history
    now = decided.conditions.now
    account = partial(account_of, context.job)
    if isinstance(decided.step, Launch):
        table.launching(decided.step.target, account, now)
    if not history.attempts or history.previous_step:  # There is nothing new to learn from.
        return
    last = history.attempts[-1].attempt
    target = history.attempts[-1].launch.target
    until = situation_of(history, context.policy, decided.conditions).cooldown_until()
    if last.succeeded:
        table.succeeded(target, account, last.started_at)
    elif last.failure and until and until > now:
        met = cooldowns.Cooldown(
            target.harness, target.model, last.failure.class_, until, now, account(target), last.ended_at, target.name
        )
        table[met.key] = met
