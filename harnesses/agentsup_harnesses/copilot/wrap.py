"""Standing in for a headless `copilot`."""

from collections.abc import Iterable, Iterator, Sequence

from ..harness import CommandLine, Unsupervised, UnsupervisedSession, Wrapper
from ..parsing.lines import Json, as_object, as_text
from .invocation import GRAMMAR, session_in


def parse(argv: Sequence[str]) -> CommandLine:
    args = GRAMMAR.scan(argv)
    renderers = {"text": _text, "json": None}
    form = args.value("--output-format") or "text"
    # It takes no prompt as a positional word, so any such word is a subcommand.
    if args.has("", "--help", "--version", "--interactive") or form not in renderers:
        raise Unsupervised
    if args.has("--acp", "--server", "--environment-host"):
        raise UnsupervisedSession("a two-way session cannot be replayed after a crash")
    if args.has("--connect"):
        raise Unsupervised("with --connect the work is done elsewhere, where agentsup cannot stop it")
    resume = session_in(args.only("--resume").words())
    kept = args.without("--prompt", "--model")
    return CommandLine(
        args=(kept.without("--resume") if resume else kept).words(),
        prompt=args.value("--prompt"),
        resume=resume,
        model=args.value("--model"),
        render=renderers[form],
        needs_pipe=not args.has("--prompt"),
    )


def _own_type(event: Json) -> object:
    """The type of an event that is not a subagent's."""
    return None if event.get("agentId") else event.get("type")


def _text(events: Iterable[Json]) -> Iterator[str]:
    """As under --silent: the agent's messages, without its calls."""
    for event in events:
        data = as_object(event.get("data"))
        if _own_type(event) == "assistant.message" and as_text(data.get("content")):
            yield f"{data['content']}\n\n"
        elif _own_type(event) == "session.task_complete" and as_text(data.get("summary")):
            yield f"{data['summary']}\n\n"


def _opens(event: Json) -> str | None:
    """A message with a `source` is the CLI's own, such as the autopilot's."""
    is_prompt = _own_type(event) == "user.message" and not as_object(event.get("data")).get("source")
    return "prompt" if is_prompt else None


WRAPPER = Wrapper(
    parse=parse,
    join=None,
    patience=0,
    opens=_opens,
    ends=lambda event: _own_type(event) in ("result", "session.error", "abort"),
    failed=lambda message: {"type": "result", "exitCode": 1, "error": message},
    session_key="sessionId",
)
