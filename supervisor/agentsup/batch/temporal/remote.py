"""A batch's workflows as trio sees them. The SDK needs asyncio, so its loop has a thread of its own."""

import asyncio
import threading
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import msgspec
from temporalio.client import Client, WorkflowExecutionStatus, WorkflowFailureError, WorkflowHandle
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from ...engine.delivery import leaves
from ...engine.thread import until_done
from ...recovery.ledger import LOST
from ...result import Result, Status
from ..jobs import Entry
from .payloads import Order, Progress, encode
from .server import Server, Unreachable
from .workflow import JobWorkflow

Value = TypeVar("Value")


class Remote:
    def __init__(self, loop: asyncio.AbstractEventLoop, client: Client, queue: str, batch: str) -> None:
        self._loop = loop
        self._client = client
        self._queue = queue
        self._batch = batch

    async def is_running(self, entry: Entry) -> bool | None:
        """None if the server does not know the job."""
        try:
            description = await _call(self._loop, self._handle(entry).describe())
        except RPCError as error:
            if error.status is RPCStatusCode.NOT_FOUND:
                return None
            raise
        return description.status is WorkflowExecutionStatus.RUNNING

    async def order(self, entry: Entry) -> Order:
        """What the job's latest workflow was started with."""

        async def first_input() -> str:
            event = await anext(self._handle(entry).fetch_history_events(page_size=1))
            payloads = event.workflow_execution_started_event_attributes.input.payloads
            return msgspec.json.decode(payloads[0].data, type=str)

        return msgspec.json.decode(await _call(self._loop, first_input()), type=Order)

    async def end(self, entry: Entry) -> Progress:
        """Waits for it. It has a result."""
        try:
            return msgspec.json.decode(await _call(self._loop, self._handle(entry).result()), type=Progress)
        except WorkflowFailureError as error:  # Someone terminated it, and its ledger with it.
            reason = str(error.cause)
        description = await _call(self._loop, self._handle(entry).describe())
        status: Status = "cancelled" if description.status is WorkflowExecutionStatus.CANCELED else "failed"
        result = Result(run_id="", status=status, harness=entry.job.harness, reason=reason)
        order = await self.order(entry)
        return Progress(order.progress.cwd, ledger=LOST, result=result)

    async def start(self, order: Order, again: bool) -> None:
        """A job's workflow id is its claim, so another batch may have got there first."""
        reuse = WorkflowIDReusePolicy.ALLOW_DUPLICATE if again else WorkflowIDReusePolicy.REJECT_DUPLICATE
        starting = self._client.start_workflow(
            JobWorkflow.run,
            encode(order),
            id=self._handle(order.entry).id,
            task_queue=self._queue,
            id_reuse_policy=reuse,
        )
        with suppress(WorkflowAlreadyStartedError):
            await _call(self._loop, starting)

    async def cancel(self, entry: Entry) -> None:
        with suppress(RPCError):  # It has ended meanwhile.
            await _call(self._loop, self._handle(entry).cancel())

    def _handle(self, entry: Entry) -> WorkflowHandle[JobWorkflow, str]:
        return self._client.get_workflow_handle(f"agentsup-{self._batch}-{entry.key}")


@asynccontextmanager
async def connected(server: Server, batch: str) -> AsyncIterator[Remote]:
    """The loop lasts as long as the process, since the SDK finishes even a cancelled request on it."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    try:
        yield Remote(loop, await _call(loop, server.connect()), server.queue, batch)
    except* RPCError as errors:
        causes = "; ".join(dict.fromkeys(map(str, leaves(errors))))
        raise Unreachable(f"Temporal refused a request: {causes}", "run the batch again") from errors


async def _call(loop: asyncio.AbstractEventLoop, request: Coroutine[Any, Any, Value]) -> Value:
    future = asyncio.run_coroutine_threadsafe(request, loop)
    try:
        await until_done(future)
    finally:
        future.cancel()
    return future.result()
