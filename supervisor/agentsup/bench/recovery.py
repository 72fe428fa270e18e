"""The recovery benchmark: the plan of trials, and their statistics."""

import multiprocessing
import os
import random
import statistics
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed

from msgspec import Struct

from .faults import CRASHES
from .trial import STEPS, Outcome, Trial, play

MIXED = "mixed"
_MIXED_PER_TRIAL = 6


class Row(Struct, frozen=True):
    strategy: str
    fault: str
    trials: int
    right: int
    interval: tuple[float, float]
    false_successes: int
    repeated: int
    repeated_in_flight: int
    orphans: int
    wasted_requests: int
    relaunch_ms: float | None
    fault_missed: int  # Trials in which the fault did not get to strike.


def plan(
    strategies: Sequence[str], harnesses: Sequence[str], faults: Sequence[str], trials: int, seed: int, rate: float
) -> list[Trial]:
    """Every strategy meets the same faults at the same steps. The harnesses take turns."""
    rng, planned = random.Random(seed), []
    for row in faults:
        drawn: list[str | None] = [row] * trials
        if row == MIXED:  # The rate is met as nearly as the number of trials allows.
            total = trials * _MIXED_PER_TRIAL
            drawn = [rng.choice(CRASHES) if n < round(total * rate) else None for n in range(total)]
        for index, fault in enumerate(drawn):
            harness, at = harnesses[index % len(harnesses)], rng.randint(2, STEPS)
            planned += [Trial(strategy, harness, fault, at, row) for strategy in strategies]
    return planned


def run(trials: Sequence[Trial], real: Mapping[str, str]) -> Iterator[Outcome]:
    workers = min(os.cpu_count() or 1, 8) * (1 if real else 2)
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"))
    try:
        for future in as_completed([pool.submit(play, trial, real) for trial in trials]):
            yield future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def summarise(strategy: str, name: str, outcomes: Sequence[Outcome]) -> Row:
    right = sum(o.right for o in outcomes)
    relaunches = [o.relaunch * 1000 for o in outcomes if o.relaunch is not None]
    return Row(
        strategy,
        name,
        len(outcomes),
        right,
        wilson(right, len(outcomes)),
        sum(o.false_success for o in outcomes),
        sum(o.repeated for o in outcomes),
        sum(o.repeated_in_flight for o in outcomes),
        sum(o.orphans for o in outcomes),
        sum(o.wasted_requests for o in outcomes),
        round(statistics.median(relaunches), 1) if relaunches else None,
        sum(bool(o.trial.fault) and not o.struck for o in outcomes),
    )


def rows(strategies: Sequence[str], faults: Sequence[str], outcomes: Sequence[Outcome]) -> list[Row]:
    """A row for each fault and strategy; then each strategy's total, which leaves out the mixed workload."""
    groups = {fault: [o for o in outcomes if o.trial.row == fault] for fault in faults}
    groups["all faults"] = [o for o in outcomes if o.trial.row != MIXED]
    return [
        summarise(strategy, name, [o for o in group if o.trial.strategy == strategy])
        for name, group in groups.items()
        for strategy in strategies
        if group
    ]


def wilson(successes: int, trials: int, z: float = 1.96) -> tuple[float, float]:
    """The 95% score interval, which stays honest at 0% and 100%."""
    centre = (successes + z * z / 2) / (trials + z * z)
    spread = z * (successes * (trials - successes) / trials + z * z / 4) ** 0.5 / (trials + z * z)
    return round(max(centre - spread, 0), 3), round(min(centre + spread, 1), 3)
