"""Cancel a running run, and wait until its processes are gone. It can be resumed later.

examples:
  agentsup stop last
"""

import time
from argparse import ArgumentParser, Namespace

from ..store import home, runs
from . import flags, terminal


def configure(parser: ArgumentParser) -> None:
    flags.add_run(parser)


def main(args: Namespace) -> int:
    run = runs.find(home.default(), args.run)
    if owner := run.owner():
        run.ask_to_stop()
    until = time.monotonic() + run.start().policy.grace + runs.KEEPER_PATIENCE
    while run.status() == "running" or run.owner() == 0:
        if time.monotonic() > until:
            raise runs.RunBusy(f"run {run.id} has not stopped", f"see whether process {owner} is suspended")
        time.sleep(0.05)
    terminal.err(f"agentsup: run {run.id} {'is' if owner else 'was not running; it is'} {run.status()}")
    return 0
