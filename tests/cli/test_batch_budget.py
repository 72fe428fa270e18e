"""`--total-cost`, and the branches of a batch's jobs."""

import signal
import subprocess
from queue import SimpleQueue

import pytest

from agentsup.testing import Say, Shell
from tests.cli.test_batch import batch, write
from tests.helpers import NO_MODEL, agentsup, finish, keeper_of, lines, signal_all, start, task, wait_for


@pytest.fixture
def priced(stage):
    """The flags that make a request, which has 100 tokens of input, cost a dollar."""
    (stage.root / "config.toml").write_text("[prices]\nm = { input = 10000, output = 0 }\n")
    return ["--model=m", "--access=read", "--config", stage.root / "config.toml"]


def test_nothing_is_launched_once_the_total_is_spent_and_earlier_spending_counts(stage, priced):
    def model(request):
        if task(request) != "a":
            return Say("Done.")
        return NO_MODEL if request.calls else Shell("true")

    stage.model = model
    write(stage, "a", "b", "c", "d")
    done, statuses = batch(stage, *priced, "-j1", "--total-cost=2")
    assert (done.returncode, list(statuses.values())) == (1, ["failed", "succeeded", "pending", "pending"])
    assert "--total-cost of $2 is spent" in done.stderr and "~$2.00" in done.stderr.splitlines()[-1]
    agentsup(stage, "prune", "--older-than=0")
    write(stage, "a", {"id": "b", "prompt": "edited"}, "c", "d")
    done, statuses = batch(stage, *priced, "-j1", "--total-cost=3")
    assert list(statuses.values()) == ["failed", "succeeded", "pending", "pending"] and "~$3.00" in done.stderr


def test_what_a_killed_batch_had_spent_counts(stage, priced):
    stage.model = lambda request: Shell("touch busy; sleep 300" if request.calls else "true")
    process = start(stage, "batch", write(stage, "a", "b"), *priced, "-j1", "--total-cost=5")

    def spent():
        shown = agentsup(stage, "batch", stage.root / "jobs.jsonl", "--status", "--json", *priced).stdout
        return (lines(shown)[0]["usage"] or {}).get("estimated_cost_usd")

    wait_for(spent)
    process.kill()
    finish(process)
    wait_for(lambda: not stage.processes())
    assert batch(stage, *priced, "--total-cost=1")[1] == {"a": "pending", "b": "pending"}
    assert len(stage.launches()) == 1


@pytest.mark.parametrize("flag", ["--model=unheard-of", "--temporal=127.0.0.1:1", "--fallback=cursor"])
def test_a_total_that_cannot_be_enforced_is_refused(stage, flag):
    write(stage, "a")
    done, _ = batch(stage, "--total-cost=1", "--access=read", flag)
    assert done.returncode == 2 and "cannot be enforced" in done.stderr and not stage.launches()


def test_a_cost_that_is_not_known_stops_the_launches(stage, priced):
    stage.model = lambda request: Say("Done.")
    write(stage, {"id": "a", "prompt": "a", "model": "unheard-of"})
    batch(stage)
    write(stage, {"id": "a", "prompt": "a", "model": "unheard-of"}, "b")
    done, statuses = batch(stage, *priced, "--total-cost=9")
    assert statuses["b"] == "pending" and "what job a has cost is not known" in done.stderr


def test_jobs_in_worktrees_share_no_directory_and_get_branches_named_for_them(stage):
    git = ["git", "-C", stage.project, "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    subprocess.run([*git, "init", "-q"], check=True, env=stage.env)
    subprocess.run([*git, "commit", "-qm", "First", "--allow-empty"], check=True, env=stage.env)
    stage.model = lambda request: Say("Done.") if request.calls else Shell("echo new > file")
    path = write(stage, "lint", "docs")
    done, _ = batch(stage, "--worktree")
    branches = {result["id"]: result["changes"]["branch"] for result in lines(done.stdout)}
    assert "several jobs" not in done.stderr and "lint" in branches["lint"] and "docs" in branches["docs"]
    assert f"  branch {branches['lint']}\n" in agentsup(stage, "batch", path, "--status").stdout


def test_a_total_that_is_not_reached_holds_back_no_job(stage, steps, priced):
    harnesses = ["codex", "claude", "gemini"] * 2
    write(stage, *({"id": n, "harness": name, "prompt": steps.task, "model": "m"} for n, name in enumerate(harnesses)))
    done, _ = batch(stage, *priced, "--access=full", "-j3", "--share-cwd", "--total-cost=1000")
    assert done.returncode == 0 and done.stderr.endswith(f"~${len(stage.api.requests)}.00 in all\n")


def kill_before_the_log_is_read(stage, *flags):
    """The turn's tokens are then in the stream, and its model is named only in the session log."""
    batches, keepers = SimpleQueue(), []

    def model(request):
        stage.model = lambda request: Say("Done.")
        supervisor = batches.get()
        keepers.append(keeper_of(supervisor))
        keepers[0].suspend()  # Or it would suspend the agent with its supervisor, as it does under any cap.
        supervisor.send_signal(signal.SIGSTOP)
        return Say("Done.")

    def has_turn_ended():
        return any("turn.completed" in path.read_text() for path in stage.state.glob("runs/*/*/stdout.jsonl"))

    stage.model = model
    process = start(stage, "batch", stage.root / "jobs.jsonl", "-j1", *flags)
    batches.put(process)
    try:
        wait_for(has_turn_ended)
    finally:
        process.kill()
        signal_all(keepers, signal.SIGCONT)
    finish(process)
    wait_for(lambda: not stage.processes())


@pytest.mark.parametrize("cap", [[], ["--max-cost=2"]])
def test_a_job_whose_model_is_not_named_yet_holds_back_no_job(stage, cap):
    write(stage, "a", "b")
    kill_before_the_log_is_read(stage, "--access=read", "--total-cost=20", *cap)
    done, statuses = batch(stage, "-j1", "--access=read", "--total-cost=20", *cap)
    assert statuses == {"a": "succeeded", "b": "succeeded"} and len(stage.launches()) == 2
    assert "warning" not in done.stderr and "+ in all" not in done.stderr


def test_earlier_attempts_count_while_the_latest_has_no_price_yet(stage):
    stage.model = lambda request: NO_MODEL if request.calls else Shell("true")
    write(stage, "a")
    assert batch(stage)[1] == {"a": "failed"}
    write(stage, "a", "b")
    kill_before_the_log_is_read(stage, "--retry-failed", "--total-cost=20")
    done, statuses = batch(stage, "-j1", "--total-cost=0.000001")
    assert statuses == {"a": "pending", "b": "pending"} and "is spent" in done.stderr


def test_a_job_with_no_price_is_stopped_until_it_has_one(stage):
    stage.model = lambda request: Shell("sleep 0.2") if len(stage.api.requests) < 3 else Say("Done.")
    write(stage, {"id": "a", "prompt": "a", "harness": "claude", "model": "opus"}, "b")
    flags = ["-j1", "--access=full", "--total-cost=20"]
    done, statuses = batch(stage, *flags)
    assert statuses == {"a": "cancelled", "b": "pending"}
    assert "--total-cost cannot be enforced" in done.stderr and "[prices]" in done.stderr
    (stage.root / "config.toml").write_text("[prices]\nopus = { input = 1, output = 1 }\n")
    assert batch(stage, *flags, "--config", stage.root / "config.toml")[0].returncode == 0


def test_running_jobs_are_stopped_at_the_total_and_go_on_under_a_higher_one(stage, priced):
    stage.model = lambda request: Shell(f"sleep 0.3; echo {len(request.calls)}")
    write(stage, "a", "b", "c")
    done, statuses = batch(stage, *priced, "-j2", "--total-cost=4")
    assert statuses == {"a": "cancelled", "b": "cancelled", "c": "pending"} and "is spent" in done.stderr
    assert 4 <= len(stage.api.requests) <= 8  # Each job may have two requests in flight.
    stage.model = lambda request: Say("Done.")
    done, _ = batch(stage, *priced, "-j2", "--total-cost=20")
    rungs = {result["id"]: [attempt["rung"] for attempt in result["attempts"]] for result in lines(done.stdout)}
    assert (done.returncode, rungs["a"]) == (0, ["initial", "same_session"])
