"""opencode, which is given Anthropic's Messages API under a path of its own."""

import json
from collections.abc import Sequence
from pathlib import Path

from agentsup_harnesses.parsing.lines import Json

from .. import tokens
from ..script import HttpError, Part, Raw, Shell, Tool, UsageLimit
from . import Refusal, Servers, save
from .claude import Claude

_PLUGIN = {"dependencies": {"@opencode-ai/plugin": "*"}}


class Opencode(Claude):
    route = "/opencode/v1/messages"
    sessions = ".local/share/opencode"
    system_settings = ("/etc/opencode/*", "/Library/Application Support/opencode/*")
    names_servers_in_files = True

    def configure(self, home: Path, url: str, servers: Servers) -> dict[str, str]:
        folder = home / ".config/opencode"
        config = {
            "model": tokens.MODELS["opencode"],
            "provider": {"anthropic": {"options": {"baseURL": f"{url}/opencode/v1", "apiKey": "made-up-key"}}},
            "agent": {"title": {"disable": True}},
            "mcp": {
                name: {"type": "local", "command": [server["command"], *server["args"]]}
                for name, server in servers.items()
            },
        }
        save(folder / "opencode.json", json.dumps(config))
        # Otherwise it tries to install its plugin SDK.
        (folder / "node_modules").mkdir(exist_ok=True)
        save(folder / "package.json", json.dumps(_PLUGIN))
        save(folder / "package-lock.json", json.dumps({"lockfileVersion": 3, "packages": {"": _PLUGIN}}))
        return {"OPENCODE_DISABLE_MODELS_FETCH": "1", "OPENCODE_DISABLE_AUTOUPDATE": "1"}

    def write(self, path: Path) -> Part:
        return Tool("write", {"filePath": str(path), "content": "x"})

    def reply(self, parts: Sequence[Part], body: Json) -> Raw:
        return super().reply([_in_its_words(part, body) for part in parts], body)

    def refuse(self, refusal: Refusal) -> Raw:
        if isinstance(refusal, UsageLimit):
            message = f"Monthly usage limit reached. Resets in {refusal.resets_in} seconds."
            refusal = HttpError(429, message, "GoUsageLimitError", {"retry-after": str(refusal.resets_in)})
        elif isinstance(refusal, HttpError) and not refusal.headers:  # No setting shortens its minute of retries.
            refusal = HttpError(refusal.status, refusal.message, refusal.code, {"retry-after-ms": "10"})
        return super().refuse(refusal)


def _in_its_words(part: Part, body: Json) -> Part:
    if isinstance(part, Shell) and _is_version_2(body):
        return Tool("shell", {"command": part.command})
    if isinstance(part, Tool) and "filePath" in part.arguments and _is_version_2(body):
        return Tool(part.name, {"path" if name == "filePath" else name: each for name, each in part.arguments.items()})
    if isinstance(part, Shell):
        return Tool("bash", {"command": part.command, "description": "Runs a scripted command"})
    return part


def _is_version_2(body: Json) -> bool:
    """Its shell may be hidden, so this goes by what its other tools call a file, too."""
    tools = {tool["name"]: tool["input_schema"].get("properties", {}) for tool in body.get("tools", [])}
    return "shell" in tools or "path" in tools.get("read", {})
