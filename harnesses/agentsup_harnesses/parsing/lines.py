"""From bytes to lines, and from a damaged line to as much of its event as can be saved."""

import json
import re
from collections.abc import Iterable
from functools import cache
from io import BytesIO
from typing import Any

import msgspec

Json = dict[str, Any]

MAX_LINE = 32 * 2**20
ESCAPES = r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)|\x1b\(B"
_MAX_DEPTH = 64
# An escaped backslash and a whole pair are kept.
_SURROGATE = r"(?i)(?P<keep>\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f].."


class Lines:
    """Splits a stream at line feeds alone (Codex prints U+2028 raw), in bounded memory."""

    def __init__(self) -> None:
        self.skipped = 0
        self._pending: list[bytes] = []
        self._size = 0

    def feed(self, chunk: bytes) -> list[bytes]:
        """The lines that it completes, each with its line feed."""
        lines = BytesIO(chunk).readlines()  # `split` looks at each byte, and is several times slower.
        rest = lines.pop() if lines and not chunk.endswith(b"\n") else b""
        if lines:
            self._hold(lines[0])
            lines[0] = self.flush()
        if len(chunk) > MAX_LINE:
            self.skipped += sum(len(line) > MAX_LINE for line in lines)
            lines = [line for line in lines if len(line) <= MAX_LINE]
        self._hold(rest)
        return lines

    def flush(self) -> bytes:
        """The line that is still open; empty if it passed the limit."""
        if self._size > MAX_LINE:
            self.skipped += 1
        line = b"".join(self._pending)
        self._pending = []
        self._size = 0
        return line

    def _hold(self, part: bytes) -> None:
        self._size += len(part)
        self._pending.append(part)
        if self._size > MAX_LINE:
            self._pending.clear()


def decode_lines(lines: Iterable[bytes], wire: Any) -> list[Any]:
    """Each line that is not blank, as `wire`. None stands for one of which nothing can be saved."""
    decode = _decoder(wire).decode
    decoded = []
    for line in lines:
        try:
            decoded.append(decode(line))
        except (ValueError, RecursionError):
            if line.strip():
                decoded.append(salvage(line, wire))
    return decoded


@cache
def _decoder(wire: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(wire)


def dump(value: object) -> str:
    """On one line, as the CLIs print it."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def as_object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def as_text(value: object) -> str:
    return value if isinstance(value, str) else ""


def as_number(value: object) -> float:
    return value if isinstance(value, int | float) else 0


def parse(line: bytes) -> Json | None:
    """The object on a line, despite a BOM, colour codes, bad UTF-8, lone surrogates or deep nesting."""
    if b"{" not in line:
        return None
    text = re.sub(rf"\A(?:[\s\ufeff\0]|{ESCAPES})+", "", line.decode(errors="replace"))
    if not text.startswith("{"):
        return None
    if "\\ud" in text or "\\uD" in text:
        text = re.sub(_SURROGATE, lambda found: found["keep"] or "\ufffd", text)
    if text.count("[") + text.count("{") > _MAX_DEPTH:
        text = _flatten(text)
    try:
        event: Json = json.loads(
            text,
            strict=False,
            parse_constant=lambda _: None,
            parse_int=lambda digits: int(digits) if len(digits) < 20 else None,
        )
    except ValueError:
        return None
    return event


def _flatten(text: str) -> str:
    """Replaces whatever is nested too deeply for a recursive parser with null."""
    kept = []
    start = 0
    depth = 0
    for token in re.finditer(r'"(?:[^"\\]++|\\.)*+"?|[\[{]+|[\]}]+', text):
        first = text[token.start()]
        size = token.end() - token.start()
        if first in "[{":
            if depth <= _MAX_DEPTH < depth + size:
                kept += [text[start : token.start() + _MAX_DEPTH - depth], "null"]
            depth += size
        elif first in "]}":
            if depth - size <= _MAX_DEPTH < depth:
                start = token.start() + depth - _MAX_DEPTH
            depth -= size
            if depth < 0:
                return ""
    return "".join([*kept, text[start:]]) if depth == 0 else ""


def salvage(line: bytes, wire: Any) -> Any:
    """Decodes a line as `wire`, leaving out any field that has changed its type. None if nothing is left."""
    event = parse(line)
    tries = 0
    while event:
        try:
            return msgspec.convert(event, wire, strict=False)
        except msgspec.ValidationError as error:
            where = str(error).partition(" - at `$")[2]
        steps = re.findall(r"\.(\w+)|\[(\d+)\]", where.partition("[...]")[0])
        path = [name or int(index) for name, index in steps]
        tries += 1
        if tries > 8:  # A long list of wrong items is dropped whole, not one by one.
            del path[1:]
        if not path or path == ["type"]:
            break
        parent: Any = event
        for step in path[:-1]:
            parent = parent[step]
        del parent[path[-1]]
    return None
