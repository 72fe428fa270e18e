"""opencode's failures. Its exit code says nothing: it is 0 for some that are failures, and 1 for a success.

Its log lines on stderr are the only sign of a retry, and often the only word on a failure's cause.
"""

import json
import re
from collections.abc import Iterator
from datetime import datetime

from msgspec import Struct

from ..verdict import wording
from ..verdict.conditions import code, says, shows, stopped
from ..verdict.evidence import Evidence, Exit, Sign, without
from ..verdict.failures import FailureClass
from ..verdict.rules import Rule, Rules, Strength, strongest
from ..verdict.statuses import API_ERRORS, broad

# It does not wait for the lock on a database that is new, so runs that start together collide.
_DATABASE = Rule(
    "database/locked",
    FailureClass.SESSION_BUSY,
    says(r"database is locked|SQLITE_BUSY|^(\w*Error: )?Failed (query:|to execute statement)"),
)
_OVERFLOW = Rule("error/context-overflow", FailureClass.CONTEXT_OVERFLOW, code("ContextOverflowError"))
_UNLIMITED = Rule("stderr/access-lost", FailureClass.LAUNCH_FAILURE, shows(Sign.ACCESS_LOST))
_BAD_CONFIG = Rule(
    "stderr/bad-config",
    FailureClass.LAUNCH_FAILURE,
    says(r"^(Error: )?(Config file at|Configuration is invalid)|^Config\w+Error"),
)
# A provider with no key counts as unknown, and the suggestions then have the very model that was asked for.
_NO_KEY = says(r"Model not found: [^/\s]+/(\S+)\. Did you mean: (\S+, )*\1[,?]")
_CUT_OFF = code("length", "MessageOutputLengthError", "output-limit")
_FILTERED = code("content-filter", "ContentFilterError", "provider.content-filter")
_WHILE_WAITING = (
    _UNLIMITED,
    *API_ERRORS,
    # Only a server's `retry-after` makes it wait for so long.
    Rule("log/asleep", FailureClass.RATE_LIMIT, stopped("futile"), Strength.LAST_RESORT),
)

RULES: Rules = {
    "completed": (_UNLIMITED,),
    "failed": (
        _UNLIMITED,
        _OVERFLOW,
        _DATABASE,
        _BAD_CONFIG,
        Rule("log/no-key", FailureClass.AUTH, _NO_KEY),
        Rule("error/auth", FailureClass.AUTH, code("ProviderAuthError")),
        Rule("error/aborted", FailureClass.INTERRUPTED, code("MessageAbortedError", "aborted")),
        Rule("step/refused", FailureClass.AGENT_FAILED, _FILTERED),
        Rule("error/no-agent", FailureClass.LAUNCH_FAILURE, says(r"^Agent not found: "), remedy="try_again"),
        Rule("error/no-route", FailureClass.MODEL_UNAVAILABLE, code("provider.no-route")),
        Rule("step/output-limit", FailureClass.INVALID_RESPONSE, _CUT_OFF),
        broad("log/no-model", FailureClass.MODEL_UNAVAILABLE, code("ProviderModelNotFoundError")),
        *API_ERRORS,
        Rule("error/bad-reply", FailureClass.INVALID_RESPONSE, code("provider.invalid-output"), Strength.LAST_RESORT),
        Rule("step/unfinished", FailureClass.INVALID_RESPONSE, shows(Sign.NO_ERROR_GIVEN), Strength.LAST_RESORT),
    ),
    "stalled": (
        Rule("loop/compaction", FailureClass.CONTEXT_OVERFLOW, shows(Sign.COMPACTION_LOOP)),
        Rule("loop/unfinished-replies", FailureClass.INVALID_RESPONSE, shows(Sign.REPLY_LOOP)),
        *_WHILE_WAITING,
    ),
    "stuck": _WHILE_WAITING,
    "died": (_OVERFLOW, Rule("step/rejected", FailureClass.PERMISSION_DENIED, shows(Sign.TOOLS_DENIED))),
    "refused": (
        _BAD_CONFIG,
        # For a flag that it does not know, version 1 prints its help and nothing else.
        Rule("stderr/help", FailureClass.LAUNCH_FAILURE, says(r"^opencode run \[message|^\s*Unrecognized flag: ")),
        _DATABASE,
        *wording.REFUSALS,
    ),
}

_LASTING = (FailureClass.USAGE_LIMIT, FailureClass.BILLING, FailureClass.MODEL_UNAVAILABLE, FailureClass.AUTH)


def is_lasting(error: Evidence) -> bool:
    """Whether a retry is of no use for now."""
    match = strongest(RULES, "stalled", error, Exit(), disabled=())
    return match is not None and match.rule.class_ in _LASTING


_FIELD = r'([\w.]+)=("(?:[^"\\]|\\.)*+"|\S*)'
_LOG_LINE = r"timestamp=\S+ level="
# It quotes a configuration that it cannot parse, with any key in it, and a command that it rejects.
_QUOTED = (
    r"(?s)--- JSONC Input ---.*?(?:--- End ---|\Z)"
    r"|permission requested: .*?(?:; auto-rejecting|\Z)"
)


class PendingRetry(Struct, frozen=True):
    """A request that has failed, and that opencode has not given up on. It does not say how long it will wait."""

    at: float  # In milliseconds, as in the events.
    session_id: str
    words: str


def latest_retry(stderr: str) -> PendingRetry | None:
    latest = None
    for fields in _errors(stderr):
        if fields.get("message") == "process":  # It has given up.
            latest = None
        elif fields.get("message") == "stream error" and fields.get("small") != "true":  # Not the title's request.
            words = " ".join(value for name, value in fields.items() if name.startswith("error."))
            latest = PendingRetry(_milliseconds(fields["timestamp"]), fields.get("session.id", ""), words)
    return latest


def cause_of(ref: str, stderr: str) -> str:
    """What the log says of an error whose event does not: the line with its reference, or the turn's last."""
    for fields in reversed(list(_errors(stderr))):
        is_about_it = fields.get("ref") == ref if ref else fields.get("message") == "process"
        if is_about_it:
            causes = re.findall(r"\[cause\]: (.*)", fields.get("cause", ""))
            return without_quotes("\n".join([fields.get("error", ""), *causes]))
    return ""


def complaints(stderr: str) -> str:
    """What it printed for a person to read."""
    return without(_LOG_LINE, without_quotes(stderr))


def without_quotes(text: str) -> str:
    return re.sub(_QUOTED, "", text)


def _errors(stderr: str) -> Iterator[dict[str, str]]:
    for line in re.findall(rf"(?m)^{_LOG_LINE}ERROR .*", without_quotes(stderr)):
        yield {name: _unquoted(value) for name, value in re.findall(_FIELD, line)}


def _unquoted(value: str) -> str:
    try:
        return str(json.loads(value)) if value.startswith('"') else value
    except ValueError:
        return value


def _milliseconds(timestamp: str) -> float:
    try:
        return datetime.fromisoformat(timestamp).timestamp() * 1000
    except (ValueError, OverflowError):
        return 0
