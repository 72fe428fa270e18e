"""`--schema`: whether it is one, and whether an answer fits it. `jsonschema` is slow to import, so that waits."""

import json
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib import import_module
from itertools import islice
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import msgspec

from agentsup_harnesses.errors import UsageError

if TYPE_CHECKING:
    from jsonschema import ValidationError
    from jsonschema.protocols import Validator
    from regress import Regex

MAX_SCHEMA = 2**20
_MAX_PROBLEMS = 10
_MAX_MESSAGE = 300
_MAX_REDACTED = 2**16  # Of a message, which quotes a value of any size.
MISFIT = 3  # The validator's exit status.
_START_VALIDATOR = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import validator_main; validator_main()"
_FENCE = r"(?ms)^ {0,3}(`{3,}|~{3,})[\w ]*\r?\n(.*?)\r?\n {0,3}\1[ \t]*\r?$"


class _Misfit(Exception):
    """What is wrong with an answer, in words for the agent."""


def described(schema: Any) -> dict[str, Any]:
    """A valid JSON Schema, from one or from a type."""
    from jsonschema import FormatChecker, SchemaError

    try:
        document = schema if isinstance(schema, dict) else _of_type(schema)
        text = json.dumps(document, allow_nan=False, ensure_ascii=False)
        if len(text.encode()) > MAX_SCHEMA:
            raise ValueError(f"it is larger than {MAX_SCHEMA >> 20} MiB")
        plain: dict[str, Any] = json.loads(text)
        validator = _validator(plain)
        patterns = FormatChecker(formats=())
        patterns.checks("regex", ValueError)(lambda value: not isinstance(value, str) or bool(_compiled(value)))
        validator.check_schema(plain, format_checker=patterns)  # type: ignore[call-arg]
        _check_references(plain)
    except SchemaError as error:
        problem = f"the schema is not valid at {error.json_path}: {error.message[:_MAX_MESSAGE]}"
        hint = "mend that keyword; a schema is draft 2020-12 unless its $schema names another"
        raise UsageError(problem, hint) from None
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"the schema cannot be used: {error}", "give a JSON Schema that stands alone") from None
    return plain


def validator_command(cwd: str) -> list[str]:
    """A process can be stopped in the middle of a `pattern`, where a thread would hold up all the others.

    It imports from where we do, but not from the job's directory, which the agent has written to, unless
    agentsup itself is installed there.
    """
    own = Path(__file__).resolve().parents[2]
    folders = [Path(folder).resolve() for folder in sys.path]
    trusted = [str(folder) for folder in folders if folder == own or folder != Path(cwd).resolve()]
    return [sys.executable, "-I", "-c", _START_VALIDATOR, *trusted]


def validator_main() -> None:
    """Reads `[answer, schema]`. If the answer does not fit, it prints why, and exits with `MISFIT`."""
    text, schema = json.load(sys.stdin.buffer)
    _read_patterns_as_javascript()
    try:
        _validate(text, schema)
    except _Misfit as misfit:
        sys.stdout.buffer.write(str(misfit).encode())
        sys.exit(MISFIT)


def _read_patterns_as_javascript() -> None:
    """`jsonschema` uses `re.search` in four keywords, with no hook. The process is ours, so it gets another `re`."""
    import_module("jsonschema")
    ours = SimpleNamespace(search=lambda pattern, text: _compiled(pattern).find(text))
    for name, module in sys.modules.items():
        if name.startswith("jsonschema._") and vars(module).get("re") is re:
            vars(module)["re"] = ours


@cache
def _compiled(pattern: str) -> "Regex":
    """As ECMA-262 reads it. Its older mode takes needless escapes such as `\\_`, but would take `\\Z` for a Z."""
    from regress import Regex, RegressError

    for flags in ("u",) if re.search(r"\\[AZz]", pattern) else ("u", ""):
        with suppress(RegressError):
            return Regex(pattern, flags)
    raise ValueError("it is no pattern of JavaScript's")


def _without_pythons_pattern(part: dict[str, Any]) -> dict[str, Any]:
    """A type's pattern is Python's. If JSON Schema cannot read it, the conversion to that type still checks it."""
    try:
        if isinstance(part.get("pattern"), str):
            _compiled(part["pattern"])
    except ValueError:
        del part["pattern"]
    return part


def without_fence(answer: str) -> str:
    fenced = (
        [found[2] for found in re.finditer(_FENCE, answer)] if answer.count("```") + answer.count("~~~") < 100 else []
    )
    return fenced[0] if len(fenced) == 1 else answer.strip("\ufeff")


def _validate(text: str, schema: dict[str, Any]) -> None:
    try:
        value = msgspec.json.decode(text)
    except (ValueError, RecursionError) as error:
        raise _Misfit(f"It is not JSON: {error}") from None
    try:
        errors = list(islice(_validator(schema).iter_errors(value), _MAX_PROBLEMS))
    except RecursionError:
        raise _Misfit("It is nested too deeply to be checked.") from None
    if errors:
        raise _Misfit("\n".join(f"At {error.json_path}: {_end_of(error.message)}" for error in errors))


def _end_of(message: str) -> str:
    from ...store.redact import Redactor

    return Redactor().secrets(message[-_MAX_REDACTED:])[-_MAX_MESSAGE:]


def _of_type(kind: Any) -> dict[str, Any]:
    """With the type itself at the root, where the CLIs want an object and not a reference."""
    if isinstance(kind, str):
        raise TypeError("it is a string, not a dict or a type")
    schema: dict[str, Any] = json.loads(
        msgspec.json.encode(msgspec.json.schema(kind)), object_hook=_without_pythons_pattern
    )
    reference = schema.pop("$ref", None)
    if not reference:
        return schema
    definitions = schema["$defs"]
    name = reference.rpartition("/")[2]
    root: dict[str, Any] = definitions[name]
    if json.dumps(reference) not in json.dumps(definitions):
        del definitions[name]
    return {**root, "$defs": definitions} if definitions else root


def _validator(schema: dict[str, Any]) -> "Validator":
    from jsonschema import Draft202012Validator, validators
    from referencing import Registry

    if not isinstance(schema.get("$schema", ""), str):
        raise TypeError("its $schema is not a string")
    draft = validators.validator_for(schema, default=Draft202012Validator)
    ours = validators.extend(draft, {"multipleOf": _multiple_of})  # type: ignore[no-untyped-call]
    # With its `$schema`, a reference to the root would bring back the draft's own `multipleOf`.
    root = {keyword: value for keyword, value in schema.items() if keyword != "$schema"}
    validator: Validator = ours(root, registry=Registry())  # A registry of our own fetches nothing.
    return validator


def _multiple_of(validator: "Validator", step: float, value: Any, _schema: object) -> Iterator["ValidationError"]:
    """On the decimals as they were written. In binary, 19.99 is no multiple of 0.01."""
    from fractions import Fraction

    from jsonschema import ValidationError

    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError(f"{value} is not a multiple of {step}")


def _check_references(schema: dict[str, Any]) -> None:
    from referencing import Registry, Resource
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    root = Resource.from_contents(schema, default_specification=DRAFT202012)
    pending = [(root, Registry().resolver_with_root(root))]
    for resource, resolver in pending:
        reference = resource.contents.get("$ref") if isinstance(resource.contents, dict) else None
        try:
            if isinstance(reference, str):
                resolver.lookup(reference)
        except Unresolvable:
            raise ValueError(f"its $ref {reference!r} leads nowhere in it, and nothing is fetched") from None
        pending += [(part, resolver.in_subresource(part)) for part in resource.subresources()]
