"""What the wording of an error means, whichever CLI passes it on from whichever provider or gateway.

Decisive wording is a phrase that names a cause. A lone word such as "quota" or "timeout" is weak.
"""

from .conditions import says
from .failures import FailureClass
from .rules import Rule, Strength


def _decisive(id: str, class_: FailureClass, *patterns: str) -> Rule:
    return Rule(id, class_, says(*patterns), Strength.DECISIVE)


def _weak(id: str, class_: FailureClass, *patterns: str) -> Rule:
    return Rule(id, class_, says(*patterns), Strength.WEAK)


# A gateway's own bookkeeping is down. It names a limit without saying that any is reached.
METER_DOWN = _decisive(
    "text/meter-down",
    FailureClass.OVERLOADED,
    r"(failed to|unable to|could not) (check|fetch|get|load|query|read|retrieve|update) (\w+ ){0,3}"
    r"(quota|limit|balance|budget|billing|credit)",
)
# The plan has no quota at all for this model, so no wait will help.
NO_QUOTA = _decisive("text/no-quota", FailureClass.MODEL_UNAVAILABLE, r"quota exceeded for metric.{0,200}\blimit: 0\b")
DAILY_LIMIT = _decisive(
    "text/daily-limit",
    FailureClass.USAGE_LIMIT,
    r"daily (\w+ ){0,2}(limit|quota)",
    r"(too many|exceed|exhaust|reached|quota).{0,160}(request|token|model)s?[ _-]?per[ _-]?(\w+ per )?day",
    r"\b(request|token)s per day\b.{0,60}(exceeded|reached)|\(([TR]PD)\)",
    r"rate limit of \d+ per 86400s",
)
THROTTLE = _decisive(
    "text/throttle",
    FailureClass.RATE_LIMIT,
    r"not your usage limit|(request|token|model|call)s?[ _-]?per[ _-]?(min|sec)|\bper min(ute)?\b|\b[TR]PM\b",
    r"too many tokens, please wait|concurren\w+ (\w+ )?limit",
    # Gemini words a wait of seconds like a spent quota.
    r"suggested retry after [12]?\d?\d(\.\d+)?s|reset after (1m)?\d+(\.\d+)?m?s\b",
)
# A proxy also has budgets of time and of retries, and a model has one for its thinking.
_MONEY = r"(?<!request )(?<!retry )(?<!time )(?<!timeout )(?<!token )(?<!thinking )(?<!context )budget"
BUDGET = _decisive(
    "text/budget",
    FailureClass.BILLING,
    rf"{_MONEY} (limit )?(has been |is |was )?(exceeded|exhausted)|budget_?exceeded|exceeded_?budget",
    rf"(exceeded|over|crossed) (\w+ ){{0,2}}{_MONEY}\b|key limit exceeded",
)
# A bare "quota" may be for the minute.
_ALLOWANCE = r"\b(free|trial|premium|plan|hour|week|month) (\w+ )?(quota|allowance)"
USAGE_LIMIT = _decisive(
    "text/usage-limit",
    FailureClass.USAGE_LIMIT,
    r"usage[ _]limits?[ _](has been |is |was )?(reached|exceeded|hit)|usage limit is set to",
    r"(hit|reached|exceeded) (your|the|its) ([\w'’-]+ ){0,3}usage limit",
    r"(hit|reached|exceeded) your ([\w.-]+ ){0,2}(?<!rate )(?<!context )(?<!token )limit",
    r"(weekly|monthly|session|\d[ -]hour) ((?!spend)\w+ )?(limit|quota)|out of (extra )?usage",
    r"exhausted your (capacity|quota)|quota (will reset|resets)|quota_exhausted|limit reached\W+resets",
    r"(free|included|plan) usage (is |has been )?(exceeded|exhausted|used up)",
    rf"{_ALLOWANCE} (has been |is |was )?(exceeded|exhausted|used up)|(exhausted|used up) (your|the) {_ALLOWANCE}",
    r"(usage|weekly|monthly)_?(limit|quota)_?(error|exceeded|reached)",  # The error's name may be all that tells.
    r"(使用|用量|套餐)上限",  # "Usage limit", from providers that answer in Chinese.
    r"suggested retry after \d{3}",  # Gemini gives up on a wait of five minutes or more.
)
BILLING = _decisive(
    "text/billing",
    FailureClass.BILLING,
    r"credit balance|(out of|insufficient|no more|not enough|no|more)[ _](account )?(credits?|funds|balance)\b",
    r"(credits?|balance) (are|is|have been|has been) (depleted|exhausted|used up|too low|insufficient)",
    r"insufficient_(user_)?quota|usage_not_included|spend(ing)? (cap|limit)",
    r"payment[ _](required|method|failed|is past due|instrument)|(unpaid|overdue) invoice",
    r"billing (to be enabled|is (not|disabled)|not (active|enabled)|account|hard limit)",
    r"\bbilling_(error|not_active|disabled|hard_limit)|enable billing",
    r"(subscription|\bplan|package|trial) (has |is )?(expired|ended|inactive)|subscription (is )?required",
    r"\barrear(s|age)|account is (not )?in good standing|overdue[ -](payment|balance)|account.{0,20}(overdue|past due)",
    r"credits (are )?required|requires usage credits|(not|n.t) include (extra )?usage|allocation has been disabled",
    r"(draws? from|billed (as|to)|requires?) (your )?extra usage|extra usage is (required|not enabled|disabled)",
    r"余额不足|欠费|请充值",  # "Insufficient balance", "in arrears", "please top up".
)
THINKING = _decisive(
    "text/thinking",
    FailureClass.THINKING_BLOCK_CONFLICT,
    r"thinking.{0,120}(cannot be modified|signature|must (start|remain|contain|be passed back))",
    r"signature.{0,40}thinking|expected .thinking|thought[ _]?signature|encrypted[ _]content",
    r"without its required .{0,12}(reasoning|following item)|reasoning_content.{0,60}(missing|must be passed)",
)
# A new session would ask for as long a reply, although the complaint may name the context window.
REPLY_CAP = _decisive(
    "text/reply-cap",
    FailureClass.UNKNOWN,
    r"max_(completion_|output_)?tokens\W{1,3}(must|should) be (less|at most|no (more|greater)|between|<)",
)
CONTEXT = _decisive(
    "text/context",
    FailureClass.CONTEXT_OVERFLOW,
    r"(prompt|input|conversation|request|payload|entity)[ _](is )?too[ _](long|large)",
    r"context[ _]?(window|length|limit|size)|maximum context|token count.{0,40}exceeds|too many input tokens",
    r"input exceeds the maximum|payload size exceeds|maximum prompt length|exceeded model token limit",
    r"\b(input|prompt)[ _]length\b.{0,40}(exceed|should be|must be|greater than|longer than)",
)
# Unlike "the model is not available", none of this can describe an outage, so it can overrule more statuses.
MODEL_UNUSABLE = _decisive(
    "text/model-unusable",
    FailureClass.MODEL_UNAVAILABLE,
    # The account may not use it.
    r"(model access|access to (the |this )?model( \S+)?) (is |was |has been )?(denied|blocked|disabled|restricted)",
    r"not (allowed|authori[sz]ed|permitted|entitled) to (use|access|call|invoke) (\w+ ){0,2}model",
    r"\buse[ -]case (details|form)|must be verified to (use|stream|access|generate)",
    # It cannot serve an agent, or not through this API.
    r"(not|n.t) support (tools|tool[ _](use|call)|function[ _]call)|(tool|function) calling is not (supported|enabled)",
    r"unsupported_api_for_model|\bmodel\b.{0,80}(not accessible|only (supported|available)) (via|in|on|through)",
    r"requires --(jinja|enable-auto-tool-choice)|generate parser for this template|rendering.{0,20}jinja template",
    r"not a chat model|does not work with the specified model|unknown provider for model",
    # A local server cannot load it.
    r"(error loading|(failed|unable) to load) (the )?model\b(?! (list|catalog|metadata))|no models? (is |are )?loaded",
    r"model requires more (\w+ )?memory|memory to (run|load) (this|the) model",
)
# A local server loads it again for the next request.
MODEL_CRASHED = _decisive(
    "text/model-crashed",
    FailureClass.OVERLOADED,
    r"\b(model|runner)( process)? (has |is |was )?(unexpectedly )?(crashed|unloaded)",
    r"\brunner( process)? (has )?(unexpectedly )?(terminated|stopped|exited)",
)
MODEL = _decisive(
    "text/model",
    FailureClass.MODEL_UNAVAILABLE,
    r"model_?not_?(found|supported)|(unknown|unsupported|invalid|no such|not a valid) model|cannot use this model",
    r"\bmodels?\b[^\n]{0,160}(not found|not exist|(not|n.t) supported|not (available|enabled)(?! right now)"
    r"|no longer (available|supported)|deprecated|retired|decommissioned|end of (its )?life"
    r"|requires a newer version|identifier is invalid|not servable)",
    r"issue with the selected model|requested entity was not found|model use case details",
    r"((not|n.t) have|no) access to (the |this )?model|not allowed to access model|model_access_denied",
    r"deployment_?not_?found|deployment\b.{0,60}does not exist|no endpoints found|no healthy deployments",
    # A gateway has nowhere to send it.
    r"\bno (\w+ )?(account|provider|channel|backend)s?\b.{0,40}(support|offer)\w* (the |this )?model",
)
AUTH = _decisive(
    "text/auth",
    FailureClass.AUTH,
    r"(invalid|incorrect|missing|expired|no)[ _](x-)?api[ _-]?key|api[ _-]?key.{0,30}(invalid|not valid|expired)",
    r"unauthori[sz]ed|unauthenticated|authenticat(ion|e)[ _]?(required|failed|error)|failed to authenticate",
    r"not (logged in|signed in|authenticated)|(log|sign)[ -]?in again|please (re-?)?(log|sign)[ -]?in",
    r"run \W?(\w+ ){0,2}/?login|re-?authenticat|invalid_(grant|rapt)",
    r"\b(token|credentials?|key|login|sign-in)\b.{0,60}(expired|revoked|invalidated|be refreshed|already (been )?used)",
    r"token_(expired|revoked|invalidated|reused)|expired[ _]?(token|key)|(sso|oauth|login) session.{0,60}expired",
    r"invalid.{0,20}(credentials|bearer token|subscription key)|security token.{0,40}invalid",
    r"(could not|unable to|failed to) (load|locate|resolve|refresh).{0,30}(credentials|token)",
    r"(key ?chain|keyring|credential store) is locked|unlock[ -](\w+ ){0,2}(keychain|keyring)",
    r"(organi[sz]ation|account|workspace) (has been|is|was) (disabled|deactivated|suspended)",
    r"(disabled|deactivated)[ _](organi[sz]ation|workspace)|account_deactivated",
    r"\b(account|user|your access) (has been|is|was) (banned|blocked|locked|restricted|revoked|suspended)",
    r"\b(user|account)_(blocked|banned|suspended)|(suspicious|unusual) activity|too many (computers|devices)",
    r"\b(credential|token|key)s? (is |are )?(only authori[sz]ed|not (authori[sz]ed|supported) (for|by))",
    r"failed to (log|sign) ?in|account is not eligible|IneligibleTier|lack a .{0,40}licen[cs]e",
    r"account requires (setting|verification)|verify your account|requires a (\w+ ){0,2}project|ProjectIdRequired",
    r"(location|country|territory) (is )?not supported|unsupported_country",
)
# A gateway reports its own lack of credentials as a 5xx. Unlike "authentication failed", this cannot be an outage.
NO_CREDENTIALS = _decisive(
    "text/no-credentials",
    FailureClass.AUTH,
    r"credentials (were |are |was )?(not found|missing|not configured)|(Default|No)CredentialsError",
    r"unable to locate credentials|service account (info|key|file).{0,40}(not in the expected|invalid|missing)",
    r"reauthentication is (needed|required)|invalid_grant|(invalid|incorrect) api key|api key (is )?not valid",
    r"security token.{0,40}(invalid|expired)",
)
TERMS = _decisive(
    "text/terms",
    FailureClass.WAITING_FOR_INPUT,
    r"\bterms\b.{0,80}(need to|must) (accept|agree)",
    r"(need to|must|please) (accept|agree to|review and accept).{0,40}\bterms\b",
)
_MEDIA = r"\b(image|video|audio|pdf|media(?![ -]type))s?"
STALE_SESSION = _decisive(
    "text/stale-session",
    FailureClass.STALE_SESSION,
    r"previous_(message|response)_(id|not_found)|previous response.{0,80}not found|no rollout found",
    r"no conversation found|(session|thread|chat|conversation)( id)?( \S+)? (was |has )?(not found|expired)",
    r"(unknown|invalid) (session|chat|thread) ?(id|$)|requires a valid session id|no thread with id",
    # The API rejects something that is stored in the session.
    r"tool_use.{0,60}without .tool_result|unexpected .tool_use_id|tool use concurrency|tool_use. ids must be unique",
    r"no tool (output|call) found for|function response parts|function (response|call) turn comes",
    r"tool_calls?\W.{0,20}must be followed|role\W{1,4}tool\W.{0,20}must be a response|tool_call_id.{0,60}not found",
    r"(unexpected|expected last) role|roles must alternate|same number of function calls and responses",
    r"expected toolResult blocks|toolResult blocks.{0,60}exceeds|duplicate (item|tool[ _]call)",
    r"item with id.{0,80}not found|no (low|high) surrogate",
    r"(content blocks|messages?) must (be non-empty|have non-empty|contain non-white)",
    r"image in the conversation|image poisoning",
    rf"(could not|cannot|unable to|failed to) (process|decode) (\w+ ){{0,2}}{_MEDIA}",
    rf"{_MEDIA} (\w+ )?(was |is )?(too large|not valid|invalid|corrupt)|(invalid|too many|too much) {_MEDIA}",
    rf"{_MEDIA}.{{0,40}}(exceeds?.{{0,30}}(max|limit)|supports up to)",
    # It names a place in the history, other than the first message, which a new session would send again.
    r"\b(messages?|contents|input)(\.[1-9]\d*[.:]|\[[1-9]\d*\])|parameter NAME\[[1-9]\d*\]",
)
GUARD = _decisive(
    "text/guard",
    FailureClass.PERMISSION_DENIED,
    r"hook blocked this request|(blocked by|violated) (\w+ ){0,2}guardrail",
    r"guardrails?[ _]?(failed|blocked|intervened|violat|triggered|raised)",
    r"(blocked|rejected|denied) (by|due to) ([\w'’]+ ){0,3}(DLP|data loss|model armor|security polic)",
    r"(prompt injection|jailbreak)( \w+)? (was )?detected|detected (an? )?(prompt injection|jailbreak)",
)
REFUSAL = _decisive(
    "text/refusal",
    FailureClass.AGENT_FAILED,
    r"usage polic(y|ies)|content[ _]?(filter|policy|management policy)|\bflagged\b",
    r"safety (system|settings|filter)|invalid_prompt|response was blocked",
    r"(inappropriate|sensitive|unsafe|harmful|prohibited)[ _]content|content[ _](moderation|(exists )?risk)",
    r"(failed|requires|by) moderation|moderation[ _](blocked|failed)|data_?inspection_?failed",
)
# A ruling on this very content, unlike a closed account or a filter that is down, so it can overrule more statuses.
MODERATED = _decisive(
    "text/moderated",
    FailureClass.AGENT_FAILED,
    r"\b(input|prompt|output|response|content|request|message) (was |is |has been )?flagged",
    r"(blocked|rejected|filtered) (by|due to) (\w+ ){0,2}(content|moderation|safety)",
    r"(prompt|response) was filtered|content_?policy_?violation|ResponsibleAIPolicyViolation",
    r"content (can.?t|cannot) be shown|cyber(security)?[ _](risk|requests|policy)|for safety reasons",
)
OUTPUT_LIMIT = _decisive(
    "text/output-limit",
    FailureClass.INVALID_RESPONSE,
    r"output token maximum|reason: max_(output_)?tokens|(response|reply|output) was (truncated|cut off)",
)
RATE_LIMIT = _decisive(
    "text/rate-limit",
    FailureClass.RATE_LIMIT,
    r"rate[ _-]?limit(ed\b|[ _]?(error|exceeded|reached))|exceed\w* .{0,40}rate limit|too many requests",
    r"\bthrottl(ed|ing)",
)
OVERLOADED = _decisive(
    "text/overloaded",
    FailureClass.OVERLOADED,
    r"overloaded|at capacity|(no|insufficient) capacity|capacity (is )?unavailable|high (demand|load|traffic)",
    r"(service|temporarily|currently)[ _]?unavailable|internal[ _]?(server[ _]?)?(error|exception)|server[ _]error",
    r"bad gateway|gateway time-?out|server had an error|error occurred while processing|no healthy upstream",
    r"trouble connecting to the model provider|no deployments available|unable to process your request",
)
UNREACHABLE = _decisive(
    "text/unreachable",
    FailureClass.NETWORK,
    r"connect(ion)? ?(\w+ )?(refused|reset|failed|failure|error|closed|lost|stalled|aborted)|fetch failed",
    r"(unable|failed) to (connect|reach)|stream (disconnected|closed)|socket hang up|error sending request",
    r"\bE(CONN(REFUSED|RESET)|TIMEDOUT|NOTFOUND|AI_AGAIN|(HOST|NET)UNREACH)\b",
)
QUOTA = _weak(
    "text/quota",
    FailureClass.RATE_LIMIT,
    r"\bquota\b|\b(rate|usage)[ -]limit|resource[ _]?(has been )?exhausted|too many tokens",
)
NETWORK = _weak(
    "text/network",
    FailureClass.NETWORK,
    r"timed out|\b(timeout|network|(web)?socket|dns|tls|ssl|EPIPE|certificate)\b|network_?error",
    r"premature close|side closed|: terminated",
)
# It stands after every cause that passes. With any other, the same session would fail to compact again.
COMPACTION = _weak(
    "text/compaction",
    FailureClass.CONTEXT_OVERFLOW,
    r"(error|fail).{0,40}\bcompact|compact(ion|ing)?\b.{0,20}(fail|error|thrashing)",
)
MALFORMED = _weak(
    "text/malformed",
    FailureClass.INVALID_RESPONSE,
    r"malformed|in JSON at position|not valid JSON|unexpected (token|end of JSON)|incomplete JSON",
    r"empty response|without a finish reason|invalid (stream|chunk)|unexpected line format",
    r"without a current message|unexpected event order|failed to parse .{0,20}response|no messages returned",
    r"content block (not found|is not an? )|(failed to parse|error parsing) tool call",
)

# Among rules of one strength, the first that fits decides.
WORDING = (
    # A guard may quote anything, and another class could send the request that it refused again.
    GUARD,
    METER_DOWN,
    NO_QUOTA,
    DAILY_LIMIT,
    THROTTLE,
    BUDGET,
    USAGE_LIMIT,
    BILLING,
    THINKING,
    REPLY_CAP,
    CONTEXT,
    MODEL,
    MODEL_UNUSABLE,
    AUTH,
    NO_CREDENTIALS,
    TERMS,
    REFUSAL,
    MODERATED,
    STALE_SESSION,
    OUTPUT_LIMIT,
    RATE_LIMIT,
    OVERLOADED,
    MODEL_CRASHED,
    UNREACHABLE,
    QUOTA,
    NETWORK,
    COMPACTION,
    MALFORMED,
)

# Before a turn, stderr is mostly about flags and files, where a word like "timeout" means nothing.
REFUSALS = (USAGE_LIMIT, BILLING, CONTEXT, MODEL, MODEL_UNUSABLE, AUTH, NO_CREDENTIALS, STALE_SESSION, UNREACHABLE)

# A CLI that rejects its command line quotes it, prompt included, so this is stronger than other wording.
BAD_USAGE = Rule(
    "stderr/bad-usage",
    FailureClass.LAUNCH_FAILURE,
    says(r"^(error: (unexpected argument|unknown option|invalid value|option )|unknown arguments?:|usage: )"),
)
PROMPTING = Rule(
    "stderr/prompting",
    FailureClass.WAITING_FOR_INPUT,
    says(
        r"reading .{0,24}from stdin|\[y/n\]|press (enter|any key)|authorization code|waiting for auth",
        r"opening (the )?(browser|authentication)|trust required|do you (trust|want)",
    ),
)
