"""Take the jobs of `agentsup batch --temporal` from a Temporal server, and run them here.

The CLIs and their keys are this machine's. Anyone who can submit to the queue can run commands here.

examples:
  agentsup worker --temporal localhost:7233 -j 4
"""

import asyncio
from argparse import ArgumentParser, Namespace

from ..batch.common import reserve_descriptors
from ..store import home
from . import flags, terminal
from .view import plain


def configure(parser: ArgumentParser) -> None:
    flags.add_temporal(parser, address="localhost:7233")


def main(args: Namespace) -> int:
    from ..batch.temporal.worker import Runner, serve

    def say(text: str) -> None:
        plain([("", terminal.one_line(text))])

    reserve_descriptors(args.jobs)
    ready = f"taking up to {terminal.some(args.jobs, 'job')} at once from {args.temporal}, queue {args.task_queue}"
    runner = Runner(home.default(), say)
    return 128 + asyncio.run(
        serve(args.temporal, args.namespace, args.task_queue, args.jobs, runner, lambda: say(ready))
    )
