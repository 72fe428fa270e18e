"""The Python API for asyncio."""

import asyncio
from contextlib import suppress
from functools import partial

from .api import OnEvent, RunThread, Turn, Work, call_each, new_run
from .job import Job, Policy
from .result import Result

__all__ = ["run"]


async def run(job: Job, *, policy: Policy = Policy(), on_event: OnEvent | None = None) -> Result:
    """`agentsup.run` for asyncio. `on_event` is called on the caller's loop, and may be async."""
    return await _bridge(partial(new_run, job, policy), on_event)


async def _bridge(work: Work, on_event: OnEvent | None) -> Result:
    loop, turns = asyncio.get_running_loop(), asyncio.Queue[Turn | None]()

    def post(turn: Turn | None) -> None:
        with suppress(RuntimeError):  # The loop has been closed.
            loop.call_soon_threadsafe(turns.put_nowait, turn)

    thread = RunThread(work, post, wants_events=bool(on_event))
    try:
        while (turn := await turns.get()) and on_event:
            await call_each(on_event, turn[0])
            turn[1].set_result(None)
        return thread.outcome.result()
    finally:
        thread.cancel()
        while not thread.outcome.done():  # Even a second cancel waits for the CLI to be gone.
            with suppress(asyncio.CancelledError):
                await turns.get()
