"""Cursor's failures. It prints a refusal on stderr in place of a result, which has the shape of a crash."""

from ..failures import F
from ..rules import Rule, Rules
from ..text_rules import API_ERRORS, BAD_USAGE, PROMPTING

_FATAL = (
    Rule("stderr/untrusted", F.PERMISSION_DENIED, "text", r"Workspace Trust Required"),
    Rule("stderr/aborted", F.INTERRUPTED, "text", r"Aborting operation"),
    Rule(
        "stderr/model",
        F.MODEL_UNAVAILABLE,
        "text",
        r"Named models unavailable|Cannot use this model|is not included in your",
    ),
    Rule("stderr/chat-in-use", F.SESSION_BUSY, "text", r"Chat .{0,60}may still be running"),
    Rule("stderr/looping", F.AGENT_FAILED, "text", r"Looping Detected"),
    *API_ERRORS,
    Rule("stderr/retriable", F.NETWORK, "text", r"^(RetriableError|ConnectError):|\[unavailable\]"),
    Rule("stderr/refusal", F.UNKNOWN, "text", r"^(ActionRequired|NonRetriable)Error:"),
)

RULES: Rules = {
    "failed": _FATAL,
    "died": _FATAL,
    "stuck": (PROMPTING,),
    "refused": (
        BAD_USAGE,
        # Parallel launches rewrite one file.
        Rule("stderr/config-race", F.LAUNCH_FAILURE, "text", r"ENOENT.*\brename '", retry=True),
        Rule("stderr/no-sandbox", F.LAUNCH_FAILURE, "text", r"Sandbox mode is enabled but"),
        *_FATAL,
    ),
}
