"""Ctrl-C and its kin. The first signal cancels; the second kills at once."""

import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from ..engine.delivery import sole_error
from ..process import tree
from .views import terminal


class Interrupt:
    def __init__(self) -> None:
        self.stop = trio.Event()
        self.signal: int | None = None
        self.gave_up = False  # The block was cut short, as when a reader of our output is stuck.


@asynccontextmanager
async def interruptible(grace: float) -> AsyncIterator[Interrupt]:
    interrupt = Interrupt()
    wanted = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As under `nohup`.
        wanted.append(signal.SIGHUP)

    async def listen() -> None:
        interrupt.signal = await anext(signals)
        interrupt.stop.set()
        patience.deadline = trio.current_time() + grace + 3
        async for _ in signals:
            tree.kill_all()
            trio.lowlevel.start_thread_soon(lambda: terminal.err("agentsup: killing at once"), lambda _: None)
            patience.deadline = trio.current_time() + 1

    patience = trio.CancelScope()
    with trio.open_signal_receiver(*wanted) as signals, sole_error():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(listen)
            with patience:
                yield interrupt
            interrupt.gave_up = patience.cancelled_caught
            nursery.cancel_scope.cancel()
