"""`read` and `edit` for version 2, again as an agent of our own.

Here the rules are one list, in which the last that matches wins, and opencode can be asked for those of the user's
default agent. Our agent gets that list, and then the limits of the level.
"""

from collections.abc import Sequence

from msgspec import Struct

from ..harness import AttemptRequest, allowed_prefixes
from ..parsing.lines import Json
from . import access

# `execute` runs scripts that can fetch URLs and call other tools. Without it, those tools are offered one by one.
# opencode's own, which are named opencode_*, make worktrees and move the session to another project.
_NEVER = ("subagent", "execute", "opencode_*", "external_directory")
# The tool that removes a worktree asks to edit its folder: one outside the project, the project, or one above it.
_WORKTREES = ("/*", ".", "..", "*/..")


class Permission(Struct, frozen=True):
    action: str  # A tool. This and the resource can be wildcards.
    resource: str
    effect: str


def agent_for(request: AttemptRequest, user: Sequence[Permission]) -> Json:
    rules = [{"action": rule.action, "resource": rule.resource, "effect": rule.effect} for rule in user]
    for tool, patterns in _limits(request, user).items():
        rules += [{"action": tool, "resource": pattern, "effect": effect} for pattern, effect in patterns.items()]
    return {"mode": "primary", "disabled": False, "permissions": rules}


def _limits(request: AttemptRequest, user: Sequence[Permission]) -> dict[str, Json]:
    limits = access.for_reading({tool: _rule(user, tool) for tool in access.READING})
    if "read" in limits:  # Where this asks, an approval that the user once saved would answer, even over a denial.
        limits["read"] = {pattern: "deny" if effect == "ask" else effect for pattern, effect in limits["read"].items()}
    limits |= dict.fromkeys(_NEVER, access.DENY_ALL)
    if request.access == "read":  # The tools of MCP servers are SERVER_TOOL.
        return limits | dict.fromkeys(("edit", "shell", "*_*"), access.DENY_ALL)
    return limits | {
        "edit": access.followed_by(access.for_editing(_rule(user, "edit")), dict.fromkeys(_WORKTREES, "deny")),
        "shell": access.for_commands(allowed_prefixes(request), _rule(user, "shell")),
    }


def _rule(user: Sequence[Permission], tool: str) -> Json:
    """The effects by pattern, in order. A rule for every resource leaves nothing of those before it."""
    found: Json = {}
    for rule in user:
        if access.matches(rule.action, tool):
            found = access.followed_by({} if rule.resource == "*" else found, {rule.resource: rule.effect})
    return found
