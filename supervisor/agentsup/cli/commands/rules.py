"""List the rules that classify failures. For each way an attempt can end, the strongest that fits decides.

examples:
  agentsup rules codex
  agentsup rules --json
  agentsup run codex "..." --disable-rule codex/text/network
"""

from argparse import ArgumentParser, Namespace

import agentsup_harnesses as harnesses
from agentsup_harnesses.verdict.failures import failure
from agentsup_harnesses.verdict.rules import ENDINGS, table

from ..views import terminal


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("harness", metavar="HARNESS", nargs="?", help="only this one's")
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each, with its pattern")


def main(args: Namespace) -> int:
    rows = [
        {
            "rule_id": f"{harness.name}/{rule.id}",
            "ending": ending,
            "class": rule.class_,
            "source": rule.source,
            "retryable": failure(rule.class_, "", retry=rule.retry).retryable,
            "pattern": rule.pattern,
        }
        for harness in ([harnesses.get(args.harness)] if args.harness else harnesses.every())
        for ending in ENDINGS
        for rule in table(harness.rules, ending)
    ]
    if args.json:
        terminal.out_json(*rows)
    else:
        cells = (tuple(terminal.one_line(str(value), 44) for value in row.values()) for row in rows)
        terminal.table(("RULE", "ENDING", "CLASS", "SOURCE", "RETRYABLE", "PATTERN"), *cells)
    return 0
