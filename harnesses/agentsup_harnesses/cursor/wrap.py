"""Standing in for `cursor-agent -p`."""

import re
from collections.abc import Iterable, Iterator, Sequence

from ..harness import CommandLine, Unsupervised, Wrapper, sole_prompt
from ..parsing.lines import Json, dump
from .invocation import GRAMMAR


def parse(argv: Sequence[str]) -> CommandLine:
    args = GRAMMAR.scan(argv)
    renderers = {"text": _text, "json": _result, "stream-json": None}
    form = args.value("--output-format") or "text"
    if args.has("--help", "--version", "--list-models") or form not in renderers:
        raise Unsupervised
    words = args.values("")
    # Print mode is also inferred from a pipe. Then a lone word may be a subcommand, of which there are ever more.
    inferred = not args.has("--print")
    if inferred and words and re.fullmatch(r"[a-z-]+", words[0]):
        raise Unsupervised(f"{words[0]} may be a subcommand (add -p)" if args.has("--output-format") else "")
    kept = args.without("", "--model")
    resume = args.value("--resume") or None
    if resume:
        kept = kept.without("--resume")
    return CommandLine(
        args=kept.words(),
        resume=resume,
        prompt=sole_prompt(args, [" ".join(words)] if words else []),
        model=args.value("--model"),
        render=renderers[form],
        needs_pipe=inferred,
        or_redirection=True,
    )


def _succeeded(event: Json) -> bool:
    return event.get("type") == "result" and not event.get("is_error")


def _text(events: Iterable[Json]) -> Iterator[str]:
    answer = ""
    for event in events:
        match event:
            case {"type": "assistant", "message": {"content": [{"text": str(text)}, *_]}}:
                answer = text
            case _ if _succeeded(event):
                yield f"{answer or event.get('result', '')}\n"


def _result(events: Iterable[Json]) -> Iterator[str]:
    return (dump(event) + "\n" for event in events if _succeeded(event))


def _opens(event: Json) -> str | None:
    if event.get("type") == "user":
        return "prompt"
    return "init" if (event.get("type"), event.get("subtype")) == ("system", "init") else None


WRAPPER = Wrapper(
    parse=parse,
    join=None,
    patience=0,
    opens=_opens,
    ends=lambda event: event.get("type") == "result",
    failed=lambda message: {"type": "result", "subtype": "error", "is_error": True, "result": message},
    session_key="session_id",
)
