"""Every rule fires on something that a CLI or an API says, and the stronger evidence wins."""

import json

import pytest

import agentsup_harnesses as harnesses
from agentsup_harnesses.parsing import lines as line_parsing
from agentsup_harnesses.verdict.rules import ENDINGS, table
from tests.harnesses.cases import NAMES, OPEN, api_error, jsonl, judge, label, replayed
from tests.helpers import HARNESSES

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
COPILOT = "schema of Copilot CLI 1.0.102"
HTTP = "the status's meaning in HTTP"
OPENAI = "a code of OpenAI's API, in a body of ours"
OPENROUTER = "OpenRouter, as public repositories quote it"
OLLAMA = "Ollama, as public repositories quote it"
LM_STUDIO = "LM Studio, as public repositories quote it"
ZHIPU = "Zhipu, as public repositories quote it"
GROQ = "Groq, as public repositories quote it"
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
    ("text/moderated", "agent_failed", 403, "m requires moderation on OpenAI. Your input was flagged for", OPENROUTER),
    ("text/guard", "permission_denied", 403, "Your workspace inference hook blocked this request.", CODEX),
    ("text/billing", "billing", None, "Your workspace is out of credits. Add credits to continue.", CODEX),
    ("text/stale-session", "stale_session", None, "Image poisoning", CODEX),
    ("text/output-limit", "invalid_response", None, "Model response was truncated because it exceeded the", GEMINI),
    ("text/usage-limit", "usage_limit", 429, "Your group's usage limit is set to $0", CLAUDE_SDK),
    (
        "text/model-unusable",
        "model_unavailable",
        400,
        'model "gpt-5.4" is not accessible via the /chat/completions endpoint',
        "ericc-ch/copilot-api#208",
    ),
    (
        "text/model-unusable",
        "model_unavailable",
        400,
        "You have not filled out the required use-case form for this model.",
        "truefoundry/models#934",
    ),
    ("text/model-unusable", "model_unavailable", None, "Fill out the Anthropic use case details form before", BEDROCK),
    ("text/model-unusable", "model_unavailable", 500, "model requires more system memory (5.3 GiB)", OLLAMA),
    ("text/model-crashed", "overloaded", 400, "Model is unloaded.", LM_STUDIO),
    ("text/reply-cap", "unknown", 400, "max_completion_tokens must be less than or equal to 40960", GROQ),
    ("text/no-credentials", "auth", 500, "Your default credentials were not found.", LITELLM),
    (
        "text/terms",
        "waiting_for_input",
        400,
        "our Consumer Terms and Privacy Policy. You'll need to accept them",
        "anthropics/claude-code#53791",
    ),
    ("text/meter-down", "overloaded", 500, "failed to update user quota after max retries", "ai365vip/chat-api#83"),
    ("text/billing", "billing", 429, "余额不足或无可用资源包,请充值。", ZHIPU),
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


BAD_REPLY = {"type": "error", "error": {"type": "provider.invalid-output", "message": "An unknown finish reason."}}


def opencode_fails(name, message="", stderr="", **data):
    error = {"name": name, "data": {"message": message} | data}
    return ends("opencode", {"type": "error", "error": error}, stderr=stderr)


def opencode_is_stopped(*events, stderr=""):
    return ends("opencode", *events, stderr=stderr, stopped_by="futile")


def step_finish(reason):
    return {"type": "step_finish", "part": {"reason": reason}}


def with_a_line_too_long():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(line_parsing, "MAX_LINE", 100)
        return ends("claude", {"type": "result", "result": "x" * 200}, exit_code=0)()


def claude_reports(status, text):
    codes = {401: "authentication_failed", 403: "authentication_failed", 429: "rate_limit", 500: "server_error"}
    prefix = {None: "", 429: "Request rejected (429) · "}.get(status, f"{status} ")
    result = f"API Error: {prefix}{text}"
    return claude_result(codes.get(status, "unknown"), subtype="success", api_error_status=status, result=result)


def gemini_reports(status, text):
    message = f"[API Error: {text}]"
    if status == 429:
        message += "\nPlease wait and try again later. To increase your limits, request a quota increase"
    event = {"type": "result", "status": "error", "error": {"type": "Error", "message": message}}
    return ends("gemini", event, exit_code=status % 256)


def opencode_reports(status, text, **fields):
    return opencode_fails("APIError", text, statusCode=status, responseBody=body(text, **fields))


def copilot_fails(kind, message="", stderr="", **data):
    error = {"type": "session.error", "data": {"errorType": kind, "message": message} | data}
    return ends("copilot", error, {"type": "result", "exitCode": 1}, stderr=stderr)


def cursor_reports(line):
    return ends("cursor", stderr=line)


def body(message, **fields):
    return json.dumps({"error": {"message": message} | fields})


def codex_item(**item):
    return {"type": "item.completed", "item": item}


def closes(status, *events):
    answer = codex_item(type="agent_message", text=f"<status>{status}</status>")
    return ends("codex", *events, answer, {"type": "turn.completed"}, closing_line=True)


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
            ("error/bad-reply", "invalid_response", ends("opencode", BAD_REPLY)),
            ("step/refused", "agent_failed", ends("opencode", step_finish("content-filter"))),
            ("step/unfinished", "invalid_response", ends("opencode", step_finish("error"))),
            ("loop/compaction", "context_overflow", opencode_is_stopped(*[COMPACTED] * 3)),
            ("loop/unfinished-replies", "invalid_response", opencode_is_stopped(*[step_finish("unknown")] * 5)),
            ("log/asleep", "rate_limit", opencode_is_stopped(stderr=f'{LOGGED} message="stream error" session.id=s')),
            ("stderr/access-lost", "launch_failure", opencode_is_stopped(stderr='! agent "agentsup" not found.')),
        ]
    ),
    *(
        (f"copilot/{rule}", expected, provoke, COPILOT)
        for rule, expected, provoke in [
            ("error/no-billing", "billing", copilot_fails("quota", errorCode="billing_not_configured")),
            ("error/limit-spent", "usage_limit", copilot_fails("quota", errorCode="quota_exceeded", statusCode=402)),
            ("error/limit-spent", "usage_limit", copilot_fails("quota", errorCode="session_quota_exceeded")),
            ("error/quota", "usage_limit", copilot_fails("quota", statusCode=402)),
            ("error/policy", "permission_denied", copilot_fails("policy", statusCode=403)),
            ("error/auth", "auth", copilot_fails("authorization")),
            ("error/rate-limit", "rate_limit", copilot_fails("rate_limit", errorCode="user_model_rate_limited")),
            ("error/too-long", "context_overflow", copilot_fails("context_limit")),
            (
                "abort/credit-limit",
                "agent_failed",
                ends("copilot", {"type": "abort", "data": {"reason": "autopilot_credit_limit"}}),
            ),
        ]
    ),
    (
        "copilot/abort/launcher-killed",
        "harness_crash",
        ends("copilot", {"type": "abort"}, {"type": "result", "exitCode": 0}, exit_code=None, signal=9),
        SHAPE,
    ),
    (
        "copilot/error/long-wait",
        "usage_limit",
        copilot_fails("rate_limit", "Please try again in 51 hours.", statusCode=429),
        "github/copilot-cli#2769",
    ),
    ("claude/output/line-too-long", "agent_failed", with_a_line_too_long, SHAPE),
    ("codex/output/cap", "agent_failed", ends("codex", stopped_by="output_cap"), SHAPE),
    ("codex/limit/looping", "looping", ends("codex", stopped_by="looping"), SHAPE),
    ("codex/limit/budget", "budget_exceeded", ends("codex", stopped_by="budget"), SHAPE),
    ("cursor/timer/retrying", "network", ends("cursor", RETRY, stopped_by="idle"), SHAPE),
    *(
        (f"codex/closing/{rule}", expected, closes(status, *events), SHAPE)
        for rule, expected, status, events in [
            ("question", "waiting_for_input", "question", []),
            ("blocked", "agent_failed", "blocked", []),
            ("denied", "permission_denied", "blocked", [codex_item(type="command_execution", status="declined")]),
        ]
    ),
    (
        "codex/exit/flag-refused",
        "launch_failure",
        lambda: judge("codex", b"", "--oss: no", args=["--oss"], exit_code=1)[1],
        SHAPE,
    ),
    ("gemini/exit/no-sandbox", "launch_failure", refuses("gemini", "", 44), SHAPE),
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
            ("looping", "looping", "NonRetriableError: Agent Looping Detected"),
            ("refusal", "unknown", "ActionRequiredError: "),
        ]
    ),
]

INVALID = "invalid_request_error"
NO_RESPONSE = "No response requested."
PLACEHOLDER = {"model": "<synthetic>", "content": [{"type": "text", "text": NO_RESPONSE}]}
REJECTED = {"status": "error", "error": "The user rejected permission to use this specific tool call."}

# Public reports, wrapped as the CLI would print them: the source, the class followed by any other that is fair, and
# the output. The classes are model-labelled. Where a report leaves out the status or the exit code, it is assumed.
REPORTS = [
    (
        "anthropics/claude-code#12122",
        "unknown",
        claude_reports(
            400,
            body(
                "messages.0.content.3.text.cache_control.ephemeral.ttl: Extra inputs are not permitted. "
                "Received Model Group=claude-sonnet-4-5\nAvailable Model Group Fallbacks=None",
                code="400",
            ),
        ),
    ),
    (
        "anthropics/claude-code#8514",
        "stale_session",
        claude_reports(400, "The request body is not valid JSON: no low surrogate in string: line 1 column 175409"),
    ),
    (
        "anthropics/claude-code#146",
        "stale_session unknown",
        claude_reports(400, "messages.27.content.0.text.citations: Extra inputs are not permitted"),
    ),
    (
        "farion1231/cc-switch#464",
        "stale_session",
        claude_reports(
            400,
            body(
                "Provider returned error",
                code=400,
                metadata={
                    "raw": body("Param Incorrect", param="messages[2] assistant content must contain at least one part")
                },
            ),
        ),
    ),
    (
        "musistudio/claude-code-router#419",
        "model_unavailable",
        claude_reports(
            404,
            body(
                "Error from provider: " + body("No endpoints found that support tool use.", code=404),
                type="api_error",
                code="provider_response_error",
            ),
        ),
    ),
    (
        "anthropics/claude-code#849",
        "auth",
        claude_reports(
            None,
            "The SSO session associated with this profile has expired. "
            "To refresh this SSO session run aws sso login with the corresponding profile.",
        ),
    ),
    (
        "anthropics/claude-code#9201",
        "billing",
        claude_reports(429, "Insufficient balance or no resource package. Please recharge."),
    ),
    (
        "Alishahryar1/free-claude-code#1223",
        "billing",
        claude_reports(
            429,
            "Upstream provider KIMI returned HTTP 429.\nCategory: exceeded_current_quota_error\n"
            "Mapped message: Provider rate limit reached. Please retry shortly.\n\nUpstream error:\n"
            "Your account is suspended due to insufficient balance, please recharge your account",
        ),
    ),
    ("anthropics/claude-code#28205", "agent_failed", claude_reports(400, "Output blocked by content filtering policy")),
    (
        "anthropics/claude-code#2127",
        "usage_limit billing",
        claude_reports(
            400, "You have reached your specified API usage limits. You will regain access on 2026-07-01 at 00:00 UTC."
        ),
    ),
    (
        "anthropics/claude-code#45033",
        "usage_limit billing",
        claude_reports(400, "You're out of extra usage. Add more at claude.ai/settings/usage and keep going."),
    ),
    (
        "anthropics/claude-code#45048",
        "billing usage_limit",
        claude_reports(
            400,
            "Third-party apps now draw from your extra usage, not your plan limits. "
            "We've added a $20 credit to get you started.",
        ),
    ),
    (
        "starbaser/ccproxy#2",
        "rate_limit overloaded",
        claude_reports(
            429,
            "No deployments available for selected model, Try again in 5 seconds. "
            "Passed model=claude-sonnet-4-20250514. pre-call-checks=False",
        ),
    ),
    ("ding113/claude-code-hub#307", "overloaded network", claude_reports(500, "terminated")),
    (
        LITELLM,
        "permission_denied agent_failed",
        claude_reports(400, body({"error": "Violated guardrail policy"}, code="400")),
    ),
    (
        "deepcoldy/botmux#1330",
        "invalid_response",
        ends(
            "claude",
            {"type": "assistant", "message": PLACEHOLDER},
            {"type": "result", "subtype": "success", "is_error": False, "num_turns": 1, "result": NO_RESPONSE},
            exit_code=0,
        ),
    ),
    (
        "openai/codex#25838",
        "model_unavailable",
        codex_fails(
            body("The 'gpt-5.3-codex' model is not supported when using Codex with a ChatGPT account.", type=INVALID)
        ),
    ),
    (
        "coleam00/Archon#1447",
        "model_unavailable",
        codex_fails(
            body(
                "The 'gpt-5.5' model requires a newer version of Codex. Please upgrade to the latest app or CLI",
                type=INVALID,
            )
        ),
    ),
    (
        "Soju06/codex-lb#181",
        "network overloaded",
        codex_fails("stream disconnected before completion: Proxy request budget exhausted"),
    ),
    (
        "Soju06/codex-lb#164",
        "model_unavailable billing",
        codex_fails("stream disconnected before completion: No accounts with a plan supporting model 'gpt-5.4'"),
    ),
    (
        "openai/codex#30958",
        "network",
        codex_fails(
            "Error running remote compact task: stream disconnected before completion: "
            "error sending request for url (https://chatgpt.com/backend-api/codex/responses)"
        ),
    ),
    (
        "openai/codex#13270",
        "stale_session context_overflow",
        codex_fails(
            body(
                "Invalid 'input[531].arguments': string too long. Expected a string with maximum length 1048576",
                type=INVALID,
                param="input[531].arguments",
                code="string_above_max_length",
            )
        ),
    ),
    (
        "openai/codex#40327",
        "agent_failed",
        codex_fails("Invalid prompt: your prompt was flagged as potentially violating our usage policy."),
    ),
    (
        "zed-industries/zed#55384",
        "auth",
        codex_fails("unexpected status 401 Unauthorized: Workspace is not authorized in this region."),
    ),
    (
        "openai/codex#24495",
        "auth",
        codex_fails('unexpected status 403 Forbidden: {"detail":{"code":"invalid_workspace_selected"}}'),
    ),
    (
        "james-6-23/codex2api#42",
        "billing auth",
        codex_fails('unexpected status 402 Payment Required: {"detail":{"code":"deactivated_workspace"}}'),
    ),
    (
        "openai/codex#8100",
        "thinking_block_conflict stale_session",
        codex_fails(
            body(
                "litellm.BadRequestError: OpenAIException - "
                + body("The encrypted content gAAA could not be verified.", code="invalid_encrypted_content"),
                code="400",
            )
        ),
    ),
    (
        "omnigent-ai/omnigent#6270",
        "stale_session",
        refuses(
            "codex",
            "Error: thread/resume: thread/resume failed: error resuming thread: "
            "thread-store internal error (code -32603)",
        ),
    ),
    (
        "google-gemini/gemini-cli#5589",
        "auth model_unavailable",
        gemini_reports(
            403,
            "Permission 'aiplatform.endpoints.predict' denied on resource "
            "'//aiplatform.googleapis.com/projects/p/locations/global/publishers/google/models/gemini-2.5-pro' "
            "(or it may not exist). (Status: PERMISSION_DENIED)",
        ),
    ),
    (
        "google-gemini/gemini-cli#1857",
        "auth",
        gemini_reports(403, "Request had insufficient authentication scopes. (Status: PERMISSION_DENIED)"),
    ),
    (
        "google-gemini/gemini-cli#3124",
        "stale_session",
        gemini_reports(
            400,
            "Please ensure that the number of function response parts is equal to "
            "the number of function call parts of the function call turn.",
        ),
    ),
    (
        "google-gemini/gemini-cli#25179",
        "overloaded",
        gemini_reports(429, "No capacity available for model gemini-3.1-pro-preview on the server"),
    ),
    (
        "google-gemini/gemini-cli#22107",
        "rate_limit",
        gemini_reports(429, "You have exhausted your capacity on this model. Your quota will reset after 5s."),
    ),
    (
        "google-gemini/gemini-cli#5064",
        "stale_session",
        gemini_reports(400, "Unable to process input image. Please retry or report in"),
    ),
    (
        "google-gemini/gemini-cli#27724",
        "stale_session context_overflow",
        gemini_reports(
            400, "Unable to submit request because it has 20 video files but the model only supports up to 10."
        ),
    ),
    (
        "google-gemini/gemini-cli#11248",
        "context_overflow",
        gemini_reports(400, "The input token count (2551556) exceeds the maximum number of tokens allowed (1048576)."),
    ),
    (
        "google-gemini/gemini-cli#14440",
        "auth",
        refuses("gemini", "This account requires setting the GOOGLE_CLOUD_PROJECT or GOOGLE_CLOUD_PROJECT_ID env var."),
    ),
    (
        "Gemini CLI, as public repositories quote it",
        "auth billing",
        refuses(
            "gemini",
            "Error authenticating: IneligibleTierError: "
            "This client is no longer supported for Gemini Code Assist for individuals.",
        ),
    ),
    (
        "google-gemini/gemini-cli#1437",
        "auth launch_failure",
        refuses(
            "gemini", "node:events:495\n      throw er; // Unhandled 'error' event\n\nError: spawn xdg-open ENOENT"
        ),
    ),
    (
        "anomalyco/opencode#34048",
        "model_unavailable",
        opencode_reports(400, 'The requested model is not available for integrator "opencode".'),
    ),
    (
        "opencode-ai/opencode#305",
        "context_overflow",
        opencode_reports(400, "prompt token count of 146270 exceeds the limit of 128000"),
    ),
    (
        "anomalyco/opencode#32971",
        "usage_limit",
        opencode_reports(429, "Rate limit exceeded. Please try again later.", type="FreeUsageLimitError"),
    ),
    (
        "anomalyco/opencode#8601",
        "network",
        opencode_fails("UnknownError", "Error: unknown certificate verification error"),
    ),
    ("anomalyco/opencode#17336", "network", opencode_fails("UnknownError", "SSE read timed out")),
    (
        "anomalyco/opencode#2259",
        "context_overflow",
        opencode_fails(
            "UnknownError", "The number of tokens to keep from the initial prompt is greater than the context length."
        ),
    ),
    (
        "anomalyco/opencode#12219",
        "billing",
        opencode_reports(
            402, "This request requires more credits, or fewer max_tokens. You requested up to 32000 tokens", code=402
        ),
    ),
    (
        "RooCodeInc/Roo-Code#515",
        "billing usage_limit",
        opencode_reports(403, "Key limit exceeded. Manage it using https://openrouter.ai/keys", code=403),
    ),
    (
        "n8n-io/n8n#19117",
        "usage_limit",
        opencode_reports(
            429,
            "Rate limit exceeded: free-models-per-day. Add 10 credits to unlock 1000 free model requests per day",
            code=429,
        ),
    ),
    (
        "anomalyco/opencode#20830",
        "stale_session",
        opencode_reports(
            400,
            "StatusCode: 400, ValidationException: messages.73: "
            "`tool_use` ids were found without `tool_result` blocks immediately after",
            type="api_error",
        ),
    ),
    (
        "QwenLM/qwen-code#98",
        "context_overflow",
        opencode_reports(400, "<400> InternalError.Algo.InvalidParameter: Range of input length should be [1, 204800]"),
    ),
    (
        "QwenLM/qwen-code#3145",
        "agent_failed",
        opencode_reports(
            400, "<400> InternalError.Algo.DataInspectionFailed: Input text data may contain inappropriate content."
        ),
    ),
    (
        "anomalyco/opencode#23722",
        "invalid_response network",
        opencode_fails("UnknownError", """Unexpected token 'e', "event:erro"... is not valid JSON"""),
    ),
    ("anomalyco/opencode#42900", "invalid_response", ends("opencode", step_finish("length"), exit_code=0)),
    (
        "anomalyco/opencode#36413",
        "permission_denied",
        ends(
            "opencode",
            {"type": "tool_use", "part": {"tool": "read", "callID": "c", "state": REJECTED}},
            step_finish("tool-calls"),
            exit_code=0,
        ),
    ),
    (
        "anomalyco/opencode#27559",
        "stale_session",
        refuses(
            "opencode",
            'NotFoundError: NotFoundError\n data: {\n  message: "Session not found: ses_doesnotexist",\n},',
            exit_code=0,
        ),
    ),
    (
        CURSOR,
        "overloaded network",
        cursor_reports(
            "NonRetriableError: Provider Error We're having trouble connecting to the model provider. "
            "This might be temporary - please try again in a moment."
        ),
    ),
    (
        CURSOR,
        "unknown launch_failure",
        cursor_reports("NonRetriableError: Provider Error Too many MCP tools are enabled for this model."),
    ),
    (
        CURSOR,
        "agent_failed looping",
        cursor_reports(
            "NonRetriableError: Agent Looping Detected "
            "The model got stuck in a repeating response pattern, so this turn was stopped."
        ),
    ),
    (
        CURSOR,
        "usage_limit",
        cursor_reports("NonRetriableError: You've hit your free requests limit. Upgrade to Pro for more usage"),
    ),
    (
        CURSOR,
        "model_unavailable billing",
        refuses("cursor", "ActionRequiredError: gpt-5.6-sol-high is not included in your weekly usage"),
    ),
    (
        CURSOR,
        "auth",
        refuses("cursor", "Error: Your macOS login keychain is locked.\nRun security unlock-keychain and try again."),
    ),
    (
        "cursor/cursor#3377",
        "model_unavailable",
        cursor_reports("NonRetriableError: Model not available This model provider doesn't serve your region."),
    ),
    (
        "aws-samples/sample-host-openclaw-on-amazon-bedrock-agentcore#41",
        "model_unavailable auth",
        claude_reports(
            502,
            "Bedrock streaming failed: Model access is denied due to IAM user or service role is not authorized to "
            "perform the required AWS Marketplace actions",
        ),
    ),
    (
        "anthropics/claude-code#6191",
        "auth model_unavailable",
        claude_reports(
            403, "User: arn:aws:sts::1:assumed-role/r is not authorized to perform: bedrock:InvokeModel on resource"
        ),
    ),
    (
        "yym68686/uni-api#41",
        "model_unavailable",
        claude_reports(
            400,
            body("Project `p` is not allowed to use Publisher Model `claude-3-sonnet`", status="FAILED_PRECONDITION"),
        ),
    ),
    (
        "anthropics/claude-code#1440",
        "rate_limit",
        claude_reports(
            429,
            "Quota exceeded for aiplatform.googleapis.com/online_prediction_input_tokens_per_minute_per_base_model "
            "with base model: anthropic-claude-opus-4. Please submit a quota increase request.",
        ),
    ),
    (
        "farion1231/cc-switch#995",
        "model_unavailable",
        claude_reports(404, body("No allowed providers are available for the selected model.", code=404)),
    ),
    (
        "BerriAI/litellm#18261",
        "permission_denied agent_failed",
        claude_reports(
            500,
            body(
                "Bedrock guardrail failed: I cannot respond to requests containing personally identifiable "
                "information (PII).",
                code="500",
            ),
        ),
    ),
    ("MiniMax-AI/MiniMax-M2#62", "billing", claude_reports(500, body("insufficient balance (1008)", type="api_error"))),
    ("Wei-Shaw/sub2api#886", "billing", claude_reports(403, "Insufficient account balance · Please run /login")),
    (
        "Wei-Shaw/claude-relay-service#56",
        "rate_limit",
        claude_reports(429, "This request would exceed your account's rate limit. Please try again later."),
    ),
    (
        "farion1231/cc-switch#1448",
        "unknown model_unavailable",
        claude_reports(
            400, body("Unsupported parameter: 'max_tokens' is not supported with this model.", type=INVALID)
        ),
    ),
    (
        "anthropics/claude-code#24451",
        "unknown",
        claude_reports(
            400, "max_tokens: 128001 > 64000, which is the maximum allowed number of output tokens for claude-opus-4-5"
        ),
    ),
    (
        "Alishahryar1/free-claude-code#955",
        "unknown",
        claude_reports(
            400,
            "max_completion_tokens must be less than or equal to 40960, the maximum value for max_completion_tokens "
            "is less than the context_window for this model",
        ),
    ),
    (
        "mistralai/mistral-common#169",
        "stale_session",
        claude_reports(400, body("Unexpected role 'user' after role 'tool'", type=INVALID)),
    ),
    (
        "router-for-me/CLIProxyAPI#2687",
        "overloaded",
        claude_reports(
            503,
            body(
                "auth_unavailable: no auth available (providers=claude, model=claude-opus-4-6); "
                "check Claude auth/key session and cooldown state",
                type="server_error",
            ),
        ),
    ),
    (
        "diegosouzapw/OmniRoute#13420",
        "usage_limit",
        codex_fails(
            "unexpected status 503 Service Unavailable: auth_unavailable: no auth available (providers=codex, "
            "model=gpt-5.6-sol; last upstream error: usage_limit_reached: The usage limit has been reached)"
        ),
    ),
    (
        "openai/codex#6732",
        "network invalid_response overloaded",
        codex_fails(
            "stream disconnected before completion: "
            "failed to parse ErrorResponse: invalid type: null, expected struct Error"
        ),
    ),
    (
        "openai/codex#17797",
        "agent_failed",
        codex_fails("stream disconnected before completion: Incomplete response returned, reason: content_filter"),
    ),
    (
        "openai/codex#45751",
        "agent_failed",
        codex_fails("This content was flagged for possible cybersecurity risk. If this seems wrong, try rephrasing"),
    ),
    (
        "openai/codex#43762",
        "agent_failed",
        codex_fails(
            "This content can't be shown\nWe take extra caution with cybersecurity requests. "
            "If you’re a security professional, you may be able to apply for Trusted Access."
        ),
    ),
    (
        "vm0-ai/vm0#35465",
        "unknown",
        codex_fails(
            body(
                "The access_programs parameter is not enabled for this organization.",
                type=INVALID,
                code="unsupported_parameter",
            )
        ),
    ),
    (
        "openai/codex#1982",
        "model_unavailable auth",
        codex_fails(body("Your organization must be verified to use the model 'gpt-5'.", type=INVALID)),
    ),
    (
        "openai/codex#5347",
        "model_unavailable",
        codex_fails('unexpected status 400 Bad Request: {"detail":"Unsupported model"}'),
    ),
    (
        "just-every/code#42",
        "billing",
        codex_fails(
            "stream disconnected before completion: "
            "You exceeded your current quota, please check your plan and billing details."
        ),
    ),
    (
        "dyad-sh/dyad#1849",
        "rate_limit",
        codex_fails(
            "stream disconnected before completion: Your requests to gpt-5.1 for gpt-5.1 in East US 2 have exceeded "
            "the token rate limit for your current AIServices S0 pricing tier. Please retry after 60 seconds."
        ),
    ),
    (
        "google-gemini/gemini-cli#15425",
        "unknown",
        gemini_reports(400, body("Request contains an invalid argument.", code=400, status="INVALID_ARGUMENT")),
    ),
    (
        "google-gemini/gemini-cli#25795",
        "auth",
        refuses(
            "gemini",
            "Failed to sign in. Message: This service has been disabled in this account for violation of Terms of "
            "Service. Please submit an appeal to continue using this product.",
        ),
    ),
    (
        "snailyp/gemini-balance#382",
        "auth",
        gemini_reports(403, "Permission denied: Consumer 'api_key:AI' has been suspended."),
    ),
    (
        "songquanpeng/one-api#1775",
        "rate_limit",
        gemini_reports(
            429,
            "Quota exceeded for quota metric 'Generate Content API requests per minute' and limit "
            "'GenerateContent request limit per minute for a region' of service 'generativelanguage.googleapis.com'",
        ),
    ),
    (
        "opencode-ai/opencode#326",
        "model_unavailable",
        opencode_reports(400, "registry.ollama.ai/library/deepseek-r1:8b does not support tools", type="api_error"),
    ),
    (
        "continuedev/continue#12795",
        "model_unavailable",
        opencode_reports(500, "model requires more system memory (7.5 GiB) than is available (5.2 GiB)"),
    ),
    (
        "SecureAI-Tools/SecureAI-Tools#6",
        "overloaded model_unavailable",
        opencode_reports(500, "llama runner process has terminated"),
    ),
    (
        "lmstudio-ai/lmstudio-bug-tracker#1078",
        "model_unavailable",
        opencode_reports(
            400, "Error loading model. (Exit code: 18446744072635810000). Unknown error. Try a different model"
        ),
    ),
    (
        "lmstudio-ai/lmstudio-bug-tracker#1347",
        "overloaded model_unavailable",
        opencode_reports(
            400, "The model has crashed without additional information. (Exit code: 18446744072635812000)"
        ),
    ),
    (
        "github/copilot-cli#730",
        "billing usage_limit",
        opencode_reports(402, "You have no quota", code="quota_exceeded"),
    ),
    (
        "anomalyco/opencode#430",
        "rate_limit usage_limit",
        opencode_fails("UnknownError", "AI_RetryError: Failed after 3 attempts. Last error: Too Many Requests"),
    ),
    ("zelosleone/Qwen-Copilot#5", "usage_limit billing", opencode_reports(429, "Free allocated quota exceeded.")),
    (
        "anomalyco/opencode#48408",
        "auth agent_failed",
        opencode_fails(
            "UnknownError",
            "Error from provider (Console): Upstream request failed: "
            "[user_blocked] Your access has been restricted due to repeated policy violations.",
        ),
    ),
    (
        "anomalyco/opencode#45084",
        "overloaded",
        opencode_reports(503, "Error from provider (Console): Upstream request failed: Endpoint is unavailable."),
    ),
    (
        "anomalyco/opencode#49299",
        "thinking_block_conflict",
        opencode_reports(
            400,
            "Error from provider (Console): Upstream request failed: "
            "[invalid_request_error] reasoning `encrypted_content` was not issued to this caller",
        ),
    ),
    ("anomalyco/opencode#40915", "auth", opencode_reports(401, "Request blocked by upstream provider.")),
    (
        "anomalyco/opencode#23029",
        "billing",
        opencode_reports(400, "Access denied, please make sure your account is in good standing.", code="Arrearage"),
    ),
    (
        "anomalyco/opencode#5012",
        "model_unavailable",
        opencode_reports(400, "This model is not supported by Responses API."),
    ),
    (
        "continuedev/continue#10218",
        "context_overflow",
        opencode_reports(
            413,
            "Request too large for model `llama-3.3-70b-versatile` on tokens per minute (TPM): "
            "Limit 12000, Requested 14137, please reduce your message size and try again.",
        ),
    ),
    (
        "jasonacox/TinyLLM#17",
        "usage_limit rate_limit",
        opencode_reports(
            429,
            "Requests to the ChatCompletions_Create Operation have exceeded token rate limit of your current "
            "AIServices S0 pricing tier. Please retry after 86400 seconds.",
        ),
    ),
    (
        "QwenLM/qwen-code#606",
        "stale_session",
        opencode_reports(
            400,
            '<400> InternalError.Algo.InvalidParameter: An assistant message with "tool_calls" must be followed by '
            'tool messages responding to each "tool_call_id". The following tool_call_ids did not have response '
            "messages: message[532].role",
        ),
    ),
    (
        "yeongpin/cursor-free-vip#713",
        "auth",
        cursor_reports(
            "NonRetriableError: Your request has been blocked as our system has detected suspicious activity "
            "from your account."
        ),
    ),
    (
        "kingparks/cursor-vip#136",
        "auth usage_limit",
        cursor_reports(
            "NonRetriableError: Too many computers used within the last 24 hours for the same Cursor account. "
            "Please try again later, use a different Cursor account"
        ),
    ),
    (
        "anthropics/claude-code#24690",
        "auth",
        claude_reports(
            400,
            "This credential is only authorized for use with Claude Code and cannot be used for other API requests.",
        ),
    ),
    (
        "anthropics/claude-code#65609",
        "waiting_for_input auth",
        claude_reports(
            400,
            "We've updated our Consumer Terms and Privacy Policy. "
            "You'll need to accept them in claude.ai with the email in /status to continue.",
        ),
    ),
    (
        "adesso-ai/homebrew-streb#5",
        "unknown",
        claude_reports(400, "Unexpected value(s) `prompt-caching-scope-2026-01-05` for the `anthropic-beta` header."),
    ),
    (
        "QuantumNous/new-api#3451",
        "usage_limit",
        claude_reports(429, "已达到 5 小时的使用上限。您的限额将在 2026-03-26 18:49:45 重置。"),
    ),
    ("QuantumNous/new-api#991", "overloaded rate_limit", claude_reports(429, "当前分组上游负载已饱和")),
    (
        "MiniMax-AI/MiniMax-M2.7#36",
        "usage_limit",
        claude_reports(
            429,
            "usage limit exceeded, 5-hour usage limit reached for Token Plan Starter (0/0 used), "
            "resets at 2026-05-15T15:00:00Z (2056)",
        ),
    ),
    (
        "BerriAI/litellm#21691",
        "auth",
        claude_reports(500, "litellm.APIConnectionError: Your default credentials were not found."),
    ),
    (
        "BerriAI/litellm#10115",
        "auth",
        claude_reports(
            500,
            "litellm.APIConnectionError: Service account info was not in the expected format, "
            "missing fields token_uri, client_email.",
        ),
    ),
    (
        "anthropics/claude-code#74369",
        "network",
        claude_reports(None, "Unable to connect to API: Self-signed certificate detected. Check your proxy"),
    ),
    ("router-for-me/CLIProxyAPI#3720", "invalid_response", claude_reports(None, "Content block not found")),
    (
        "aaif-goose/goose#9735",
        "model_unavailable unknown",
        claude_reports(400, "data retention mode 'default' is not available for this model"),
    ),
    (
        "kirodotdev/Kiro#11191",
        "auth model_unavailable unknown",
        claude_reports(400, "ValidationException: Operation not allowed"),
    ),
    (
        "caozhiyuan/copilot-api#298",
        "network",
        codex_fails("stream disconnected before completion: stream closed before response.completed"),
    ),
    (
        "noonghunna/club-3090#1250",
        "model_unavailable",
        codex_fails(body("Unable to generate parser for this template. Automatic parser generation failed", code=400)),
    ),
    (
        "google-gemini/gemini-cli#13567",
        "model_unavailable unknown",
        gemini_reports(400, "Unable to submit request because thinking_level is not supported by this model."),
    ),
    (
        "google-gemini/gemini-cli#2194",
        "unknown",
        gemini_reports(
            400,
            "The GenerateContentRequest proto is invalid:\n  * "
            "tools[0].function_declarations[37].name: [FIELD_INVALID] Invalid function name.",
        ),
    ),
    (
        "google-gemini/gemini-cli#1463",
        "auth",
        gemini_reports(401, "API keys are not supported by this API. Expected OAuth2 access token"),
    ),
    (
        "google-gemini/gemini-cli#15498",
        "rate_limit overloaded",
        gemini_reports(429, "Resource exhausted. Please try again later."),
    ),
    (
        "QwenLM/Qwen3.8#44",
        "model_unavailable",
        opencode_reports(500, "tools param requires --jinja flag", type="server_error"),
    ),
    (
        "noonghunna/club-3090#1254",
        "invalid_response overloaded",
        opencode_reports(500, "Failed to parse tool call arguments as JSON"),
    ),
    (
        "continuedev/continue#9767",
        "stale_session",
        opencode_reports(400, "The text field in the ContentBlock object at messages.11.content.0 is blank."),
    ),
    (
        "vxcontrol/pentagi#160",
        "stale_session unknown",
        opencode_reports(400, "The toolConfig field must be defined when using toolUse and toolResult content blocks."),
    ),
    (
        "github/copilot-cli#793",
        "rate_limit usage_limit",
        opencode_reports(429, "Sorry, you have exceeded your Copilot token usage.", code="rate_limited"),
    ),
    (
        "leookun/cursor-byok#94",
        "model_unavailable",
        opencode_reports(401, "Model GLM-5.2 is not supported", type="ModelError"),
    ),
    ("anomalyco/opencode#44687", "network", opencode_fails("UnknownError", "Provider finish_reason: network_error")),
    (
        "continuedev/continue#10373",
        "billing",
        opencode_reports(
            429, "Your team 1 has either used all available credits or reached its monthly spending limit."
        ),
    ),
    (
        "Wei-Shaw/sub2api#4069",
        "billing",
        opencode_reports(403, "You have run out of credits or need a Grok subscription."),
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


@pytest.mark.parametrize(("source", "fair", "provoke"), REPORTS, ids=[row[0] for row in REPORTS])
def test_a_public_report_gets_its_class(source, fair, provoke):
    assert label(provoke()) in fair.split()


@pytest.mark.parametrize("harness", HARNESSES)
@pytest.mark.parametrize("status", [None, 400, 401, 403, 404, 429, 500])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Blocked by the secrets guardrail, which found: the API key is invalid", "permission_denied"),
        ("messages.3: Output blocked by content filtering policy", "agent_failed"),
        ("Guardrail intervened: the prompt mentions a credit balance", "permission_denied"),
        ("Request denied by your organization's DLP policy", "permission_denied"),
        ("Prompt injection detected", "permission_denied"),
        ("litellm.ContentPolicyViolationError: The response was filtered", "agent_failed"),
    ],
)
def test_a_refused_request_is_not_sent_again_whatever_its_status(harness, status, text, expected):
    assert label(api_error(harness, status, text)) == expected


@pytest.mark.parametrize("harness", HARNESSES)
@pytest.mark.parametrize(
    ("status", "text", "expected"),
    [
        (403, "Your account has been suspended for violating our usage policies.", "auth"),
        (503, "The content filter did not answer.", "overloaded"),
        (503, "The retry budget is exhausted.", "overloaded"),
        (None, "Rate limit: 30000 input tokens would exceed the limit.", "rate_limit"),
        (503, "Failed to fetch the monthly quota", "overloaded"),
        (500, "Could not check your credit balance", "overloaded"),
        (500, "Authentication failed: the database is down", "overloaded"),
        (503, "The model is not available, try again later", "overloaded"),
        (503, "Loading model", "overloaded"),
        (500, "Failed to load model list", "overloaded"),
        (503, "Server is limiting requests (not your usage limit)", "rate_limit"),
        (429, "Allocated quota exceeded, please increase your quota limit.", "rate_limit"),
        (429, "Free tier quota exceeded: 15 requests per minute", "rate_limit"),
        (404, "No endpoints available matching your guardrail restrictions", "model_unavailable"),
        (400, "'max_tokens' is too large: 32000. This model's maximum context length is 32768", "context_overflow"),
        (400, "Invalid media type application/xml", "unknown"),
        (400, "messages.0: all messages must have non-empty content", "stale_session"),
    ],
)
def test_wording_that_resembles_another_cause_keeps_its_own_class(harness, status, text, expected):
    assert label(api_error(harness, status, text)) == expected


def rules_of(harness):
    return {rule for ending in ENDINGS for rule in table(harnesses.get(harness).rules, ending)}


def test_every_rule_has_a_recording_or_a_row():
    failures = filter(None, (replayed(name)[1].failure for name in NAMES))
    ids = {found.rule_id for found in failures} | {row[0] for row in OWN_ERRORS}
    ids |= {f"codex/{row[0]}" for row in API_ERRORS}
    # A rule that several CLIs share is one object, and needs one of them to fire it.
    shown = {rule for harness in HARNESSES for rule in rules_of(harness) if f"{harness}/{rule.id}" in ids}
    assert [rule.id for harness in HARNESSES for rule in rules_of(harness) - shown] == []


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
    "copilot": (lambda text, stderr: copilot_fails("query", text, stderr), "Error: {}"),
}


@pytest.mark.parametrize("harness", HARNESSES)
def test_only_a_generic_error_is_explained_by_the_clis_own_lines_on_stderr(harness):
    fails, own_line = CAUSES_ON_STDERR[harness]
    cause = "Your refresh token has expired."
    assert label(fails("An unknown error occurred.", own_line.format(cause))()) == "auth"
    assert label(fails("Stopped by the night guard.", own_line.format(cause))()) == "unknown"
    assert label(fails("An unknown error occurred.", f"Error executing tool of MCP server: {cause}")()) == "unknown"
