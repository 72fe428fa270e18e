"""How the user has set opencode up: its flags, and its config files. Ours is added through OPENCODE_CONFIG_CONTENT."""

import json
import re
from contextlib import suppress
from glob import escape
from os.path import normpath
from pathlib import PurePath

import jsonc
from msgspec import Struct

from ..errors import UsageError
from ..harness import AttemptRequest, Home
from ..keys import EVERY_PROVIDERS, PROVIDERS
from ..parsing.command_lines import Args, Grammar
from ..parsing.lines import Json, as_object

HOME = Home(".config/opencode", "XDG_CONFIG_HOME", below_variable="opencode")
DATA = Home(".local/share/opencode", "XDG_DATA_HOME", "opencode")
DATA_FOLDERS = (
    DATA,
    Home(".local/state/opencode", "XDG_STATE_HOME", "opencode"),
    Home(".cache/opencode", "XDG_CACHE_HOME", "opencode"),
)

GRAMMAR = Grammar(
    none="--continue|-c --fork --auto|--yolo|--dangerously-skip-permissions --pure --thinking --print-logs --share"
    " --interactive|-i --mini --demo --standalone --wizard --help|-h --version|-v",
    one="--model|-m --session|-s --agent --format --dir --variant --command --attach --port --password|-p"
    " --username|-u --log-level --server --completions",
    optional="--title",
    many="--file|-f",
    yargs=True,
)


def served_elsewhere(args: Args) -> str | None:
    """Why these flags put the work out of our reach, if they do."""
    for arg in args:
        is_switched_off = arg.name == "--standalone" and arg.value not in ("", "true")
        if arg.name in ("--attach", "--server", "--no-standalone") or is_switched_off:
            flag = " ".join(arg.words) if is_switched_off else arg.name
            return f"with {flag} the work is done by a server, which agentsup cannot stop"
    return None


VARIABLE = "OPENCODE_CONFIG_CONTENT"
_NAMES = ("opencode.json", "opencode.jsonc")
_MANAGED = [f"{folder}/opencode/{name}" for folder in ("/etc", "/Library/Application Support") for name in _NAMES]
_NESTED = ("*.md", "*/*.md", "*/*/*.md")
_AGENTS = {"agent": _NESTED, "agents": _NESTED, "mode": ("*.md",), "modes": ("*.md",)}
_REPOSITORY = (".git", ".git/HEAD")  # The first is a file in a worktree.


class ConfigSource(Struct, frozen=True):
    name: str
    text: str
    agent: str = ""  # For a Markdown file: the agent that its path names.


def files(request: AttemptRequest) -> list[str]:
    markers = [escape(str(folder / marker)) for folder in _upwards(request) for marker in _REPOSITORY]
    installed = manifest(request)
    places = [pattern for _, pattern in _places(request)]
    return [*markers, *places, *_MANAGED, *([escape(installed)] if installed else [])]


def manifest(request: AttemptRequest) -> str | None:
    """Where npm has put the package.json of the program, if that is how it was installed."""
    program = PurePath(request.program or "")
    return str(program.parent.parent / "package.json") if "node_modules" in program.parts[:-2] else None


def sources(request: AttemptRequest) -> list[ConfigSource]:
    """In opencode's order, in which a later one overrides an earlier."""
    found = []
    for agents, pattern in _places(request):
        for path in map(PurePath, sorted(request.files)):
            if path.match(pattern):
                agent = str(path.relative_to(agents).with_suffix("")) if agents else ""
                found.append(ConfigSource(str(path), request.files[str(path)], agent))
    found.append(ConfigSource(VARIABLE, request.env.get(VARIABLE, "")))
    return found + [ConfigSource(path, request.files[path]) for path in _MANAGED if path in request.files]


def servers(request: AttemptRequest) -> list[str]:
    """The MCP servers that are on."""
    found: Json = {}
    for source in sources(request):
        if not source.agent:
            with suppress(ValueError):  # opencode will refuse that file itself.
                found = merged(found, section(parse(source.text), "mcp"))
    # Version 2 also has them one level down, beside a timeout for all. A server that has such a name has a type.
    grouped = {key: section(found, key) for key in ("servers", "timeout") if "type" not in section(found, key)}
    found = {name: server for name, server in found.items() if name not in grouped} | grouped.get("servers", {})
    are_on = (name for name in found if section(found, name).get("enabled") is not False)
    return [name for name in are_on if not section(found, name).get("disabled")]


def keys(request: AttemptRequest) -> set[str]:
    """Those of the providers that it is told to use. If it is told no model, it takes any for which it finds a key."""
    model = request.model or GRAMMAR.scan(request.args).value("--model")
    told = " ".join([f'"model": "{model}"' if model else "", *(source.text for source in sources(request))])
    named = [names for provider, names in PROVIDERS.items() if re.search(rf"""["\s]{provider}["/]""", told)]
    usual = {name for names in named for name in names} if '"model"' in told else EVERY_PROVIDERS
    return {
        *usual,
        *re.findall(r'(?i)(?:key|token|authorization)"\s*:\s*"[^"]*\{env:(\w+)\}', told),
        VARIABLE,
        "OPENCODE_AUTH_CONTENT",
    }


def _places(request: AttemptRequest) -> list[tuple[PurePath | None, str]]:
    """Glob patterns. One for Markdown files comes with the folder from which they are named."""
    env = request.env
    home = PurePath(request.cwd, env.get("HOME", ""))
    own = HOME.path(env, request.cwd)
    project = _project(request)
    paths = [own / name for name in ("config.json", *_NAMES)]
    if env.get("OPENCODE_CONFIG"):
        paths.append(PurePath(request.cwd, env["OPENCODE_CONFIG"]))
    paths += [folder / name for folder in reversed(project) for name in _NAMES]
    places: list[tuple[PurePath | None, str]] = [(None, escape(str(path))) for path in paths]

    folders = [folder / ".opencode" for folder in (*project, home)]
    if env.get("OPENCODE_CONFIG_DIR"):
        folders.append(PurePath(request.cwd, env["OPENCODE_CONFIG_DIR"]))
    for folder in dict.fromkeys([own, *folders]):
        if folder in folders:
            places += [(None, escape(str(folder / name))) for name in _NAMES]
        for name, patterns in _AGENTS.items():
            places += [(folder / name, f"{escape(str(folder / name))}/{pattern}") for pattern in patterns]
    return places


def _project(request: AttemptRequest) -> list[PurePath]:
    """The folders up to the repository's root. Until the files have been read, that is not known."""
    if request.env.get("OPENCODE_DISABLE_PROJECT_CONFIG", "").lower() in ("1", "true"):
        return []
    folders = []
    for folder in _upwards(request):
        folders.append(folder)
        if any(str(folder / marker) in request.files for marker in _REPOSITORY):
            break
    return folders


def _upwards(request: AttemptRequest) -> list[PurePath]:
    start = PurePath(request.cwd, request.real_cwd, GRAMMAR.scan(request.args).value("--dir") or "")
    start = PurePath(normpath(start))
    return [start, *start.parents]


def environment(request: AttemptRequest, ours: Json) -> dict[str, str]:
    return {VARIABLE: json.dumps(merged(inline(request), ours), ensure_ascii=False)} if ours else {}


def section(config: Json, *path: str) -> Json:
    """Empty if it is missing, or is no object."""
    for key in path:
        config = as_object(config.get(key))
    return config


def merged(earlier: Json, later: Json) -> Json:
    result = dict(earlier)
    for key, value in later.items():
        both_nest = isinstance(value, dict) and isinstance(earlier.get(key), dict)
        result[key] = merged(earlier[key], value) if both_nest else value
    return result


def inline(request: AttemptRequest) -> Json:
    try:
        return parse(request.env.get(VARIABLE, ""))
    except ValueError as error:
        raise UsageError(f"cannot add to {VARIABLE}: {error}", "make it a JSON object, or unset it") from None


def parse(text: str) -> Json:
    """JSON that may have comments and trailing commas."""
    try:
        config = jsonc.loads(text.removeprefix("\ufeff").strip() or "{}")
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not isinstance(config, dict):
        raise ValueError("it is not an object")
    if isinstance(config.get("permission"), str):  # So that rules for single tools add to it.
        config["permission"] = {"*": config["permission"]}
    return config
