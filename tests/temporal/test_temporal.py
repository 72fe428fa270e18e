"""Batches on a real `temporal server start-dev`."""

import json
import signal

import psutil
import pytest

from agentsup.testing import Say, Shell
from tests.helpers import HANG, NO_MODEL, agentsup, finish, git, in_turn, running, until_busy, wait_for, with_faults
from tests.temporal.cluster import results


def agents(stage):
    return running(stage, "sleep")


def until_heartbeat(cluster, text):
    (workflow,) = json.loads(
        wait_for(lambda: (out := cluster.ask("workflow", "list", "-o", "json").stdout).count("{") and out)
    )
    id = workflow["execution"]["workflowId"]
    wait_for(lambda: text in cluster.ask("workflow", "describe", "-w", id).stdout)
    return id


@pytest.mark.parametrize(("second", "rungs"), [("two", ["initial"]), ("one", ["initial", "same_session"])])
def test_another_worker_finishes_the_job_of_a_killed_one(stage, steps, cluster, second, rungs):
    secret = "made-up-key-of-the-worker"
    stage.model = with_faults(steps, step_1=[Shell(f"echo {secret} > key")], step_3=[HANG])
    first, batch = cluster.worker("one", API_KEY=secret), cluster.batch({"prompt": steps.task})
    until_busy(stage)
    id = until_heartbeat(cluster, "touch busy")
    seen = cluster.ask("workflow", "describe", "-w", id).stdout
    cluster.worker(second, API_KEY=secret)
    first.kill()
    (result,) = results(batch)
    assert (result["text"], [attempt["rung"] for attempt in result["attempts"]]) == (steps.answer, rungs)
    assert steps.counts(stage.project) == [1, 1, 1]
    history = cluster.ask("workflow", "show", "-w", id, "--detailed").stdout
    assert steps.task in history and "echo [redacted]" in seen and secret not in history + seen


def test_a_final_verdict_is_not_retried_until_asked(stage, cluster):
    stage.model = in_turn(NO_MODEL, Say("Done."))
    cluster.worker("one")
    for flags, status, requests in (
        ([], "failed", 1),
        ([], "failed", 1),
        (["--retry-failed"], "succeeded", 2),
        ([], "succeeded", 2),
    ):
        assert results(cluster.batch({"prompt": "Go."}, flags=flags))[0]["status"] == status
        assert len(stage.api.requests) == requests


def test_a_failed_required_job_cancels_the_others(stage, cluster):
    stage.model = lambda request: HANG if request.messages[0].startswith("Hang.") else (until_busy(stage), NO_MODEL)[1]
    cluster.worker("one")
    batch = cluster.batch({"prompt": "Hang."}, {"prompt": "Fail.", "required": True}, flags=["--share-cwd"])
    assert [result["status"] for result in results(batch)] == ["cancelled", "failed"] and not agents(stage)


@pytest.mark.parametrize("how", ["stopped", "cut off"])
def test_a_worker_that_is_stopped_or_cut_off_ends_its_agent(stage, cluster, how):
    stage.model = in_turn(HANG)
    worker, _ = cluster.worker("one"), cluster.batch({"prompt": "Go."})
    until_busy(stage)
    if how == "stopped":
        worker.send_signal(signal.SIGTERM)
        assert finish(worker).returncode == 143
    else:
        cluster.server.send_signal(signal.SIGSTOP)
        wait_for(lambda: not psutil.Process(worker.pid).children())
    assert not agents(stage)


def test_no_server_is_a_clear_error(stage):
    done = agentsup(stage, "worker", "--temporal", "127.0.0.1:1")
    assert done.returncode == 75 and "cannot reach" in done.stderr


@pytest.mark.parametrize("how", ["cancel", "terminate"])
def test_a_job_that_is_ended_between_workers_gets_no_bare_prompt(stage, steps, cluster, how):
    stage.model = with_faults(steps, step_3=[HANG])
    first, batch = cluster.worker("one"), cluster.batch({"prompt": steps.task, "grace": 1})
    until_busy(stage)
    id = until_heartbeat(cluster, "touch busy")
    first.send_signal(signal.SIGTERM)
    finish(first)
    cluster.ask("workflow", how, "-w", id)
    cluster.worker("two")
    assert results(batch)[0]["status"] == {"cancel": "cancelled", "terminate": "failed"}[how]
    assert results(cluster.batch({"prompt": steps.task, "grace": 1}))[0]["status"] == "succeeded"
    if how == "cancel":
        assert steps.counts(stage.project) == [1, 1, 1]
    else:
        assert "Check the workspace" in stage.api.requests[-1].messages[0]


def test_a_verdict_that_did_not_reach_the_server_is_not_retried(stage, cluster):
    def model(request):
        cluster.server.send_signal(signal.SIGSTOP)
        return NO_MODEL

    stage.model = lambda request: (until_heartbeat(cluster, "run_id"), model(request))[1]
    first, batch = cluster.worker("one"), cluster.batch({"prompt": "Go."}, flags=["--heartbeat=20"])
    while "job 0: failed" not in (line := first.stderr.readline()):
        assert line
    first.kill()
    cluster.server.send_signal(signal.SIGCONT)
    cluster.worker("one")
    assert results(batch)[0]["failure"]["class"] == "model_unavailable" and len(stage.launches()) == 1


def test_a_job_is_retried_where_it_began(stage, steps, cluster):
    stage.model = with_faults(steps, step_3=[NO_MODEL])
    cluster.worker("one")
    results(cluster.batch({"prompt": steps.task}))
    again = ["batch", stage.root / "jobs.jsonl", "--temporal", cluster.address, "--retry-failed"]
    assert agentsup(stage, *again, cwd=stage.home).returncode == 0 and steps.counts(stage.project) == [1, 1, 1]


def test_what_temporal_would_refuse_is_a_usage_error(stage, cluster):
    assert "--namespace" in agentsup(stage, "worker", "--temporal", cluster.address, "--namespace=nope").stderr
    assert "too large for Temporal" in finish(cluster.batch({"prompt": "x" * 2**20})).stderr
    cluster.worker("one")
    stage.model = in_turn(Say("Done."))
    assert results(cluster.batch({"prompt": "x" * 600_000}))[0]["status"] == "succeeded"  # Temporal warns of this.


def test_jobs_start_at_the_base_that_the_batch_fixed_when_it_submitted_them(stage, repository, cluster):
    stage.model = in_turn(Shell("touch fixed"), Say("Done."))
    base = git(stage, "rev-parse", "HEAD").strip()
    batch = cluster.batch({"prompt": "Go.", "worktree": True, "verify": ["sh tests/run.sh"]})
    wait_for(lambda: "{" in cluster.ask("workflow", "list", "-o", "json").stdout)
    git(stage, "commit", "-q", "--allow-empty", "-m", "Meanwhile")
    (stage.project / "a.txt").write_text("not committed\n")
    cluster.worker("one")
    (result,) = results(batch)
    assert result["verified"] and git(stage, "rev-parse", result["changes"]["branch"] + "~").strip() == base
