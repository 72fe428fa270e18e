"""Codex's failures. Its events have no error codes, so most rules read its own fixed wording."""

from ..failures import F
from ..rules import Rule, Rules
from ..text_rules import API_ERRORS, BAD_USAGE, PROMPTING, REFUSALS

_TURN = (
    Rule("code/encrypted-content", F.THINKING_BLOCK_CONFLICT, "code", "code=invalid_encrypted_content"),
    Rule("code/context-length", F.CONTEXT_OVERFLOW, "code", "code=context_length_exceeded"),
    Rule("code/usage-limit", F.USAGE_LIMIT, "code", "code=usage_limit_reached"),
    Rule("code/quota", F.BILLING, "code", "code=(insufficient_quota|usage_not_included)"),
    Rule("code/model", F.MODEL_UNAVAILABLE, "code", "code=model_not_found"),
    Rule("message/plan", F.BILLING, "text", r"check your plan and billing|^To use Codex with your"),
    Rule("message/no-key", F.AUTH, "text", r"^Missing environment variable"),
    Rule("message/interrupted", F.INTERRUPTED, "text", r"^(turn )?(interrupted|aborted)\b"),
    Rule("message/agent-died", F.HARNESS_CRASH, "text", r"agent loop died"),
    *API_ERRORS,
)
_OVERSIZED = Rule("stderr/prompt-too-long", F.CONTEXT_OVERFLOW, "text", r"^Error: .*Input exceeds the maximum")

RULES: Rules = {
    "failed": _TURN,
    "stalled": _TURN,
    "stuck": (PROMPTING,),
    "died": (_OVERSIZED,),
    "refused": (
        BAD_USAGE,
        _OVERSIZED,
        Rule("stderr/bad-config", F.LAUNCH_FAILURE, "text", r"^Error (loading|parsing) "),
        Rule("stderr/required-mcp", F.MISSING_TOOL, "text", r"required MCP servers? failed"),
        Rule("stderr/thread-in-use", F.SESSION_BUSY, "text", r"already has an active writer"),
        Rule("stderr/untrusted", F.PERMISSION_DENIED, "text", r"Not inside a trusted directory"),
        # Parallel launches share one SQLite file.
        Rule("stderr/state-race", F.LAUNCH_FAILURE, "text", r"database is locked", retry=True),
        *REFUSALS,
        Rule("stderr/cannot-resume", F.STALE_SESSION, "text", r"thread/resume failed"),
    ),
}
