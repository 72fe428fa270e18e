"""The Python API for trio and for plain code. It installs no signal handler and sets up no logging."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from queue import SimpleQueue
from typing import Any

import msgspec
import trio
from msgspec.structs import replace

from agentsup_harnesses.events import Event

from .engine.admission import admit
from .engine.delivery import Consumer
from .engine.loop import supervise
from .engine.thread import Handover, RunThread
from .job import Job, Policy
from .result import Result
from .store import home
from .store.runs import OwnedRun

OnEvent = Callable[[Event], object]


async def run(job: Job, *, policy: Policy = Policy(), on_event: OnEvent | None = None) -> Result:
    """Supervises a job to its end. A failed run is a `Result` too: see `Result.raise_for_failure`.

    `on_event` gets every event in order, and may be async. As anywhere in trio it must not block, but it
    may wait for as long as it likes. If it raises, or the call is cancelled, the CLI is ended first.
    """
    return await new_run(job, policy, partial(call_each, on_event) if on_event else None)


def run_sync(job: Job, *, policy: Policy = Policy(), on_event: OnEvent | None = None) -> Result:
    """`run` for plain code. `on_event` is called on the caller's thread, and may block."""
    handovers: SimpleQueue[Handover | None] = SimpleQueue()
    thread = RunThread(partial(new_run, job, policy), handovers.put, wants_events=bool(on_event))
    try:
        while on_event and (handover := handovers.get()):
            for event in handover.events:
                on_event(event)
            handover.taken.set_result(None)
        return thread.outcome.result()
    finally:
        thread.cancel()
        thread.outcome.exception()


async def call_each(on_event: OnEvent, events: Sequence[Event]) -> None:
    for event in events:
        pending = on_event(event)
        if pending is not None and inspect.isawaitable(pending):
            await pending


async def new_run(job: Job, policy: Policy, consume: Consumer | None) -> Result:
    admitted = await trio.to_thread.run_sync(admit, job, policy)
    with await trio.to_thread.run_sync(OwnedRun.create, home.default()) as owned:
        result = await supervise(owned, admitted, policy, consume=consume)
    return _typed(result, job.schema)


def _typed(result: Result, schema: Any) -> Result:
    """If the schema is a type, the data is one of it."""
    if schema is None or isinstance(schema, dict) or result.status != "succeeded":
        return result
    try:
        return replace(result, data=msgspec.convert(result.data, schema, str_keys=True))
    except msgspec.ValidationError as error:  # For a rule that JSON Schema cannot state.
        return replace(result, warnings=(*result.warnings, f"The data is left as JSON: {error}."))
