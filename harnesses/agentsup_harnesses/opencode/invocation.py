"""opencode's command line. A resume forgets the agent and its rules, so every attempt is given them.

What only version 2 needs is in `invocation2`.
"""

import json
import re

from ..errors import Unrepeatable, UsageError
from ..harness import TASK_ALONE, TASK_AND_BRIEFING, AttemptRequest, Invocation, without_access_flags
from ..parsing.command_lines import Args
from ..parsing.lines import Json
from . import access, config, invocation2, version
from .access import LIMITED
from .config import GRAMMAR


def invoke(request: AttemptRequest) -> Invocation:
    native = _native(request)
    servers = config.servers(request) if request.safer and not request.keep_mcp else []
    if version.major(request) == 2:
        return invocation2.invoke(request, native, servers)
    return _for_version_1(request, native, servers)


def _native(request: AttemptRequest) -> Args:
    """The user's flags, with the model and the session that are asked for. Both versions take these alike."""
    native = GRAMMAR.scan(request.args).without("--format", "--print-logs")
    native = without_access_flags(request, native, "--auto")
    if request.access in LIMITED:  # A command can name an agent of its own.
        native = without_access_flags(request, native, "--agent", "--command")
    why = config.served_elsewhere(native)
    if why:
        raise Unrepeatable(why, "leave it out")
    word = native.value("")
    if word is not None:
        raise UsageError(f"the native argument {word!r} is not a flag", "put it into the prompt")
    if not request.opening:
        native = native.without("--continue", "--session", "--fork")
    if request.model:
        native = Args([*native.without("--model"), *GRAMMAR.scan(["--model", request.model])])
    if request.resume:
        if not request.opening:  # The session has seen what the command expands to.
            native = native.without("--command")
        native = Args([*native.without("--continue", "--session"), *GRAMMAR.scan(["--session", request.resume])])
    return native


def _for_version_1(request: AttemptRequest, native: Args, servers: list[str]) -> Invocation:
    # Resumed from elsewhere, it works in the session's directory, prints nothing and never exits.
    begun_in = _directory_of_session(request)
    if begun_in and begun_in not in (request.cwd, request.real_cwd) and not native.has("--dir"):
        raise UsageError(f"opencode can resume this session only in {begun_in}", "pass that as --cwd")
    extra = [] if native.has("--log-level") else ["--log-level", "ERROR"]
    extra += native.only("--model").words()
    if request.access:
        extra += ["--agent", access.AGENT] if request.access in LIMITED else ["--auto"]
    extra += native.only("--session").words()

    ours: Json = {}
    warnings = []
    if request.access in LIMITED:
        ours = access.config_for(request)
    elif request.capped:
        ours = {"permission": {"task": "deny"}}
        warnings.append(access.SUBAGENTS_ARE_OFF)
    if servers:  # Plugins stay on: they can carry hooks and the login.
        ours["mcp"] = {name: {"enabled": False} for name in servers}
    return Invocation(
        ("run", "--format", "json", "--print-logs", *native.without("--model", "--session").words(), *extra),
        env={"PWD": request.cwd, **config.environment(request, ours)},  # It works in $PWD, wherever it is started.
        switched_off=tuple(f"MCP server {name}" for name in servers),
        warnings=tuple(warnings),
        first_prompt=TASK_ALONE if native.has("--command") else TASK_AND_BRIEFING,
    )


def probe(request: AttemptRequest) -> tuple[str, ...] | None:
    major = version.major(request)
    if major is None:
        return version.QUESTION
    return invocation2.probe(request) if major == 2 else _about_session(request)


def probe_environment(request: AttemptRequest) -> dict[str, str]:
    return invocation2.probe_environment(request) if version.major(request) == 2 else {}


def _about_session(request: AttemptRequest) -> tuple[str, ...] | None:
    """Asks version 1 where a session was begun, if that was not in this run."""
    session = request.resume or (GRAMMAR.scan(request.args).value("--session") if request.opening else None) or ""
    if request.resumes_its_own or not re.fullmatch(r"ses_\w+", session, re.ASCII):
        return None
    return ("db", f"select directory from session where id = '{session}'", "--format", "json")


def _directory_of_session(request: AttemptRequest) -> str | None:
    try:
        return str(json.loads(request.answers.get(_about_session(request) or ()) or "")[0]["directory"])
    except (ValueError, LookupError, TypeError):
        return None
