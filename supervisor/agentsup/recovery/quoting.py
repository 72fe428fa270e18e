"""Untrusted text inside a prompt: without secrets or colour, within a width, and unable to act."""

import json
import re
from collections.abc import Callable
from functools import cache

from agentsup_harnesses.wire import ESCAPES

# `@file` inlines a file, `$name` a skill, and `!{` runs a command. `<tag` could end a block, and the rest a line.
_ACTIVE = r"@|\$(?=[a-z])|!(?=\{)|<(?=[/A-Za-z])|[\x7f-\x9f\u2028\u2029]"


class Quoter:
    def __init__(self, redact: Callable[[str], str]) -> None:
        self._redact = cache(redact)

    def __call__(self, text: str, width: int) -> str:
        """As a JSON string. It is on one line, so nothing in it can pass for a slash command."""
        text = ends(self._redact(re.sub(ESCAPES, "", text)), width)
        quoted = json.dumps(text, ensure_ascii=False)
        return re.sub(_ACTIVE, lambda found: f"\\u{ord(found[0]):04x}", quoted)


def ends(text: str, width: int) -> str:
    """Its start and its end."""
    if len(text) <= width:
        return text
    half = width // 2
    return f"{text[:half]} [… cut …] {text[-half:]}"
