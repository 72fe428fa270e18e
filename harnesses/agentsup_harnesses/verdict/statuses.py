"""What an HTTP status means, and which wording can say otherwise. Gateways reuse statuses freely."""

from . import wording
from .conditions import Code, Condition, HttpStatus, ServerError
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
    broad("status/unauthorized", FailureClass.AUTH, HttpStatus(401), NOT_AUTH),
    broad("status/payment-required", FailureClass.BILLING, HttpStatus(402)),
    broad("status/forbidden", FailureClass.AUTH, HttpStatus(403), NOT_AUTH),
    broad(
        "status/not-found",
        FailureClass.MODEL_UNAVAILABLE,
        HttpStatus(404),
        (*_REFUSED, wording.THINKING, wording.MODEL, wording.STALE_SESSION, wording.COMPACTION),
    ),
    broad("status/request-timeout", FailureClass.NETWORK, HttpStatus(408, 425, 499)),
    broad("status/too-large", FailureClass.CONTEXT_OVERFLOW, HttpStatus(413)),
    broad("status/too-many-requests", FailureClass.RATE_LIMIT, HttpStatus(429), NOT_THROTTLING),
    broad("status/server-error", FailureClass.OVERLOADED, ServerError(), NOT_THE_SERVER),
    # Any other complaint about the request would come back unchanged, whatever its prose suggests.
    broad("status/bad-request", FailureClass.UNKNOWN, HttpStatus(400, 422), _ABOUT_THE_REQUEST),
    broad(
        "code/bad-request",
        FailureClass.UNKNOWN,
        Code("invalid_request_error", "INVALID_ARGUMENT", "ValidationException"),
        _ABOUT_THE_REQUEST,
    ),
)

API_ERRORS = (*STATUSES, *wording.WORDING)
