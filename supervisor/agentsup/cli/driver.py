"""Runs an engine in the foreground: signals, the view, and the result."""

import signal
from argparse import Namespace
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager

import trio

from agentsup_harnesses.events import Event

from .. import delivery
from ..engine import Engine
from ..process import tree
from ..result import Result
from . import terminal
from .story import Story, exit_code
from .view import Show, view


class Interrupt:
    """The first signal cancels `work`. The second kills at once, and gives up on a consumer that is stuck."""

    def __init__(self) -> None:
        self.work = trio.CancelScope()
        self.signal: int | None = None


@asynccontextmanager
async def interruptible(patience: float) -> AsyncIterator[Interrupt]:
    interrupt = Interrupt()
    wanted = [signal.SIGINT, signal.SIGTERM] + [signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN)

    async def listen() -> None:
        async for number in signals:
            if interrupt.signal:
                tree.kill_all()
                trio.lowlevel.start_thread_soon(lambda: terminal.err("agentsup: killing at once"), lambda _: None)
            nursery.cancel_scope.deadline = trio.current_time() + (1 if interrupt.signal else patience + 3)
            interrupt.signal = interrupt.signal or number
            interrupt.work.cancel()

    with trio.open_signal_receiver(*wanted) as signals, delivery.sole_error():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(listen)
            yield interrupt
            nursery.cancel_scope.cancel()


async def aside(write: Callable[[], object]) -> None:
    """A write can block for as long as its reader likes, so it never happens on the loop."""
    await trio.to_thread.run_sync(write, abandon_on_cancel=True)


def narrator(story: Story, show: Show, args: Namespace) -> delivery.Consumer:
    async def consume(batch: Sequence[Event]) -> None:
        if getattr(args, "events", False):
            await aside(lambda: terminal.write(1, terminal.json_lines(*batch)))
        if (lines := list(story.tell(batch))) and not args.quiet:
            await aside(lambda: show(lines))

    return consume


async def notify(command: str | None, result: Result, show: Show) -> None:
    if command:
        from ..notices import Notifier

        if warning := await Notifier().failed(command, f"run {result.run_id}", result, fatal=True):
            show([("yellow", f"warning: {warning}")])


def print_result(result: Result, args: Namespace) -> None:
    if args.json:
        terminal.out_json(result)
    elif result.status == "succeeded" and not args.events:
        terminal.answer(result.text)


def drive(engine: Engine, args: Namespace, notify_command: str | None = None) -> int:
    story = Story(args.verbose)

    async def main(show: Show) -> int | None:
        async with interruptible(engine.policy.grace) as interrupt:
            if result := await delivery.supervise(engine, narrator(story, show, args), interrupt.work):
                await notify(notify_command, result, show)
        return interrupt.signal

    with view(story.status, live=not args.quiet and not args.events) as show:
        signalled = trio.run(main, show)
    if not (result := engine.result):
        return 128 + (signalled or 15)
    try:
        print_result(result, args)
    finally:
        if not args.quiet or result.status != "succeeded":
            show(list(story.summary(result, engine.words)))
    return exit_code(result, signalled)
