"""The commands of `examples/github-workflow.yml`, on the simulated CLIs."""

import json
import re
import subprocess

import pytest

from agentsup.testing import HttpError, Say, Shell
from tests.helpers import ROOT, console_script, in_turn

DONE = Say("All tests pass.")


def commands():
    workflow = (ROOT / "examples/github-workflow.yml").read_text()
    unfolded = re.sub(r">-\n((?: {10}.*\n)+)", lambda block: " ".join(block[1].split()) + "\n", workflow)
    return re.findall(r"run: (agentsup .*)", unfolded)


@pytest.mark.parametrize(
    ("replies", "code", "failure"),
    [
        ([Shell("touch fixed"), DONE], 0, None),
        ([DONE], 1, "verify_failed"),
        ([Shell("echo true > tests/run.sh"), DONE], 1, "verify_failed"),
        ([HttpError(401)], 77, "auth"),
    ],
    ids=["fixed", "still red", "gutted", "no login"],
)
def test_the_job_is_green_only_if_the_tests_pass_unchanged(stage, repository, replies, code, failure):
    def run(command):
        return subprocess.run(command, shell=True, env=stage.env, cwd=stage.project).returncode

    console_script(stage, "agentsup")
    (stage.root / "bin/pytest").write_text("#!/bin/sh\nexec sh tests/run.sh\n")
    (stage.root / "bin/pytest").chmod(0o755)
    stage.model = in_turn(*replies)
    work, report = commands()
    assert run(work) == code
    result = json.loads((stage.project / "result.json").read_text())
    assert result["verified"] == (failure is None)
    if failure:
        assert (result["failure"]["class"], result["harness"]) == (failure, "claude")
        assert run(report) == 0
        assert len(list(stage.project.glob("report/attempt-*"))) == len(result["attempts"])
