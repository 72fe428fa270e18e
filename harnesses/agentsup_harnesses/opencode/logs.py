"""opencode's stderr. Its log lines there are the only sign of a retry, and often the only word on a failure's cause."""

import json
import re
from collections.abc import Iterator
from datetime import datetime

from msgspec import Struct

from ..evidence import without

_FIELD = r'([\w.]+)=("(?:[^"\\]|\\.)*+"|\S*)'
_LOG_LINE = r"timestamp=\S+ level="
# It quotes a configuration that it cannot parse, with any key in it, and a command that it rejects.
_QUOTED = (
    r"(?s)--- JSONC Input ---.*?(?:--- End ---|\Z)"
    r"|permission requested: .*?(?:; auto-rejecting|\Z)"
)


class Retry(Struct, frozen=True):
    """A request that has failed, and that opencode has not given up on. It does not say how long it will wait."""

    at: float  # In milliseconds, as in the events.
    session_id: str
    words: str


def latest_retry(stderr: str) -> Retry | None:
    latest = None
    for fields in _errors(stderr):
        if fields.get("message") == "process":  # It has given up.
            latest = None
        elif fields.get("message") == "stream error" and fields.get("small") != "true":  # Not the title's request.
            words = " ".join(value for name, value in fields.items() if name.startswith("error."))
            latest = Retry(_milliseconds(fields["timestamp"]), fields.get("session.id", ""), words)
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
