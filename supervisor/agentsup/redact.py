"""Takes secrets out of text that a person is about to see or share. It cannot know every kind."""

import os
import re
from pathlib import Path

_MASK = "[redacted]"
# No pattern takes in a quote or half of an escape, so redacted JSON is still JSON.
_VALUE = r"(?!(?:-?\d[\d.e+-]*|true|false|null)(?![\w./+=~-]))[\w./+=~!@#$%^&*-]{6,}"
_NAME = r"(?i:key|token|secret|passw(?:or)?d|credentials?|authorization|cookie)"
_PATTERNS = (
    r"()-----BEGIN [A-Z ]*PRIVATE KEY-----(?:[\w +/=\n-]|\\[nr])*",
    r"((?<![A-Za-z0-9])|\\n)(?:sk-|sk_|key_|AIza|ya29\.|gh[opsur]_|github_pat_|glpat-|xox\w-|npm_|hf_|AKIA|ASIA|eyJ)"
    r"[\w.-]{12,}",
    rf"((?i:bearer) |: Basic ){_VALUE}",
    rf"({_NAME}(?: provided| is)?\\?[\"']? ?[:=] ?\\?[\"']?|--[\w-]{{0,20}}{_NAME}(?: |\", ?\")){_VALUE}",
    r"(://)[^\s/:@\"\\]{1,200}:[^\s/@\"\\]{1,200}(?=@)",
)
_OPAQUE = r"(?<![\w-])(?=[\w-]{0,64}\d)(?=[\w-]{0,64}[A-Za-z])[\w-]{20,}"


class Redactor:
    """Also knows the values of this environment's secret variables, and the user's home."""

    def __init__(self) -> None:
        secret = [v for k, v in os.environ.items() if len(v) >= 8 and re.search(rf"{_NAME}|(?i:auth)", k)]
        self._values = sorted(secret, key=len, reverse=True)
        self._home = str(Path.home()).rstrip("/")

    def secrets(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, _MASK)
        for pattern in _PATTERNS:
            text = re.sub(pattern, rf"\1{_MASK}", text)
        return text

    def __call__(self, text: str) -> str:
        text = self.secrets(text)
        if self._home:
            text = re.sub(rf"{re.escape(self._home)}(?![\w.-])", "/home/user", text)
        return re.sub(r"/(?:home|Users)/[\w.-]+", "/home/user", text)


def excerpt(words: str, width: int = 400) -> str:
    """The start of a CLI's complaint, on one line, without anything that looks like a key."""
    text = re.sub(_OPAQUE, _MASK, " ".join(Redactor()(words.replace(f"{Path.home()}/", "~/")).split()))
    return text if len(text) <= width else text[:width] + "…"
