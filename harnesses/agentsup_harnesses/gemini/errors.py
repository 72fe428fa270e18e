"""Gemini CLI's failures. Its exit codes say much, and several of its successes are hollow."""

from ..verdict import wording
from ..verdict.conditions import Code, Either, OwnExitCode, Says, Shows
from ..verdict.evidence import Sign
from ..verdict.failures import FailureClass
from ..verdict.rules import HOOK_SUSPECTED, Rule, Rules, Strength
from ..verdict.statuses import API_ERRORS, broad

_AUTH = Rule("exit/auth", FailureClass.AUTH, Either(OwnExitCode(41), Code("FatalAuthenticationError")))
_GAVE_UP = Rule("notice/gave-up", FailureClass.AGENT_FAILED, Says(r"^(Loop detected|Maximum session turns)"))
_BLOCKED = Rule("notice/hook-blocked", FailureClass.PERMISSION_DENIED, Says(r"^Agent execution (blocked|stopped)"))
_NO_SESSION = Says(r"Error resuming session|Session ID .* already exists")
_NO_AUTH = Says(r"set an Auth method|must specify the GEMINI_API_KEY|^Error authenticating")

RULES: Rules = {
    "completed": (
        _GAVE_UP,
        _BLOCKED,
        HOOK_SUSPECTED,
        Rule("result/request-unsent", FailureClass.CONTEXT_OVERFLOW, Shows(Sign.REQUEST_UNSENT)),
    ),
    "failed": (
        Rule("result/cancelled", FailureClass.INTERRUPTED, Code("FatalCancellationError")),
        Rule(
            "result/fatal",
            FailureClass.AGENT_FAILED,
            Either(OwnExitCode(53, 54), Code("FatalTurnLimitedError", "FatalToolExecutionError")),
        ),
        _AUTH,
        _GAVE_UP,
        _BLOCKED,
        # Its advice for an empty reply names the context window, whatever the cause.
        Rule("notice/no-text", FailureClass.INVALID_RESPONSE, Says(r"^The model returned (an empty|reasoning)")),
        # It has this name for a 429 that it will not retry.
        broad(
            "error/terminal-quota",
            FailureClass.USAGE_LIMIT,
            Code("TerminalQuotaError"),
            (wording.NO_QUOTA, wording.THROTTLE, wording.BILLING, wording.OVERLOADED),
        ),
        *API_ERRORS,
        Rule("result/bad-reply", FailureClass.INVALID_RESPONSE, Shows(Sign.NO_ERROR_GIVEN), Strength.LAST_RESORT),
    ),
    "stalled": API_ERRORS,
    "stuck": (wording.PROMPTING,),
    "refused": (
        _AUTH,
        Rule("exit/untrusted", FailureClass.PERMISSION_DENIED, OwnExitCode(55)),
        Rule("exit/bad-config", FailureClass.LAUNCH_FAILURE, OwnExitCode(44, 52)),
        wording.BAD_USAGE,
        Rule("stderr/no-session", FailureClass.STALE_SESSION, _NO_SESSION),
        Rule("stderr/untrusted", FailureClass.PERMISSION_DENIED, Says(r"not running in a trusted directory")),
        *wording.REFUSALS,
        Rule("stderr/no-auth", FailureClass.AUTH, _NO_AUTH, Strength.DECISIVE),
    ),
}
