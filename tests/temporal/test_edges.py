"""Kept options, faults, sizes, a backlog and credentials, on a real server."""

import asyncio
import json
import socket
from datetime import timedelta

import pytest
from temporalio import activity
from temporalio.client import Client
from temporalio.worker import Worker

from agentsup.batch.temporal.workflow import ACTIVITY, JobWorkflow
from agentsup.testing import Say, Shell, UsageLimit
from tests.cli.test_after import does_its_prompt
from tests.cli.test_batch_limits import log_twice
from tests.helpers import NO_MODEL, PATIENCE, agentsup, finish, in_turn, lines, start, task, with_faults
from tests.temporal.cluster import results


def latest_start(home):
    journal = max(home.glob("runs/*")) / "journal.jsonl"
    return [record for record in lines(journal.read_text()) if record["type"] == "run_started"][-1]


def test_a_retried_job_keeps_its_options_unless_they_are_given_anew(stage, cluster):
    stage.model = in_turn(NO_MODEL)
    cluster.worker("one")
    results(cluster.batch({"prompt": "Go."}, flags=["--access=read", "--linger=7", "--notify", "cat >> notices"]))
    results(cluster.batch({"prompt": "Go."}, flags=["--retry-failed", "--max-attempts=3"]))
    begun = latest_start(stage.root / "one")
    assert (begun["job"]["access"], begun["policy"]["linger"], begun["policy"]["max_attempts"]) == ("read", 7, 3)
    assert len(lines((stage.project / "notices").read_text())) == 2


def test_a_flag_that_a_line_overrules_gets_a_warning_and_a_check_that_comes_too_late_is_refused(stage, cluster):
    stage.model = in_turn(NO_MODEL, Say("Done."))
    cluster.worker("one")

    def batch(*flags):
        return finish(cluster.batch({"prompt": "Go.", "access": "edit", "linger": 7}, flags=flags))

    assert batch("--access=read").returncode == 2 and "overruled" not in batch("--linger=9").stderr
    assert "--linger is overruled" in batch("--retry-failed", "--linger=9", "--verify=true").stderr
    assert [batch(f"--verify={check}").returncode for check in ("true", "false")] == [0, 2]


def test_a_job_in_a_new_worktree_on_another_worker_is_told_that_its_files_are_not_there(stage, repository, cluster):
    stage.model = in_turn(Shell("echo half > work"), NO_MODEL, Say("Done."))
    first = cluster.worker("one")
    results(cluster.batch({"prompt": "Go.", "worktree": True}))
    first.terminate()
    finish(first)
    cluster.worker("two")
    results(cluster.batch({"prompt": "Go.", "worktree": True}, flags=["--retry-failed"]))
    prompt = stage.api.requests[-1].messages[-1]
    assert "echo half" in prompt and "are not in this one" in prompt
    assert "Go on from there" not in prompt and "Files changed" not in prompt


def test_another_directory_is_refused_an_edit_is_named_and_status_starts_nothing(stage, cluster):
    stage.model = in_turn(Say("Done."))
    cluster.worker("one")
    (result,) = results(cluster.batch({"prompt": "Go."}))
    moved = finish(cluster.batch({"prompt": "Go."}, {"prompt": "New."}, flags=["--cwd", stage.home]))
    assert moved.returncode == 2 and f"ran in {stage.project}" in moved.stderr
    shown = results(cluster.batch({"prompt": "Go."}, {"prompt": "New."}, flags=["--status"]))
    assert [(each["status"], each["run_id"]) for each in shown] == [("succeeded", result["run_id"]), ("pending", None)]
    assert "its line has changed" in finish(cluster.batch({"prompt": "Edited."})).stderr
    assert len(stage.launches()) == 2


def test_a_batch_that_ends_with_requests_in_flight_exits_cleanly(stage, cluster):
    """The SDK finishes them on threads of its own, which must not meet Python's teardown."""
    stage.model = in_turn(Say("Done."))
    cluster.worker("one")
    results(cluster.batch({"prompt": "Go."}))
    jobs = [{"prompt": "Go."}] * 200
    for _ in range(8):
        refused = finish(cluster.batch(*jobs, flags=["--cwd", stage.home]))
        assert refused.returncode == 2 and refused.stderr.endswith("use a copy of the job file\n")


def test_a_fault_on_the_worker_loses_neither_the_run_nor_its_ledger(stage, steps, cluster):
    stage.model = with_faults(steps, step_3=[NO_MODEL])
    first = cluster.worker("one")
    (failed,) = results(cluster.batch({"prompt": steps.task}))
    (journal,) = stage.root.glob("one/runs/*/journal.jsonl")
    journal.write_text(journal.read_text() + '{"type": "run_started", "version": 99}\n')
    (fault,) = results(cluster.batch({"prompt": steps.task}, flags=["--retry-failed"]))
    assert (fault["status"], fault["run_id"]) == ("failed", failed["run_id"]) and "newer" in fault["reason"]
    first.terminate()
    finish(first)
    cluster.worker("two")
    assert results(cluster.batch({"prompt": steps.task}))[0]["status"] == "succeeded"
    assert steps.counts(stage.project) == [1, 1, 1]


def serve(cluster, run, until):
    """A worker with the real workflow and a stand-in for the activity."""

    async def main():
        client = await Client.connect(cluster.address)
        async with Worker(client, task_queue="agentsup", workflows=[JobWorkflow], activities=[run]):
            return await asyncio.to_thread(until)

    return asyncio.run(main())


def test_an_activity_that_fails_is_not_run_again_and_its_job_gets_no_bare_prompt(stage, cluster):
    orders = []

    @activity.defn(name=ACTIVITY)
    async def broken(payload: str) -> str:
        orders.append(payload)
        raise RuntimeError("broken")

    (result,) = serve(cluster, broken, lambda: results(cluster.batch({"prompt": "Go."})))
    assert (result["status"], len(orders)) == ("failed", 1) and "broken" in result["reason"]
    stage.model = in_turn(Say("Done."))
    cluster.worker("one")
    assert results(cluster.batch({"prompt": "Go."}))[0]["status"] == "succeeded"
    assert "Check the workspace" in stage.api.requests[-1].messages[0]


def test_large_text_outside_ascii_arrives_and_an_answer_is_not_taken_for_a_secret(stage, cluster):
    answers = {"я" * 400_000: "😀" * 180_000, "Key?": '{"key": "PROJ-1234"}', "More.": "😀" * 600_000}
    stage.model = lambda request: Say(answers[task(request)])
    cluster.worker("one")
    emoji, key, cut = results(cluster.batch(*({"prompt": prompt} for prompt in answers)))
    assert (emoji["text"], key["text"]) == ("😀" * 180_000, '{"key": "PROJ-1234"}')
    assert cut["status"] == "succeeded" and "is cut" in cut["warnings"][-1] and len(stage.launches()) == 3
    assert "too large for Temporal" in finish(cluster.batch({"prompt": "я" * 600_000})).stderr


def test_a_backlog_is_watched_and_its_last_job_may_end_first(stage, cluster):
    """More jobs than the server allows long polls, which is 1,200."""
    batch = cluster.batch(*[{"prompt": "Go."}] * 1399, {"prompt": "Last.", "required": True})

    async def end_the_last_job():
        client = await Client.connect(cluster.address)
        async with asyncio.timeout(PATIENCE):
            while (await client.count_workflows()).count < 1400:
                await asyncio.sleep(0.5)
        async for found in client.list_workflows():
            handle = client.get_workflow_handle(found.id)
            (begun, *_) = (await handle.fetch_history(rpc_timeout=timedelta(seconds=PATIENCE))).events
            if b"Last." in begun.SerializeToString():
                await handle.terminate()
                return

    asyncio.run(end_the_last_job())
    first = batch.stdout.readline()
    assert first, batch.stderr.read()
    assert (json.loads(first)["id"], json.loads(first)["status"]) == (1399, "failed")
    batch.terminate()
    assert len(batch.stdout.readlines()) == 1399 and batch.wait() == 143


def test_the_sdks_profile_gives_the_address_and_namespace(stage, cluster):
    profile = stage.root / "temporal.toml"
    profile.write_text(f'[profile.night]\naddress = "{cluster.address}"\nnamespace = "nope"\n')
    env = {"TEMPORAL_CONFIG_FILE": str(profile), "TEMPORAL_PROFILE": "night"}
    assert "Namespace nope" in agentsup(stage, "worker", env=env).stderr
    missing = agentsup(stage, "worker", env=env | {"TEMPORAL_PROFILE": "day"})
    assert missing.returncode == 2 and "day" in missing.stderr


@pytest.mark.parametrize("env", [{"TEMPORAL_TLS": "true"}, {"TEMPORAL_API_KEY": "made-up-key"}])
def test_tls_is_used_when_it_is_asked_for_and_with_an_api_key(stage, env):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(PATIENCE)
        worker = start(stage, "worker", "--temporal", f"127.0.0.1:{server.getsockname()[1]}", env=env)
        connection, _ = server.accept()
        with connection:
            greeting = connection.recv(2)
    done = finish(worker)
    assert greeting == b"\x16\x03"  # A TLS handshake.
    assert done.returncode == 75 and "made-up-key" not in done.stderr


def test_no_child_gets_a_workers_temporal_variables_unless_they_are_passed(stage, cluster):
    names = "env | grep ^TEMPORAL_ | cut -d= -f1"
    stage.model = in_turn(Shell(f"{names} > of-agent"), Say("Done."))
    cluster.worker("one", TEMPORAL_MARKER="made-up", TEMPORAL_PASSED="made-up")
    job = {"prompt": "Go.", "verify": [f"{names} > of-check"], "pass_env": ["TEMPORAL_PASSED"]}
    assert results(cluster.batch(job))[0]["verified"]
    assert [(stage.project / name).read_text() for name in ("of-agent", "of-check")] == ["TEMPORAL_PASSED\n"] * 2


def test_data_is_sent_exactly_unless_it_has_a_secret_of_the_workers(stage, cluster):
    answers = {"policy": {"password_min": "twelve"}, "leak": {"note": "it is made-up-value"}}
    stage.model = lambda request: Say(json.dumps(answers[request.messages[0].split()[0]]))
    cluster.worker("one", MY_TOKEN="made-up-value")
    policy, leak = results(cluster.batch(*({"prompt": name, "schema": {"type": "object"}} for name in answers)))
    assert (policy["verified"], policy["data"]) == (True, answers["policy"])
    assert (leak["status"], leak["failure"]["obstacle"]) == ("failed", "not_sent") and "made-up" not in json.dumps(leak)


def test_writers_take_turns_across_workers(stage, cluster):
    log = log_twice(stage)
    for name in ("one", "two"):
        cluster.worker(name)
    results(cluster.batch(*({"prompt": name} for name in "abcde")))
    assert log.read_text().split()[::2] == log.read_text().split()[1::2] != []


def test_a_job_builds_on_others_and_the_batch_lands(stage, repository, cluster):
    stage.model = does_its_prompt
    cluster.worker("state")
    jobs = [
        {"prompt": "echo a > a"},
        {"prompt": "ask"},
        {"prompt": "cat a b > c", "after": [0, 1], "verify": "test -e c"},
    ]
    assert [each["status"] for each in results(cluster.batch(*jobs, flags=["--worktree"]))] == [
        "succeeded",
        "failed",
        "pending",
    ]
    (asked,) = [run["run_id"] for run in lines(agentsup(stage, "runs", "--json").stdout) if run["needs_you"]]
    assert agentsup(stage, "resume", asked, "echo b > b").returncode == 0
    landed = results(cluster.batch(*jobs, flags=["--worktree", "--land"]))
    assert [each["status"] for each in landed] == ["landed"] * 3 and (stage.project / "c").read_text() == "a\nb\n"


def test_a_job_that_waits_for_a_reset_holds_no_slot_of_its_worker(stage, cluster):
    stage.model = lambda request: UsageLimit() if request.harness == "codex" else Say("Done.")
    cluster.worker("one")
    jobs = [
        *[{"prompt": "Go."}] * 5,
        {"prompt": "Go.", "harness": "claude", "after": [6]},
        {"prompt": "Go.", "harness": "claude"},
    ]
    process = cluster.batch(*jobs, flags=["--access=read", "--wait-for-reset=3h"])
    assert [json.loads(process.stdout.readline())["id"] for _ in range(2)] == [6, 5]


def test_a_worker_gives_a_named_target_its_own_env(stage, cluster):
    stage.model = in_turn(Shell("echo $ACCOUNT > seen"), Say("Done."))
    for name in ("worker", "submitter"):
        (stage.root / name / "agentsup").mkdir(parents=True)
        (stage.root / name / "agentsup/config.toml").write_text(
            f'targets.spare = {{ harness = "codex", env.ACCOUNT = "{name}" }}'
        )
    cluster.worker("one", XDG_CONFIG_HOME=str(stage.root / "worker"))
    flags = ["--config", stage.root / "submitter/agentsup/config.toml"]
    (result,) = results(cluster.batch({"prompt": "Go.", "harness": "spare"}, flags=flags))
    assert (result["attempts"][0]["target"], (stage.project / "seen").read_text()) == ("spare", "worker\n")
