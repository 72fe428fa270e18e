"""Take the jobs of `agentsup batch --temporal` from a Temporal server, and run them here.

The CLIs and their keys are this machine's. Anyone who can submit to the queue can run commands here.
TLS and an API key come from Temporal's own variables and profiles, such as TEMPORAL_API_KEY.

examples:
  agentsup worker --temporal localhost:7233 -j 4
"""

import asyncio
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from contextlib import suppress
from queue import Full, Queue
from threading import Thread

from ...batch.common import reserve_descriptors
from ...store import home
from .. import flags
from ..views import terminal
from ..views.terminal import plain


def configure(parser: ArgumentParser) -> None:
    flags.add_temporal(parser, "the server (default: the profile's, or localhost:7233)")


def main(args: Namespace) -> int:
    from ...batch.temporal.server import Server
    from ...batch.temporal.worker import serve

    reserve_descriptors(args.jobs)
    server = Server(args.temporal, args.namespace, args.task_queue)
    return 128 + asyncio.run(serve(server, args.jobs, home.default(), _start_log()))


def _start_log() -> Callable[[str], None]:
    """A stuck stderr must not stop the heartbeats, so a thread writes the lines, and they are dropped if need be."""
    lines = Queue[str](1000)

    def write() -> None:
        while True:
            plain([("", terminal.one_line(lines.get(), 400))])

    def say(text: str) -> None:
        with suppress(Full):
            lines.put_nowait(text)

    Thread(target=write, daemon=True).start()
    return say
