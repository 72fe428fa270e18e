"""Claude Code's command line, and how to tell its calls among the processes that outlive it."""

import json
import re
from collections.abc import Callable, Sequence
from functools import partial
from glob import escape
from pathlib import PurePath

from msgspec.structs import replace

from ..conversation import CannotRestore
from ..errors import UsageError
from ..events import Call
from ..harness import (
    BRIEFING_ALONE,
    TASK_AND_BRIEFING,
    AttemptRequest,
    CallProcess,
    Home,
    Invocation,
    allowed_prefixes,
    is_configured,
    no_new_worktree,
    repeated_caps,
    without_access_flags,
)
from ..parsing.command_lines import Args, Grammar
from ..parsing.lines import Json, dump
from ..parsing.schemas import no_native_schema, portable
from .skills import Skills

HOME = Home(".claude", "CLAUDE_CONFIG_DIR")
KEYS = (
    *("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_CUSTOM_HEADERS", "ANTHROPIC_FOUNDRY_API_KEY"),
    *("CLAUDE_CODE_OAUTH_TOKEN", "CLAUDE_CODE_OAUTH_REFRESH_TOKEN", "AWS_BEARER_TOKEN_BEDROCK"),
)

GRAMMAR = Grammar(
    none="--print|-p --verbose --continue|-c --fork-session --dangerously-skip-permissions --bare --brief"
    " --allow-dangerously-skip-permissions --allow-account-switch --ax-screen-reader --background|--bg"
    " --chrome --no-chrome --desktop --disable-slash-commands --exclude-dynamic-system-prompt-sections"
    " --forward-subagent-text --ide --include-hook-events --include-partial-messages --restricted --tmux"
    " --no-session-persistence --replay-user-messages --safe-mode --strict-mcp-config --help|-h --version|-v"
    " --debug-to-stderr --mcp-debug --init --init-only --maintenance",
    one="--agent --agents --append-system-prompt --append-system-prompt-file --autocompact --debug-file"
    " --effort --environment --fallback-model --input-format --json-schema --max-budget-usd --max-turns"
    " --max-thinking-tokens --model --name|-n --output-format --permission-mode --permission-prompts"
    " --permission-prompt-tool --plugin-dir --plugin-url --session-id --setting-sources --settings"
    " --system-prompt --system-prompt-file --system-prompt-snapshot --thinking --thinking-display"
    " --task-budget --resume-session-at --resume-drops-turn --rewind-files --advisor --workload --fast-mode"
    " --append-subagent-system-prompt --append-subagent-system-prompt-file --plan-mode-instructions"
    " --managed-settings --plugin-dir-no-mcp --project-config-root --correlation-id --teammate-mode",
    optional="--resume|-r --debug|-d --cloud --from-pr --prompt-suggestions --remote-control --teleport --worktree|-w",
    many="--add-dir --allowedTools|--allowed-tools --disallowedTools|--disallowed-tools --betas --file"
    " --mcp-config --tools --channels",
)

_ACCESS = {
    # No mode overrides the allow rules in a settings file, so `read` takes the other tools away.
    "read": (
        "--permission-mode",
        "dontAsk",
        "--tools=Read,Glob,Grep,WebFetch,WebSearch",
        "--allowedTools=WebFetch,WebSearch",
    ),
    "edit": ("--permission-mode", "acceptEdits"),
    "full": ("--permission-mode", "bypassPermissions"),
}
# Root is refused bypassPermissions, and gets the built-in tools by allow rules.
_FULL_AS_ROOT = (*_ACCESS["edit"], "--allowedTools=Bash,Read,Edit,Write,NotebookEdit,WebFetch,WebSearch,Skill")
_SESSION_FLAGS = ("--resume", "--continue", "--session-id", "--fork-session", "--from-pr")
# These cut a resumed session short. Repeated, they would drop the work of the attempts so far.
_REWINDING_FLAGS = ("--resume-session-at", "--resume-drops-turn", "--rewind-files")
BUDGET = "--max-budget-usd"
_LEAST_BUDGET = 0.000001  # The CLI refuses 0.
_CAPS = ("--max-turns", "--task-budget")
_FAST_MODE = r'"fastMode"\s*:\s*true'
_MCP_SERVERS = r'"(mcpServers|enabledPlugins)"\s*:\s*\{\s*"'
_MAX_SCHEMA = 100_000  # In bytes. It is one argument, which Linux limits to 128 KiB.


def invoke(request: AttemptRequest) -> Invocation:
    native = GRAMMAR.scan(request.args).without("--print", "--output-format", "--verbose")
    native = without_access_flags(request, native, "--permission-mode", "--dangerously-skip-permissions")
    if request.access == "read":
        native = without_access_flags(request, native, "--tools")
    no_new_worktree(native, reuses_a_named_one=True)
    if not request.opening:
        native = native.without(*_SESSION_FLAGS, *_REWINDING_FLAGS)
    warnings = repeated_caps(request, [cap for cap in _CAPS if native.has(cap)])
    rewinding = native.only(*_REWINDING_FLAGS)
    if rewinding and not request.resume and not native.has("--resume", "--continue", "--from-pr"):
        native = native.without(*_REWINDING_FLAGS)
        warnings.append(f"{rewinding[0].name} was left out, since no session is resumed.")
    if request.model:
        native = native.without("--model")
    flags = list(with_budget_left(native, request.spent_usd))
    if request.model:
        flags += ["--model", request.model]
    if request.access:
        flags += _FULL_AS_ROOT if request.access == "full" and request.root else _ACCESS[request.access]
    flags += [f"--allowedTools=Bash({prefix} *)" for prefix in allowed_prefixes(request)]
    schema = None
    if request.schema is not None:
        no_native_schema(native, "--json-schema")
        schema = _schema_text(request.schema)
    if schema:
        flags += ["--json-schema", schema]
    if request.resume:
        flags += ["--resume", request.resume]

    command = _command_again(request)
    settings = {path: text for path, text in request.files.items() if not path.endswith(".md")}
    request = replace(request, files=settings)
    # Without this the transcript lags stdout, and a session that is killed early cannot be resumed.
    env = {"CLAUDE_CODE_EAGER_FLUSH": "1"}
    off = []
    if request.safer:  # Not --safe-mode or --bare, which drop hooks.
        env["CLAUDE_CODE_DISABLE_FAST_MODE"] = "1"
        if is_configured(request, _FAST_MODE):
            off.append("fast mode")
    if request.safer and not request.keep_mcp:
        flags.append("--strict-mcp-config")
        if any(re.search(_MCP_SERVERS, text) for text in request.files.values()):
            off.append("MCP servers not named by --mcp-config")
    stdin: Callable[[str], str] = str
    if command:
        flags += ["--input-format", "stream-json"]
        stdin = partial(_before, command)
    args = ("-p", "--output-format", "stream-json", "--verbose", *flags)
    return Invocation(
        args,
        env,
        stdin,
        switched_off=tuple(off),
        warnings=tuple(warnings),
        takes_schema=bool(schema),
        first_prompt=BRIEFING_ALONE if request.slash_command else TASK_AND_BRIEFING,
    )


def with_budget_left(args: Args, spent_usd: float) -> tuple[str, ...]:
    """The CLI's own budget counts one process only."""
    budget = args.value(BUDGET)
    if not budget or not spent_usd:
        return args.words()
    return (*args.without(BUDGET).words(), f"{BUDGET}={max(float(budget) - spent_usd, _LEAST_BUDGET):f}")


def directory(args: Sequence[str]) -> str | None:
    name = GRAMMAR.scan(args).value("--worktree")
    return f".claude/worktrees/{name}" if name else None


def config_files(request: AttemptRequest) -> list[str]:
    skills = Skills(request.recalled)
    return _settings_files(request) + (skills.files(HOME.path(request.env, request.cwd)) if skills.called else [])


def _command_again(request: AttemptRequest) -> str | None:
    try:
        return Skills(request.recalled).command_again(request.slash_command, request.files)
    except CannotRestore as what:
        hint = "to go on without them, start a new run with --resume and the session's id"
        raise UsageError(f"Another attempt cannot be given {what}", hint) from None


def _settings_files(request: AttemptRequest) -> list[str]:
    """They tell whether a safer invocation has anything to switch off."""
    if not request.safer:
        return []
    project = PurePath(request.cwd)
    home = HOME.path(request.env, request.cwd)
    paths = [(home if request.env.get(HOME.variable) else home.parent) / ".claude.json", home / "settings.json"]
    paths += [project / ".claude/settings.json", project / ".claude/settings.local.json"]
    paths += [folder / ".mcp.json" for folder in (project, *project.parents)]
    paths += [project / value for value in GRAMMAR.scan(request.args).values("--settings")]
    return [escape(str(path)) for path in paths]


def _schema_text(schema: Json) -> str | None:
    """None if it might be refused. It becomes a tool's input, whose names the API restricts."""
    bare = portable(schema)
    if bare is None or not all(re.fullmatch(r"[\w.-]{1,64}", name, re.ASCII) for name in bare.get("properties", ())):
        return None
    text = dump(bare)
    return text if len(text.encode()) <= _MAX_SCHEMA else None


def _before(command: str, handoff: str) -> str:
    """A slash command's text, model and limits on tools last for one turn. It is expanded if it is the last block."""
    blocks = [{"type": "text", "text": text} for text in (handoff, command)]
    return json.dumps({"type": "user", "message": {"role": "user", "content": blocks}}) + "\n"


def runs(call: Call, argv: Sequence[str]) -> bool:
    """The shell's script sets it up, and ends with `&& eval 'COMMAND' < /dev/null && pwd -P >| FILE`."""
    if call.name != "Bash" or "-c" not in argv[1:-1]:
        return False
    quoted = call.detail.removesuffix("…").replace("'", "'\"'\"'")
    rest = ".*" if call.detail.endswith("…") else ""  # It was cut.
    ending = rf"&& eval '{re.escape(quoted)}{rest}'(?: < /dev/null)? && pwd -P >\| [^\n]+-cwd'?\Z"
    return re.search(ending, argv[-1], re.DOTALL) is not None


def is_output(path: str) -> bool:
    return re.search(r"/tasks/\w+\.output$", path) is not None


CALL_PROCESS = CallProcess(runs=runs, is_output=is_output)
