"""The user's configuration of opencode, to which ours is added through OPENCODE_CONFIG_CONTENT."""

import json
import re
from contextlib import suppress
from glob import escape
from os.path import normpath
from pathlib import PurePath

from ..exceptions import UsageError
from ..harness import Request
from ..wire import Json
from .flags import GRAMMAR

VARIABLE = "OPENCODE_CONFIG_CONTENT"
_NAMES = ("opencode.json", "opencode.jsonc")
_MANAGED = [PurePath("/etc/opencode"), PurePath("/Library/Application Support/opencode")]
_STRING = r'("(?:[^"\\]|\\.)*+")'
_COMMENT = r"//[^\n]*|/\*.*?\*/"
_LAST_COMMA = r",(?=\s*[\]}])"


def project(request: Request) -> str:
    return normpath(PurePath(request.cwd, GRAMMAR.scan(request.args).value("--dir") or ""))


def files(request: Request) -> list[str]:
    """In opencode's order, in which a later one overrides an earlier."""
    env = request.env
    home = PurePath(env.get("HOME", ""))
    own = PurePath(env.get("XDG_CONFIG_HOME") or home / ".config", "opencode")
    upwards = [PurePath(project(request)), *PurePath(project(request)).parents]
    paths = [own / name for name in ("config.json", *_NAMES)]
    if env.get("OPENCODE_CONFIG"):
        paths.append(PurePath(request.cwd, env["OPENCODE_CONFIG"]))
    folders = upwards[::-1] + [folder / ".opencode" for folder in (*upwards, home)]
    if env.get("OPENCODE_CONFIG_DIR"):
        folders.append(PurePath(request.cwd, env["OPENCODE_CONFIG_DIR"]))
    paths += [folder / name for folder in folders + _MANAGED for name in _NAMES]
    return [escape(str(path)) for path in paths]


def of_user(request: Request) -> Json:
    config: Json = {}
    for text in request.files.values():
        with suppress(ValueError):  # opencode will refuse that file itself.
            config = merged(config, _parse(text))
    config = merged(config, _inline(request))
    with suppress(ValueError):
        config = merged(config, {"permission": _parse(request.env.get("OPENCODE_PERMISSION", ""))})
    return config


def environment(request: Request, ours: Json) -> dict[str, str]:
    return {VARIABLE: json.dumps(merged(_inline(request), ours), ensure_ascii=False)} if ours else {}


def section(config: Json, *path: str) -> Json:
    """Empty if it is missing, or is no object."""
    for key in path:
        found = config.get(key)
        config = found if isinstance(found, dict) else {}
    return config


def merged(earlier: Json, later: Json) -> Json:
    result = dict(earlier)
    for key, value in later.items():
        both_nest = isinstance(value, dict) and isinstance(earlier.get(key), dict)
        result[key] = merged(earlier[key], value) if both_nest else value
    return result


def _inline(request: Request) -> Json:
    try:
        return _parse(request.env.get(VARIABLE, ""))
    except ValueError as error:
        raise UsageError(f"cannot add to {VARIABLE}: {error}", "make it a JSON object, or unset it") from None


def _parse(text: str) -> Json:
    """JSON that may have comments and trailing commas."""
    for extra in (_COMMENT, _LAST_COMMA):
        text = re.sub(f"{_STRING}|{extra}", r"\1", text, flags=re.DOTALL)
    try:
        config = json.loads(text.removeprefix("\ufeff").strip() or "{}")
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not isinstance(config, dict):
        raise ValueError("it is not an object")
    if isinstance(config.get("permission"), str):  # So that rules for single tools add to it.
        config["permission"] = {"*": config["permission"]}
    return config
