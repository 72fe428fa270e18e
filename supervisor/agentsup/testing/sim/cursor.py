"""The simulated CLI as Cursor, after its documentation and public captures."""

from __future__ import annotations

import os

from .. import tokens
from . import Voice

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

    from . import Json


_REFUSALS = {
    "UsageLimit": "ActionRequiredError: Weekly usage limit reached. It resets in 5 days.",
    "Poisoned": "NonRetriableError: Corrupted thought signature.",  # Invented: no real one has been captured.
    401: "⚠ Warning: The provided API key is invalid.",
    429: "RetriableError: [resource_exhausted] Error",
}


class Dialect(Voice):
    def emit(self, **event: object) -> None:
        super().emit(**event, session_id=self.session)

    def starts(self, server: str) -> bool:
        return "--approve-mcps" in self.argv

    def no_session(self) -> None:
        """Cursor opens an empty chat under the id."""

    def begin(self, prompt: str) -> None:
        self.emit(type="system", subtype="init", apiKeySource="env", cwd=os.getcwd(), model=self.model)
        self.emit(type="user", message={"role": "user", "content": [{"type": "text", "text": prompt}]})

    def say(self, text: str) -> None:
        self.emit(type="assistant", message={"role": "assistant", "content": [{"type": "text", "text": text}]})

    def call(self, id: str, command: str) -> None:
        shell = {"args": {"command": command}}
        self.emit(type="tool_call", subtype="started", call_id=id, tool_call={"shellToolCall": shell})

    def called(self, id: str, command: str, output: str, code: int) -> None:
        result = {"failure" if code else "success": {"exitCode": code, "stdout": output, "stderr": ""}}
        shell = {"args": {"command": command}, "result": result}
        self.emit(type="tool_call", subtype="completed", call_id=id, tool_call={"shellToolCall": shell})

    def succeed(self, text: str) -> None:
        usage = {
            "inputTokens": (tokens.INPUT - tokens.CACHED) * self.replies,
            "cacheReadTokens": tokens.CACHED * self.replies,
            "outputTokens": tokens.OUTPUT * self.replies,
        }
        self.emit(type="result", subtype="success", is_error=False, result=text, request_id=self.session, usage=usage)

    def fail(self, reply: Json) -> NoReturn:
        self.quit(1, _REFUSALS.get(reply.get("status", reply["type"]), "RetriableError: Connection stalled"))
