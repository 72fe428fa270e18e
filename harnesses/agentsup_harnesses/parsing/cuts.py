"""The edges of a cut. Text is often cut long before it is redacted, and a redactor does not know part of a secret."""

import re

_REACH = 1000  # The most that is given up for a clean edge, and never more than half of the text.
_UP_TO_LAST_WORD = re.compile(r"(?s).*[ \t\n\"',]")
_FIRST_WORD = re.compile(r".*?[ \t\"',]")
_REST_OF_A_KEY = re.compile(r"[A-Za-z0-9+/=\s]*+(?=-----END [A-Z0-9 ]{0,30}PRIVATE KEY)")


def start_of(text: str, width: int) -> str:
    return text if len(text) <= width else before_cut(text[:width]) + "…"


def before_cut(text: str) -> str:
    """Without its last word, which the cut may have split."""
    kept = _UP_TO_LAST_WORD.match(text, len(text) - _reach(text))
    return text[: kept.end()] if kept else text


def after_cut(text: str) -> str:
    """Without its first line, in which a secret may have lost its name. Of a long line, only the first word goes."""
    reach = _reach(text)
    start = text.find("\n", 0, reach) + 1
    if not start:
        word = _FIRST_WORD.match(text, 0, reach)
        start = word.end() if word else 0
    key = _REST_OF_A_KEY.match(text, start)
    return text[key.end() if key else start :]


def _reach(text: str) -> int:
    return min(_REACH, len(text) // 2)
