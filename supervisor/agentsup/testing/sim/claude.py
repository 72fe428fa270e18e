"""The simulated CLI as Claude Code."""

from __future__ import annotations

import os
import time

from . import Voice

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

    from . import Json


_ERRORS = {401: "authentication_failed", 403: "authentication_failed", 404: "model_not_found", 429: "rate_limit"}


class Dialect(Voice):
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
        self.emit(type="system", subtype="init", cwd=os.getcwd(), tools=["Bash"], model="simulated")

    def _message(self, role: str, block: Json, **extra: object) -> None:
        model = {"model": "simulated"} if role == "assistant" else {}
        self.emit(type=role, message={"role": role, "content": [block], **model}, parent_tool_use_id=None, **extra)

    def say(self, text: str) -> None:
        self._message("assistant", {"type": "text", "text": text})

    def call(self, id: str, command: str) -> None:
        self._message("assistant", {"type": "tool_use", "id": id, "name": "Bash", "input": {"command": command}})

    def called(self, id: str, command: str, output: str, code: int) -> None:
        self._message("user", {"type": "tool_result", "tool_use_id": id, "content": output, "is_error": bool(code)})

    def _result(self, text: str, **fields: object) -> None:
        usage = {"input_tokens": 100 * self.requests, "output_tokens": 10 * self.requests}
        totals = {"num_turns": self.requests, "usage": usage, "total_cost_usd": self.total / 1000}
        self.emit(type="result", subtype="success", result=text, **totals, **fields)

    def succeed(self, text: str) -> None:
        self._result(text, is_error=False, terminal_reason="completed")

    def fail(self, reply: Json) -> NoReturn:
        status, text, code = {
            "UsageLimit": (429, "You've hit your limit", "usage_limit_reached"),
            "Poisoned": (400, "API Error: 400 `thinking` blocks cannot be modified.", None),
            "Drop": (None, "API Error: Connection dropped", "connection_failed"),
        }.get(reply["type"]) or (reply["status"], f"API Error: {reply['status']} {reply['message']}", None)
        if "resets_in" in reply:
            limit = {"status": "rejected", "resetsAt": int(time.time()) + reply["resets_in"]}
            self.emit(type="rate_limit_event", rate_limit_info=limit)
        error = _ERRORS.get(status or 0, "unknown" if status == 400 else "server_error")
        self._message("assistant", {"type": "text", "text": text}, error=error, is_api_error_message=True)
        codes = {"api_error_status": status, **({"api_error": code} if code else {})}
        self._result(text, is_error=True, terminal_reason="api_error", **codes)
        self.quit(1)
