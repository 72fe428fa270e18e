"""The rules that opencode would apply with no level: those of the user's configuration, and of the default agent.

`opencode debug agent` prints them, but it needs the agent's name and fails on a database that another run has locked.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import msgspec
from msgspec import Struct

from ..exceptions import UsageError
from ..harness import Request
from ..wire import Json
from . import config
from .config import merged, section

_BUILT_IN: Json = {"build": {}, "plan": {"permission": {"edit": "deny"}}}
_FRONT_MATTER = r"(?s)\ufeff?---(?!-)(?:yaml)?(.*?)(?:\n---|\Z)"
_DESCRIPTION = r"(?m)^description:.*(?:\n(?:[ \t].*|\r?$))*"  # opencode lets this be prose that is not valid YAML.


class Permissions(Struct, frozen=True):
    """By tool and pattern. Both can be wildcards, and the last rule that matches wins."""

    shared: dict[str, Json]  # Every agent starts with these.
    own: dict[str, Json]  # The default agent's, which follow them.


def of_user(request: Request) -> Permissions:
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
    if not is_defined or agent.get("disable") or section(user, "agents", name).get("disabled"):
        problem = f"--access cannot keep the rules of opencode's default agent: {name!r} is disabled or in no file"
        raise UsageError(problem, "set default_agent to one that your configuration defines, or leave out --access")
    with suppress(ValueError):  # opencode skips it too.
        user = merged(user, {"permission": config.parse(request.env.get("OPENCODE_PERMISSION", ""))})
    return Permissions(_by_pattern(_permission(user)), _by_pattern(section(agent, "permission")))


def for_tool(tool: str, *layers: dict[str, Json]) -> Json:
    """The actions by pattern, in order."""
    found: Json = {}
    for rules in layers:
        for name, patterns in rules.items():
            if _matches(name, tool):
                found = followed_by(found, patterns)
    return found


def followed_by(earlier: Json, later: Json) -> Json:
    """Unlike `|`, this puts a key that both have last."""
    return {pattern: action for pattern, action in earlier.items() if pattern not in later} | later


def _layer(request: Request, source: config.Source, name: str) -> Json:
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


def _settings(request: Request, source: config.Source) -> Json:
    with _reading(source):
        return config.parse(re.sub(r"\{env:([^}]+)\}", lambda match: request.env.get(match[1], ""), source.text))


def _markdown(source: config.Source, name: str) -> Json:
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
def _reading(source: config.Source) -> Iterator[None]:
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


def _matches(wildcard: str, tool: str) -> bool:
    pattern = re.escape(wildcard.removesuffix(" *")).replace(r"\*", ".*").replace(r"\?", ".")
    return re.fullmatch(pattern, tool) is not None
