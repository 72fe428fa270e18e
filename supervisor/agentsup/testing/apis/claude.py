"""Anthropic's Messages API, as far as Claude Code needs it."""

import json
import time
from collections.abc import Sequence
from pathlib import Path
from uuid import uuid4

from agentsup_harnesses.parsing.lines import Json

from .. import tokens
from ..script import HttpError, Part, Poisoned, Raw, Say, Shell, Tool, UsageLimit
from . import Dialect, Refusal, Servers, save, sse

_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}


class Claude(Dialect):
    route = "/v1/messages"
    sessions = ".claude/projects"
    system_settings: tuple[str, ...] = (
        "/etc/claude-code/managed*",
        "/Library/Application Support/ClaudeCode/managed*",
        "/Library/Managed Preferences/**/com.anthropic.claudecode*",
    )
    has_launcher = False

    def configure(self, home: Path, url: str, servers: Servers) -> dict[str, str]:
        save(home / ".claude.json", json.dumps({"mcpServers": servers}))
        return {
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_MODEL": tokens.MODELS["claude"],
            "CLAUDE_CODE_OAUTH_TOKEN": "made-up-token",  # With an API key it reports no usage limits.
            "CLAUDE_CODE_MAX_RETRIES": "1",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }

    def write(self, path: Path) -> Part:
        return Tool("Write", {"file_path": str(path), "content": "x"})

    def read(self, body: Json) -> tuple[list[str], list[tuple[str, str]]]:
        blocks = [(message["role"], block) for message in body["messages"] for block in _blocks(message["content"])]
        outputs = {block["tool_use_id"]: str(block.get("content")) for _, block in blocks if "tool_use_id" in block}
        calls = [block for _, block in blocks if block.get("type") == "tool_use"]
        messages = [block["text"] for role, block in blocks if role == "user" and "text" in block]
        return messages, [(call["input"].get("command", call["name"]), outputs.get(call["id"], "")) for call in calls]

    def reply(self, parts: Sequence[Part], body: Json) -> Raw:
        blocks = [_block(part) for part in parts]
        stop = {"stop_reason": "end_turn" if all(isinstance(part, Say) for part in parts) else "tool_use"}
        message = {"id": f"msg_{uuid4().hex}", "type": "message", "role": "assistant", "model": body["model"]}
        if not body.get("stream"):  # After a broken stream, the CLI asks again without one.
            return Raw(200, json.dumps(message | stop | {"content": blocks, "usage": tokens.claude()}))
        # As in the real API, the output is counted only at the end.
        opening = message | {"content": [], "usage": tokens.claude() | {"output_tokens": 1}}
        usage = {"output_tokens": tokens.OUTPUT, "output_tokens_details": {"thinking_tokens": tokens.THINKING}}
        events: list[Json] = [{"type": "message_start", "message": opening}]
        for index, block in enumerate(blocks):
            events += _streamed(index, block)
        events.append({"type": "message_delta", "delta": stop, "usage": usage})
        events.append({"type": "message_stop"})
        return sse(events)

    def refuse(self, refusal: Refusal) -> Raw:
        if isinstance(refusal, UsageLimit):
            headers = {
                "anthropic-ratelimit-unified-status": "rejected",
                "anthropic-ratelimit-unified-reset": str(int(time.time()) + refusal.resets_in),
                "anthropic-ratelimit-unified-representative-claim": "five_hour",
            }
            refusal = HttpError(429, headers=headers)
        if isinstance(refusal, Poisoned):
            refusal = HttpError(400, "`thinking` blocks in the latest assistant message cannot be modified.")
        error = {"type": refusal.code or _TYPES.get(refusal.status, "api_error"), "message": refusal.message}
        return Raw(refusal.status, json.dumps({"type": "error", "error": error}), refusal.headers)


def _blocks(content: str | list[Json]) -> list[Json]:
    return [{"text": content}] if isinstance(content, str) else content


def _block(part: Part) -> Json:
    if isinstance(part, Say):
        return {"type": "text", "text": part.text}
    tool = Tool("Bash", {"command": part.command}) if isinstance(part, Shell) else part
    return {"type": "tool_use", "id": f"toolu_{uuid4().hex}", "name": tool.name, "input": tool.arguments}


def _streamed(index: int, block: Json) -> list[Json]:
    if "text" in block:
        start = block | {"text": ""}
        delta = {"type": "text_delta", "text": block["text"]}
    else:
        start = block | {"input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
    return [
        {"type": "content_block_start", "index": index, "content_block": start},
        {"type": "content_block_delta", "index": index, "delta": delta},
        {"type": "content_block_stop", "index": index},
    ]
