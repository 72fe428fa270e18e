"""Takes secrets out of text that a person is about to see or share. It cannot know every kind.

A secret is known by its shape, by the name in front of it, or from this environment. JSON is redacted string by
string, so it stays JSON. The patterns are compiled on first use, and none looks at a character more than a bounded
number of times.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, lru_cache
from itertools import groupby
from pathlib import Path
from typing import Self

from agentsup_harnesses.parsing.cuts import start_of
from agentsup_harnesses.parsing.lines import ESCAPES

from . import fingerprints
from .fingerprints import Fingerprint

_MASK = "[redacted]"
_JSON_DEPTH = 4  # Of JSON inside the strings of JSON. What lies deeper is treated as plain text.

# A terminal's escapes: raw, or written out as by JSON, Python or printf. `(B` is how `tput sgr0` begins.
_ESC = r"(?:\x1b|(?<!\\)\\++(?:u001[bB]|x1b|033))"
_ESCAPES = rf"{ESCAPES}|{_ESC}(?:\[[0-?]*+[A-Za-z]|\(B)"

_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))"
_ARGUMENTS = r"(?:[ \t]++(?:\\\n[ \t]*+)?[^\s|;&]{1,300}+){0,30}?[ \t]++(?:\\\n[ \t]*+)?"
_BARE = r"""[^\s"'`\\;,]++"""
_WORD = rf"""(?!["']?\$)(?:(?<=")[^"\\\n]++|(?<=')[^'\n]++|{_BARE})"""
_QUOTE = r"""(?:\\*+["'])?+"""
_KEY_PREFIXES = (
    r"sk-|[sr]k_(?:live|test)_|whsec_|AIza|ya29\.|GOCSPX-|gh[opsur]_|github_pat_|gl(?:pat|rt|dt)-|xox[a-z]-|xapp-|"
    r"pypi-AgE|do[opr]_v1_|dckr_pat_|shp(?:at|ss)_|hv[sb]\.|lin_api_|sntry[su]_|AGE-SECRET-KEY-|eyJ"
)
# What it is: (the text in front, which stays; the secret).
_SHAPES = {
    "private key": (
        "",
        r"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
        r"(?:(?:\s|\\+[nr])*+(?:[A-Z][A-Za-z-]{1,20}: [\w ,.-]++|[A-Za-z0-9+/=]++))*+"
        r"(?:(?:\s|\\+[nr])*+-----END [A-Z0-9 ]{1,50}-----)?",
    ),
    "configuration that a CLI quotes whole": (r"--- JSONC Input ---\s*+", r"(?s:.+?)(?=\s--- End ---|\Z)"),
    "key with a prefix of its own": (_START, rf"(?:{_KEY_PREFIXES})[\w.-]{{11,}}[\w-]"),
    "key with a prefix that names have too": (_START, r"(?:sk_|key_|npm_|hf_|gsk_|xai-|pplx-|r8_)[A-Za-z0-9]{20,}+"),
    "AWS key id": (_START, r"(?:AKIA|ASIA)[A-Z0-9]{16}\b"),
    "SendGrid key": (_START, r"SG\.[\w-]{16,32}\.[\w-]{16,}+"),
    "Telegram bot token": (r"(?<!\d)", r"\d{8,10}:AA[\w-]{30,}+"),
    "chat webhook": (
        r"hooks\.slack\.com/(?:services|workflows|triggers)/|discord(?:app)?\.com/api/(?:v\d\d?/)?webhooks/|"
        r"\.office\.com/webhook(?:b2)?/|chat\.googleapis\.com/v1/spaces/|/open-apis/bot/v2/hook/",
        r"[\w/@?&=%.-]++",
    ),
    "password in a URL": (r"""://[^\s/:"'\\]{0,200}+:""", r"""(?!\$)[^\s/"\\]{1,500}(?=@)"""),
    "token as a URL's user": ("://", r"[\w-]{20,500}+(?=@)"),
    "signature in a URL": (r"[?&](?i:sig|signature|x-amz-signature|x-goog-signature)=", r"[\w%+/=-]{12,}+"),
    "authorization header": (
        rf"(?i:authorization){_QUOTE} ?[:=] ?{_QUOTE}(?i:basic|bearer|token|bot|digest|negotiate|api-?key) ++",
        _WORD,
    ),
    "cookie header": (r"(?i:cookie): ?+", r"""[\w.-]{1,100}+=[^"'\\\n]++"""),
    "bearer token": (r"\b(?i:bearer) ", r"(?![a-z]{1,15}\b)[\w.~+/=-]{6,}+"),
    "curl -u": (
        rf"""\bcurl{_ARGUMENTS}(?:-[A-Za-z]{{0,8}}[uU] ?|--(?:proxy-)?user[ =]){_QUOTE}[^\s:"']{{0,200}}+:""",
        _WORD,
    ),
    "mysql -p": (rf"\b(?:mysql|mariadb)[a-z-]{{0,10}}+{_ARGUMENTS}-p{_QUOTE}", _WORD),
    "-p of a login": (rf"\b(?:(?:docker|podman|az) login|mongo[a-z]{{0,7}}+){_ARGUMENTS}-p ?+{_QUOTE}", _WORD),
    "sshpass -p": (rf"\bsshpass -p ?+{_QUOTE}", _WORD),
    "redis-cli -a": (rf"\bredis-cli{_ARGUMENTS}-a {_QUOTE}", _WORD),
    ".netrc": (r"\blogin\s{1,9}\S{1,100}+\s{1,9}password ", _WORD),
}

# A name that ends so is about a secret, as `token_file` is, and holds none.
_ABOUT_A_SECRET = (
    *("_file", "_path", "_dir", "_id", "_ids", "_name", "_names", "_url", "_uri", "_type", "_kind", "_source"),
    *("_count", "_usage", "_limit", "_length", "_size", "_mode", "_method", "_env", "_var", "_sock", "_stdin"),
    *("_helper", "_command", "_policy", "_prompt", "_field", "_error", "_status", "_at", "_ttl", "_rate", "_budget"),
    *("_endpoint", "_provider", "_required", "_enabled"),
)
# Names are matched in snake case. The first row that fits says what the value must look like to be a secret.
_RANDOM = r"(?![0-9a-f]{40}\Z|[0-9a-f]{8}-)(?=\D*+\d)(?=[^A-Za-z]*+[A-Za-z])[\w+/=-]{20,}"
_NEVER = r"(?!)"
_NAMES = (
    (r"^(no|has|is|use|max|min|num)_|(public|primary|foreign|sort|partition|cache|idempotency)_key", _NEVER),
    (r"(^|_)(old)?pwd$", r"[^/~].*"),
    (r"pass(word|wd|phrase|code)(_|\d|$)|secret(_|\d|$)|_(pass|pw)$|^(ssh|db|pg)pass$", r".+"),
    (r"(api|access|secret|private|auth|signing|encryption|master|license|account|app|subscription)_?key", r".{4,}"),
    (r"token$|(^|_)(pass|auth|authorization|credentials?|cookie)$", r".{6,}"),
    (r"token_", r"(?![\d.]+\Z).{8,}"),
    (r"(^|_)key$", _RANDOM),
)
_KEY_VARIABLE = r"[A-Z0-9_]+_(KEY|PAT)(_[A-Z0-9]+)?"
# A reference to a secret, or a word where one could stand.
_PLACEHOLDER = (
    r"\$[{(A-Z_].*|\$[a-z_]+|\{\{.*|<.*>|\*+|(\w+ +)?\[redacted.*|"
    r"(?i:true|false|null|none|nil|yes|no|str|string|required|optional|bearer|basic)"
)
_CODE_OR_PROSE = r"[A-Za-z_][A-Za-z_.]*+[(\[].*|[(\[{|>=:].*"
# What stands in front of a value: `--flag `, or a name and a sign, as in `"name": ` and `API key provided: `.
_FLAG = r"(?P<flag>--[\w-]{1,60}+) (?!-)"
_NAME = r"""(?P<name>(?:API |api )?[\w.-]{1,80}+)(?: provided| is)?(?P<quote>\\*+["'])?+\]?"""
_SIGN = r"(?P<sign>[ \t]{0,40}+(?::=|=>|[:=])[ \t]{0,40}+)"
_NAMED = rf"(?:(?<![\w.-])|(?<=\\[nrt]))(?:{_FLAG}|{_NAME}{_SIGN})"
_VALUE = (
    r"""\\++"(?P<escaped>[^"\\\n]*+)|"(?![,:}\]\s])(?P<double>(?:[^"\\\n]|\\.)*+)|'(?!\s)(?P<single>[^'\n]*+)|"""
    r"""(?P<bare>(?:\[redacted\]|[^\s"'`\\;,&)}\]]|[;,&)}\]](?=\w)(?![\w -]{1,30}=))++)"""
)
_JSON_SCALAR = r'"(?:[^"\\]++|\\.)*+"|-?\d[\d.eE+-]*+'
_OPAQUE = r"(?<![\w-])(?=[\w-]{0,64}\d)(?=[\w-]{0,64}[A-Za-z])[\w-]{20,}"


@cache
def _shapes() -> list[re.Pattern[str]]:
    return [re.compile(f"({front})(?:{secret})") for front, secret in _SHAPES.values()]


@lru_cache(maxsize=1024)
def _secret_values(name: str) -> str:
    """The pattern of the values that are secret under this name."""
    snake = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[. -]+", "_", name).lower().strip("_")
    if snake.endswith(_ABOUT_A_SECRET):
        return _NEVER
    values = next((values for names, values in _NAMES if re.search(names, snake)), None)
    if values in (None, _RANDOM) and re.fullmatch(_KEY_VARIABLE, name):
        return r"(?![A-Z]+-\d+\Z).{6,}"
    return values or _NEVER


def _is_secret(name: str, value: str) -> bool:
    if not re.fullmatch(_secret_values(name[-80:]), value, re.DOTALL):
        return False
    return not re.fullmatch(_PLACEHOLDER, value, re.DOTALL)


def _is_prose(lead: re.Match[str], value: str) -> bool:
    """Whether an unquoted value is just the next word: `token = load()`, "the token: expired", "PASS: test_a"."""
    if re.fullmatch(_CODE_OR_PROSE, value):
        return True
    if not lead["sign"] or lead["sign"] == "=":
        return False
    if lead["name"] == "PASS":
        return True
    return _secret_values(lead["name"]) != ".+" and re.fullmatch(r"[A-Za-z][a-z]{0,14}[.:]?", value) is not None


def _without_named(text: str) -> Iterator[str]:
    """The text in pieces, with a mask for the value of each variable, flag, header or field that names a secret."""
    copied = 0
    judged = 0
    for lead in re.finditer(_NAMED, text):
        name = lead["flag"] or lead["name"]
        if lead.end() <= judged or _secret_values(name) == _NEVER:
            continue
        found = re.compile(_VALUE).match(text, lead.end())
        if not found or not found.lastgroup:
            continue
        value = found[found.lastgroup]
        bare = found.lastgroup == "bare"
        judged = found.end()
        if not _is_secret(name, value) or (bare and _is_prose(lead, value)):
            continue
        quote = lead["quote"] if bare and lead["quote"] else ""  # A number in JSON becomes a string.
        yield f"{text[copied : found.start(found.lastgroup)]}{quote}{_MASK}{quote}"
        copied = found.end()
    yield text[copied:]


def _is_json(text: str) -> bool:
    if not text.lstrip().startswith(("{", "[")):
        return False
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def secrets_in(env: Mapping[str, str]) -> list[str]:
    """The longest first."""
    values = [value for name, value in env.items() if len(value) >= 8 and _is_secret(name, value)]
    return sorted((value for value in values if value not in _MASK), key=len, reverse=True)


class Redactor:
    """Also knows the values of this environment's secret variables, and the user's home."""

    def __init__(self, env: Mapping[str, str] = os.environ) -> None:
        self._values = secrets_in(env)
        self._sought: set[Fingerprint] = set()
        self._home = str(Path.home()).rstrip("/")

    def add(self, secrets: Iterable[str]) -> Self:
        self._values = sorted({*self._values, *secrets}, key=len, reverse=True)
        return self

    def learn(self, run_folder: Path) -> Self:
        """The secrets that a run had, too."""
        known = fingerprints.of_run(run_folder)
        self._sought |= {each for each in known if not any(map(each.found_in, self._values))}
        return self

    def secrets(self, text: str) -> str:
        return self._any(text, _JSON_DEPTH)

    def __call__(self, text: str) -> str:
        text = self.secrets(text)
        if self._home:
            text = re.sub(rf"{re.escape(self._home)}(?![\w.-])", "/home/user", text)
            # Claude Code names a project's folder for its path, with dashes.
            text = re.sub(rf"(?<![\w-]){re.sub('[^A-Za-z0-9]', '-', self._home)}(?=-|(?<=\w)/)", "-home-user", text)
        text = re.sub(r"(?<=/)-(?:home|Users)-[A-Za-z0-9]+", "-home-user", text)
        return re.sub(r"/(?:home|Users)/[\w.-]+", "/home/user", text)

    def _any(self, text: str, depth: int) -> str:
        if depth == 0:
            return self._plain(text)
        if _is_json(text):
            return "".join(self._json(text, depth))
        pieces = []
        for is_json, lines in groupby(text.split("\n"), _is_json):
            block = "\n".join(lines)
            pieces.append("".join(self._json(block, depth)) if is_json else self._plain(block))
        return "\n".join(pieces)

    def _plain(self, text: str) -> str:
        """Colour can split a secret, or part it from its name. Elsewhere it stays, since a verdict may rest on it."""
        colourless = re.sub(_ESCAPES, "", text)
        clean = self._masked(colourless)
        if clean != colourless or colourless == text:
            return clean
        return self._masked(text)  # An escape can hold a secret itself, in the address of a link.

    def _masked(self, text: str) -> str:
        for sought in tuple(self._sought):
            if found := sought.found_in(text):
                self.add([found])
                self._sought.discard(sought)
        for value in self._values:
            text = text.replace(value, _MASK)
        for shape in _shapes():
            text = shape.sub(lambda found: found[1] + _MASK, text)
        return "".join(_without_named(text))

    def _json(self, text: str, depth: int) -> Iterator[str]:
        """Valid JSON in pieces. Only the strings and numbers that hold a secret are written anew."""
        copied = 0
        program = ""  # The first string of an array, which may be a command line.
        previous = ""
        for token in re.finditer(_JSON_SCALAR, text):
            between = text[copied : token.start()]
            is_string = token[0].startswith('"')
            value = json.loads(token[0]) if is_string else token[0]
            clean = self._any(value, depth - 1) if is_string else value
            if between.strip() == ":" and _is_secret(previous, clean):
                clean = _MASK
            elif between.strip() != ",":
                program = clean[-80:]
            elif previous.startswith("-") or clean.startswith("-"):
                clean = self._argument(f"{program} {previous[:80]} ", clean)
            yield between
            yield token[0] if clean == value else json.dumps(clean)
            copied = token.end()
            previous = clean
        yield text[copied:]

    def _argument(self, command: str, word: str) -> str:
        clean = self._plain(command + word)
        return clean.removeprefix(command) if clean.startswith(command) else word


def excerpt(words: str, width: int = 400) -> str:
    """The start of a CLI's complaint, on one line, without anything that looks like a key."""
    text = re.sub(_OPAQUE, _MASK, " ".join(Redactor()(words.replace(f"{Path.home()}/", "~/")).split()))
    return start_of(text, width)
