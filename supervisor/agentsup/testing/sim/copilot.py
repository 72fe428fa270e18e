"""The simulated CLI as Copilot CLI."""

from __future__ import annotations

import json
import os

from .. import tokens
from . import Voice, new_id, now, own_folder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

    from . import Json

_USAGE = {
    "inputTokens": tokens.INPUT,
    "cacheReadTokens": tokens.CACHED,
    "cacheWriteTokens": tokens.CACHE_WRITE,
    "outputTokens": tokens.OUTPUT,
}
_ERROR_TYPES = {401: "authentication", 403: "authentication", 429: "rate_limit"}


class Dialect(Voice):
    def new_session(self) -> str:
        return self.option("--session-id") or new_id()

    def tell(self, kind: str, **data: object) -> None:
        self.emit(type=kind, data=data, id=new_id(), timestamp=now())

    def starts(self, server: str) -> bool:
        return f"--disable-mcp-server={server}" not in self.argv

    def no_session(self) -> None:
        self.quit(1, f"Error: No session, task, or name matched '{self.session}'.")

    def begin(self, prompt: str) -> None:
        home = own_folder("COPILOT_HOME", ".copilot")
        self.log_path = os.path.join(home, "session-state", self.session, "events.jsonl")
        self.log(type="user.message", id=new_id(), data={"content": prompt})
        self.tell("user.message", content=prompt)

    def begin_reply(self) -> None:
        self.tell("assistant.turn_start")

    def hear(self, parts: list[Json]) -> None:
        self.log(type="session.usage_record", id=new_id(), data={"usage": {"model": self.model, **_USAGE}})

    def say(self, text: str) -> None:
        self.tell("assistant.message_delta", deltaContent=text)
        self.tell("assistant.message", content=text)

    def call(self, id: str, command: str) -> None:
        self.tell("assistant.message", content="")
        self.tell("tool.execution_start", toolCallId=id, toolName="bash", arguments={"command": command})

    def called(self, id: str, command: str, output: str, code: int) -> None:
        result = {"content": f"{output}\n<shellId: 0 completed with exit code {code}>"}
        self.tell(
            "tool.execution_complete", toolCallId=id, success=True, result=result, shellExecution={"exitCode": code}
        )

    def succeed(self, text: str) -> None:
        self.emit(type="result", timestamp=now(), sessionId=self.session, exitCode=0)

    def fail(self, reply: Json) -> NoReturn:
        status, message, code = _refusal(reply)
        body = json.dumps({"message": message})
        self.tell("model.call_failure", statusCode=status, errorMessage=body, errorCode=code)
        kind = _ERROR_TYPES.get(status or 0, "query")
        self.tell("session.error", errorType=kind, message=f"{status or ''} {message}".strip(), statusCode=status)
        self.emit(type="result", timestamp=now(), sessionId=self.session, exitCode=1)
        self.quit(1)


def _refusal(reply: Json) -> tuple[int | None, str, str]:
    """Its status, its message and its code."""
    match reply["type"]:
        case "UsageLimit":
            message = f"You've exceeded your weekly rate limit. Please try again in {reply['resets_in']} seconds."
            return 429, message, "user_weekly_rate_limited"
        case "Poisoned":
            return 400, "`thinking` blocks in the latest assistant message cannot be modified.", ""
        case "Drop":
            return None, "Failed native model HTTP request: error decoding response body", ""
    return reply["status"], reply["message"], reply["code"]
