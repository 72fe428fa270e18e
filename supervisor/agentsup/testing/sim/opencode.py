"""The simulated CLI as opencode."""

from __future__ import annotations

import json
import os
import sys
import time

from .. import tokens
from . import Voice, now

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

    from . import Json

_REFUSALS: dict[str, Json] = {
    "Poisoned": {"statusCode": 400, "message": "`thinking` blocks in the latest assistant message cannot be modified."},
    "Drop": {"message": "Connection reset by server"},
}
_TOKENS = {
    "total": tokens.INPUT + tokens.OUTPUT,
    "input": tokens.INPUT - tokens.CACHED - tokens.CACHE_WRITE,
    "output": tokens.OUTPUT - tokens.THINKING,
    "reasoning": tokens.THINKING,
    "cache": {"read": tokens.CACHED, "write": tokens.CACHE_WRITE},
}
_COST = 0.001


class Dialect(Voice):
    resume_flag = "--session"
    _message = ""

    def new_session(self) -> str:
        return _new_id("ses")

    def emit(self, **event: object) -> None:
        super().emit(**event, timestamp=time.time_ns() // 10**6, sessionID=self.session)

    def _emit_part(self, event: str, **part: object) -> None:
        self.emit(type=event, part={"id": _new_id("prt"), "messageID": self._message, **part})

    def query(self, servers: Json) -> None:
        if self.argv[:1] == ["db"]:
            print("[]", flush=True)
            self.quit(0)

    def starts(self, server: str) -> bool:
        config = json.loads(os.environ.get("OPENCODE_CONFIG_CONTENT") or "{}")
        return bool(config.get("mcp", {}).get(server, {}).get("enabled", True))

    def no_session(self) -> None:
        self.quit(1, "Error: Session not found")

    def begin(self, prompt: str) -> None:
        """It prints nothing before the first reply."""

    def begin_reply(self) -> None:
        self._message = _new_id("msg")
        self._emit_part("step_start", type="step-start")

    def end_reply(self, is_last: bool) -> None:
        reason = "stop" if is_last else "tool-calls"
        self._emit_part("step_finish", type="step-finish", reason=reason, tokens=_TOKENS, cost=_COST)

    def say(self, text: str) -> None:
        self._emit_part("text", type="text", text=text)

    def call(self, id: str, command: str) -> None:
        """It reports a call only once it has ended."""

    def called(self, id: str, command: str, output: str, code: int) -> None:
        state = {"status": "completed", "input": {"command": command}, "output": output, "metadata": {"exit": code}}
        self._emit_part("tool_use", type="tool", tool="bash", callID=id, state=state)

    def succeed(self, text: str) -> None:
        """It has no terminal event."""

    def fail(self, reply: Json) -> NoReturn:
        if reply["type"] == "UsageLimit":
            self._sleep_on_the_quota(reply["resets_in"])
        data = _REFUSALS.get(reply["type"]) or {"statusCode": reply["status"], "message": reply["message"]}
        self.emit(type="error", error={"name": "APIError", "data": data})
        self.quit(1)

    def _sleep_on_the_quota(self, seconds: int) -> NoReturn:
        error = f"AI_APICallError: Monthly usage limit reached. Resets in {seconds} seconds."
        fields = f'message="stream error" session.id={self.session} small=false error.error="{error}"'
        print(f"timestamp={now()} level=ERROR {fields}", file=sys.stderr, flush=True)
        while True:
            time.sleep(3600)


def _new_id(prefix: str) -> str:
    return f"{prefix}_{os.urandom(13).hex()}"
