"""Show what a run was asked, what happened, what it changed and cost, and its answer.

With --follow, go on until it ends, and exit as it does.

examples:
  agentsup show last
  agentsup show last --follow
  agentsup show last --summary "$GITHUB_STEP_SUMMARY"
  agentsup show 20261225-031500 --json
"""

import os
from argparse import ArgumentParser, Namespace

import trio

from ...decide.table import exit_code
from ...engine.delivery import follow
from ...store.follow import Follower
from ...store.runs import Run
from .. import flags, settings
from ..driver import OutputFormat, narrator
from ..lookup import find_run
from ..summary import Summary
from ..views import page, terminal
from ..views.listing import listed
from ..views.report import report_of
from ..views.story import Story
from ..views.terminal import on_stdout, plain, view


def configure(parser: ArgumentParser) -> None:
    flags.add_run(parser)
    parser.add_argument("-f", "--follow", action="store_true", help="attach to a run that is still going")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("-v", "--verbose", action="store_true", help="add every message and call, and the whole answer")
    form.add_argument("--json", action="store_true", help="print the result as one JSON object")
    form.add_argument("--events", action="store_true", help="print every event as a line of JSON")
    flags.add_summary(parser)
    flags.add_config_for_prices(parser)


def main(args: Namespace) -> int:
    run = find_run(args.run)
    for_a_program = args.json or args.events
    prices = {} if for_a_program and not args.summary else settings.read_config(args.config).get("prices", {})
    whole = args.verbose or args.follow
    with Summary(args.summary).of_run(run, prices):
        if whole or args.events:
            _tell(run, OutputFormat(events=args.events, quiet=for_a_program), args.follow)
        result = run.result()
        if args.json:
            terminal.out_json(result or listed(run))
        if not for_a_program:
            page.print_report(report_of(run, prices, page.WHOLE if whole else page.ONE_SCREEN), whole)
        elif not result:
            plain([("yellow", f"run {run.id} is {run.status()}")])
    if not args.follow:
        return 0
    return exit_code(result) if result else 1


def _tell(run: Run, form: OutputFormat, until_it_ends: bool) -> None:
    def has_ended() -> bool:
        return not until_it_ends or run.owner() is None

    story = Story(verbose=True)
    live = until_it_ends and not form.quiet and os.isatty(1)
    with view(story.status, live, otherwise=on_stdout) as show, Follower(run) as follower:
        trio.run(follow, follower, narrator(story, show, form), has_ended)
    if not form.quiet:
        terminal.out()
