"""Copilot CLI's failures. The codes of a GitHub login are from its schema, and their wording from public reports."""

from ..verdict import wording
from ..verdict.conditions import code, either, says, shows
from ..verdict.evidence import Sign
from ..verdict.failures import FailureClass
from ..verdict.rules import Rule, Rules, Strength
from ..verdict.statuses import API_ERRORS, NOT_AUTH, NOT_THROTTLING, broad

_OUT_OF_CREDITS = Rule("abort/credit-limit", FailureClass.AGENT_FAILED, code("autopilot_credit_limit"))
_ABORTED = Rule("abort/signal", FailureClass.INTERRUPTED, code("abort"))
# npm's launcher exits 1 when the process that does the work is killed, and wrongly advises to install it again.
_WORKER_KILLED = says(r"^GitHub Copilot native binary at .* was terminated by signal")
_SPENT = code("quota_exceeded", "session_quota_exceeded", "user_weekly_rate_limited")
# GitHub calls every limit a rate limit, even one that lasts for days.
_LONG_WAIT = says(
    r"(try again|limit to reset) in \d+ (hour|day)|wait for your limit to reset on |weekly rate limit",
    r"\byou have no quota",
)
_TOO_LONG = says(r"^The provider rejected the prompt as too long|^Request exceeds the model's prompt budget")
_UNREACHED = says(r"Failed native model HTTP request|^Could not connect to local model provider")

_REQUEST_ERRORS = (
    Rule("error/no-billing", FailureClass.BILLING, code("billing_not_configured")),
    Rule("error/limit-spent", FailureClass.USAGE_LIMIT, _SPENT),
    Rule("error/long-wait", FailureClass.USAGE_LIMIT, _LONG_WAIT),
    Rule("error/too-long", FailureClass.CONTEXT_OVERFLOW, either(code("context_limit"), _TOO_LONG)),
    broad("error/quota", FailureClass.USAGE_LIMIT, code("quota"), (wording.BUDGET, wording.BILLING)),
    broad("error/policy", FailureClass.PERMISSION_DENIED, code("policy"), (wording.MODEL, wording.MODEL_UNUSABLE)),
    *API_ERRORS,
    broad("error/auth", FailureClass.AUTH, code("authentication", "authorization"), NOT_AUTH),
    broad("error/rate-limit", FailureClass.RATE_LIMIT, code("rate_limit"), NOT_THROTTLING),
    Rule("error/transport", FailureClass.NETWORK, either(code("transport"), _UNREACHED), Strength.DECISIVE),
)

RULES: Rules = {
    "completed": (
        Rule("result/refused", FailureClass.AGENT_FAILED, code("content_filter")),
        Rule("result/output-limit", FailureClass.INVALID_RESPONSE, code("output_limit")),
        Rule("autopilot/unfinished", FailureClass.AGENT_FAILED, code("autopilot_unfinished")),
    ),
    "failed": (
        _OUT_OF_CREDITS,
        _ABORTED,
        Rule("abort/launcher-killed", FailureClass.HARNESS_CRASH, code("launcher_killed")),
        Rule("warning/prompt-blocked", FailureClass.PERMISSION_DENIED, shows(Sign.PROMPT_BLOCKED)),
        Rule("error/no-response", FailureClass.INVALID_RESPONSE, says(r"^No response was returned")),
        *_REQUEST_ERRORS,
    ),
    "stalled": _REQUEST_ERRORS,
    "stuck": (wording.PROMPTING,),
    "died": (_OUT_OF_CREDITS, _ABORTED),
    "refused": (
        wording.BAD_USAGE,
        Rule("stderr/bad-arguments", FailureClass.LAUNCH_FAILURE, says(r"^error: the argument |No prompt provided")),
        Rule("stderr/killed-at-start", FailureClass.LAUNCH_FAILURE, _WORKER_KILLED, remedy="climb"),
        Rule("stderr/no-session", FailureClass.STALE_SESSION, says(r"^Error: No session, task, or name matched")),
        Rule("stderr/no-login", FailureClass.AUTH, says(r"^Error: No authentication information found")),
        *wording.REFUSALS,
    ),
}
