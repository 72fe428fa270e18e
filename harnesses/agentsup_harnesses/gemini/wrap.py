"""Standing in for a headless `gemini`."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from ..harness import Command, Unsupervised, Wrapper, sole_prompt
from ..wire import Json
from .invocation import GRAMMAR

_SUBCOMMANDS = ("mcp", "extensions", "extension", "skills", "skill", "hooks", "hook", "gemma", "models")
_NO_TURN = (
    "--help",
    "--version",
    "--list-extensions",
    "--list-models",
    "--list-sessions",
    "--delete-session",
)


def parse(argv: Sequence[str]) -> Command:
    args = GRAMMAR.scan(argv)
    words = args.values("")
    if args.has(*_NO_TURN, "--prompt-interactive") or (words and words[0] in _SUBCOMMANDS):
        raise Unsupervised
    if args.has("--acp"):
        raise Unsupervised("a two-way session (--acp) cannot be replayed after a crash")
    renderers = {"text": _text, "json": _json, "stream-json": None}
    if (form := args.value("--output-format") or "text") not in renderers:
        raise Unsupervised
    return Command(
        args=args.without("", "--prompt", "--model").words(),
        prompt=sole_prompt(args, [*args.values("--prompt"), *([" ".join(words)] if words else [])]),
        model=args.value("--model"),
        render=renderers[form],
        needs_pipe=not args.has("--prompt"),
    )


def _said(event: Json) -> str:
    spoken = (event.get("type"), event.get("role")) == ("message", "assistant")
    return str(event.get("content", "")) if spoken else ""


def _text(events: Iterable[Json]) -> Iterator[str]:
    line_open = False
    for event in events:
        if text := _said(event):
            line_open = not text.endswith("\n")
            yield text
        elif line_open and event.get("type") in ("tool_use", "result"):
            line_open = False
            yield "\n"


def _json(events: Iterable[Json]) -> Iterator[str]:
    """The stream has only part of the statistics that Gemini's own JSON has."""
    output: Json = {}
    reply: list[str] = []
    calls: Counter[bool] = Counter()
    for event in events:
        reply.append(_said(event))
        if "session_id" in event:
            output["session_id"] = event["session_id"]
        if event.get("type") == "tool_result":
            calls[event.get("status") == "success"] += 1
            reply.clear()
        if event.get("type") == "result":
            tools = {"totalCalls": calls.total(), "totalSuccess": calls[True], "totalFail": calls[False]}
            stats = {"models": _models(event), "tools": tools}
            failed = "error" in event
            output |= {"error": event["error"]} if failed else {"response": "".join(reply), "stats": stats}
            yield json.dumps(output, ensure_ascii=False, indent=2)


def _models(result: Json) -> Json:
    names = {
        "input": "input",
        "prompt": "input_tokens",
        "candidates": "output_tokens",
        "total": "total_tokens",
    }
    try:
        return {
            model: {"tokens": {name: used[key] for name, key in (names | {"cached": "cached"}).items()}}
            for model, used in result["stats"]["models"].items()
        }
    except (KeyError, TypeError, AttributeError):
        return {}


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
