"""`bench`: the benchmarks' options and tables."""

import os
import platform
import shutil
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import TypeVar

from rich.console import Console
from rich.progress import track

import agentsup_harnesses as harnesses
from agentsup_harnesses.errors import UsageError

from ... import __version__
from ...bench import Figure, landing, latency, overhead, recovery, scale, snapshots, trust
from ...bench.faults import FAULTS
from ...bench.strategies import STRATEGIES
from ...testing.api import DIALECTS
from ...testing.promises import settings_in_the_way
from ...values import COUNT, Kind
from .. import flags
from ..views import terminal

T = TypeVar("T")
_ROWS = [*FAULTS, recovery.MIXED]


def _overhead(args: Namespace) -> Iterator[Figure]:
    if args.real:
        yield from latency.real_turn_figures(_installed(["claude"])["claude"], args.trials or 5)
    yield from overhead.figures(args.trials or 5)


_FIGURES: dict[str, Callable[[Namespace], Iterator[Figure]]] = {
    "trust": lambda args: trust.figures(args.harness or tuple(harnesses.REGISTRY)),
    "overhead": _overhead,
    "batch": lambda args: scale.figures(args.seed),
    "landing": lambda args: landing.figures(),
    "snapshots": lambda args: snapshots.figures(args.trials or 9),
}


def bench_flags(parser: ArgumentParser) -> None:
    parser.usage = "agentsup bench [recovery | trust | overhead | batch | landing | snapshots] [options]"
    parser.add_argument("what", nargs="?", choices=("recovery", *_FIGURES), default="recovery")
    trials = "for each fault and strategy (default: 8), or rounds for overhead (default: 5)"
    parser.add_argument("--trials", type=flags.typed(COUNT), metavar="N", help=trials)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    real = "recovery: drive the installed CLIs, not simulated ones; overhead: also time a turn of Claude Code"
    parser.add_argument("--real", action="store_true", help=real)
    group = parser.add_argument_group("recovery")
    group.add_argument("--seed", type=int, default=0, metavar="N", help="picks the steps at which faults strike")
    for flag, names in {"--harness": harnesses.REGISTRY, "--fault": _ROWS, "--strategy": STRATEGIES}.items():
        group.add_argument(flag, action="append", choices=names, metavar="NAME", help=f"repeatable: {', '.join(names)}")
    rate = flags.typed(Kind(_rate))
    group.add_argument("--crash-rate", type=rate, default=3 / 44, metavar="RATE", help="of `mixed` (default: 3/44)")
    group.add_argument("--svg", type=Path, metavar="FILE", help="also save a chart of the totals")


def _rate(word: object) -> float:
    try:
        if "e" not in str(word).lower() and 0 <= Fraction(str(word)) <= 1:  # 1e999999999 would take for ever.
            return float(Fraction(str(word)))
    except (ValueError, ZeroDivisionError):
        pass
    raise ValueError("a rate from 0 to 1, such as 0.1 or 3/44")


def bench_command(args: Namespace) -> int:
    """Measure how well strategies recover from injected faults, or what supervision costs. No key is needed.

    With --real, the installed CLIs run in a scratch home against a scripted API on loopback.

    examples:
      agentsup bench recovery
      agentsup bench recovery --real --harness codex --trials 2 --svg recovery.svg
      agentsup bench trust
      agentsup bench overhead --real --json
      agentsup bench snapshots
      agentsup bench batch
      agentsup bench landing
    """
    machine = {"agentsup": __version__, "python": platform.python_version(), "system": platform.platform()}
    about = {"benchmark": args.what, **machine, "cores": os.cpu_count()}
    if args.what == "recovery":
        return _recovery(args, about)
    figures = _with_progress(_FIGURES[args.what](args), None)
    if args.json:
        terminal.out_json(about | {"figures": figures})
        return 0
    verdicts = {True: "met", False: "MISSED", None: ""}
    rows = [(f.what, "-" if f.value is None else f"{f.value:g} {f.unit}", f.target, verdicts[f.met]) for f in figures]
    terminal.print_table(("WHAT", "MEASURED", "TARGET", ""), *rows)
    if any(figure.value is None for figure in figures):
        terminal.out("\nTo compare with claude-agent-sdk, install agentsup with its extra `bench`.")
    return 0


def _with_progress(items: Iterable[T], total: int | None) -> list[T]:
    return list(
        track(items, "measuring", total, console=Console(stderr=True), transient=True, disable=not os.isatty(2))
    )


def _recovery(args: Namespace, about: dict[str, object]) -> int:
    real = _installed(args.harness) if args.real else {}
    names = list(real or args.harness or harnesses.REGISTRY)
    strategies = list(dict.fromkeys(args.strategy or STRATEGIES))
    faults = list(dict.fromkeys(args.fault or _ROWS))
    trials = recovery.plan(strategies, names, faults, args.trials or 8, args.seed, args.crash_rate)
    if not trials:
        raise UsageError("none of these faults applies to these CLIs", "a cap on spending needs another --harness")
    outcomes = _with_progress(recovery.run(trials, real), len(trials))
    rows = recovery.rows(strategies, faults, outcomes)
    in_flight = recovery.in_flight(outcomes)
    mode = "real" if real else "simulated"
    caption = f"{mode.capitalize()} CLIs ({', '.join(names)}), a scripted model, seed {args.seed}"
    if args.json:
        terminal.out_json(
            about | {"mode": mode, "harnesses": names, "seed": args.seed, "rows": rows, "in_flight": in_flight}
        )
    else:
        head = ("FAULT", "STRATEGY", "RIGHT", "95% CI", "FALSE OK", "REPEATED", "IN FLIGHT", "ORPHANS", "WASTED")
        terminal.out(f"{caption}\n")
        terminal.print_table((*head, "RELAUNCH"), *(_cells(row, strategies[0]) for row in rows))
        if in_flight:
            terminal.out()
            cells = [(each.strategy, each.harness, f"{each.repeated}/{each.calls}") for each in in_flight]
            terminal.print_table(("STRATEGY", "CLI", "REPEATED IN FLIGHT"), *cells)
        terminal.out(
            "\nRIGHT: the task was finished. For usage-limit and auth, the run stopped after one attempt;"
            "\nfor runaway, within two requests of its cap."
            "\nREPEATED: finished steps run again. IN FLIGHT: repeats of the call that was running at the kill."
            "\nWASTED: extra model requests. prior-art-model is our own model of other tools, not their code."
        )
    missed = sum(row.fault_missed for row in rows if row.fault in faults)
    if missed:
        terminal.err(f"agentsup: warning: in {terminal.some(missed, 'trial')} the fault did not get to strike")
    if args.svg:
        totals = rows[-len(strategies) :]
        args.svg.write_text(recovery.chart(totals, f"{caption}: {totals[0].trials} trials for each strategy"))
    return 0


def _installed(wanted: list[str] | None) -> dict[str, str]:
    paths = {name: shutil.which(harnesses.get(name).programs[0]) for name in DIALECTS}
    found = {name: path for name, path in paths.items() if path}
    missing = [name for name in wanted or found or DIALECTS if name not in found]
    if missing:
        hint = f"--real needs one of {', '.join(DIALECTS)} on PATH; see `agentsup doctor`"
        raise UsageError(f"cannot drive the real {', '.join(missing)}", hint)
    for name in wanted or found:
        if problem := settings_in_the_way(name):
            raise UsageError(f"cannot drive the real {name}: {problem}", "run it on another machine")
    return {name: found[name] for name in wanted or found}


def _cells(row: recovery.Row, first: str) -> tuple[str, ...]:
    counts = (row.false_successes, row.repeated, row.repeated_in_flight, row.orphans, row.wasted_requests)
    return (
        row.fault if row.strategy == first else "",
        row.strategy,
        f"{row.right}/{row.trials}",
        "{:.0%}-{:.0%}".format(*row.interval),
        *map(str, counts),
        "-" if row.relaunch_ms is None else f"{row.relaunch_ms:.0f} ms",
    )
