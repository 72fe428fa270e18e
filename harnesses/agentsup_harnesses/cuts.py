"""The edges of a cut. Text is often cut long before it is redacted, and a redactor does not know part of a secret."""

import re

_REACH = 1000  # The most that is given up for a clean edge, and never more than half of the text.
_WORD_ENDS = " \t\n\"',"
_REST_OF_A_KEY = r"[A-Za-z0-9+/=\s]*+(?=-----END [A-Z0-9 ]{0,30}PRIVATE KEY)"


def before_cut(text: str) -> str:
    """Without its last word, which the cut may have split."""
    end = max(text.rfind(mark, len(text) - _reach(text)) for mark in _WORD_ENDS)
    return text if end < 0 else text[: end + 1]


def after_cut(text: str) -> str:
    """Without its first line, in which a secret may have lost its name. Of a long line, only the first word goes."""
    edge = text[: _reach(text)]
    found = re.search("\n", edge) or re.search(f"[{_WORD_ENDS}]", edge)
    if found:
        text = text[found.end() :]
    key = re.match(_REST_OF_A_KEY, text)
    return text[key.end() :] if key else text


def _reach(text: str) -> int:
    return min(_REACH, len(text) // 2)
