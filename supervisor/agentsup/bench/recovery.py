"""The recovery benchmark: the plan of trials, and their statistics."""

import multiprocessing
import os
import random
import statistics
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from html import escape

from msgspec import Struct

from .faults import CRASHES
from .trial import STEPS, Score, Trial, applies, play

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


class InFlight(Struct, frozen=True):
    """Of the calls that were running at a kill, how many ran again."""

    strategy: str
    harness: str
    calls: int
    repeated: int


def plan(
    strategies: Sequence[str], harnesses: Sequence[str], faults: Sequence[str], trials: int, seed: int, rate: float
) -> list[Trial]:
    """Every strategy meets the same faults at the same steps. The harnesses take turns."""
    rng = random.Random(seed)
    planned = []
    for row in faults:
        drawn: list[str | None] = [row] * trials
        if row == MIXED:  # The rate is met as nearly as the number of trials allows.
            total = trials * _MIXED_PER_TRIAL
            drawn = [rng.choice(CRASHES) if n < round(total * rate) else None for n in range(total)]
        for index, fault in enumerate(drawn):
            able = [name for name in harnesses if applies(fault, name)]
            if not able:
                continue
            harness = able[index % len(able)]
            at = rng.randint(2, STEPS)
            planned += [Trial(strategy, harness, fault, at, row) for strategy in strategies]
    return planned


def run(trials: Sequence[Trial], real: Mapping[str, str]) -> Iterator[Score]:
    workers = min(os.cpu_count() or 1, 8) * 2  # Much of a trial is waiting.
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"))
    try:
        for future in as_completed([pool.submit(play, trial, real) for trial in trials]):
            yield future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def summarise(strategy: str, name: str, outcomes: Sequence[Score]) -> Row:
    right = sum(each.right for each in outcomes)
    relaunches = [each.relaunch * 1000 for each in outcomes if each.relaunch is not None]
    return Row(
        strategy=strategy,
        fault=name,
        trials=len(outcomes),
        right=right,
        interval=wilson(right, len(outcomes)),
        false_successes=sum(each.false_success for each in outcomes),
        repeated=sum(each.repeated for each in outcomes),
        repeated_in_flight=sum(each.repeated_in_flight for each in outcomes),
        orphans=sum(each.orphans for each in outcomes),
        wasted_requests=sum(each.wasted_requests for each in outcomes),
        relaunch_ms=round(statistics.median(relaunches), 1) if relaunches else None,
        fault_missed=sum(not each.struck for each in outcomes if each.trial.fault),
    )


def rows(strategies: Sequence[str], faults: Sequence[str], outcomes: Sequence[Score]) -> list[Row]:
    """A row for each fault and strategy; then each strategy's total, which leaves out the mixed workload."""
    groups = {fault: [each for each in outcomes if each.trial.row == fault] for fault in faults}
    groups["all faults"] = [each for each in outcomes if each.trial.row != MIXED]
    return [
        summarise(strategy, name, [each for each in group if each.trial.strategy == strategy])
        for name, group in groups.items()
        for strategy in strategies
        if group
    ]


def in_flight(outcomes: Sequence[Score]) -> list[InFlight]:
    cut = [outcome for outcome in outcomes if outcome.had_a_call_in_flight and outcome.trial.row != MIXED]
    found = []
    for strategy, harness in sorted({(outcome.trial.strategy, outcome.trial.harness) for outcome in cut}):
        group = [each for each in cut if (each.trial.strategy, each.trial.harness) == (strategy, harness)]
        found.append(InFlight(strategy, harness, len(group), sum(each.repeated_in_flight for each in group)))
    return found


def wilson(successes: int, trials: int, z: float = 1.96) -> tuple[float, float]:
    """The 95% score interval, which stays honest at 0% and 100%."""
    centre = (successes + z * z / 2) / (trials + z * z)
    spread = z * (successes * (trials - successes) / trials + z * z / 4) ** 0.5 / (trials + z * z)
    return round(max(centre - spread, 0), 3), round(min(centre + spread, 1), 3)


_FONT = 'font-family="sans-serif" font-size="13"'
_LEFT = 130
_PANEL = 190
_BAR = 125
_TOP = 72
_ROW = 30


def chart(rows: Sequence[Row], caption: str) -> str:
    """The totals, as SVG."""
    panels = {
        "Right outcome": [(row.right / row.trials, f"{row.right / row.trials:.0%}") for row in rows],
        "False successes": _shares([row.false_successes for row in rows]),
        "Finished steps repeated": _shares([row.repeated for row in rows]),
        "Processes left behind": _shares([row.orphans for row in rows]),
    }
    width = _LEFT + _PANEL * len(panels)
    height = _TOP + _ROW * len(rows) + 8
    parts = [f'<rect width="{width}" height="{height}" rx="6" fill="#fff"/>', _text(14, 24, caption)]
    parts += [_text(14, _TOP + _ROW * n + 14, row.strategy) for n, row in enumerate(rows)]
    for column, (title, bars) in enumerate(panels.items()):
        x = _LEFT + _PANEL * column
        parts.append(_text(x, _TOP - 14, title, "bold"))
        for n, (share, label) in enumerate(bars):
            y = _TOP + _ROW * n
            length = max(round(share * _BAR), 1)
            colour = "#1a7f37" if rows[n].strategy == "agentsup" else "#8c959f"
            parts.append(f'<rect x="{x}" y="{y}" width="{length}" height="19" fill="{colour}"/>')
            parts.append(_text(x + length + 6, y + 14, label))
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" {_FONT}>'
    return "\n".join([head, *parts, "</svg>\n"])


def _shares(counts: Sequence[int]) -> list[tuple[float, str]]:
    return [(count / max(*counts, 1), str(count)) for count in counts]


def _text(x: int, y: int, text: str, weight: str = "normal") -> str:
    return f'<text x="{x}" y="{y}" font-weight="{weight}" fill="#1f2328">{escape(text)}</text>'
