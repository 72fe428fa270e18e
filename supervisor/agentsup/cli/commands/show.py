"""Show a run's attempts, tool calls and answer. With --follow, go on until it ends, and exit as it does.

examples:
  agentsup show last
  agentsup show last --follow
  agentsup show 20261225-031500 --json
"""

import os
from argparse import ArgumentParser, Namespace

import trio
from msgspec.structs import replace

from ...engine.delivery import follow
from ...recovery.table import exit_code
from ...store import home, runs
from ...store.follow import Follower
from .. import flags
from ..driver import Form, narrator, print_result
from ..views import terminal
from ..views.live import on_stdout, plain, view
from ..views.story import Story
from .runs import summary


def configure(parser: ArgumentParser) -> None:
    flags.add_run(parser)
    parser.add_argument("-f", "--follow", action="store_true", help="attach to a run that is still going")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print the result as one JSON object")
    form.add_argument("--events", action="store_true", help="print every event as a line of JSON")


def main(args: Namespace) -> int:
    run = runs.find(home.default(), args.run)
    form = Form(json=args.json, events=args.events, quiet=args.json or args.events)
    story = Story(verbose=True)
    live = args.follow and not form.quiet and os.isatty(1)
    with view(story.status, live, otherwise=plain if form.quiet else on_stdout) as show, Follower(run) as follower:
        trio.run(follow, follower, narrator(story, show, form), lambda: not args.follow or run.owner() is None)
    result = run.result()
    if result:
        if form.quiet:
            print_result(result, form)
        else:
            show(list(story.summary(result)))
            print_result(replace(result, text=terminal.redacted(result.text)), form)
        return exit_code(result) if args.follow else 0
    if args.json:
        terminal.out_json(summary(run))
    next_step = f"show {run.id} --follow` attaches to it" if run.owner() else f"resume {run.id}` finishes it"
    show([("yellow", f"run {run.id} is {run.status()}")])
    if run.owner() or not run.start().two_way:
        show([("hint", f"`agentsup {next_step}")])
    return int(args.follow)
