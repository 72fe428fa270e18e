"""`read` and `edit`, as an agent of our own. opencode has no sandbox, and of its rules the last that matches wins.

An agent's rules follow all others, so no permissive configuration can undo them.
"""

from collections.abc import Sequence

from ..exceptions import UsageError
from ..harness import Request, allowed_prefixes
from ..wire import Json
from .config import merged, section

AGENT = "agentsup"
_ALL = {"*": "deny"}
_SECRETS = {"*.env": "ask", "*.env.*": "ask"}  # As by default.
# What is written there is run by the next attempt, or by git.
_OWN_FILES = dict.fromkeys(("*opencode.json", "*opencode.jsonc", "*.opencode/*", ".git/*", "*/.git/*"), "deny")


def config_for(request: Request, user: Json) -> Json:
    usual_agent = section(user, "agent", str(user.get("default_agent") or "build"))
    rules = _rules(usual_agent)
    for tool, patterns in _limits(request, merged(_rules(user), rules)).items():
        rules[tool] = _followed_by(rules.pop(tool, {}), patterns)
    return {
        "agent": {AGENT: {"mode": "primary", "disable": False, "permission": _compact(rules)}},
        "experimental": {"continue_loop_on_deny": True},  # Or a rule that says `ask` would end the turn.
    }


def _limits(request: Request, user: dict[str, Json]) -> dict[str, Json]:
    limits = {tool: _granted(user, tool) for tool in ("read", "glob", "grep") if _rule(user, tool).get("*") == "ask"}
    if "read" in limits:
        limits["read"] |= _SECRETS
    limits["task"] = _ALL  # A subagent would not be bound by these rules.
    if request.access == "read":
        return limits | {"edit": _ALL, "bash": _ALL, "*_*": _ALL}  # The tools of MCP servers are SERVER_TOOL.
    return limits | {
        "edit": _granted(user, "edit") | _OWN_FILES,
        "bash": _commands(allowed_prefixes(request), _rule(user, "bash")),
        "external_directory": _ALL,
    }


def _rule(user: dict[str, Json], tool: str) -> Json:
    return user.get("*", {}) | user.get(tool, {})


def _granted(user: dict[str, Json], tool: str) -> Json:
    """The level is the answer to a rule that says `ask`."""
    return {pattern: "allow" if action == "ask" else action for pattern, action in _rule(user, tool).items()}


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
    return _followed_by(rules, {pattern: action for pattern, action in user.items() if action == "deny"})


def _followed_by(earlier: Json, later: Json) -> Json:
    """Unlike `|`, this puts a key that both have last."""
    return {pattern: action for pattern, action in earlier.items() if pattern not in later} | later


def _rules(config: Json) -> dict[str, Json]:
    """By tool and pattern. A lone action stands for all."""
    permission = config.get("permission")
    tools = {"*": permission} if isinstance(permission, str) else section(config, "permission")
    return {tool: rule if isinstance(rule, dict) else {"*": rule} for tool, rule in tools.items()}


def _compact(rules: dict[str, Json]) -> Json:
    """Some tools take no patterns."""
    return {tool: patterns["*"] if list(patterns) == ["*"] else patterns for tool, patterns in rules.items()}
