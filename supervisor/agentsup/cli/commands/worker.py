"""Take the jobs of `agentsup batch --temporal` from a Temporal server, and run them here.

The CLIs and their keys are this machine's. Anyone who can submit to the queue can run commands here.

examples:
  agentsup worker --temporal localhost:7233 -j 4
"""

import asyncio
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from queue import Full, Queue
from threading import Thread

from ...batch.common import reserve_descriptors
from ...store import home
from .. import flags
from ..views import terminal
from ..views.live import plain


def configure(parser: ArgumentParser) -> None:
    flags.add_temporal(parser, address="localhost:7233")


def main(args: Namespace) -> int:
    from ...batch.temporal.worker import Runner, serve

    # A stuck stderr must not stop the heartbeats, so a thread writes the lines, and they are dropped if need be.
    lines = Queue[str](1000)

    def say(text: str) -> None:
        with suppress(Full):
            lines.put_nowait(terminal.one_line(text))

    Thread(target=plain, args=[(("", line) for line in iter(lines.get, None))], daemon=True).start()
    reserve_descriptors(args.jobs)
    ready = f"taking up to {terminal.some(args.jobs, 'job')} at once from {args.temporal}, queue {args.task_queue}"
    runner = Runner(home.default(), say)
    return 128 + asyncio.run(
        serve(args.temporal, args.namespace, args.task_queue, args.jobs, runner, lambda: say(ready))
    )
