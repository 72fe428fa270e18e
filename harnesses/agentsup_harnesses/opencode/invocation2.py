"""The command line of version 2, in which `run` is the client of a server.

By default that is a shared service, which outlives the run and knows nothing of our environment, our sandbox or our
keeper. So every command here has `--standalone`, which makes the server a child of the client.
"""

import re
from typing import TypeVar

import msgspec
from msgspec import Struct, field

from ..errors import UsageError
from ..harness import AttemptRequest, Invocation
from ..parsing.command_lines import Args
from ..parsing.lines import Json
from . import access2, config
from .access import AGENT, LIMITED, SUBAGENTS_ARE_OFF
from .access2 import Permission

_GET = ("api", "--standalone", "GET")
_AGENTS = (*_GET, "/api/agent")
_ONLY_IN_VERSION_1 = ("--command", "--dir", "--variant", "--pure")
_NO_SUBAGENTS = {"action": "subagent", "resource": "*", "effect": "deny"}
_Data = TypeVar("_Data")


class _Agent(Struct):
    id: str
    permissions: list[Permission]


class _Location(Struct):
    directory: str = ""


class _Session(Struct):
    id: str
    agent: str | None = None
    permissions: list[Permission] | None = None  # These follow the agent's.
    location: _Location = field(default_factory=_Location)


def probe(request: AttemptRequest) -> tuple[str, ...] | None:
    """Asks for the session that is to be resumed, and then for the default agent if that is needed."""
    native = config.GRAMMAR.scan(request.args)
    about_session = _about_session(request, native)
    if about_session and about_session not in request.answers:
        return about_session
    return _AGENTS if request.access in LIMITED or _must_change_agent(request, native) else None


def probe_environment(request: AttemptRequest) -> dict[str, str]:
    """To list its agents it opens the project, which would start the MCP servers."""
    return {"PWD": request.cwd, **config.environment(request, _without_servers(config.servers(request)))}


def invoke(request: AttemptRequest, native: Args, servers: list[str]) -> Invocation:
    """`native` has the model and the session. `servers` are the MCP servers to switch off."""
    session = _session(request, native)
    _check(request, native, session)
    extra = [] if native.has("--log-level") else ["--log-level", "error"]
    # `--session` would create a session that is missing. With `--fork` it fails instead, and if the session is there
    # after all, its messages are kept.
    if native.has("--session") and not session and not native.has("--fork"):
        extra.append("--fork")

    ours = _without_servers(servers)
    warnings = []
    default = _default_agent(request)
    if request.access in LIMITED:
        # Without the user's rules there must be no such agent, so that opencode fails before it asks the model.
        ours["agents"] = {AGENT: access2.agent_for(request, default.permissions) if default else {"disabled": True}}
        extra += ["--agent", AGENT]
        if not default:
            warnings.append("opencode did not list its agents, and --access cannot keep your rules without them.")
    elif request.capped:
        theirs = config.inline(request).get("permissions")
        ours["permissions"] = [*(theirs if isinstance(theirs, list) else []), _NO_SUBAGENTS]
        warnings.append(SUBAGENTS_ARE_OFF)
    if request.access == "full":
        extra.append("--auto")
    if default and _must_change_agent(request, native):
        extra += ["--agent", default.id]

    env = {"PWD": request.cwd, **config.environment(request, ours)}
    if not native.has("--log-level"):  # The flag does not reach the server, which would log every command.
        env["OPENCODE_LOG_LEVEL"] = request.env.get("OPENCODE_LOG_LEVEL", "ERROR")
    return Invocation(
        ("run", "--standalone", "--format", "json", "--print-logs", *native.without("--standalone").words(), *extra),
        env=env,
        switched_off=tuple(f"MCP server {name}" for name in servers),
        warnings=tuple(warnings),
    )


def _check(request: AttemptRequest, native: Args, session: _Session | None) -> None:
    gone = native.only(*_ONLY_IN_VERSION_1)
    if gone:
        raise UsageError(f"opencode 2 has no flag {gone[0].name}", "leave it out, or use opencode 1")
    if not session:
        return
    # Resumed from elsewhere, it works in the session's directory.
    directory = session.location.directory
    if directory and directory not in (request.cwd, request.real_cwd):
        raise UsageError(f"opencode can resume this session only in {directory}", "pass that as --cwd")
    if request.access in LIMITED and any(rule.effect != "deny" for rule in session.permissions or ()):
        raise UsageError("this session has permissions of its own, which would overrule --access", "start a new one")


def _must_change_agent(request: AttemptRequest, native: Args) -> bool:
    """A session remembers its agent, and ours exists only under `read` and `edit`."""
    session = _session(request, native)
    return bool(session and session.agent == AGENT and request.access not in LIMITED and not native.has("--agent"))


def _without_servers(names: list[str]) -> Json:
    """An entry takes the place of the user's, and is ignored unless it is whole."""
    off = {"type": "local", "command": ["true"], "disabled": True}
    return {"mcp": {"servers": dict.fromkeys(names, off)}} if names else {}


def _about_session(request: AttemptRequest, native: Args) -> tuple[str, ...] | None:
    session = request.resume or (native.value("--session") if request.opening else None) or ""
    return (*_GET, f"/api/session/{session}") if re.fullmatch(r"ses[\w-]+", session, re.ASCII) else None


def _session(request: AttemptRequest, native: Args) -> _Session | None:
    return _answer(request, _about_session(request, native) or (), _Session)


def _default_agent(request: AttemptRequest) -> _Agent | None:
    """opencode lists it first."""
    agents = _answer(request, _AGENTS, list[_Agent])
    return agents[0] if agents else None


def _answer(request: AttemptRequest, question: tuple[str, ...], shape: type[_Data]) -> _Data | None:
    try:
        return msgspec.convert(msgspec.json.decode(request.answers.get(question) or "")["data"], shape)
    except (msgspec.DecodeError, LookupError, TypeError):
        return None
