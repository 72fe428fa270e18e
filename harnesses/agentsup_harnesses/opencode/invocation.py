"""opencode's command line. A resume forgets the agent and its rules, so every attempt is given them."""

import json
import re

from ..errors import Unrepeatable, UsageError
from ..harness import TASK_ALONE, TASK_AND_BRIEFING, AttemptRequest, Invocation, without_access_flags
from ..parsing.command_lines import Args
from ..parsing.lines import Json
from . import access, config
from .config import GRAMMAR

_LIMITED = ("read", "edit")


def invoke(request: AttemptRequest) -> Invocation:
    native = GRAMMAR.scan(request.args).without("--format", "--print-logs")
    native = without_access_flags(request, native, "--auto")
    if request.access in _LIMITED:  # A command can name an agent of its own.
        native = without_access_flags(request, native, "--agent", "--command")
    _check(request, native)
    if not request.opening:
        native = native.without("--continue", "--session", "--fork")
    extra = [] if native.has("--log-level") else ["--log-level", "ERROR"]
    if request.model:
        native = native.without("--model")
        extra += ["--model", request.model]
    if request.access:
        extra += ["--agent", access.AGENT] if request.access in _LIMITED else ["--auto"]
    if request.resume:
        native = native.without("--continue", "--session")
        if not request.opening:  # The session has seen what the command expands to.
            native = native.without("--command")
        extra += ["--session", request.resume]

    ours: Json = {}
    warnings = []
    if request.access in _LIMITED:
        ours = access.config_for(request)
    elif request.capped:
        ours = {"permission": {"task": "deny"}}
        warnings.append("opencode's subagents are switched off, since what they spend cannot be counted.")
    servers = config.servers(request) if request.safer and not request.keep_mcp else []
    if servers:  # Plugins stay on: they can carry hooks and the login.
        ours["mcp"] = {name: {"enabled": False} for name in servers}
    return Invocation(
        ("run", "--format", "json", "--print-logs", *native.words(), *extra),
        env={"PWD": request.cwd, **config.environment(request, ours)},  # It works in $PWD, wherever it is started.
        switched_off=tuple(f"MCP server {name}" for name in servers),
        warnings=tuple(warnings),
        first_prompt=TASK_ALONE if native.has("--command") else TASK_AND_BRIEFING,
    )


def probe(request: AttemptRequest) -> tuple[str, ...] | None:
    """Asks where a session was begun, if that was not in this run."""
    session = request.resume or GRAMMAR.scan(request.args).value("--session") or ""
    if not request.opening or not re.fullmatch(r"ses_\w+", session, re.ASCII):
        return None
    return ("db", f"select directory from session where id = '{session}'", "--format", "json")


def _check(request: AttemptRequest, native: Args) -> None:
    if native.has("--attach"):
        raise Unrepeatable("with --attach the work is done by a server, which agentsup cannot stop", "leave it out")
    word = native.value("")
    if word is not None:
        raise UsageError(f"the native argument {word!r} is not a flag", "put it into the prompt")
    # Resumed from elsewhere, it works in the session's directory, prints nothing and never exits.
    begun_in = _directory(request.probed)
    if begun_in and begun_in not in (request.cwd, request.real_cwd) and not native.has("--dir"):
        raise UsageError(f"opencode can resume this session only in {begun_in}", "pass that as --cwd")


def _directory(probed: str | None) -> str | None:
    try:
        return str(json.loads(probed or "")[0]["directory"])
    except (ValueError, LookupError, TypeError):
        return None
