import json

import pytest

from agentsup.options import Policy
from agentsup.testing import Crash
from agentsup.wrap.command import TimeLimit, without_timeouts
from agentsup_harnesses.harness import Unsupervised
from tests.helpers import agentsup, script, with_faults


@pytest.mark.parametrize(
    ("launcher", "rest", "limits"),
    [
        ("claude", "claude", []),
        ("timeout 5 claude", "claude", [TimeLimit(5)]),
        ("/opt/bin/gtimeout 1.5m npx claude", "npx claude", [TimeLimit(90)]),
        ("timeout -s KILL 2h claude", "claude", [TimeLimit(7200, 0)]),
        ("timeout --signal=9 -- 1d claude", "claude", [TimeLimit(86400, 0)]),
        ("timeout -vk10s --foreground -sINT .5 claude", "claude", [TimeLimit(0.5, 10)]),
        ("env A=b nice -n 5 timeout -k 1 5 nice -n 1 claude", "env A=b nice -n 5 nice -n 1 claude", [TimeLimit(5, 1)]),
        ("timeout 9 timeout 5 claude", "claude", [TimeLimit(9), TimeLimit(5)]),
        ("ssh host timeout 5 claude", "ssh host timeout 5 claude", [TimeLimit(5)]),
        ("env X=/bin/timeout claude", "env X=/bin/timeout claude", []),
    ],
)
def test_a_timeout_is_taken_out_of_the_launcher(launcher, rest, limits):
    assert without_timeouts(launcher.split()) == (rest.split(), limits)


@pytest.mark.parametrize("words", ["--preserve-status 5", "soon", "-k 5", "--novel 5"])
def test_one_that_we_cannot_keep_runs_unchanged(words):
    with pytest.raises(Unsupervised):
        without_timeouts(["timeout", *words.split(), "claude"])


def test_the_earlier_limit_holds_and_0_is_none():
    assert [TimeLimit(seconds).applied_to(Policy(deadline=7)).deadline for seconds in (5, 9, 0)] == [5, 7, 7]


@pytest.mark.parametrize("launcher", ["timeout 1", "env nice timeout -s KILL 1"])
def test_the_users_time_limit_ends_the_run(stage, launcher):
    cli = script(stage, "begin; sleep 300", "codex")
    assert agentsup(stage, "wrap", "--", *launcher.split(), cli, "exec", "Go.").returncode == 124
    attempts = json.loads(agentsup(stage, "show", "last", "--json").stdout)["attempts"]
    assert [attempt["stopped_by"] for attempt in attempts] == ["deadline"]


def test_a_crash_within_the_limit_is_recovered(stage, steps):
    stage.model = with_faults(steps, step_2=[Crash()])
    done = agentsup(stage, "wrap", "--", "timeout", "2m", "claude", "-p", steps.task)
    assert (done.returncode, done.stdout) == (0, steps.answer + "\n")
