"""The simulated CLI as Gemini CLI."""

from __future__ import annotations

import os
import time

from .. import tokens
from . import Voice, existing, new_id, now, own_folder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

    from . import Json

_REFUSALS = {  # Each with its status and its text.
    "UsageLimit": (429, "You have exhausted your daily quota on this model."),
    "Poisoned": (400, "Corrupted thought signature."),
    "Drop": (1, "terminated"),
}
_TOKENS = {
    "input": tokens.INPUT,
    "cached": tokens.CACHED,
    "output": tokens.OUTPUT - tokens.THINKING,
    "thoughts": tokens.THINKING,
    "total": tokens.INPUT + tokens.OUTPUT,
}


class Dialect(Voice):
    def emit(self, **event: object) -> None:
        super().emit(**event, timestamp=now())

    def starts(self, server: str) -> bool:
        return "--allowed-mcp-server-names" not in self.argv

    def no_session(self) -> None:
        self.quit(42, "Error resuming session: No previous sessions found for this project.")

    def begin(self, prompt: str) -> None:
        self._open_log()
        self.log(id=new_id(), type="user", content=[{"text": prompt}])
        self.emit(type="init", session_id=self.session, model=self.model)
        self.emit(type="message", role="user", content=prompt)

    def _open_log(self) -> None:
        chats = os.path.join(own_folder("GEMINI_CLI_HOME", ""), ".gemini/tmp", os.path.basename(os.getcwd()), "chats")
        ending = f"-{self.session[:8]}.jsonl"
        self.log_path = existing(chats, ending) if self.resumed else None
        if not self.log_path:
            self.log_path = f"{chats}/session-{time.strftime('%Y-%m-%dT%H-%M', time.gmtime())}{ending}"
            self.log(sessionId=self.session, kind="main")

    def hear(self, parts: list[Json]) -> None:
        message = {"id": new_id(), "timestamp": now(), "type": "gemini", "tokens": _TOKENS, "model": self.model}
        self.log(**message)
        calls = [
            {"id": part["id"], "name": "run_shell_command", "args": {"command": part["command"]}, "status": "scheduled"}
            for part in parts
            if part["type"] == "Shell"
        ]
        if calls:
            self.log(**message, toolCalls=calls)

    def say(self, text: str) -> None:
        self.emit(type="message", role="assistant", content=text, delta=True)

    def call(self, id: str, command: str) -> None:
        self.emit(type="tool_use", tool_name="run_shell_command", tool_id=id, parameters={"command": command})

    def called(self, id: str, command: str, output: str, code: int) -> None:
        shown = output.strip()
        if code and not shown:  # Otherwise the stream does not tell that a command failed.
            shown = f"Command exited with code: {code}"
        self.emit(type="tool_result", tool_id=id, status="success", output=shown)

    def _stats(self) -> Json:
        totals = {
            "total_tokens": _TOKENS["total"] * self.replies,
            "input_tokens": _TOKENS["input"] * self.replies,
            "output_tokens": _TOKENS["output"] * self.replies,
            "cached": _TOKENS["cached"] * self.replies,
        }
        return {**totals, "models": {self.model: totals}}

    def succeed(self, text: str) -> None:
        self.emit(type="result", status="success", stats=self._stats())

    def fail(self, reply: Json) -> NoReturn:
        status, text = _REFUSALS.get(reply["type"]) or (reply["status"], reply["message"])
        error = {"type": "Error", "message": f"[API Error: {text}]"}
        self.emit(type="result", status="error", error=error, stats=self._stats())
        self.quit(status % 256)
