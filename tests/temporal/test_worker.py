"""A worker's races, in an order that no real server can be made to keep."""

import asyncio
from types import SimpleNamespace

import pytest
import trio
from temporalio.testing import ActivityEnvironment

from agentsup.batch.temporal.payloads import JobProgress
from agentsup.batch.temporal.slots import Slots
from agentsup.batch.temporal.worker import Runner


@pytest.mark.parametrize("turns_of_the_loop", range(4))
def test_a_cancel_that_comes_with_news_of_the_job_ends_it(tmp_path, turns_of_the_loop):
    async def work(_):
        await trio.sleep(10)
        return "it went on to its end"

    async def cancel_after_news():
        job = SimpleNamespace(work=work, changed=asyncio.Event(), progress=JobProgress(str(tmp_path)))
        environment, has_beaten = ActivityEnvironment(), asyncio.Event()
        environment.on_heartbeat = lambda _: has_beaten.set()
        runner = Runner(tmp_path, {}, print, Slots(1))
        attending = asyncio.create_task(environment.run(runner._attend, job, 600))
        await has_beaten.wait()
        job.changed.set()
        for _ in range(turns_of_the_loop):
            await asyncio.sleep(0)
        environment.cancel()
        return await attending

    assert asyncio.run(cancel_after_news()) is None
