"""Watch a simulated CLI be killed halfway through a task, and the task be finished with nothing repeated.

It needs no key, no network and no Node, and works in a temporary directory.

examples:
  agentsup demo
  agentsup demo --harness claude
"""

from argparse import ArgumentParser, Namespace

import agentsup_harnesses as harnesses

from ...engine.admission import admit
from ...job import Policy
from ...store.runs import OwnedRun
from ...testing import Crash, Reply, Request, Stage, Steps
from ..driver import Form, drive
from ..views import terminal


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--harness", default="codex", help="whose dialect to simulate (default: codex)")


def main(args: Namespace) -> int:
    harness = harnesses.get(args.harness)
    steps = Steps(3)
    faults = [Crash()]

    def model(request: Request) -> Reply:
        return faults.pop() if faults and steps.next_step(request) == 3 else steps(request)

    terminal.out(f"A simulated {harness.title} has three steps to do, and gets a real SIGKILL after the second.\n")
    with Stage(model) as stage:
        job = admit(stage.job(harness.name, steps.task), Policy())
        with OwnedRun.create(stage.state) as run:
            status = drive(run, job, Policy(), Form(verbose=True))
        counts = steps.counts(stage.project)
    terminal.out(f"\nThe workspace shows: {', '.join(f'step {n} ran {times}×' for n, times in enumerate(counts, 1))}.")
    terminal.out("The CLI and the model were simulated. With a real CLI:\n")
    terminal.out(f'  agentsup run {harness.name} "Explain this repository" --access read')
    return status or int(counts != [1, 1, 1])
