"""List the limits that runs have met. New runs skip a harness and model until its cooldown ends.

examples:
  agentsup cooldowns
  agentsup cooldowns --clear codex
"""

from argparse import ArgumentParser, Namespace
from datetime import UTC, datetime

import agentsup_harnesses as harnesses

from ...store import cooldowns, home
from ..views import terminal


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--clear", nargs="?", const="", metavar="HARNESS", help="forget them all, or one harness's")
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each")


def main(args: Namespace) -> int:
    if args.clear:
        harnesses.get(args.clear)
    now = datetime.now(UTC)
    with cooldowns.edit(home.default(), now) as table:
        for key in [key for key in table if args.clear in ("", key[0])]:
            del table[key]
    if table.problem:
        terminal.err(f"agentsup: warning: {table.problem}")
    if args.json:
        terminal.out_json(*table.values())
    elif table:
        rows = [_row(cooldown, now) for cooldown in table.values()]
        terminal.table(("HARNESS", "MODEL", "CLASS", "UNTIL", "LEFT"), *rows)
    else:
        terminal.err("No cooldowns.")
    return 0


def _row(cooldown: cooldowns.Cooldown, now: datetime) -> tuple[str, ...]:
    left = terminal.span((cooldown.until - now).total_seconds())
    return cooldown.harness, cooldown.model or "-", cooldown.class_, f"{cooldown.until:%Y-%m-%dT%H:%M:%SZ}", left
