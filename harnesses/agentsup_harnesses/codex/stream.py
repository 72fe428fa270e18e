"""Codex's events."""

import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct

from .. import events as ev
from ..calls import MAX_DETAIL, describe
from ..harness import Reader
from ..rules import Evidence, marked
from ..text_rules import http_status
from ..wire import Json


class Change(Struct, gc=False):
    path: str = ""


class Item(Struct):
    id: str = ""
    type: str = ""
    text: str = ""
    command: str = ""
    status: str = ""
    changes: tuple[Change, ...] = ()
    server: str = ""
    tool: str = ""
    arguments: Any = None


class Problem(Struct):
    message: str = ""


class Tokens(Struct):
    input_tokens: int = 0
    cached_input_tokens: int = 0
    output_tokens: int | None = None


class ThreadStarted(Struct, tag="thread.started"):
    thread_id: str = ""


class TurnStarted(Struct, tag="turn.started"):
    pass


class ItemStarted(Struct, tag="item.started"):
    item: Item | None = None


class ItemUpdated(Struct, tag="item.updated"):
    pass


class ItemCompleted(Struct, tag="item.completed"):
    item: Item | None = None


class Notice(Struct, tag="error"):
    message: str = ""


class TurnCompleted(Struct, tag="turn.completed"):
    usage: Tokens | None = None


class TurnFailed(Struct, tag="turn.failed"):
    error: Problem | str = ""


Line = ThreadStarted | TurnStarted | ItemStarted | ItemUpdated | ItemCompleted | Notice | TurnCompleted | TurnFailed

_OUTCOMES: dict[str, ev.Outcome] = {"failed": "failed", "declined": "denied", "in_progress": "unknown"}


def recognises(event: Json) -> bool:
    return str(event.get("type")).startswith(("thread.", "turn.", "item."))


class CodexReader(Reader):
    wire = Line
    noise = r"WARNING|- To |(\S+ +)?(ERROR|WARN|INFO|DEBUG) +\w+(::|:)"

    def __init__(self, args: Sequence[str], open_calls: Mapping[str, ev.Call]) -> None:
        super().__init__(args, open_calls)
        self._has_schema = any(arg.partition("=")[0] == "--output-schema" for arg in args)
        self._spoke = False
        self._answered = False  # Since the last call began.

    def read(self, line: Line) -> Sequence[ev.Event]:
        match line:
            case ItemCompleted(item=Item() as item):
                return self._completed(item)
            case ItemStarted(item=Item() as item) if call := _call(item):
                self._answered = False
                return (ev.CallStarted(call),)
            case ThreadStarted():
                return (ev.SessionOpened(line.thread_id),)
            case TurnStarted():
                return (ev.TurnStarted(),)
            case Notice():
                self._complain(line.message)
                return (ev.Retrying(),)
            case TurnFailed(error=error):
                self._complain((error if isinstance(error, str) else error.message) or self.report.words)
                return (ev.TurnEnded(ok=False),)
            case TurnCompleted(usage=tokens):
                silent = tokens and tokens.input_tokens and tokens.output_tokens == 0 and not self._spoke
                self.report = marked(
                    {
                        "schema-unanswered": self._has_schema and not self._answered,
                        "no-output": silent,
                    }
                )
                if not tokens:
                    return (ev.TurnEnded(ok=True),)
                usage = ev.Usage(tokens.input_tokens, tokens.cached_input_tokens, tokens.output_tokens or 0)
                return (ev.UsageReported(usage), ev.TurnEnded(ok=True))
        return ev.WORKING

    def _completed(self, item: Item) -> Sequence[ev.Event]:
        if item.type == "agent_message":
            self._spoke = self._answered = True
            return (ev.Text(item.text),)
        if call := self.open_calls.get(item.id) or _call(item):
            self._answered &= call.id in self.open_calls  # Some calls are reported only when they end.
            return (ev.CallEnded(call, _OUTCOMES.get(item.status, "ok")),)
        return () if item.type == "error" else ev.WORKING  # An error item is only a warning.

    def _complain(self, message: str) -> None:
        # Codex has no field for a code, but some messages are the API's JSON body, which does.
        codes = {f"code={code}" for code in re.findall(r'"(?:code|type)": ?"(\w+)"', message[:MAX_DETAIL])}
        self.report = Evidence(frozenset(codes | http_status(message)), message)


def _call(item: Item) -> ev.Call | None:
    match item.type:
        case "command_execution":
            return describe(item.id, "shell", "shell", {"command": _unwrap(item.command)})
        case "file_change":
            return describe(item.id, "write", "patch", {"path": "\n".join(c.path for c in item.changes)})
        case "mcp_tool_call" | "collab_tool_call":
            arguments = item.arguments if isinstance(item.arguments, dict) else {}
            return describe(item.id, "other", f"{item.server}/{item.tool}".lstrip("/"), arguments)
        case "web_search":
            return describe(item.id, "read", "web_search", {})
    return None


def _unwrap(command: str) -> str:
    """The command that the model asked for, out of Codex's `/bin/bash -lc '...'`."""
    if len(command) > 2 * MAX_DETAIL or not (found := re.fullmatch(r"(?s)\S*sh -l?c (.+)", command)):
        return command
    if plain := re.fullmatch(r"'([^']*)'", found[1]):
        return plain[1]
    try:
        (inner,) = shlex.split(found[1])
    except ValueError:
        return command
    return inner
