"""`read` and `edit`, as an agent of our own. opencode has no sandbox, and of its rules the last that matches wins.

An agent's rules follow all others, so no permissive configuration can undo them.
"""

import re
from collections.abc import Sequence

from ..exceptions import UsageError
from ..harness import Request
from ..wire import Json
from .config import section

AGENT = "agentsup"
_ALL = {"*": "deny"}
# What is written there is run by the next attempt, or by git.
_OWN_FILES = dict.fromkeys(("*opencode.json", "*opencode.jsonc", "*.opencode/*", ".git/*", "*/.git/*"), "deny")


def config_for(request: Request, user: Json) -> Json:
    usual_agent = section(user, "agent", str(user.get("default_agent") or "build"))
    rules = _rules(usual_agent)
    for tool, patterns in _limits(request, _rules(user) | rules).items():
        kept = {pattern: action for pattern, action in rules.pop(tool, {}).items() if pattern not in patterns}
        rules[tool] = kept | patterns
    return {
        "agent": {AGENT: {"mode": "primary", "disable": False, "permission": _compact(rules)}},
        "experimental": {"continue_loop_on_deny": True},  # Or a rule that says `ask` would end the turn.
    }


def _limits(request: Request, user: dict[str, Json]) -> dict[str, Json]:
    # A subagent would not be bound by these rules. The tools of MCP servers are SERVER_TOOL.
    if request.access == "read":
        return {"edit": _ALL, "bash": _ALL, "task": _ALL, "*_*": _ALL}
    asked = user.get("edit") or user.get("*", {})
    edits = {pattern: "allow" if action == "ask" else action for pattern, action in asked.items()}
    return {
        "edit": edits | _OWN_FILES,
        "bash": _commands(request.allow, user.get("bash", {})),
        "task": _ALL,
        "external_directory": _ALL,
    }


def _commands(prefixes: Sequence[str], user: Json) -> Json:
    """opencode matches each command of a list or a pipeline by itself, with its redirections."""
    if not prefixes:
        return _ALL
    for prefix in prefixes:
        if re.search(r"[*?>]|\{(env|file):", prefix):
            raise UsageError(f"opencode cannot take --allow {prefix!r} literally", "give only the first words")
    rules = dict(_ALL)
    rules |= {f"{prefix.strip()} *": "allow" for prefix in prefixes}
    rules["*>*"] = "deny"
    for prefix in prefixes:
        rules |= {f"{prefix.strip()} 2>&1": "allow", f"{prefix.strip()} * 2>&1": "allow"}
    rules["*>*>*"] = "deny"
    for pattern, action in user.items():
        if action == "deny" and pattern != "*":
            rules.pop(pattern, None)
            rules[pattern] = "deny"
    return rules


def _rules(config: Json) -> dict[str, Json]:
    """By tool and pattern. A lone action stands for all."""
    permission = config.get("permission")
    tools = {"*": permission} if isinstance(permission, str) else section(config, "permission")
    return {tool: rule if isinstance(rule, dict) else {"*": rule} for tool, rule in tools.items()}


def _compact(rules: dict[str, Json]) -> Json:
    """Some tools take no patterns."""
    return {tool: patterns["*"] if list(patterns) == ["*"] else patterns for tool, patterns in rules.items()}
