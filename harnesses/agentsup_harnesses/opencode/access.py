"""`read` and `edit`, as an agent of our own. opencode has no sandbox, and of its rules the last that matches wins.

An agent's rules follow all others, so no permissive configuration can undo them.
"""

from collections.abc import Sequence

from ..exceptions import UsageError
from ..harness import Request, allowed_prefixes
from ..wire import Json
from . import permissions
from .permissions import Permissions, followed_by, for_tool

AGENT = "agentsup"
_ALL = {"*": "deny"}
_SECRETS = {"*.env": "ask", "*.env.*": "ask"}  # As by default.
# What is written there is run by the next attempt, or by git.
_OWN_FILES = dict.fromkeys(("*opencode.json", "*opencode.jsonc", "*.opencode/*", ".git/*", "*/.git/*"), "deny")


def config_for(request: Request) -> Json:
    user = permissions.of_user(request)
    rules = dict(user.own)
    for tool, patterns in _limits(request, user).items():
        rules = followed_by(rules, {tool: followed_by(for_tool(tool, user.own), patterns)})
    return {
        "agent": {AGENT: {"mode": "primary", "disable": False, "permission": _compact(rules)}},
        "experimental": {"continue_loop_on_deny": True},  # Or a rule that says `ask` would end the turn.
    }


def _limits(request: Request, user: Permissions) -> dict[str, Json]:
    limits = {tool: _granted(user, tool) for tool in ("read", "glob", "grep") if _rule(user, tool).get("*") == "ask"}
    if "read" in limits:
        limits["read"] = followed_by(limits["read"], _SECRETS)
    limits["task"] = _ALL  # A subagent would not be bound by these rules.
    if request.access == "read":
        return limits | {"edit": _ALL, "bash": _ALL, "*_*": _ALL}  # The tools of MCP servers are SERVER_TOOL.
    return limits | {
        "edit": followed_by(_granted(user, "edit"), _OWN_FILES),
        "bash": _commands(allowed_prefixes(request), _rule(user, "bash")),
        "external_directory": _ALL,
    }


def _rule(user: Permissions, tool: str) -> Json:
    return for_tool(tool, user.shared, user.own)


def _granted(user: Permissions, tool: str) -> Json:
    """The level is the answer to a rule that says `ask`. With no such rule, nothing needs to be allowed."""
    rule = _rule(user, tool)
    if "ask" not in rule.values():
        return {}
    return {pattern: "allow" if action == "ask" else action for pattern, action in rule.items()}


def _commands(prefixes: Sequence[str], user: Json) -> Json:
    """opencode matches each command of a list or a pipeline by itself, with its redirections."""
    if not prefixes:
        return _ALL
    if user.get("*") == "deny":
        hint = "make that rule `ask`, or leave out --allow"
        raise UsageError("--allow would overrule opencode's configuration, which denies commands by default", hint)
    rules = _ALL | {f"{prefix} *": "allow" for prefix in prefixes}
    rules["*>*"] = "deny"
    for prefix in prefixes:
        rules |= {f"{prefix} 2>&1": "allow", f"{prefix} * 2>&1": "allow"}
    rules["*>*>*"] = "deny"
    return followed_by(rules, {pattern: action for pattern, action in user.items() if action == "deny"})


def _compact(rules: dict[str, Json]) -> Json:
    """Some tools take no patterns."""
    return {tool: patterns["*"] if list(patterns) == ["*"] else patterns for tool, patterns in rules.items()}
