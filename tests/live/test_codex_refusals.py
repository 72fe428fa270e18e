"""Codex calls a turn complete when a hook, a rule or a missing program has kept it from doing anything."""

import json
import shutil

import pytest

from agentsup import Policy, run_sync
from agentsup.testing import Crash, Say, Shell, Stage
from tests.helpers import agentsup, classes, in_turn
from tests.live.conftest import BIN
from tests.live.scenarios import STOP
from tests.live.subagents import CODE_MODE, shell, with_subagent

BLOCK = "echo Not that. >&2; exit 2"
TRUST = "--dangerously-bypass-hook-trust"


def add_hook(stage, event, command):
    hooks = {event: [{"hooks": [{"type": "command", "command": command}]}]}
    (stage.home / ".codex/hooks.json").write_text(json.dumps({"hooks": hooks}))


def add_rule(stage, decision):
    rules = stage.home / ".codex/rules/default.rules"
    rules.parent.mkdir()
    rules.write_text(f'prefix_rule(pattern=["touch"], decision="{decision}")\n')


def run(stage, *replies, model=None, **options):
    stage.model = with_subagent("codex", replies, [])
    return run_sync(stage.job("codex", "Go.", access="edit", model=model, args=[TRUST], **options))


@pytest.mark.parametrize(("event", "command"), [("UserPromptSubmit", BLOCK), ("SessionStart", STOP)])
def test_no_fallback_runs_a_prompt_that_a_hook_blocked(stage, event, command):
    add_hook(stage, event, command)
    assert (classes(run(stage, fallback=["claude"])), stage.api.requests) == (["permission_denied"], [])


def test_nor_one_that_was_to_follow_up_on_a_session(stage):
    session_id = run(stage).session_id
    add_hook(stage, "UserPromptSubmit", BLOCK)
    assert classes(run(stage, resume=session_id, fallback=["claude"])) == ["permission_denied"]
    assert len(stage.api.requests) == 1


def test_an_empty_reply_beside_such_a_hook_is_still_retried(stage):
    add_hook(stage, "UserPromptSubmit", "true")
    stage.model = in_turn([], Say("Done."))
    result = run_sync(stage.job("codex", "Go.", args=[TRUST]), policy=Policy(backoff=0))
    assert classes(result) == ["invalid_response", None]


@pytest.mark.parametrize("model", [None, CODE_MODE])
@pytest.mark.parametrize("guard", ["hook", "forbidden", "prompt"])
def test_a_turn_whose_only_command_was_refused_is_a_denial(stage, guard, model):
    if guard == "hook":
        add_hook(stage, "PreToolUse", BLOCK)
    else:
        add_rule(stage, guard)
    assert classes(run(stage, shell("touch made", model), model=model)) == ["permission_denied"]
    assert not (stage.project / "made").exists()


def test_beside_a_command_that_worked_a_refusal_is_a_warning(stage):
    add_rule(stage, "prompt")
    result = run(stage, Shell("touch made"), Shell("mkdir other"))
    assert (result.status, list(result.warnings)) == ("succeeded", ["Some tool calls were denied."])


@pytest.mark.parametrize("model", [None, CODE_MODE])
def test_a_refused_command_is_no_side_effect(stage, model):
    add_rule(stage, "forbidden")
    stage.model = with_subagent("codex", [shell("touch made", model), Crash(), shell("mkdir other", model)], [])
    result = run_sync(stage.job("codex", "Go.", access="edit", model=model), policy=Policy(after_effects="stop"))
    assert classes(result) == ["harness_crash", None]


def test_a_codex_without_its_host_for_scripts_has_failed_to_launch(tmp_path):
    (program,) = BIN.parent.glob("@openai/codex-*/vendor/*/bin/codex")
    with Stage(in_turn(), real={"codex": shutil.copy(program, tmp_path)}) as stage:
        stage.model = with_subagent("codex", [shell("touch made", CODE_MODE), Say("Done.")] * 2, [])
        done = agentsup(stage, "run", "codex", "Go.", "--trust", "--model", CODE_MODE)
    assert done.returncode == 78 and "failed to spawn code-mode host" in done.stderr
