"""Every option of a run, declared once: what to do (`Job`), and how hard to try (`Policy`).

An option is a field of `Job` or `Policy`, annotated with an `Option`. The field gives its name and its default. The
`Option` gives its help and its `Kind`, which knows how a value is spelt and which values make sense. The flag, the flag
that switches it off, the config key, the batch key and the bounds all follow from that, so a new option is one
declaration and the code that uses it.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import not_
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args, get_type_hints

import msgspec
from msgspec import Struct
from msgspec.structs import fields, replace

from agentsup_harnesses.errors import UsageError, unknown
from agentsup_harnesses.harness import Access

from .values import (
    ARGUMENTS,
    COUNT,
    COUNT_OR_ZERO,
    DOLLARS,
    PRICES,
    PROGRAM,
    PROMPT,
    SCHEMA,
    SIZE,
    SWITCH,
    TIME,
    TIMEOUT,
    TOKENS,
    Kind,
    one_of,
    text,
    texts,
)

if TYPE_CHECKING:
    StrPath = str | os.PathLike[str]
else:
    StrPath = str  # Paths are made strings by `checked`, before they are stored.

MAX_PROMPT = 8 * 2**20

AfterEffects = Literal["handoff", "stop"]
PriceTable = Mapping[str, Mapping[str, float]]  # By model: US dollars for a million tokens of each kind.


Settings = dict[str, Any]  # Values by the names of their options.


Section = Literal["job", "checks", "recovery", "limits"]


class Option(Struct, frozen=True, eq=False):
    kind: Kind
    help: str = ""  # For a switch that is on by default, what its `--no-` flag does.
    section: Section | None = None  # Where `--help` has its flag. With none, it has no flag.
    is_common: bool = False  # `--help` shows it first.
    in_config: bool = True
    in_batch: bool = True
    is_fixed: bool = False  # `resume` cannot change it.
    adds_up: bool = False  # What `resume` is given comes on top of what the run has.
    is_check: bool = False  # In a batch, a line's come on top of the flag's.
    width: Callable[[Any], float] | None = None  # In a batch, a line's value may not be wider than the flag's.
    of_the_harness: bool = False  # It means nothing to another.
    default: Any = None  # It is taken from the field.


def _declared_in(*structs: type[Struct]) -> dict[str, Option]:
    options = {}
    for struct in structs:
        hints = get_type_hints(struct, include_extras=True)
        for field in fields(struct):
            default = field.default_factory() if callable(field.default_factory) else field.default
            for option in getattr(hints[field.name], "__metadata__", ()):
                options[field.name] = replace(option, default=default)
    return options


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def check_bounds(settings: Settings, options: Mapping[str, Option]) -> None:
    for name, value in settings.items():
        if name in options and value is not None and not options[name].kind.is_sensible(value):
            raise UsageError(f"{name} is {value!a:.60}", f"give {options[name].kind.bounds}")


def convert(raw: Mapping[str, object], where: str, options: Mapping[str, Option]) -> Settings:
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
                settings[name] = option.kind.parse(value)
        except UsageError as error:
            raise UsageError(f"{where}: {key}: {error}", error.hint) from None
        except ValueError as error:
            raise UsageError(f"{where}: {key} is {value!r:.60}", f"it must be {error}") from None
    return settings


_job = partial(Option, section="job")
_checks = partial(Option, section="checks")
_recovery = partial(Option, section="recovery")
_limits = partial(Option, section="limits")


class NamedTarget(Struct, frozen=True, forbid_unknown_fields=True):
    """A harness with a model, a program, native arguments and an account of its own.

    `env` comes on top of the job's. In a value, `$NAME` stands for a variable of that, and an empty value unsets. It is
    never stored: None stands in its place.
    """

    harness: str
    model: str | None = None
    executable: StrPath | Sequence[str] | None = None
    args: Sequence[str] = ()
    env: Mapping[str, str] | None = {}


def _named_targets(value: object) -> object:
    try:
        return msgspec.convert(value, dict[str, NamedTarget])
    except msgspec.ValidationError as error:
        raise UsageError(
            str(error), "a [targets.NAME] has harness, and may have model, executable, args and env"
        ) from None


class _Task(Struct, frozen=True):
    harness: Annotated[str, Option(text("HARNESS"))]
    prompt: Annotated[str, Option(PROMPT, in_config=False)]


class Job(_Task, frozen=True, kw_only=True):
    """A task for an agent: a `harness` and a `prompt`, and then keywords.

    `executable` is a path, or a command such as `["npx", "@openai/codex"]`. `args` are the CLI's own.
    A name in `targets` can stand for a harness. `env` replaces the environment, and is never stored.
    `schema` is a JSON Schema, or a type that msgspec can describe.
    """

    model: Annotated[str | None, _job(text("MODEL"), "the model, in place of the CLI's own", of_the_harness=True)] = (
        None
    )
    cwd: Annotated[StrPath | None, _job(text("DIR"), "the directory to work in", in_config=False, is_fixed=True)] = None
    executable: Annotated[
        StrPath | Sequence[str] | None, _job(PROGRAM, "the CLI, if not the one on PATH", of_the_harness=True)
    ] = None
    resume: Annotated[
        str | None, _job(text("SESSION"), "go on in this session of the CLI's", in_config=False, is_fixed=True)
    ] = None
    access: Annotated[
        Access | None,
        _job(
            one_of(*get_args(Access)),
            "what the agent may do (default: the CLI's own)",
            width=get_args(Access).index,
            is_common=True,
        ),
    ] = None
    trust: Annotated[bool, _job(SWITCH, "pass the CLI's folder-trust gate")] = False
    allow: Annotated[Sequence[str], _job(texts("PREFIX"), "with --access edit, also run commands that start so")] = ()
    schema: Annotated[Any, _job(SCHEMA, "a JSON Schema that the answer must fit", is_fixed=True)] = None
    closing_line: Annotated[bool, _job(SWITCH, "do not ask the agent to say whether it is done")] = True
    changes: Annotated[bool, _job(SWITCH, "do not record what the run changes", is_fixed=True)] = True
    worktree: Annotated[
        bool, _job(SWITCH, "work in a new git worktree, on a branch of its own", is_fixed=True, is_common=True)
    ] = False
    base: Annotated[
        str | None, _job(text("REF"), "the commit at which the worktree starts, if not HEAD", is_fixed=True)
    ] = None
    setup: Annotated[
        str | None, _job(text("CMD"), "a shell command that prepares the worktree", is_fixed=True, is_common=True)
    ] = None
    verify: Annotated[
        Sequence[str],
        _checks(texts("CMD"), "a shell command that must pass on the work", is_check=True, is_common=True),
    ] = ()
    protect: Annotated[
        Sequence[str], _checks(texts("PATHSPEC"), "paths that must not change", is_fixed=True, is_check=True)
    ] = ()
    unprotect: Annotated[
        Sequence[str], _checks(texts("PATHSPEC"), "tests and their settings that may change", adds_up=True)
    ] = ()
    sandbox: Annotated[bool, _checks(SWITCH, "do not confine the checks, or a CLI that has no sandbox", width=not_)] = (
        True
    )
    writable: Annotated[
        Sequence[str], _checks(texts("PATH"), "one more path that is open in the sandbox", adds_up=True)
    ] = ()
    pass_env: Annotated[
        Sequence[str], _checks(texts("NAME"), "a key or a token that is not to be withheld", adds_up=True)
    ] = ()
    fallback: Annotated[
        Sequence[str], _recovery(texts("HARNESS[:MODEL]"), "where to go on if this one cannot", is_common=True)
    ] = ()
    targets: Annotated[Mapping[str, NamedTarget], Option(Kind(_named_targets), in_batch=False)] = {}
    args: Annotated[Sequence[str], Option(ARGUMENTS, in_config=False)] = ()
    env: Mapping[str, str] | None = None


class Policy(Struct, frozen=True, kw_only=True):
    """The bounds of recovery. Times are in seconds, and `max_output` is in bytes for each attempt."""

    verify_rounds: Annotated[int, _checks(COUNT_OR_ZERO, "repairs for each harness and model")] = 3
    verify_timeout: Annotated[float, _checks(TIMEOUT, "for each --verify command, and for --schema")] = 900.0

    max_attempts: Annotated[int, _recovery(COUNT, "attempts for each harness and model", width=float)] = 8
    backoff: Annotated[float, _recovery(TIME, "the first delay; it doubles up to 5m")] = 5.0
    wait_for_reset: Annotated[float, _recovery(TIME, "wait for a usage limit that resets within this time")] = 0.0
    after_effects: Annotated[
        AfterEffects, _recovery(one_of(*get_args(AfterEffects)), "with stop, never start afresh after side effects")
    ] = "handoff"
    rollback: Annotated[str | None, _recovery(text("CMD"), "a shell command to run before starting afresh")] = None
    keep_mcp: Annotated[bool, _recovery(SWITCH, "leave MCP servers on in a safer invocation")] = False
    ignore_cooldown: Annotated[bool, _recovery(SWITCH, "launch even if the target is cooling down")] = False
    disable_rule: Annotated[Sequence[str], _recovery(texts("ID"), "skip a rule of `agentsup rules`")] = ()
    retry_unknown: Annotated[
        bool, _recovery(SWITCH, "fall back after an unknown failure, even if the task may be its cause")
    ] = False

    deadline: Annotated[
        float | None, _limits(TIMEOUT, "until the run ends, from its start or its resume", width=float)
    ] = None
    startup_timeout: Annotated[float, _limits(TIMEOUT, "until the first event")] = 180.0
    idle_timeout: Annotated[float, _limits(TIMEOUT, "without progress")] = 900.0
    tool_timeout: Annotated[float, _limits(TIMEOUT, "without progress while a tool runs")] = 3600.0
    linger: Annotated[float, _limits(TIME, "for the CLI to exit after its turn")] = 10.0
    grace: Annotated[float, _limits(TIME, "from SIGTERM to SIGKILL")] = 3.0
    max_output: Annotated[int, _limits(SIZE, "of stdout and stderr in one attempt or command")] = 2 * 2**30
    max_repeats: Annotated[int, _limits(COUNT_OR_ZERO, "failing calls in a row that count as a loop; 0 is off")] = 15
    settle: Annotated[float, _limits(TIME, "for a running call to end after a crash or at a cap")] = 30.0
    max_cost: Annotated[
        float | None, _limits(DOLLARS, "the cap on estimated cost, over all attempts", width=float, is_common=True)
    ] = None
    max_tokens: Annotated[
        int | None, _limits(TOKENS, "over all attempts, without cached input, such as 200k", width=float)
    ] = None
    prices: Annotated[PriceTable, Option(PRICES, in_batch=False)] = {}


OPTIONS = _declared_in(Job, Policy) | {
    # It is kept out of the journal, which is printed, since such a command often has a secret address.
    "notify": _recovery(text("CMD"), "a shell command that gets a JSON notice on stdin when a run fails"),
}
OF_THE_HARNESS = [name for name, option in OPTIONS.items() if option.of_the_harness]


def build(settings: Settings) -> tuple[Job, Policy]:
    job = {name: settings[name] for name in Job.__struct_fields__ if name in settings}
    return Job(**job), Policy(**{name: settings[name] for name in Policy.__struct_fields__ if name in settings})


def changed(settings: Settings, given: Settings) -> Settings:
    """A run's settings, with those that are given when it is taken up again. An empty list switches one off."""
    added = [name for name in given if name in OPTIONS and OPTIONS[name].adds_up and given[name]]
    return settings | given | {name: list(dict.fromkeys([*settings[name], *given[name]])) for name in added}


def layered(*layers: Settings) -> Settings:
    """Later ones win, and tables add up. A model goes with the harness beside which it was given, if any."""
    merged: Settings = {}
    harness = next((layer["harness"] for layer in reversed(layers) if "harness" in layer), None)
    for layer in layers:
        is_for_another = layer.get("harness", harness) != harness
        tables = {name: {**merged.get(name, {}), **layer[name]} for name in ("prices", "targets") if name in layer}
        foreign = OF_THE_HARNESS if is_for_another else ()
        merged |= {name: value for name, value in layer.items() if name not in foreign} | tables
    return merged
