"""The simulated CLI as Codex.

It has no sandbox. A command with the words `Read-only file system` in it stands for one that the sandbox stops at
once, and is only in the session log. So is `Tool("clock.sleep", {"duration_ms": ...})`.
"""

from __future__ import annotations

import json
import time

from .. import tokens
from . import Voice, existing, new_id, own_folder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

    from . import Json

_STOPPED_BY_SANDBOX = "Read-only file system"


class Dialect(Voice):
    resume_flag = "resume"
    items = 0

    def new_session(self) -> str:
        """A UUID of version 7, which starts with the time."""
        stamp = f"{time.time_ns() // 10**6:012x}"
        return f"{stamp[:8]}-{stamp[8:]}-7{new_id()[15:]}"

    def query(self, servers: Json) -> None:
        if "mcp" in self.argv:
            print(json.dumps([{"name": name, "enabled": True} for name in servers]), flush=True)
            self.quit(0)

    def starts(self, server: str) -> bool:
        return f"mcp_servers.{server}.enabled=false" not in self.argv

    def no_session(self) -> None:
        self.quit(1, f"Error: thread/resume failed: no rollout found for thread id {self.session} (code -32600)")

    def begin(self, prompt: str) -> None:
        if "--ephemeral" not in self.argv:
            self._open_log()
        self.log(type="event_msg", payload={"type": "task_started"})
        self.emit(type="thread.started", thread_id=self.session)
        self.emit(type="turn.started")

    def _open_log(self) -> None:
        sessions = f"{own_folder('CODEX_HOME', '.codex')}/sessions"
        self.log_path = existing(sessions, f"{self.session}.jsonl") if self.resumed else None
        if not self.log_path:
            self.log_path = f"{sessions}/{time.strftime('%Y/%m/%d/rollout-%Y-%m-%dT%H-%M-%S')}-{self.session}.jsonl"
            header = {"session_id": self.session, "id": self.session, "history_mode": "paginated"}
            self.log(type="session_meta", payload=header)

    def hear(self, parts: list[Json]) -> None:
        for part in parts:
            self.log(type="response_item", payload=_response_item(part))
        record = {"session_id": self.session, "response_id": f"resp_{new_id()}", "model": self.model}
        self.log(type="token_usage_record", payload={**record, "usage": tokens.codex()})

    def use(self, part: Json) -> None:
        if part["name"] != "clock.sleep":
            super().use(part)
        time.sleep(part["arguments"]["duration_ms"] / 1000)
        self._log_answer(part["id"], "Sleep completed.")

    def _log_answer(self, id: str, output: str) -> None:
        self.log(type="response_item", payload={"type": "function_call_output", "call_id": id, "output": output})

    def say(self, text: str) -> None:
        self.emit(type="item.completed", item={"id": f"item_{self.items}", "type": "agent_message", "text": text})
        self.items += 1

    def call(self, id: str, command: str) -> None:
        if _STOPPED_BY_SANDBOX not in command:
            self.emit(type="item.started", item=self._command(command, "", None, "in_progress"))

    def called(self, id: str, command: str, output: str, code: int) -> None:
        if _STOPPED_BY_SANDBOX not in command:
            status = "failed" if code else "completed"
            self.emit(type="item.completed", item=self._command(command, output, code, status))
            self.items += 1
            item = {"type": "CommandExecution", "id": id, "command": ["/bin/bash", "-c", command], "status": status}
            self.log(type="event_msg", payload={"type": "item_completed", "item": {**item, "exit_code": code}})
        self._log_answer(id, f"Wall time: 0.0000 seconds\nProcess exited with code {code}\nOutput:\n{output}")

    def _command(self, command: str, output: str, code: int | None, status: str) -> Json:
        quoted = "/bin/bash -c '" + command.replace("'", "'\"'\"'") + "'"
        item = {"id": f"item_{self.items}", "type": "command_execution", "command": quoted}
        return {**item, "aggregated_output": output, "exit_code": code, "status": status}

    def succeed(self, text: str) -> None:
        self.emit(type="turn.completed", usage=tokens.codex(self.total))

    def fail(self, reply: Json) -> NoReturn:
        message = _complaint(reply)
        self.emit(type="error", message=message)
        self.emit(type="turn.failed", error={"message": message})
        self.quit(1)


def _response_item(part: Json) -> Json:
    if part["type"] == "Say":
        return {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": part["text"]}]}
    call = {"type": "function_call", "call_id": part["id"]}
    if part["type"] == "Shell":
        return {**call, "name": "exec_command", "arguments": json.dumps({"cmd": part["command"]})}
    namespace, _, name = part["name"].rpartition(".")
    return {**call, "namespace": namespace, "name": name, "arguments": json.dumps(part["arguments"])}


def _complaint(reply: Json) -> str:
    match reply["type"]:
        case "UsageLimit":
            reset = time.strftime("%b %d, %Y %I:%M %p", time.localtime(time.time() + reply["resets_in"]))
            return f"You’ve hit your usage limit. Try again at {reset}."
        case "Poisoned":
            return '{"error": {"code": "invalid_encrypted_content"}}'
        case "Drop":
            return "stream disconnected before completion: error decoding response body"
    return f"unexpected status {reply['status']}: {reply['message']}"
