"""A success needs evidence; and what the readers tell of a turn's calls."""

import json

import pytest

import agentsup_harnesses as harnesses
from agentsup_harnesses.calls import CallSummary
from agentsup_harnesses.events import CallEnded, CallStarted
from agentsup_harnesses.parsing import lines as line_parsing
from agentsup_harnesses.protocol import Protocol
from tests.harnesses.cases import OPEN, jsonl, judge, label, replayed, stdout
from tests.helpers import HARNESSES

END = {
    "codex": {"type": "turn.completed"},
    "claude": {"type": "result", "subtype": "success", "num_turns": 1},
    "gemini": {"type": "result", "status": "success"},
    "cursor": {"type": "result", "subtype": "success"},
    "opencode": {"type": "step_finish", "part": {"reason": "stop", "messageID": "last"}},
    "copilot": {"type": "result", "exitCode": 0},
}
NO_SANDBOX = "bwrap: setting up uid map: Permission denied"


def say(harness, text):
    if harness == "codex":
        return {"type": "item.completed", "item": {"type": "agent_message", "text": text}}
    if harness == "opencode":
        return {"type": "text", "part": {"text": text}}
    if harness == "copilot":
        return {"type": "assistant.message", "data": {"content": text}}
    if harness == "gemini":
        return {"type": "message", "role": "assistant", "content": text}
    return {"type": "assistant", "message": {"content": [{"type": "text", "text": text}]}}


def claude_call(name, arguments, content, is_error=False):
    use = {"type": "tool_use", "id": "1", "name": name, "input": arguments}
    result = {"tool_use_id": "1", "content": content, "is_error": is_error}
    return [{"type": "assistant", "message": {"content": [use]}}, {"type": "user", "message": {"content": [result]}}]


def command(harness, output, code=0, text="make"):
    """The start and the end of a command, as each CLI reports them."""
    if harness == "codex":
        item = {"id": "1", "type": "command_execution", "command": text}
        ended = {"aggregated_output": output, "exit_code": code, "status": "failed" if code else "completed"}
        return [{"type": "item.started", "item": item}, {"type": "item.completed", "item": item | ended}]
    if harness == "claude":
        return claude_call("Bash", {"command": text}, f"Exit code {code}\n{output}" if code else output, bool(code))
    if harness == "gemini":
        shown = output or f"Command exited with code: {code}"
        return [
            {"type": "tool_use", "tool_id": "1", "tool_name": "run_shell_command", "parameters": {"command": text}},
            {"type": "tool_result", "tool_id": "1", "status": "success", "output": shown},
        ]
    if harness == "opencode":
        state = {"status": "completed", "input": {"command": text}, "output": output, "metadata": {"exit": code}}
        return [{"type": "step_start"}, {"type": "tool_use", "part": {"tool": "bash", "state": state}}]
    if harness == "copilot":
        ended = {"success": True, "result": {"content": output}, "shellExecution": {"exitCode": code}}
        return [
            {"type": "tool.execution_start", "data": {"toolName": "bash", "arguments": {"command": text}}},
            {"type": "tool.execution_complete", "data": ended},
        ]
    call = {"type": "tool_call", "call_id": "1"}
    result = {"failure" if code else "success": {"stdout": output, "exitCode": code}}
    return [
        call | {"subtype": "started", "tool_call": {"shellToolCall": {"args": {"command": text}}}},
        call | {"subtype": "completed", "tool_call": {"shellToolCall": {"result": result}}},
    ]


def turn(harness, *events, **options):
    return judge(harness, jsonl(OPEN[harness], *events, END[harness]), exit_code=0, **options)[1]


def reported(harness, *events):
    return Protocol(harnesses.get(harness)).feed(jsonl(*events))


@pytest.mark.parametrize("harness", HARNESSES)
def test_a_turn_needs_an_answer(harness):
    assert label(turn(harness)) == "invalid_response"
    assert label(turn(harness, say(harness, " \n"))) == "invalid_response"
    assert label(turn(harness, say(harness, "I will try."), *command(harness, "", 2))) == "invalid_response"
    assert label(turn(harness, *command(harness, "", 2), say(harness, "The build fails."))) == "ok"


@pytest.mark.parametrize("harness", ["codex", "claude", "cursor"])
def test_an_answer_is_owed_after_the_last_call(harness):
    assert label(turn(harness, say(harness, "I will build it."), *command(harness, "Built."))) == "invalid_response"
    assert label(turn(harness, earlier=CallSummary(succeeded=True, changed=True))) == "invalid_response"


def test_no_answer_is_owed_after_a_chore():
    assert label(turn("claude", say("claude", "Done."), *claude_call("TodoWrite", {}, "Noted."))) == "ok"


@pytest.mark.parametrize("harness", ["codex", "claude", "gemini", "cursor", "copilot"])  # opencode shows no open call.
def test_a_turn_that_ends_at_an_open_call_broke_off(harness):
    started, ended = command(harness, "Built.")
    assert turn(harness, started, ended, say(harness, "Next."), started).failure.rule_id.endswith("/broke-off")


@pytest.mark.parametrize("harness", HARNESSES)
def test_a_sandbox_that_cannot_start_fails_a_turn_in_which_nothing_succeeded(harness):
    broken = command(harness, NO_SANDBOX, 1)
    answer = say(harness, "Done.")
    assert label(turn(harness, *broken, answer)) == "launch_failure"
    assert "sandbox could not start" in turn(harness, *broken, *command(harness, "Built."), answer).warnings[0]
    assert label(turn(harness, *command(harness, f"The log has: {NO_SANDBOX}", 1), answer)) == "ok"
    assert label(turn(harness, *command(harness, NO_SANDBOX, 1, "bwrap --dev-bind / / true"), answer)) == "ok"


@pytest.mark.parametrize(
    ("output", "expected"), [(NO_SANDBOX, "launch_failure"), ("This command requires approval", "permission_denied")]
)
def test_a_turn_that_ends_on_a_call_that_did_not_run_has_failed_unless_it_changed_something(output, expected):
    def ending(*events, last="Done.", **options):
        return label(turn("claude", *events, say("claude", last), **options))

    thwarted = claude_call("Bash", {"command": "make"}, output, is_error=True)
    read, chore = claude_call("Read", {}, "Some text."), claude_call("TodoWrite", {}, "Noted.")
    assert ending(*read, *thwarted) == ending(*read, *thwarted, *chore) == ending(*thwarted, *chore) == expected
    assert ending(*thwarted, *read) == ending(*claude_call("Write", {}, "Written."), *thwarted) == "ok"
    assert ending(*read, *thwarted, access="read") == ("ok" if expected == "permission_denied" else expected)
    assert ending(*read, *thwarted, last="<status>done</status>", closing_line=True) == "ok"
    assert ending(*read, *thwarted, last="<status>blocked</status>", closing_line=True) == expected
    assert ending(*thwarted, last="<status>done</status>", closing_line=True) == expected


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("Permission to use Bash with command make has been denied.", "permission_denied"),
        ("Claude requested permissions to use Bash, but you haven't granted it yet.", "permission_denied"),
        ("This command requires approval", "permission_denied"),
        ([{"type": "text", "text": "PreToolUse:Bash hook error: no"}], "permission_denied"),
        ("Exit code 1\nPermission to use Bash has been denied.", "ok"),
    ],
)
def test_a_denial_that_claude_does_not_list_is_known_by_its_first_words(content, expected):
    call = claude_call("Bash", {"command": "make"}, content, is_error=True)
    assert label(turn("claude", *call, say("claude", "I could not."))) == expected


def test_a_patch_that_codex_refuses_only_in_its_log_is_a_denial():
    log = "12:00Z ERROR codex_core::tools::router: error=patch rejected: writing is blocked by read-only sandbox"
    events = [*command("codex", "a.py", text="ls"), say("codex", "I could not.")]
    assert label(turn("codex", *events, stderr=log)) == "permission_denied"
    assert label(turn("codex", *events, stderr=log, access="read")) == "ok"


def own_message(text):
    return {"type": "assistant", "message": {"model": "<synthetic>", "content": [{"type": "text", "text": text}]}}


@pytest.mark.parametrize(
    ("own_text", "result", "expected"),
    [
        ("## Context Usage", {"num_turns": 0}, "ok"),
        ("Unknown skill: review", {"num_turns": 0}, "agent_failed"),
        ("No response requested.", {}, "invalid_response"),
        ("Wording that a later version has.", {"stop_reason": "stop_sequence"}, "unknown"),
        ("API Error: 529 Overloaded", {}, "overloaded"),
        ("You've hit your limit · resets 3pm (UTC)", {}, "usage_limit"),
    ],
)
def test_a_message_of_claude_codes_own_is_an_answer_only_to_a_local_command(own_text, result, expected):
    data = jsonl(OPEN["claude"], own_message(own_text), END["claude"] | {"result": own_text} | result)
    assert label(judge("claude", data, exit_code=0)[1]) == expected


@pytest.mark.parametrize(
    ("stop_reason", "expected"),
    [("refusal", "agent_failed"), ("max_tokens", "invalid_response"), ("tool_use", "invalid_response")],
)
def test_claudes_stop_reason_outweighs_its_success(stop_reason, expected):
    data = jsonl(OPEN["claude"], say("claude", "First,"), END["claude"] | {"stop_reason": stop_reason})
    assert label(judge("claude", data, exit_code=0)[1]) == expected


@pytest.mark.parametrize(
    ("exit", "expected"),
    [
        ({"exit_code": 143, "stopped_by": "tool"}, "timeout"),
        ({"exit_code": 143, "stopped_by": "cancel"}, "cancelled"),
        ({"exit_code": None, "signal": 9, "stopped_by": None}, "harness_crash"),
        ({"exit_code": 0, "stopped_by": None}, "invalid_response"),
    ],
)
def test_a_pending_wakeup_is_unfinished_work(exit, expected):
    protocol, verdict = replayed("claude/wakeup-cut-by-linger", **exit)
    assert (protocol.background, label(verdict)) == (1, expected)


def test_a_wakeup_that_fired_or_was_cancelled_or_failed_is_not_pending():
    assert replayed("claude/wakeup-second-turn")[0].background == 0
    wakeup = claude_call("ScheduleWakeup", {"delaySeconds": 60}, "Scheduled.")
    cancel = claude_call("ScheduleWakeup", {"stop": True}, "Stopped.")
    refused = claude_call("ScheduleWakeup", {}, "A delay is required.", is_error=True)
    for calls in ([*wakeup, *cancel], refused):
        verdict = turn("claude", *calls, say("claude", "Done."), stopped_by="linger")
        assert (label(verdict), verdict.warnings) == ("ok", ())


@pytest.mark.parametrize("stopped_by", ["looping", "budget"])
def test_a_completed_turn_stays_a_success_when_a_limit_of_ours_ends_the_process(stopped_by):
    assert label(turn("codex", say("codex", "Done."), stopped_by=stopped_by)) == "ok"


@pytest.mark.parametrize(
    ("name", "without_hooks"),
    [("gemini/hook-stops-prompt", "context_overflow"), ("gemini/hook-stops-next-request", "invalid_response")],
)
def test_geminis_silence_is_put_down_to_a_hook_only_where_one_is_configured(name, without_hooks):
    assert label(replayed(name)[1]) == "permission_denied"
    assert label(replayed(name, stop_hooks=False)[1]) == without_hooks
    assert label(replayed("gemini/success-shell-tool", stop_hooks=True)[1]) == "ok"


def test_a_repeated_denial_is_not_progress():
    denial = jsonl(say("claude", "Again."), *claude_call("Bash", {"command": "make"}, "No such tool available", True))
    protocol = Protocol(harnesses.get("claude"))
    protocol.feed(denial * 2)
    before = protocol.progress
    protocol.feed(denial * 5)
    assert protocol.progress == before
    protocol.feed(jsonl(*command("claude", "a.py", text="ls")))
    assert protocol.progress > before


@pytest.mark.parametrize("harness", HARNESSES)
def test_a_call_ends_with_its_exit_code_and_both_ends_of_its_output(harness):
    ended = reported(harness, *command(harness, "first" + "x" * 9991 + "last"))[-1]
    assert ended.output.startswith("first") and ended.output.endswith("last")
    assert "6000 characters left out" in ended.output and len(ended.output) < 4100
    failed = reported(harness, *command(harness, "", 4))[-1]
    assert (failed.outcome, failed.exit_code, failed.call.detail) == ("failed", 4, "make")


@pytest.mark.parametrize("harness", ["codex", "cursor"])
def test_a_call_that_is_reported_only_at_its_end_also_starts(harness):
    assert [type(event) for event in reported(harness, command(harness, "Built.")[1])] == [CallStarted, CallEnded]


@pytest.mark.parametrize("name", ["claude/success-bash", "cursor/success-tools"])
def test_a_stream_without_an_init_keeps_its_session_id(name):
    events = [json.loads(line) for line in stdout(name).splitlines()]
    protocol, _ = replayed(name, jsonl(*(event for event in events if event.get("subtype") != "init")))
    assert protocol.session_id == events[-1]["session_id"]


def test_a_session_that_could_not_be_resumed_has_no_id():
    assert replayed("claude/resume-unknown-id")[0].session_id is None


def test_a_result_past_the_size_limit_is_not_retried_but_a_later_crash_is(monkeypatch):
    monkeypatch.setattr(line_parsing, "MAX_LINE", 9000)
    long_line = jsonl(END["claude"] | {"result": "x" * 9000})
    for exit_code in (0, 1):
        verdict = judge("claude", jsonl(OPEN["claude"]) + long_line, chunk=100, exit_code=exit_code)[1]
        assert (verdict.failure.rule_id, verdict.failure.retryable) == ("claude/output/line-too-long", False)
    verdict = judge("claude", long_line + jsonl(say("claude", "Next.")), chunk=100, exit_code=1)[1]
    assert label(verdict) == "harness_crash"


def test_geminis_json_has_its_error_and_warnings():
    render = harnesses.get("gemini").wrapper.parse(["-o", "json"]).render

    def rendered(name):
        return json.loads("".join(render(map(json.loads, stdout(name).splitlines()))))

    assert rendered("gemini/empty-reply")["error"]["type"] == "INVALID_STREAM"
    assert rendered("gemini/loop-detected")["warnings"] == ["Loop detected, stopping execution"]
    assert list(rendered("gemini/success")) == ["session_id", "response", "stats"]


@pytest.mark.parametrize("line", [b'{"type":"stream_event","event":{}}', b'{"event": {}, "type": "stream_event"}'])
def test_claudes_deltas_are_progress_however_they_are_spelt(line):
    protocol = Protocol(harnesses.get("claude"))
    assert protocol.feed(line + b"\n") == []
    assert (protocol.progress, protocol.skipped) == (1, 0)


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ("Command blocked by PreToolUse hook: No.", "permission_denied"),
        (
            r'exec_command failed: CreateProcess { message: "Rejected(\"approval request failed\")" }',
            "permission_denied",
        ),
        ("failed to spawn code-mode host /opt/host: host executable was not found", "launch_failure"),
        ("apply_patch verification failed: Command blocked by PreToolUse hook", "ok"),
    ],
)
def test_a_call_that_codex_only_logs_as_not_run_fails_a_turn_in_which_none_worked(result, expected):
    stderr = f"2026-01-01T00:00:00.000000Z ERROR codex_core::tools::router: error={result}\n"
    alone = judge("codex", jsonl(say("codex", "I could not."), END["codex"]), stderr)[1]
    beside = judge("codex", jsonl(*command("codex", "Made."), say("codex", "Done."), END["codex"]), stderr)[1]
    assert (label(alone), label(beside), bool(beside.warnings)) == (expected, "ok", expected != "ok")
