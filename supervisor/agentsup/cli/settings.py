"""The options of a run, and their values as flags, config files and job files spell them."""

import json
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

from agentsup_harnesses.errors import UsageError, unknown

from ..job import Job, Policy
from ..store.recordings import decode

Settings = dict[str, Any]
MAX_CONFIG = 2**20
_NUMBER = r"(\d{1,15}(?:\.\d{1,15})?|\.\d{1,15})"
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}


def duration(value: object) -> float:
    text = str(value).lower().replace(" ", "")
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if len(text) > 100 or not re.fullmatch(rf"(?:{_NUMBER}(?:ms|[dhms]))+", text):
        raise ValueError("a duration such as 90, 90s, 15m or 1h30m")
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(rf"{_NUMBER}(ms|[dhms])", text))


def size(value: object) -> int:
    found = re.fullmatch(rf"{_NUMBER} ?(?:([kmgt])i?)?b?", str(value).lower())
    if not found:
        raise ValueError("a size such as 500M or 2G")
    return int(float(found[1]) * 1024 ** " kmgt".index(found[2] or " "))


def count(value: object) -> int:
    found = re.fullmatch(r"([1-9][0-9]{0,8})(\.0)?", str(value))  # A data frame writes 3 as 3.0.
    if not found:
        raise ValueError("a whole number, 1 or more")
    return int(found[1])


def count_or_zero(value: object) -> int:
    if str(value) in ("0", "0.0"):
        return 0
    try:
        return count(value)
    except ValueError:
        raise ValueError("a whole number, 0 or more") from None


def tokens(value: object) -> int:
    found = re.fullmatch(rf"{_NUMBER} ?([km]?)", re.sub(r"[,_](?=\d{3})", "", str(value).lower()))
    if not found:
        raise ValueError("a number of tokens such as 50000, 200k or 2M")
    return round(float(found[1]) * {"": 1, "k": 10**3, "m": 10**6}[found[2]])


def dollars(value: object) -> float:
    if isinstance(value, float) and 0 < value < 10**15:
        return value
    found = re.fullmatch(rf"\$?{_NUMBER}", str(value))
    if not found:
        raise ValueError("an amount of US dollars such as 5 or 0.25")
    return float(found[1])


def schema(value: object) -> object:
    """A file's name or, in a job file or a config file, the schema itself."""
    if isinstance(value, dict):
        return value
    if not isinstance(value, str):
        raise ValueError("the name of a file with a JSON Schema")
    if value.lstrip().startswith("{") and not os.path.exists(value):
        raise UsageError("--schema takes the name of a file", "save the schema as schema.json, and give that name")
    source = read_text(Path(os.path.expanduser(value)), MAX_CONFIG)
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


def price_table(value: object) -> object:
    if not isinstance(value, dict) or not all(isinstance(price, dict) for price in value.values()):
        raise ValueError('a table such as: "my-model" = { input = 1.25, output = 10 }')
    return value


def text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("a string")
    return value


def texts(value: object) -> tuple[str, ...]:
    values = [value] if isinstance(value, str) else value
    if not isinstance(values, list | tuple) or not all(isinstance(item, str) for item in values):
        raise ValueError("a string or a list of strings")
    return tuple(values)


def switch(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError("true or false")
    return value


def one_of(*choices: str) -> Callable[[object], str]:
    def convert(value: object) -> str:
        if value not in choices:
            raise ValueError(f"one of {', '.join(choices)}")
        return str(value)

    return convert


class Option(Struct, frozen=True):
    convert: Callable[[object], object]
    metavar: str
    help: str
    repeatable: bool = False


# Each is the field of `Job` or `Policy` that has the same name; `notify` belongs to the command line.
JOB_OPTIONS = {
    "model": Option(text, "MODEL", "the model (default: the CLI's own)"),
    "cwd": Option(text, "DIR", "the directory to work in (default: this one)"),
    "executable": Option(texts, "PATH", "the CLI to run (default: the one on PATH)"),
    "resume": Option(text, "SESSION", "go on in this session of the CLI's"),
    "access": Option(
        one_of("read", "edit", "full"), "read|edit|full", "what the agent may do (default: the CLI's own)"
    ),
    "trust": Option(switch, "", "pass the CLI's folder-trust gate"),
    "allow": Option(texts, "PREFIX", "with --access edit, also run the commands that start so", repeatable=True),
    "schema": Option(schema, "FILE", "a JSON Schema that the answer must fit"),
    "changes": Option(switch, "", "record what the run changes (default: in a git repository; --no-changes)"),
    "worktree": Option(switch, "", "work in a new git worktree, on a branch of its own"),
    "setup": Option(text, "CMD", "a shell command that prepares the worktree"),
}
CHECK_OPTIONS = {
    "verify": Option(
        texts,
        "CMD",
        "a shell command that must pass on the work. It runs the agent's code outside the CLI's sandbox",
        repeatable=True,
    ),
    "protect": Option(texts, "PATHSPEC", "paths that the run must not change", repeatable=True),
    "verify_rounds": Option(count_or_zero, "N", "repairs for each harness and model (default: 3)"),
    "verify_timeout": Option(duration, "TIME", "for each --verify command, and for --schema (default: 15m)"),
}
RECOVERY_OPTIONS = {
    "fallback": Option(texts, "HARNESS[:MODEL]", "where to go on if this one cannot", repeatable=True),
    "max_attempts": Option(count, "N", "attempts for each harness and model (default: 8)"),
    "backoff": Option(duration, "TIME", "the first delay; it doubles up to 5m (default: 5s)"),
    "wait_for_reset": Option(duration, "TIME", "wait for a usage limit that resets within this time"),
    "after_effects": Option(one_of("handoff", "stop"), "handoff|stop", "stop: after side effects, only resume"),
    "rollback": Option(text, "CMD", "a shell command to run before a fresh session or a failover"),
    "keep_mcp": Option(switch, "", "leave MCP servers on in a safer invocation"),
    "ignore_cooldown": Option(switch, "", "launch even if the target is cooling down"),
    "disable_rule": Option(texts, "ID", "skip a rule of `agentsup rules`", repeatable=True),
    "retry_unknown": Option(switch, "", "after an unknown failure, resume once and then fall back"),
    "notify": Option(text, "CMD", "a shell command that gets a JSON notice on stdin when a run fails"),
}
LIMIT_OPTIONS = {
    "deadline": Option(duration, "TIME", "until the run ends, counted from its start or its resume (default: none)"),
    "startup_timeout": Option(duration, "TIME", "until the first event (default: 3m)"),
    "idle_timeout": Option(duration, "TIME", "without progress (default: 15m)"),
    "tool_timeout": Option(duration, "TIME", "without progress while a tool runs (default: 1h)"),
    "linger": Option(duration, "TIME", "for the CLI to exit after its turn (default: 10s)"),
    "grace": Option(duration, "TIME", "from SIGTERM to SIGKILL (default: 3s)"),
    "max_output": Option(size, "SIZE", "of stdout and stderr in one attempt (default: 2G)"),
    "max_repeats": Option(count_or_zero, "N", "failing calls in a row that count as a loop (default: 15; 0 is off)"),
    "settle": Option(duration, "TIME", "for a running call to end after a crash or at a cap (default: 30s)"),
    "max_cost": Option(dollars, "USD", "the cap on estimated cost, over all attempts (default: none)"),
    "max_tokens": Option(tokens, "N", "without cached input, over all attempts, such as 200k (default: none)"),
}
OPTIONS = JOB_OPTIONS | CHECK_OPTIONS | RECOVERY_OPTIONS | LIMIT_OPTIONS


def convert(raw: Mapping[str, object], where: str, options: Mapping[str, Option] = OPTIONS) -> Settings:
    """`where` leads any error, and names the file or the line. A null stands for a key that is left out."""
    settings = {}
    for key, value in raw.items():
        name = key.replace("-", "_")
        option = options.get(name)
        if not option:
            error = unknown("key", key, options)
            raise UsageError(f"{where}: {error}", error.hint)
        try:
            if value is not None:
                settings[name] = option.convert(value)
        except UsageError as error:
            raise UsageError(f"{where}: {error}", error.hint) from None
        except ValueError as error:
            raise UsageError(f"{where}: {key} is {value!r:.60}", f"it must be {error}") from None
    return settings


def build(settings: Settings) -> tuple[Job, Policy]:
    job = {name: settings[name] for name in Job.__struct_fields__ if name in settings}
    return Job(**job), Policy(**{name: settings[name] for name in Policy.__struct_fields__ if name in settings})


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


def read_config(given: str | None) -> Settings:
    """Never from the project, where an agent could write a `rollback` for us to run."""
    folder = Path(os.environ.get("XDG_CONFIG_HOME", ""))
    if not folder.is_absolute():
        folder = Path.home() / ".config"
    path = Path(given) if given else folder / "agentsup/config.toml"
    if not given and not os.path.exists(path):
        return {}
    text = read_text(path, MAX_CONFIG)
    if not text:
        return {}
    import tomllib

    try:
        raw = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}", 'a line reads like: idle-timeout = "15m"') from None
    keys = {name: option for name, option in OPTIONS.items() if name not in ("cwd", "resume")}
    return convert(raw, str(path), keys | {"prices": Option(price_table, "", "")})
