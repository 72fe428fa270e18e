"""Codex's rollout files, one for each thread: the usage of each request, and the calls that the stream omits.

The model's request for a call and the answer to it are always logged. There is an `item_completed` just if the stream
of that thread has the call: mostly between the two, but at times a moment after the answer. Only the root thread's
stream is printed.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from ..calls import clip, describe
from ..events import Call, CallEnded, CallStarted, Outcome
from ..parsing.lines import as_object, parse
from ..session_log import Count, LogEntry, LogParser, Moment, RequestUsage, SessionLog
from .errors import is_denial
from .invocation import GRAMMAR


class Tokens(Struct):
    input_tokens: Count | None = None
    cached_input_tokens: Count = 0
    cache_write_input_tokens: Count = 0
    output_tokens: Count | None = None


class TokenCount(Struct):
    total_token_usage: Tokens | None = None
    last_token_usage: Tokens | None = None


class Item(Struct):
    type: str = ""
    id: str = ""
    status: str = ""
    command: tuple[str, ...] = ()
    aggregated_output: str = ""
    exit_code: int | None = None
    changes: dict[str, Any] = {}
    server: str = ""
    tool: str = ""
    arguments: Any = None
    agent_thread_id: str = ""
    receiver_thread_ids: tuple[str, ...] = ()


class Guardian(Struct):
    model: str = ""


class Settings(Struct):
    service_tier: str | None = None


class Text(Struct):
    text: str = ""


class Payload(Struct):
    type: str = ""
    # The first line.
    id: str | None = None
    session_id: str = ""
    history_mode: str = ""
    subagent_history_start_ordinal: int = 0
    thread_settings: Settings | None = None
    # A request.
    response_id: str = ""
    model: str = ""
    usage: Tokens | None = None
    info: TokenCount | None = None
    # A request of the reviewer that `--approve-for-me` asks.
    guardian: Guardian | None = None
    token_usage: Tokens | None = None
    # A message, a call, its answer, or its item.
    role: str = ""
    call_id: str = ""
    namespace: str = ""
    name: str = ""
    arguments: str = ""
    input: str = ""
    output: str | tuple[Text, ...] = ""
    item: Item | None = None


class Line(Struct):
    type: str = ""
    timestamp: Moment | None = None
    ordinal: int = 0
    payload: Payload = field(default_factory=Payload)


_OUTCOMES: dict[str, Outcome] = {"completed": "ok", "failed": "failed", "declined": "denied"}
_IN_SCRIPT = "exec-"  # How the ids of the items start that a script caused.
_MAX_UNCONFIRMED = 1000


class CodexParser(LogParser):
    wire = Line

    def __init__(self, session_id: str, since: datetime, until: datetime | None = None) -> None:
        super().__init__(session_id, since, until)
        self._header: Payload | None = None
        self._is_subagent = False
        self._tier: str | None = None
        self._model = ""
        self._has_records = False  # Of each request. An older Codex, such as 0.151, has only a running count.
        self._total: Tokens | None = None
        self._total_has_grown = False
        self._own_from = 0  # A subagent's file starts with a copy of its parent's history, stamped anew.
        self._unbilled: datetime | None = None  # When the model last spoke, if no usage has followed.
        self._open: dict[str, Call] = {}  # Given as started, by id.
        # Commands that the model asked for and that have no item so far, by id. Each ends as it is here, if at all.
        self._unconfirmed: dict[str, Call | CallEnded] = {}

    def identify(self, line: Line) -> None:
        if line.payload.thread_settings:
            self._tier = line.payload.thread_settings.service_tier
        if line.type == "turn_context":
            self._model = line.payload.model
        if line.payload.info:  # The count is repeated with each report of the rate limits.
            self._total_has_grown = line.payload.info.total_token_usage != self._total
            self._total = line.payload.info.total_token_usage
        if line.type != "session_meta" or self._header:
            return
        self._header = line.payload
        self._is_subagent = line.payload.session_id not in ("", line.payload.id)
        self._own_from = line.payload.subagent_history_start_ordinal
        if line.payload.history_mode != "paginated":
            self.problem = "is in an older format, which does not say which commands were reported"

    def read(self, line: Line, at: datetime) -> Sequence[LogEntry]:
        payload = line.payload
        if line.ordinal < self._own_from:
            return ()
        if line.type == "token_usage_record":
            self._unbilled = None
            self._has_records = True
            return self._count(self._spent(line, at))
        if payload.info and self._total_has_grown and not self._has_records:
            self._unbilled = None
            counted = Payload(model=self._model, usage=payload.info.last_token_usage, response_id=self._id_of_count())
            return self._count(self._spent(replace(line, payload=counted), at))
        if payload.type == "raw_response_completed" and payload.guardian:
            return self._count(self._spent(line, at))
        if payload.role == "assistant" or payload.type in ("reasoning", "function_call", "custom_tool_call"):
            self._unbilled = at
            return [*self._hidden(), *self._calls(payload)]
        return self._calls(payload)

    def _calls(self, payload: Payload) -> Sequence[LogEntry]:
        if not self._header or self._header.history_mode != "paginated":
            return ()
        match payload.type:
            case "function_call" | "custom_tool_call":
                return self._asked(payload)
            case "function_call_output" | "custom_tool_call_output":
                return self._answered(payload)
            case "item_completed" if payload.item:
                return self._completed(payload.item)
        return ()

    def finish(self, reported: Collection[Call]) -> Sequence[LogEntry]:
        if self._unbilled:
            self.problem = self.problem or "has a reply without its usage"
        entries = [*super().finish(reported), *self._hidden()]
        # A command that is still running has no item yet. The stream has it, unless it had only just begun.
        known = set() if self._is_subagent else {call.detail for call in reported}
        for unconfirmed in self._unconfirmed.values():
            call = _call_of(unconfirmed)
            if call.detail not in known:
                entries.append(CallStarted(call))
                if isinstance(unconfirmed, CallEnded):
                    entries.append(unconfirmed)
        return entries

    def _id_of_count(self) -> str:
        total = self._total or Tokens()
        return f"{self.session_id}/{total.input_tokens}/{total.output_tokens}"

    def _spent(self, line: Line, at: datetime) -> RequestUsage:
        payload = line.payload
        tokens = payload.usage or payload.token_usage or Tokens()
        return RequestUsage(
            request_id=payload.response_id or f"{self.session_id}/{line.ordinal}",
            model=payload.guardian.model if payload.guardian else payload.model,
            at=at,
            input_tokens=tokens.input_tokens or 0,
            cached_input_tokens=tokens.cached_input_tokens,
            cache_write_tokens=tokens.cache_write_input_tokens,
            output_tokens=tokens.output_tokens or 0,
            tier=(("service_tier", self._tier),) if self._tier and not payload.guardian else (),
            aside=self._is_subagent or payload.guardian is not None,
            exact=None not in (tokens.input_tokens, tokens.output_tokens),
        )

    def _asked(self, payload: Payload) -> Sequence[LogEntry]:
        if payload.name == "exec" and payload.type == "custom_tool_call":
            for command in _commands_in_script(payload.call_id, payload.input):
                self._await_item(command)
            return ()
        call = _requested_call(payload)
        if call and (self._is_subagent or call.name == "sleep"):
            self._open[call.id] = call
            return [CallStarted(call)]
        if call and call.kind == "shell":
            self._await_item(call)
        return ()

    def _await_item(self, call: Call) -> None:
        if len(self._unconfirmed) < _MAX_UNCONFIRMED:
            self._unconfirmed[call.id] = call
        else:
            self.problem = "has too many commands whose fate is unknown"

    def _answered(self, payload: Payload) -> Sequence[LogEntry]:
        answer = payload.output if isinstance(payload.output, str) else "".join(part.text for part in payload.output)
        if payload.call_id in self._open:
            ended = _ending(self._open[payload.call_id], answer)
            if ended:
                del self._open[payload.call_id]
                return [ended]
        elif payload.type == "custom_tool_call_output":
            return self._script_answered(payload.call_id, answer)
        elif payload.call_id in self._unconfirmed:
            call = _call_of(self._unconfirmed.pop(payload.call_id))
            ended = _ending(call, answer)
            if ended and ended.outcome == "unknown":  # Interrupted, perhaps after the stream gave its start.
                self._unconfirmed[call.id] = ended
            elif ended:
                return self._ended_without_item(ended)
        return ()

    def _script_answered(self, script_id: str, answer: str) -> Sequence[LogEntry]:
        calls = [
            _call_of(unconfirmed) for key, unconfirmed in self._unconfirmed.items() if key.startswith(f"{script_id}/")
        ]
        heading, _, printed = answer.partition("\nOutput:\n")
        if not calls or heading.startswith("Script running"):
            return ()
        ended = _only_ending(calls[0], heading, printed) if calls[0].id == f"{script_id}/only" else None
        if ended:
            del self._unconfirmed[ended.call.id]
            return self._ended_without_item(ended)
        for call in calls:
            self._unconfirmed[call.id] = CallEnded(call, "unknown", clip(printed))
        return ()

    def _ended_without_item(self, ended: CallEnded) -> Sequence[LogEntry]:
        if ended.exit_code is None:  # It never ran, so no item is on its way.
            return [CallStarted(ended.call), ended]
        self._unconfirmed[ended.call.id] = ended  # The item may yet come before the next reply.
        return ()

    def _hidden(self) -> Sequence[LogEntry]:
        """The commands that have exited and still have no item."""
        entries: list[LogEntry] = []
        for unconfirmed in list(self._unconfirmed.values()):
            if isinstance(unconfirmed, CallEnded) and unconfirmed.exit_code is not None:
                del self._unconfirmed[unconfirmed.call.id]
                entries += [CallStarted(unconfirmed.call), unconfirmed]
        return entries

    def _completed(self, item: Item) -> Sequence[LogEntry]:
        self.subagents.update(item.receiver_thread_ids)
        if item.agent_thread_id:
            self.subagents.add(item.agent_thread_id)
        self._unconfirmed.pop(item.id, None)
        call = _completed_call(item)
        if not call:
            return ()
        in_script = item.id.startswith(_IN_SCRIPT)
        if in_script and call.kind == "shell":
            self._settle_script_command(call)
        ended = CallEnded(call, _OUTCOMES.get(item.status, "unknown"), clip(item.aggregated_output), item.exit_code)
        if item.id in self._open:
            return [replace(ended, call=self._open.pop(item.id))]
        return [CallStarted(call), ended] if in_script and self._is_subagent else []

    def _settle_script_command(self, ran: Call) -> None:
        """Its id is not the script's, so it is found by its text, or else taken for the latest computed command."""
        waiting = [_call_of(unconfirmed) for unconfirmed in reversed(self._unconfirmed.values())]
        same = [call for call in waiting if call.detail == ran.detail]
        computed = [call for call in waiting if call.name == "script"]
        candidates = same or computed
        if candidates:
            del self._unconfirmed[candidates[0].id]


def _call_of(unconfirmed: Call | CallEnded) -> Call:
    return unconfirmed if isinstance(unconfirmed, Call) else unconfirmed.call


def _requested_call(payload: Payload) -> Call | None:
    arguments = parse(payload.arguments.encode()) or {}
    if payload.namespace.startswith("mcp__"):
        server = payload.namespace.removeprefix("mcp__")
        return describe(payload.call_id, "other", f"{server}/{payload.name}", arguments)
    match payload.name:
        case "exec_command":
            return describe(payload.call_id, "shell", "shell", {"command": arguments.get("cmd")})
        case "apply_patch":
            paths = re.findall(r"(?m)^\*\*\* (?:Add|Update|Delete) File: (.+)", payload.input)
            return describe(payload.call_id, "write", "patch", {"path": "\n".join(paths)})
        case "sleep":
            return describe(payload.call_id, "read", "sleep", arguments)
    return None


def _completed_call(item: Item) -> Call | None:
    match item.type:
        case "CommandExecution" if item.command:  # The shell, its flag, and the command.
            return describe(item.id, "shell", "shell", {"command": item.command[-1]})
        case "FileChange":
            return describe(item.id, "write", "patch", {"path": "\n".join(item.changes)})
        case "McpToolCall":
            arguments = as_object(item.arguments)
            return describe(item.id, "other", f"{item.server}/{item.tool}", arguments)
    return None


def _commands_in_script(script_id: str, script: str) -> list[Call]:
    """Recent models call their tools from JavaScript. Where a command is computed, the script stands for it."""
    uses = re.split(r"\btools\.exec_command\b", script)[1:]
    calls = []
    for index, use in enumerate(uses):
        call_id = f"{script_id}/{index if len(uses) > 1 else 'only'}"
        literal = re.match(r'\(\s*\{\s*"?cmd"?\s*:\s*("(?:[^"\\]|\\.)*+")\s*[,}]', use)
        arguments = parse(f'{{"command": {literal[1]}}}'.encode()) if literal else None
        if arguments:
            calls.append(describe(call_id, "shell", "shell", arguments))
        else:
            calls.append(describe(call_id, "other", "script", {"code": script}))
    return calls


def _ending(call: Call, answer: str) -> CallEnded | None:
    """How a call without an item ended, from what the model was told. None if it is still running."""
    heading, has_output, output = answer.partition("\nOutput:\n")
    if call.name == "sleep":
        return CallEnded(call, "ok")
    if is_denial(answer):
        return CallEnded(call, "denied", clip(answer))
    if not has_output:  # Codex could not start it, or was interrupted.
        return CallEnded(call, "unknown" if "aborted" in heading else "failed", clip(answer))
    if "\nProcess running" in heading:
        return None
    status = re.search(r"(?m)^Process exited with code (-?\d{1,9})$", heading)
    if not status:
        return CallEnded(call, "unknown", clip(output))
    exit_code = int(status[1])
    return CallEnded(call, "failed" if exit_code else "ok", clip(output), exit_code)


def _only_ending(call: Call, heading: str, printed: str) -> CallEnded | None:
    """How a script's one command ended, if the script printed its result or broke off at its refusal."""
    error = printed.removeprefix("Script error:\n")
    if heading.startswith("Script failed") and is_denial(error):
        return CallEnded(call, "denied", clip(error))
    result = parse(printed.encode()) or {}
    exit_code = result.get("exit_code")
    if isinstance(exit_code, int) and exit_code:
        return CallEnded(call, "failed", clip(str(result.get("output", ""))), exit_code)
    return None


def _files(thread_id: str) -> list[str]:
    return [f"sessions/{day}/rollout-*-{thread_id}.jsonl" for day in _days(thread_id)]


def _days(thread_id: str) -> list[str]:
    """A thread is filed under the local date of its start. Its id has that time, which saves searching every day."""
    stamp = re.match(r"(0[0-9a-f]{7})-([0-9a-f]{4})-7", thread_id)
    if not stamp:
        return ["*/*/*"]
    start = datetime.fromtimestamp(int(stamp[1] + stamp[2], 16) / 1000, UTC)
    return [f"{start + timedelta(days=shift):%Y/%m/%d}" for shift in (0, -1, 1)]


def _switched_off_by(args: Sequence[str], env: Mapping[str, str]) -> str | None:
    return "--ephemeral" if GRAMMAR.scan(args).has("--ephemeral") else None


SESSION_LOG = SessionLog(parser=CodexParser, files=_files, switched_off_by=_switched_off_by, hides_calls=True)
