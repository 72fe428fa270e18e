"""Copilot CLI's events.

Its `result` has an exit code and nothing else, and that code is 0 after a signal, a refusal, a reply that was cut off,
or an autopilot that gave up. So the reader notes how the last step ended, and reports that with the `result`. What the
CLI calls a turn is one request with its calls, and is called a step here.

A subagent's events are in the same stream, with an `agentId`. Its calls count, and its messages and errors do not.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from .. import events as ev
from ..calls import clip, describe
from ..parsing.lines import Json
from ..reader import WORKING, AskedAgain, Reader, ReplyBegan, Reported
from ..verdict.evidence import Ending, Evidence, Exit, Sign, stated_in
from .invocation import session_in


class Output(Struct):
    content: str = ""


class Problem(Struct):
    message: str = ""
    code: str = ""


class ShellExecution(Struct, rename="camel"):
    exit_code: int | None = None


class Data(Struct, rename="camel"):
    """The fields that matter, of all the types of event."""

    content: str = ""
    delta_content: str = ""
    tool_call_id: str = ""
    tool_name: str = ""
    arguments: Any = None  # A patch is a bare string.
    success: bool | None = None
    result: Output | str | None = None
    error: Problem | str | None = None
    shell_execution: ShellExecution | None = None
    message: str = ""
    status_code: int | None = None
    error_type: str = ""
    error_code: str = ""
    error_message: str = ""
    failure_kind: str = ""
    warning_type: str = ""
    reason: str = ""
    summary: str = ""
    outcome: str = ""
    kind: Any = None


class Line(Struct, rename="camel"):
    type: str = ""
    agent_id: str | None = None
    data: Data = field(default_factory=Data)
    session_id: str = ""
    exit_code: int | None = None


_KINDS: dict[str, ev.CallKind] = {
    **dict.fromkeys(("bash", "powershell"), "shell"),
    **dict.fromkeys(("create", "edit", "apply_patch"), "write"),
    **dict.fromkeys(
        ("view", "grep", "rg", "glob", "web_fetch", "web_search", "fetch_copilot_cli_documentation"), "read"
    ),
    **dict.fromkeys(("read_bash", "list_bash", "read_agent", "list_agents", "report_intent", "task_complete"), "read"),
}
_PROGRESS = (
    *("assistant.reasoning", "assistant.reasoning_delta", "assistant.tool_call_delta", "assistant.streaming_delta"),
    *("tool.shell_output", "tool.execution_progress", "session.compaction_start", "session.compaction_complete"),
)
_FAMILIES = ("session.", "assistant.", "model.call_", "tool.execution_", "user.message")
_FILTERED = "The model returned no content because the response was blocked by content filtering"
_EXIT_TRAILER = r"\n?<shellId: \S+ completed with exit code -?\d+>\Z"
_IN_BACKGROUND = r"<command (?:started in background with shellId: |with shellId: )([\w.-]+)[^<>]*>\Z"
_HIDDEN_TOOL = r"Tool '.{1,80}' does not exist"
_SIGKILL = 9
_MAX_CONTINUATIONS = 2  # After that many, it takes a reply that is cut off for the answer.


def recognises(event: Json) -> bool:
    kind = event.get("type")
    if kind == "result":
        return "exitCode" in event
    return isinstance(kind, str) and kind.startswith(_FAMILIES) and "data" in event


class CopilotReader(Reader):
    wire = Line
    chores = frozenset({"task", "task_complete", "report_intent", "sql", "skill", "read_agent", "list_agents"})
    noise = r"(?i:warn)|Package extraction took"

    def __init__(self, args: Sequence[str], open_calls: Mapping[str, ev.Call], shape_is_checked: bool) -> None:
        super().__init__(args, open_calls, shape_is_checked)
        self._session = session_in(args)
        self._has_begun = False
        self._awaits_message = False  # The latest step has had none.
        self._pieces: list[str] = []  # Of the reply that is on its way.
        self._cut_off: list[str] = []  # The replies just before it that reached the output limit.
        self._failed_request: Data | None = None  # Until a request succeeds.
        self._is_retrying = False
        self._error: Evidence | None = None  # Until the CLI gets past it.
        self._abort: Evidence | None = None
        self._shortfall: str | None = None  # The code for what is wrong with a turn that will exit 0.
        self._background: set[str] = set()  # The shells that it waits for after the answer.

    def read(self, line: Line) -> Sequence[ev.Event]:
        match line.type:
            case "tool.execution_start":
                return (ev.CallStarted(_call(line.data)),)
            case "tool.execution_complete":
                return self._end_call(line)
            case kind if kind in _PROGRESS:
                return WORKING
            case kind if line.agent_id:
                return WORKING if kind in ("assistant.message", "assistant.message_delta") else ()
            case "result":
                return self._result(line)
        self._note_trouble(line.type, line.data)
        return self._of_the_agent(line.type, line.data)

    def _of_the_agent(self, kind: str, data: Data) -> Sequence[ev.Event]:
        match kind:
            case "assistant.message_delta":
                self._is_retrying = False
                self._pieces.append(data.delta_content)
                return WORKING
            case "user.message" if not self._has_begun:
                self._has_begun = True
                return (*_opened(self._session), ev.TurnStarted())
            case "assistant.turn_start":
                if self._awaits_message and not self._error:  # Only a reply at the output limit gets no message.
                    self._cut_off.append("".join(self._pieces))
                self._pieces = []
                self._awaits_message = True
                return (AskedAgain(),)
            case "assistant.message":
                return self._message(data.content)
            case "assistant.turn_retry":
                self._is_retrying = True
                self._pieces = []
                return (ev.Retrying(),)
            case "session.task_complete" if data.success is not False or data.outcome == "blocked":
                self._shortfall = "autopilot_unfinished" if data.outcome == "blocked" else None
                return (ev.Text(data.summary),)
            case "system.notification" if isinstance(data.kind, dict):
                return self._set_background(self._background - {str(data.kind.get("shellId"))})
        return ()

    def _note_trouble(self, kind: str, data: Data) -> None:
        match kind:
            case "model.call_failure":
                self._failed_request = data
                self._pieces = []
            case "session.error":
                self._error = _evidence_of(data, self._failed_request)
            case "session.warning" if data.warning_type == "policy_blocked":
                self._error = Evidence(words=data.message, signs=frozenset({Sign.PROMPT_BLOCKED}))
            case "abort":
                self._abort = Evidence(codes=("abort", data.reason))
            case "session.autopilot_stopped" if data.reason != "task_complete":
                self._shortfall = self._shortfall or "autopilot_unfinished"

    def _message(self, content: str) -> Sequence[ev.Event]:
        """The CLI's own sentence for a refusal is not streamed, as a model's would be."""
        self._shortfall = None
        if content.startswith(_FILTERED) and not self._pieces:
            self._shortfall = "content_filter"
        elif len(self._cut_off) >= _MAX_CONTINUATIONS:  # Nothing in the stream says whether this one is whole.
            self._shortfall = "output_limit"
        text = "".join([*self._cut_off, content])
        reply = [ReplyBegan(ev.Usage())] if self._awaits_message else []  # The log, which has its usage, comes later.
        self._awaits_message = False
        self._pieces = []
        self._cut_off = []
        self._failed_request = None
        self._is_retrying = False
        self._error = None
        return [*reply, ev.Text(text)] if text else reply

    def _end_call(self, line: Line) -> Sequence[ev.Event]:
        """After a resume it also ends the call that an earlier process left open, which is not this one's."""
        call = self._open_calls.get(line.data.tool_call_id)
        if not call:
            return ()
        ended = _ended(call, line.data)
        shell = re.search(_IN_BACKGROUND, ended.output) if call.kind == "shell" and ended.exit_code is None else None
        if shell:
            return (replace(ended, outcome="unknown"), *self._set_background(self._background | {shell[1]}))
        if call.name in ("read_bash", "stop_bash") and ended.outcome == "ok":
            has_ended = call.name == "stop_bash" or ended.exit_code is not None
            gone = {each for each in self._background if has_ended and f'"shellId": "{each}"' in call.detail}
            return (ended, *self._set_background(self._background - gone))
        return (ended,)

    def _set_background(self, shells: set[str]) -> Sequence[ev.Event]:
        if shells == self._background:
            return ()
        self._background = shells
        return (ev.BackgroundChanged(len(shells)),)

    def _result(self, line: Line) -> Sequence[ev.Event]:
        trouble = self._abort or self._error
        report = trouble or Evidence(codes=(self._shortfall,) if self._shortfall else ())
        named = _opened(line.session_id if line.session_id != self._session else None)
        return (*named, Reported(report), ev.TurnEnded(not trouble and not line.exit_code))

    def evidence(self, ending: Ending, exit: Exit, report: Evidence, stderr: str) -> Evidence:
        if ending == "stalled":  # The `abort` that our own signal brings says nothing of the cause.
            if self._is_retrying and self._failed_request:
                return replace(_evidence_of(Data(), self._failed_request), signs=frozenset({Sign.RETRYING}))
            return Evidence()
        if self._abort and exit.signal == _SIGKILL:  # Its launcher was killed, and the `abort` is from our clearing up.
            return Evidence(codes=("launcher_killed",))
        if self._abort:
            return self._abort
        if ending == "failed" and Sign.PROMPT_BLOCKED in report.signs:
            return report
        if ending == "refused" and self._error:
            return self._error
        return super().evidence(ending, exit, report, stderr)


def _opened(session_id: str | None) -> Sequence[ev.Event]:
    return (ev.SessionOpened(session_id),) if session_id else ()


def _call(data: Data) -> ev.Call:
    arguments = data.arguments if isinstance(data.arguments, dict) else {"input": data.arguments}
    return describe(data.tool_call_id, _KINDS.get(data.tool_name, "other"), data.tool_name, arguments)


def _ended(call: ev.Call, data: Data) -> ev.CallEnded:
    """A command that ran is a success, whatever its exit code."""
    if data.success is False:
        error = data.error if isinstance(data.error, Problem) else Problem(data.error or "")
        if error.code in ("denied", "rejected") or re.match(_HIDDEN_TOOL, error.message):
            return ev.CallEnded(call, "denied", clip(error.message))
        return ev.CallEnded(call, "unknown" if error.code == "interrupted" else "failed", clip(error.message))
    output = data.result.content if isinstance(data.result, Output) else data.result or ""
    exit_code = data.shell_execution.exit_code if data.shell_execution else None
    if exit_code is not None:
        output = re.sub(_EXIT_TRAILER, "", output)
    return ev.CallEnded(call, "failed" if exit_code and call.kind == "shell" else "ok", clip(output), exit_code)


def _evidence_of(error: Data, request: Data | None) -> Evidence:
    """A `session.error` can leave out the server's own words and code, which the last failed request has."""
    request = request or Data()
    stated = stated_in("\n".join(filter(None, (error.message, request.error_message))))
    status = error.status_code or (None if error.message else request.status_code) or stated.status
    codes = (error.error_type, error.error_code, request.error_code, request.failure_kind, *stated.codes)
    return replace(stated, status=status, codes=tuple(filter(None, codes)))
