"""Gemini CLI's command line."""

import re
from glob import escape
from pathlib import PurePath

import jsonc

from ..harness import (
    TASK_ALONE,
    TASK_AND_BRIEFING,
    AttemptRequest,
    Invocation,
    is_configured,
    no_new_worktree,
    repeated_caps,
    without_access_flags,
)
from ..parsing.command_lines import Grammar
from . import policies

GRAMMAR = Grammar(
    none="--debug|-d --skip-trust --sandbox|-s --yolo|-y --acp|--experimental-acp --list-extensions|-l"
    " --list-models --list-sessions --screen-reader --raw-output --accept-raw-output-risk --help|-h"
    " --version|-v",
    one="--model|-m --prompt|-p --prompt-interactive|-i --approval-mode --session-file --session-id"
    " --delete-session --output-format|-o --policy --admin-policy --allowed-mcp-server-names --allowed-tools"
    " --extensions|-e --include-directories",
    optional="--resume|-r --worktree|-w",
    yargs=True,
)

_MODES = {"read": "default", "edit": "auto_edit", "full": "yolo"}
# Under these it refuses a prompt on stdin, which it takes for an interactive session. Ours never is one.
_NESTED = ("GEMINI_CLI_IN_SHELL", "GEMINI_CLI_NESTED_SESSION")
# The hooks whose `continue: false` ends a turn in silence; and a linked extension, whose hooks are out of our sight.
_STOP_HOOKS = rf'"(BeforeAgent|BeforeModel|AfterModel)"\s*:\s*\[\s*[^\s\]]|{policies.LINKED}'
_TURN_CAP = r'"maxSessionTurns"\s*:\s*[1-9]'
_MCP_SERVERS = r'"mcpServers"\s*:\s*\{\s*[^\s}]'


def invoke(request: AttemptRequest) -> Invocation:
    native = GRAMMAR.scan(request.args).without("--output-format")
    native = without_access_flags(request, native, "--approval-mode", "--yolo")
    no_new_worktree(native)
    if not request.opening:
        native = native.without("--resume", "--session-id", "--session-file")
    off = []
    extra = []
    if request.model:
        native = native.without("--model")
        extra += ["--model", request.model]
    if request.access:
        extra += ["--approval-mode", _MODES[request.access]]
    limits, files = policies.limits(request, native)
    extra += limits
    if (request.trust or _trusts_the_checkout(request)) and not native.has("--skip-trust"):
        extra.append("--skip-trust")
    if request.safer and not request.keep_mcp:  # Extensions stay on: they can carry hooks.
        native = native.without("--allowed-mcp-server-names")
        extra += ["--allowed-mcp-server-names", "__none__"]
        if is_configured(request, _MCP_SERVERS):
            off.append("all MCP servers")
    if request.resume:
        extra += ["--resume", request.resume]
    args = ("--output-format", "stream-json", *native.words(), *extra)
    # A fresh session has not seen what a slash command expands to. The handoff becomes part of its arguments.
    lead = f"{request.slash_command}\n\n" if request.slash_command and request.handoff and not request.resume else ""
    is_capped = _in_settings(request, _TURN_CAP)
    may_be_sandboxed = native.has("--sandbox") or "GEMINI_SANDBOX" in request.env or _in_settings(request, '"sandbox"')
    return Invocation(
        args,
        env={name: "0" for name in _NESTED if name in request.env} | policies.mounts(request, limits),
        stdin=lambda prompt: lead + prompt,
        first_prompt=TASK_ALONE if _places_its_arguments(request) else TASK_AND_BRIEFING,
        switched_off=tuple(off),
        warnings=tuple(repeated_caps(request, ["Gemini's maxSessionTurns"] if is_capped else [])),
        # On SIGTERM during a reply it rolls the whole turn back. But SIGKILL would leave a sandbox's container running.
        kill_when=() if may_be_sandboxed else ("idle", "looping", "budget", "futile"),
        stop_hooks=_in_settings(request, _STOP_HOOKS),
        files=files,
    )


def _trusts_the_checkout(request: AttemptRequest) -> bool:
    """A worktree lies elsewhere, but is the same project. Of the rules that cover a folder, the longest decides."""
    try:
        rules = jsonc.loads(request.files.get(_trust_file(request), "{}"))
        covering = [
            (len(path), level)
            for path, level in rules.items()
            if PurePath(request.checkout_cwd or "").is_relative_to(
                PurePath(path).parent if level == "TRUST_PARENT" else path
            )
        ]
    except (ValueError, AttributeError):  # Gemini will refuse that file itself.
        return False
    return bool(covering) and max(covering)[1] in ("TRUST_FOLDER", "TRUST_PARENT")


def _trust_file(request: AttemptRequest) -> str:
    usual = policies.HOME.path(request.env, request.cwd) / "trustedFolders.json"
    return request.env.get("GEMINI_CLI_TRUSTED_FOLDERS_PATH") or str(usual)


def _places_its_arguments(request: AttemptRequest) -> bool:
    """Whether the task is a slash command that may. Any other gets them after its text, where more does no harm."""
    definitions = [text for path, text in request.files.items() if "/commands/" in path]
    return bool(request.slash_command) and (not definitions or any("{{args}}" in text for text in definitions))


def _in_settings(request: AttemptRequest, pattern: str) -> bool:
    return any(re.search(pattern, text) for text in request.files.values())


def config_files(request: AttemptRequest) -> list[str]:
    patterns = [escape(_trust_file(request))] if request.checkout_cwd else []
    for folder in (policies.HOME.path(request.env, request.cwd), f"{request.cwd}/.gemini"):
        own = escape(str(folder))
        patterns.append(f"{own}/settings.json")
        patterns += [f"{own}/extensions/*/{name}" for name in ("hooks/hooks.json", ".gemini-extension-install.json")]
        if request.slash_command:
            patterns.append(f"{own}/commands{request.slash_command.split()[0].replace(':', '/')}.toml")
        if request.safer:
            patterns.append(f"{own}/extensions/*/gemini-extension.json")
        if request.allow:
            patterns.append(f"{own}/extensions/*/policies/*.toml")
    for folder in policies.SYSTEM:
        patterns += [f"{folder}/*.json", f"{folder}/policies/*.toml"]
    for name in ("GEMINI_CLI_SYSTEM_SETTINGS_PATH", "GEMINI_CLI_SYSTEM_DEFAULTS_PATH"):
        if name in request.env:
            patterns.append(escape(str(PurePath(request.cwd, request.env[name]))))
    return patterns
