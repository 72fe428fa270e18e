"""Submits a batch and collects its results. A job's workflow id is its claim."""

import asyncio
import threading
from collections.abc import Sequence
from contextlib import suppress

import msgspec
import trio
from msgspec.structs import replace
from temporalio.client import Client, WorkflowExecutionStatus, WorkflowFailureError, WorkflowHandle
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from agentsup_harnesses.exceptions import UsageError

from ...recovery.ledger import LOST
from ...result import Result
from ..common import Finished, is_final
from ..jobs import Entry
from .workflow import VERSION, JobWorkflow, Order, Progress, Unreachable, connect, encode

MAX_JOB = 2**20
Handle = WorkflowHandle[JobWorkflow, str]


class Submission(msgspec.Struct):
    address: str
    namespace: str
    queue: str
    heartbeat: float
    name: str
    finished: Finished
    retry_failed: bool

    async def run(self, entries: Sequence[Entry]) -> None:
        """Cancelling this only stops the watching: the jobs go on."""
        if big := next((entry for entry in entries if len(msgspec.json.encode(entry)) > MAX_JOB), None):
            raise UsageError(f"job {big.id} is over 1 MiB, too large for Temporal", "put its data in a file")
        token, detach = trio.lowlevel.current_trio_token(), threading.Event()

        async def main() -> None:
            work = asyncio.create_task(self._run(entries, token))
            while not work.done() and not detach.is_set():
                await asyncio.wait([work], timeout=0.1)
            if work.done():
                work.result()

        try:
            await trio.to_thread.run_sync(lambda: asyncio.run(main()), abandon_on_cancel=True)
        except RPCError as error:
            raise Unreachable(f"Temporal refused a request: {error.message}", "run the batch again") from error
        finally:
            detach.set()

    async def _run(self, entries: Sequence[Entry], token: trio.lowlevel.TrioToken) -> None:
        client = await connect(self.address, self.namespace)
        waiting: dict[str, Handle] = {}
        tasks, ended = [], asyncio.Queue[tuple[Entry, asyncio.Task[Result]]]()

        def watch(entry: Entry, handle: Handle) -> None:
            waiting[entry.key] = handle
            tasks.append(asyncio.create_task(_result(entry, handle)))
            tasks[-1].add_done_callback(lambda task: ended.put_nowait((entry, task)))

        async def report(entry: Entry, result: Result, earlier: bool) -> bool:
            return await asyncio.to_thread(
                lambda: trio.from_thread.run(self.finished, entry, result, earlier, trio_token=token)
            )

        go_on = True
        for entry in entries:
            submitted = await self._submit(client, entry)
            if not isinstance(submitted, Result):
                watch(entry, submitted)
            elif not (go_on := await report(entry, submitted, earlier=True)):
                break
        cancelled = False
        while waiting:
            if not go_on and not cancelled:
                cancelled = True
                for handle in waiting.values():
                    with suppress(RPCError):  # It has ended meanwhile.
                        await handle.cancel()
            entry, task = await ended.get()
            del waiting[entry.key]
            go_on &= await report(entry, task.result(), earlier=False)

    async def _submit(self, client: Client, entry: Entry) -> Handle | Result:
        handle: Handle = client.get_workflow_handle(f"agentsup-{self.name}-{entry.key}")
        progress, status = Progress(str(entry.job.cwd)), None
        try:
            status = (await handle.describe()).status
        except RPCError as error:
            if error.status is not RPCStatusCode.NOT_FOUND:
                raise
        if status is WorkflowExecutionStatus.RUNNING:
            return handle
        if status is WorkflowExecutionStatus.COMPLETED:
            progress = msgspec.json.decode(await handle.result(), type=Progress)
            assert progress.result
            if is_final(progress.result, self.retry_failed):
                return progress.result
            progress = replace(progress, reported=len(progress.result.attempts) or progress.reported, result=None)
        elif status:  # Someone terminated it, and its ledger with it.
            progress = replace(progress, ledger=LOST)
        with suppress(WorkflowAlreadyStartedError):
            await client.start_workflow(
                JobWorkflow.run,
                encode(Order(VERSION, entry, self.heartbeat, progress)),
                id=handle.id,
                task_queue=self.queue,
                id_reuse_policy=WorkflowIDReusePolicy.ALLOW_DUPLICATE
                if status
                else WorkflowIDReusePolicy.REJECT_DUPLICATE,
            )
        return handle


async def _result(entry: Entry, handle: Handle) -> Result:
    try:
        result = msgspec.json.decode(await handle.result(), type=Progress).result
    except WorkflowFailureError as error:
        cancelled = (await handle.describe()).status is WorkflowExecutionStatus.CANCELED
        return Result(
            run_id="", status="cancelled" if cancelled else "failed", harness=entry.job.harness, reason=str(error.cause)
        )
    assert result
    return result
