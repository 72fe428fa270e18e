"""What a real CLI's stream leaves out still decides how a run goes on."""

import pytest

from agentsup import Policy, run_sync
from agentsup.testing import Say, Shell, Tool, UsageLimit
from tests.helpers import classes, in_turn, rungs
from tests.live.scenarios import STOP, gemini_hook
from tests.live.subagents import CODE_MODE, DELEGATE, with_subagent
from tests.live.test_permissions import merge
from tests.live.test_session_logs import STOPPED


def with_fallback(first, model):
    """The first CLI gets `model`, and any other says that it is done."""
    return lambda request: model(request) if request.harness == first else Say("Done.")


def handoff(stage):
    return "".join(stage.api.requests[-1].messages)


def run_with_a_hidden_command(stage, **policy):
    """Codex does report a command that a busy machine slows down, so this may take several runs."""
    for command in STOPPED:
        stage.model = with_fallback("codex", in_turn(Shell(command), UsageLimit()))
        job = stage.job("codex", "Go.", access="edit", fallback=["claude"])
        result = run_sync(job, policy=Policy(ignore_cooldown=True, **policy))
        assert "charged" in (stage.project / "log").read_text()
        if command not in (stage.state / f"runs/{result.run_id}/attempt-1/stdout.jsonl").read_text():
            return command, result
    pytest.fail("Codex reported every command")


def test_a_command_that_codexs_sandbox_stopped_is_in_the_handoff(stage):
    command, result = run_with_a_hidden_command(stage)
    assert (rungs(result), handoff(stage).count(command)) == (["initial", "failover"], 1)


def test_a_command_that_codexs_sandbox_stopped_is_a_side_effect(stage):
    _, result = run_with_a_hidden_command(stage, after_effects="stop")
    assert classes(result) == ["usage_limit"] and "--after-effects stop" in result.reason


def test_a_subagents_commands_are_in_the_handoff(stage, harness):
    stage.model = with_fallback(harness, with_subagent(harness, [DELEGATE, *[UsageLimit()] * 9], [Shell("touch made")]))
    result = run_sync(stage.job(harness, "Go.", fallback=["codex" if harness == "claude" else "claude"]))
    assert (classes(result), (stage.project / "made").exists()) == (["usage_limit", None], True)
    assert "touch made" in handoff(stage)


def test_codexs_silent_sleep_is_not_ended_as_idle(stage):
    stage.model = in_turn(Tool("clock.sleep", {"duration_ms": 8000}), Say("Done."))
    result = run_sync(stage.job("codex", "Go.", model=CODE_MODE), policy=Policy(idle_timeout=5))
    (attempt,) = result.attempts
    assert attempt.succeeded and (attempt.ended_at - attempt.started_at).total_seconds() >= 8


@pytest.mark.parametrize("event", ["BeforeAgent", "BeforeModel"])
def test_no_fallback_runs_a_prompt_that_geminis_hook_stopped(stage, event):
    gemini_hook(event, STOP)(stage)
    result = run_sync(stage.job("gemini", "Go.", fallback=["claude"]))
    assert (classes(result), stage.api.requests) == (["permission_denied"], [])


def test_a_loop_of_commands_that_print_and_fail_is_ended_and_a_handoff_has_their_status(stage, harness):
    merge(stage.home / ".gemini/settings.json", {"model": {"disableLoopDetection": True}})  # It might come first.
    stage.model = lambda _: Say("I give up.") if "were repeated" in handoff(stage) else Shell("echo broken; exit 3")
    result = run_sync(stage.job(harness, "Go."), policy=Policy(backoff=0, max_repeats=4))
    assert (classes(result), rungs(result)) == (["looping", None], ["initial", "same_session"])
    assert "Failed, perhaps with effects (exit status 3)" in handoff(stage)
