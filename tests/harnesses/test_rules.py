"""Every rule fires on something that a CLI or an API says, and the stronger evidence wins."""

import json

import pytest

import agentsup_harnesses as harnesses
from agentsup_harnesses import wire
from agentsup_harnesses.rules import ENDINGS, rule_ids, table
from tests.harnesses.cases import NAMES, OPEN, api_error, jsonl, judge, label, replayed
from tests.helpers import HARNESSES, ROOT

# Where a row's wording comes from. A recording names its own source.
CODEX = "strings of Codex 0.177.3"
CLAUDE = "strings of Claude Code 2.1.358"
CLAUDE_SDK = "types of @anthropic-ai/claude-agent-sdk 0.3.358"
GEMINI = "bundle of Gemini CLI 0.72.0"
LITELLM = "LiteLLM, as public repositories quote it"
BEDROCK = "Bedrock, as public repositories quote it"
VERTEX = "Vertex AI, as public repositories quote it"
AZURE = "Azure OpenAI, as public repositories quote it"
CURSOR = "Cursor, as public repositories quote it"
OPENCODE = "bundle of opencode 1.19.5"
HTTP = "the status's meaning in HTTP"
OPENAI = "a code of OpenAI's API, in a body of ours"
SHAPE = "no wording"

# Any CLI may pass these on.
API_ERRORS = [
    ("status/payment-required", "billing", 402, "Payment Required", HTTP),
    ("status/not-found", "model_unavailable", 404, "Not Found", HTTP),
    ("status/request-timeout", "network", 408, "Request Timeout", HTTP),
    ("status/too-large", "context_overflow", 413, "Content Too Large", HTTP),
    ("status/bad-request", "unknown", 400, "Bad Request", HTTP),
    ("code/bad-request", "unknown", None, '{"type": "invalid_request_error", "message": "No timeout here."}', OPENAI),
    ("text/auth", "auth", 400, "Authentication Error - Expired Key. Key Expiry time 2026-08-30", LITELLM),
    ("text/budget", "billing", 400, "ExceededBudget: End User=a over budget. Spend=10.02", LITELLM),
    ("text/budget", "billing", 401, "ExceededBudget: Key over 1h budget", LITELLM),
    ("text/model", "model_unavailable", 401, "key not allowed to access model. This key can only access", LITELLM),
    ("text/model", "model_unavailable", 400, "Invalid model name passed in model=x", LITELLM),
    ("text/model", "model_unavailable", 400, "There are no healthy deployments", LITELLM),
    (
        "text/model",
        "model_unavailable",
        403,
        "You don't have access to the model with the specified model ID.",
        BEDROCK,
    ),
    ("text/model", "model_unavailable", None, "Publisher model `x` was not found or your project does not", VERTEX),
    ("text/refusal", "agent_failed", 400, "the prompt triggering Azure OpenAI's content management policy", AZURE),
    ("text/refusal", "agent_failed", None, "The input was rejected by the content policy.", CODEX),
    ("text/refusal", "agent_failed", None, "The model response was blocked due to other policy settings.", GEMINI),
    ("text/guard", "permission_denied", 403, "Your workspace inference hook blocked this request.", CODEX),
    ("text/billing", "billing", None, "Your workspace is out of credits. Add credits to continue.", CODEX),
    ("text/stale-session", "stale_session", None, "Image poisoning", CODEX),
    ("text/output-limit", "invalid_response", None, "Model response was truncated because it exceeded the", GEMINI),
    ("text/usage-limit", "usage_limit", 429, "Your group's usage limit is set to $0", CLAUDE_SDK),
]


def ends(harness, *events, stderr="", **exit):
    return lambda: judge(harness, jsonl(OPEN[harness], *events), stderr, **{"exit_code": 1} | exit)[1]


def refuses(harness, stderr, exit_code=1):
    return lambda: judge(harness, b"", stderr, exit_code=exit_code)[1]


def codex_fails(message, **options):
    return ends("codex", {"type": "turn.failed", "error": {"message": message}}, **options)


def codex_quotes(code):
    return codex_fails(json.dumps({"error": {"code": code}}))


def claude_result(error=None, stderr="", **fields):
    announcement = {"type": "assistant", "error": error}
    return ends("claude", announcement, {"type": "result", "is_error": True} | fields, stderr=stderr)


def gemini_result(status, notice="", stderr="", **fields):
    events = [{"type": "error", "message": notice}, {"type": "result", "status": status} | fields]
    return ends("gemini", *events, stderr=stderr)


def opencode_fails(name, message="", stderr="", **data):
    error = {"name": name, "data": {"message": message} | data}
    return ends("opencode", {"type": "error", "error": error}, stderr=stderr)


def opencode_is_stopped(*events, stderr=""):
    return ends("opencode", *events, stderr=stderr, stopped_by="futile")


def step_finish(reason):
    return {"type": "step_finish", "part": {"reason": reason}}


def with_a_line_too_long():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(wire, "MAX_LINE", 100)
        return ends("claude", {"type": "result", "result": "x" * 200}, exit_code=0)()


RETRY = {"type": "retry"}
LOGGED = "timestamp=2026-06-01T12:00:00.000Z level=ERROR"
NO_KEY = f'{LOGGED} ref=1 error="Model not found: openai/gpt-5.2. Did you mean: gpt-5, gpt-5.2?"'
COMPACTED = {"type": "text", "part": {"synthetic": True}}
OWN_ERRORS = [
    *(
        (f"opencode/{rule}", expected, provoke, OPENCODE)
        for rule, expected, provoke in [
            ("database/locked", "session_busy", opencode_fails("UnknownError", "Failed to execute statement")),
            ("log/no-key", "auth", opencode_fails("UnknownError", "Unexpected server error.", NO_KEY, ref="1")),
            ("error/auth", "auth", opencode_fails("ProviderAuthError")),
            ("error/aborted", "interrupted", opencode_fails("MessageAbortedError")),
            ("step/refused", "agent_failed", ends("opencode", step_finish("content-filter"))),
            ("step/unfinished", "invalid_response", ends("opencode", step_finish("error"))),
            ("loop/compaction", "context_overflow", opencode_is_stopped(*[COMPACTED] * 3)),
            ("loop/unfinished-replies", "invalid_response", opencode_is_stopped(*[step_finish("unknown")] * 5)),
            ("log/asleep", "rate_limit", opencode_is_stopped(stderr=f'{LOGGED} message="stream error" session.id=s')),
            ("stderr/access-lost", "launch_failure", opencode_is_stopped(stderr='! agent "agentsup" not found.')),
        ]
    ),
    ("claude/output/line-too-long", "agent_failed", with_a_line_too_long, SHAPE),
    ("codex/output/cap", "agent_failed", ends("codex", stopped_by="output_cap"), SHAPE),
    ("codex/limit/looping", "looping", ends("codex", stopped_by="looping"), SHAPE),
    ("codex/limit/budget", "budget_exceeded", ends("codex", stopped_by="budget"), SHAPE),
    ("cursor/timer/retrying", "network", ends("cursor", RETRY, stopped_by="idle"), SHAPE),
    ("codex/exit/not-found", "missing_tool", refuses("codex", "", 127), SHAPE),
    ("codex/code/context-length", "context_overflow", codex_quotes("context_length_exceeded"), CODEX),
    ("codex/code/usage-limit", "usage_limit", codex_quotes("usage_limit_reached"), CODEX),
    ("codex/code/quota", "billing", codex_quotes("insufficient_quota"), OPENAI),
    ("codex/code/model", "model_unavailable", codex_quotes("model_not_found"), CODEX),
    ("codex/message/interrupted", "interrupted", codex_fails("turn aborted. Something went wrong?"), CODEX),
    ("codex/message/agent-died", "harness_crash", codex_fails("internal error; agent loop died unexpectedly"), CODEX),
    ("codex/message/no-sandbox", "launch_failure", codex_fails("codex-linux-sandbox was required but not"), CODEX),
    ("codex/stderr/state-race", "launch_failure", refuses("codex", "Error: database is locked"), CODEX),
    ("codex/stderr/cannot-resume", "stale_session", refuses("codex", "Error: thread/resume failed: x"), CODEX),
    *(
        (f"claude/{rule}", expected, claude_result(**fields), CLAUDE_SDK)
        for rule, expected, fields in [
            ("result/hook-stopped", "permission_denied", {"is_error": False, "terminal_reason": "hook_stopped"}),
            ("result/tool-deferred", "waiting_for_input", {"is_error": False, "terminal_reason": "tool_deferred"}),
            ("result/bad-call", "invalid_response", {"terminal_reason": "malformed_tool_use_exhausted"}),
            ("result/too-long", "context_overflow", {"terminal_reason": "rapid_refill_breaker"}),
            ("result/session-held", "session_busy", {"startup_failure_reason": "session_held_by_background"}),
            ("result/terms", "waiting_for_input", {"startup_failure_reason": "consumer_terms_accept_on_web"}),
            ("result/startup", "launch_failure", {"startup_failure_reason": "temp_dir_unusable"}),
            ("api/rate-limit", "rate_limit", {"error": "rate_limit"}),
            ("api/server-error", "overloaded", {"error": "overloaded"}),
        ]
    ),
    (
        "claude/result/window-full",
        "context_overflow",
        claude_result("max_output_tokens", result="The model has reached its context window limit."),
        CLAUDE,
    ),
    ("claude/result/request-aborted", "interrupted", claude_result(result="API Error: Request was aborted."), CLAUDE),
    ("gemini/notice/hook-blocked", "permission_denied", gemini_result("success", "Agent execution blocked: x"), GEMINI),
    ("gemini/result/request-unsent", "context_overflow", gemini_result("success", stats={"total_tokens": 0}), SHAPE),
    ("gemini/result/bad-reply", "invalid_response", gemini_result("error"), SHAPE),
    ("gemini/error/terminal-quota", "usage_limit", gemini_result("error", stderr="TerminalQuotaError: No."), GEMINI),
    ("gemini/stderr/untrusted", "permission_denied", refuses("gemini", "not running in a trusted directory"), GEMINI),
    ("gemini/stderr/no-auth", "auth", refuses("gemini", "Please set an Auth method in your settings"), GEMINI),
    *(
        (f"cursor/stderr/{rule}", expected, ends("cursor", stderr=stderr), CURSOR)
        for rule, expected, stderr in [
            ("aborted", "interrupted", "Aborting operation..."),
            ("chat-in-use", "session_busy", "Chat 1 may still be running, but Cursor could not verify"),
            ("looping", "agent_failed", "NonRetriableError: Agent Looping Detected"),
            ("refusal", "unknown", "ActionRequiredError: "),
        ]
    ),
]


@pytest.mark.parametrize("harness", HARNESSES)
@pytest.mark.parametrize(("rule", "expected", "status", "text", "source"), API_ERRORS)
def test_an_api_error_fires_its_rule(harness, rule, expected, status, text, source):
    verdict = api_error(harness, status, text)
    assert (verdict.failure.rule_id, label(verdict)) == (f"{harness}/{rule}", expected), source


@pytest.mark.parametrize(("rule", "expected", "provoke", "source"), OWN_ERRORS, ids=[row[0] for row in OWN_ERRORS])
def test_a_clis_own_error_fires_its_rule(rule, expected, provoke, source):
    verdict = provoke()
    assert (verdict.failure.rule_id, label(verdict)) == (rule, expected), source


def rules_of(harness):
    return {rule for ending in ENDINGS for rule in table(harnesses.get(harness).rules, ending)}


def test_every_rule_has_a_recording_or_a_row():
    failures = filter(None, (replayed(name)[1].failure for name in NAMES))
    ids = {found.rule_id for found in failures} | {row[0] for row in OWN_ERRORS}
    ids |= {f"codex/{row[0]}" for row in API_ERRORS}
    # A rule that several CLIs share is one object, and needs one of them to fire it.
    shown = {rule for harness in HARNESSES for rule in rules_of(harness) if f"{harness}/{rule.id}" in ids}
    assert [rule.id for harness in HARNESSES for rule in rules_of(harness) - shown] == []


@pytest.mark.parametrize("harness", ["codex", "claude", "gemini", "cursor"])
def test_every_released_id_is_still_accepted(harness):
    pinned = (ROOT / "tests/surface.txt").read_text().splitlines()
    released = {line.split()[-1] for line in pinned if line.startswith(f"--disable-rule accepts: {harness}/")}
    assert released and released <= set(rule_ids(harnesses.get(harness)))


@pytest.mark.parametrize("harness", HARNESSES)
@pytest.mark.parametrize(
    ("status", "text", "weak"),
    [
        (None, "Something about a quota.", True),
        (None, "See your usage limit.", True),
        (429, "Something about a quota.", False),
        (None, "Rate limit exceeded.", False),
        (None, "You've hit your usage limit.", False),
    ],
)
def test_a_lone_word_is_weak_evidence_of_a_limit(harness, status, text, weak):
    verdict = api_error(harness, status, text)
    assert label(verdict) in ("rate_limit", "usage_limit") and verdict.weak is weak


def test_claudes_code_for_any_403_gives_way_to_decisive_wording():
    text = "API Error: 403 You don't have access to the model with the specified model ID."
    assert label(claude_result("authentication_failed", api_error_status=403, result=text)()) == "model_unavailable"


@pytest.mark.parametrize(("cause", "expected"), [("529 Overloaded", "overloaded"), ("no summary", "context_overflow")])
def test_claudes_failed_compaction_needs_a_new_session_unless_its_cause_passes(cause, expected):
    text = f"Prompt is too long · automatic compaction failed: {cause}"
    assert label(claude_result(terminal_reason="prompt_too_long", result=text)()) == expected


def gemini_fails(message, stderr):
    return gemini_result("error", stderr=stderr, error={"message": f"[API Error: {message}]"})


CAUSES_ON_STDERR = {
    "codex": (lambda text, stderr: codex_fails(text, stderr=stderr), "12:00Z ERROR codex_login::auth: {}"),
    "claude": (lambda text, stderr: claude_result(errors=[text], stderr=stderr), "Error: {}\n    at run (cli.js:1)"),
    "gemini": (gemini_fails, "Error when talking to Gemini API Full report available at: /tmp/a.json ApiError: {}"),
    "cursor": (
        lambda text, stderr: ends("cursor", {"type": "result", "is_error": True, "error": text}, stderr=stderr),
        "ActionRequiredError: {}",
    ),
    "opencode": (
        lambda text, stderr: opencode_fails("UnknownError", text, stderr),
        LOGGED + ' message=process error="{}"',
    ),
}


@pytest.mark.parametrize("harness", HARNESSES)
def test_only_a_generic_error_is_explained_by_the_clis_own_lines_on_stderr(harness):
    fails, own_line = CAUSES_ON_STDERR[harness]
    cause = "Your refresh token has expired."
    assert label(fails("An unknown error occurred.", own_line.format(cause))()) == "auth"
    assert label(fails("Stopped by the night guard.", own_line.format(cause))()) == "unknown"
    assert label(fails("An unknown error occurred.", f"Error executing tool of MCP server: {cause}")()) == "unknown"
