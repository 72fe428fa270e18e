"""The connection to Temporal, and a batch's workflows as trio sees them.

What the flags leave open comes from the SDK's own variables and profiles. The SDK needs asyncio, so its loop has a
thread of its own.
"""

import asyncio
import json
import logging
import threading
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import msgspec
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client, WorkflowExecutionStatus, WorkflowFailureError, WorkflowHandle
from temporalio.common import WorkflowIDReusePolicy
from temporalio.converter import (
    BinaryNullPayloadConverter,
    CompositePayloadConverter,
    DataConverter,
    JSONPlainPayloadConverter,
)
from temporalio.envconfig import ClientConfig
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.runtime import Runtime, TelemetryConfig
from temporalio.service import RPCError, RPCStatusCode

from agentsup_harnesses.errors import Error, UsageError

from ...api import until_done
from ...engine.delivery import leaves
from ...history.calls import LOST
from ...job import harness_of
from ...result import Result, Status
from ..jobs import BatchEntry
from .payloads import JobProgress, Order, encode
from .workflow import JobWorkflow

_PATIENCE = 15
_CREDENTIALS = "check TEMPORAL_API_KEY, the TEMPORAL_TLS variables, or the profile"


class Unreachable(Error):
    exit_code = 75


class _Unescaped(json.JSONEncoder):
    """The SDK's own encoder spends six or twelve bytes on each character outside ASCII."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.ensure_ascii = False


class _Payloads(CompositePayloadConverter):
    def __init__(self) -> None:
        super().__init__(BinaryNullPayloadConverter(), JSONPlainPayloadConverter(encoder=_Unescaped))


class Server:
    def __init__(self, address: str | None, namespace: str | None, queue: str) -> None:
        try:
            self._config = ClientConfig.load_client_connect_config()
        except (RuntimeError, ValueError, OSError) as error:
            raise UsageError(f"cannot use Temporal's configuration: {error}", _CREDENTIALS) from error
        self.address = address or self._config.get("target_host") or "localhost:7233"
        self.namespace = namespace or self._config.get("namespace") or "default"
        self.queue = queue

    async def connect(self) -> Client:
        logging.getLogger("temporalio").addHandler(logging.NullHandler())
        config = self._config.copy()
        config["target_host"] = self.address
        config["namespace"] = self.namespace
        # The SDK's own runtime logs to stdout. Ours is the default so that it is never freed: that can deadlock.
        Runtime.set_default(Runtime(telemetry=TelemetryConfig(logging=None)))
        converter = DataConverter(payload_converter_class=_Payloads)
        try:
            async with asyncio.timeout(_PATIENCE):
                client = await Client.connect(**config, data_converter=converter)
            await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=self.namespace))
        except RPCError as error:
            if error.status in (RPCStatusCode.UNAUTHENTICATED, RPCStatusCode.PERMISSION_DENIED):
                raise UsageError(f"Temporal refused the credentials: {error.message}", _CREDENTIALS) from error
            raise UsageError(f"Temporal refused the namespace: {error.message}", "check --namespace") from error
        except (RuntimeError, ValueError, TimeoutError) as error:
            problem = f"cannot reach a Temporal server at {self.address}"
            if config.get("tls") or config.get("api_key"):
                raise Unreachable(f"{problem}: {str(error)[:300] or 'no answer'}", _CREDENTIALS) from error
            raise Unreachable(problem, "`temporal server start-dev` starts one on localhost:7233") from error
        return client


Value = TypeVar("Value")


class Remote:
    def __init__(self, loop: asyncio.AbstractEventLoop, client: Client, queue: str, batch: str) -> None:
        self._loop = loop
        self._client = client
        self._queue = queue
        self._batch = batch

    async def is_running(self, entry: BatchEntry) -> bool | None:
        """None if the server does not know the job."""
        try:
            description = await _call(self._loop, self._handle(entry).describe())
        except RPCError as error:
            if error.status is RPCStatusCode.NOT_FOUND:
                return None
            raise
        return description.status is WorkflowExecutionStatus.RUNNING

    async def order(self, entry: BatchEntry) -> Order:
        """What the job's latest workflow was started with."""

        async def first_input() -> str:
            event = await anext(self._handle(entry).fetch_history_events(page_size=1))
            payloads = event.workflow_execution_started_event_attributes.input.payloads
            return msgspec.json.decode(payloads[0].data, type=str)

        return msgspec.json.decode(await _call(self._loop, first_input()), type=Order)

    async def end(self, entry: BatchEntry) -> JobProgress:
        """Waits for it. It has a result."""
        try:
            return msgspec.json.decode(await _call(self._loop, self._handle(entry).result()), type=JobProgress)
        except WorkflowFailureError as error:  # Someone terminated it, and its ledger with it.
            reason = str(error.cause)
        description = await _call(self._loop, self._handle(entry).describe())
        status: Status = "cancelled" if description.status is WorkflowExecutionStatus.CANCELED else "failed"
        result = Result(run_id="", status=status, harness=harness_of(entry.job), reason=reason)
        order = await self.order(entry)
        return JobProgress(order.progress.cwd, ledger=LOST, result=result)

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

    async def cancel(self, entry: BatchEntry) -> None:
        with suppress(RPCError):  # It has ended meanwhile.
            await _call(self._loop, self._handle(entry).cancel())

    def _handle(self, entry: BatchEntry) -> WorkflowHandle[JobWorkflow, str]:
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
