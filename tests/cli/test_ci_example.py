"""The shell steps of `examples/github-workflow.yml`, on the simulated CLIs, with a bare repository for GitHub."""

import json
import shutil
import subprocess

import pytest
import yaml

from agentsup.testing import HttpError, Say, Shell
from tests.helpers import ROOT, console_script, git, in_turn

DONE = Say("All tests pass.")
JOBS = yaml.safe_load((ROOT / "examples/github-workflow.yml").read_text())["jobs"]
STEPS = {step["name"]: step["run"] for job in JOBS.values() for step in job["steps"] if "run" in step}


@pytest.fixture
def runner(stage, repository):
    """Runs a step, in a shallow clone for each job."""
    console_script(stage, "agentsup")
    (stage.root / "bin/jq").symlink_to(shutil.which("jq") or pytest.skip("the workflow needs jq"))
    for name, body in {"pytest": "pwd; exec sh tests/run.sh", "gh": f'echo "$@" > {stage.root}/gh'}.items():
        (stage.root / "bin" / name).write_text(f"#!/bin/sh\n{body}\n")
        (stage.root / "bin" / name).chmod(0o755)
    git(stage, "commit", "-q", "--allow-empty", "-m", "Second")
    git(stage, "clone", "-q", "--bare", ".", stage.root / "origin")
    for job in JOBS:
        git(stage, "clone", "-q", "--depth=1", f"file://{stage.root}/origin", stage.root / job)
    files = {"RUNNER_TEMP": "tmp", "GITHUB_OUTPUT": "output", "GITHUB_STEP_SUMMARY": "summary"}
    env = stage.env | {name: str(stage.root / path) for name, path in files.items()}
    env |= {"GITHUB_RUN_ID": "7", "GITHUB_REF_NAME": "main"}

    def run(step, job="agent", **more):
        argv = ["bash", "-e", "-c", STEPS[step]]
        return subprocess.run(argv, env=env | more, cwd=stage.root / job, stdin=subprocess.DEVNULL).returncode

    return run


def test_green_work_becomes_a_draft_whose_body_starts_with_the_answer(stage, runner):
    stage.model = lambda request: (
        Say(f"I made {request.calls[0][1].strip()}/fixed.") if request.calls else Shell("touch fixed; pwd")
    )
    assert [runner(step) for step in ("Fix the tests", "Bundle the branch", "Show the summary")] == [0, 0, 0]
    branch = (stage.root / "output").read_text().strip().removeprefix("branch=")
    assert runner("Open a draft", "pull-request", BRANCH=branch) == 0
    assert git(stage, "-C", stage.root / "origin", "ls-tree", "--name-only", "agentsup/nightly-7", "fixed") == "fixed\n"
    *_, body = (stage.root / "gh").read_text().split()
    body = (stage.root / body).read_text()
    session = json.loads((stage.root / "tmp/result.json").read_text())["session_id"]
    assert body.split("\n\n")[1] == "**Answer:** `I made ./fixed.`" and "--draft" in (stage.root / "gh").read_text()
    assert str(stage.root) not in body and session not in body


@pytest.mark.parametrize(
    ("replies", "code"),
    [([DONE], 1), ([Shell("echo true > tests/run.sh"), DONE], 1), ([HttpError(401)], 77)],
    ids=["still red", "gutted", "no login"],
)
def test_any_other_is_red_and_leaves_a_record(stage, runner, replies, code):
    stage.model = in_turn(*replies)
    assert [runner(step) for step in ("Fix the tests", "Keep the record of a failure", "Show the summary")] == [
        code,
        0,
        0,
    ]
    assert (
        list(stage.root.glob("tmp/work/report/attempt-*"))
        and str(stage.root) not in (stage.root / "summary").read_text()
    )


def test_the_job_that_runs_the_agent_has_no_token_that_can_write():
    assert JOBS["agent"]["permissions"] == {"contents": "read"} and "github.token" not in json.dumps(JOBS["agent"])
    assert JOBS["agent"]["steps"][0]["with"] == {"persist-credentials": False}
