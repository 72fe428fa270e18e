"""A batch with worktrees, a setup and checks is killed again and again. `make soak` does so a hundred times."""

import json
import os
import random
import re
import subprocess
import time
from collections import Counter

from agentsup.testing import Say, Shell
from tests.helpers import agentsup, finish, git, lines, start

KILLS = int(os.environ.get("SOAK_KILLS", "8"))
SETUP = "sleep 0.05; echo KEY=1 > .env; touch dependency"
CHECK = "test -e .env -a -e dependency && sleep 0.05 && date > coverage && sh tests/run.sh && test -s job-*"
# A kill follows one of these records within moments, so it falls into the phase that the record begins.
PHASES = {
    "making the worktree, and its setup": '"worktree_planned"',
    "the first snapshot": '"worktree_set_up"',
    "the turn": '"attempt_started"',
    "the snapshot after the turn": '"attempt_ended"',
    "the check": '"check_started"',
    "the snapshot after the check": '"check_ended"',
    "the commit": '"do":"commit"',
    "removing the worktree": '"committed"',
}


def model(request):
    name = re.search(r"job-\d+-\d", request.messages[0])[0]
    if any("edited" in output for _, output in request.calls):
        return Say("Done.")
    return Shell(f"echo {name} > {name}; touch fixed; echo {name} > results.log; echo edited")


def count(stage, mark):
    return sum(path.read_text().count(mark) for path in stage.state.glob("runs/*/journal.jsonl"))


def kill_after(stage, words, mark, delay):
    """False if the batch ended first."""
    before = count(stage, mark)
    process = start(stage, *words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None and count(stage, mark) == before:
        time.sleep(0.002)
    time.sleep(delay)
    process.kill()
    return finish(process).returncode < 0


def assert_delivered(stage, result):
    name = result["id"]
    changes = result["changes"]
    assert result["verified"] and all(check["passed"] for check in result["checks"]), result
    finished = [each for each in result["attempts"] if each["state"] == "completed"]
    assert finished == result["attempts"][-1:], "a finished turn was run again"
    assert git(stage, "diff", "--name-only", "HEAD", changes["branch"]).split() == ["fixed", name]
    assert [file["path"] for file in changes["files"]] == ["fixed", name]
    assert "results.log" in changes["kept"]  # So is what a killed check has left, which could be a person's.
    git(stage, "clone", "-q", "--branch", changes["branch"], ".", stage.root / name)
    subprocess.run(f"{SETUP}; {CHECK}", shell=True, cwd=stage.root / name, check=True)


def test_every_job_ends_verified_on_its_branch_however_often_the_batch_is_killed(stage, repository):
    (stage.project / ".git/info/exclude").write_text("*.log\n")
    stage.model = model
    chance = random.Random(0)
    kills = Counter()
    for round_ in range(KILLS):
        names = [f"job-{round_}-{number}" for number in range(4)]
        path = stage.root / f"{round_}.jsonl"
        path.write_text("".join(json.dumps({"id": name, "prompt": name}) + "\n" for name in names))
        words = ["batch", path, "-j2", "--harness=claude", "--worktree", "--setup", SETUP, "--verify", CHECK, "--json"]
        words += ["--max-attempts=99"]
        while kills.total() < KILLS:
            phase = min(PHASES, key=lambda phase: kills[phase])
            if not kill_after(stage, words, PHASES[phase], chance.choice([0, 0.005, 0.02, 0.06]) * chance.random()):
                break
            kills[phase] += 1
        results = lines(agentsup(stage, *words).stdout)
        assert sorted(result["id"] for result in results) == names
        for result in results:
            assert_delivered(stage, result)
        if kills.total() == KILLS:
            break
    assert kills.total() == KILLS and set(kills) == set(PHASES)
    assert (git(stage, "status", "-s"), len(git(stage, "worktree", "list").splitlines())) == ("", 1)
    assert not list(stage.state.glob("worktrees/*"))
