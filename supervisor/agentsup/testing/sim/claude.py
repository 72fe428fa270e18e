"""The simulated CLI as Claude Code."""

from __future__ import annotations

import os
import time

from .. import tokens
from . import Voice, existing, own_folder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

    from . import Json


_ERRORS = {401: "authentication_failed", 403: "authentication_failed", 404: "model_not_found", 429: "rate_limit"}
_REFUSALS = {  # Each with its status, its text and its code.
    "UsageLimit": (429, "You've hit your limit", "usage_limit_reached"),
    "Poisoned": (400, "API Error: 400 `thinking` blocks cannot be modified.", None),
    "Drop": (None, "API Error: Connection dropped", "connection_failed"),
}
_REPLIES_PER_DOLLAR = 1000


class Dialect(Voice):
    counts_killed = False
    message_id = ""

    def emit(self, **event: object) -> None:
        super().emit(**event, session_id=self.session, uuid=os.urandom(16).hex())

    def starts(self, server: str) -> bool:
        return "--strict-mcp-config" not in self.argv

    def no_session(self) -> None:
        errors = [f"No conversation found with session ID: {self.session}"]
        fields = {"errors": errors, "startup_failure_reason": "resume_target_not_found"}
        self.emit(type="result", subtype="error_during_execution", is_error=True, num_turns=0, **fields)
        self.quit(1, errors[0])

    def begin(self, prompt: str) -> None:
        if "--no-session-persistence" not in self.argv:
            projects = f"{own_folder('CLAUDE_CONFIG_DIR', '.claude')}/projects"
            project = "".join(letter if letter.isalnum() else "-" for letter in os.getcwd())[:200]
            earlier = existing(projects, f"{self.session}.jsonl") if self.resumed else None
            self.log_path = earlier or f"{projects}/{project}/{self.session}.jsonl"
        self.log(type="user", sessionId=self.session, message={"role": "user", "content": prompt})
        self.emit(type="system", subtype="init", cwd=os.getcwd(), tools=["Bash"], model=self.model)

    def hear(self, parts: list[Json]) -> None:
        self.message_id = f"msg_{os.urandom(12).hex()}"
        stop_reason = "end_turn" if all(part["type"] == "Say" for part in parts) else "tool_use"
        message = {"id": self.message_id, "model": self.model, "stop_reason": stop_reason, "usage": tokens.claude()}
        self.log(type="assistant", sessionId=self.session, isSidechain=False, message=message)

    def _message(self, role: str, block: Json, **extra: object) -> None:
        message: Json = {"role": role, "content": [block]}
        if "error" in extra:
            message["model"] = "<synthetic>"
        elif role == "assistant":
            message |= {"id": self.message_id, "model": self.model, "usage": tokens.claude() | {"output_tokens": 1}}
        self.emit(type=role, message=message, parent_tool_use_id=None, **extra)

    def say(self, text: str) -> None:
        self._message("assistant", {"type": "text", "text": text})

    def call(self, id: str, command: str) -> None:
        self._message("assistant", {"type": "tool_use", "id": id, "name": "Bash", "input": {"command": command}})

    def called(self, id: str, command: str, output: str, code: int) -> None:
        text = output.rstrip()
        details: object = {"stdout": text, "stderr": "", "interrupted": False}
        if code:
            text = f"Exit code {code}\n{text}".rstrip()
            details = f"Error: {text}"
        block = {"type": "tool_result", "tool_use_id": id, "content": text, "is_error": code != 0}
        self._message("user", block, tool_use_result=details)

    def _result(self, text: str, **fields: object) -> None:
        usage = tokens.claude(self.replies)
        increment = {
            "inputTokens": usage["input_tokens"],
            "cacheReadInputTokens": usage["cache_read_input_tokens"],
            "cacheCreationInputTokens": usage["cache_creation_input_tokens"],
            "outputTokens": usage["output_tokens"],
            "costUSD": self.replies / _REPLIES_PER_DOLLAR,
        }
        self.emit(
            type="result",
            subtype="success",
            result=text,
            num_turns=max(self.replies, 1),
            usage=usage,
            total_cost_usd=self.total / _REPLIES_PER_DOLLAR,
            model_usage_since_last_result={self.model: increment} if self.replies else {},
            **fields,
        )

    def succeed(self, text: str) -> None:
        self._result(text, is_error=False, terminal_reason="completed")

    def fail(self, reply: Json) -> NoReturn:
        if reply["type"] in _REFUSALS:
            status, text, code = _REFUSALS[reply["type"]]
        else:
            status = reply["status"]
            text = f"API Error: {status} {reply['message']}"
            code = None
        if "resets_in" in reply:
            limit = {"status": "rejected", "resetsAt": int(time.time()) + reply["resets_in"]}
            self.emit(type="rate_limit_event", rate_limit_info=limit)
        error = _ERRORS.get(status or 0, "unknown" if status == 400 else "server_error")
        self._message("assistant", {"type": "text", "text": text}, error=error, is_api_error_message=True)
        codes: Json = {"api_error_status": status}
        if code:
            codes["api_error"] = code
        self._result(text, is_error=True, terminal_reason="api_error", **codes)
        self.quit(1)
