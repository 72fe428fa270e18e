"""A whole run: ask what comes next, do it, and ask again."""

import math
from collections.abc import Callable, Mapping
from contextlib import closing
from datetime import UTC, datetime, timedelta

import trio
from msgspec.structs import replace

from agentsup_harnesses.failures import Failure

from ..events import RunEnded, RunStarted, Waiting
from ..job import Job, Policy
from ..process import poller
from ..recovery import conclusions
from ..recovery.history import History
from ..recovery.ledger import Ledger
from ..recovery.prices import prices_of
from ..recovery.steps import Check, Finish, Launch, Listen, RollBack, Wait
from ..result import Result
from ..store import journal, prune
from ..store.follow import Follower
from ..store.home import Claims, StoreError
from ..store.runs import OwnedRun
from . import workspace
from .attempt import attempt
from .checks import check
from .client import Client
from .context import Context, Halt
from .decision import decide
from .delivery import Consumer, Delivery, sole_error
from .judgement import adopt
from .progress import Progress, Reporter
from .rollback import roll_back


async def _loop(context: Context) -> Finish:
    is_prepared = False
    while True:
        await workspace.snapshot(context)
        step = await decide(context)
        if not is_prepared and not isinstance(step, Wait | Finish):
            await workspace.prepare(context)
            is_prepared = True
        match step:
            case Launch():
                await attempt(context, step)
            case Wait(then=launch):
                await _wait(context, launch)
            case RollBack():
                await roll_back(context)
            case Check():
                await check(context)
            case Listen():
                await _listen(context)
            case Finish():
                return step


async def _wait(context: Context, launch: Launch) -> None:
    until = datetime.now(UTC) + timedelta(seconds=launch.delay)
    await context.record(Waiting(launch.delay, until, launch.reason))
    sleep = context.client.back_off if context.client else trio.sleep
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
    barred: Mapping[str, Failure] = {},
    stop: trio.Event | None = None,
    consume: Consumer | None = None,
    on_progress: Callable[[Progress], None] | None = None,
    client: Client | None = None,
    in_place: bool = False,
) -> Result:
    """Takes a run that is new, or was cut short, to its end. The job must have been admitted.

    `label` names a worktree's branch.
    `inherited` is what the job did in a run that is not here, and `barred` holds the harnesses that the caller
    knows to be unusable. `stop` cancels the run, which then still has a result. `consume` gets every event from
    the run's very start, and may be slow. `on_progress` is called at once, and must not block.
    With a `client`, the run is a two-way session. `in_place` keeps a follow-up out of its session's worktree.
    """
    history = History(None if policy.max_cost is None else prices_of(policy.prices))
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
    )
    with sole_error():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(delivery.deliver)
            with closing(delivery), closing(context.sessions):
                await _catch_up(context)
                if history.result and history.result.status == "succeeded":
                    context.reporter.report_progress()
                else:
                    await _go_on(context, inherited, trio.Event() if stop is None else stop)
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


async def _go_on(context: Context, inherited: Ledger | None, stop: trio.Event) -> None:
    """From a start to an end in the journal, whatever happens in between."""
    start = RunStarted(
        version=journal.VERSION,
        run_id=context.run.id,
        at=datetime.now(UTC),
        job=replace(context.given, env=None),
        policy=context.policy,
        inherited=None if context.history.tries else inherited,
        two_way=context.client is not None,
    )
    await context.record(start)
    finish = None
    try:
        await adopt(context)
        with sole_error():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(_cancel_when_asked, context.run, stop, nursery.cancel_scope)
                nursery.start_soon(prune.in_background, context.run.home)
                finish = await _loop(context)
                nursery.cancel_scope.cancel()
    except Halt as halt:
        finish = halt.finish
    except StoreError as error:
        finish = Finish(str(error))
        if not context.history.tries:
            raise
    finally:
        if context.client:
            await context.client.hang_up()
        await workspace.conclude(context)
        await context.record(RunEnded(conclusions.of_run(context.history, finish)))


async def _cancel_when_asked(run: OwnedRun, stop: trio.Event, scope: trio.CancelScope) -> None:
    """By the caller, or by `agentsup stop`."""
    with poller.watching(scope.cancel, (run.lock, run.lock_size)):
        await stop.wait()
    scope.cancel()
