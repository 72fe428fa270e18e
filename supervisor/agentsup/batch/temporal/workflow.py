"""One workflow for each job, with one activity. Stored histories replay this code: keep its commands in order."""

import asyncio
from datetime import timedelta

import msgspec
from msgspec.structs import replace
from temporalio import exceptions, workflow
from temporalio.common import RetryPolicy

from ...history.calls import LOST
from ...job import harness_of
from ...result import Result, Status
from .payloads import JobProgress, Order, encode

ACTIVITY = "agentsup-run"
MAX_LOSSES = 10


class _Outcome(msgspec.Struct, frozen=True):
    progress: JobProgress  # The latest that is known of the job.
    reason: str  # Why it has no result, if it has none.
    is_fault: bool = False  # The activity itself failed, as it would again.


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
                if not _outcome(activity, order.progress).progress.result:
                    await workflow.sleep(order.entry.policy.grace + 1)  # For a lost worker's keeper to end its agent.
            except asyncio.CancelledError:
                status = "cancelled"
                activity.cancel()
                await workflow.wait_condition(activity.done)
            outcome = _outcome(activity, order.progress)
            progress = outcome.progress
            if progress.result or status == "cancelled":
                break
            if outcome.is_fault and workflow.patched("a-fault-ends-the-job"):
                break
            order = replace(order, progress=progress)
        harness = harness_of(order.entry.job)
        unfinished = Result(run_id=progress.run_id, status=status, harness=harness, reason=outcome.reason)
        return encode(replace(progress, result=progress.result or unfinished))


def _outcome(activity: workflow.ActivityHandle[str], before: JobProgress) -> _Outcome:
    try:
        return _Outcome(msgspec.json.decode(activity.result(), type=JobProgress), "its worker stopped")
    except (exceptions.ActivityError, asyncio.CancelledError) as error:
        cause = error.__cause__
    if cause is None or isinstance(cause, exceptions.CancelledError):
        return _Outcome(before, "cancelled")
    if isinstance(cause, exceptions.TimeoutError):
        beats = cause.last_heartbeat_details
        return _Outcome(msgspec.json.decode(beats[0], type=JobProgress) if beats else before, str(cause))
    # Such a failure comes without the heartbeat, so the agent may have done anything since `before`.
    ledger = replace(before.ledger or LOST, effects=True, unreliable=True)
    return _Outcome(replace(before, ledger=ledger), str(cause)[:2000], is_fault=True)
