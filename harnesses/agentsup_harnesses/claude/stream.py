"""Claude Code's events."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from msgspec import UNSET, Struct
from msgspec.structs import replace

from .. import events as ev
from ..calls import describe
from ..harness import Reader
from ..resets import from_epoch
from ..rules import Evidence, marked
from ..text_rules import http_status
from ..wire import Json, dump


class Block(Struct, gc=False):
    type: str = ""
    text: str = ""
    id: str = ""
    name: str = ""
    input: dict[str, Any] | None = None


class Said(Struct, gc=False):
    model: str = ""
    content: tuple[Block, ...] = ()


class Assistant(Struct, tag="assistant", gc=False):
    message: Said | None = None
    parent_tool_use_id: str | None = None
    error: str | None = None


class ToolResult(Struct, gc=False):
    tool_use_id: str = ""
    is_error: bool | None = None


class Results(Struct, gc=False):
    content: tuple[ToolResult, ...] | str = ()


class ResultMeta(Struct, gc=False):
    call_ended: str | None = None
    for_claude: tuple[str, ...] = ()


class User(Struct, tag="user", gc=False):
    message: Results | None = None
    tool_result_meta: tuple[ResultMeta, ...] = ()


class Delta(Struct, tag="stream_event", gc=False):
    pass


class Heartbeat(Struct, tag="tool_progress"):
    pass


class System(Struct, tag="system"):
    subtype: str = ""
    session_id: str = ""
    tools: tuple[str, ...] = ()
    tasks: tuple[Any, ...] = ()
    tool_use_id: str = ""
    is_backgrounded: bool = False
    status: str | None = None
    error: str | None = None
    error_status: int | None = None
    prevent_continuation: bool = False


class Limit(Struct, rename="camel"):
    status: str = ""
    resets_at: float | None = None
    is_using_overage: bool = False  # The limit is passed, and extra usage pays for the work.


class RateLimit(Struct, tag="rate_limit_event"):
    rate_limit_info: Limit | None = None


class Denial(Struct):
    tool_name: str = ""
    tool_use_id: str = ""
    tool_input: dict[str, Any] = {}


class TurnTokens(Struct):
    input_tokens: int = 0
    cache_read_input_tokens: int = 0
    cache_creation_input_tokens: int = 0
    output_tokens: int = 0


class ModelTokens(Struct, rename="camel"):
    input_tokens: int = 0
    cache_read_input_tokens: int = 0
    cache_creation_input_tokens: int = 0
    output_tokens: int = 0


class PromptEnding(Struct):
    kind: str = ""


class Result(Struct, tag="result"):
    subtype: str = ""
    is_error: bool = False
    result: str | None = None
    structured_output: Any = UNSET
    num_turns: int | None = None
    errors: tuple[str, ...] = ()
    api_error: str | None = None
    api_error_status: int | None = None
    stop_reason: str | None = None
    terminal_reason: str | None = None
    startup_failure_reason: str | None = None
    prompt_ending: PromptEnding | None = None
    permission_denials: tuple[Denial, ...] = ()
    total_cost_usd: float | None = None
    usage: TurnTokens | None = None
    model_usage_since_last_result: dict[str, ModelTokens] = {}


Line = Delta | Assistant | User | System | Heartbeat | RateLimit | Result

_KINDS: dict[str, ev.CallKind] = {
    **dict.fromkeys(("Bash", "PowerShell"), "shell"),
    **dict.fromkeys(("Write", "Edit", "MultiEdit", "NotebookEdit"), "write"),
    **dict.fromkeys(("Read", "Glob", "Grep", "LS", "WebFetch", "WebSearch", "ToolSearch", "Skill"), "read"),
    # A subagent's own calls are in the stream too, and are judged one by one.
    **dict.fromkeys(("Task", "Agent", "TodoWrite", "StructuredOutput", "AskUserQuestion"), "read"),
    **dict.fromkeys(("TaskCreate", "TaskUpdate", "TaskList", "TaskGet", "TaskOutput", "EnterPlanMode"), "read"),
}
_RESULT_CODES = ("subtype", "api_error", "stop_reason", "terminal_reason", "startup_failure_reason")
_TASK_OUTCOMES: dict[str | None, ev.Outcome] = {"completed": "ok", "failed": "failed"}


def recognises(event: Json) -> bool:
    own = ("uuid", "tools", "num_turns", "parent_tool_use_id", "claude_code_version", "total_cost_usd")
    bare_init = event.get("subtype") == "init" and "apiKeySource" not in event
    return bare_init or any(key in event for key in own)


class ClaudeReader(Reader):
    wire = Line
    noise = r"(?i:warn)|\[claude-code:"

    def __init__(self, args: Sequence[str], open_calls: Mapping[str, ev.Call]) -> None:
        super().__init__(args, open_calls)
        self._owes_schema = any(arg.partition("=")[0] == "--json-schema" for arg in args)
        self._answered_schema = False
        self._last_text: str | None = None
        self._error: str | None = None
        self._prompt_blocked = False
        self._limit_resets: datetime | None = None
        self._background: set[str] = set()
        self._denied: set[str] = set()
        self._usage = ev.Usage()
        self._by_model = False

    def read(self, line: Line) -> Sequence[ev.Event]:
        if type(line) is Delta:
            return ev.WORKING
        if type(line) is Assistant:
            return self._assistant(line)
        if type(line) is User:
            return self._user(line)
        match line:
            case System():
                return self._system(line)
            case Result():
                return self._result(line)
            case RateLimit(rate_limit_info=Limit() as limit):
                refused = limit.status == "rejected" and not limit.is_using_overage
                self._limit_resets = from_epoch(limit.resets_at) if refused else None
        return ()

    def _assistant(self, line: Assistant) -> Sequence[ev.Event]:
        ours = line.parent_tool_use_id is None  # A subagent's words and errors are not the turn's.
        if ours:
            self._error = line.error
        # The CLI words an API failure as a message from a model of this name.
        if line.error or not line.message or line.message.model == "<synthetic>":
            return ()
        events: list[ev.Event] = []
        for block in line.message.content:
            if block.type == "tool_use":
                kind = _KINDS.get(block.name, "other")
                events.append(ev.CallStarted(describe(block.id, kind, block.name, block.input or {})))
            elif block.type == "text" and ours:
                self._last_text = block.text
                events.append(ev.Text(block.text))
        return events or ev.WORKING

    def _user(self, line: User) -> Sequence[ev.Event]:
        if not line.message or isinstance(line.message.content, str):
            return ev.WORKING
        events: list[ev.Event] = []
        for block in line.message.content:
            # A call that went to the background is answered at once, and ends with its task.
            if (call := self.open_calls.get(block.tool_use_id)) and call.id not in self._background:
                events.append(ev.CallEnded(call, self._misfortune(call, line) if block.is_error else "ok"))
        return events or ev.WORKING

    def _misfortune(self, call: ev.Call, line: User) -> ev.Outcome:
        metas = line.tool_result_meta
        if any(meta.call_ended or any("cut off" in note for note in meta.for_claude) for meta in metas):
            return "unknown"
        return "denied" if call.id in self._denied else "failed"

    def _system(self, line: System) -> Sequence[ev.Event]:
        match line.subtype:
            case "init":
                self._owes_schema |= "StructuredOutput" in line.tools
                return (ev.SessionOpened(line.session_id), ev.TurnStarted())
            case "api_retry":
                self.report = Evidence(frozenset({f"error={line.error}", f"http={line.error_status}"}))
                return (ev.Retrying(),)
            case "background_tasks_changed":
                return (ev.BackgroundChanged(len(line.tasks)),)
            case "task_started" if line.is_backgrounded and line.tool_use_id in self.open_calls:
                self._background.add(line.tool_use_id)
            case "task_notification" if line.tool_use_id in self._background:
                self._background.remove(line.tool_use_id)
                if call := self.open_calls.get(line.tool_use_id):
                    return (ev.CallEnded(call, _TASK_OUTCOMES.get(line.status, "unknown")),)
            case "permission_denied" if line.tool_use_id in self.open_calls:
                self._denied.add(line.tool_use_id)
            case "informational":
                self._prompt_blocked |= line.prevent_continuation
        return ev.WORKING

    def _result(self, line: Result) -> Sequence[ev.Event]:
        # An API failure is `subtype: success` with `is_error`.
        ok = not line.is_error and not line.subtype.startswith("error")
        events: list[ev.Event] = [
            ev.CallEnded(describe(d.tool_use_id, _KINDS.get(d.tool_name, "other"), d.tool_name, d.tool_input), "denied")
            for d in line.permission_denials
            if d.tool_use_id not in self._denied
        ]
        self._denied = {denial.tool_use_id for denial in line.permission_denials}
        if ok:
            events += self._answer(line)
        else:
            self.report = self._complaint(line)
        if usage := self._count(line):
            events.append(ev.UsageReported(usage))
        return [*events, ev.TurnEnded(ok)]

    def _answer(self, line: Result) -> list[ev.Event]:
        ending = line.prompt_ending.kind if line.prompt_ending else ""
        if ending == "blocked_by_hook" or (self._prompt_blocked and line.num_turns == 0):
            self.report = Evidence(frozenset({"prompt-blocked"}), line.result or "")
            return []
        answer = line.result
        if line.structured_output not in (UNSET, None):
            self._answered_schema = True
            answer = dump(line.structured_output)
        silent = answer == "" and self._last_text is None and line.terminal_reason == "completed" and line.num_turns
        self.report = marked(
            {
                f"terminal_reason={line.terminal_reason}": True,
                "schema-unanswered": self._owes_schema and not self._answered_schema,
                "no-output": silent,
            }
        )
        if not answer or answer == self._last_text:
            return []
        self._last_text = answer
        return [ev.Text(answer)]

    def _complaint(self, line: Result) -> Evidence:
        # `result` is the CLI's own text, unless the turn got as far as the agent's answer.
        spoken = line.terminal_reason == "completed" or (
            line.result == self._last_text and not self._error and line.terminal_reason is not None
        )
        words = "\n".join(line.errors or ([] if spoken else [line.result or ""]))
        marks = {f"{name}={getattr(line, name)}" for name in _RESULT_CODES} | {f"error={self._error}"}
        marks |= {f"http={line.api_error_status}"} if line.api_error_status else http_status(words)
        if limited := self._limit_resets and (self._error == "rate_limit" or "http=429" in marks):
            marks.add("limit-rejected")
        if line.startup_failure_reason:
            marks.add("startup-failure")
        return Evidence(
            frozenset(marks), words, self._limit_resets if limited or line.api_error == "usage_limit_reached" else None
        )

    def _count(self, line: Result) -> ev.Usage | None:
        # Tokens are per turn, but the cost is the whole session's. `usage` leaves out subagents, so it
        # counts only with a version that has no breakdown by model.
        turn: list[TurnTokens | ModelTokens] = [*line.model_usage_since_last_result.values()]
        self._by_model |= bool(turn)
        if line.usage and not self._by_model:
            turn = [line.usage]
        for t in turn:
            sent = t.input_tokens + t.cache_read_input_tokens + t.cache_creation_input_tokens
            self._usage += ev.Usage(sent, t.cache_read_input_tokens, t.output_tokens)
        if line.total_cost_usd is not None:
            self._usage = replace(self._usage, cost_usd=line.total_cost_usd)
        return self._usage if turn or line.total_cost_usd is not None else None
