"""The vocabulary of failure. It classifies nothing."""

import re
from datetime import datetime
from enum import StrEnum
from typing import Literal

from msgspec import Struct, field

RuleSource = Literal["structure", "code", "text"]


class FailureClass(StrEnum):
    HARNESS_CRASH = "harness_crash"
    INTERRUPTED = "interrupted"
    INVALID_RESPONSE = "invalid_response"
    NETWORK = "network"
    OVERLOADED = "overloaded"
    RATE_LIMIT = "rate_limit"
    SESSION_BUSY = "session_busy"
    TIMEOUT = "timeout"
    STALE_SESSION = "stale_session"
    THINKING_BLOCK_CONFLICT = "thinking_block_conflict"
    CONTEXT_OVERFLOW = "context_overflow"
    USAGE_LIMIT = "usage_limit"
    MODEL_UNAVAILABLE = "model_unavailable"
    AUTH = "auth"
    BILLING = "billing"
    MISSING_TOOL = "missing_tool"
    LAUNCH_FAILURE = "launch_failure"
    PERMISSION_DENIED = "permission_denied"
    WAITING_FOR_INPUT = "waiting_for_input"
    AGENT_FAILED = "agent_failed"
    UNKNOWN = "unknown"
    LOOPING = "looping"
    VERIFY_FAILED = "verify_failed"
    BUDGET_EXCEEDED = "budget_exceeded"


# For each class: whether it is retryable, and its message.
_MEANING = {
    FailureClass.HARNESS_CRASH: (True, "The CLI died in the middle of a turn"),
    FailureClass.INTERRUPTED: (True, "The CLI was interrupted by a signal from elsewhere"),
    FailureClass.INVALID_RESPONSE: (True, "The turn ended without a usable answer"),
    FailureClass.NETWORK: (True, "The connection to the model's API failed"),
    FailureClass.OVERLOADED: (True, "The model's API is overloaded or failing"),
    FailureClass.RATE_LIMIT: (True, "The model's API is throttling requests"),
    FailureClass.SESSION_BUSY: (True, "The session is in use by another process"),
    FailureClass.TIMEOUT: (True, "The CLI was stopped at a time limit"),
    FailureClass.STALE_SESSION: (True, "The session is missing or cannot be resumed"),
    FailureClass.THINKING_BLOCK_CONFLICT: (True, "The API rejects the reasoning stored in the session"),
    FailureClass.CONTEXT_OVERFLOW: (True, "The conversation does not fit the model's context window"),
    FailureClass.USAGE_LIMIT: (False, "The account's usage limit is reached"),
    FailureClass.MODEL_UNAVAILABLE: (False, "The model is not available"),
    FailureClass.AUTH: (False, "The CLI's credentials are missing or rejected"),
    FailureClass.BILLING: (False, "The account's credit or plan does not cover the request"),
    FailureClass.MISSING_TOOL: (False, "The CLI or a required MCP server is missing"),
    FailureClass.LAUNCH_FAILURE: (False, "The CLI did not start"),
    FailureClass.PERMISSION_DENIED: (False, "The agent was not permitted to do the work"),
    FailureClass.WAITING_FOR_INPUT: (False, "The CLI is waiting for input"),
    FailureClass.AGENT_FAILED: (False, "The agent stopped without finishing"),
    FailureClass.UNKNOWN: (False, "The turn failed for a reason that no rule knows"),
    FailureClass.LOOPING: (True, "The agent kept repeating calls that got nowhere"),
    FailureClass.VERIFY_FAILED: (False, "The work did not pass its check"),
    FailureClass.BUDGET_EXCEEDED: (False, "The run reached its limit on cost or tokens"),
}


class Failure(Struct, frozen=True, kw_only=True):
    """Why an attempt failed. It holds no output of the CLI's, so it is safe to post anywhere."""

    class_: FailureClass = field(name="class")
    message: str
    retryable: bool
    resets_at: datetime | None
    code: str | None
    rule_id: str
    source: RuleSource


def failure(
    class_: FailureClass,
    rule_id: str,
    source: RuleSource = "structure",
    *,
    code: str | None = None,
    resets_at: datetime | None = None,
    retry: bool = False,
) -> Failure:
    """The one constructor. `retry` makes a failure retryable whose class is not."""
    retryable, message = _MEANING[class_]
    if not re.fullmatch(r"[\w .-]{1,48}", code or "", re.ASCII):
        code = None
    if code:
        message += f" ({code})"
    if resets_at:
        message += f"; it resets at {resets_at:%Y-%m-%dT%H:%M:%SZ}"
    return Failure(
        class_=class_,
        message=message + ".",
        retryable=retryable or (retry and class_ not in (FailureClass.USAGE_LIMIT, FailureClass.BILLING)),
        resets_at=resets_at,
        code=code,
        rule_id=rule_id,
        source=source,
    )
