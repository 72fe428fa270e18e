"""The one way in which long text is cut: to its start, or to its two ends.

Text is often cut long before it is redacted, and a redactor does not know part of a secret. So a cut never splits a
word, and what follows it begins with a whole line.
"""

import re
from collections.abc import Sequence

_REACH = 1000  # The most that is given up for a clean edge, and never more than half of the text.
_UP_TO_LAST_WORD = re.compile(r"(?s).*[ \t\n\"',]")
_FIRST_WORD = re.compile(r".*?[ \t\"',]")
_REST_OF_A_KEY = re.compile(r"[A-Za-z0-9+/=\s]*+(?=-----END [A-Z0-9 ]{0,30}PRIVATE KEY)")


def start_of(text: str, width: int) -> str:
    return text if len(text) <= width else _before_cut(text[: width - 1]) + "…"


def ends_of(text: str, width: int) -> str:
    """`width` does not count the line that marks the cut."""
    if len(text) <= width:
        return text
    half = width // 2
    return joined(text[:half], len(text) - 2 * half, text[len(text) - half :])


def joined(start: str, between: int, end: str) -> str:
    """The two ends of a text, for a caller that has not read the characters `between` them."""
    first = _before_cut(start)
    last = _after_cut(end)
    left_out = len(start) + between + len(end) - len(first) - len(last)
    return f"{first}\n[{left_out} characters left out]\n{last}"


def some_of(names: Sequence[str], most: int = 5) -> str:
    listed = ", ".join(names[:most])
    return f"{listed} and {len(names) - most} more" if len(names) > most else listed


def _before_cut(text: str) -> str:
    """Without its last word, which the cut may have split."""
    kept = _UP_TO_LAST_WORD.match(text, len(text) - _reach(text))
    return text[: kept.end()] if kept else text


def _after_cut(text: str) -> str:
    """Without its first line, in which a secret may have lost its name. Of a long line, only the first word goes."""
    reach = _reach(text)
    start = text.find("\n", 0, reach) + 1
    if not start:
        word = _FIRST_WORD.match(text, 0, reach)
        start = word.end() if word else 0
    key = _REST_OF_A_KEY.match(text, start)
    return text[key.end() if key else start :]


def _reach(text: str) -> int:
    return _REACH if len(text) >= 2 * _REACH else len(text) // 2
