import json
import re

import pytest

from agentsup import Policy, run_sync
from agentsup.testing import Crash, Poisoned, Say, Shell
from agentsup.testing.api import DIALECTS
from tests.helpers import agentsup, classes, in_turn, rungs


def write(harness, path):
    return DIALECTS[harness].write(path)


def merge(path, settings):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | settings))


def guard(stage, harness):
    """A deny rule against `rm`, and a hook that blocks any command with `forbidden` in it."""
    hook = {
        "type": "command",
        "command": f"touch {stage.root}/hooked; if grep -q forbidden; then echo no >&2; exit 2; fi",
    }
    hooks = [{"matcher": ".*", "hooks": [hook]}]
    if harness == "claude":
        merge(
            stage.home / ".claude/settings.json",
            {"permissions": {"deny": ["Bash(rm:*)"]}, "hooks": {"PreToolUse": hooks}},
        )
    elif harness == "gemini":
        (stage.home / ".gemini/policies").mkdir()
        rule = '[[rule]]\ntoolName = "run_shell_command"\ncommandPrefix = "rm"\ndecision = "deny"\npriority = 900\n'
        (stage.home / ".gemini/policies/deny.toml").write_text(rule)
        extension = stage.home / ".gemini/extensions/guard"
        (extension / "hooks").mkdir(parents=True)
        merge(extension / "gemini-extension.json", {"name": "guard", "version": "1.0.0"})
        merge(extension / "hooks/hooks.json", {"hooks": {"BeforeTool": hooks}})
    else:
        (stage.home / ".codex/rules").mkdir()
        (stage.home / ".codex/rules/default.rules").write_text('prefix_rule(pattern=["rm"], decision="forbidden")\n')
        merge(stage.home / ".codex/hooks.json", {"hooks": {"PreToolUse": hooks}})
        return ["--dangerously-bypass-hook-trust"]
    return []


def test_the_safer_rung_keeps_deny_rules_and_hooks(stage, harness):
    args = guard(stage, harness)
    (stage.project / "keep").touch()
    after = [Shell("rm keep"), Shell("touch forbidden"), Shell("touch allowed"), Say("Done.")]
    stage.model = in_turn(Shell("touch first"), Crash(), Crash(), *after)
    result = run_sync(stage.job(harness, "Go.", args=args), policy=Policy(backoff=0))
    assert rungs(result) == ["initial", "same_session", "safer_invocation"]
    assert {path.name for path in stage.project.iterdir()} == {"first", "keep", "allowed"}


@pytest.mark.parametrize(("name", "event"), [("claude", "UserPromptSubmit"), ("gemini", "BeforeAgent")])
def test_a_prompt_blocked_by_a_hook_is_no_success(stage, name, event):
    hook = {"type": "command", "command": "echo no >&2; exit 2"}
    merge(stage.home / f".{name}/settings.json", {"hooks": {event: [{"hooks": [hook]}]}})
    assert classes(run_sync(stage.job(name, "Go."))) == ["permission_denied"]


@pytest.mark.parametrize(
    ("name", "event", "output", "expected"),
    [
        ("claude", "PostToolUse", {"continue": False}, "permission_denied"),
        ("gemini", "BeforeTool", {"continue": False}, "permission_denied"),
        (
            "claude",
            "PreToolUse",
            {"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "defer"}},
            "waiting_for_input",
        ),
        ("claude", "Stop", {"continue": False}, None),
        ("gemini", "AfterAgent", {"continue": False}, None),
    ],
)
def test_a_turn_that_a_hook_cuts_short_is_no_success_and_is_not_retried(stage, steps, name, event, output, expected):
    hook = {"type": "command", "command": f"echo '{json.dumps(output)}'"}
    merge(stage.home / f".{name}/settings.json", {"hooks": {event: [{"hooks": [hook]}]}})
    assert classes(run_sync(stage.job(name, steps.task))) == [expected]


@pytest.mark.parametrize("name", ["codex", "gemini"])
def test_trust_passes_the_folder_gate(stage, name):
    security = {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": True}}
    merge(stage.home / ".gemini/settings.json", {"security": security})
    stage.model = in_turn(Say("Done."))
    assert classes(run_sync(stage.job(name, "Go.", trust=False, access="read"))) == ["permission_denied"]
    assert classes(run_sync(stage.job(name, "Go.", access="read"))) == [None]


@pytest.mark.parametrize("lost", [False, True])
def test_a_slash_commands_text_and_limits_outlast_a_crash(stage, lost):
    (stage.project / ".claude/commands").mkdir(parents=True)
    (stage.project / ".claude/commands/rev.md").write_text("---\ndisallowed-tools: Write\n---\nReview number $0.")
    stage.model = in_turn(Shell("touch first"), Crash(), write("claude", stage.project / "edit"), Say("Done."))
    result = run_sync(stage.job("claude", "/rev 12", access="edit", args=["--no-session-persistence"] * lost))
    told = "".join(stage.api.requests[-1].messages)
    assert rungs(result)[-1] == ("fresh_session" if lost else "same_session") and result.status == "succeeded"
    assert "Review number 12." in told and "touch first" in told and not (stage.project / "edit").exists()


def test_a_fresh_gemini_session_gets_a_slash_commands_text(stage):
    (stage.home / ".gemini/commands").mkdir()
    (stage.home / ".gemini/commands/rev.toml").write_text('prompt = "Review number {{args}}"')
    stage.model = in_turn(Shell("touch first"), Poisoned(), Say("Done."))
    assert rungs(run_sync(stage.job("gemini", "/rev 12"))) == ["initial", "fresh_session"]
    assert all(part in stage.api.requests[-1].messages[-1] for part in ("Review number 12", "touch first"))


@pytest.mark.parametrize(("name", "options"), [("claude", []), ("codex", ["--access=edit"])])
def test_the_hint_after_a_denial_or_a_distrusted_folder_works_when_it_is_typed(stage, name, options):
    made = stage.project / "made"

    def model(request):
        has_just_tried = request.calls and model.launches == len(stage.launches())
        model.launches = len(stage.launches())
        return Say("Done.") if has_just_tried else write(name, made)

    model.launches = 0
    stage.model = model
    refused = agentsup(stage, "run", name, "Make a file.", *options)
    (command,) = re.findall(r"(?m)^hint: .*`agentsup (.*)`", refused.stderr)
    assert (refused.returncode, agentsup(stage, *command.split()).returncode, made.exists()) == (77, 0, True)
