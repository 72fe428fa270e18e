"""Anthropic's SDKs, unmodified, on the real Claude Code behind `agentsup-claude`."""

import asyncio
import json
import re
import shutil
import signal
import subprocess
import sys
from itertools import pairwise

import claude_agent_sdk as sdk
import pytest
from claude_agent_sdk.types import PermissionRuleValue

from agentsup.testing import Crash, HttpError, Say, Shell, Stall, Tool
from tests.helpers import ROOT, agentsup, in_turn, with_faults
from tests.live.scenarios import UNTIL_SAVED
from tests.live.sdk_program import turns, until
from tests.live.subagents import BRIEF, DELEGATE, with_subagent

ADD = Tool("mcp__app__add")
# What the agent does after the kill. It needs the in-process server, the hook and the permission callback.
THE_REST = (ADD, Shell("echo after >> log"), Say("Done."))
both_apis = pytest.mark.parametrize("api", ["query", "client"])


def log(stage):
    return (stage.project / "log").read_text().split()


def heard(stage, text):
    """How often the model has been told this."""
    return sum(message.count(text) for message in stage.api.requests[-1].messages)


def assert_unnoticed(stage, program, answers=("Done.",)):
    assert [(result.is_error, result.result) for result in program.results] == [(False, text) for text in answers]
    assert len(program.system("init")) == len(answers) and len(stage.launches()) == 2
    assert program.hooked[-2:] == ["mcp__app__add", "Bash"] and program.asked[-1] == "echo after >> log"
    assert "42" in stage.api.requests[-1].calls[-2][1] and log(stage).count("after") == 1
    assert json.loads(agentsup(stage, "show", "last", "--json").stdout)["status"] == "succeeded"


def test_the_recipe_survives_a_kill(stage, program):
    stage.model = in_turn(Crash(), Say("Fixed."))
    code = re.search(r"(?s)```py\n(.*?)```", (ROOT / "docs/recipes.md").read_text())[1]
    output = subprocess.check_output([sys.executable, "-c", code], env=stage.env, cwd=stage.project, text=True)
    assert (output, len(stage.launches())) == ("Fixed.\n", 2)


def test_the_example_survives_a_kill(stage, steps, program):
    stage.model = with_faults(steps, step_2=[Crash()])
    argv = [sys.executable, ROOT / "examples/claude_sdk.py", steps.task]
    done = subprocess.run(argv, env=stage.env, cwd=stage.project, capture_output=True, text=True)
    assert (done.stdout, done.returncode) == (steps.answer + "\n", 0), done.stderr
    assert steps.counts(stage.project) == [1, 1, 1] and len(stage.launches()) == 2


def test_so_does_the_typescript_sdk(stage, steps, program):
    shutil.copy(ROOT / "examples/claude-sdk.mjs", stage.root)
    (stage.root / "node_modules").symlink_to(ROOT / "tests/live/clis/node_modules")
    stage.model = with_faults(steps, step_2=[Crash()])
    argv = ["node", stage.root / "claude-sdk.mjs", steps.task]
    done = subprocess.run(argv, env=stage.env, cwd=stage.project, capture_output=True, text=True)
    assert (done.stdout, done.returncode) == (steps.answer + "\n", 0), done.stderr
    assert steps.counts(stage.project) == [1, 1, 1] and len(stage.launches()) == 2


@both_apis
def test_a_kill_in_a_tool(stage, program, api):
    command = f"echo before >> log; {UNTIL_SAVED}; kill -9 $CLAUDE_PID; sleep 3; echo settled | tee -a log"
    stage.model = in_turn(Shell(command), *THE_REST)
    program.run(api, turns(program, "The first prompt."))
    assert_unnoticed(stage, program)
    assert log(stage) == ["before", "settled", "after"] and heard(stage, "The first prompt.") == 1
    assert heard(stage, "Finished (exit status 0)") == 1


@both_apis
@pytest.mark.parametrize("callback", ["decide", "work"])
def test_a_kill_in_a_permission_request_or_an_in_process_tool(stage, program, api, callback):
    async def kill_and_hang(*_):
        delattr(program, callback)
        stage.kill()
        await program.hang()

    async def prompts():
        yield "Go."
        await until(lambda: program.results)
        assert program.cancelled

    setattr(program, callback, kill_and_hang)
    stage.model = in_turn(ADD, *THE_REST)
    program.run(api, prompts())
    assert_unnoticed(stage, program)


@both_apis
def test_a_kill_in_a_subagent(stage, program, api):
    stage.model = with_subagent("claude", [DELEGATE, *THE_REST], [Crash()])
    program.run(api, turns(program, "Go."))
    assert_unnoticed(stage, program)
    assert [task["status"] for task in program.system("task_notification")] == ["stopped"]


@both_apis
def test_a_kill_with_a_background_task(stage, program, api):
    (stage.home / ".config/agentsup/config.toml").write_text("settle = 0.5")
    stage.model = in_turn(Tool("Bash", {"command": "sleep 300", "run_in_background": True}), Crash(), *THE_REST)
    program.run(api, turns(program, "Go."))
    assert_unnoticed(stage, program)
    assert [task["status"] for task in program.system("task_notification")] == ["stopped"]


@both_apis
def test_a_kill_in_a_background_subagent_after_the_result(stage, program, api):
    async def prompts():
        yield "Go."
        await until(lambda: program.results)
        stage.kill()
        if api == "client":  # `query` waits by itself.
            await until(lambda: len(program.results) == 2)

    delegate = Tool("Agent", {"description": "Help", "prompt": BRIEF, "run_in_background": True})
    stage.model = with_subagent("claude", [delegate, Say("Launched."), *THE_REST], [Stall()])
    program.run(api, prompts())
    assert_unnoticed(stage, program, ["Launched.", "Done."])


@both_apis
def test_a_kill_with_a_queued_prompt(stage, program, api):
    async def prompts():
        yield "The first prompt."
        await until(lambda: stage.api.requests)
        yield "The second prompt."
        await until(lambda: stage.output().count('"queued"') == 2)
        stage.kill()
        await until(lambda: len(program.results) == 2)

    stage.model = in_turn(Stall(), Say("First."), *THE_REST)
    program.run(api, prompts())
    assert_unnoticed(stage, program, ["First.", "Done."])
    assert heard(stage, "The second prompt.") == 1


def test_a_prompt_that_had_joined_the_turn_is_sent_again_and_marked(stage, program):
    async def prompts():
        yield "Go."
        await until(lambda: program.asked)
        yield "The second prompt."
        await until(lambda: stage.output().count('"queued"') == 2)
        (stage.project / "queued").touch()
        await until(lambda: program.results)

    stage.model = in_turn(Shell("touch log; until [ -e queued ]; do sleep 0.05; done"), Crash(), *THE_REST)
    program.run("client", prompts())
    assert_unnoticed(stage, program)
    assert heard(stage, "You may have seen it already") == 1
    messages = stage.api.requests[-1].messages  # Claude Code may put a reminder of its own after them.
    after_the_mark = [second for first, second in pairwise(messages) if "You may have seen it already" in first]
    assert after_the_mark == ["The second prompt."]


@both_apis
def test_a_kill_between_turns(stage, program, api):
    async def prompts():
        yield "The first prompt."
        await until(lambda: program.results)
        stage.kill()
        await until(lambda: len(stage.launches()) == 2)
        yield "The second prompt."
        await until(lambda: len(program.results) == 2)

    stage.model = in_turn(Say("First."), *THE_REST)
    program.run(api, prompts())
    assert_unnoticed(stage, program, ["First.", "Done."])
    assert heard(stage, "The first prompt.") == 1 and not heard(stage, "cut short")
    assert program.results[1].total_cost_usd == pytest.approx(4 * program.results[0].total_cost_usd)


def test_a_kill_with_an_interrupt_pending(stage, program):
    async def prompts():
        yield "Go."
        await until(lambda: stage.api.requests)
        stage.kill(number=signal.SIGSTOP)
        interrupting = asyncio.create_task(program.client.interrupt())
        await asyncio.sleep(0)
        stage.kill()
        await interrupting
        await until(lambda: program.results)
        assert len(stage.api.requests) == 1
        yield "The second prompt."
        await until(lambda: len(program.results) == 2)

    stage.model = in_turn(Stall(), *THE_REST)
    program.run("client", prompts())
    assert [(result.is_error, result.result) for result in program.results] == [(True, None), (False, "Done.")]
    assert log(stage) == ["after"] and not heard(stage, "cut short")


def test_an_interrupt_and_a_rate_limit_keep_the_process(stage, program):
    async def prompts():
        yield "Go."
        await until(lambda: stage.api.requests)
        await program.client.interrupt()
        await until(lambda: program.results)
        yield "The second prompt."
        await until(lambda: len(program.results) == 2)

    stage.model = in_turn(Stall(), HttpError(429), HttpError(429), Say("Done."))
    program.run("client", prompts())
    assert [result.is_error for result in program.results] == [True, False] and len(stage.launches()) == 1
    attempts = json.loads(agentsup(stage, "show", "last", "--json").stdout)["attempts"]
    assert [each["failure"] and each["failure"]["class"] for each in attempts] == [None, "rate_limit", None]
    assert not any(getattr(message, "error", None) for message in program.messages)


def rule(behavior, tool, content, kind="addRules"):
    rules = [PermissionRuleValue(tool, content)]
    return sdk.PermissionUpdate(type=kind, rules=rules, behavior=behavior, destination="session")


def test_the_sessions_rules_mode_model_and_servers_still_hold(stage, program):
    async def decide(name, arguments):
        rules = [rule("deny", "Bash", "touch denied"), rule("deny", "Read", "/secret"), rule("ask", "Bash", "echo *")]
        rules.append(rule("allow", "Bash", "python3 *"))
        return sdk.PermissionResultAllow(updated_permissions=rules if len(program.asked) == 1 else None)

    async def prompts():
        await program.client.set_model("haiku")
        await program.client.toggle_mcp_server("outside", False)
        async for prompt in turns(program, "Go."):
            yield prompt
        await program.client.set_permission_mode("acceptEdits")
        async for prompt in turns(program, "Go on."):
            yield prompt

    stage.add_mcp_server("outside", f"exec {sys.executable} {ROOT}/tests/live/mcp_server.py")
    (stage.project / "secret").write_text("Not for the model.")
    (stage.root / "settings.json").write_text(json.dumps({"permissions": {"deny": ["Bash(touch flagged)"]}}))
    program.options.settings = str(stage.root / "settings.json")
    program.decide = decide
    after = [Shell(f"touch {name}") for name in ("denied", "flagged", "by-mode")]
    after += [Tool("Read", {"file_path": str(stage.project / "secret")}), Shell("echo hi"), Shell("python3 -V -c 1")]
    stage.model = in_turn(Shell("touch first"), Say("First."), Crash(), *after, Say("Done."))
    program.run("client", prompts())
    body = stage.api.requests[-1].body
    assert sorted(path.name for path in stage.project.iterdir()) == ["by-mode", "first", "secret"]
    assert program.asked == ["touch first", "echo hi"] and "Not for the model." not in json.dumps(body)
    assert "haiku" in body["model"] and "mcp__outside" not in json.dumps(body) and len(stage.launches()) == 2


def test_a_restriction_that_cannot_be_restored_ends_the_session(stage, program):
    async def decide(name, arguments):
        removal = rule("allow", "Bash", "touch *", "removeRules")
        removal.destination = "cliArg"
        return sdk.PermissionResultAllow(updated_permissions=[removal])

    program.options.allowed_tools = ["Bash(touch *)"]
    program.decide = decide
    stage.model = in_turn(Shell("mkdir first"), Crash(), Shell("touch wider"))
    with pytest.raises(sdk.ProcessError, match="removal of a rule"):
        program.run("query", turns(program, "Go."))
    assert [result.is_error for result in program.results] == [True] and len(stage.launches()) == 1


def test_when_recovery_is_used_up_the_client_gets_a_failing_result(stage, program):
    (stage.home / ".config/agentsup/config.toml").write_text("max-attempts = 2")
    stage.model = in_turn(Crash())
    with pytest.raises(sdk.ProcessError, match="died in the middle of a turn"):
        program.run("query", turns(program, "Go."))
    assert [result.is_error for result in program.results] == [True] and len(stage.launches()) == 2


def test_a_forked_session_is_not_forked_again_and_slash_commands_last(stage, program):
    stage.model = in_turn(Say("First."), Crash(), Say("Second."), Crash(), Say("Third."))
    program.run("query", turns(program, "The first prompt."))
    program.options.resume = program.results[0].session_id
    program.options.fork_session = True
    program.run("query", turns(program, "The second prompt.", "/model haiku", "/clear", "The third prompt."))
    first, second, *_, third = program.results
    assert (second.result, third.result) == ("Second.", "Third.")
    assert first.session_id != second.session_id == program.system("init")[1]["session_id"] != third.session_id
    assert "The first prompt." in stage.api.requests[2].messages and not heard(stage, "The second prompt.")
    assert "haiku" in stage.api.requests[-1].body["model"]


def test_a_budget_holds_over_the_turns(stage, program):
    (stage.home / ".config/agentsup/config.toml").write_text("max-tokens = 100")
    stage.model = in_turn(Say("Done."))
    with pytest.raises(sdk.ProcessError, match="--max-tokens"):
        program.run("query", turns(program, "One.", "Two.", "Three."))
    assert [result.is_error for result in program.results] == [False, False, True] and len(stage.api.requests) == 2
