"""Judge saved output: its timeline, the rule that fires, and what the ladder would do. Nothing is run.

A PATH is a recording, a folder of them, a stored run, a file of JSONL, or - for stdin.

examples:
  agentsup replay last
  agentsup replay fixtures --check
  agentsup replay out.jsonl --signal 9 --stderr err.txt
  agentsup replay --sequence first/ second/ third/
"""

import signal
from argparse import ArgumentParser, Namespace
from pathlib import Path

from msgspec.structs import replace

from agentsup_harnesses.errors import UsageError

from ...engine.admission import check_policy
from ...events import Launch
from ...history.steps import Finish
from ...job import Policy
from ...replay import sources
from ...replay.judge import Replayed, WhatIf, replay
from .. import flags, settings
from ..views import terminal
from ..views.timeline import Timeline


def configure(parser: ArgumentParser) -> None:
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
    ending.add_argument("--signal", type=flags.typed(_signal), metavar="N|NAME")
    names = ("disable_rule", "max_attempts", "backoff", "wait_for_reset", "after_effects")
    flags.add_options(parser, "policy", {name: settings.OPTIONS[name] for name in names})


def _signal(word: object) -> int:
    name = "SIG" + str(word).upper().removeprefix("SIG")
    return signal.Signals[name].value if name in signal.Signals.__members__ else settings.count(word)


def main(args: Namespace) -> int:
    found = [series for name in args.paths for series in sources.discover(name)]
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
