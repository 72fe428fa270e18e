"""Cursor's events."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct

from .. import events as ev
from ..calls import clip, describe
from ..parsing.lines import Json, as_object
from ..reader import WORKING, Reader, Reported
from ..verdict.evidence import Ending, Evidence, Exit, is_generic, stated_in, without


class Block(Struct):
    text: str = ""


class Said(Struct):
    content: tuple[Block, ...] = ()


class Tokens(Struct, rename="camel"):
    input_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0


class System(Struct, tag="system"):
    subtype: str = ""
    session_id: str = ""


class User(Struct, tag="user"):
    pass


class Thinking(Struct, tag="thinking"):
    pass


class Connection(Struct, tag="connection"):
    subtype: str = ""


class Retry(Struct, tag="retry"):
    pass


class Assistant(Struct, tag="assistant"):
    message: Said | None = None
    timestamp_ms: float | None = None
    model_call_id: str | None = None


class ToolCall(Struct, tag="tool_call"):
    subtype: str = ""
    call_id: str = ""
    tool_call: dict[str, Any] = {}


class Result(Struct, tag="result"):
    subtype: str = ""
    session_id: str = ""
    is_error: bool = False
    result: str = ""
    error: str = ""
    usage: Tokens | None = None


Line = System | User | Thinking | Connection | Retry | Assistant | ToolCall | Result

_KINDS: dict[str, ev.CallKind] = {
    "shell": "shell",
    **dict.fromkeys(("edit", "write", "delete"), "write"),
    **dict.fromkeys(("read", "glob", "grep", "ls", "semSearch", "readLints", "updateTodos"), "read"),
}
# How the lines start that Cursor prints in place of a result. A bare `Error:` can be any crash.
_FATAL = (
    r"(?m)^\W{0,3}(?:Error: )?(?:(?:ActionRequired|Retriable|NonRetriable|Connect)Error:|T: |You.ve hit your"
    r"|Authentication required|Cannot use this model|Failed to reach|Workspace Trust|Aborting operation"
    r"|Warning: The provided API key|Chat \S+ may still|\[(?:unavailable|canceled|resource_exhausted)\])"
)


def recognises(event: Json) -> bool:
    kind = event.get("type")
    if kind == "system":
        return "apiKeySource" in event and "tools" not in event
    return kind in ("tool_call", "thinking") or (kind == "result" and "request_id" in event)


class CursorReader(Reader):
    wire = Line
    chores = frozenset({"updateTodos"})

    def __init__(self, args: Sequence[str], open_calls: Mapping[str, ev.Call], shape_is_checked: bool) -> None:
        super().__init__(args, open_calls, shape_is_checked)
        self._spoke = False
        self._opened = False

    def read(self, line: Line) -> Sequence[ev.Event]:
        match line:
            case Assistant(message=Said() as said):
                self._spoke = True
                # With partial output, the pieces are followed by the whole message.
                piece = line.timestamp_ms is not None and line.model_call_id is None
                return (ev.Text("".join(block.text for block in said.content), delta=piece),)
            case ToolCall():
                return self._tool_call(line)
            case System(subtype="init"):
                self._opened = True
                return (ev.SessionOpened(line.session_id), ev.TurnStarted())
            case Retry() | Connection(subtype="reconnecting"):
                return (ev.Retrying(),)
            case Connection():
                return ()
            case Result():
                return self._result(line)
        return WORKING

    def _tool_call(self, line: ToolCall) -> Sequence[ev.Event]:
        key = next((key for key in line.tool_call if key.endswith("ToolCall")), "function")
        name = key.removesuffix("ToolCall")
        body = as_object(line.tool_call.get(key))
        arguments = as_object(body.get("args")) or {field: value for field, value in body.items() if field != "result"}
        call = describe(line.call_id, _KINDS.get(name, "other"), name, arguments)
        if line.subtype == "started":
            return (ev.CallStarted(call),)
        if line.subtype != "completed":
            return WORKING
        result = as_object(body.get("result"))
        if call.id in self._open_calls:  # The end of a call may leave out its arguments.
            return (_ended(self._open_calls[call.id], result),)
        return (ev.CallStarted(call), _ended(call, result))

    def _result(self, line: Result) -> Sequence[ev.Event]:
        ok = not line.is_error and not line.subtype.startswith("error")
        # `result` is all the messages glued together, so once there are any it says nothing new.
        news = "" if self._spoke else line.result
        events: list[ev.Event] = [Reported(Evidence() if ok else stated_in(line.error or news))]
        if line.session_id and not self._opened:
            events.append(ev.SessionOpened(line.session_id))
        if ok and news:
            events.append(ev.Text(news))
        if line.usage:
            tokens = line.usage
            sent = tokens.input_tokens + tokens.cache_read_tokens + tokens.cache_write_tokens
            events.append(ev.UsageReported(ev.Usage(sent, tokens.cache_read_tokens, tokens.output_tokens)))
        return [*events, ev.TurnEnded(ok)]

    def evidence(self, ending: Ending, exit: Exit, report: Evidence, stderr: str) -> Evidence:
        if ending == "died" and exit.signal:
            return Evidence()
        if ending == "died" or (ending == "failed" and is_generic(report.words)):
            text = without(self.noise, stderr)
            starts = [found.start() for found in re.finditer(_FATAL, text)]
            if starts:
                return stated_in(text[starts[-1] :])
            return Evidence() if ending == "died" else report
        return super().evidence(ending, exit, report, stderr)


def _ended(call: ev.Call, result: Json) -> ev.CallEnded:
    """A result has one object, whose key is the outcome: `success`, `failure`, `writePermissionDenied` and so on."""
    key = next((key for key, value in result.items() if isinstance(value, dict)), "")
    body = as_object(result.get(key))
    outcome: ev.Outcome = "failed"
    if "success" in result:
        outcome = "ok"
    elif key == "rejected" or key.lower().endswith("permissiondenied"):
        outcome = "denied"
    texts = [body.get(name) for name in ("stdout", "stderr", "error", "reason")]
    output = "\n".join(text for text in texts if text and isinstance(text, str))
    exit_code = body.get("exitCode")
    return ev.CallEnded(call, outcome, clip(output), exit_code if isinstance(exit_code, int) else None)
