"""One workflow for each job, with one activity; and what passes between client and worker."""

import asyncio
from datetime import timedelta

import msgspec
from temporalio import workflow
from temporalio.client import Client
from temporalio.common import RetryPolicy

from agentsup_harnesses.exceptions import Error
from agentsup_harnesses.ledger import Ledger

from ...result import Result
from ..jobs import Entry

VERSION = 1
ACTIVITY = "agentsup-run"
MAX_LOSSES = 10


class Unreachable(Error):
    exit_code = 75


class Progress(msgspec.Struct, frozen=True):
    """An activity's heartbeat, and what it returns."""

    run_id: str
    ledger: Ledger
    result: Result | None = None


class Order(msgspec.Struct, frozen=True):
    """The job has no environment: keys stay on the workers."""

    version: int
    entry: Entry
    progress: Progress | None = None


@workflow.defn(name="agentsup-job", sandboxed=False)
class JobWorkflow:
    @workflow.run
    async def run(self, order: str, heartbeat: float, grace: float) -> str:
        # A verdict is returned, never raised, so Temporal retries only when a worker is lost or shuts down.
        pause = timedelta(seconds=grace + 1)  # For the lost worker's keeper to end its agent.
        progress: str = await workflow.execute_activity(
            ACTIVITY,
            order,
            start_to_close_timeout=timedelta(days=366),
            heartbeat_timeout=timedelta(seconds=heartbeat),
            retry_policy=RetryPolicy(pause, 1, pause, MAX_LOSSES),
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )
        return progress


def encode(value: Order | Progress) -> str:
    return msgspec.json.encode(value).decode()


async def connect(address: str, namespace: str) -> Client:
    try:
        return await asyncio.wait_for(Client.connect(address, namespace=namespace), 15)
    except (RuntimeError, ValueError, TimeoutError) as error:
        hint = "`temporal server start-dev` starts one on localhost:7233"
        raise Unreachable(f"cannot reach a Temporal server at {address}", hint) from error
