"""Copilot CLI with a key of its user's own, which is given Anthropic's Messages API under a path of its own."""

import json
from collections.abc import Sequence
from pathlib import Path

from agentsup_harnesses.parsing.lines import Json

from .. import tokens
from ..script import HttpError, Part, Raw, Shell, Tool, UsageLimit
from . import Refusal, Servers, save
from .claude import Claude


class Copilot(Claude):
    route = "/copilot/v1/messages"
    sessions = ".copilot/session-state"
    system_settings = ("/etc/github-copilot/*", "/Library/Application Support/GitHubCopilot/*")
    has_launcher = True
    names_servers_in_files = True

    def configure(self, home: Path, url: str, servers: Servers) -> dict[str, str]:
        local = {name: {"type": "local", "tools": ["*"], **server} for name, server in servers.items()}
        save(home / ".copilot/mcp-config.json", json.dumps({"mcpServers": local}))
        return {
            "COPILOT_PROVIDER_BASE_URL": f"{url}/copilot",
            "COPILOT_PROVIDER_TYPE": "anthropic",
            "COPILOT_PROVIDER_API_KEY": "made-up-key",
            "COPILOT_MODEL": tokens.MODELS["copilot"],
            "COPILOT_OFFLINE": "true",
            "COPILOT_AUTO_UPDATE": "false",
        }

    def write(self, path: Path) -> Part:
        return Tool("create", {"path": str(path), "file_text": "x"})

    def reply(self, parts: Sequence[Part], body: Json) -> Raw:
        return super().reply([_in_its_words(part) for part in parts], body)

    def refuse(self, refusal: Refusal) -> Raw:
        if isinstance(refusal, UsageLimit):
            message = f"Sorry, you've exceeded your weekly rate limit. Please try again in {refusal.resets_in} seconds."
            error = {"message": message, "code": "user_weekly_rate_limited"}
            return Raw(429, json.dumps({"error": error}), {"retry-after": str(refusal.resets_in)})
        if isinstance(refusal, HttpError) and not refusal.headers:  # No setting shortens its waits between retries.
            refusal = HttpError(refusal.status, refusal.message, refusal.code, {"retry-after": "0"})
        return super().refuse(refusal)


def _in_its_words(part: Part) -> Part:
    """A command goes to the background once it has run for `initial_wait` seconds."""
    if isinstance(part, Shell):
        return Tool("bash", {"command": part.command, "description": "Runs a scripted command", "initial_wait": 120})
    return part
