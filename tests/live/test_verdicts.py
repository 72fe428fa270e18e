"""Turns that the real CLIs call a success, and command lines that they treat specially."""

import json

import pytest

import agentsup_harnesses as harnesses
from agentsup import Policy, run_sync
from agentsup.testing import Crash, Say, Shell, Tool
from agentsup_harnesses.harness import AttemptRequest
from tests.harnesses.cases import judge, label
from tests.helpers import agentsup, bare, classes, in_turn, lines
from tests.live.scenarios import SETTINGS, STOP, UNTIL_SAVED, WAKEUP, gemini_hook
from tests.live.subagents import DELEGATE, with_subagent

ONCE = Policy(max_attempts=1)
PATCH = Shell("apply_patch <<'END'\n*** Begin Patch\n*** Add File: hello.txt\n+hello\n*** End Patch\nEND")


def outcome(result):
    return result.failure.class_ if result.failure else result.status


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [("/context", "succeeded"), ("/clear", "succeeded"), ("/vim", "agent_failed"), ("/compact", "agent_failed")],
)
def test_a_local_command_of_claudes_is_a_success_only_if_it_worked(stage, prompt, expected):
    assert outcome(run_sync(stage.job("claude", prompt), policy=ONCE)) == expected
    assert not stage.api.requests


@pytest.mark.parametrize(("access", "expected"), [("full", "agent_failed"), ("edit", "permission_denied")])
def test_a_skill_whose_preamble_fails_never_reaches_the_model(stage, access, expected):
    skill = stage.project / ".claude/skills/probe/SKILL.md"
    skill.parent.mkdir(parents=True)
    skill.write_text("---\nname: probe\ndescription: A probe\n---\n!`sh ./check.sh`\n\nReport that.\n")
    (stage.project / "check.sh").write_text("echo broken >&2; exit 42")
    assert outcome(run_sync(stage.job("claude", "/probe", access=access), policy=ONCE)) == expected
    assert not stage.api.requests


def test_a_wakeup_outlasts_the_linger_timer_and_a_timer_that_ends_it_is_a_timeout(stage):
    stage.model = in_turn(WAKEUP, Say("I will check again in a minute."))
    result = run_sync(stage.job("claude", "Go."), policy=Policy(max_attempts=1, linger=0.1, tool_timeout=5))
    assert (outcome(result), result.attempts[0].stopped_by) == ("timeout", "tool")


def test_a_patch_that_codexs_sandbox_refuses_is_a_denial(stage):
    stage.model = in_turn(PATCH, Say("I could not."))
    result = run_sync(stage.job("codex", "Go.", access=None, args=["-s", "read-only"]), policy=ONCE)
    assert outcome(result) == "permission_denied" and not (stage.project / "hello.txt").exists()


def test_a_silent_stop_by_geminis_hook_is_known_from_its_settings(stage):
    gemini_hook("BeforeAgent", STOP)(stage)
    invocation = harnesses.get("gemini").invoke(AttemptRequest(files={SETTINGS: (stage.home / SETTINGS).read_text()}))
    done = bare(stage, ["gemini", *invocation.args], input="Go.")
    _, verdict = judge("gemini", done.stdout.encode(), done.stderr, exit_code=0, stop_hooks=invocation.stop_hooks)
    assert (label(verdict), done.returncode, len(stage.api.requests)) == ("permission_denied", 0, 0)


def test_gemini_runs_from_its_own_shell_tool(stage):
    stage.model = in_turn(Say("Done."))
    job = stage.job("gemini", "Go.", env=stage.env | {"GEMINI_CLI_IN_SHELL": "1"})
    assert run_sync(job, policy=ONCE).text == "Done."


@pytest.mark.parametrize(("reply", "key"), [(Say(""), "error"), (Shell("echo same"), "warnings")])
def test_wrap_keeps_the_error_and_the_warnings_of_geminis_json(stage, reply, key):
    stage.model = lambda request: reply
    words = ["gemini", "--yolo", "-p", "Go.", "-o", "json"]
    alone = json.loads(bare(stage, words).stdout)
    wrapped = json.loads(agentsup(stage, "wrap", "--max-attempts=1", "--", *words, input="").stdout)
    assert (list(wrapped), wrapped[key]) == (list(alone), alone[key])


@pytest.mark.parametrize(
    "words",
    [
        ["codex", "-a", "never", "--search", "exec", "--skip-git-repo-check"],
        ["claude", "-p", "--thinking", "disabled", "--task-budget", "50000"],
    ],
    ids=["codex", "claude"],
)
def test_wrap_recovers_a_command_line_with_less_common_flags(stage, words):
    stage.model = in_turn(Crash(), Say("Done."))
    done = agentsup(stage, "wrap", "--", *words, input="Go.")
    assert (done.stdout, done.returncode, len(stage.launches())) == ("Done.\n", 0, 2)


def test_recovery_keeps_the_work_done_since_resume_session_at(stage):
    stage.model = in_turn(Say("First."))
    events = lines(bare(stage, ["claude", "-p", "--output-format=stream-json", "--verbose"], input="Go.").stdout)
    first = next(event for event in events if event["type"] == "assistant")
    stage.model = in_turn(Shell("echo work"), Shell(UNTIL_SAVED), Crash(), Say("Done."))
    job = stage.job("claude", "Go on.", resume=first["session_id"], args=["--resume-session-at", first["uuid"]])
    assert run_sync(job).attempts[-1].rung == "same_session"
    assert "echo work" in [command for command, _ in stage.api.requests[-1].calls]


TODO = {"content": "Migrate", "status": "pending", "priority": "high"}
CHORES = {
    "claude": Tool("ToolSearch", {"query": "select:WebFetch"}),
    "gemini": Tool("update_topic", {"title": "Migrate", "summary": "Begin.", "strategic_intent": "Migrate."}),
    "opencode": Tool("todowrite", {"todos": [TODO]}),
}


@pytest.mark.parametrize("name", CHORES)
def test_a_chore_does_not_make_up_for_a_denied_command(stage, name):
    stage.model = in_turn(CHORES[name], Shell("python3 migrate.py"), Say("I may not."))
    assert classes(run_sync(stage.job(name, "Migrate.", access="edit"))) == ["permission_denied"]


def test_nor_does_starting_the_subagent_that_is_denied_it(stage):
    stage.model = with_subagent("claude", [DELEGATE], [Shell("python3 migrate.py")])
    assert classes(run_sync(stage.job("claude", "Migrate.", access="edit"))) == ["permission_denied"]
