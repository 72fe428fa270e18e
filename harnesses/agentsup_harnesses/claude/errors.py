"""Claude Code's failures. Most come with a code, though it derives some codes from the HTTP status alone."""

from ..verdict import wording
from ..verdict.conditions import code, either, says, shows
from ..verdict.evidence import Sign
from ..verdict.failures import FailureClass
from ..verdict.rules import Rule, Rules, Strength
from ..verdict.statuses import API_ERRORS, NOT_AUTH, NOT_THE_SERVER, NOT_THROTTLING, broad

_REFUSAL = Rule("result/refusal", FailureClass.AGENT_FAILED, code("refusal"))
_OUTPUT_LIMIT = Rule("api/output-limit", FailureClass.INVALID_RESPONSE, code("max_output_tokens", "max_tokens"))
_TOO_LONG = Rule(
    "result/too-long",
    FailureClass.CONTEXT_OVERFLOW,
    code("prompt_too_long", "blocking_limit", "rapid_refill_breaker", "model_context_window_exceeded"),
    # A compaction that failed for a reason that passes can be tried again in the same session.
    unless=(wording.THROTTLE, wording.USAGE_LIMIT, wording.RATE_LIMIT, wording.OVERLOADED, wording.UNREACHABLE),
)
_HOOK = Rule("result/hook-stopped", FailureClass.PERMISSION_DENIED, code("hook_stopped", "hook_denied"))

_TURN = (
    Rule("result/aborted", FailureClass.INTERRUPTED, code("aborted_tools", "aborted_streaming")),
    Rule("result/no-session", FailureClass.STALE_SESSION, code("resume_target_not_found")),
    Rule("result/session-held", FailureClass.SESSION_BUSY, code("session_held_by_background")),
    Rule(
        "result/limit",
        FailureClass.AGENT_FAILED,
        code("error_max_turns", "error_max_budget_usd", "max_turns", "budget_exhausted", "conversation_ended"),
    ),
    Rule("result/schema", FailureClass.INVALID_RESPONSE, code("error_max_structured_output_retries")),
    _REFUSAL,
    _HOOK,
    _TOO_LONG,
    Rule(
        "api/bad-history",
        FailureClass.STALE_SESSION,
        code(
            *("image_too_large", "many_image_dimension_limit", "image_error", "tool_history_mismatch"),
            *("pdf_too_large", "pdf_invalid", "pdf_password_protected"),
        ),
    ),
    Rule(
        "api/usage-limit",
        FailureClass.USAGE_LIMIT,
        either(code("usage_limit_reached", "five_hour_line_reached"), shows(Sign.LIMIT_REJECTED)),
    ),
    Rule(
        "api/connection",
        FailureClass.NETWORK,
        code(
            *("connection_failed", "request_timeout", "stream_no_events"),
            *("ssl_cert_error", "tls_cert_invalid", "tls_cert_signature_failure"),
        ),
    ),
    Rule("api/unexpected-response", FailureClass.INVALID_RESPONSE, code("unexpected_response", "gateway_content_type")),
    Rule(
        "api/account",
        FailureClass.AUTH,
        code(
            *("org_disabled_credential", "invalid_credential_header", "provider_credentials", "verification_required"),
            *("gateway_session_expired", "gateway_signin_required", "gateway_access_denied", "org_signin_ended"),
            *("org_pin_mismatch", "org_pin_api_key_conflict", "org_verify_failed"),
        ),
    ),
    Rule(
        "result/terms",
        FailureClass.WAITING_FOR_INPUT,
        code("consumer_terms_review_in_terminal", "consumer_terms_accept_on_web"),
    ),
    Rule("api/billing", FailureClass.BILLING, code("billing_error")),
    Rule("api/model", FailureClass.MODEL_UNAVAILABLE, code("model_not_found")),
    Rule("result/bad-call", FailureClass.INVALID_RESPONSE, code("malformed_tool_use_exhausted")),
    # It gives this the code of a reply that was too long.
    Rule("result/window-full", FailureClass.CONTEXT_OVERFLOW, says(r"reached its context window")),
    _OUTPUT_LIMIT,
    Rule("result/auto-mode", FailureClass.PERMISSION_DENIED, says(r"\[auto_mode_unchecked\]")),
    Rule("result/request-aborted", FailureClass.INTERRUPTED, says(r"^(\w* ?Error: )?Request was aborted")),
    broad(
        "api/auth",
        FailureClass.AUTH,
        code("authentication_failed", "oauth_org_not_allowed", "cloud_credential_error", "account_on_hold"),
        NOT_AUTH,
    ),
    *API_ERRORS,
    broad("api/rate-limit", FailureClass.RATE_LIMIT, code("rate_limit"), NOT_THROTTLING),
    broad(
        "api/server-error",
        FailureClass.OVERLOADED,
        code("server_error", "overloaded", "repeated_529"),
        (*NOT_THE_SERVER, wording.OVERLOADED, wording.UNREACHABLE, wording.NETWORK, wording.MALFORMED),
    ),
    Rule("result/startup", FailureClass.LAUNCH_FAILURE, shows(Sign.STARTUP_FAILURE), Strength.LAST_RESORT),
)

RULES: Rules = {
    "completed": (
        Rule("result/prompt-blocked", FailureClass.PERMISSION_DENIED, shows(Sign.PROMPT_BLOCKED)),
        _HOOK,
        Rule("result/tool-deferred", FailureClass.WAITING_FOR_INPUT, code("tool_deferred")),
        _REFUSAL,
        _TOO_LONG,
        _OUTPUT_LIMIT,
        Rule("result/command-failed", FailureClass.AGENT_FAILED, shows(Sign.COMMAND_FAILED)),
    ),
    "failed": _TURN,
    "stalled": _TURN,
    "stuck": (wording.PROMPTING,),
    "refused": (
        wording.BAD_USAGE,
        Rule("stderr/bad-config", FailureClass.LAUNCH_FAILURE, says(r"was read as a value|^Error: Invalid (MCP|sett)")),
        Rule("stderr/id-in-use", FailureClass.STALE_SESSION, says(r"Session ID \S+ is already in use")),
        *wording.REFUSALS,
    ),
}
