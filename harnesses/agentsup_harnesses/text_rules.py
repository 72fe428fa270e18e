"""The last tier, shared by all CLIs: the HTTP status and the prose of an error that the CLI reported.

The order is the precedence. A status that has one meaning comes first. 400, 403, 404 and 429 each
cover several causes, so the prose that tells those apart stands before them.
"""

import re

from .failures import F
from .rules import Rule
from .wire import ESCAPES

_THROTTLE = (
    r"not your usage limit|per[ _-]?min|\b[TR]PM\b|suggested retry after [12]?\d?\d(\.\d+)?s"
    r"|reset after (1m)?\d+(\.\d+)?m?s\b"  # Gemini words a wait of seconds like a spent quota.
)
_BILLING = (
    r"credit balance|(out of|insufficient|no more|not enough|no) (credits?|funds|balance)\b"
    r"|credits? (are|is|have been|has been) (depleted|exhausted|used up)|insufficient_quota"
    r"|spend(ing)? (cap|limit)|payment (required|method|failed|is past due)|unpaid invoice|usage_not_included"
    r"|billing (to be enabled|is (not|disabled)|not (active|enabled)|account|hard limit)"
    r"|\bbilling_(error|not_active|disabled|hard_limit)|enable billing"
    r"|subscription (has )?(expired|is inactive|required)"
    r"|credits (are )?required|(not|n.t) include usage credits|allocation has been disabled"
)
_USAGE_LIMIT = (
    r"usage[ _]limit|(hit|reached|exceeded) your ([\w-]+ ){0,2}(?<!rate )(?<!context )(?<!token )limit"
    r"|(weekly|monthly|session|\d-hour) (\w+ )?(limit|quota)|out of (extra )?usage"
    r"|exhausted your (capacity|quota)|quota will reset|quota_exhausted|limit reached\W+resets"
    r"|suggested retry after \d{3}"  # Gemini gives up on a wait of five minutes or more.
)
_MODEL = (
    r"model_not_found|ModelNotFound|(unknown|unsupported|invalid|no such) model|cannot use this model"
    r"|\bmodels?\b[^\n]{0,100}(not found|not exist|not supported|not available(?! right now)"
    r"|no longer available|deprecated|retired|decommissioned|requires a newer version|identifier is invalid)"
    r"|issue with the selected model"
    r"|(not have|no) access to (the |this )?model|requested entity was not found"
)
_THINKING = (
    r"thinking.{0,120}(cannot be modified|signature|must (start|remain))|signature.{0,40}thinking"
    r"|expected .thinking|thought[ _]?signature|encrypted[ _]content|without its required .{0,12}reasoning"
)
_CONTEXT = (
    r"(prompt|input|conversation|request) (is )?too (long|large)|context[ _](window|length|limit)"
    r"|maximum context|token count.{0,40}exceeds|too many (input )?tokens|input exceeds the maximum"
    r"|payload size exceeds"
)
_STALE = (
    r"previous_(message|response)_(id|not_found)|previous response.{0,80}not found|no rollout found"
    r"|no conversation found|(session|thread|chat|conversation)( id)?( \S+)? (was |has )?(not found|expired)"
    r"|(unknown|invalid) (session|chat|thread) ?(id|$)|tool_use.{0,60}without .tool_result"
    r"|unexpected .tool_use_id|tool use concurrency|no tool (output|call) found for"
    r"|function response parts|function (response|call) turn comes|item with id.{0,80}not found"
    # The API rejects something that is stored in the session.
    r"|content blocks must (be non-empty|contain non-white)|no (low|high) surrogate|image in the conversation"
    r"|could not process image|image.{0,40}exceeds?.{0,30}(max|limit)"
)
_AUTH = (
    r"(invalid|incorrect|missing|expired|no) (x-)?api[ _-]?key|api[ _-]?key.{0,30}(invalid|not valid|expired)"
    r"|unauthori[sz]ed|unauthenticated|authenticat(ion|e)[ _](required|failed|error)|failed to authenticate"
    r"|not (logged in|signed in|authenticated)|(log|sign) ?in again|run \W?(\w+ )?/?login|invalid_grant"
    r"|token.{0,40}(expired|revoked|invalidated|be refreshed|already used)|invalid.{0,20}credentials"
    r"|(organization|account|workspace) (has been|is|was) (disabled|deactivated|suspended)"
)
_RATE_LIMIT = r"rate[ _-]?limit|too many requests|resource[ _]?(has been )?exhausted|throttl|quota"
_OVERLOADED = (
    r"overloaded|at capacity|no capacity|high (demand|load|traffic)|(service|temporarily|currently) unavailable"
    r"|internal (server )?error|server[ _]error|bad gateway|gateway time-?out|server had an error"
    r"|error occurred while processing|capacity is unavailable|trouble connecting to the model provider"
)
_UNREACHABLE = (
    r"connect(ion)? ?(\w+ )?(refused|reset|failed|failure|error|closed|lost|stalled|aborted)|fetch failed"
    r"|(unable|failed) to (connect|reach)|stream (disconnected|closed)|socket hang up|error sending request"
    r"|\bE(CONN(REFUSED|RESET)|TIMEDOUT|NOTFOUND|AI_AGAIN|(HOST|NET)UNREACH)\b"
)
_NETWORK = r"timed out|timeout|network|socket|\b(dns|tls|EPIPE)\b|certificate|premature close|side closed|: terminated"
_MALFORMED = (
    r"malformed|in JSON at position|not valid JSON|unexpected (token|end of JSON)|incomplete JSON"
    r"|empty response|without a finish reason|invalid (stream|chunk)|unexpected line format"
)
_REFUSAL = (
    r"usage polic(y|ies)|content[ _](filter|policy)|flagged|safety (system|settings|filter)|invalid_prompt"
    r"|response was blocked"
)
_DAILY = r"daily (\w+ )?(limit|quota)|(request|token|quota|limit).{0,60}per[ _-]?day"

API_ERRORS = (
    Rule("status/unauthorized", F.AUTH, "code", "http=401"),
    Rule("status/payment-required", F.BILLING, "code", "http=402"),
    Rule("status/request-timeout", F.NETWORK, "code", "http=(408|425|499)"),
    Rule("status/too-large", F.CONTEXT_OVERFLOW, "code", "http=413"),
    Rule("status/server-error", F.OVERLOADED, "code", r"http=5\d\d"),
    # The plan has no quota at all for this model, so no wait will help.
    Rule("text/no-quota", F.MODEL_UNAVAILABLE, "text", r"quota exceeded for metric.{0,200}\blimit: 0\b"),
    Rule("text/daily-limit", F.USAGE_LIMIT, "text", _DAILY),
    Rule("text/throttle", F.RATE_LIMIT, "text", _THROTTLE),
    Rule("text/usage-limit", F.USAGE_LIMIT, "text", _USAGE_LIMIT),
    Rule("text/billing", F.BILLING, "text", _BILLING),
    Rule("status/too-many-requests", F.RATE_LIMIT, "code", "http=429"),
    Rule("text/thinking", F.THINKING_BLOCK_CONFLICT, "text", _THINKING),
    Rule("text/context", F.CONTEXT_OVERFLOW, "text", _CONTEXT),
    Rule("text/model", F.MODEL_UNAVAILABLE, "text", _MODEL),
    Rule("status/forbidden", F.AUTH, "code", "http=403"),
    Rule("text/stale-session", F.STALE_SESSION, "text", _STALE),
    Rule("status/not-found", F.MODEL_UNAVAILABLE, "code", "http=404"),
    Rule("text/auth", F.AUTH, "text", _AUTH),
    Rule("text/refusal", F.AGENT_FAILED, "text", _REFUSAL),
    Rule("text/output-limit", F.AGENT_FAILED, "text", r"output token maximum|reason: max_output_tokens"),
    # Any other complaint about the request would come back unchanged, whatever its prose suggests.
    Rule("status/bad-request", F.UNKNOWN, "code", "http=(400|422)"),
    Rule("text/rate-limit", F.RATE_LIMIT, "text", _RATE_LIMIT),
    Rule("text/overloaded", F.OVERLOADED, "text", _OVERLOADED),
    Rule("text/unreachable", F.NETWORK, "text", _UNREACHABLE),
    Rule("text/network", F.NETWORK, "text", _NETWORK),
    Rule("text/malformed", F.INVALID_RESPONSE, "text", _MALFORMED),
)

# Before a turn, stderr is mostly about flags and files, where a word like "timeout" means nothing.
_TELLING = ("usage-limit", "billing", "context", "model", "stale-session", "auth", "unreachable")
REFUSALS = tuple(rule for rule in API_ERRORS if rule.id.removeprefix("text/") in _TELLING)

# A CLI that rejects its command line quotes it, prompt included, so this stands before other prose.
BAD_USAGE = Rule(
    "stderr/bad-usage",
    F.LAUNCH_FAILURE,
    "text",
    r"^(error: (unexpected argument|unknown option|invalid value|option )|unknown arguments?:|usage: )",
)
PROMPTING = Rule(
    "stderr/prompting",
    F.WAITING_FOR_INPUT,
    "text",
    r"reading .{0,24}from stdin|\[y/n\]|press (enter|any key)|authorization code|waiting for auth"
    r"|opening (the )?(browser|authentication)|trust required|do you (trust|want)",
)


def http_status(words: str) -> set[str]:
    """The mark for an HTTP status that an error's prose states, if it states one."""
    found = re.search(r'(?i)(?:status(?: code)?|API Error|HTTP|"code"|rejected)"?:? ?\(?([45]\d\d)\b', words)
    return {f"http={found[1]}"} if found else set()


def without(noise: str, stderr: str) -> str:
    """stderr less its colours, its stack frames and the lines that start with `noise`."""
    lines = re.sub(ESCAPES, "", stderr).splitlines()
    return "\n".join(line for line in lines if line.strip() and not re.match(rf"\s+at |{noise}", line))
