"""Cursor's events."""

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
_OUTCOMES: dict[str, ev.Outcome] = {"success": "ok", "rejected": "denied", "permissionDenied": "denied"}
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

    def __init__(self, args: Sequence[str], open_calls: Mapping[str, ev.Call]) -> None:
        super().__init__(args, open_calls)
        self._spoke = False

    def read(self, line: Line) -> Sequence[ev.Event]:
        match line:
            case Assistant(message=Said() as said):
                self._spoke = True
                # With partial output, the pieces are followed by the whole message.
                piece = line.timestamp_ms is not None and line.model_call_id is None
                return (ev.Text("".join(block.text for block in said.content), delta=piece),)
            case ToolCall():
                return _tool_call(line)
            case System(subtype="init"):
                return (ev.SessionOpened(line.session_id), ev.TurnStarted())
            case Retry() | Connection(subtype="reconnecting"):
                return (ev.Retrying(),)
            case Connection():
                return ()
            case Result():
                return self._result(line)
        return ev.WORKING

    def _result(self, line: Result) -> Sequence[ev.Event]:
        ok = not line.is_error and not line.subtype.startswith("error")
        # `result` is all the messages glued together, so it is neither the answer nor the CLI's own words.
        words = "" if ok else line.error or ("" if self._spoke else line.result)
        self.report = Evidence(frozenset(http_status(words)), words)
        events: list[ev.Event] = [ev.Text(line.result)] if ok and line.result and not self._spoke else []
        if t := line.usage:
            sent = t.input_tokens + t.cache_read_tokens + t.cache_write_tokens
            events.append(ev.UsageReported(ev.Usage(sent, t.cache_read_tokens, t.output_tokens)))
        return [*events, ev.TurnEnded(ok)]

    def evidence(self, ending: Ending, exit: Exit, stderr: str) -> Evidence:
        if ending == "died" or (ending == "failed" and not self.report.words):
            text = without(self.noise, stderr)
            fatal = [] if exit.signal else [found.start() for found in re.finditer(_FATAL, text)]
            words = text[fatal[-1] :] if fatal else ""
            return Evidence(frozenset(http_status(words)), words)
        return super().evidence(ending, exit, stderr)


def _tool_call(line: ToolCall) -> Sequence[ev.Event]:
    key = next((key for key in line.tool_call if key.endswith("ToolCall")), "function")
    name, body = key.removesuffix("ToolCall"), _object(line.tool_call.get(key))
    arguments = _object(body.get("args")) or {key: value for key, value in body.items() if key != "result"}
    call = describe(line.call_id, _KINDS.get(name, "other"), name, arguments)
    if line.subtype == "started":
        return (ev.CallStarted(call),)
    if line.subtype != "completed":
        return ev.WORKING
    outcomes = (_OUTCOMES[key] for key in _object(body.get("result")) if key in _OUTCOMES)
    return (ev.CallEnded(call, next(outcomes, "failed")),)


def _object(value: object) -> Json:
    return value if isinstance(value, dict) else {}
