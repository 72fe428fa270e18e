"""What the harnesses share in judging whether a CLI takes a schema. In doubt it does not, and the prompt has it."""

from collections.abc import Iterator
from typing import Any

from ..errors import UsageError
from .command_lines import Args
from .lines import Json

# The keywords that mean the same in each of these drafts, and to every validator.
_DRAFTS = ("/draft-07/", "/2019-09/", "/2020-12/")
_BY_NAME = ("properties", "$defs", "definitions")
_LISTED = ("anyOf", "oneOf", "allOf")
_SINGLE = ("items", "additionalProperties")
_KEYWORDS = {
    *_BY_NAME,
    *_LISTED,
    *_SINGLE,
    *("type", "required", "enum", "const", "$ref", "title", "description", "default", "examples", "format"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "minItems", "maxItems", "uniqueItems"),
}


def no_native_schema(native: Args, flag: str) -> None:
    if native.has(flag):
        raise UsageError(f"--schema conflicts with the native flag {flag}", "give only one of the two")


def portable(schema: Json) -> Json | None:
    """The schema without the name of its draft, if it describes an object with common keywords alone."""
    if "$schema" in schema and not any(draft in schema["$schema"] for draft in _DRAFTS):
        return None
    bare = {keyword: value for keyword, value in schema.items() if keyword != "$schema"}
    if bare.get("type") != "object" or any(keyword in bare for keyword in (*_LISTED, "$ref")):
        return None
    return bare if all(_is_common(part) for part, _ in parts(bare)) else None


def parts(schema: Any, depth: int = 1) -> Iterator[tuple[Any, int]]:
    """The schema and those within it, each with how deep it lies. `additionalProperties: false` is not one."""
    yield schema, depth
    if not isinstance(schema, dict):
        return
    within = [schema[keyword] for keyword in _SINGLE if schema.get(keyword, False) is not False]
    for keyword in _BY_NAME:
        if isinstance(schema.get(keyword), dict):
            within += schema[keyword].values()
    for keyword in _LISTED:
        if isinstance(schema.get(keyword), list):
            within += schema[keyword]
    for part in within:
        yield from parts(part, depth + 1)


def _is_common(part: Any) -> bool:
    if not isinstance(part, dict):
        return isinstance(part, bool)
    choices = part.get("enum", [None])
    has_distinct_choices = 0 < len(choices) == len(set(map(repr, choices)))  # Draft 7 insists on that.
    return part.keys() <= _KEYWORDS and has_distinct_choices
