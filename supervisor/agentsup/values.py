"""The kinds of value that an option can have: how each is spelt in a flag or a file, and which make sense."""

import json
import math
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from agentsup_harnesses.errors import UsageError

MAX_FILE = 2**20  # Of a config file or a schema.
MAX_SECONDS = 366 * 86400
_NUMBER = r"(\d{1,15}(?:\.\d{1,15})?|\.\d{1,15})"
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
_BYTES = {"T": 2**40, "G": 2**30, "M": 2**20, "K": 2**10, "": 1}


class Kind(Struct, frozen=True):
    """`parse` raises a ValueError that says what a value must be. The Python API skips it, but not `is_sensible`."""

    parse: Callable[[object], Any]
    metavar: str = ""
    is_sensible: Callable[[Any], bool] = lambda value: True
    bounds: str = ""  # What to give in place of a value that is not sensible.
    units: Mapping[str, float] = {}  # For showing a default.
    repeatable: bool = False

    def show(self, value: Any) -> str:
        unit = next((unit for unit, size in self.units.items() if value % size == 0), None)
        return str(value) if unit is None else f"{value / self.units[unit]:g}{unit}"


def decode(data: bytes, errors: str = "strict") -> str:
    """What a person has saved. PowerShell and Notepad write UTF-16, or UTF-8 with a BOM."""
    return data.decode(json.detect_encoding(data), errors)


def read_text(path: Path, limit: int) -> str:
    """A file that a person wrote, in UTF-8 or UTF-16."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
        if len(data) > limit:
            raise UsageError(f"{path} is larger than {limit >> 20} MiB", "is it the right file?")
        return decode(data)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}", "check the path") from None
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise UsageError(f"{path}, line {line}: this is not UTF-8 text", "save the file as UTF-8") from None


def _duration(value: object) -> float:
    text = str(value).lower().replace(" ", "")
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if len(text) > 100 or not re.fullmatch(rf"(?:{_NUMBER}(?:ms|[dhms]))+", text):
        raise ValueError("a duration such as 90, 90s, 15m or 1h30m")
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(rf"{_NUMBER}(ms|[dhms])", text))


def _size(value: object) -> int:
    found = re.fullmatch(rf"{_NUMBER} ?(?:([kmgt])i?)?b?", str(value).lower())
    if not found:
        raise ValueError("a size such as 500M or 2G")
    return int(float(found[1]) * _BYTES[(found[2] or "").upper()])


def _count(value: object) -> int:
    found = re.fullmatch(r"([1-9][0-9]{0,8})(\.0)?", str(value))  # A data frame writes 3 as 3.0.
    if not found:
        raise ValueError("a whole number, 1 or more")
    return int(found[1])


def _count_or_zero(value: object) -> int:
    if str(value) in ("0", "0.0"):
        return 0
    try:
        return _count(value)
    except ValueError:
        raise ValueError("a whole number, 0 or more") from None


def _tokens(value: object) -> int:
    found = re.fullmatch(rf"{_NUMBER} ?([km]?)", re.sub(r"[,_](?=\d{3})", "", str(value).lower()))
    if not found:
        raise ValueError("a number of tokens such as 50000, 200k or 2M")
    return round(float(found[1]) * {"": 1, "k": 10**3, "m": 10**6}[found[2]])


def _dollars(value: object) -> float:
    if isinstance(value, float) and 0 < value < 10**15:
        return value
    found = re.fullmatch(rf"\$?{_NUMBER}", str(value))
    if not found:
        raise ValueError("an amount of US dollars such as 5 or 0.25")
    return float(found[1])


def _schema(value: object) -> object:
    """A file's name or, in a job file or a config file, the schema itself."""
    if isinstance(value, dict):
        return value
    if not isinstance(value, str):
        raise ValueError("the name of a file with a JSON Schema")
    if value.lstrip().startswith("{") and not os.path.exists(value):
        raise UsageError("--schema takes the name of a file", "save the schema as schema.json, and give that name")
    source = read_text(Path(os.path.expanduser(value)), MAX_FILE)
    try:
        document = json.loads(source)
    except json.JSONDecodeError as error:
        problem = f"{value}, line {error.lineno}, column {error.colno}: this is not JSON"
        hint = "JSON has double quotes round names and strings, and no comments or trailing commas"
        raise UsageError(problem, hint) from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{value} cannot be used: {error}", "is it the right file?") from None
    if not isinstance(document, dict):
        hint = 'a schema looks like {"type": "object", "properties": {"count": {"type": "integer"}}}'
        raise UsageError(f"{value} is not a JSON Schema, since it is not an object", hint)
    return document


def _price_table(value: object) -> object:
    if not isinstance(value, dict) or not all(isinstance(price, dict) for price in value.values()):
        raise ValueError('a table such as: "my-model" = { input = 1.25, output = 10 }')
    return value


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("a string")
    return value


def _texts(value: object) -> tuple[str, ...]:
    values = [value] if isinstance(value, str) else value
    if not isinstance(values, list | tuple) or not all(isinstance(item, str) for item in values):
        raise ValueError("a string or a list of strings")
    return tuple(values)


def _switch(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError("true or false")
    return value


def _is_utf8(text: str) -> bool:
    """And free of NULs, which no argument of a process can hold."""
    return not re.search("[\0\ud800-\udfff]", text)


def text(metavar: str) -> Kind:
    return Kind(_text, metavar, _is_utf8, "valid UTF-8 text")


def texts(metavar: str) -> Kind:
    """An item that is empty most likely comes from a variable that is not set."""

    def is_sensible(items: list[str]) -> bool:
        return all(item.strip() and _is_utf8(item) for item in items)

    return Kind(_texts, metavar, is_sensible, "valid UTF-8 text that is not empty, or leave it out", repeatable=True)


def one_of(*choices: str) -> Kind:
    def parse(value: object) -> object:
        if value not in choices:
            raise ValueError(f"one of {', '.join(choices)}")
        return value

    return Kind(parse, "|".join(choices), choices.__contains__, f"one of {', '.join(choices)}")


def _arguments(value: object) -> tuple[str, ...]:
    if isinstance(value, str) and len(value.split(maxsplit=1)) > 1:
        raise ValueError('a list with a string for each argument, such as ["--max-turns", "3"]')
    return _texts(value)


SWITCH = Kind(_switch)
PROMPT = Kind(_text)
PROGRAM = Kind(_texts, "PATH", lambda words: all(map(_is_utf8, words)), "valid UTF-8 text")
ARGUMENTS = replace(PROGRAM, parse=_arguments)
SCHEMA = Kind(_schema, "FILE")
PRICES = Kind(_price_table)
TIME = Kind(_duration, "TIME", lambda time: 0 <= time <= MAX_SECONDS, "0 or more, and at most a year", _SECONDS)
TIMEOUT = replace(TIME, is_sensible=lambda time: 0 < time <= MAX_SECONDS, bounds="more than 0, and at most a year")
COUNT = Kind(_count, "N", lambda number: 1 <= number < 2**63, "1 or more")
COUNT_OR_ZERO = Kind(_count_or_zero, "N", lambda number: 0 <= number < 2**63, "0 or more")
SIZE = replace(COUNT, parse=_size, metavar="SIZE", units=_BYTES)
TOKENS = replace(COUNT, parse=_tokens)
DOLLARS = Kind(_dollars, "USD", lambda amount: 0 < amount < math.inf, "more than 0, in US dollars")
