"""Copilot CLI's command line.

It names its session only in its last event, which a killed process never prints. So a new session gets its id from us,
and the reader takes the id from the command line, which is on record before the process starts.
"""

import re
from collections.abc import Sequence
from glob import escape
from pathlib import PurePath

import jsonc

from ..errors import UsageError
from ..harness import (
    AttemptRequest,
    Home,
    Invocation,
    allowed_prefixes,
    no_new_worktree,
    without_access_flags,
)
from ..parsing.command_lines import Args, Grammar
from ..parsing.lines import Json, as_list, as_object

HOME = Home(".copilot", "COPILOT_HOME")

GRAMMAR = Grammar(
    none="--version|-v --help|-h --fleet --trust-folder --silent|-s --disable-client-telemetry --enable-memory"
    " --continue --allow-all-tools --allow-all-paths --allow-all-urls --allow-all|--yolo --disallow-temp-dir --banner"
    " --screen-reader --plain-diff --share-gist --disable-builtin-mcps --enable-all-github-mcp-tools"
    " --allow-all-mcp-server-instructions --autopilot --plan --experimental --acp --server --remote --remote-export"
    " --assisted-approval --no-custom-instructions --no-auto-update --no-ask-user --no-color --no-experimental"
    " --no-bash-env --no-mouse --no-remote --no-remote-export",
    one="--prompt|-p --interactive|-i -C --name|-n --model --agent --session-id --output-format --mode --stream"
    " --reasoning-effort --context --auto-tier --add-dir --attachment --log-dir --log-level --extension-sdk-path"
    " --disable-mcp-server --enable-mcp-server --additional-mcp-config --mcp-github-auth --add-github-mcp-toolset"
    " --add-github-mcp-tool --plugin-dir --max-ai-credits --max-autopilot-continues --usage-output-file"
    " --environment-host --environment-compute-id --dynamic-retrieval",
    optional="--resume|-r --share --connect --worktree|-w --bash-env --mouse",
    many="--allow-tool --deny-tool --available-tools --excluded-tools --allow-url --deny-url --secret-env-vars",
)

# A rule that denies outranks every flag, variable and saved approval that allows.
_ACCESS = {
    "read": ("--deny-tool=write", "--deny-tool=shell"),
    "edit": ("--allow-tool=write",),
    "full": ("--allow-all",),
}
_GRANTS = ("--allow-all", "--allow-all-tools", "--allow-all-paths", "--assisted-approval")
_GRANTING_VARIABLES = ("COPILOT_ALLOW_ALL", "COPILOT_ASSISTED_APPROVAL")
# Its own --trust-folder cannot stand beside --session-id or --resume. These load the project's hooks and MCP servers.
_TRUST = dict.fromkeys(("GITHUB_COPILOT_PROMPT_MODE_REPO_HOOKS", "GITHUB_COPILOT_PROMPT_MODE_WORKSPACE_MCP"), "true")
_PICK_A_SESSION = ("--session-id", "--resume", "--continue")
_UUID = r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
# A rule is compared with a command's name, which for these programs includes the subcommand.
_WITH_SUBCOMMANDS = (
    *("git", "gh", "glab", "npm", "npx", "pnpm", "yarn", "cargo", "go", "pip", "poetry"),
    *("mvn", "gradle", "bundle", "composer", "swift", "dotnet"),
)


def invoke(request: AttemptRequest) -> Invocation:
    native = GRAMMAR.scan(request.args).without("--output-format")
    no_new_worktree(native)
    if native.has("--prompt", "--interactive"):
        raise UsageError("with -p or -i, Copilot CLI would not read agentsup's prompt", "give the prompt before --")
    if request.access != "full":
        native = without_access_flags(request, native, *_GRANTS)
    env = _environment(request, native)
    native = native.without("--trust-folder")
    if request.resume or not request.opening:
        native = native.without(*_PICK_A_SESSION, "--name")
    extra = []
    if request.model:
        native = native.without("--model")
        extra += ["--model", request.model]
    if request.access and not (request.access == "full" and native.has("--allow-all")):
        extra += _ACCESS[request.access]
    extra += map(_rule_for, allowed_prefixes(request))
    off = []
    if request.safer and not request.keep_mcp:
        native = native.without("--disable-builtin-mcps", "--enable-mcp-server")
        servers = _servers(request)
        extra += ["--disable-builtin-mcps", *(f"--disable-mcp-server={name}" for name in servers)]
        off = [f"MCP server {name}" for name in servers]
    args = ("--output-format", "json", *native.words(), *extra, *_session_flags(request, native))
    return Invocation(args, env=env, switched_off=tuple(off))


def _session_flags(request: AttemptRequest, native: Args) -> list[str]:
    """Only --resume reports a session that is missing. Without -C it would go back to that session's directory."""
    if request.resume:
        flags = ["--resume", request.resume, *([] if native.has("-C") else ["-C", "."])]
    elif native.has(*_PICK_A_SESSION):
        flags = []
    else:
        return ["--session-id", request.new_session] if request.new_session else []
    if request.capped and not session_in([*native.words(), *flags]):
        raise UsageError(
            "a cap on spending cannot be enforced, since Copilot CLI's session log is found by the session's id",
            "give the whole id to --resume, in place of a name, a prefix or --continue",
        )
    return flags


def session_in(args: Sequence[str]) -> str | None:
    """The id that a command line gives its session. A name or the start of an id is none."""
    scanned = GRAMMAR.scan(args)
    named = scanned.value("--resume") or scanned.value("--session-id") or ""
    return named if re.fullmatch(_UUID, named) else None


def _rule_for(prefix: str) -> str:
    """A rule that is longer than a command's name would never match, and a shorter one would allow more than asked."""
    words = prefix.split(" ")
    name = " ".join(words[: 2 if words[0] in _WITH_SUBCOMMANDS else 1])
    if name != prefix:
        raise UsageError(
            f"Copilot CLI cannot enforce --allow {prefix!r}, since its rules look no further than {name!r}",
            f'use --allow "{name}" if any arguments may follow that, or put the command in a script and allow that',
        )
    return f"--allow-tool=shell({prefix}:*)"


def _environment(request: AttemptRequest, native: Args) -> dict[str, str]:
    """COPILOT_ALLOW_ALL=true also trusts the project, whose hooks must stay when a level overrules that variable."""
    env = {}
    if request.access in ("read", "edit"):
        env = {name: "false" for name in _GRANTING_VARIABLES if name in request.env}
    is_trusted = request.trust or native.has("--trust-folder") or request.env.get("COPILOT_ALLOW_ALL") == "true"
    return env | _TRUST if is_trusted or _trusts_the_checkout(request) else env


def _trusts_the_checkout(request: AttemptRequest) -> bool:
    """A worktree lies elsewhere, but is the same project."""
    if not request.checkout_cwd:
        return False
    checkout = PurePath(request.checkout_cwd)
    folders = [folder for path in _settings(request) for folder in as_list(_read(request, path).get("trustedFolders"))]
    return any(isinstance(folder, str) and checkout.is_relative_to(folder) for folder in folders)


def _servers(request: AttemptRequest) -> list[str]:
    """A project's file may have them at its top level."""
    configs = [_read(request, path) for path in _server_files(request)]
    return list(dict.fromkeys(name for config in configs for name in as_object(config.get("mcpServers", config))))


def _read(request: AttemptRequest, path: str) -> Json:
    try:
        return as_object(jsonc.loads(request.files.get(path, "{}")))
    except (ValueError, RecursionError):  # Copilot CLI cannot use such a file either.
        return {}


def _settings(request: AttemptRequest) -> list[str]:
    return [str(HOME.path(request.env, request.cwd) / name) for name in ("config.json", "settings.json")]


def _server_files(request: AttemptRequest) -> list[str]:
    cwd = PurePath(request.cwd, GRAMMAR.scan(request.args).value("-C") or "")
    in_project = [folder / name for folder in (cwd, *cwd.parents) for name in (".mcp.json", ".github/mcp.json")]
    return [str(path) for path in (HOME.path(request.env, request.cwd) / "mcp-config.json", *in_project)]


def config_files(request: AttemptRequest) -> list[str]:
    paths = _settings(request) if request.checkout_cwd else []
    if request.safer:
        paths += _server_files(request)
    return [escape(path) for path in paths]


def keys(request: AttemptRequest) -> list[str]:
    """The tokens that `gh` uses too are its login only where it has no other."""
    own = ["COPILOT_GITHUB_TOKEN"]
    own += [f"COPILOT_PROVIDER_{name}" for name in ("API_KEY", "API_KEY_COMMAND", "BEARER_TOKEN", "HEADERS")]
    has_another = request.env.get("COPILOT_GITHUB_TOKEN") or request.env.get("COPILOT_PROVIDER_BASE_URL")
    return own if has_another else [*own, "GH_TOKEN", "GITHUB_TOKEN"]


def is_read_only(args: Sequence[str]) -> bool:
    denials = " ".join(GRAMMAR.scan(args).only("--deny-tool").words())
    return {"write", "shell"} <= set(re.split("[ ,=]", denials))
