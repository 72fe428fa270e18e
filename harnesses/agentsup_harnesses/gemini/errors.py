"""Gemini CLI's failures. Its exit codes say much, and several of its successes are hollow."""

from ..verdict import wording
from ..verdict.conditions import code, either, exit_code, says, shows
from ..verdict.evidence import Sign
from ..verdict.failures import FailureClass
from ..verdict.rules import HOOK_SUSPECTED, Rule, Rules, Strength
from ..verdict.statuses import API_ERRORS, broad

_AUTH = Rule("exit/auth", FailureClass.AUTH, either(exit_code(41), code("FatalAuthenticationError")))
_GAVE_UP = Rule("notice/gave-up", FailureClass.AGENT_FAILED, says(r"^(Loop detected|Maximum session turns)"))
_BLOCKED = Rule("notice/hook-blocked", FailureClass.PERMISSION_DENIED, says(r"^Agent execution (blocked|stopped)"))
_NO_SESSION = says(r"Error resuming session|Session ID .* already exists")
_NO_AUTH = says(r"set an Auth method|must specify the GEMINI_API_KEY|^Error authenticating")

RULES: Rules = {
    "completed": (
        _GAVE_UP,
        _BLOCKED,
        HOOK_SUSPECTED,
        Rule("result/request-unsent", FailureClass.CONTEXT_OVERFLOW, shows(Sign.REQUEST_UNSENT)),
    ),
    "failed": (
        Rule("result/cancelled", FailureClass.INTERRUPTED, code("FatalCancellationError")),
        Rule(
            "result/fatal",
            FailureClass.AGENT_FAILED,
            either(exit_code(53, 54), code("FatalTurnLimitedError", "FatalToolExecutionError")),
        ),
        _AUTH,
        _GAVE_UP,
        _BLOCKED,
        # Its advice for an empty reply names the context window, whatever the cause.
        Rule("notice/no-text", FailureClass.INVALID_RESPONSE, says(r"^The model returned (an empty|reasoning)")),
        # It has this name for a 429 that it will not retry.
        broad(
            "error/terminal-quota",
            FailureClass.USAGE_LIMIT,
            code("TerminalQuotaError"),
            (wording.NO_QUOTA, wording.THROTTLE, wording.BILLING, wording.OVERLOADED),
        ),
        *API_ERRORS,
        Rule("result/bad-reply", FailureClass.INVALID_RESPONSE, shows(Sign.NO_ERROR_GIVEN), Strength.LAST_RESORT),
    ),
    "stalled": API_ERRORS,
    "stuck": (wording.PROMPTING,),
    "refused": (
        _AUTH,
        Rule("exit/untrusted", FailureClass.PERMISSION_DENIED, exit_code(55)),
        Rule("exit/bad-config", FailureClass.LAUNCH_FAILURE, exit_code(52)),
        Rule("exit/no-sandbox", FailureClass.LAUNCH_FAILURE, exit_code(44), remedy="try_again"),
        wording.BAD_USAGE,
        Rule("stderr/no-session", FailureClass.STALE_SESSION, _NO_SESSION),
        Rule("stderr/untrusted", FailureClass.PERMISSION_DENIED, says(r"not running in a trusted directory")),
        *wording.REFUSALS,
        Rule("stderr/no-auth", FailureClass.AUTH, _NO_AUTH, Strength.DECISIVE),
    ),
}
