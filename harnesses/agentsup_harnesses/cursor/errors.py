"""Cursor's failures. It prints a refusal on stderr in place of a result, which has the shape of a crash."""

from ..verdict import wording
from ..verdict.conditions import says
from ..verdict.failures import FailureClass
from ..verdict.rules import Rule, Rules, Strength
from ..verdict.statuses import API_ERRORS

_NO_MODEL = says(r"Named models unavailable|Cannot use this model|is not included in your")
_RETRIABLE = says(r"^(Error: )?(RetriableError|ConnectError|T):|\[unavailable\]")
_REFUSED = says(r"^(Error: )?(ActionRequired|NonRetriable)Error:")

_FATAL = (
    Rule("stderr/untrusted", FailureClass.PERMISSION_DENIED, says(r"Workspace Trust Required")),
    Rule("stderr/aborted", FailureClass.INTERRUPTED, says(r"Aborting operation")),
    Rule("stderr/model", FailureClass.MODEL_UNAVAILABLE, _NO_MODEL),
    Rule("stderr/chat-in-use", FailureClass.SESSION_BUSY, says(r"Chat .{0,60}may still be running")),
    Rule("stderr/looping", FailureClass.LOOPING, says(r"Looping Detected")),
    *API_ERRORS,
    Rule("stderr/retriable", FailureClass.NETWORK, _RETRIABLE, Strength.WEAK),
    Rule("stderr/refusal", FailureClass.UNKNOWN, _REFUSED, Strength.WEAK),
)

RULES: Rules = {
    "failed": _FATAL,
    "died": _FATAL,
    "stuck": (wording.PROMPTING,),
    "refused": (
        wording.BAD_USAGE,
        # Parallel launches rewrite one file.
        Rule("stderr/config-race", FailureClass.LAUNCH_FAILURE, says(r"ENOENT.*\brename '"), remedy="climb"),
        Rule(
            "stderr/no-sandbox", FailureClass.LAUNCH_FAILURE, says(r"Sandbox mode is enabled but"), remedy="try_again"
        ),
        *_FATAL,
    ),
}
