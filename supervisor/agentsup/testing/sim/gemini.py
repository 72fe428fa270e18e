"""The simulated CLI as Gemini CLI."""

from __future__ import annotations

import time

from . import Voice

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

    from . import Json


class Dialect(Voice):
    def emit(self, **event: object) -> None:
        super().emit(**event, timestamp=time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime()))

    def starts(self, server: str) -> bool:
        return "--allowed-mcp-server-names" not in self.argv

    def no_session(self) -> None:
        self.quit(42, "Error resuming session: No previous sessions found for this project.")

    def begin(self, prompt: str) -> None:
        self.emit(type="init", session_id=self.session, model="simulated")
        self.emit(type="message", role="user", content=prompt)

    def say(self, text: str) -> None:
        self.emit(type="message", role="assistant", content=text, delta=True)

    def call(self, id: str, command: str) -> None:
        self.emit(type="tool_use", tool_name="run_shell_command", tool_id=id, parameters={"command": command})

    def called(self, id: str, command: str, output: str, code: int) -> None:
        self.emit(type="tool_result", tool_id=id, status="success", output=output)

    def _stats(self) -> Json:
        return {
            "total_tokens": 110 * self.requests,
            "input_tokens": 100 * self.requests,
            "output_tokens": 10 * self.requests,
        }

    def succeed(self, text: str) -> None:
        self.emit(type="result", status="success", stats=self._stats())

    def fail(self, reply: Json) -> NoReturn:
        status, text = {
            "UsageLimit": (429, "You have exhausted your daily quota on this model."),
            "Poisoned": (400, "Corrupted thought signature."),
            "Drop": (1, "terminated"),
        }.get(reply["type"]) or (reply["status"], reply["message"])
        error = {"type": "Error", "message": f"[API Error: {text}]"}
        self.emit(type="result", status="error", error=error, stats=self._stats())
        self.quit(status % 256)
