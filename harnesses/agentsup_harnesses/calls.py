"""Tool calls: how one is described, whether it may change anything, and what they all add up to."""

import json
import re
import zlib
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from .events import Call, CallKind, Outcome
from .parsing.cuts import ends_of, start_of

MAX_DETAIL = 2000
MAX_OUTPUT = 4000

_READERS = (
    r"cat|cd|cut|df|diff|du|echo|grep|head|ls|nl|printf|pwd|rg|seq|sleep|stat|tail|tr|true|wc|which"
    r"|find|sed -n ['\"]?[\d,$]+p['\"]?"
    r"|git (?:status|log|diff|show|blame|grep|ls-files|rev-parse|branch --show-current)"
)
_WRITES = r"[>`…]|[$<]\(|\bsed\b.*\s--?i|\s-(?:delete|exec|ok|fprint|fls|-output|-pre|O|-open)"
_HIDES_QUOTES = r"[\s;&|]#|<<|\$'"  # A comment, a here-document or an escaped string.
_PART = r"""(?:'[^']*'|"(?:[^"\\]|\\.)*+"|\\.|[^;&|\n])+"""
# How a command's output starts when the helper that confines it failed, and the command itself never ran.
_SANDBOX_FAILED = (
    r"(?:Exit code \d+)?\s*(?:(?:bwrap|sandbox-exec|apply-seccomp|windows sandbox(?: failed)?): "
    r"|(?:codex-linux-sandbox|bubblewrap) (?:was required|is unavailable|is required)"
    r"|error building bubblewrap command|thread '.{1,20}panicked at \S*linux-sandbox"
    r"|error (?:running landlock|applying legacy Linux sandbox)"
    r"|(?:exec_command failed.{0,200})?Failed to create unified exec process"
    r"|execution error: .{0,60}(?i:sandbox)|Sandbox (?:failed to (?:start|initialize)|is required but))"
)


def clip(output: str) -> str:
    """As much of a call's output as an event holds."""
    return ends_of(output, MAX_OUTPUT)


def sandbox_failed(call: Call, output: str) -> bool:
    if not re.match(_SANDBOX_FAILED, output):
        return False
    return not re.search("bwrap|sandbox-exec", call.detail)  # The agent may be trying one out itself.


def describe(id: str, kind: CallKind, name: str, arguments: dict[str, Any]) -> Call:
    """A call, described by its command or its path where it has one, else by all its arguments."""
    detail = arguments.get("command") or arguments.get("file_path") or arguments.get("path")
    if kind == "other" or not isinstance(detail, str):
        detail = json.dumps(arguments, ensure_ascii=False)
    has_more = (kind in ("read", "write") and len(arguments) > 1) or len(detail) > MAX_DETAIL
    digest = zlib.crc32(ascii(arguments).encode()) if has_more else 0
    return Call(id, kind, name, start_of(detail, MAX_DETAIL), digest)


def may_change_state(call: Call) -> bool:
    """False only for what is known to read; in doubt, a call has side effects."""
    if call.kind != "shell":
        return call.kind != "read"
    command = re.sub(r"\d?>\s*/dev/null|2>&1", "", call.detail)
    parts = [part.strip() for part in re.findall(_PART, command) if part.strip()]
    only_reads = all(re.match(rf"(?:{_READERS})(?:\s|$)", part) for part in parts)
    return not only_reads or bool(re.search(f"{_WRITES}|{_HIDES_QUOTES}", command))


class CallSummary(Struct, frozen=True):
    """What the calls of a run add up to. A verdict looks at the whole run, since a resumed agent may only sum up."""

    succeeded: bool = False
    changed: bool = False  # A call that may change state has succeeded.
    effects: bool = False  # One has run at all, whatever came of it.
    denied: bool = False
    write_denied: bool = False

    def after(self, call: Call, outcome: Outcome) -> "CallSummary":
        if outcome == "denied":
            return replace(self, denied=True, write_denied=self.write_denied or call.kind == "write")
        if self.changed:  # No other outcome can add anything.
            return self
        ok = outcome == "ok"
        if may_change_state(call):
            return replace(self, succeeded=self.succeeded or ok, changed=ok, effects=True)
        return replace(self, succeeded=self.succeeded or ok)
