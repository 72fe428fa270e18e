"""Claude Code's failures. Most come with a code; `rate_limit` and `invalid_request` cover several causes."""

from ..failures import F
from ..rules import Rule, Rules
from ..text_rules import API_ERRORS, BAD_USAGE, PROMPTING, REFUSALS

_LIMITS = "subtype=error_max_(turns|budget_usd)"
_TURN = (
    Rule("result/aborted", F.INTERRUPTED, "code", "terminal_reason=aborted_(tools|streaming)"),
    Rule("result/no-session", F.STALE_SESSION, "code", "startup_failure_reason=resume_target_not_found"),
    Rule("result/limit", F.AGENT_FAILED, "code", _LIMITS),
    Rule("result/schema", F.INVALID_RESPONSE, "code", "subtype=error_max_structured_output_retries"),
    Rule("result/refusal", F.AGENT_FAILED, "code", "stop_reason=refusal"),
    Rule("result/too-long", F.CONTEXT_OVERFLOW, "code", "terminal_reason=(prompt_too_long|blocking_limit)"),
    Rule("api/usage-limit", F.USAGE_LIMIT, "code", "api_error=usage_limit_reached|limit-rejected"),
    Rule("api/connection", F.NETWORK, "code", "api_error=(connection_failed|request_timeout)"),
    Rule("api/unexpected-response", F.INVALID_RESPONSE, "code", "api_error=unexpected_response"),
    Rule(
        "api/auth",
        F.AUTH,
        "code",
        "error=(authentication_failed|oauth_org_not_allowed|cloud_credential_error|account_on_hold)",
    ),
    Rule("api/billing", F.BILLING, "code", "error=billing_error"),
    Rule("api/model", F.MODEL_UNAVAILABLE, "code", "error=model_not_found"),
    Rule("result/bad-call", F.INVALID_RESPONSE, "code", "terminal_reason=malformed_tool_use_exhausted"),
    Rule("result/window-full", F.CONTEXT_OVERFLOW, "text", r"reached its context window"),
    Rule("api/output-limit", F.AGENT_FAILED, "code", "error=max_output_tokens"),
    Rule("result/auto-mode", F.PERMISSION_DENIED, "text", r"\[auto_mode_unchecked\]"),
    *API_ERRORS,
    Rule("result/request-aborted", F.INTERRUPTED, "text", r"request was aborted"),
    Rule("api/rate-limit", F.RATE_LIMIT, "code", "error=rate_limit"),
    Rule("api/server-error", F.OVERLOADED, "code", "error=(server_error|overloaded)"),
    Rule("result/startup", F.LAUNCH_FAILURE, "structure", "startup-failure"),
)

RULES: Rules = {
    "completed": (
        Rule("result/prompt-blocked", F.PERMISSION_DENIED, "structure", "prompt-blocked"),
        Rule("result/hook-stopped", F.PERMISSION_DENIED, "code", "terminal_reason=hook_stopped"),
        Rule("result/tool-deferred", F.WAITING_FOR_INPUT, "code", "terminal_reason=tool_deferred"),
    ),
    "failed": _TURN,
    "stalled": _TURN,
    "stuck": (PROMPTING,),
    "refused": (
        BAD_USAGE,
        Rule("stderr/bad-config", F.LAUNCH_FAILURE, "text", r"was read as a value|^Error: Invalid (MCP|sett)"),
        Rule("stderr/id-in-use", F.STALE_SESSION, "text", r"Session ID \S+ is already in use"),
        *REFUSALS,
    ),
}
