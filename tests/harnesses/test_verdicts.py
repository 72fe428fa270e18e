import json

import pytest

from agentsup_harnesses.calls import CallSummary, may_change_state
from agentsup_harnesses.events import Call
from tests.harnesses.cases import OPEN, api_error, calls, jsonl, judge, label, replayed, stdout
from tests.helpers import HARNESSES


@pytest.mark.parametrize("harness", HARNESSES)
@pytest.mark.parametrize(
    ("status", "text", "expected"),
    [
        (401, "Who are you? Mind the rate limit.", "auth"),
        (403, "Forbidden.", "auth"),
        (None, "OAuth token has expired. Please obtain a new token.", "auth"),
        (None, "Your access token could not be refreshed because your refresh token was revoked.", "auth"),
        (400, "API key expired. Please renew the API key.", "auth"),
        (402, "No.", "billing"),
        (403, "This API method requires billing to be enabled.", "billing"),
        (400, "Your credit balance is too low to access the API.", "billing"),
        (None, "You hit your spend cap set by the owner of your workspace.", "billing"),
        (429, "Slow down.", "rate_limit"),
        (429, "Request too large on tokens per min (TPM): Limit 30000.", "rate_limit"),
        (429, "You have exhausted your capacity on this model. Your quota will reset after 4s.", "rate_limit"),
        (429, "You have exhausted your capacity on this model. Your quota will reset after 4h1m.", "usage_limit"),
        (None, "Resource has been exhausted (e.g. check quota).", "rate_limit"),
        (None, "You've exceeded your rate limit.", "rate_limit"),
        (429, "You've hit your session limit · resets 9:20am (UTC)", "usage_limit"),
        (None, "You’ve hit your usage limit. Buy more credits or raise your spend limit.", "usage_limit"),
        (None, "5-hour limit reached ∙ resets 2pm", "usage_limit"),
        (None, "You're out of extra usage", "usage_limit"),
        (408, "Too slow.", "network"),
        (425, "Too early.", "network"),
        (None, "getaddrinfo ENOTFOUND api.example.com", "network"),
        (None, "Unable to connect to API (ECONNRESET)", "network"),
        (500, "A usage limit of our database was hit.", "overloaded"),
        (504, "Gateway.", "overloaded"),
        (529, "Busy.", "overloaded"),
        (None, "No capacity available for model x on the server", "overloaded"),
        (404, "Nothing here.", "model_unavailable"),
        (400, "The 'gpt-9' model is not supported when using this account.", "model_unavailable"),
        (403, "Project p does not have access to model x.", "model_unavailable"),
        (413, "Big.", "context_overflow"),
        (400, "This model's maximum context length is 8192 tokens.", "context_overflow"),
        (400, "input length and `max_tokens` exceed context limit: 190000 + 32000 > 200000", "context_overflow"),
        (400, "messages.3.content.0: Invalid `signature` in `thinking` block", "thinking_block_conflict"),
        (400, "Function call is missing a thought_signature.", "thinking_block_conflict"),
        (400, "`tool_use` ids were found without `tool_result` blocks immediately after", "stale_session"),
        (400, "No tool output found for function call call_1.", "stale_session"),
        (400, "messages: text content blocks must be non-empty", "stale_session"),
        (400, "The request body is not valid JSON: no low surrogate in string", "stale_session"),
        (400, "An image in the conversation exceeds the dimension limit for many-image requests.", "stale_session"),
        (400, "The 'gpt-9' model requires a newer version of Codex.", "model_unavailable"),
        (429, "Quota exceeded for metric: free_tier_requests_per_day, limit: 0, model: pro", "model_unavailable"),
        (429, "You exceeded your current quota. Suggested retry after 34s.", "rate_limit"),
        (429, "You exceeded your current quota. Suggested retry after 28800s.", "usage_limit"),
        (429, "Too many tokens per day.", "usage_limit"),
        (429, "Your seat type doesn't include usage credits", "billing"),
        (400, "Request payload size exceeds the limit: 20971520 bytes.", "context_overflow"),
        (None, "Policy-restricted capacity is unavailable.", "overloaded"),
        (None, "The model response was blocked due to recitation/copyright filters.", "agent_failed"),
        (None, "stream disconnected: Incomplete response returned, reason: max_output_tokens", "invalid_response"),
        (None, "Unexpected line format in response: ,", "invalid_response"),
        (400, "Invalid schema for function 'mcp__shop__billing_portal': missing 'cost_per_day'.", "unknown"),
        (None, "Cannot open /srv/network-tools/usage_limit.json", "unknown"),
        (400, "Unsupported parameter: timeout.", "unknown"),
        (None, "Something new.", "unknown"),
        (400, "Unknown parameter: 'cost_per_day'.", "unknown"),
        (None, "Unknown parameter: 'cost_per_day'.", "unknown"),
        (None, "Unsupported parameter: 'timeout'", "unknown"),
        (400, "Invalid value: the daily limit must be a number.", "unknown"),
        (None, "Your session has expired. Please sign in.", "auth"),
        (None, "The SSO session associated with this profile has expired.", "auth"),
        (None, "Session abc not found", "stale_session"),
        (None, "upstream responded with 502", "overloaded"),
        (None, "<html><h1>503 Service Temporarily Unavailable</h1></html>", "overloaded"),
        (None, "error code: 522", "overloaded"),
        (None, "The filter returned 500 items.", "unknown"),
        (500, "Upstream failed: HTTP 401", "auth"),
        (500, "prompt is too long: 210000 tokens", "context_overflow"),
        (429, "The engine is currently overloaded.", "overloaded"),
        (None, "Error running remote compact task: an odd reply", "context_overflow"),
        (400, "Error running remote compact task: Unknown parameter: 'tier'.", "context_overflow"),
        (404, "Error running remote compact task: Not Found", "context_overflow"),
        (503, "Error running remote compact task: try later", "overloaded"),
        (None, "Error running remote compact task: request timed out", "network"),
        (None, "Error during compaction: You've hit your usage limit.", "usage_limit"),
    ],
)
def test_one_cause_has_one_class_on_every_harness(harness, status, text, expected):
    assert label(api_error(harness, status, text)) == expected


@pytest.mark.parametrize("harness", HARNESSES)
@pytest.mark.parametrize(
    ("started", "exit", "expected", "retryable"),
    [
        (True, {"signal": 9}, "harness_crash", True),
        (True, {"exit_code": 1}, "harness_crash", True),
        (True, {"exit_code": -9}, "harness_crash", True),
        (True, {"exit_code": 0}, "invalid_response", True),
        (True, {"signal": 15, "stopped_by": "idle"}, "timeout", True),
        (True, {"exit_code": 0, "stopped_by": "deadline"}, "timeout", True),
        (True, {"signal": 15, "stopped_by": "output_cap"}, "agent_failed", False),
        (True, {"signal": 15, "stopped_by": "looping"}, "looping", True),
        (True, {"signal": 15, "stopped_by": "budget"}, "budget_exceeded", False),
        (True, {"signal": 15, "stopped_by": "cancel"}, "cancelled", None),
        (False, {"exit_code": 3}, "launch_failure", True),
        (False, {"signal": 11}, "launch_failure", True),
        (False, {"exit_code": 127}, "missing_tool", False),
        (False, {"exit_code": 0}, "invalid_response", True),
        (False, {"signal": 15, "stopped_by": "startup"}, "timeout", True),
    ],
)
def test_structure_decides_whatever_the_logs_say(harness, started, exit, expected, retryable):
    stderr = "Error: MCP server: 401 Unauthorized, usage limit, ECONNRESET" if started else ""
    _, verdict = judge(harness, jsonl(*[OPEN[harness]] * started), stderr, **exit)
    assert (label(verdict), verdict.failure and verdict.failure.retryable) == (expected, retryable)


@pytest.mark.parametrize("harness", HARNESSES)
def test_a_failure_holds_none_of_the_clis_words(harness):
    verdict = api_error(
        harness, 400, json.dumps({"code": "hunter2", "type": "hunter2", "message": "bad api key hunter2"})
    )
    assert "hunter2" in verdict.words and "hunter2" not in repr(verdict.failure)


def test_a_disabled_rule_gives_way_to_the_next():
    def rule(*disabled):
        return replayed("gemini/quota-daily", disabled=disabled)[1].failure.rule_id

    assert rule() == rule("codex/text/daily-limit") == "gemini/text/daily-limit"
    assert rule("gemini/text/daily-limit") == "gemini/status/too-many-requests"


def test_a_retry_notice_counts_only_until_the_next_progress():
    notice = {"type": "error", "message": "Reconnecting... waiting for network (Connection failed)"}
    stopped = {"signal": 15, "stopped_by": "idle"}
    assert label(judge("codex", jsonl(OPEN["codex"], notice), **stopped)[1]) == "network"
    assert label(judge("codex", jsonl(OPEN["codex"], notice, {"type": "item.updated"}), **stopped)[1]) == "timeout"


def test_a_cancellation_that_we_caused_is_not_an_interruption():
    assert label(replayed("gemini/sigint-awaiting-model", stopped_by="idle")[1]) == "timeout"
    assert label(replayed("gemini/sigint-awaiting-model", stopped_by="cancel")[1]) == "cancelled"


def test_a_session_id_that_could_pass_for_a_flag_is_ignored():
    assert judge("codex", jsonl({"type": "thread.started", "thread_id": "--yolo"}), signal=9)[0].session_id is None


def test_denials_are_judged_over_the_whole_run():
    assert (
        label(replayed("claude/report-denied-but-success", earlier=CallSummary(succeeded=True))[1])
        == "permission_denied"
    )
    for options in ({"earlier": CallSummary(succeeded=True, changed=True)}, {"access": "read"}):
        _, verdict = replayed("claude/report-denied-but-success", **options)
        assert (label(verdict), verdict.warnings) == ("ok", ("Some tool calls were denied.",))


def test_gemini_sending_nothing_is_a_context_overflow():
    result = {"type": "result", "status": "success", "stats": {"total_tokens": 0}}
    assert label(judge("gemini", jsonl(OPEN["gemini"], result), exit_code=0)[1]) == "context_overflow"


def test_codex_owes_an_answer_to_a_schema():
    data = jsonl(OPEN["codex"], {"type": "turn.completed"})
    assert label(judge("codex", data, args=["--output-schema", "s.json"], exit_code=0)[1]) == "invalid_response"
    remark = {"type": "item.completed", "item": {"type": "agent_message", "text": "I will look first."}}
    answer = {"type": "item.completed", "item": {"type": "agent_message", "text": '{"files": 3}'}}
    call = {"type": "item.started", "item": {"type": "command_execution", "command": "ls"}}
    for items, expected in [
        ((answer, call), "invalid_response"),
        ((call, remark), "invalid_response"),
        ((remark, call, answer), "ok"),
        ((answer, call | {"type": "item.completed"}), "invalid_response"),
    ]:
        data = jsonl(OPEN["codex"], *items, {"type": "turn.completed"})
        assert label(judge("codex", data, args=["--output-schema=s.json"], exit_code=0)[1]) == expected


def test_geminis_advice_about_the_context_window_is_no_overflow():
    message = "The model returned an empty text response. If your context window is near capacity, try /compress."
    data = jsonl(OPEN["gemini"], {"type": "error", "message": message}, {"type": "result", "status": "error"})
    assert label(judge("gemini", data, exit_code=0)[1]) == "invalid_response"


@pytest.mark.parametrize(
    ("overage", "status", "expected"),
    [(False, 429, "usage_limit"), (True, 429, "rate_limit"), (False, 529, "overloaded")],
)
def test_claudes_reset_belongs_only_to_a_limit_that_refused_the_request(overage, status, expected):
    info = {"status": "rejected", "resetsAt": 1_800_000_000, "isUsingOverage": overage}
    result = {"type": "result", "is_error": True, "api_error_status": status}
    _, verdict = judge("claude", jsonl(OPEN["claude"], {"type": "rate_limit_event", "rate_limit_info": info}, result))
    assert (label(verdict), bool(verdict.failure.resets_at)) == (expected, expected == "usage_limit")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("cursor/success-partial-output", "All four pass."),
        ("claude/background-subagent", "All done."),
        ("claude/success-json-schema", '{"n":3}'),
        ("claude/auth-401", ""),
        ("claude/report-overloaded-empty-stderr", ""),
        ("gemini/success-file-write", "Written."),
    ],
)
def test_the_answer_is_the_agents_last_message(name, text):
    assert replayed(name)[0].text == text


@pytest.mark.parametrize(
    ("name", "outcomes"),
    [
        ("codex/sigkill-mid-tool", ["ok", "unknown"]),
        ("claude/sigterm-mid-tool", ["ok", "unknown"]),
        ("claude/sigint-mid-tool", ["ok", "unknown"]),
        ("claude/sigterm-after-result", ["unknown"]),
        ("claude/background-bash-finishes", ["ok"]),
        ("claude/report-denied-but-success", ["denied"]),
        ("gemini/sigterm-mid-tool", ["ok", "unknown"]),
        ("cursor/exit-without-result", ["ok"]),
    ],
)
def test_the_ledger_knows_what_finished(name, outcomes):
    assert [entry.outcome for entry in calls(name.split("/")[0], stdout(name)) if entry.call.kind != "read"] == outcomes


@pytest.mark.parametrize(("output", "outcome"), [("Command cancelled by user.", "unknown"), ("Built.", "ok")])
def test_a_command_that_gemini_cancelled_did_not_finish(output, outcome):
    call = {"type": "tool_use", "tool_id": "1", "tool_name": "run_shell_command", "parameters": {"command": "make"}}
    data = jsonl(OPEN["gemini"], call, {"type": "tool_result", "tool_id": "1", "status": "success", "output": output})
    assert [entry.outcome for entry in calls("gemini", data)] == [outcome]


def test_claudes_tokens_include_its_subagents():
    last = json.loads(stdout("claude/background-subagent").splitlines()[-1])
    usage = replayed("claude/background-subagent")[0].usage
    assert usage.input_tokens == sum(model["inputTokens"] for model in last["modelUsage"].values())
    assert usage.cost_usd == last["total_cost_usd"]


@pytest.mark.parametrize(
    ("command", "changes"),
    [
        ("ls -la && git status | head 2>/dev/null", False),
        ("sed -n '1,20p' a.py", False),
        ("grep -i needle file", False),
        ('grep -rE "foo|bar" src; git branch --show-current', False),
        ("ls # it's\nrm x # it's", True),
        ("echo \\'; rm x; echo \\'", True),
        ("echo x > file", True),
        ("cat $(rm x)", True),
        ("find . -delete", True),
        ("sed -n 1p -i file", True),
        ("git push", True),
        ("lsblk-and-wipe", True),
    ],
)
def test_only_known_readers_have_no_side_effects(command, changes):
    assert may_change_state(Call("1", "shell", "shell", command)) is changes


@pytest.mark.parametrize("harness", ["codex", "claude", "gemini"])
def test_a_complaint_about_a_setting_is_not_an_api_error(harness):
    stderr = "Error: Unknown feature flag: network_timeout (quota)"
    assert label(judge(harness, b"", stderr, exit_code=1)[1]) == "launch_failure"


@pytest.mark.parametrize(
    ("stderr", "expected"),
    [
        ("T: [canceled] http/2 stream closed with error code CANCEL (0x8)", "network"),
        ("Error: [unavailable] PING timed out", "network"),
        ("ActionRequiredError: Increase limits for faster responses You're out of usage.", "usage_limit"),
        ("ActionRequiredError: Weekly usage limit reached. It resets in 5 days. Buy credits.", "usage_limit"),
        ("ActionRequiredError: Something new.", "unknown"),
        ("Aborting operation...", "interrupted"),
        ("TypeError: Cannot read properties of undefined (reading 'timeout')", "harness_crash"),
    ],
)
def test_cursors_refusals_have_the_shape_of_a_crash(stderr, expected):
    assert label(judge("cursor", jsonl(OPEN["cursor"]), stderr, exit_code=1)[1]) == expected
    assert label(judge("cursor", jsonl(OPEN["cursor"]), stderr, signal=9)[1]) == "harness_crash"
