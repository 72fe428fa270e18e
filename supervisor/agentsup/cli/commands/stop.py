"""Cancel a running run, and wait until its processes are gone. It can be resumed later.

examples:
  agentsup stop last
"""

import time
from argparse import ArgumentParser, Namespace

from ...store import runs
from .. import flags
from ..lookup import find_run
from ..views import terminal


def configure(parser: ArgumentParser) -> None:
    flags.add_run(parser)


def main(args: Namespace) -> int:
    run = find_run(args.run)
    owner = run.owner()
    if owner:
        run.ask_to_stop()
    until = time.monotonic() + run.start().policy.grace + runs.KEEPER_PATIENCE
    while run.status() == "running" or (run.owner() == 0 and time.monotonic() < until):
        if time.monotonic() > until:
            raise runs.RunBusy(f"run {run.id} has not stopped", f"see whether process {owner} is suspended")
        time.sleep(0.05)
    status = run.status()
    left = run.end_leftovers() if status == "abandoned" else 0
    terminal.err(f"agentsup: run {run.id} {'is' if owner else 'was not running; it is'} {status}")
    if left:
        terminal.err(f"agentsup: ended {left} of its processes, which were still at work")
    return 0
