"""Standing in for a headless `gemini`."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

from ..harness import CommandLine, Unsupervised, UnsupervisedSession, Wrapper, sole_prompt
from ..parsing.lines import Json
from .invocation import GRAMMAR
from .stream import KINDS

_SUBCOMMANDS = ("mcp", "extensions", "extension", "skills", "skill", "hooks", "hook", "gemma", "models")
_NO_TURN = (
    "--help",
    "--version",
    "--list-extensions",
    "--list-models",
    "--list-sessions",
    "--delete-session",
)


def parse(argv: Sequence[str]) -> CommandLine:
    args = GRAMMAR.scan(argv)
    words = args.values("")
    if args.has(*_NO_TURN, "--prompt-interactive") or (words and words[0] in _SUBCOMMANDS):
        raise Unsupervised
    if args.has("--acp"):
        raise UnsupervisedSession("a two-way session (--acp) cannot be replayed after a crash")
    renderers = {"text": _text, "json": _json, "stream-json": None}
    form = args.value("--output-format") or "text"
    if form not in renderers:
        raise Unsupervised
    kept = args.without("", "--prompt", "--model")
    resume = None
    if "-" in (args.value("--resume") or ""):  # An id, and not `latest` or an index.
        resume = args.value("--resume")
        kept = kept.without("--resume")
    prompts = args.values("--prompt")
    if words:
        prompts.append(" ".join(words))
    return CommandLine(
        args=kept.words(),
        resume=resume,
        prompt=sole_prompt(args, prompts),
        model=args.value("--model"),
        render=renderers[form],
        # Only with JSON output does it exit with the HTTP status.
        exit_code=lambda code: 1 if form == "text" and code >= 144 else code,
        needs_pipe=not args.has("--prompt"),
    )


def _said(event: Json) -> str:
    spoken = (event.get("type"), event.get("role")) == ("message", "assistant")
    return str(event.get("content", "")) if spoken else ""


def _text(events: Iterable[Json]) -> Iterator[str]:
    line_open = False
    for event in events:
        text = _said(event)
        if text:
            line_open = not text.endswith("\n")
            yield text
        elif line_open and event.get("type") in ("tool_use", "result"):
            line_open = False
            yield "\n"


def _json(events: Iterable[Json]) -> Iterator[str]:
    session = None
    reply: list[str] = []
    notices = []
    stats = Stats()
    for event in events:
        session = event.get("session_id", session)
        stats.note(event)
        kind = event.get("type")
        if kind == "message":
            reply.append(_said(event))
        elif kind == "tool_result":
            reply.clear()
        elif kind == "error":
            notices.append(event.get("message"))
        elif kind == "result" and "error" not in event:  # Gemini prints those errors on stderr.
            output: Json = {"session_id": session, "response": "".join(reply), "stats": stats.total(event)}
            if event.get("status") == "error" and notices:  # The last notice says what was wrong with the reply.
                output["error"] = {"type": "INVALID_STREAM", "message": notices.pop()}
            if notices:
                output["warnings"] = notices
            yield json.dumps(output, ensure_ascii=False, indent=2)


def _opens(event: Json) -> str | None:
    if event.get("type") == "message":
        return "prompt" if event.get("role") == "user" else None
    return "init" if event.get("type") == "init" else None


WRAPPER = Wrapper(
    parse=parse,
    join=lambda prompt, piped: f"{piped}\n\n{prompt}",
    patience=0.5,
    opens=_opens,
    ends=lambda event: event.get("type") == "result" or event.get("severity") == "error",
    failed=lambda message: {
        "type": "result",
        "status": "error",
        "error": {"type": "Error", "message": message},
    },
    session_key="session_id",
)


_DECISIONS = ("accept", "reject", "modify", "auto_accept")


class Stats:
    """The `stats` of Gemini's JSON format, rebuilt from its stream.

    Tokens and calls are exact. The stream does not show requests that were retried, which model served
    which request, or what a file held before it was overwritten, so those figures are estimates.
    """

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
        from difflib import SequenceMatcher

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
