"""opencode's events as it prints them, and the tool calls in them.

A step is one request to the model, with the calls of its reply. A call is reported only once it has ended.
"""

import re
from datetime import UTC, datetime
from typing import Annotated, Any

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from ..calls import MAX_DETAIL, clip, describe
from ..events import Call, CallEnded, CallKind
from ..parsing.cuts import start_of
from ..session_log import Count


class Cache(Struct):
    read: Count = 0
    write: Count = 0


class Tokens(Struct):
    """No figure includes another."""

    input: Count = 0
    output: Count = 0
    reasoning: Count = 0
    cache: Cache = field(default_factory=Cache)


class Outcome(Struct):
    exit: int | None = None
    timeout: bool = False
    error: Any = None  # True for a script of `execute` that threw.


class Metadata(Struct):
    exit: int | None = None
    metadata: Outcome = field(default_factory=Outcome)  # Version 2 has it one level down.


class Times(Struct):
    start: Annotated[float, Meta(ge=0, le=1e13)] = 0


class State(Struct):
    status: str = ""
    input: dict[str, Any] = {}
    output: str = ""
    error: str = ""
    metadata: Metadata = field(default_factory=Metadata)
    time: Times = field(default_factory=Times)


class Part(Struct):
    id: str = ""
    message_id: str = field(default="", name="messageID")
    text: str = ""
    synthetic: bool = False
    tool: str = ""
    call_id: str = field(default="", name="callID")
    state: State = field(default_factory=State)
    reason: str = ""
    tokens: Tokens = field(default_factory=Tokens)
    cost: Annotated[float, Meta(ge=0, le=1e9)] = 0


class Details(Struct, rename="camel"):
    message: str = ""
    status_code: int | None = None
    response_body: str = ""
    ref: str = ""  # Of the log line that has the cause.


class Response(Struct):
    body: str = ""


class Problem(Struct, rename="camel"):
    """Version 1 gives the first two fields, and version 2 the others."""

    name: str = ""
    data: Details = field(default_factory=Details)
    type: str = ""
    message: str = ""
    status: int | None = None
    response: Response = field(default_factory=Response)
    retry_after_ms: Annotated[float, Meta(ge=0)] = 0

    @property
    def is_of_a_lost_server(self) -> bool:
        """Version 2's client says this when the server that it started has died."""
        return self.type == "unknown" and self.message.startswith(("Transport", "Event stream disconnected"))


class _Line(Struct):
    timestamp: Annotated[float, Meta(ge=0, le=1e13)] = 0  # In milliseconds.
    session_id: str = field(default="", name="sessionID")
    part: Part = field(default_factory=Part)

    @property
    def at(self) -> datetime:
        return datetime.fromtimestamp(self.timestamp / 1000, UTC)


class StepStart(_Line, tag="step_start"):
    pass


class Text(_Line, tag="text"):
    pass


class Reasoning(_Line, tag="reasoning"):
    pass


class ToolUse(_Line, tag="tool_use"):
    pass


class StepFinish(_Line, tag="step_finish"):
    pass


class Error(_Line, tag="error"):
    error: Problem = field(default_factory=Problem)


Line = StepStart | Text | Reasoning | ToolUse | StepFinish | Error


_KINDS: dict[str, CallKind] = {
    **dict.fromkeys(("bash", "shell"), "shell"),
    **dict.fromkeys(("write", "edit", "multiedit", "patch", "apply_patch"), "write"),
    **dict.fromkeys(("read", "glob", "grep", "list", "lsp", "skill"), "read"),
    **dict.fromkeys(("webfetch", "websearch", "codesearch", "todoread", "todowrite"), "read"),
}
_REJECTED = "The user rejected permission"
_DENIED = (
    _REJECTED,
    "The user has specified a rule which prevents you",
    # These are version 2's.
    "Permission denied: ",
    "This non-interactive run cannot ask the user for permission",
    "Blocked by configuration policy",
    "No tool named ",
)
_HIDDEN = "Model tried to call unavailable tool"
_INTERRUPTED = ("Tool execution aborted", "Tool execution interrupted", "[Tool execution was interrupted]")
_TIMED_OUT = "<shell_metadata>\nshell tool terminated command after exceeding timeout"
_PATCHED = r"(?m)^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+)"


def call_ended(part: Part) -> CallEnded:
    state = part.state
    if part.tool == "invalid":  # It stands in for a tool that is denied altogether, or for arguments that are wrong.
        call = _describe(part.call_id, str(state.input.get("tool", "")), {})
        error = str(state.input.get("error", ""))
        if error.startswith(_HIDDEN):
            return CallEnded(replace(call, detail=""), "denied", clip(error))  # Its arguments are not reported.
        return CallEnded(replace(call, kind="read"), "failed", clip(error))  # It did not run, so it changed nothing.
    call = _describe(part.call_id or part.id, part.tool, state.input)
    output = clip(state.output or state.error)
    if state.error.startswith(_DENIED):
        return CallEnded(call, "denied", output)
    if state.error.startswith(_INTERRUPTED):
        return CallEnded(call, "unknown", output)
    outcome = state.metadata.metadata
    if state.status == "error" or outcome.timeout or outcome.error is True:
        return CallEnded(call, "failed", output)
    if call.kind != "shell":
        return CallEnded(call, "ok", output)
    code = outcome.exit if state.metadata.exit is None else state.metadata.exit
    if code is None:  # A command that timed out, was aborted or went into the background is `completed` too.
        return CallEnded(call, "failed" if _TIMED_OUT in output else "unknown", output)
    return CallEnded(call, "failed" if code else "ok", output, code)


def was_rejected(part: Part) -> bool:
    """Its rule was `ask`, and nobody is there to ask. That ends the turn, where a `deny` does not."""
    return part.state.error.startswith(_REJECTED)


def _describe(id: str, tool: str, arguments: dict[str, object]) -> Call:
    kind = _KINDS.get(tool, "other")
    patched = re.findall(_PATCHED, str(arguments.get("patchText", "")))
    if kind == "write" and patched:
        return Call(id, kind, tool, start_of("\n".join(patched), MAX_DETAIL))
    if kind != "other" and "filePath" in arguments:
        arguments = {"path" if name == "filePath" else name: value for name, value in arguments.items()}
    return describe(id, kind, tool, arguments)
