"""Gemini CLI's chat files: the usage of each request, the calls of subagents, and which commands failed."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from msgspec import Struct, field

from ..calls import clip, describe
from ..events import Call, CallEnded, CallStarted, Outcome
from ..session_log import CommandFailed, Count, LogEntry, LogParser, Moment, RequestUsage, SessionLog
from .stream import KINDS


class Tokens(Struct):
    input: Count | None = None
    cached: Count = 0
    tool: Count = 0  # What the API's own tools, such as its search, added to the prompt.
    output: Count | None = None
    thoughts: Count = 0


class Response(Struct):
    output: str = ""
    error: str = ""


class FunctionResponse(Struct):
    response: Response = field(default_factory=Response)


class Part(Struct, rename="camel"):
    function_response: FunctionResponse | None = None


class ToolCall(Struct, rename="camel"):
    id: str = ""
    name: str = ""
    args: dict[str, Any] = {}
    status: str = ""
    result: tuple[Part, ...] | None = None
    result_display: Any = None


class Line(Struct, rename="camel"):
    """The first line of a file, or a message. A message is written again whenever one of its calls moves on."""

    session_id: str = ""
    kind: str = ""
    id: str = ""
    type: str = ""
    timestamp: Moment | None = None
    model: str = ""
    tokens: Tokens | None = None
    tool_calls: tuple[ToolCall, ...] = ()


_OUTCOMES: dict[str, Outcome] = {"success": "ok", "error": "failed", "cancelled": "unknown"}
_DENIED = r'Tool execution (for ".*" )?denied by policy|Tool ".*" not found|Unauthorized tool call'
# What Gemini tells the model after a command's own output.
_TRAILER = (
    r"(?:\nExit Code: (?P<code>\d{1,9}))?(?P<signal>\nSignal: \w+)?"
    r"(?:\nBackground PIDs: [\d, ]+)?\nProcess Group PGID: \d+\Z"
)


class GeminiParser(LogParser):
    wire = Line
    _subagent = ""  # Its id, if the file is a subagent's.

    def identify(self, line: Line) -> None:
        if line.kind == "subagent":
            self._subagent = line.session_id
        elif line.session_id:  # A file's name has only the start of the id.
            self.foreign = line.session_id != self.session_id

    def read(self, line: Line, at: datetime) -> Sequence[LogEntry]:
        if line.type != "gemini":
            return ()
        entries: list[LogEntry] = []
        if line.model or line.tokens:  # With neither, the CLI made the message up.
            entries += self._count(self._spent(line, at))
        for tool_call in line.tool_calls:
            entries += self._call(tool_call) if self._subagent else _failure(tool_call)
        return entries

    def _spent(self, line: Line, at: datetime) -> RequestUsage:
        tokens = line.tokens or Tokens()
        return RequestUsage(
            request_id=line.id,
            model=line.model,
            at=at,
            input_tokens=(tokens.input or 0) + tokens.tool,
            cached_input_tokens=tokens.cached,
            output_tokens=(tokens.output or 0) + tokens.thoughts,
            aside=bool(self._subagent),
            exact=None not in (tokens.input, tokens.output),
        )

    def _call(self, tool_call: ToolCall) -> list[LogEntry]:
        if tool_call.name == "complete_task":  # This is only how a subagent answers.
            return []
        # The ids come from the clock, so two subagents can have the same.
        call_id = f"{self._subagent}/{tool_call.id}"
        call = describe(call_id, KINDS.get(tool_call.name, "other"), tool_call.name, tool_call.args)
        if tool_call.status not in _OUTCOMES:
            return [CallStarted(call)]
        return [CallStarted(call), _ended(call, tool_call)]


def _failure(tool_call: ToolCall) -> list[LogEntry]:
    """The stream has the agent's own calls, under the same ids, but no exit code of a command that printed."""
    if KINDS.get(tool_call.name) != "shell" or tool_call.status != "success":
        return []
    call = describe(tool_call.id, "shell", tool_call.name, tool_call.args)
    exit_code = _ended(call, tool_call).exit_code
    return [CommandFailed(call, exit_code)] if exit_code else []


def _ended(call: Call, tool_call: ToolCall) -> CallEnded:
    responses = (part.function_response.response for part in tool_call.result or () if part.function_response)
    response = next(responses, Response())
    if tool_call.status != "success":
        outcome = "denied" if re.match(_DENIED, response.error) else _OUTCOMES[tool_call.status]
        return CallEnded(call, outcome, clip(response.error or response.output))
    if call.kind == "shell":
        return _command_ended(call, response.output, tool_call.result_display)
    return CallEnded(call, "ok", clip(response.output))


def _command_ended(call: Call, told: str, shown: object) -> CallEnded:
    """A command's status is `success` however it ended. Only what the model is told says more."""
    text = told.removeprefix("<untrusted_context>\n").removesuffix("\n</untrusted_context>").removeprefix("Output: ")
    # What the user is shown is the bare output, which must not be taken for the trailer.
    start = len(shown) if isinstance(shown, str) and text.startswith(shown) else 0
    trailer = re.compile(_TRAILER).search(text, start)
    if not trailer:  # It was cancelled, timed out or went to the background.
        return CallEnded(call, "unknown", clip(text))
    output = clip(text[: trailer.start()])
    if trailer["signal"]:
        return CallEnded(call, "unknown", output)
    exit_code = int(trailer["code"] or 0)
    return CallEnded(call, "failed" if exit_code else "ok", output, exit_code)


def _files(session_id: str) -> list[str]:
    """The second place is that of its sandbox on macOS."""
    return [f"{home}tmp/*/chats/{_chats(session_id)}" for home in ("", "../.cache/.gemini/")]


def _chats(session_id: str) -> str:
    return f"session-*-{session_id[:8]}.jsonl"


def _beside(session_id: str) -> list[str]:
    return [_chats(session_id), f"{session_id}/*.jsonl"]


def _is_alias(model: str) -> bool:
    return model in ("auto", "pro", "flash", "flash-lite") or model.startswith("auto-gemini-")


SESSION_LOG = SessionLog(parser=GeminiParser, files=_files, beside=_beside, is_alias=_is_alias, hides_calls=True)
