"""Google's Gemini API, as far as Gemini CLI needs it."""

import json
from collections.abc import Sequence
from pathlib import Path

from agentsup_harnesses.parsing.lines import Json

from .. import tokens
from ..script import HttpError, Part, Poisoned, Raw, Say, Shell, Tool, UsageLimit
from . import Dialect, Refusal, Servers, save, sse

_SETTINGS = {
    "security": {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": False}},
    "general": {"maxAttempts": 1, "enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    "privacy": {"usageStatisticsEnabled": False},
    "model": {"name": tokens.MODELS["gemini"]},  # With none, a request to a router comes first.
}
_USAGE = {
    "promptTokenCount": tokens.INPUT,
    "cachedContentTokenCount": tokens.CACHED,
    "candidatesTokenCount": tokens.OUTPUT - tokens.THINKING,
    "thoughtsTokenCount": tokens.THINKING,
    "totalTokenCount": tokens.INPUT + tokens.OUTPUT,
}
_DAILY = {"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [{"quotaId": "RequestsPerDay"}]}


class Gemini(Dialect):
    route = ":streamGenerateContent"
    sessions = ".gemini/tmp"
    system_settings = ("/etc/gemini-cli/*", "/Library/Application Support/GeminiCli/*")

    def configure(self, home: Path, url: str, servers: Servers) -> dict[str, str]:
        save(home / ".gemini/settings.json", json.dumps({**_SETTINGS, "mcpServers": servers}))
        return {"GEMINI_API_KEY": "made-up-key", "GOOGLE_GEMINI_BASE_URL": url}

    def write(self, path: Path) -> Part:
        return Tool("write_file", {"file_path": str(path), "content": "x"})

    def read(self, body: Json) -> tuple[list[str], list[tuple[str, str]]]:
        parts = [(content["role"], part) for content in body["contents"] for part in content["parts"]]
        calls = [part["functionCall"] for _, part in parts if "functionCall" in part]
        outputs = [str(part["functionResponse"]["response"]) for _, part in parts if "functionResponse" in part]
        commands = [call["args"].get("command", call["name"]) for call in calls]
        messages = [part["text"] for role, part in parts if role == "user" and "text" in part]
        return messages, list(zip(commands, outputs, strict=False))

    def reply(self, parts: Sequence[Part], body: Json) -> Raw:
        candidate = {"content": {"role": "model", "parts": [_part(part) for part in parts]}, "finishReason": "STOP"}
        return sse([{"candidates": [candidate], "usageMetadata": _USAGE}])

    def refuse(self, refusal: Refusal) -> Raw:
        details = [_DAILY] if isinstance(refusal, UsageLimit) else []
        if isinstance(refusal, UsageLimit):
            refusal = HttpError(429, "You exceeded your current quota.", "RESOURCE_EXHAUSTED")
        if isinstance(refusal, Poisoned):
            refusal = HttpError(400, "Corrupted thought signature.", "INVALID_ARGUMENT")
        error = {"code": refusal.status, "message": refusal.message, "status": refusal.code, "details": details}
        return Raw(refusal.status, json.dumps({"error": error}), refusal.headers)


def _part(part: Part) -> Json:
    if isinstance(part, Say):
        return {"text": part.text}
    if isinstance(part, Shell):
        return {"functionCall": {"name": "run_shell_command", "args": {"command": part.command}}}
    return {"functionCall": {"name": part.name, "args": part.arguments}}
