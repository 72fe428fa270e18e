"""Standing in for `opencode run`."""

from collections.abc import Iterable, Iterator, Sequence

from ..harness import CommandLine, Unsupervised, Wrapper, sole_prompt
from ..parsing.lines import Json
from .config import GRAMMAR, section, served_elsewhere

_NO_TURN = ("--help", "--version", "--interactive", "--mini", "--demo", "--wizard", "--completions")


def parse(argv: Sequence[str]) -> CommandLine:
    args = GRAMMAR.scan(argv)
    words = args.values("")
    if words[:1] != ["run"] or args.has(*_NO_TURN):
        raise Unsupervised
    why = served_elsewhere(args)
    if why:
        raise Unsupervised(why)
    renderers = {"default": _text, "json": None}
    form = args.value("--format") or "default"
    if form not in renderers:
        raise Unsupervised
    message = " ".join(map(_quoted, words[1:]))
    return CommandLine(
        args=args.without("", "--model", "--session").words(),
        prompt=sole_prompt(args, [message] if message else []),
        resume=args.value("--session"),
        model=args.value("--model"),
        render=renderers[form],
    )


def _quoted(word: str) -> str:
    """As opencode passes an argument on to the model."""
    escaped = word.replace('"', r"\"")
    return f'"{escaped}"' if " " in word else word


def _text(events: Iterable[Json]) -> Iterator[str]:
    for event in events:
        text = str(section(event, "part").get("text", "")).strip()
        if text and event.get("type") == "text":
            yield f"{text}\n"


def _opens(event: Json) -> str | None:
    """Any step may be the turn's first, and none is ever repeated."""
    part = section(event, "part")
    return f"{event.get('sessionID')} {part.get('id')}" if event.get("type") == "step_start" else None


def _failed(message: str) -> Json:
    """With the fields of both versions."""
    error = {"name": "UnknownError", "data": {"message": message}, "type": "unknown", "message": message}
    return {"type": "error", "error": error}


WRAPPER = Wrapper(
    parse=parse,
    join=lambda prompt, piped: f"{prompt}\n{piped}",
    patience=None,
    opens=_opens,
    # After an overflow it compacts, and goes on.
    ends=lambda event: event.get("type") == "error" and section(event, "error").get("name") != "ContextOverflowError",
    failed=_failed,
    session_key="sessionID",
)
