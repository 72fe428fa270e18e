"""What the release left on a Temporal server keeps working."""

import asyncio
import json
from contextlib import ExitStack

import msgspec
import pytest
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer

from agentsup.batch.temporal.payloads import JobProgress, Order
from agentsup.batch.temporal.workflow import JobWorkflow
from tests.helpers import wait_for
from tests.stored.samples import SAMPLES, holds, relocated
from tests.temporal.cluster import Cluster


@pytest.fixture(params=["v1-temporal", "v2-temporal"])
def sample(request):
    return SAMPLES / request.param


@pytest.mark.parametrize(("name", "kind"), [("order", Order), ("heartbeat", JobProgress), ("final", JobProgress)])
def test_a_stored_payload_opens_whole(sample, name, kind):
    stored = (sample / f"{name}.json").read_text()
    opened = msgspec.json.decode(stored, type=kind)
    expected = json.loads(stored)
    expected.pop("whole", None)  # Only workers of version 2 looked at it.
    assert holds(json.loads(msgspec.json.encode(opened)), expected)


def test_a_stored_workflow_replays(sample):
    history = WorkflowHistory.from_json("stored", (sample / "history.json").read_text())
    replayed = asyncio.run(Replayer(workflows=[JobWorkflow]).replay_workflow(history, raise_on_replay_failure=False))
    assert replayed.replay_failure is None


def test_a_stored_job_that_is_half_done_is_finished_by_a_worker(sample, stage, steps):
    order = json.loads(relocated(stage, sample / "order.json"))
    order["progress"] = json.loads(relocated(stage, sample / "heartbeat.json"))
    with ExitStack() as stack:
        cluster = Cluster(stage, stack)
        cluster.worker("new")
        payload = json.dumps(json.dumps(order))
        done = cluster.ask("workflow", "execute", "--type=agentsup-job", "-t", "agentsup", "-i", payload, "-o", "json")
    wait_for(lambda: not stage.processes())
    result = json.loads(json.loads(done.stdout)["result"])["result"]
    assert (result["status"], result["text"]) == ("succeeded", steps.answer)
    assert steps.counts(stage.project) == [0, 0, 1]  # The release did the first two, elsewhere.
