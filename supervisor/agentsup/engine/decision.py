"""Asks for the next step. Cooldowns are shared with other runs, so that happens under their lock."""

import math
import random
from datetime import UTC, datetime

import trio
from msgspec.structs import replace

from agentsup_harnesses.failures import Failure

from ..recovery import delays
from ..recovery.next_step import next_step, situation_of
from ..recovery.records import Decided
from ..recovery.steps import Launch, Outside, Step
from ..store import cooldowns
from ..store.home import StoreError
from .context import Context
from .invocation import locate


async def decide(context: Context) -> Step:
    session = context.client.standing() if context.client else None
    time_left = None if math.isinf(context.time_left) else context.time_left
    known = Outside(now=datetime.now(UTC), time_left=time_left, session=session)
    decided, problem = await trio.to_thread.run_sync(_decide, context, known)
    if problem:
        context.warn(problem)
    context.note(decided)
    return decided.step


def _decide(context: Context, known: Outside) -> tuple[Decided, str | None]:
    history = context.history
    decided = None
    try:
        with cooldowns.edit(context.run.home, known.now) as table:
            outside = _look_outside(context, table, known)
            decided = Decided(outside, next_step(history, context.policy, outside))
            _update(table, context, decided)
    except StoreError as error:
        outside = _look_outside(context, cooldowns.Table(), known)
        decided = decided or Decided(outside, next_step(history, context.policy, outside))
        return decided, f"The cooldowns could not be kept: {error}."
    return decided, table.problem


def _look_outside(context: Context, table: cooldowns.Table, known: Outside) -> Outside:
    """`known` has what only the event loop may ask."""
    now = datetime.now(UTC)
    targets = context.history.targets
    cooling: dict[int, Failure] = {}
    for index, target in enumerate(targets):
        reason = context.barred.get(target.harness)
        if not reason and not context.policy.ignore_cooldown:
            reason = table.holds_back((target.harness, target.model), now)
        if reason:
            cooling[index] = reason
    return replace(
        known,
        now=now,
        time_left=None if known.time_left is None else known.time_left - (now - known.now).total_seconds(),
        cooling=cooling,
        missing=tuple(index for index, target in enumerate(targets) if not locate(context.job, target)),
        jitter=random.SystemRandom().random(),
    )


def _update(table: cooldowns.Table, context: Context, decided: Decided) -> None:
    history = context.history
    now = decided.outside.now
    if isinstance(decided.step, Launch):
        target = history.targets[decided.step.target]
        table.launching((target.harness, target.model), now)
    if not history.tries or history.previous_step:  # There is nothing new to learn from.
        return
    last = history.tries[-1].attempt
    key = (last.harness, history.tries[-1].asked_for)
    until = delays.cooldown_until(situation_of(history, context.policy, decided.outside))
    if last.succeeded and not history.just_resumed:
        table.pop(key, None)
    elif last.failure and until and until > now:
        table[key] = cooldowns.Cooldown(*key, last.failure.class_, until, now)
