"""Which schemas Codex can take. It sends one on as `strict`, and the API then refuses all but a subset."""

from typing import Any

from ..schemas import parts, portable
from ..wire import Json, dump

_KEYWORDS = {
    *("type", "properties", "required", "additionalProperties", "items", "enum", "anyOf", "$defs", "$ref"),
    *("title", "description", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minItems", "maxItems"),
}
_MAX_DEPTH = 10
_MAX_CHOICES = 1000
_MAX_SIZE = 15_000  # Within each of the API's limits on the length of names and choices.


def strict_text(schema: Json) -> str | None:
    """The text for `--output-schema`, or None if the API might refuse it."""
    bare = portable(schema)
    if bare is None or not all(depth <= _MAX_DEPTH and _is_strict(part) for part, depth in parts(bare)):
        return None
    choices = sum(len(part.get("enum", ())) for part, _ in parts(bare))
    text = dump(bare)
    return text if choices <= _MAX_CHOICES and len(text) <= _MAX_SIZE else None


def _is_strict(part: Any) -> bool:
    if not isinstance(part, dict) or not part.keys() <= _KEYWORDS:
        return False
    if "$ref" in part:
        return len(part) == 1
    if "anyOf" in part:  # Objects that start alike are refused as alternatives.
        return "type" not in part and sum(map(_may_be_an_object, part["anyOf"])) <= 1
    if _is_of_type(part, "object"):
        is_closed = "properties" in part and part.get("additionalProperties") is False
        return is_closed and set(part.get("required", ())) == set(part["properties"])
    if _is_of_type(part, "array"):
        return isinstance(part.get("items"), dict)
    return "type" in part


def _may_be_an_object(part: Any) -> bool:
    return not isinstance(part, dict) or "type" not in part or _is_of_type(part, "object")


def _is_of_type(part: Json, name: str) -> bool:
    kind = part.get("type", [])
    return name == kind if isinstance(kind, str) else name in kind
