"""OpenAI's Responses API, as far as Codex needs it."""

import json
import time
from collections.abc import Sequence
from pathlib import Path
from uuid import uuid4

from agentsup_harnesses.parsing.lines import Json

from .. import tokens
from ..script import HttpError, Part, Poisoned, Raw, Say, Shell, Tool, UsageLimit
from . import Dialect, Refusal, Servers, save, sse

_CONFIG = """\
model = "{model}"
model_provider = "mock"
analytics.enabled = false
features.plugins = false

[model_providers.mock]
name = "mock"
base_url = "{url}/v1"
env_key = "MOCK_API_KEY"
wire_api = "responses"
request_max_retries = 0
stream_max_retries = 1
"""
_USAGE = {
    "input_tokens": tokens.INPUT,
    "input_tokens_details": {"cached_tokens": tokens.CACHED, "cache_write_tokens": tokens.CACHE_WRITE},
    "output_tokens": tokens.OUTPUT,
    "output_tokens_details": {"reasoning_tokens": tokens.THINKING},
    "total_tokens": tokens.INPUT + tokens.OUTPUT,
}


class Codex(Dialect):
    route = "/responses"
    sessions = ".codex/sessions"
    system_settings = ("/etc/codex/*", "/Library/Managed Preferences/**/com.openai.codex*")

    def configure(self, home: Path, url: str, servers: Servers) -> dict[str, str]:
        config = _CONFIG.format(url=url, model=tokens.MODELS["codex"])
        for name, server in servers.items():
            config += f'\n[mcp_servers."{name}"]\n'
            config += "".join(f"{key} = {json.dumps(value)}\n" for key, value in server.items())
        save(home / ".codex/config.toml", config)
        return {"MOCK_API_KEY": "made-up-key"}

    def write(self, path: Path) -> Part:
        return Shell(f"apply_patch <<'END'\n*** Begin Patch\n*** Add File: {path}\n+x\n*** End Patch\nEND")

    def read(self, body: Json) -> tuple[list[str], list[tuple[str, str]]]:
        items = body["input"]
        messages = [part.get("text", "") for item in items if item.get("role") == "user" for part in item["content"]]
        outputs = {item["call_id"]: str(item["output"]) for item in items if "output" in item}
        calls = []
        for item in items:
            if item.get("type") == "function_call":
                command = json.loads(item["arguments"]).get("cmd", item["name"])
                calls.append((command, outputs.get(item["call_id"], "")))
        return messages, calls

    def reply(self, parts: Sequence[Part], body: Json) -> Raw:
        response = {"id": f"resp_{uuid4().hex}"}
        items = [{"type": "response.output_item.done", "item": _item(part)} for part in parts]
        done = {"type": "response.completed", "response": {**response, "usage": _USAGE}}
        return sse([{"type": "response.created", "response": response}, *items, done])

    def refuse(self, refusal: Refusal) -> Raw:
        if isinstance(refusal, UsageLimit):
            limit = {
                "type": "usage_limit_reached",
                "plan_type": "plus",
                "resets_at": int(time.time()) + refusal.resets_in,
            }
            return Raw(429, json.dumps({"error": limit}))
        if isinstance(refusal, Poisoned):
            refusal = HttpError(400, "The encrypted content could not be verified.", "invalid_encrypted_content")
        error = {"message": refusal.message, "type": refusal.code or "error", "code": refusal.code or None}
        return Raw(refusal.status, json.dumps({"error": error}), refusal.headers)


def _item(part: Part) -> Json:
    if isinstance(part, Say):
        return {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": part.text}]}
    if isinstance(part, Shell):
        part = Tool("exec_command", {"cmd": part.command, "login": False, "yield_time_ms": 30000})
    namespace, _, name = part.name.rpartition(".")
    arguments = json.dumps(part.arguments)
    call = {"type": "function_call", "call_id": f"call_{uuid4().hex}", "name": name, "arguments": arguments}
    if namespace:
        call["namespace"] = namespace
    return call
