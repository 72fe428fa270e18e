"""What an HTTP status means, and which wording can say otherwise. Gateways reuse statuses freely."""

from . import wording
from .conditions import SERVER_ERROR, Condition, code, http_status
from .failures import FailureClass
from .rules import Rule, Strength

# Neither a retry nor a fallback may send such a request again.
_REFUSED = (wording.GUARD, wording.MODERATED)
_LIMITS = (
    wording.NO_QUOTA,
    wording.DAILY_LIMIT,
    wording.THROTTLE,
    wording.BUDGET,
    wording.USAGE_LIMIT,
    wording.BILLING,
)

# What else a refusal of each kind can turn out to be.
NOT_AUTH = (*_REFUSED, *_LIMITS, wording.MODEL, wording.MODEL_UNUSABLE)
NOT_THROTTLING = (*_REFUSED, *_LIMITS, wording.MODEL_UNUSABLE, wording.OVERLOADED)
NOT_THE_SERVER = (
    *_REFUSED,
    wording.METER_DOWN,
    *_LIMITS,
    wording.THINKING,
    wording.REPLY_CAP,
    wording.CONTEXT,
    wording.MODEL_UNUSABLE,
    wording.NO_CREDENTIALS,
)
_ABOUT_THE_REQUEST = (
    wording.BUDGET,
    wording.USAGE_LIMIT,
    wording.BILLING,
    wording.THINKING,
    wording.REPLY_CAP,
    wording.CONTEXT,
    wording.MODEL,
    wording.MODEL_UNUSABLE,
    wording.MODEL_CRASHED,
    wording.AUTH,
    wording.NO_CREDENTIALS,
    wording.TERMS,
    wording.STALE_SESSION,
    *_REFUSED,
    wording.REFUSAL,
    wording.OUTPUT_LIMIT,
    wording.COMPACTION,
)


def broad(id: str, class_: FailureClass, when: Condition, unless: tuple[Rule, ...] = ()) -> Rule:
    return Rule(id, class_, when, Strength.BROAD, unless)


STATUSES = (
    broad("status/unauthorized", FailureClass.AUTH, http_status(401), NOT_AUTH),
    broad("status/payment-required", FailureClass.BILLING, http_status(402)),
    broad("status/forbidden", FailureClass.AUTH, http_status(403), NOT_AUTH),
    broad(
        "status/not-found",
        FailureClass.MODEL_UNAVAILABLE,
        http_status(404),
        (*_REFUSED, wording.THINKING, wording.MODEL, wording.STALE_SESSION, wording.COMPACTION),
    ),
    broad("status/request-timeout", FailureClass.NETWORK, http_status(408, 425, 499)),
    broad("status/too-large", FailureClass.CONTEXT_OVERFLOW, http_status(413)),
    broad("status/too-many-requests", FailureClass.RATE_LIMIT, http_status(429), NOT_THROTTLING),
    broad("status/server-error", FailureClass.OVERLOADED, SERVER_ERROR, NOT_THE_SERVER),
    # Any other complaint about the request would come back unchanged, whatever its prose suggests.
    broad("status/bad-request", FailureClass.UNKNOWN, http_status(400, 422), _ABOUT_THE_REQUEST),
    broad(
        "code/bad-request",
        FailureClass.UNKNOWN,
        code("invalid_request_error", "INVALID_ARGUMENT", "ValidationException"),
        _ABOUT_THE_REQUEST,
    ),
)

API_ERRORS = (*STATUSES, *wording.WORDING)
