"""Standing in for a headless `gemini`."""

import json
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
    return Command(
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
    from .stats import Stats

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
