"""What an agent has done over all the attempts of a run, in bounded memory."""

import json
import re
from typing import Any, Self

from msgspec import Struct

from .events import Call, CallEnded, CallKind

MAX_CALLS = 500
MAX_DETAIL = 2000

_READERS = (
    r"cat|cd|cut|df|diff|du|echo|grep|head|ls|nl|printf|pwd|rg|seq|sleep|stat|tail|tr|true|wc|which"
    r"|find|sed -n ['\"]?[\d,$]+p['\"]?"
    r"|git (?:status|log|diff|show|blame|grep|ls-files|rev-parse|branch --show-current)"
)
_WRITES = r"[>`…]|[$<]\(|\bsed\b.*\s--?i|\s-(?:delete|exec|ok|fprint|fls|-output|-pre|O|-open)"
_HIDES_QUOTES = r"[\s;&|]#|<<|\$'"  # A comment, a here-document or an escaped string.
_PART = r"""(?:'[^']*'|"(?:[^"\\]|\\.)*+"|\\.|[^;&|\n])+"""


def describe(id: str, kind: CallKind, name: str, arguments: dict[str, Any]) -> Call:
    """A call, described by its command or its path where it has one, else by all its arguments."""
    detail = arguments.get("command") or arguments.get("file_path") or arguments.get("path")
    if kind == "other" or not isinstance(detail, str):
        detail = json.dumps(arguments, ensure_ascii=False)
    return Call(id, kind, name, detail if len(detail) <= MAX_DETAIL else detail[:MAX_DETAIL] + "…")


def may_change_state(call: Call) -> bool:
    """False only for what is known to read; in doubt, a call has side effects."""
    if call.kind != "shell":
        return call.kind != "read"
    command = re.sub(r"\d?>\s*/dev/null|2>&1", "", call.detail)
    parts = [part.strip() for part in re.findall(_PART, command) if part.strip()]
    only_reads = all(re.match(rf"(?:{_READERS})(?:\s|$)", part) for part in parts)
    return not only_reads or bool(re.search(f"{_WRITES}|{_HIDES_QUOTES}", command))


class Ledger(Struct):
    ended: list[CallEnded] = []
    open: dict[str, Call] = {}
    omitted: int = 0
    files: list[str] = []
    last_message: str = ""
    succeeded: bool = False
    changed: bool = False  # A call that may change state has succeeded.
    effects: bool = False  # One has run at all, whatever came of it.
    denied: bool = False
    write_denied: bool = False
    cut_short: bool = False  # A process ended mid-turn, so its last call may not be on record.
    rolled_back: bool = False
    unreliable: bool = False  # A rollback did not finish, or the record of earlier attempts is lost.

    @classmethod
    def lost(cls) -> Self:
        """For earlier attempts whose record is gone: they may have done anything."""
        return cls(effects=True, unreliable=True)

    def start(self, call: Call) -> None:
        self.open[call.id] = call
        if len(self.open) > MAX_CALLS:
            self.end(CallEnded(next(iter(self.open.values())), "unknown"))

    def end(self, event: CallEnded) -> None:
        call, outcome = event.call, event.outcome
        was_open = self.open.pop(call.id, None)
        if outcome == "denied":
            self.denied = True
            self.write_denied |= call.kind == "write"
            if not was_open:
                self.ended = [e for e in self.ended if (e.call.id, e.outcome) != (call.id, "failed")]
        elif not self.changed and may_change_state(call):
            self.effects = True
            self.changed = outcome == "ok"
        if outcome == "ok":
            self.succeeded = True
            if call.kind == "write" and len(self.files) < MAX_CALLS:
                self.files += [path for path in call.detail.split("\n") if path not in self.files]
        if call.kind != "read":  # Reading again does no harm, and the room is better spent.
            self.ended.append(event)
            if len(self.ended) > MAX_CALLS:
                del self.ended[0]
                self.omitted += 1

    def seal(self, cut_short: bool) -> None:
        """At the end of a process, the calls still in flight have an unknown outcome."""
        self.cut_short |= cut_short
        for call in list(self.open.values()):
            self.end(CallEnded(call, "unknown"))
