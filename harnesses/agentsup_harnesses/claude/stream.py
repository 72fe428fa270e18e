"""What Claude Code's lines mean.

A `result` ends a turn, and says `success` even for an API's error, a blocked prompt or an unknown command. So the
reader remembers who wrote the latest message, the model or the CLI, and which tasks and wakeups will begin another
turn.
"""

import re
from collections import deque
from collections.abc import Mapping, Sequence
from datetime import datetime

from msgspec import UNSET
from msgspec.structs import replace

from .. import events as ev
from ..calls import clip, describe
from ..events import Usage
from ..parsing.lines import Json, dump
from ..reader import WORKING, AnsweredItself, Reader, ReplyBegan, Reported
from ..verdict.evidence import Evidence, Exit, Sign, stated_in
from ..verdict.resets import from_epoch
from . import lines

_CHORES = (
    *("Task", "Agent"),  # A subagent's own calls are in the stream too, and are judged one by one.
    *("TodoWrite", "TaskCreate", "TaskUpdate", "TaskList", "TaskGet", "EnterPlanMode"),
    *("ToolSearch", "Skill", "StructuredOutput", "AskUserQuestion", "ScheduleWakeup"),
)
_KINDS: dict[str, ev.CallKind] = {
    **dict.fromkeys(("Bash", "PowerShell"), "shell"),
    **dict.fromkeys(("Write", "Edit", "MultiEdit", "NotebookEdit"), "write"),
    **dict.fromkeys(("Read", "Glob", "Grep", "LS", "WebFetch", "WebSearch", "TaskOutput"), "read"),
    **dict.fromkeys(_CHORES, "read"),
}
_TASK_OUTCOMES: dict[str | None, ev.Outcome] = {"completed": "ok", "failed": "failed"}
_ENDS_A_TURN = ("StructuredOutput", "ScheduleWakeup")
# The values of `terminal_reason` that are failures even when `is_error` is false.
_FAILED = (
    *("aborted_streaming", "aborted_tools", "api_error", "model_error", "image_error", "max_turns"),
    *("budget_exhausted", "malformed_tool_use_exhausted", "turn_setup_failed"),
)
# How it starts the result of a call that it refused. That of a command that ran starts with its exit code.
_DENIED = (
    r"(?:<tool_use_error>)?(?:Error: )?(?:File is (?:in a directory that is denied|covered by a \w+ deny rule)"
    r"|Permission (?:to|for) (?s:.*?)(?:has been|was) denied|Claude requested permissions? to"
    r"|This (?:\w+ )?command (?:requires approval|contains multiple operations)|No such tool available"
    r"|(?:\w+ in|Output redirection to) '.*' (?:was blocked|needs approval)|Tool permission request failed"
    r"|(?:Hook )?PreToolUse:\S+ (?:hook (?:blocking )?error|denied))"
)
# How the CLI starts a message of its own that stands in for the model's answer.
_API_FAILURE = (
    r"API Error|Claude AI usage limit|You.ve (?:hit|reached) your|You.re out of|Prompt is too long|Invalid API key"
    r"|Not logged in|Credit balance is too low|Request timed out|Failed to authenticate|Error during compaction"
    r"|There.s an issue with the selected model|Your (?:account|organization) does not have access"
)
_NO_COMMAND = r"Unknown (?:slash )?(?:command|skill)|/\S+ .{0,40}(?:isn.t|is not) available"
_COMMAND_FAILURES = ("failed", "unknown", "unavailable_headless")
_COMMAND_STDERR = "<local-command-stderr>"
_NO_ANSWER = ("No response requested.", "(no content)")


def recognises(event: Json) -> bool:
    own = ("uuid", "tools", "num_turns", "parent_tool_use_id", "claude_code_version", "total_cost_usd")
    bare_init = event.get("subtype") == "init" and "apiKeySource" not in event
    return bare_init or any(key in event for key in own)


class ClaudeReader(Reader):
    wire = lines.Line
    chores = frozenset(_CHORES)
    filler = (b'{"type":"stream_event"',)
    noise = r"(?i:warn)|\[claude-code:"
    error_start = r"(?:API )?Error\b(?!.*\b(?:MCP|hook)\b)"

    def __init__(self, args: Sequence[str], open_calls: Mapping[str, ev.Call], shape_is_checked: bool) -> None:
        super().__init__(args, open_calls, shape_is_checked)
        self._owes_schema = any(arg.partition("=")[0] == "--json-schema" for arg in args)
        self._answered_schema = False
        self._offered: Json = {}  # The latest answer for the schema, whether or not it was accepted.
        self._opened = False
        self._last_text: str | None = None
        self._last_tool = ""
        self._model_replied = False  # In this turn.
        self._own_text = ""  # The latest message, if the CLI wrote it and not the model.
        self._error: str | None = None  # The code of that message.
        self._command_error = ""  # Why a slash command failed.
        self._prompt_blocked = False
        self._limit_resets: datetime | None = None
        self._tasks = 0
        self._background_calls: set[str] = set()
        self._wakeup_calls: dict[str, bool] = {}  # For each that is open, whether it sets a wakeup or cancels one.
        self._wakeup_pending = False
        self._wakeup_set_this_turn = False
        self._awaits_task = False  # The last turn left tasks running, and the end of one starts the next.
        self._denied: set[str] = set()
        self._tally = UsageTally()

    def read(self, line: lines.Line) -> Sequence[ev.Event]:
        if type(line) is lines.Assistant:
            return self._assistant(line)
        if type(line) is lines.User:
            return self._user(line)
        match line:
            case lines.Delta():
                return WORKING
            case lines.System():
                return self._system(line)
            case lines.Result():
                return self._result(line)
            case lines.Lifecycle(state="started") if line.wakeup_source:
                return self._set_wakeup(False)
            case lines.RateLimit(rate_limit_info=lines.Limit() as limit):
                refused = limit.status == "rejected" and not limit.is_using_overage
                self._limit_resets = from_epoch(limit.resets_at) if refused else None
        return ()

    def owes_a_turn(self, exit: Exit) -> bool:
        # One from an earlier turn may have been a fallback for a task that has since ended.
        return self._wakeup_pending and (self._wakeup_set_this_turn or exit.stopped_by is not None)

    def _open_session(self, session_id: str) -> list[ev.Event]:
        """Some formats and some versions print no init."""
        if self._opened or not session_id:
            return []
        self._opened = True
        return [ev.SessionOpened(session_id)]

    def _set_wakeup(self, pending: bool) -> list[ev.Event]:
        self._wakeup_set_this_turn = pending
        if pending == self._wakeup_pending:
            return []
        self._wakeup_pending = pending
        return [self._background()]

    def _background(self) -> ev.BackgroundChanged:
        return ev.BackgroundChanged(self._tasks + 1 if self._wakeup_pending else self._tasks)

    def _assistant(self, line: lines.Assistant) -> Sequence[ev.Event]:
        ours = line.parent_tool_use_id is None  # A subagent's words and errors are not the turn's.
        message = line.message or lines.Said()
        # The CLI words an API failure as a message from a model of this name.
        synthetic = line.error or message.model == "<synthetic>"
        if ours:
            self._error = line.error
            self._own_text = "".join(block.text for block in message.content) if synthetic else ""
        if line.local_command_outcome and line.local_command_outcome.kind in _COMMAND_FAILURES:
            self._command_error = self._own_text
        if synthetic:
            return ()
        self._model_replied = True
        events = self._open_session(line.session_id)
        begun = self._tally.of_new_reply(message)
        if begun:
            events.append(ReplyBegan(begun))
        for block in message.content:
            if block.type == "tool_use":
                arguments = block.input or {}
                self._last_tool = block.name
                if block.name == "ScheduleWakeup":
                    self._wakeup_calls[block.id] = not arguments.get("stop")
                if block.name == "StructuredOutput" and ours:
                    self._offered = arguments
                events.append(ev.CallStarted(_call(block.id, block.name, arguments)))
            elif block.type == "text" and ours:
                self._last_text = block.text
                events.append(ev.Text(block.text))
        return events or WORKING

    def _user(self, line: lines.User) -> Sequence[ev.Event]:
        if not line.message:
            return WORKING
        if isinstance(line.message.content, str):
            if line.message.content.startswith(_COMMAND_STDERR):
                self._command_error = line.message.content
            return WORKING
        events: list[ev.Event] = []
        for block in line.message.content:
            call = self._open_calls.get(block.tool_use_id)
            # A call that went to the background is answered at once, and ends with its task.
            if not call or call.id in self._background_calls:
                continue
            events.append(self._ended(call, block, line.tool_result_meta))
            sets_wakeup = self._wakeup_calls.pop(call.id, None)
            if sets_wakeup is not None and not block.is_error:
                events += self._set_wakeup(sets_wakeup)
        return events or WORKING

    def _ended(self, call: ev.Call, block: lines.ToolResult, metas: Sequence[lines.ResultMeta]) -> ev.CallEnded:
        content = block.content
        output = clip(content if isinstance(content, str) else "\n".join(piece.text for piece in content))
        if not block.is_error:
            return ev.CallEnded(call, "ok", output)
        if any(_was_cut_off(meta) for meta in metas):
            return ev.CallEnded(call, "unknown", output)
        rejected = any(meta.id == call.id and _was_rejected(meta) for meta in metas)
        if rejected or call.id in self._denied or re.match(_DENIED, output):
            self._denied.add(call.id)
            return ev.CallEnded(call, "denied", output)
        exited = re.match(r"Exit code (\d{1,3})\b", output)
        return ev.CallEnded(call, "failed", output, int(exited[1]) if exited else None)

    def _system(self, line: lines.System) -> Sequence[ev.Event]:
        match line.subtype:
            case "init":
                return self._init(line)
            case "api_retry":
                return Reported(Evidence(status=line.error_status, codes=(line.error or "",))), ev.Retrying()
            case "background_tasks_changed":
                self._tasks = len(line.tasks)
                return (self._background(),)
            case "task_started" if line.is_backgrounded and line.tool_use_id in self._open_calls:
                self._background_calls.add(line.tool_use_id)
            case "task_notification" if line.tool_use_id in self._background_calls:
                self._background_calls.remove(line.tool_use_id)
                if line.tool_use_id in self._open_calls:
                    outcome = _TASK_OUTCOMES.get(line.status, "unknown")
                    return (ev.CallEnded(self._open_calls[line.tool_use_id], outcome),)
            case "permission_denied" if line.tool_use_id in self._open_calls:
                self._denied.add(line.tool_use_id)
            case "informational" if line.prevent_continuation:
                self._prompt_blocked = True
        return WORKING

    def _init(self, line: lines.System) -> Sequence[ev.Event]:
        if "StructuredOutput" in line.tools:
            self._owes_schema = True
        self._opened = True
        self._wakeup_set_this_turn = False
        events: list[ev.Event] = [ev.SessionOpened(line.session_id), ev.TurnStarted()]
        if not self._awaits_task:  # Then only the wakeup can have started this turn.
            events += self._set_wakeup(False)
        return events

    def _result(self, line: lines.Result) -> Sequence[ev.Event]:
        if self._shape_is_checked and line.subtype == "error_max_structured_output_retries":
            line = replace(line, subtype="success", is_error=False, structured_output=self._offered)
        ok = not self._failed(line)
        # A session that could not be started or resumed has an id too.
        events = self._open_session(line.session_id) if ok or line.num_turns else []
        for denial in line.permission_denials:
            if denial.tool_use_id not in self._denied:
                events.append(ev.CallEnded(_call(denial.tool_use_id, denial.tool_name, denial.tool_input), "denied"))
        self._denied = {denial.tool_use_id for denial in line.permission_denials}
        self._awaits_task = self._tasks > 0
        if ok:
            events += self._answer(line)
        else:
            events.append(Reported(self._complaint(line)))
        self._error = None
        self._own_text = ""
        self._command_error = ""
        self._model_replied = False
        usage = self._tally.after(line)
        if usage:
            events.append(ev.UsageReported(usage))
        return [*events, ev.TurnEnded(ok)]

    def _failed(self, line: lines.Result) -> bool:
        """An API failure is `subtype: success`, and in some versions it lacks `is_error` too."""
        if line.is_error or line.subtype.startswith("error") or line.terminal_reason in _FAILED:
            return True
        if line.result and line.result == self._last_text:  # Results are held back while a subagent works.
            return False
        if self._error or (self._own_text and re.match(_API_FAILURE, self._own_text)):
            return True
        return self._stands_in_for_the_model(line)

    def _stands_in_for_the_model(self, line: lines.Result) -> bool:
        """Whether the turn's only message is the CLI's own. A local command's has no turn and no reason to stop."""
        if self._model_replied or line.local_command or not (line.num_turns and line.stop_reason):
            return False
        return self._own_text not in ("", *_NO_ANSWER) and not self._why_unasked(line)

    def _answer(self, line: lines.Result) -> list[ev.Event]:
        unasked = self._why_unasked(line)
        if unasked:
            return [Reported(unasked)]
        answer = line.result or ""
        events: list[ev.Event] = [AnsweredItself()] if line.local_command else []
        if line.structured_output not in (UNSET, None):
            self._answered_schema = True
            answer = dump(line.structured_output)
        signs = set()
        if self._owes_schema and not self._answered_schema:
            signs.add(Sign.SCHEMA_UNANSWERED)
        waiting = self._tasks or self._last_tool in _ENDS_A_TURN
        if line.stop_reason in ("tool_use", "pause_turn") and not (waiting or self._answered_schema):
            signs.add(Sign.BROKE_OFF)
        codes = (line.terminal_reason or "", line.stop_reason or "")
        events.append(Reported(Evidence(codes=codes, signs=frozenset(signs))))
        if answer and answer != self._last_text and answer not in _NO_ANSWER:
            self._last_text = answer
            events.append(ev.Text(answer))
        return events

    def _why_unasked(self, line: lines.Result) -> Evidence | None:
        """What kept the prompt from the model, unless a command of the CLI's own answered it."""
        local = line.num_turns == 0  # Then the CLI wrote the result.
        ending = line.prompt_ending.kind if line.prompt_ending else ""
        if ending == "blocked_by_hook" or (local and self._prompt_blocked):
            return Evidence(words=line.result or "", signs=frozenset({Sign.PROMPT_BLOCKED}))
        if local and self._command_error:
            denied = "permission check failed" in self._command_error
            sign = Sign.PROMPT_BLOCKED if denied else Sign.COMMAND_FAILED
            return Evidence(words=self._command_error, signs=frozenset({sign}))
        own_text = (line.result or "") if local else self._own_text
        if own_text and re.match(_NO_COMMAND, own_text):
            return Evidence(words=own_text, signs=frozenset({Sign.COMMAND_FAILED}))
        return None

    def _complaint(self, line: lines.Result) -> Evidence:
        # `result` is the CLI's own text, unless the turn got as far as the agent's answer.
        repeats_agent = line.result == self._last_text and not self._error and line.terminal_reason is not None
        own_result = "" if line.terminal_reason == "completed" or repeats_agent else line.result
        stated = stated_in("\n".join(line.errors) or own_result or self._own_text)
        status = line.api_error_status or stated.status
        codes = (line.subtype, line.api_error, line.stop_reason, line.terminal_reason, line.startup_failure_reason)
        limited = self._limit_resets and (self._error == "rate_limit" or status == 429)
        signs = set()
        if limited:
            signs.add(Sign.LIMIT_REJECTED)
        if line.startup_failure_reason:
            signs.add(Sign.STARTUP_FAILURE)
        return Evidence(
            words=stated.words,
            status=status,
            codes=tuple(code for code in (*codes, self._error, *stated.codes) if code),
            signs=frozenset(signs),
            resets_at=self._limit_resets if limited or line.api_error == "usage_limit_reached" else None,
        )


def _call(id: str, name: str, arguments: Json) -> ev.Call:
    return describe(id, _KINDS.get(name, "other"), name, arguments)


def _was_cut_off(meta: lines.ResultMeta) -> bool:
    return bool(meta.call_ended) or any("cut off" in note for note in meta.for_claude)


def _was_rejected(meta: lines.ResultMeta) -> bool:
    return meta.permission_decision is not None and meta.permission_decision.decision == "reject"


_SIDE_BY_SIDE = 64  # Replies whose blocks can alternate, as those of subagents do.


class UsageTally:
    def __init__(self) -> None:
        self._total = Usage()
        self._by_model = False
        self._recent: deque[str] = deque(maxlen=_SIDE_BY_SIDE)

    def of_new_reply(self, message: lines.Said) -> Usage | None:
        """Every block of a reply repeats its figures. Those of the input are final; the output's is a placeholder."""
        if not message.usage or not message.id or message.id in self._recent:
            return None
        self._recent.append(message.id)
        return replace(_usage(message.usage), output_tokens=0, complete=False)

    def after(self, result: lines.Result) -> Usage | None:
        """The process's total so far.

        The breakdown by model is of this turn. `usage` leaves out subagents, and `total_cost_usd` is the whole
        session's, so they count only with a version that has no breakdown.
        """
        breakdown = result.model_usage_since_last_result
        turn = [replace(_usage(tokens), cost_usd=tokens.cost_usd) for tokens in (breakdown or {}).values()]
        if turn:
            self._by_model = True
        elif result.usage and not self._by_model:
            turn = [_usage(result.usage)]
        self._total = sum(turn, self._total)
        if result.total_cost_usd is not None and breakdown is None:
            self._total = replace(self._total, cost_usd=result.total_cost_usd)
        return self._total if turn or result.total_cost_usd is not None else None


def _usage(tokens: lines.TurnTokens | lines.ModelTokens) -> Usage:
    sent = tokens.input_tokens + tokens.cache_read_input_tokens + tokens.cache_creation_input_tokens
    return Usage(sent, tokens.cache_read_input_tokens, tokens.output_tokens)
