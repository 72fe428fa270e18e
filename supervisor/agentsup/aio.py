"""The Python API for asyncio."""

import asyncio
from contextlib import suppress
from functools import partial

from .api import Handover, OnEvent, RunThread, Work, call_each, new_run
from .options import Job, Policy
from .result import Result

__all__ = ["run"]


async def run(job: Job, *, policy: Policy = Policy(), on_event: OnEvent | None = None) -> Result:
    """`agentsup.run` for asyncio. `on_event` is called on the caller's loop, and may be async."""
    return await _bridge(partial(new_run, job, policy), on_event)


async def _bridge(work: Work, on_event: OnEvent | None) -> Result:
    loop = asyncio.get_running_loop()
    handovers = asyncio.Queue[Handover | None]()

    def post(handover: Handover | None) -> None:
        with suppress(RuntimeError):  # The loop has been closed.
            loop.call_soon_threadsafe(handovers.put_nowait, handover)

    thread = RunThread(work, post, wants_events=bool(on_event))
    try:
        while (handover := await handovers.get()) and on_event:
            await call_each(on_event, handover.events)
            handover.taken.set_result(None)
        return thread.outcome.result()
    finally:
        thread.cancel()
        while not thread.outcome.done():  # Even a second cancel waits for the CLI to be gone.
            with suppress(asyncio.CancelledError):
                await handovers.get()
