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
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from agentsup_harnesses import events as ev
from agentsup_harnesses.exceptions import UsageError

from .. import replay, settings
from ..job import check_policy
from ..recovery.ladder import Stop
from ..redact import excerpt
from . import flags, terminal
from .story import describe, outcome

_MAX_TIMELINE = 200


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
    found = [series for name in args.paths for series in replay.discover(name)]
    if args.sequence:
        found = [replay.Series([source for series in found for source in series.sources])]
    if args.stderr and not args.stderr.exists():
        raise UsageError(f"there is no file {args.stderr}", "check --stderr")
    facts: dict[str, object] = {"harness": args.harness} if args.harness else {}
    if args.exit_code is not None or args.signal:
        facts |= {"exit_code": args.exit_code, "signal": args.signal}
    timeline, problems, total = _Timeline(), 0, 0
    for series in found:
        series = replace(series, policy=replace(series.policy, **flags.given(args)))
        check_policy(series.policy)
        watch = None if args.json or args.check else timeline.watch
        for replayed in replay.replay(replay.with_facts(series, args.stderr, **facts), watch):
            problem = replayed.mismatch or (None if replayed.source.case.expect else "it has no `expect`")
            total, problems = total + 1, problems + bool(problem)
            if args.json:
                terminal.out_json(_as_json(replayed) | ({"mismatch": problem} if args.check else {}))
            elif not args.check:
                terminal.out("\n".join(timeline.finish(replayed)))
            elif problem:
                terminal.out(f"{replayed.source.name}: {problem}")
    if args.check:
        (terminal.err if args.json else terminal.out)(f"{total - problems} of {total} recordings are as expected.")
    return int(args.check and problems > 0)


def _as_json(replayed: replay.Replayed) -> dict[str, object]:
    attempt, decision = replayed.attempt, replayed.next
    return {
        "path": replayed.source.name,
        "harness": attempt.harness,
        "state": attempt.state,
        "session_id": attempt.session_id,
        "text": replayed.text,
        "failure": attempt.failure,
        "next": "stop" if isinstance(decision, Stop) else decision and decision.rung,
        "reason": decision and decision.reason,
        "delay": getattr(decision, "delay", None),
        "exit_code": attempt.exit_code,
        "signal": attempt.signal,
        "warnings": attempt.warnings,
        "usage": attempt.usage,
    }


class _Timeline:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._left_out = 0
        self._state = "not_started"

    def watch(self, batch: Sequence[ev.Event]) -> None:
        for event in batch:
            state = self._state
            if isinstance(event, ev.TurnEnded):
                state = "completed" if event.ok else "failed"
            elif isinstance(event, ev.SessionOpened | ev.TurnStarted):
                state = "running"
            if state != self._state:
                self._lines.append(f"{self._state} -> {state}")
                self._state = state
            if text := describe(event):
                self._lines.append(f"  {text}")
            if len(self._lines) > _MAX_TIMELINE:
                del self._lines[_MAX_TIMELINE // 2]
                self._left_out += 1

    def finish(self, replayed: replay.Replayed) -> list[str]:
        attempt, decision, lines = replayed.attempt, replayed.next, self._lines
        if self._left_out:
            lines.insert(_MAX_TIMELINE // 2, f"  ... {self._left_out} more")
        self._lines, self._left_out, self._state = [], 0, "not_started"
        ended = f"signal {attempt.signal}" if attempt.signal else attempt.exit_code
        facts = {
            "exit": f"{'unknown' if ended is None else ended}"
            + (f", stopped by us ({attempt.stopped_by})" if attempt.stopped_by else ""),
            "skipped": replayed.skipped and terminal.some(replayed.skipped, "unknown or broken line"),
            "verdict": outcome(attempt),
            "rule": attempt.failure and f"{attempt.failure.rule_id} (by {attempt.failure.source})",
            "said": terminal.one_line(excerpt(replayed.words), 420),
            "warning": " ".join(attempt.warnings),
        }
        if isinstance(decision, Stop):
            facts["next"] = f"stop, because {decision.reason}"
        elif decision:
            when = f"after {terminal.span(decision.delay)}" if decision.delay else "at once"
            facts["next"] = f"{decision.rung} {when} ({decision.reason})"
        lines += [f"{name + ':':<9}{value}" for name, value in facts.items() if value]
        return [f"{replayed.source.name} ({attempt.harness}, {attempt.rung})", *(f"  {line}" for line in lines), ""]
