"""Gemini CLI's events."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from .. import events as ev
from ..calls import clip, describe, sandbox_failed
from ..parsing.lines import Json
from ..reader import WORKING, Reader, Reported
from ..verdict.evidence import Ending, Evidence, Exit, Sign, stated_in, without


class Problem(Struct):
    type: str = ""
    message: str = ""


class Stats(Struct):
    total_tokens: int | None = None
    input_tokens: int = 0
    cached: int = 0
    output_tokens: int = 0


class Init(Struct, tag="init"):
    session_id: str = ""


class Message(Struct, tag="message", gc=False):
    role: str = "assistant"
    content: str | None = None


class ToolUse(Struct, tag="tool_use"):
    tool_id: str = ""
    tool_name: str = ""
    parameters: dict[str, Any] = {}


class ToolResult(Struct, tag="tool_result"):
    tool_id: str = ""
    status: str = ""
    output: str = ""
    error: Problem | None = None


class Notice(Struct, tag="error"):
    message: str = ""


class Result(Struct, tag="result"):
    status: str = ""
    error: Problem | None = None
    stats: Stats | None = None


Line = Init | Message | ToolUse | ToolResult | Notice | Result

_READS = "read_file read_many_files list_directory glob grep_search search_file_content google_web_search"
KINDS: dict[str, ev.CallKind] = {
    "run_shell_command": "shell",
    **dict.fromkeys(("write_file", "replace"), "write"),
    **dict.fromkeys((*_READS.split(), "web_fetch", "update_topic", "write_todos"), "read"),
}
_DENIALS = ("tool_not_registered", "policy_violation", "path_not_in_workspace", "sandbox_expansion_required")
# How it starts the error of a call that it refused, and gives some other type.
_DENIED = (
    r"Tool execution (?:for .{1,80} )?(?:denied|blocked|requires user confirmation)|Path not in workspace"
    r"|Tool \S+ not found|Command\(s\) not in the allowed commands|Command .{1,200} is blocked by configuration"
)
# A command that is cancelled or killed has the status `success`, and only these words of Gemini's tell.
_CUT_OFF = ("Command cancelled by user.", "Command was automatically cancelled", "Command terminated by signal")
# Gemini adds this to every 429, whatever its cause.
_BOILERPLATE = r"\nPlease wait and try again later.*"


def recognises(event: Json) -> bool:
    kind = event.get("type")
    return kind in ("init", "message", "tool_use", "tool_result") or (kind == "result" and "status" in event)


class GeminiReader(Reader):
    wire = Line
    chores = frozenset({"update_topic", "write_todos"})
    noise = r"(?i:warn)|YOLO mode|Approval mode overridden|MCP issues|Ripgrep|Loaded cached|\[WARN"
    error_start = (
        r"Error when talking to Gemini API|An unexpected critical error|\[API Error: "
        r"|(?:TerminalQuota|RetryableQuota|ModelNotFound)Error: |Attempt \d+ failed.*Max attempts reached"
    )

    def __init__(self, args: Sequence[str], open_calls: Mapping[str, ev.Call], shape_is_checked: bool) -> None:
        super().__init__(args, open_calls, shape_is_checked)
        self._replied = False  # Since the last tool result.
        self._heard_model = False
        self._notice = ""
        self._retry = ""  # The latest notice of one, on stderr.
        self._retry_got_past = ""

    def hear_stderr(self, stderr: str) -> None:
        self._retry = "".join(re.findall(r"(?m)^Attempt \d+ failed.*", without(self.noise, stderr))[-2:])

    def is_retrying(self) -> bool:
        return self._retry != self._retry_got_past

    def read(self, line: Line) -> Sequence[ev.Event]:
        self._retry_got_past = self._retry
        if type(line) is Message:
            if line.role != "assistant":
                return WORKING
            if not self._replied and (line.content is None or line.content.strip()):  # Not known to be blank.
                self._replied = True
            self._heard_model = True
            self._notice = ""
            return (ev.Text(line.content or "", delta=True),)
        match line:
            case ToolUse():
                self._heard_model = True
                self._notice = ""
                kind = KINDS.get(line.tool_name, "other")
                return (ev.CallStarted(describe(line.tool_id, kind, line.tool_name, line.parameters)),)
            case ToolResult() if line.tool_id in self._open_calls:
                self._replied = False
                if line.error and line.error.type == "stop_execution":  # It prints no notice, and reports success.
                    self._notice = "Agent execution stopped by a hook"
                return (_ended(self._open_calls[line.tool_id], line),)
            case Init():
                return (ev.SessionOpened(line.session_id), ev.TurnStarted())
            case Notice():
                self._notice = line.message
            case Result():
                return self._result(line)
        return ()

    def lost_line(self) -> None:
        self._replied = True  # It may have been the reply.

    def _result(self, line: Result) -> Sequence[ev.Event]:
        ok = line.status == "success" or not (line.status or line.error)
        report = Reported(self._report(line, ok))
        stats = line.stats
        if not stats:
            return report, ev.TurnEnded(ok)
        with_thinking = (stats.total_tokens or 0) - stats.input_tokens
        usage = ev.Usage(stats.input_tokens, stats.cached, max(stats.output_tokens, with_thinking))
        return report, ev.UsageReported(usage), ev.TurnEnded(ok)

    def _report(self, line: Result, ok: bool) -> Evidence:
        if line.error:
            stated = stated_in(re.sub(_BOILERPLATE, "", line.error.message))
            return replace(stated, codes=(line.error.type, *stated.codes))
        notice = self._notice
        if self._replied and notice.startswith("Agent execution"):  # A hook spoke after the work was done.
            notice = ""
        if not ok:
            return replace(stated_in(notice), signs=frozenset({Sign.NO_ERROR_GIVEN}))
        if self._replied:
            return Evidence(words=notice)
        unsent = line.stats and line.stats.total_tokens == 0 and not self._heard_model
        return Evidence(words=notice, signs=frozenset({Sign.REQUEST_UNSENT} if unsent else ()))

    def evidence(self, ending: Ending, exit: Exit, report: Evidence, stderr: str) -> Evidence:
        reported = super().evidence(ending, exit, report, stderr)
        if ending == "failed":
            return replace(reported, status=_status(exit) or reported.status)
        # A hook's `continue: false` is in no event, and leaves the stream of an overflow or of an empty reply.
        if ending == "completed" and exit.stop_hooks and not self._replied:
            return replace(reported, signs=reported.signs | {Sign.HOOK_SUSPECTED})
        # Retries show on stderr alone, in no order with stdout: once the model has spoken they may be old.
        if ending == "stalled" and (not self._heard_model or exit.stopped_by == "futile"):
            notices = re.findall(r"(?m)^Attempt \d+ failed.*", without(self.noise, stderr))
            if notices:
                return replace(stated_in(notices[-1]), signs=frozenset({Sign.RETRYING}))
        return reported


def _ended(call: ev.Call, line: ToolResult) -> ev.CallEnded:
    error = line.error or Problem()
    output = clip(line.output or error.message)
    if error.type in _DENIALS or re.match(_DENIED, error.message):
        return ev.CallEnded(call, "denied", output)
    if output.startswith(_CUT_OFF):
        return ev.CallEnded(call, "unknown", output)
    if line.status == "error":
        return ev.CallEnded(call, "failed", output)
    if call.kind == "shell":
        exited = re.fullmatch(r"Command exited with code: (\d{1,3})", output)  # Only if it printed nothing.
        if exited:
            return ev.CallEnded(call, "failed", output, int(exited[1]))
        if sandbox_failed(call, output):
            return ev.CallEnded(call, "failed", output)
    return ev.CallEnded(call, "ok", output)


def _status(exit: Exit) -> int | None:
    """After an API error, Gemini exits with the HTTP status modulo 256."""
    code = exit.exit_code or 0
    if code >= 144:
        return code + 256
    if 8 <= code <= 19:
        return code + 512
    return None
