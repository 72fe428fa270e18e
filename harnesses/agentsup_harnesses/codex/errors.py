"""Codex's failures. Its events have no error codes, so most rules read its own fixed wording."""

from .. import wording
from ..conditions import Code, Says
from ..failures import FailureClass
from ..rules import HOOK_SUSPECTED, Rule, Rules, Strength
from ..statuses import API_ERRORS

_TURN = (
    # These are in the API's JSON body, which some of its messages quote.
    Rule("code/encrypted-content", FailureClass.THINKING_BLOCK_CONFLICT, Code("invalid_encrypted_content")),
    Rule("code/context-length", FailureClass.CONTEXT_OVERFLOW, Code("context_length_exceeded")),
    Rule("code/usage-limit", FailureClass.USAGE_LIMIT, Code("usage_limit_reached")),
    Rule("code/quota", FailureClass.BILLING, Code("insufficient_quota", "usage_not_included")),
    Rule("code/model", FailureClass.MODEL_UNAVAILABLE, Code("model_not_found")),
    Rule(
        "message/schema",
        FailureClass.LAUNCH_FAILURE,
        Says(r"invalid_json_schema|Invalid schema for response_format"),
    ),
    Rule("message/plan", FailureClass.BILLING, Says(r"check your plan and billing|^To use Codex with your")),
    Rule("message/no-key", FailureClass.AUTH, Says(r"^Missing environment variable")),
    Rule("message/interrupted", FailureClass.INTERRUPTED, Says(r"^(turn )?(interrupted|aborted)\b")),
    Rule("message/agent-died", FailureClass.HARNESS_CRASH, Says(r"agent loop died")),
    Rule(
        "message/limit",
        FailureClass.AGENT_FAILED,
        Says(r"^(budget reached|session budget exceeded|agent thread limit reached)"),
    ),
    Rule("message/no-sandbox", FailureClass.LAUNCH_FAILURE, Says(r"^(sandbox error|codex-linux-sandbox was required)")),
    *API_ERRORS,
)
_OVERSIZED = Rule("stderr/prompt-too-long", FailureClass.CONTEXT_OVERFLOW, Says(r"^Error: .*Input exceeds the maximum"))

RULES: Rules = {
    "completed": (HOOK_SUSPECTED,),
    "failed": _TURN,
    "stalled": _TURN,
    "stuck": (wording.PROMPTING,),
    "died": (_OVERSIZED,),
    "refused": (
        wording.BAD_USAGE,
        _OVERSIZED,
        Rule("stderr/bad-config", FailureClass.LAUNCH_FAILURE, Says(r"^Error (loading|parsing) ")),
        Rule("stderr/required-mcp", FailureClass.MISSING_TOOL, Says(r"required MCP servers? failed")),
        Rule("stderr/thread-in-use", FailureClass.SESSION_BUSY, Says(r"already has an active writer")),
        Rule("stderr/untrusted", FailureClass.PERMISSION_DENIED, Says(r"Not inside a trusted directory")),
        # Parallel launches share one SQLite file.
        Rule("stderr/state-race", FailureClass.LAUNCH_FAILURE, Says(r"database is locked"), retry=True),
        *wording.REFUSALS,
        Rule("stderr/cannot-resume", FailureClass.STALE_SESSION, Says(r"thread/resume failed"), Strength.WEAK),
    ),
}
