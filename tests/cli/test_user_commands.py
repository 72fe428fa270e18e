"""A check, a setup and a rollback go through one runner, and so behave alike."""

import json

import pytest

from agentsup.testing import Crash, Poisoned, Say, Shell
from tests.helpers import agentsup, in_turn

USES = {
    "setup": (["--worktree"], [Say("Done.")], "setup.txt"),
    "verify": (["--verify-rounds=0"], [Say("Done.")], "attempt-1/check-1.txt"),
    "rollback": (["--backoff=0"], [Shell("touch made"), Crash(), Poisoned()], "rollback.txt"),
}
each_use = pytest.mark.parametrize("use", USES)


def fail_with(stage, use, command, *options):
    needs, replies, log = USES[use]
    stage.model = in_turn(*replies)
    done = agentsup(stage, "run", "codex", "Go.", f"--{use}={command}", *needs, *options, "--json")
    result = json.loads(done.stdout)
    assert result["status"] == "failed"
    return done, stage.state / "runs" / result["run_id"] / log


@each_use
def test_the_error_at_the_end_of_a_long_output_is_kept(stage, repository, use):
    done, log = fail_with(stage, use, "yes | head -c 3000000; echo the closing $((6 * 7)) >&2; false")
    assert log.stat().st_size > 3000000 and log.read_text().endswith("the closing 42\n")
    assert "the closing 42" in done.stderr or str(log) in done.stderr


@each_use
def test_a_flood_is_stopped_at_max_output(stage, repository, use):
    _, log = fail_with(stage, use, "head -c 200000 /dev/zero; sleep 300", "--max-output=100k")
    assert log.stat().st_size == 200000


@each_use
def test_a_command_that_is_stopped_gets_the_grace(stage, repository, use):
    command = "trap 'sleep 1.5; echo cleared up; exit' TERM; head -c 200000 /dev/zero; sleep 300 & wait"
    _, log = fail_with(stage, use, command, "--max-output=100k", "--grace=60")
    assert log.read_bytes().endswith(b"cleared up\n")


def test_output_with_nuls_is_still_utf_8(stage, repository):
    done, _ = fail_with(stage, "verify", r"printf 'a\0b\0 failed: caf\303\251'; false")
    assert json.loads(done.stdout)["checks"][0]["output"] == "a\0b\0 failed: café"
