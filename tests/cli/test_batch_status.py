"""What a batch says of its jobs afterwards."""

import pytest

from agentsup import UsageError
from agentsup.batch import state
from agentsup.store import names, runs
from tests.cli.test_batch import asked, batch, by_prompt, write
from tests.helpers import HANG, NO_MODEL, agentsup, finish, lines, start, until_busy, wait_for


def standings(stage):
    done = agentsup(stage, "batch", stage.root / "jobs.jsonl", "--status", "--json")
    assert done.returncode == 0
    return {each["id"]: each["status"] for each in lines(done.stdout)}


def test_status_shows_each_job_in_80_columns_and_launches_nothing(stage):
    by_prompt(stage, b=NO_MODEL)
    write(stage, {"id": "a", "prompt": "a", "harness": "claude"}, "b")
    done, _ = batch(stage, "-j1")
    assert "agentsup: failed: b: The model is not available." in done.stderr.splitlines()[-4:]
    path = write(stage, {"id": "a", "prompt": "a", "harness": "claude"}, "b", "\x1b[31m" + "long" * 40)
    shown = agentsup(stage, "batch", path, "--status").stdout
    rows = [row.split() for row in shown.splitlines()]
    first, second = lines(done.stdout)
    assert rows[1][:3] == ["a", "succeeded", first["run_id"]] and "$" in rows[1][3]
    assert rows[2][:3] == ["b", "failed", second["run_id"]] and rows[3][1:] == ["pending", "-", "-"]
    fitted = [line for line in shown.splitlines() if "`agentsup batch " not in line]  # A command is never cut.
    assert max(map(len, fitted)) <= 80 and "\x1b" not in shown and asked(stage) == ["a", "b"]


def test_status_tells_a_running_job_from_an_abandoned_one_whose_state_alone_can_be_dropped(stage):
    by_prompt(stage, a=HANG)
    path = write(stage, "a", "b")
    process = start(stage, "batch", path, "-j1")
    until_busy(stage)
    assert standings(stage) == {"a": "running", "b": "pending"}
    with pytest.raises(runs.RunBusy):
        state.forget(stage.state, path)
    process.kill()
    finish(process)
    wait_for(lambda: not stage.processes())
    assert standings(stage) == {"a": "abandoned", "b": "pending"}
    assert state.forget(stage.state, path) == 1


def test_a_run_knows_its_job_until_the_batch_is_forgotten(stage):
    by_prompt(stage)
    path = write(stage, "a")
    batch(stage)
    (run,) = runs.every(stage.state)
    assert state.forget(stage.state, path, dry=True) == 1 and names.job_id(run) == "a"
    state.forget(stage.state, path)
    assert names.job_id(run) is None and run.status() == "succeeded"
    with pytest.raises(UsageError, match="no state"):
        state.forget(stage.state, path)
    batch(stage)
    assert asked(stage) == ["a", "a"]
