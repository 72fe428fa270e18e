"""Gemini CLI's failures. Its exit codes say much, and several of its successes are hollow."""

from ..failures import F
from ..rules import Rule, Rules
from ..text_rules import API_ERRORS, BAD_USAGE, PROMPTING, REFUSALS

_AUTH = Rule("exit/auth", F.AUTH, "code", "exit=41|type=FatalAuthenticationError")
_GAVE_UP = Rule("notice/gave-up", F.AGENT_FAILED, "text", r"^(Loop detected|Maximum session turns)")
_BLOCKED = Rule("notice/hook-blocked", F.PERMISSION_DENIED, "text", r"^Agent execution (blocked|stopped)")

RULES: Rules = {
    "completed": (
        _GAVE_UP,
        _BLOCKED,
        Rule("result/request-unsent", F.CONTEXT_OVERFLOW, "structure", "request-unsent"),
    ),
    "failed": (
        Rule("result/cancelled", F.INTERRUPTED, "code", "type=FatalCancellationError"),
        Rule("result/fatal", F.AGENT_FAILED, "code", "type=Fatal(TurnLimited|ToolExecution)Error|exit=5[34]"),
        _AUTH,
        _GAVE_UP,
        _BLOCKED,
        # Its advice for an empty reply names the context window, whatever the cause.
        Rule("notice/no-text", F.INVALID_RESPONSE, "text", r"^The model returned (an empty|reasoning)"),
        *API_ERRORS,
        Rule("result/bad-reply", F.INVALID_RESPONSE, "structure", "no-error-given"),
    ),
    "stalled": API_ERRORS,
    "stuck": (PROMPTING,),
    "refused": (
        _AUTH,
        Rule("exit/untrusted", F.PERMISSION_DENIED, "code", "exit=55"),
        Rule("exit/bad-config", F.LAUNCH_FAILURE, "code", "exit=(44|52)"),
        BAD_USAGE,
        Rule(
            "stderr/no-session",
            F.STALE_SESSION,
            "text",
            r"Error resuming session|Session ID .* already exists",
        ),
        Rule("stderr/untrusted", F.PERMISSION_DENIED, "text", r"not running in a trusted directory"),
        *REFUSALS,
        Rule(
            "stderr/no-auth",
            F.AUTH,
            "text",
            r"set an Auth method|must specify the GEMINI_API_KEY|^Error authenticating",
        ),
    ),
}
