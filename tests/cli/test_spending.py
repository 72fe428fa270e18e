"""Usage and budgets, on the simulated CLIs. Each reply is 60 new tokens in, 40 cached, and 10 out."""

import json
import subprocess
import sys

import pytest

from agentsup import Policy, UsageError, UsageReported, run_sync
from agentsup.testing import Crash, Say, Shell
from tests.helpers import HANG, agentsup, classes, finish, in_turn, start, until_busy, with_faults

LOGGED = ["codex", "claude", "gemini"]
PRICES = {"mine": {"input": 1000, "cached_input": 0, "output": 4000}}  # So a reply costs $0.10.
WORK = Shell("sleep 0.2; echo >> done")


def tokens(usage):
    return usage.input_tokens, usage.cached_input_tokens, usage.output_tokens


@pytest.mark.parametrize("harness", LOGGED)
def test_usage_is_what_was_served_through_a_kill_and_a_follow_up_pays_its_own(stage, steps, harness):
    stage.model = with_faults(steps, step_3=[Crash()])
    first = run_sync(stage.job(harness, steps.task))
    assert tokens(first.usage) == tokens(stage.api.served) == (400, 160, 40)
    assert all(each.answered_by and each.model == each.answered_by for each in first.attempts)
    assert not first.usage.complete and first.usage.estimated_cost_usd is None
    second = run_sync(stage.job(harness, "And now?", resume=first.session_id))
    assert (tokens(second.usage), second.usage.complete) == ((100, 40, 10), True)
    assert second.usage.cost_usd == (0.001 if harness == "claude" else None)


def test_usage_is_reported_during_the_turn(stage):
    def on_event(event):
        if isinstance(event, UsageReported):
            (stage.project / "reported").touch()

    stage.model = in_turn(Shell("until [ -e reported ]; do sleep 0.01; done"), Say("Done."))
    assert run_sync(stage.job("codex", "Go."), on_event=on_event).status == "succeeded"


def test_a_request_is_counted_once_though_the_supervisor_was_killed(stage):
    stage.model = in_turn(Shell("true"), HANG, Say("Done."))
    process = start(stage, "run", "codex", "Go.", "--max-tokens=1M")
    until_busy(stage)
    process.kill()
    finish(process)
    assert json.loads(agentsup(stage, "resume", "last", "--json").stdout)["usage"]["output_tokens"] == 30


@pytest.mark.parametrize("harness", LOGGED)
def test_a_runaway_agent_is_ended_at_the_cap_through_a_crash_with_no_call_cut(stage, harness):
    stage.model = in_turn(WORK, Crash(), WORK)
    result = run_sync(stage.job(harness, "Go.", model="mine"), policy=Policy(max_cost=0.25, prices=PRICES))
    assert classes(result) == ["harness_crash", "budget_exceeded"] and "--max-cost is 0.25" in result.reason
    assert 0.3 <= result.usage.estimated_cost_usd <= 0.5 and stage.api.served.output_tokens <= 50
    assert len((stage.project / "done").read_text()) >= 3


def test_a_cap_holds_after_resume_until_it_is_raised(stage):
    stage.model = in_turn(WORK)
    assert agentsup(stage, "run", "codex", "Go.", "--max-tokens=100").returncode == 1
    stage.model = in_turn(Say("Done."))
    again = agentsup(stage, "resume", "last")
    assert (again.returncode, len(stage.launches())) == (1, 1) and "budget_exceeded" in again.stderr
    assert agentsup(stage, "resume", "last", "--max-tokens=2k").stdout == "Done.\n"


def test_a_turn_that_finishes_over_the_cap_succeeds_but_is_not_repaired(stage):
    stage.model = in_turn(Say("Done."))
    assert run_sync(stage.job("claude", "Go.", verify=["true"]), policy=Policy(max_tokens=1)).verified
    result = run_sync(stage.job("claude", "Go.", verify=["false"]), policy=Policy(max_tokens=1))
    assert (result.failure.class_, len(result.attempts)) == ("budget_exceeded", 1)


@pytest.mark.parametrize(
    ("job", "policy", "problem"),
    [
        ({"harness": "cursor"}, {"max_tokens": 9}, "Cursor"),
        ({"harness": "codex", "fallback": ["cursor"]}, {"max_tokens": 9}, "Cursor"),
        ({"harness": "codex", "args": ["--ephemeral"]}, {"max_tokens": 9}, "--ephemeral"),
        ({"harness": "codex", "model": "mine"}, {"max_cost": 9}, "mine has no known price"),
        ({"harness": "codex"}, {"prices": {"mine": {"input": 1}}}, "output"),
    ],
)
def test_a_cap_that_cannot_be_enforced_is_refused(stage, job, policy, problem):
    with pytest.raises(UsageError, match=problem):
        run_sync(stage.job(prompt="Go.", **job), policy=Policy(**policy))


def test_a_model_that_turns_out_to_have_no_price_stops_the_run(stage):
    stage.model = in_turn(WORK)
    result = run_sync(stage.job("claude", "Go.", model="sonnet"), policy=Policy(max_cost=5))
    assert classes(result) == ["budget_exceeded"] and "has no price" in result.reason


def test_a_plain_run_loads_neither_prices_nor_a_validator(stage):
    code = "import sys; from agentsup.cli import main; main(sys.argv[1:]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, "run", "claude", "Go."], env=stage.env, text=True)
    assert "agentsup.history.usage" in modules.split()
    assert not {"genai_prices", "jsonschema", "yaml"} & set(modules.split())
