"""opencode's failures. Its exit code says nothing: it is 0 for some that are failures, and 1 for a success."""

from .. import wording
from ..conditions import Code, Says, Shows, Stopped
from ..evidence import Evidence, Exit, Sign
from ..failures import FailureClass
from ..rules import Rule, Rules, Strength, strongest
from ..statuses import API_ERRORS, broad

# It does not wait for the lock on a database that is new, so runs that start together collide.
_DATABASE = Rule(
    "database/locked",
    FailureClass.SESSION_BUSY,
    Says(r"database is locked|SQLITE_BUSY|^(\w*Error: )?Failed (query:|to execute statement)"),
)
_OVERFLOW = Rule("error/context-overflow", FailureClass.CONTEXT_OVERFLOW, Code("ContextOverflowError"))
_UNLIMITED = Rule("stderr/access-lost", FailureClass.LAUNCH_FAILURE, Shows(Sign.ACCESS_LOST))
_BAD_CONFIG = Rule(
    "stderr/bad-config",
    FailureClass.LAUNCH_FAILURE,
    Says(r"^(Error: )?(Config file at|Configuration is invalid)|^Config\w+Error"),
)
# A provider with no key counts as unknown, and the suggestions then have the very model that was asked for.
_NO_KEY = Says(r"Model not found: [^/\s]+/(\S+)\. Did you mean: (\S+, )*\1[,?]")
_WHILE_WAITING = (
    _UNLIMITED,
    *API_ERRORS,
    # Only a server's `retry-after` makes it wait for so long.
    Rule("log/asleep", FailureClass.RATE_LIMIT, Stopped("futile"), Strength.LAST_RESORT),
)

RULES: Rules = {
    "completed": (_UNLIMITED,),
    "failed": (
        _UNLIMITED,
        _OVERFLOW,
        _DATABASE,
        _BAD_CONFIG,
        Rule("log/no-key", FailureClass.AUTH, _NO_KEY),
        Rule("error/auth", FailureClass.AUTH, Code("ProviderAuthError")),
        Rule("error/aborted", FailureClass.INTERRUPTED, Code("MessageAbortedError")),
        Rule("step/refused", FailureClass.AGENT_FAILED, Code("content-filter", "ContentFilterError")),
        Rule("step/output-limit", FailureClass.INVALID_RESPONSE, Code("length", "MessageOutputLengthError")),
        broad("log/no-model", FailureClass.MODEL_UNAVAILABLE, Code("ProviderModelNotFoundError")),
        *API_ERRORS,
        Rule("step/unfinished", FailureClass.INVALID_RESPONSE, Shows(Sign.NO_ERROR_GIVEN), Strength.LAST_RESORT),
    ),
    "stalled": (
        Rule("loop/compaction", FailureClass.CONTEXT_OVERFLOW, Shows(Sign.COMPACTION_LOOP)),
        Rule("loop/unfinished-replies", FailureClass.INVALID_RESPONSE, Shows(Sign.REPLY_LOOP)),
        *_WHILE_WAITING,
    ),
    "stuck": _WHILE_WAITING,
    "died": (_OVERFLOW, Rule("step/rejected", FailureClass.PERMISSION_DENIED, Shows(Sign.TOOLS_DENIED))),
    "refused": (
        _BAD_CONFIG,
        # For a flag that it does not know, it prints its help and nothing else.
        Rule("stderr/help", FailureClass.LAUNCH_FAILURE, Says(r"^opencode run \[message")),
        _DATABASE,
        *wording.REFUSALS,
    ),
}

_LASTING = (FailureClass.USAGE_LIMIT, FailureClass.BILLING, FailureClass.MODEL_UNAVAILABLE, FailureClass.AUTH)


def is_lasting(error: Evidence) -> bool:
    """Whether a retry is of no use for now."""
    match = strongest(RULES, "stalled", error, Exit(), disabled=())
    return match is not None and match.rule.class_ in _LASTING
