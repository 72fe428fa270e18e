"""The facts on which a verdict rests, and how the CLI's own error text yields some of them."""

import re
from datetime import datetime
from enum import StrEnum
from typing import Literal

from msgspec import Struct

from ..parsing.cuts import ends_of
from ..parsing.lines import ESCAPES

StoppedBy = Literal[
    "startup", "idle", "tool", "linger", "deadline", "cancel", "output_cap", "looping", "budget", "futile"
]

# How an attempt ended decides which table of rules applies.
Ending = Literal[
    "completed",  # a terminal event reported success
    "failed",  # a terminal event reported failure
    "stalled",  # we stopped a running turn
    "stuck",  # we stopped a CLI that had not started
    "died",  # the process ended in the middle of a turn
    "refused",  # the process ended before its first turn
]


class Exit(Struct, frozen=True, kw_only=True):
    """How a process ended. With neither a code nor a signal, that is unknown."""

    exit_code: int | None = None
    signal: int | None = None
    stopped_by: StoppedBy | None = None
    ended_at: datetime | None = None
    timezone: str | None = None  # As in TZ.
    stop_hooks: bool = False  # From the `Invocation`.
    lives_on: bool | None = None  # Only a turn has ended, and the process awaits the next.


class Sign(StrEnum):
    """What the shape of a turn shows."""

    ACCESS_LOST = "access-lost"  # The CLI did not get the rules of the access level.
    ASKED = "asked"  # The closing line says so.
    BLOCKED = "blocked"  # Likewise.
    BLOCKED_BY_DENIAL = "blocked-by-denial"
    BROKE_OFF = "broke-off"  # It ended at a call, with no reply to it.
    CALL_DENIED = "call-denied"  # Although the stream shows no such call.
    CALL_UNSTARTED = "call-unstarted"  # Likewise, for a call whose sandbox could not start.
    COMPACTION_LOOP = "compaction-loop"  # No compaction makes the conversation fit.
    EMPTY_REPLY = "empty-reply"
    FLAG_REFUSED = "flag-refused"  # Its error starts with one of the flags that it was given.
    HOOK_SUSPECTED = "hook-suspected"  # It ended as it does when a hook stops it, and such hooks are configured.
    LIMIT_REJECTED = "limit-rejected"  # The CLI said that a usage limit refused the request.
    LINE_LOST = "line-lost"  # The line that would have told was too long to read.
    NO_ERROR_GIVEN = "no-error-given"
    PROMPT_BLOCKED = "prompt-blocked"
    REPLY_LOOP = "reply-loop"  # No reply says why it ended, so the CLI keeps asking for more.
    REQUEST_UNSENT = "request-unsent"
    RETRYING = "retrying"
    SANDBOX_FAILED = "sandbox-failed"
    SCHEMA_UNANSWERED = "schema-unanswered"
    STARTUP_FAILURE = "startup-failure"
    TOOLS_DENIED = "tools-denied"
    UNCLOSED = "unclosed"  # A closing line was asked for, and did not come.
    COMMAND_FAILED = "command-failed"  # The prompt is a slash command that the CLI could not run.
    WRITE_DENIED = "write-denied"  # As `CALL_DENIED`, for a write.


class Evidence(Struct, frozen=True, kw_only=True):
    """What the CLI itself reported; never what the agent or a tool said."""

    words: str = ""
    status: int | None = None  # HTTP.
    codes: tuple[str, ...] = ()  # The CLI's or the API's names for what happened.
    signs: frozenset[Sign] = frozenset()
    resets_at: datetime | None = None


class Standstill(Struct, frozen=True):
    """Something that the CLI would sit out or repeat for ever. If it lasts, the CLI is stopped as `futile`."""

    patience: float  # In seconds.
    cause: object = None  # With another cause, the time starts again.


_REASONS = (
    "Bad Request|Unauthorized|Payment Required|Forbidden|Not Found|Request Time-?out|(?:Payload|Request Entity) Too"
    "|Too Many Requests|Internal Server Error|Bad Gateway|Service (?:Temporarily )?Unavailable|Gateway Time-?out"
    "|status code"
)
# A number of three digits is a status only beside a word that says so.
_STATUS = rf"""(?ix)
    (?: status(?:[ _]?code)? | API\ Error(?:\ \([^)]*\))? | HTTP(?:/[\d.]+)?(?:\ error)? | \bcode | rejected
      | \berror | (?:returned|responded\ with|replied\ with|failed\ with)(?:\ an?)? | \A )
    ["']?[:=]?\ ?["'(\[]?([45]\d\d)\b
    (?![.,]\d|\ (?:tokens|char|bytes|items|results|lines|ms\b|sec))
    | \b([45]\d\d):?\ (?:{_REASONS.replace(" ", "[ ]")})"""
_CODE = r"""["'](?:code|type|status)["']: ?["'](\w+)["']|\b([A-Z]\w{1,40}(?:Error|Exception))\b"""
# All that is left of a message that names no cause, once these are taken out, is punctuation.
_GENERIC = (
    r"(?i)\[ede_diagnostic\].*|\[object Object\]|something went wrong|please try again|see \w+ for details"
    r"|\b(an?|the|api|unknown|unexpected|critical|errors?|has|occurred|turn|request|execution|during|failed"
    r"|undefined|null|codex|claude|gemini)\b"
)
_UPSTREAM_REFUSALS = (401, 402, 403, 404, 413)
MAX_WORDS = 8000  # As much of a text as a rule reads.


def stated_in(words: str) -> Evidence:
    """An error's text, with the status and the codes that it states."""
    words = ends_of(words, MAX_WORDS)
    status = next(iter(_statuses(words)), None)
    codes = tuple(in_json or class_name for in_json, class_name in re.findall(_CODE, words))
    return Evidence(words=words, status=status, codes=codes)


def past_gateway(status: int | None, words: str) -> int | None:
    """A gateway passes its upstream's refusal on as a 429 or a 5xx, and quotes the status that it got."""
    if status and (status == 429 or status >= 500):
        return next((quoted for quoted in _statuses(words) if quoted in _UPSTREAM_REFUSALS), status)
    return status


def _statuses(words: str) -> list[int]:
    return [int(after_word or before_reason) for after_word, before_reason in re.findall(_STATUS, words)]


def is_generic(words: str) -> bool:
    """Whether an error says no more than that there was one."""
    return not re.search(r"\w", re.sub(_GENERIC, "", words))


def without(noise: str, stderr: str) -> str:
    """stderr less its colours, its stack frames and the lines that start with `noise`."""
    lines = re.sub(ESCAPES, "", stderr).splitlines()
    return "\n".join(line for line in lines if line.strip() and not re.match(rf"\s+at |{noise}", line))


def last_error(start: str, stderr: str) -> str:
    """The last line of stderr that begins with `start`, with the lines that continue it."""
    text = re.sub(ESCAPES, "", stderr)
    errors = [found[0] for found in re.finditer(rf"(?m)^(?:{start}).*(?:\n(?:[ \t*]|Please ).*)*", text)]
    if not errors:
        return ""
    return re.sub(r"\n\s+at .*", "", errors[-1])
