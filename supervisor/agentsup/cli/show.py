"""Show a run's attempts, tool calls and answer. With --follow, go on until it ends, and exit as it does.

examples:
  agentsup show last
  agentsup show last --follow
  agentsup show 20261225-031500 --json
"""

import os
from argparse import ArgumentParser, Namespace

import trio

from .. import delivery
from ..store import home, runs
from . import flags, terminal
from .driver import narrator, print_result
from .runs import summary
from .story import Story, exit_code
from .view import on_stdout, plain, view


def configure(parser: ArgumentParser) -> None:
    flags.add_run(parser)
    parser.add_argument("-f", "--follow", action="store_true", help="attach to a run that is still going")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print the result as one JSON object")
    form.add_argument("--events", action="store_true", help="print every event as a line of JSON")


def main(args: Namespace) -> int:
    run, story = runs.find(home.default(), args.run), Story(verbose=True)
    args.quiet = args.json or args.events
    live = args.follow and not args.quiet and os.isatty(1)
    with view(story.status, live, otherwise=plain if args.quiet else on_stdout) as show:
        trio.run(delivery.follow, run, narrator(story, show, args), lambda: not args.follow or run.owner() is None)
    if result := run.result():
        show([] if args.quiet else list(story.summary(result)))
        print_result(result, args)
        return exit_code(result) if args.follow else 0
    if args.json:
        terminal.out_json(summary(run))
    next_step = f"show {run.id} --follow` attaches to it" if run.owner() else f"resume {run.id}` finishes it"
    show([("yellow", f"run {run.id} is {run.status()}"), ("hint", f"`agentsup {next_step}")])
    return int(args.follow)
