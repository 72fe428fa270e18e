"""Asks for the next step. Cooldowns are shared with other runs, so that happens under their lock."""

import math
import random
from datetime import UTC, datetime

import trio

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
    decided, problem = await trio.to_thread.run_sync(_decide, context, context.time_left)
    if problem:
        context.warn(problem)
    context.note(decided)
    return decided.step


def _decide(context: Context, time_left: float) -> tuple[Decided, str | None]:
    history = context.history
    asked_at = datetime.now(UTC)
    decided = None
    try:
        with cooldowns.edit(context.run.home, asked_at) as table:
            outside = _look_outside(context, table, asked_at, time_left)
            decided = Decided(outside, next_step(history, context.policy, outside))
            _update(table, context, decided)
    except StoreError as error:
        outside = _look_outside(context, cooldowns.Table(), asked_at, time_left)
        decided = decided or Decided(outside, next_step(history, context.policy, outside))
        return decided, f"The cooldowns could not be kept: {error}."
    return decided, table.problem


def _look_outside(context: Context, table: cooldowns.Table, asked_at: datetime, time_left: float) -> Outside:
    now = datetime.now(UTC)
    targets = context.history.targets
    cooling: dict[int, Failure] = {}
    for index, target in enumerate(targets):
        reason = context.barred.get(target.harness)
        if not reason and not context.policy.ignore_cooldown:
            reason = table.holds_back((target.harness, target.model), now)
        if reason:
            cooling[index] = reason
    return Outside(
        now=now,
        time_left=None if math.isinf(time_left) else time_left - (now - asked_at).total_seconds(),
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
    if last.succeeded:
        table.pop(key, None)
    elif last.failure and until and until > now:
        table[key] = cooldowns.Cooldown(*key, last.failure.class_, until, now)
