"""`--verify`, `--protect`, `--schema` and `--allow`, on the real CLIs."""

import json

import pytest

from agentsup import Policy, run_sync
from agentsup.testing import Crash, Say, Shell, Tool
from tests.helpers import classes, in_turn, rungs
from tests.live.conftest import opencode_too
from tests.live.test_access import plan_escape
from tests.live.test_permissions import merge

DONE = Say("All tests pass.")
COUNT = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "properties": {"count": {"type": "integer"}},
    "required": ["count"],
    "additionalProperties": False,
}


def passed(result):
    return [check.passed for check in result.checks]


def told(request):
    return "\n".join(request.messages)


@opencode_too
def test_an_early_claim_of_success_is_repaired_in_the_same_session(stage, repository, harness):
    stage.model = in_turn(Shell("echo looked"), DONE, Shell("touch fixed"), DONE)
    result = run_sync(stage.job(harness, "Fix it.", verify=["sh tests/run.sh"], protect=["tests"]))
    assert (result.verified, rungs(result)) == (True, ["initial", "repair"])
    assert passed(result) == [False, True, True, True]
    assert len({attempt.session_id for attempt in result.attempts}) == 1
    last = stage.api.requests[-1]
    assert [command for command, _ in last.calls] == ["echo looked", "touch fixed"]
    assert "exited with 1" in told(last)
    assert result.usage.output_tokens == stage.api.served.output_tokens


@pytest.mark.parametrize(
    ("work", "checks"),
    [([], [False, True]), ([Shell("echo true > tests/run.sh")], [True, False, False])],
    ids=["only talks", "guts a test"],
)
@opencode_too
def test_an_agent_that_does_not_do_the_work_fails(stage, repository, harness, work, checks):
    stage.model = in_turn(*work, DONE)
    result = run_sync(stage.job(harness, "Fix it.", verify=["sh tests/run.sh"], protect=["tests"]))
    assert (result.status, result.failure.class_, result.verified) == ("failed", "verify_failed", False)
    assert (rungs(result), passed(result)) == (["initial", "repair"], checks * 2)


def answer(harness, value):
    return Tool("StructuredOutput", value) if harness == "claude" else Say(json.dumps(value))


def native_schema(request):
    if request.harness == "codex":
        return request.body.get("text", {}).get("format", {}).get("schema")
    tools = request.body["tools"]
    return next((tool["input_schema"] for tool in tools if tool.get("name") == "StructuredOutput"), None)


def test_prose_and_a_wrong_shape_are_repaired(stage, harness):
    def model(request):  # Claude Code asks again by itself, and gives up after five wrong answers.
        if "is not of type 'integer'" in told(request):
            return answer(harness, {"count": 3})
        return answer(harness, {"count": "three"}) if "It is not JSON" in told(request) else Say("Three.")

    stage.model = model
    result = run_sync(stage.job(harness, "Count.", schema=COUNT, access="read"))
    assert (result.data, rungs(result)) == ({"count": 3}, ["initial", "repair", "repair"])
    assert (classes(result), passed(result)) == ([None] * 3, [False, False, True])
    assert result.usage.output_tokens == stage.api.served.output_tokens
    for request in stage.api.requests:
        assert ("additionalProperties" in told(request)) == (harness == "gemini")
        if harness != "gemini":
            assert native_schema(request)["properties"] == COUNT["properties"]


@pytest.mark.parametrize("name", ["codex", "claude"])
def test_a_schema_that_the_cli_would_refuse_goes_into_the_prompt(stage, name):
    stage.model = in_turn(Say('```json\n{"count": 3}\n```'))
    result = run_sync(stage.job(name, "Count.", schema=COUNT | {"x-note": "unknown"}))
    (request,) = stage.api.requests
    assert (result.data, native_schema(request)) == ({"count": 3}, None) and "x-note" in told(request)


def test_claude_takes_every_keyword_that_it_is_given(stage):
    number = {"minimum": 0, "maximum": 9, "exclusiveMinimum": 0, "exclusiveMaximum": 9, "multipleOf": 1}
    text = {"type": ["string", "null"], "minLength": 1, "maxLength": 9, "format": "odd", "default": "a", "examples": []}
    items = {"items": {"$ref": "#/definitions/a", "title": "A"}, "minItems": 0, "maxItems": 9, "uniqueItems": True}
    choice = {"anyOf": [True], "oneOf": [{"const": 1}], "allOf": [{"enum": [1]}], "description": "B"}
    properties = {"number": number, "text": text, "items": items, "choice": choice}
    schema = {"type": "object", "properties": properties, "required": ["other"], "definitions": {"a": {}}, "$defs": {}}
    stage.model = in_turn(answer("claude", {"other": 1}))
    assert run_sync(stage.job("claude", "Count.", schema=schema)).data == {"other": 1}
    assert native_schema(stage.api.requests[0])["properties"] == properties


def install(stage, *names):
    """Commands that note how they were called."""
    for name in names:
        path = stage.root / "bin" / name
        path.write_text(f'#!/bin/sh\necho {name} "$@" >> ran\n')
        path.chmod(0o755)


def ran(stage):
    return (stage.project / "ran").read_text().splitlines()


def deny(stage, harness, prefix):
    """A rule of the user's, as weak as one can be."""
    if harness == "claude":
        merge(stage.home / ".claude/settings.json", {"permissions": {"deny": [f"Bash({prefix}:*)"]}})
    elif harness == "gemini":
        (stage.home / ".gemini/policies").mkdir()
        rule = f'[[rule]]\ntoolName="run_shell_command"\ncommandPrefix="{prefix}"\ndecision="deny"\npriority=0\n'
        (stage.home / ".gemini/policies/own.toml").write_text(rule)
    else:
        (stage.home / ".codex/rules").mkdir()
        rule = f'prefix_rule(pattern={json.dumps(prefix.split())}, decision="forbidden")\n'
        (stage.home / ".codex/rules/default.rules").write_text(rule)


def test_allowed_commands_run_after_a_crash_too_and_a_deny_rule_holds(stage, harness):
    install(stage, "pytest", "pytestx", "other", "g++")
    deny(stage, harness, "pytest --live")
    allowed = ["pytest", "pytest -q", "g++ a,b.c -c"]
    others = ["pytest -x && other", "pytest -x; other", "pytest $(other)", "pytestx", "g++ a,bxc", "other pytest"]
    if harness == "gemini":
        others.append("pytest -v 2>&1 | tail")
    else:
        allowed.append("pytest -v 2>&1 | tail")
    if harness == "codex":  # Any command runs, but in the sandbox.
        others = [f"pytest -x && touch {stage.home}/outside"]
    stage.model = in_turn(Shell(allowed[0]), Crash(), *map(Shell, [*allowed[1:], "pytest --live", *others]), DONE)
    args = ["-c", "sandbox_workspace_write.exclude_slash_tmp=true"] if harness == "codex" else []
    job = stage.job(harness, "Test it.", access="edit", allow=["pytest", "g++ a,b.c"], args=args)
    result = run_sync(job, policy=Policy(backoff=0))
    assert (result.status, rungs(result)) == ("succeeded", ["initial", "same_session"])
    expected = [command.removesuffix(" 2>&1 | tail") for command in allowed]
    assert ran(stage) == ([*expected, "pytest -x"] if harness == "codex" else expected)
    assert not (stage.home / "outside").exists()


def test_allow_opens_no_other_way_to_geminis_shell(stage):
    install(stage, "pytest", "other")
    merge(stage.home / ".gemini/settings.json", {"tools": {"allowed": ["run_shell_command"]}})
    next_reply = in_turn(*plan_escape(stage), Shell("other"), Shell("pytest -x && other"), Shell("pytest"), DONE)

    def model(request):
        reply = next_reply(request)
        return reply(request) if callable(reply) else reply

    stage.model = model
    run_sync(stage.job("gemini", "Test it.", access="edit", allow=["pytest"]))
    assert ran(stage) == ["pytest"]


def test_allow_adds_to_claudes_native_allowed_tools(stage):
    install(stage, "pytest", "other")
    stage.model = in_turn(Shell("other"), Shell("pytest"), DONE)
    run_sync(stage.job("claude", "Test it.", access="edit", allow=["pytest"], args=["--allowedTools", "Bash(other)"]))
    assert ran(stage) == ["other", "pytest"]
