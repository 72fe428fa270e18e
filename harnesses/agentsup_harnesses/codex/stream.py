"""Codex's events."""

import json
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from .. import events as ev
from ..calls import MAX_DETAIL, clip, describe
from ..parsing.lines import Json, as_object
from ..reader import WORKING, Reader, Reported
from ..verdict.evidence import Ending, Evidence, Exit, Sign, is_generic, stated_in
from .errors import is_denial, refusals_in


class Change(Struct, gc=False):
    path: str = ""


class Problem(Struct):
    message: str = ""


class Piece(Struct, gc=False):
    text: str = ""


class McpResult(Struct, gc=False):
    content: tuple[Piece, ...] = ()


class Item(Struct):
    id: str = ""
    type: str = ""
    text: str = ""
    command: str = ""
    aggregated_output: str = ""
    exit_code: int | None = None
    status: str = ""
    changes: tuple[Change, ...] = ()
    server: str = ""
    tool: str = ""
    arguments: Any = None
    result: McpResult | None = None
    error: Problem | None = None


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
# The error that ends a turn comes as a notice too, but without these words.
RETRY = r"^Reconnecting|; retrying \d"


def recognises(event: Json) -> bool:
    return str(event.get("type")).startswith(("thread.", "turn.", "item."))


class CodexReader(Reader):
    wire = Line
    noise = r"WARNING|- To |(\S+ +)?(ERROR|WARN|INFO|DEBUG) +\w+(::|:)"
    error_start = r"(?:Error|ERROR): |\S+ +ERROR codex_(?:api|login|core::(?:auth|client|codex|compact|session))"

    def __init__(self, args: Sequence[str], open_calls: Mapping[str, ev.Call], shape_is_checked: bool) -> None:
        super().__init__(args, open_calls, shape_is_checked)
        self._has_schema = any(arg.partition("=")[0] == "--output-schema" for arg in args)
        self._is_resumed = "resume" in args
        self._heard_model = False
        self._notice = Evidence()  # The latest, in this turn.
        self._has_just_complained = False
        self._answer = ""  # The latest message, unless a call began after it.

    def read(self, line: Line) -> Sequence[ev.Event]:
        self._has_just_complained = isinstance(line, Notice)
        match line:
            case ItemCompleted(item=Item() as item):
                return self._completed(item)
            case ItemStarted(item=Item() as item):
                return self._started(item)
            case ThreadStarted():
                return (ev.SessionOpened(line.thread_id),)
            case TurnStarted():
                return (ev.TurnStarted(),)
            case Notice():
                self._notice = stated_in(line.message)
                return (Reported(self._notice), ev.Retrying()) if re.search(RETRY, line.message) else ()
            case TurnFailed():
                return self._turn_failed(line)
            case TurnCompleted():
                return self._turn_completed(line)
        return WORKING

    def evidence(self, ending: Ending, exit: Exit, report: Evidence, stderr: str) -> Evidence:
        if ending == "completed":
            refused = refusals_in(stderr)
            signs = report.signs | refused.signs
            if exit.stop_hooks and not self._heard_model:
                signs |= {Sign.HOOK_SUSPECTED}
            return Evidence(words=refused.words, signs=signs)
        if ending == "stalled" and self._has_just_complained:  # It has not got past that, whatever it calls it.
            return replace(self._notice, signs=self._notice.signs | {Sign.RETRYING})
        return super().evidence(ending, exit, report, stderr)

    def _started(self, item: Item) -> Sequence[ev.Event]:
        call = _call(item)
        if not call:
            return WORKING
        self._answer = ""
        return (ev.CallStarted(call),)

    def _completed(self, item: Item) -> Sequence[ev.Event]:
        if item.type == "error":  # It is only a warning.
            return ()
        self._heard_model = True
        if item.type == "agent_message":
            self._answer = item.text
            return (ev.Text(item.text),)
        if item.id in self._open_calls:
            return (_ended(self._open_calls[item.id], item),)
        call = _call(item)
        if not call:
            return WORKING
        self._answer = ""
        return (ev.CallStarted(call), _ended(call, item))  # Some calls are reported only when they end.

    def _turn_failed(self, line: TurnFailed) -> Sequence[ev.Event]:
        message = line.error if isinstance(line.error, str) else line.error.message
        notice_says_more = is_generic(message) and self._notice.words
        return Reported(self._notice if notice_says_more else stated_in(message)), ev.TurnEnded(ok=False)

    def _turn_completed(self, line: TurnCompleted) -> Sequence[ev.Event]:
        self._notice = Evidence()
        is_unanswered = self._has_schema and not _is_json(self._answer)  # Codex does not check the answer.
        report = Reported(Evidence(signs=frozenset({Sign.SCHEMA_UNANSWERED} if is_unanswered else ())))
        if not line.usage:
            return report, ev.TurnEnded(ok=True)
        if line.usage.input_tokens and not self._is_resumed:  # After a resume, they include the earlier turns'.
            self._heard_model = True
        usage = ev.Usage(line.usage.input_tokens, line.usage.cached_input_tokens, line.usage.output_tokens or 0)
        return report, ev.UsageReported(usage), ev.TurnEnded(ok=True)


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _ended(call: ev.Call, item: Item) -> ev.CallEnded:
    output = item.aggregated_output
    if item.error:
        output = item.error.message
    elif item.result:
        output = "\n".join(piece.text for piece in item.result.content)
    output = clip(output)
    outcome = _OUTCOMES.get(item.status, "ok")
    if outcome == "ok" and item.exit_code:
        outcome = "failed"
    if outcome == "failed" and is_denial(output):
        outcome = "denied"
    return ev.CallEnded(call, outcome, output, item.exit_code)


def _call(item: Item) -> ev.Call | None:
    match item.type:
        case "command_execution":
            return describe(item.id, "shell", "shell", {"command": _unwrap(item.command)})
        case "file_change":
            return describe(item.id, "write", "patch", {"path": "\n".join(change.path for change in item.changes)})
        case "mcp_tool_call" | "collab_tool_call":
            arguments = as_object(item.arguments)
            return describe(item.id, "other", f"{item.server}/{item.tool}".lstrip("/"), arguments)
        case "web_search":
            return describe(item.id, "read", "web_search", {})
    return None


def _unwrap(command: str) -> str:
    """The command that the model asked for, out of Codex's `/bin/bash -lc '...'`."""
    if len(command) > 2 * MAX_DETAIL:
        return command
    found = re.fullmatch(r"(?s)\S*sh -l?c (.+)", command)
    if not found:
        return command
    plain = re.fullmatch(r"'([^']*)'", found[1])
    if plain:  # shlex is slow.
        return plain[1]
    try:
        (inner,) = shlex.split(found[1])
    except ValueError:
        return command
    return inner
