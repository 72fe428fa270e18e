"""The classes of failure. What each means, and what follows it, is for the supervisor's table to say."""

from datetime import datetime
from enum import StrEnum
from typing import Literal

from msgspec import Struct

RuleSource = Literal["structure", "code", "text"]
# What a rule knows to help, in place of what usually follows its class.
Remedy = Literal["climb", "try_again", "remind"]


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


class Finding(Struct, frozen=True):
    """The class that a rule has found. It holds no output of the CLI's."""

    class_: FailureClass
    rule_id: str
    source: RuleSource = "structure"
    code: str | None = None  # The CLI's or the API's own name for it, or its status.
    resets_at: datetime | None = None
    remedy: Remedy | None = None
