"""`replay` and `rules`: why an attempt got its verdict."""

import os
import signal
from argparse import ArgumentParser, Namespace
from pathlib import Path

from msgspec.structs import replace

import agentsup_harnesses as harnesses
from agentsup_harnesses.errors import UsageError
from agentsup_harnesses.verdict.failures import Finding
from agentsup_harnesses.verdict.rules import ENDINGS, table

from ...decide.table import failure_from
from ...engine.admission import check_policy
from ...events import Launch
from ...history.records import Finish
from ...options import Policy
from ...replay import sources
from ...replay.judge import Replayed, WhatIf, replay
from ...values import COUNT, Kind
from .. import flags
from ..views import terminal
from ..views.timeline import Timeline


def replay_flags(parser: ArgumentParser) -> None:
    parser.usage = "agentsup replay PATH... [options]"
    parser.add_argument("paths", metavar="PATH", nargs="+")
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each recording")
    parser.add_argument("--check", action="store_true", help="exit 1 unless each verdict is its case's `expect`")
    parser.add_argument("--sequence", action="store_true", help="take the PATHs for the attempts of one run")
    bare = parser.add_argument_group("what a bare stream does not say")
    bare.add_argument("--harness", help="(default: detected)")
    bare.add_argument("--stderr", type=Path, metavar="FILE")
    ending = bare.add_mutually_exclusive_group()
    ending.add_argument("--exit-code", type=int, metavar="N")
    ending.add_argument("--signal", type=flags.typed(Kind(_signal)), metavar="N|NAME")
    names = ("disable_rule", "max_attempts", "backoff", "wait_for_reset", "after_effects")
    flags.add_options(parser, lambda name, option: name in names)


def _signal(word: object) -> int:
    name = "SIG" + str(word).upper().removeprefix("SIG")
    return signal.Signals[name].value if name in signal.Signals.__members__ else int(COUNT.parse(word))


def replay_command(args: Namespace) -> int:
    """Judge saved output: its timeline, the rule that fires, and what the ladder would do. Nothing is run.

    A PATH is a recording, a folder of them, a stored run, a file of JSONL, or - for stdin.

    examples:
      agentsup replay last
      agentsup replay fixtures --check
      agentsup replay out.jsonl --signal 9 --stderr err.txt
      agentsup replay --sequence first/ second/ third/
    """
    found = [series for name in args.paths for series in _discover(name)]
    if args.sequence:
        found = [[source for series in found for source in sources.attempts_of(series)]]
    what_if = _what_if(args)
    timeline = Timeline()
    is_shown = not args.json and not args.check
    problems = []
    for series in found:
        for replayed in replay(series, what_if, timeline.watch if is_shown else lambda _: None):
            problem = replayed.mismatch or (None if replayed.source.case.expect else "it has no `expect`")
            problems.append(problem)
            if is_shown:
                terminal.out("\n".join(timeline.finish(replayed)))
            elif args.json:
                terminal.out_json(_as_json(replayed) | ({"mismatch": problem} if args.check else {}))
            elif problem:
                terminal.out(terminal.one_line(f"{replayed.source.name}: {problem}", 1000))
    if not args.check:
        return 0
    say = terminal.err if args.json else terminal.out
    say(f"{problems.count(None)} of {len(problems)} recordings are as expected.")
    return 1 if any(problems) else 0


def _discover(name: str) -> list[sources.Series]:
    if name == "-" or os.path.exists(name):
        return sources.discover(name)
    try:
        return [flags.find_run(name)]
    except UsageError as error:
        raise UsageError(f"{name} is neither a path nor one run: {error}", error.hint) from None


def _what_if(args: Namespace) -> WhatIf:
    if args.stderr and not args.stderr.exists():
        raise UsageError(f"there is no file {args.stderr}", "check --stderr")
    check_policy(replace(Policy(), **flags.given(args)))
    case: dict[str, object] = {"harness": args.harness} if args.harness else {}
    if args.exit_code is not None or args.signal:
        case |= {"exit_code": args.exit_code, "signal": args.signal}
    return WhatIf(flags.given(args), case, args.stderr)


def _as_json(replayed: Replayed) -> dict[str, object]:
    attempt = replayed.attempt
    step = replayed.next
    launch = step if isinstance(step, Launch) else None
    rung = launch.rung if launch else None
    return {
        "path": replayed.source.name,
        "harness": attempt.harness,
        "state": attempt.state,
        "session_id": attempt.session_id,
        "text": replayed.text,
        "failure": attempt.failure,
        "next": "stop" if isinstance(step, Finish) else rung,
        "reason": step.reason if step else None,
        "delay": launch.delay if launch else None,
        "exit_code": attempt.exit_code,
        "signal": attempt.signal,
        "warnings": attempt.warnings,
        "usage": attempt.usage,
        "steps": replayed.steps,
    }


def rules_flags(parser: ArgumentParser) -> None:
    parser.add_argument("harness", metavar="HARNESS", nargs="?", help="only this one's")
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each, with its pattern")


def rules_command(args: Namespace) -> int:
    """List the rules that classify failures. For each way an attempt can end, the strongest that fits decides.

    examples:
      agentsup rules codex
      agentsup rules --json
      agentsup run codex "..." --disable-rule codex/text/network
    """
    rows = [
        {
            "rule_id": harness.rule_id(rule),
            "ending": ending,
            "class": rule.class_,
            "source": rule.when.source,
            "retryable": failure_from(Finding(rule.class_, rule.id, remedy=rule.remedy)).retryable,
            "pattern": rule.when.description,
        }
        for harness in ([harnesses.get(args.harness)] if args.harness else harnesses.every())
        for ending in ENDINGS
        for rule in table(harness.rules, ending)
    ]
    if args.json:
        terminal.out_json(*rows)
    else:
        cells = (tuple(terminal.one_line(str(value), 44) for value in row.values()) for row in rows)
        terminal.print_table(("RULE", "ENDING", "CLASS", "SOURCE", "RETRYABLE", "PATTERN"), *cells)
    return 0
