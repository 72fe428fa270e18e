"""`read` and `edit`, as an agent of our own. opencode has no sandbox, and of its rules the last that matches wins.

An agent's rules follow all others, so no permissive configuration can undo them. But our agent takes the place of the
user's default one, whose denials must go on holding. So we work out from the config files what rules that agent would
have, and put ours after them. `opencode debug agent` prints those rules too, but it needs the agent's name, and fails
on a database that another run has locked.

That is for version 1. `access2` takes from here what a level means for each tool.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import msgspec
from msgspec import Struct

from ..errors import UsageError
from ..harness import AttemptRequest, allowed_prefixes
from ..parsing.lines import Json
from . import config, version
from .config import merged, section

_BUILT_IN: Json = {"build": {}, "plan": {"permission": {"edit": "deny"}}}
_FRONT_MATTER = r"(?s)\ufeff?---(?!-)(?:yaml)?(.*?)(?:\n---|\Z)"
_DESCRIPTION = r"(?m)^description:.*(?:\n(?:[ \t].*|\r?$))*"  # opencode lets this be prose that is not valid YAML.


class Permissions(Struct, frozen=True):
    """By tool and pattern. Both can be wildcards, and the last rule that matches wins."""

    shared: dict[str, Json]  # Every agent starts with these.
    own: dict[str, Json]  # The default agent's, which follow them.


def _users_permissions(request: AttemptRequest) -> Permissions:
    sources = config.sources(request)
    name = "build"
    for source in sources:
        if not source.agent:
            name = str(_settings(request, source).get("default_agent") or name)

    user: Json = {"agent": _BUILT_IN}
    for source in sources:
        user = merged(user, _layer(request, source, name))
    agent = merged(section(user, "agent", name), section(user, "mode", name))
    is_defined = name in section(user, "agent") or name in section(user, "mode")
    if version.major(request) is None:  # It may yet turn out to be version 2, which has them under this key too.
        is_defined = is_defined or name in section(user, "agents")
    if not is_defined or agent.get("disable") or section(user, "agents", name).get("disabled"):
        problem = f"--access cannot keep the rules of opencode's default agent: {name!r} is disabled or in no file"
        raise UsageError(problem, "set default_agent to one that your configuration defines, or leave out --access")
    with suppress(ValueError):  # opencode skips it too.
        user = merged(user, {"permission": config.parse(request.env.get("OPENCODE_PERMISSION", ""))})
    return Permissions(_by_pattern(_permission(user)), _by_pattern(section(agent, "permission")))


def _for_tool(tool: str, *layers: dict[str, Json]) -> Json:
    """The actions by pattern, in order."""
    found: Json = {}
    for rules in layers:
        for name, patterns in rules.items():
            if matches(name, tool):
                found = followed_by(found, patterns)
    return found


def followed_by(earlier: Json, later: Json) -> Json:
    """Unlike `|`, this puts a key that both have last."""
    return {pattern: action for pattern, action in earlier.items() if pattern not in later} | later


def _layer(request: AttemptRequest, source: config.ConfigSource, name: str) -> Json:
    """What one source adds. An agent's `tools` become rules before the merge, and the shared ones after it."""
    settings = _markdown(source, name) if source.agent else _settings(request, source)
    layer = dict(settings)
    for key in ("agent", "mode"):
        agent = section(settings, key, name)
        layer[key] = {name: agent | {"permission": _permission(agent)}} if name in section(settings, key) else {}
    rules = [section(layer, "permission"), *(section(layer, key, name, "permission") for key in ("agent", "mode"))]
    with _reading(source):
        if "{file:" in str(rules):
            raise ValueError("a rule has {file:...}")
    return layer


def _settings(request: AttemptRequest, source: config.ConfigSource) -> Json:
    with _reading(source):
        return config.parse(re.sub(r"\{env:([^}]+)\}", lambda match: request.env.get(match[1], ""), source.text))


def _markdown(source: config.ConfigSource, name: str) -> Json:
    with _reading(source):
        agent = _front_matter(source.text)
    return {"agent": {name: agent}} if agent.get("name", source.agent) == name else {}


def _front_matter(text: str) -> Json:
    header = re.match(_FRONT_MATTER, text)
    if not header:
        return {}
    try:
        fields = msgspec.yaml.decode(re.sub(_DESCRIPTION, "", header[1]), type=Json | None)
        return dict(msgspec.to_builtins(fields or {}, str_keys=True))
    except (msgspec.DecodeError, TypeError):  # The parser's message would quote the file.
        raise ValueError("its front matter is not a YAML mapping") from None


@contextmanager
def _reading(source: config.ConfigSource) -> Iterator[None]:
    try:
        yield
    except (ValueError, RecursionError) as error:
        problem = f"--access cannot keep opencode's rules in {source.name}: {error}"
        raise UsageError(problem, "correct that, or leave out --access") from None


def _permission(settings: Json) -> Json:
    """With the switches of `tools`, which are an older way to say the same."""
    switches = {}
    for tool, is_on in section(settings, "tools").items():
        switches["edit" if tool in ("write", "patch") else tool] = "allow" if is_on is True else "deny"
    permission = settings.get("permission")
    return switches | ({"*": permission} if isinstance(permission, str) else section(settings, "permission"))


def _by_pattern(permission: Json) -> dict[str, Json]:
    """A lone action stands for all."""
    return {tool: rule if isinstance(rule, dict) else {"*": rule} for tool, rule in permission.items()}


def matches(wildcard: str, tool: str) -> bool:
    pattern = re.escape(wildcard.removesuffix(" *")).replace(r"\*", ".*").replace(r"\?", ".")
    return re.fullmatch(pattern, tool) is not None


AGENT = "agentsup"
LIMITED = ("read", "edit")
READING = ("read", "glob", "grep")
SUBAGENTS_ARE_OFF = "opencode's subagents are switched off, since what they spend cannot be counted."
DENY_ALL = {"*": "deny"}
_SECRETS = {"*.env": "ask", "*.env.*": "ask"}  # As by default.
# What is written there is run by the next attempt, or by git.
_OWN_FILES = dict.fromkeys(("*opencode.json", "*opencode.jsonc", "*.opencode/*", ".git/*", "*/.git/*"), "deny")


def config_for(request: AttemptRequest) -> Json:
    user = _users_permissions(request)
    rules = dict(user.own)
    for tool, patterns in _limits(request, user).items():
        rules = followed_by(rules, {tool: followed_by(_for_tool(tool, user.own), patterns)})
    return {
        "agent": {AGENT: {"mode": "primary", "disable": False, "permission": _compact(rules)}},
        "experimental": {"continue_loop_on_deny": True},  # Or a rule that says `ask` would end the turn.
    }


def _limits(request: AttemptRequest, user: Permissions) -> dict[str, Json]:
    limits = for_reading({tool: _rule(user, tool) for tool in READING})
    limits["task"] = DENY_ALL  # A subagent would not be bound by these rules.
    if request.access == "read":
        return limits | {
            "edit": DENY_ALL,
            "bash": DENY_ALL,
            "*_*": DENY_ALL,
        }  # The tools of MCP servers are SERVER_TOOL.
    return limits | {
        "edit": for_editing(_rule(user, "edit")),
        "bash": for_commands(allowed_prefixes(request), _rule(user, "bash")),
        "external_directory": DENY_ALL,
    }


def _rule(user: Permissions, tool: str) -> Json:
    return _for_tool(tool, user.shared, user.own)


def for_reading(user: dict[str, Json]) -> dict[str, Json]:
    limits = {tool: _granted(rule) for tool, rule in user.items() if rule.get("*") == "ask"}
    if "read" in limits:
        limits["read"] = followed_by(limits["read"], _SECRETS)
    return limits


def for_editing(user: Json) -> Json:
    return followed_by(_granted(user), _OWN_FILES)


def _granted(rule: Json) -> Json:
    """The level is the answer to a rule that says `ask`. With no such rule, nothing needs to be allowed."""
    if "ask" not in rule.values():
        return {}
    return {pattern: "allow" if action == "ask" else action for pattern, action in rule.items()}


def for_commands(prefixes: Sequence[str], user: Json) -> Json:
    """opencode matches each command of a list or a pipeline by itself, with its redirections."""
    if not prefixes:
        return DENY_ALL
    if user.get("*") == "deny":
        hint = "make that rule `ask`, or leave out --allow"
        raise UsageError("--allow would overrule opencode's configuration, which denies commands by default", hint)
    rules = DENY_ALL | {f"{prefix} *": "allow" for prefix in prefixes}
    rules["*>*"] = "deny"
    for prefix in prefixes:
        rules |= {f"{prefix} 2>&1": "allow", f"{prefix} * 2>&1": "allow"}
    rules["*>*>*"] = "deny"
    return followed_by(rules, {pattern: action for pattern, action in user.items() if action == "deny"})


def _compact(rules: dict[str, Json]) -> Json:
    """Some tools take no patterns."""
    return {tool: patterns["*"] if list(patterns) == ["*"] else patterns for tool, patterns in rules.items()}
