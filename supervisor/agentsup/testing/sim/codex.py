"""The simulated CLI as Codex."""

from __future__ import annotations

import json
import time

from . import Voice

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

    from . import Json


class Dialect(Voice):
    resume_flag = "resume"
    items = 0

    def query(self, servers: Json) -> None:
        if "mcp" in self.argv:
            print(json.dumps([{"name": name, "enabled": True} for name in servers]), flush=True)
            self.quit(0)

    def starts(self, server: str) -> bool:
        return f"mcp_servers.{server}.enabled=false" not in self.argv

    def no_session(self) -> None:
        self.quit(1, f"Error: thread/resume failed: no rollout found for thread id {self.session} (code -32600)")

    def begin(self, prompt: str) -> None:
        self.emit(type="thread.started", thread_id=self.session)
        self.emit(type="turn.started")

    def say(self, text: str) -> None:
        self.emit(type="item.completed", item={"id": f"item_{self.items}", "type": "agent_message", "text": text})
        self.items += 1

    def call(self, id: str, command: str) -> None:
        self.emit(type="item.started", item=self._command(command, "", None, "in_progress"))

    def called(self, id: str, command: str, output: str, code: int) -> None:
        self.emit(type="item.completed", item=self._command(command, output, code, "failed" if code else "completed"))
        self.items += 1

    def _command(self, command: str, output: str, code: int | None, status: str) -> Json:
        quoted = "/bin/bash -c '" + command.replace("'", "'\"'\"'") + "'"
        item = {"id": f"item_{self.items}", "type": "command_execution", "command": quoted}
        return {**item, "aggregated_output": output, "exit_code": code, "status": status}

    def succeed(self, text: str) -> None:
        usage = {"input_tokens": 100 * self.total, "cached_input_tokens": 0, "output_tokens": 10 * self.total}
        self.emit(type="turn.completed", usage=usage)

    def fail(self, reply: Json) -> NoReturn:
        reset = time.strftime("%b %d, %Y %I:%M %p", time.localtime(time.time() + reply.get("resets_in", 0)))
        message = {
            "UsageLimit": f"You’ve hit your usage limit. Try again at {reset}.",
            "Poisoned": '{"error": {"code": "invalid_encrypted_content"}}',
            "Drop": "stream disconnected before completion: error decoding response body",
        }.get(reply["type"]) or f"unexpected status {reply['status']}: {reply['message']}"
        self.emit(type="error", message=message)
        self.emit(type="turn.failed", error={"message": message})
        self.quit(1)
