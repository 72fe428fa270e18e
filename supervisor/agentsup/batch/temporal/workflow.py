"""One workflow for each job, with one activity; and what passes between client and worker."""

import asyncio
import logging
from datetime import timedelta

import msgspec
from msgspec.structs import replace
from temporalio import workflow
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError
from temporalio.runtime import Runtime, TelemetryConfig
from temporalio.service import RPCError

from agentsup_harnesses.exceptions import Error, UsageError

from ...recovery.ledger import Ledger
from ...result import Result, Status
from ..jobs import Entry

VERSION = 1
ACTIVITY = "agentsup-run"
MAX_LOSSES = 10


class Unreachable(Error):
    exit_code = 75


class Progress(msgspec.Struct, frozen=True):
    """What a job has done. It is an activity's heartbeat, and what the activity and the workflow return."""

    cwd: str  # Where the job began.
    run_id: str = ""
    ledger: Ledger | None = None
    reported: int = 0  # How many of the run's attempts an earlier workflow has accounted for.
    result: Result | None = None


class Order(msgspec.Struct, frozen=True):
    """The job has no environment: keys stay on the workers."""

    version: int
    entry: Entry
    heartbeat: float
    progress: Progress


@workflow.defn(name="agentsup-job", sandboxed=False, failure_exception_types=[msgspec.DecodeError])
class JobWorkflow:
    """Goes on only when a worker is lost or shuts down. Temporal's own retries would drop the ledger on a cancel."""

    @workflow.run
    async def run(self, payload: str) -> str:
        order = msgspec.json.decode(payload, type=Order)
        status: Status = "failed"
        for _ in range(MAX_LOSSES):
            activity = workflow.start_activity(
                ACTIVITY,
                encode(order),
                start_to_close_timeout=timedelta(days=366),
                heartbeat_timeout=timedelta(seconds=order.heartbeat),
                retry_policy=RetryPolicy(maximum_attempts=1),
                cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
            )
            try:
                await workflow.wait_condition(activity.done)
                if not _outcome(activity, order.progress)[0].result:
                    await workflow.sleep(order.entry.policy.grace + 1)  # For a lost worker's keeper to end its agent.
            except asyncio.CancelledError:
                status = "cancelled"
                activity.cancel()
                await workflow.wait_condition(activity.done)
            progress, reason = _outcome(activity, order.progress)
            if progress.result or status == "cancelled":
                break
            order = replace(order, progress=progress)
        unfinished = Result(run_id=progress.run_id, status=status, harness=order.entry.job.harness, reason=reason)
        return encode(replace(progress, result=progress.result or unfinished))


def _outcome(activity: workflow.ActivityHandle[str], before: Progress) -> tuple[Progress, str]:
    """The latest that is known of the job, and why it has no result if it has none."""
    try:
        return msgspec.json.decode(activity.result(), type=Progress), "its worker stopped"
    except (ActivityError, asyncio.CancelledError) as error:
        beats = getattr(error.__cause__, "last_heartbeat_details", ())
        return msgspec.json.decode(beats[0], type=Progress) if beats else before, str(error.__cause__ or "cancelled")


def encode(value: Order | Progress) -> str:
    return msgspec.json.encode(value).decode()


async def connect(address: str, namespace: str) -> Client:
    quiet = Runtime(telemetry=TelemetryConfig(logging=None))  # By default it logs to stdout.
    logging.getLogger("temporalio").addHandler(logging.NullHandler())
    try:
        client = await asyncio.wait_for(Client.connect(address, namespace=namespace, runtime=quiet), 15)
        await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=namespace))
    except RPCError as error:
        raise UsageError(f"Temporal refused the namespace: {error.message}", "check --namespace") from error
    except (RuntimeError, ValueError, TimeoutError) as error:
        hint = "`temporal server start-dev` starts one on localhost:7233"
        raise Unreachable(f"cannot reach a Temporal server at {address}", hint) from error
    return client
