"""Codex's command line. A resume forgets the model and the sandbox, so every attempt is given every flag."""

import json
import re
from collections.abc import Iterable
from glob import escape
from pathlib import PurePath
from typing import Any

from ..errors import UsageError
from ..harness import (
    AttemptRequest,
    Home,
    Invocation,
    is_configured,
    no_new_worktree,
    repeated_caps,
    without_access_flags,
)
from ..parsing.command_lines import Args, Grammar
from ..parsing.lines import Json, dump
from ..parsing.schemas import no_native_schema, parts, portable

HOME = Home(".codex", "CODEX_HOME")

GRAMMAR = Grammar(
    none="--json|--experimental-json --skip-git-repo-check --trust --ephemeral --oss --cloud --strict-config"
    " --approve-for-me --dangerously-bypass-approvals-and-sandbox|--yolo --dangerously-bypass-hook-trust"
    " --full-auto --worktree --ignore-user-config --ignore-rules --last --all --search --no-alt-screen"
    " --no-daemon --help|-h --version|-V",
    one="--config|-c --enable --disable --model|-m --profile|-p --sandbox|-s --cd|-C --add-dir --color --env"
    " --remote --remote-auth-token-env --local-provider --thread-source --cyber-access-program"
    " --output-schema --output-last-message|-o --ask-for-approval|-a",
    many="--image|-i",
    keywords="exec resume -",
)

# `codex exec` refuses these, but `codex` takes them before the subcommand.
BEFORE_EXEC = ("--search", "--ask-for-approval", "--no-daemon", "--no-alt-screen")
_SANDBOX = {"read": "read-only", "edit": "workspace-write", "full": "danger-full-access"}
_EXCLUSIONS = {"exclude_slash_tmp": ":slash_tmp", "exclude_tmpdir_env_var": ":tmpdir"}  # As a profile names them.
_PROFILES = {"read": ":read-only", "edit": ":workspace"}
_SANDBOX_FLAGS = (
    "--sandbox",
    "--dangerously-bypass-approvals-and-sandbox",
    "--full-auto",
    "--approve-for-me",
)
# The workspace-write sandbox puts these into each writable root for as long as a command runs.
_PLACEHOLDERS = (".agents", ".aws", ".codex", ".git")
_SCHEMA = "schema.json"
# The hooks that can end a turn in silence, where they are defined or trusted. With the flag, a plugin's leave no trace.
_STOP_HOOKS = r"UserPromptSubmit|SessionStart|:user_prompt_submit:|:session_start:|^--dangerously-bypass-hook-trust$"
_FAST_MODE = r"""(?m)^[^#\n]*service_tier\s*=\s*["']?(fast|priority)"""


def invoke(request: AttemptRequest) -> Invocation:
    """`allow` needs nothing, since any command runs in the sandbox. Codex's allow rules would run it outside."""
    native = GRAMMAR.scan(request.args).without("--json")
    native = without_access_flags(request, native, *_SANDBOX_FLAGS)
    no_new_worktree(native)
    word = native.value("")
    if word:
        raise UsageError(f"the native argument {word!r} is not a flag", "to resume, use --resume SESSION, or -- --last")
    if request.model:
        native = native.without("--model")
    flags = list(native.without("--last", "--all", *BEFORE_EXEC).words())
    if request.model:
        flags += ["--model", request.model]
    if request.access:
        flags += _access_flags(request, native)
    if request.trust and not native.has("--skip-git-repo-check"):
        flags.append("--skip-git-repo-check")
    schema = None
    if request.schema is not None:
        no_native_schema(native, "--output-schema")
        schema = _strict_text(request.schema)
    if schema:
        flags += ["--output-schema", str(PurePath(request.folder, _SCHEMA))]

    off = []
    warnings = repeated_caps(request, _caps(request, native))
    if request.safer:
        flags += ["--disable", "fast_mode"]
        if is_configured(request, _FAST_MODE):
            off.append("fast mode")
    if probe(request):
        servers = _optional_servers(request)
        if servers is None:
            warnings.append("Could not list Codex's MCP servers, so they were left on.")
        else:
            flags = _switch_off(servers, flags)
            off += [f"MCP server {name}" for name in servers]

    session: tuple[str, ...] = ()
    if request.resume:
        session = ("resume", request.resume)
    elif request.opening and native.has("--last"):
        session = ("resume", *native.only("--last", "--all").words())
    project = PurePath(request.cwd, native.value("--cd") or "")
    roots = [project, *(project / extra for extra in native.values("--add-dir"))]
    return Invocation(
        # Most flags are refused after `resume`. `--json` comes last, where it ends any list of images.
        (*native.only(*BEFORE_EXEC).words(), "exec", *flags, "--json", *session, "-"),
        switched_off=tuple(off),
        warnings=tuple(warnings),
        placeholders=tuple(str(root / name) for root in roots for name in _PLACEHOLDERS),
        stop_hooks=is_configured(request, _STOP_HOOKS),
        takes_schema=bool(schema),
        files={_SCHEMA: schema} if schema else {},
    )


def _access_flags(request: AttemptRequest, native: Args) -> list[str]:
    """Codex runs a command outside its sandbox if a saved rule allows it, or if a model that reviews it agrees.

    `--ignore-rules` would drop the rules that forbid, too. Beside those, a profile that denies reading some path does
    it: Codex then leaves the sandbox for nothing, since that would lift the denial.
    """
    assert request.access
    flags = ["--sandbox", _SANDBOX[request.access]]
    if request.access == "full":
        return flags
    if is_configured(request, "approvals_reviewer"):
        flags += ["-c", 'approvals_reviewer="user"']
    rules = "\n".join(text for path, text in request.files.items() if path.endswith(".rules"))
    if not _may_allow(rules) or native.has("--ignore-rules"):
        return flags
    if not re.search(r"""["'](?:forbidden|prompt|deny)["']""", rules):
        return [*flags, "--ignore-rules"]
    layers = "\n".join([*request.files.values(), *native.values("--config")])
    closed = [path for setting, path in _EXCLUSIONS.items() if re.search(rf"(?m)^[^#\n]*{setting}\s*=\s*true", layers)]
    paths = ",".join(['"/agentsup-no-such-path"="deny"', *(f'"{path}"="read"' for path in closed)])
    profile = f'{{extends="{_PROFILES[request.access]}",filesystem={{{paths}}}}}'
    return [*flags[2:], "-c", 'default_permissions="agentsup"', "-c", f"permissions.agentsup={profile}"]


def _may_allow(rules: str) -> bool:
    """A rule with no decision allows. Rules are a program, so anything but a plain list of them may allow too."""
    restricting = re.findall(r"""decision\s*=\s*["'](?:forbidden|prompt|deny)["']""", re.sub("#.*", "", rules))
    return len(restricting) != rules.count("_rule") or bool(re.search(r"\b(def|for|lambda)\b|_rule(?!\()", rules))


def keys(request: AttemptRequest) -> list[str]:
    layers = "\n".join([*request.files.values(), *request.args])
    named = re.findall(r"""env_key\s*=\s*["']?(\w+)""", layers)
    return ["OPENAI_API_KEY", "CODEX_API_KEY", "CODEX_ACCESS_TOKEN", *named]


def _caps(request: AttemptRequest, native: Args) -> list[str]:
    layers = [*native.values("--config"), *request.files.values()]
    is_capped = any(re.search(r"(?m)^[^#\n]*rollout_budget", layer) for layer in layers)
    return ["Codex's rollout_budget"] if is_capped else []


def probe(request: AttemptRequest) -> tuple[str, ...] | None:
    """Lists the MCP servers without starting them. Switching off one that is not configured is fatal."""
    if not request.safer or request.keep_mcp:
        return None
    native = GRAMMAR.scan(request.args)
    if native.has("--ignore-user-config"):  # `mcp list` has no such flag, and would name too many.
        return None
    config = native.only("--config", "--enable", "--disable", "--profile", "--cd")
    return (*config.words(), "mcp", "list", "--json")


def config_files(request: AttemptRequest) -> list[str]:
    """Only the configuration tells of hooks, of rules, of required servers, and of a cap that a recovery repeats."""
    native = GRAMMAR.scan(request.args)
    home = HOME.path(request.env, request.cwd)
    project = PurePath(request.cwd, native.value("--cd") or "")
    layers = [home, *(folder / ".codex" for folder in (project, *project.parents))]
    paths = [layer / name for layer in layers for name in ("config.toml", "hooks.json")]
    paths += [home / f"{name}.config.toml" for name in native.values("--profile")]
    rules = [f"{escape(str(layer))}/rules/*.rules" for layer in (*layers, "/etc/codex")]
    return [*(escape(str(path)) for path in paths), *rules, "/etc/codex/*.toml", "/etc/codex/hooks.json"]


def _optional_servers(request: AttemptRequest) -> list[str] | None:
    listing = request.answers.get(probe(request) or ())
    try:
        names = [str(entry["name"]) for entry in json.loads(listing or "") if entry.get("enabled", True)]
    except (ValueError, TypeError, KeyError, AttributeError):
        return None
    required = _required([*request.files.values(), *GRAMMAR.scan(request.args).values("--config")])
    return [name for name in names if name not in required]


def _required(layers: Iterable[str]) -> set[str]:
    import tomllib

    names: set[str] = set()
    for layer in layers:
        try:
            servers = tomllib.loads(layer).get("mcp_servers", {})
            names.update(name for name, server in servers.items() if server.get("required"))
        except (ValueError, AttributeError):  # A `-c` value need not be TOML.
            continue
    return names


def _switch_off(servers: list[str], flags: list[str]) -> list[str]:
    # A key path cannot spell a name with a dot. A table can, but replaces earlier `-c`s, so it goes first.
    odd = [name for name in servers if not re.fullmatch(r"[\w-]+", name, re.ASCII)]
    table = ",".join(f"{json.dumps(name)}={{enabled=false}}" for name in odd)
    paths = [word for name in servers if name not in odd for word in ("-c", f"mcp_servers.{name}.enabled=false")]
    if odd:
        flags = ["-c", f"mcp_servers={{{table}}}", *flags]
    return [*flags, *paths]


_STRICT_KEYWORDS = {
    *("type", "properties", "required", "additionalProperties", "items", "enum", "anyOf", "$defs", "$ref"),
    *("title", "description", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minItems", "maxItems"),
}
_MAX_DEPTH = 10
_MAX_CHOICES = 1000
_MAX_SIZE = 15_000  # Within each of the API's limits on the length of names and choices.


def _strict_text(schema: Json) -> str | None:
    """The text for `--output-schema`, or None. Codex sends it on as `strict`, of which the API takes only a subset."""
    bare = portable(schema)
    if bare is None or not all(depth <= _MAX_DEPTH and _is_strict(part) for part, depth in parts(bare)):
        return None
    choices = sum(len(part.get("enum", ())) for part, _ in parts(bare))
    text = dump(bare)
    return text if choices <= _MAX_CHOICES and len(text) <= _MAX_SIZE else None


def _is_strict(part: Any) -> bool:
    if not isinstance(part, dict) or not part.keys() <= _STRICT_KEYWORDS:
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
