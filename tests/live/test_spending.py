"""Usage and budgets, on the real CLIs, against what the scripted API served."""

import json
import re

import pytest

from agentsup import Policy, run_sync
from agentsup.testing import Crash, Say, Shell, Stall, tokens
from tests.helpers import agentsup, classes, in_turn
from tests.live.conftest import opencode_too
from tests.live.subagents import DELEGATE, with_subagent

PER_REQUEST = tokens.INPUT - tokens.CACHED + tokens.OUTPUT  # As --max-tokens counts.


def counts(usage):
    return usage.input_tokens, usage.cached_input_tokens, usage.output_tokens


def runaway(crash_at):
    """It never stops, and its commands take no time, so the next request follows at once."""
    requests = []

    def model(request):
        requests.append(request)
        return Crash() if len(requests) == crash_at else Shell(f"echo {len(requests)} >> log")

    return model


def test_usage_is_what_was_served_through_a_kill_a_resume_and_a_subagent_and_a_follow_up_pays_its_own(stage, harness):
    # Claude Code writes its log a moment after a reply.
    agent = [Shell("sleep 0.5"), Crash(), DELEGATE, Shell("echo two")]
    stage.model = with_subagent(harness, agent, [Shell("echo sub")])
    policy = Policy(backoff=0, max_cost=100)
    first = run_sync(stage.job(harness, "Go."), policy=policy)
    assert classes(first) == ["harness_crash", None]
    assert any(command == "echo sub" for request in stage.api.requests for command, _ in request.calls)
    assert counts(first.usage) == counts(stage.api.served)
    assert {attempt.answered_by for attempt in first.attempts} == {tokens.MODELS[harness]}

    replies = first.usage.output_tokens // tokens.OUTPUT
    second = run_sync(stage.job(harness, "And now?", resume=first.session_id), policy=policy)
    assert (counts(second.usage), second.usage.complete) == ((tokens.INPUT, tokens.CACHED, tokens.OUTPUT), True)
    assert second.usage.estimated_cost_usd == pytest.approx(first.usage.estimated_cost_usd / replies)
    if harness == "claude":  # Its own figure leaves out the process that was killed.
        assert second.usage.cost_usd == pytest.approx(first.usage.cost_usd / (replies - 1))


@opencode_too
def test_a_runaway_agent_that_is_killed_once_ends_within_two_requests_of_the_cap(stage, harness):
    stage.model = runaway(crash_at=3)
    cap = 4 * PER_REQUEST + 1  # The fifth reply crosses it.
    result = run_sync(stage.job(harness, "Go."), policy=Policy(backoff=0, max_tokens=cap))
    served = stage.api.served.output_tokens // tokens.OUTPUT
    counted = result.usage.input_tokens // tokens.INPUT  # A kill can lose the output figure of Claude's last reply.
    print(f"overshoot: {harness}, {served - 4} request(s), of which {served - counted} uncounted")
    assert classes(result) == ["harness_crash", "budget_exceeded"]
    assert 5 <= counted <= served <= 6
    for attempt, replies in zip(result.attempts, (2, served - 2), strict=True):
        whole = (replies * tokens.INPUT, replies * tokens.CACHED, replies * tokens.OUTPUT)
        assert counts(attempt.usage) == whole or not attempt.usage.complete


def test_gemini_keeps_its_session_when_the_cap_stops_it_during_a_reply(stage):
    stage.model = in_turn(Shell("echo one >> log"), Stall())
    stopped = run_sync(stage.job("gemini", "Go."), policy=Policy(max_tokens=1))
    assert classes(stopped) == ["budget_exceeded"]
    stage.model = in_turn(Say("Done."))
    resumed = json.loads(agentsup(stage, "resume", "last", "--max-tokens=100000", "--json").stdout)
    assert [attempt["rung"] for attempt in resumed["attempts"]] == ["initial", "same_session"]


def test_a_recovery_warns_that_claudes_own_cap_starts_again(stage):
    stage.model = runaway(crash_at=2)
    result = run_sync(stage.job("claude", "Go.", args=["--max-turns", "3"]), policy=Policy(backoff=0))
    assert classes(result) == ["harness_crash", "agent_failed"]
    assert len((stage.project / "log").read_text().split()) > 3
    assert any("--max-turns" in warning and "--max-cost" in warning for warning in result.warnings)


def test_the_line_that_an_unpriced_model_asks_for_lets_the_run_go_on(stage):
    stage.env["ANTHROPIC_MODEL"] = "claude-of-our-own"
    stage.model = runaway(crash_at=None)
    stopped = json.loads(agentsup(stage, "run", "claude", "Go.", "--access=full", "--max-cost=5", "--json").stdout)
    (line,) = re.findall("`(.*?)`", stopped["reason"])
    (stage.home / ".config/agentsup").mkdir(parents=True)
    (stage.home / ".config/agentsup/config.toml").write_text(f"[prices]\n{line.replace('USD', '1')}\n")
    stage.model = in_turn(Say("Done."))
    resumed = json.loads(agentsup(stage, "resume", "last", "--json").stdout)
    assert resumed["status"] == "succeeded", resumed["reason"]
    usage = resumed["usage"]
    assert usage["estimated_cost_usd"] == pytest.approx((usage["input_tokens"] + usage["output_tokens"]) / 1e6)


def test_codexs_fast_mode_costs_more(stage):
    stage.model = in_turn(Say("Done."))
    jobs = [stage.job("codex", "Go.", model="gpt-5.5", args=args) for args in ([], ["-c", 'service_tier="fast"'])]
    usual, fast = (run_sync(job, policy=Policy(max_cost=9)).usage.estimated_cost_usd for job in jobs)
    assert fast >= 2 * usual > 0


def test_geminis_log_is_found_where_its_sandbox_on_macos_keeps_it(stage, steps):
    job = stage.job("gemini", steps.task, env=stage.env | {"SANDBOX": "sandbox-exec"})
    result = run_sync(job, policy=Policy(max_tokens=10**6))
    assert (result.status, result.usage.complete) == ("succeeded", True) and (stage.home / ".cache/.gemini").is_dir()


def test_claude_codes_own_budget_holds_over_a_crash(stage):
    # Only its log names the model, so the second call waits until that has been written.
    logged = "until grep -qs 'echo 1' ~/.claude/projects/*/*.jsonl; do sleep 0.05; done"
    replies = [Shell("echo 1"), Shell(logged), Crash()]
    stage.model = lambda request: replies.pop(0) if replies else Shell(f"echo {len(stage.api.requests)}")
    budget = ["--max-budget-usd", "0.002"]
    crashed = run_sync(stage.job("claude", "Go.", args=budget))
    requests = len(stage.api.requests)
    whole = run_sync(stage.job("claude", "Go.", args=budget))
    assert crashed.failure.class_ == whole.failure.class_ and len(crashed.attempts) == 2
    assert requests - 1 <= len(stage.api.requests) - requests + 1  # But for the one that was cut off.
