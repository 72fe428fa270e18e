"""Gemini CLI's events."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct

from .. import events as ev
from ..calls import describe
from ..harness import Exit, Reader
from ..rules import Ending, Evidence
from ..text_rules import http_status, without
from ..wire import Json


class Problem(Struct):
    type: str = ""
    message: str = ""


class Stats(Struct):
    total_tokens: int | None = None
    input_tokens: int = 0
    cached: int = 0
    output_tokens: int = 0


class Init(Struct, tag="init"):
    session_id: str = ""


class Message(Struct, tag="message", gc=False):
    role: str = "assistant"
    content: str = ""


class ToolUse(Struct, tag="tool_use"):
    tool_id: str = ""
    tool_name: str = ""
    parameters: dict[str, Any] = {}


class ToolResult(Struct, tag="tool_result"):
    tool_id: str = ""
    status: str = ""
    output: str = ""
    error: Problem | None = None


class Notice(Struct, tag="error"):
    message: str = ""


class Result(Struct, tag="result"):
    status: str = ""
    error: Problem | None = None
    stats: Stats | None = None


Line = Init | Message | ToolUse | ToolResult | Notice | Result

_READS = "read_file read_many_files list_directory glob grep_search search_file_content google_web_search"
KINDS: dict[str, ev.CallKind] = {
    "run_shell_command": "shell",
    **dict.fromkeys(("write_file", "replace"), "write"),
    **dict.fromkeys((*_READS.split(), "web_fetch", "update_topic", "write_todos"), "read"),
}
_DENIALS = ("tool_not_registered", "policy_violation")
# A command that is cancelled or killed has the status `success`, and only these words of Gemini's tell.
_CUT_OFF = ("Command cancelled by user.", "Command was automatically cancelled", "Command terminated by signal")
# Gemini adds this to every 429, whatever its cause.
_BOILERPLATE = r"\nPlease wait and try again later.*"


def recognises(event: Json) -> bool:
    kind = event.get("type")
    return kind in ("init", "message", "tool_use", "tool_result") or (kind == "result" and "status" in event)


class GeminiReader(Reader):
    wire = Line
    noise = r"(?i:warn)|YOLO mode|Approval mode overridden|MCP issues|Ripgrep|Loaded cached|\[WARN"

    def __init__(self, args: Sequence[str], open_calls: Mapping[str, ev.Call]) -> None:
        super().__init__(args, open_calls)
        self._replied = False  # Since the last tool result.
        self._heard_model = False
        self._notice = ""

    def read(self, line: Line) -> Sequence[ev.Event]:
        if type(line) is Message:
            if line.role != "assistant":
                return ev.WORKING
            self._replied = self._heard_model = True
            self._notice = ""
            return (ev.Text(line.content, delta=True),)
        match line:
            case ToolUse():
                self._heard_model, self._notice = True, ""
                kind = KINDS.get(line.tool_name, "other")
                return (ev.CallStarted(describe(line.tool_id, kind, line.tool_name, line.parameters)),)
            case ToolResult(error=error) if call := self.open_calls.get(line.tool_id):
                self._replied = False
                if error and error.type == "stop_execution":  # It prints no notice of this, and reports success.
                    self._notice = "Agent execution stopped by a hook"
                if error and error.type in _DENIALS:
                    return (ev.CallEnded(call, "denied"),)
                if line.output.startswith(_CUT_OFF):
                    return (ev.CallEnded(call, "unknown"),)
                return (ev.CallEnded(call, "failed" if line.status == "error" else "ok"),)
            case Init():
                return (ev.SessionOpened(line.session_id), ev.TurnStarted())
            case Notice():
                self._notice = line.message
            case Result():
                return self._result(line)
        return ()

    def lost_line(self) -> None:
        self._replied = True  # It may have been the reply.

    def _result(self, line: Result) -> Sequence[ev.Event]:
        ok = line.status == "success" or not (line.status or line.error)
        marks, words = set(), self._notice
        if line.error:
            words = re.sub(_BOILERPLATE, "", line.error.message)
            marks = {f"type={line.error.type}"}
        elif not ok:
            marks = {"no-error-given"}
        elif not self._replied:
            unsent = line.stats and line.stats.total_tokens == 0 and not self._heard_model
            marks = {"request-unsent" if unsent else "empty-reply"}
        if self._replied and words.startswith("Agent execution"):  # A hook spoke after the work was done.
            words = ""
        self.report = Evidence(frozenset(marks), words)
        if not (stats := line.stats):
            return (ev.TurnEnded(ok),)
        with_thinking = (stats.total_tokens or 0) - stats.input_tokens
        usage = ev.Usage(stats.input_tokens, stats.cached, max(stats.output_tokens, with_thinking))
        return (ev.UsageReported(usage), ev.TurnEnded(ok))

    def evidence(self, ending: Ending, exit: Exit, stderr: str) -> Evidence:
        if ending == "failed":
            status = _status(exit) or http_status(self.report.words)
            return Evidence(self.report.marks | status, self.report.words)
        # Retries show on stderr alone, in no order with stdout: once the model has spoken they may be old.
        if ending == "stalled" and not self._heard_model:
            notices = re.findall(r"(?m)^Attempt \d+ failed.*", without(self.noise, stderr))
            if notices:
                return Evidence(frozenset({"retrying"} | http_status(notices[-1])), notices[-1])
        return super().evidence(ending, exit, stderr)


def _status(exit: Exit) -> set[str]:
    """After an API error, Gemini exits with the HTTP status modulo 256."""
    code = exit.exit_code or 0
    if code >= 144:
        return {f"http={code + 256}"}
    return {f"http={code + 512}"} if 8 <= code <= 19 else set()
