"""The `stats` of Gemini's JSON format, rebuilt from its stream.

Tokens and calls are exact. The stream does not show requests that were retried, which model served
which request, or what a file held before it was overwritten, so those figures are estimates.
"""

from collections import Counter, defaultdict
from datetime import datetime
from difflib import SequenceMatcher

from ..wire import Json
from .stream import KINDS

_DECISIONS = ("accept", "reject", "modify", "auto_accept")


class Stats:
    def __init__(self) -> None:
        self._open: dict[str, Json] = {}
        self._tools: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._lines: Counter[str] = Counter()
        self._requests = 1

    def note(self, event: Json) -> None:
        if event.get("type") == "tool_use":
            if not self._open:
                self._requests += 1
            self._open[str(event.get("tool_id"))] = event
        elif event.get("type") == "tool_result" and str(event.get("tool_id")) in self._open:
            self._count_call(self._open.pop(str(event.get("tool_id"))), event)

    def _count_call(self, call: Json, result: Json) -> None:
        name = str(call.get("tool_name"))
        tool = self._tools[name]
        tool.update(count=1, durationMs=_milliseconds(call, result))
        if result.get("status") != "success":
            tool.update(fail=1)
            return
        tool.update(success=1, accept=1)
        given = call.get("parameters")
        if KINDS.get(name) == "write" and isinstance(given, dict):
            after = given.get("new_string") or given.get("content", "")
            self._count_lines(str(given.get("old_string", "")), str(after))

    def _count_lines(self, before: str, after: str) -> None:
        old = before.splitlines()
        new = after.splitlines()
        kept = sum(block.size for block in SequenceMatcher(None, old, new).get_matching_blocks())
        self._lines.update(added=len(new) - kept, removed=len(old) - kept)

    def total(self, result: Json) -> Json:
        tools = sum(self._tools.values(), Counter[str]())
        try:
            latency = max(result["stats"]["duration_ms"] - tools["durationMs"], 0)
            models = {name: self._model(used, latency) for name, used in result["stats"]["models"].items()}
        except (KeyError, TypeError, AttributeError):
            models = {}
        return {
            "models": models,
            "tools": {
                "totalCalls": tools["count"],
                "totalSuccess": tools["success"],
                "totalFail": tools["fail"],
                "totalDurationMs": tools["durationMs"],
                "totalDecisions": _pick(tools, *_DECISIONS),
                "byName": {
                    name: _pick(tool, "count", "success", "fail", "durationMs")
                    | {"decisions": _pick(tool, *_DECISIONS)}
                    for name, tool in self._tools.items()
                },
            },
            "files": {"totalLinesAdded": self._lines["added"], "totalLinesRemoved": self._lines["removed"]},
        }

    def _model(self, used: Json, latency: int) -> Json:
        api = {"totalRequests": self._requests, "totalErrors": 0, "totalLatencyMs": latency}
        tokens = {
            "input": used["input"],
            "prompt": used["input_tokens"],
            "candidates": used["output_tokens"],
            "total": used["total_tokens"],
            "cached": used["cached"],
            "thoughts": max(used["total_tokens"] - used["input_tokens"] - used["output_tokens"], 0),
            "tool": 0,
        }
        return {"api": {**api, "errorsByType": {}}, "tokens": tokens, "roles": {"main": {**api, "tokens": tokens}}}


def _pick(counts: Counter[str], *names: str) -> Json:
    return {name: counts[name] for name in names}


def _milliseconds(first: Json, second: Json) -> int:
    try:
        elapsed = datetime.fromisoformat(second["timestamp"]) - datetime.fromisoformat(first["timestamp"])
        return round(elapsed.total_seconds() * 1000)
    except (KeyError, TypeError, ValueError):
        return 0
