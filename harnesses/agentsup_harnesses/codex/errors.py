"""Codex's failures, and the calls that it refuses to run.

Its events have no error codes, so most rules read its own fixed wording. A refused call is in the stream as failed,
with no reason, or is left out; only its result and the log on stderr tell.
"""

import re

from ..verdict import wording
from ..verdict.conditions import code, says
from ..verdict.evidence import Evidence, Sign
from ..verdict.failures import FailureClass
from ..verdict.rules import HOOK_SUSPECTED, Rule, Rules, Strength
from ..verdict.statuses import API_ERRORS

_TURN = (
    # These are in the API's JSON body, which some of its messages quote.
    Rule("code/encrypted-content", FailureClass.THINKING_BLOCK_CONFLICT, code("invalid_encrypted_content")),
    Rule("code/context-length", FailureClass.CONTEXT_OVERFLOW, code("context_length_exceeded")),
    Rule("code/usage-limit", FailureClass.USAGE_LIMIT, code("usage_limit_reached")),
    Rule("code/quota", FailureClass.BILLING, code("insufficient_quota", "usage_not_included")),
    Rule("code/model", FailureClass.MODEL_UNAVAILABLE, code("model_not_found")),
    Rule(
        "message/schema",
        FailureClass.LAUNCH_FAILURE,
        says(r"invalid_json_schema|Invalid schema for response_format"),
    ),
    Rule("message/plan", FailureClass.BILLING, says(r"check your plan and billing|^To use Codex with your")),
    Rule("message/no-key", FailureClass.AUTH, says(r"^Missing environment variable")),
    Rule("message/interrupted", FailureClass.INTERRUPTED, says(r"^(turn )?(interrupted|aborted)\b")),
    Rule("message/agent-died", FailureClass.HARNESS_CRASH, says(r"agent loop died")),
    Rule(
        "message/limit",
        FailureClass.AGENT_FAILED,
        says(r"^(budget reached|session budget exceeded|agent thread limit reached)"),
    ),
    Rule(
        "message/no-sandbox",
        FailureClass.LAUNCH_FAILURE,
        says(r"^(sandbox error|codex-linux-sandbox was required)"),
        remedy="try_again",
    ),
    *API_ERRORS,
)
_OVERSIZED = Rule("stderr/prompt-too-long", FailureClass.CONTEXT_OVERFLOW, says(r"^Error: .*Input exceeds the maximum"))

RULES: Rules = {
    "completed": (HOOK_SUSPECTED,),
    "failed": _TURN,
    "stalled": _TURN,
    "stuck": (wording.PROMPTING,),
    "died": (_OVERSIZED,),
    "refused": (
        wording.BAD_USAGE,
        _OVERSIZED,
        Rule("stderr/bad-config", FailureClass.LAUNCH_FAILURE, says(r"^Error (loading|parsing) ")),
        Rule("stderr/required-mcp", FailureClass.MISSING_TOOL, says(r"required MCP servers? failed")),
        Rule("stderr/thread-in-use", FailureClass.SESSION_BUSY, says(r"already has an active writer")),
        Rule("stderr/untrusted", FailureClass.PERMISSION_DENIED, says(r"Not inside a trusted directory")),
        # Parallel launches share one SQLite file.
        Rule("stderr/state-race", FailureClass.LAUNCH_FAILURE, says(r"database is locked"), remedy="climb"),
        *wording.REFUSALS,
        Rule("stderr/cannot-resume", FailureClass.STALE_SESSION, says(r"thread/resume failed"), Strength.WEAK),
    ),
}


# How the result of such a call starts.
_REFUSED = (
    r"(?:exec command|patch) rejected|user (?:cancelled|rejected) MCP tool call|MCP tool call (?:requires|blocked)"
    r"|(?:Command|Tool call) blocked by \w+ hook|`.*` rejected: (?:blocked by )?policy"
    r"|exec_command failed[^\n]{0,40}Rejected\(\W{0,3}(?:`|approval|rejected by user|exec command rejected)"
)
# It logs the result of each on stderr.
_RESULT = r"(?m)^\S+ +ERROR codex_core::tools::router: error="
_PATCH_REJECTED = "patch rejected|file change approval is not supported"
_LOGGED = {
    Sign.CALL_UNSTARTED: rf"{_RESULT}(failed to spawn code-mode host.*)",
    Sign.CALL_DENIED: rf"{_RESULT}((?:{_REFUSED}).*)",
    Sign.WRITE_DENIED: rf"(?m)^\S+ +ERROR codex_\S+: .{{0,120}}?((?:{_PATCH_REJECTED}).*)",
}


def is_denial(result: str) -> bool:
    return re.match(_REFUSED, result) is not None


def refusals_in(stderr: str) -> Evidence:
    """The words are the result of one such call."""
    if "ERROR" not in stderr:  # This saves most runs from compiling the patterns.
        return Evidence()
    found = {sign: match[1] for sign, pattern in _LOGGED.items() if (match := re.search(pattern, stderr))}
    return Evidence(words=next(iter(found.values()), ""), signs=frozenset(found))
