"""List the stored runs, newest first. A run is `abandoned` if its supervisor died; `resume` finishes it.

The task of a batch's run starts with its job's id, in brackets.

examples:
  agentsup runs
  agentsup runs --json | jq -r 'select(.status == "abandoned") | .run_id'
"""

from argparse import ArgumentParser, Namespace

from ...store import home, runs
from .. import flags, settings
from ..views import terminal
from ..views.listing import listed, print_runs

_SHOWN = 20


def configure(parser: ArgumentParser) -> None:
    limit = flags.typed(settings.count)
    parser.add_argument("-n", "--limit", type=limit, metavar="N", help=f"how many (default: {_SHOWN}; all with --json)")
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each run")


def main(args: Namespace) -> int:
    found = [run for run in runs.every(home.default()) if run.begun()]
    if args.json:
        terminal.out_json(*map(listed, found[: args.limit]))
        return 0
    if not found:
        terminal.err("No runs yet.")
        return 0
    shown = found[: args.limit or _SHOWN]
    print_runs([listed(run) for run in shown])
    if len(shown) < len(found):
        terminal.err(f"{terminal.some(len(found) - len(shown), 'older run')} not shown; see --limit")
    return 0
