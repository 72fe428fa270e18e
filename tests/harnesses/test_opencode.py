"""What opencode leaves to be worked out: the end of a turn, a call in flight, a sleep, a loop and its rules."""

import json
from datetime import timedelta

import pytest
from msgspec.structs import replace

import agentsup_harnesses as harnesses
from agentsup import Policy, run_sync
from agentsup.testing import Crash, Shell, UsageLimit
from agentsup_harnesses.errors import UsageError
from agentsup_harnesses.harness import AttemptRequest, Unsupervised
from tests.harnesses.cases import NOW, calls, jsonl, judge, label, replayed, stdout
from tests.helpers import agentsup, classes, in_turn, lines

OPENCODE = harnesses.get("opencode")
LIMIT = "Monthly usage limit reached."
DENIED = "The user has specified a rule which prevents you from using this specific tool call."
TIMED_OUT = "(no output)\n\n<shell_metadata>\nshell tool terminated command after exceeding timeout 5 ms."
FILE = "opencode.json"
BUILD = ".opencode/agent/build.md"
OVERFLOW = {"type": "error", "error": {"name": "ContextOverflowError"}}


def event(type, second=0, **part):
    return {"type": type, "timestamp": (NOW.timestamp() + second) * 1000, "sessionID": "own", "part": part}


def answer(text="Done.", reason="stop"):
    return [event("step_start"), event("text", text=text), event("step_finish", reason=reason, messageID="answer")]


def call(tool="bash", reason="tool-calls", **state):
    state = {"status": "completed", "input": {"command": "make"}, "metadata": {"exit": 0}} | state
    used = event("tool_use", tool=tool, state=state, messageID="call")
    return [event("step_start"), used, event("step_finish", reason=reason, messageID="call")]


def logged(words, second=1, session="own", small="false", message='"stream error"'):
    at = (NOW + timedelta(seconds=second)).isoformat()
    fields = f"message={message} session.id={session} small={small} error.error={json.dumps(words)}"
    return f"timestamp={at} level=ERROR {fields}\n"


def follow(*events, stderr=""):
    return judge("opencode", jsonl(*events), stderr, signal=9)[0]


@pytest.mark.parametrize(
    ("events", "exit", "expected"),
    [
        (answer(), {"signal": 9}, "ok"),
        ([*answer(), event("step_start")], {"signal": 9}, "harness_crash"),
        (call(reason="stop"), {"signal": 9}, "harness_crash"),
        (call(reason="length") + answer(), {"exit_code": 0}, "ok"),
        (call() + answer(" "), {"exit_code": 0}, "invalid_response"),
        (answer()[:2] + answer()[::2], {"exit_code": 0}, "invalid_response"),
        ([OVERFLOW], {"exit_code": 1}, "context_overflow"),
        ([OVERFLOW], {"signal": 9}, "harness_crash"),
        ([OVERFLOW, *answer("A summary.")], {"signal": 9}, "harness_crash"),
        (call() + call(status="error", error="The user rejected permission to"), {"exit_code": 0}, "permission_denied"),
        (call(status="error", error="The user rejected permission to"), {"signal": 9}, "harness_crash"),
        (answer("And", "unknown") * 9 + answer(), {"exit_code": 0}, "ok"),
    ],
)
def test_the_end_of_a_turn(events, exit, expected):
    assert label(judge("opencode", jsonl(*events), **exit)[1]) == expected


def test_the_first_overflow_does_not_end_the_turn_and_its_summary_is_no_message():
    protocol = follow(OVERFLOW, *answer("A summary."))
    assert (protocol.state, protocol.text) == ("running", "")


def test_an_open_step_may_be_a_call():
    protocol = follow(event("step_start"))
    assert protocol.is_in_a_call and protocol.call_summary.effects
    protocol = follow(*answer())
    assert not protocol.is_in_a_call and not protocol.call_summary.effects


@pytest.mark.parametrize(
    ("events", "stderr", "patience"),
    [
        ([], logged(LIMIT), 2),
        ([], logged("Slow down."), 45),
        ([], logged(LIMIT, small="true"), None),
        ([], logged(LIMIT) + logged(LIMIT, message="process"), None),
        ([], f"! permission requested: bash (\n{logged(LIMIT)}); auto-rejecting", None),
        ([event("step_start", 2)], logged(LIMIT), None),
        ([event("step_start"), event("tool_use", 2)], logged(LIMIT), 2),
        ([event("step_start")], logged(LIMIT, session="child"), 2),
        ([event("step_start")], logged("Slow down.", session="child"), None),
        ([event("step_start"), event("tool_use", 2)], logged(LIMIT, session="child"), None),
    ],
)
def test_how_long_a_logged_error_is_waited_out(events, stderr, patience):
    standstill = follow(*events, stderr=stderr).standstill()
    assert (standstill and standstill.patience) == patience


def edit(old):
    return call("edit", input={"filePath": "a.py", "oldString": old})


@pytest.mark.parametrize(
    ("tool", "state", "expected"),
    [
        ("bash", {"metadata": {}, "output": "User aborted the command"}, ("shell", "make", "unknown")),
        ("bash", {"metadata": {}, "output": TIMED_OUT}, ("shell", "make", "failed")),
        ("bash", {"status": "error", "error": DENIED}, ("shell", "make", "denied")),
        ("apply_patch", {"input": {"patchText": "*** Add File: a\n+1\n*** Delete File: b"}}, ("write", "a\nb", "ok")),
        ("invalid", {"input": {"tool": "write", "error": "Invalid input"}}, ("read", "{}", "failed")),
    ],
)
def test_what_came_of_a_call(tool, state, expected):
    (entry,) = calls("opencode", jsonl(*call(tool, **state)))
    assert (entry.call.kind, entry.call.detail, entry.outcome) == expected


def test_steps_are_summed_and_a_subagent_makes_the_sum_incomplete():
    usage = replayed("opencode/success-tools")[0].usage
    assert (usage.input_tokens, usage.output_tokens, usage.cost_usd, usage.complete) == (500, 100, 0.003, True)
    assert not follow(*call("task")).usage.complete


def test_a_configuration_that_it_quotes_is_neither_kept_nor_read():
    quoted = '--- JSONC Input ---\n{"key": "hunter2", "note": "usage limit reached"\n--- End ---'
    verdict = judge("opencode", b"", f"Error: Config file at a.json is not valid JSON(C):\n{quoted}", exit_code=1)[1]
    assert label(verdict) == "launch_failure" and "hunter2" not in verdict.words


def configuration(**request):
    return json.loads(OPENCODE.invoke(AttemptRequest(**request)).env["OPENCODE_CONFIG_CONTENT"])


def test_the_users_inline_configuration_is_kept():
    inline = '\ufeff{"mcp": {"a": {"url": "http://host/,]"}, "off": {"enabled": false}}, // Note\n}'
    config = configuration(access="read", safer=True, env={"OPENCODE_CONFIG_CONTENT": inline})
    assert config["mcp"] == {"a": {"url": "http://host/,]", "enabled": False}, "off": {"enabled": False}}


def test_a_level_keeps_the_denials_of_the_users_default_agent():
    own = {"default_agent": "mine", "agent": {"mine": {"permission": {"bash": "allow", "*": "allow", "read": "deny"}}}}
    rules = configuration(access="read", files={"opencode.json": json.dumps(own)})["agent"]["agentsup"]["permission"]
    assert list(rules)[:2] == ["*", "read"] and rules["read"] == rules["bash"] == "deny"


def rules_for_editing(files, **env):
    return configuration(access="edit", files=files, env=env)["agent"]["agentsup"]["permission"]


@pytest.mark.parametrize(
    "files",
    [
        {BUILD: "---\npermission:\n  read:\n    '*.key': deny\n---\npermission: allow"},
        {BUILD: '\ufeff---\r\npermission: # Ours\r\n\r\n  "read":\r\n    "*.key": "deny" # Note\r\n---\r\n'},
        {BUILD: '---\ndescription: |\n  Use: often\ntags:\n- a\npermission: {"read": {"*.key": "deny"}}\n---'},
        {BUILD: "---\ndescription: Use: often\nbase: &a {permission: {read: {'*.key': deny}}}\n<<: *a\n---"},
        {".opencode/modes/other.md": '---\nname: build\npermission:\n  read:\n    "*.key": deny\n---'},
        {
            FILE: '{"default_agent": "team/mine"}',
            ".opencode/agents/team/mine.md": '---\npermission:\n  read:\n    "*.key": deny\n---',
            BUILD: "---\npermission: allow\n---",
        },
        {FILE: '{"agent": {"build": {"permission": {"read": {"*.{env:ENDING}": "deny"}}}}}'},
    ],
)
def test_the_default_agents_rules_are_found_however_they_are_written(files):
    assert rules_for_editing(files, ENDING="key")["read"] == {"*.key": "deny"}


def test_an_ask_is_granted_in_its_place_among_the_rules():
    permission = {"edit": {"*.lock": "allow", "*": "ask"}, "ed?t": {"*.lock": "deny"}}
    rules = rules_for_editing({FILE: json.dumps({"permission": permission})})
    assert list(rules["edit"].items())[:2] == [("*", "allow"), ("*.lock", "deny")]


def test_with_no_ask_to_grant_a_level_allows_nothing():
    assert "allow" not in json.dumps(rules_for_editing({FILE: '{"permission": "allow"}'}))


def test_the_plan_agent_stays_unable_to_edit():
    assert rules_for_editing({FILE: '{"default_agent": "plan"}'})["edit"]["*"] == "deny"


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"access": "read", "env": {"OPENCODE_CONFIG_CONTENT": '{"key": "hunter2"'}}, "rules in OPENCODE_CONFIG"),
        ({"capped": True, "env": {"OPENCODE_CONFIG_CONTENT": '{"key": "hunter2"'}}, "cannot add to"),
        ({"access": "read", "args": ("--agent", "build")}, "conflicts"),
        ({"access": "edit", "args": ("--yolo",)}, "conflicts"),
        ({"access": "edit", "allow": ("git *",)}, "plain words"),
        ({"access": "edit", "allow": ("git",), "files": {FILE: '{"permission": {"bash": "deny"}}'}}, "overrule"),
        ({"access": "edit", "allow": ("git",), "files": {FILE: '{"tools": {"ba*": false}}'}}, "overrule"),
        ({"access": "read", "files": {FILE: '{"permission": {file:hunter2}}'}}, "rules in opencode.json"),
        ({"access": "read", "files": {FILE: '{"permission": {"read": "{file:a}"}}'}}, "rules in opencode.json"),
        ({"access": "read", "files": {FILE: '{"default_agent": "remote"}'}}, "'remote' is disabled or in no file"),
        ({"access": "read", "files": {BUILD: "---\ndisable: true\n---"}}, "'build' is disabled"),
        ({"access": "read", "files": {BUILD: "---\npermission: *hunter2\n---"}}, "build.md"),
        ({"access": "read", "files": {BUILD: "---\n<<: *base\n---"}}, "build.md"),
        ({"access": "read", "files": {BUILD: '---json\n{"permission": "deny"}\n---'}}, "build.md"),
        ({"args": ("--attach", "http://localhost:1")}, "cannot stop"),
        ({"args": ("stray",)}, "not a flag"),
    ],
)
def test_what_cannot_hold_is_refused(asked, message):
    with pytest.raises(UsageError, match=message) as raised:
        OPENCODE.invoke(AttemptRequest(**asked))
    assert "hunter2" not in str(raised.value)


def test_a_recovery_does_not_fork_again():
    args = OPENCODE.invoke(AttemptRequest(args=("-c", "--fork"), resume="ses_1", opening=False)).args
    assert args[-2:] == ("--session", "ses_1") and not {"-c", "--fork"} & set(args)


def test_wrap_takes_only_a_headless_run():
    command = OPENCODE.wrapper.parse(["--pure", "run", "-m", "a/b", "fix", "the tests", "-s", "ses_1"])
    assert (command.args, command.model, command.resume) == (("--pure",), "a/b", "ses_1")
    assert command.prompt == 'fix "the tests"'
    assert "".join(command.render(lines(stdout("opencode/success").decode()))) == "All done.\n"
    for argv in ([], ["serve"], ["run", "-i"], ["auth", "login"]):
        with pytest.raises(Unsupervised):
            OPENCODE.wrapper.parse(argv)


def test_a_sleep_on_a_quota_leads_to_the_fallback(stage, steps):
    stage.model = lambda request: UsageLimit() if request.harness == "opencode" else steps(request)
    result = run_sync(stage.job("opencode", steps.task, fallback=["claude"]))
    assert (classes(result), result.attempts[0].stopped_by) == (["usage_limit", None], "futile")


def test_a_safer_attempt_switches_off_the_servers_of_its_config_file(stage, steps):
    stage.add_mcp_server("deadly", "kill -9 $PPID")
    result = run_sync(stage.job("opencode", steps.task), policy=Policy(backoff=0))
    assert result.status == "succeeded" and "MCP server deadly" in result.warnings[0]


def test_with_no_model_a_cap_on_cost_rests_on_its_own_figure(stage):
    stage.model = lambda request: Shell(f"sleep 0.1; echo {len(request.calls)}")
    result = run_sync(stage.job("opencode", "Go."), policy=Policy(max_cost=0.002))
    assert classes(result) == ["budget_exceeded"] and 0.002 <= result.usage.estimated_cost_usd <= 0.003


def test_wrap_ends_a_turn_that_stays_cut_off_with_an_error(stage):
    stage.model = in_turn(Crash())
    done = agentsup(stage, "wrap", "--max-attempts=1", "--", "opencode", "run", "--format", "json", "Go.")
    assert (done.returncode, [event["type"] for event in lines(done.stdout)]) == (137, ["step_start", "error"])


@pytest.mark.parametrize("handoff", [False, True])
def test_a_session_from_another_run_is_refused_elsewhere_on_every_attempt(handoff):
    request = AttemptRequest(resume="ses_1", opening=False, handoff=handoff, answers={("--version",): "1.19.5"})
    answers = {**request.answers, OPENCODE.probe(request): '[{"directory": "/elsewhere"}]'}
    with pytest.raises(UsageError, match="only in /elsewhere"):
        OPENCODE.invoke(replace(request, answers=answers))
    assert OPENCODE.probe(replace(request, resumes_its_own=True)) is None
