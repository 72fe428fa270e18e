"""The JSON values of a job file: one after another, or in an array."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from agentsup_harnesses.exceptions import UsageError

MAX_PARTS = 100_000  # Strings, brackets and commas in one job. Decoded, each takes far more room than its text.
_GAP = re.compile(r"[\s,\ufeff\x1a]*")
_PART = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[\[\]{},]')
_DEPTH = {"[": 1, "{": 1, "]": -1, "}": -1}


def values(text: str, path: Path) -> Iterator[tuple[int, object]]:
    """Each with the line on which it starts."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    position = _skip_gap(text, 0)
    in_array = text.startswith("[", position)
    if in_array:
        position = _skip_gap(text, position + 1)
    line = 1
    counted = 0
    while position < len(text):
        line += text.count("\n", counted, position)
        counted = position
        if in_array and text[position] == "]":
            in_array = False
            position += 1
        else:
            value, position = _decode(text, position, f"{path}, line {line}")
            yield line, value
        position = _skip_gap(text, position)
    if in_array:
        raise UsageError(f"{path}, line {line}: the array is not closed", "was the file cut short?")


def _skip_gap(text: str, position: int) -> int:
    gap = _GAP.match(text, position)
    return gap.end() if gap else position


def _decode(text: str, start: int, where: str) -> tuple[object, int]:
    """The value, and where it ends."""
    limit = _overflow(text, start)
    try:
        return json.JSONDecoder(object_pairs_hook=_unique).raw_decode(text[:limit], start)
    except json.JSONDecodeError as error:
        if error.pos == limit:
            raise UsageError(f"{where}: this has over {MAX_PARTS:,} parts", "give one job a line") from None
        problem = f"{error.msg} (at {error.lineno}:{error.colno})"
    except (ValueError, RecursionError) as error:
        problem = str(error)
    raise UsageError(f"{where}: this is not valid JSON: {problem}", "give one object a line")


def _overflow(text: str, start: int) -> int | None:
    """Where the value has had more parts than a job may, if it does."""
    if text[start] not in "[{":
        return None
    depth = 0
    for number, part in enumerate(_PART.finditer(text, start)):
        depth += _DEPTH.get(text[part.start()], 0)
        if depth == 0:
            break
        if number == MAX_PARTS:
            return part.end()
    return None


def _unique(pairs: list[tuple[str, object]]) -> dict[str, object]:
    found: dict[str, object] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the field {key[:60]!r} is given twice")
        found[key] = value
    return found
