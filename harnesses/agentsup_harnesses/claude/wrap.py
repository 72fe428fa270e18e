"""Standing in for `claude -p`."""

from collections.abc import Iterable, Iterator, Sequence

from ..harness import CommandLine, Unsupervised, UnsupervisedSession, Wrapper, sole_prompt
from ..parsing.command_lines import Args
from ..parsing.lines import Json, dump
from .invocation import GRAMMAR

# The fields, and the capabilities in `init`, that only stream-json has.
_STREAM_ONLY = ("written_at", "model_usage_since_last_result", "lifecycle_idle_v1", "lifecycle_wakeup_source_v1")
# What text mode prints for the results that have no text of their own.
_ERRORS = {
    "error_during_execution": "Execution error",
    "error_max_structured_output_retries": "Error: Failed to provide valid structured output after maximum retries",
}
_REWORDED = {
    "Reached maximum number of turns": "Reached max turns",
    "Reached maximum budget ($": "Exceeded USD budget (",
}


def parse(argv: Sequence[str]) -> CommandLine:
    args = GRAMMAR.scan(argv)
    if args.has("--help", "--version", "--rewind-files", "--init-only"):  # These run no turn.
        raise Unsupervised
    if args.value("--input-format") == "stream-json":
        return _two_way(args)
    if not args.has("--print"):
        raise Unsupervised("it has no -p" if args.has("--output-format") else "")
    _check_resumable(args)
    form = args.value("--output-format") or "text"
    renderers = {"text": _text, "json": _array if args.has("--verbose") else _result, "stream-json": None}
    if form not in renderers or (form == "stream-json" and not args.has("--verbose")):
        raise Unsupervised  # The CLI has its own error for this.
    return CommandLine(
        args=args.without("", "--model", "--resume").words(),
        prompt=sole_prompt(args, args.values("")),
        resume=args.value("--resume"),
        model=args.value("--model"),
        render=renderers[form],
    )


def _check_resumable(args: Args) -> None:
    if args.has("--cloud", "--background", "--teleport") or args.value("--resume") == "":
        raise Unsupervised("its session is not one that agentsup can resume")


def _two_way(args: Args) -> CommandLine:
    from .two_way.session import Session

    _check_resumable(args)
    if args.value("--output-format") != "stream-json" or not args.has("--verbose"):
        raise Unsupervised  # The CLI has its own error for this.
    if args.has("", "--sdk-url", "--remote-control"):
        raise UnsupervisedSession("this two-way session takes prompts from elsewhere than stdin")
    return CommandLine(
        args=args.without("--model", "--resume").words(),
        prompt=None,
        resume=args.value("--resume"),
        model=args.value("--model"),
        converse=Session,
    )


def _dump(event: Json) -> str:
    kept = {key: value for key, value in event.items() if key not in _STREAM_ONLY}
    capabilities = kept.get("capabilities")
    if isinstance(capabilities, list):
        kept["capabilities"] = [name for name in capabilities if name not in _STREAM_ONLY]
    return dump(kept)


def _results(events: Iterable[Json]) -> list[Json]:
    return [event for event in events if event.get("type") == "result"]


def _text(events: Iterable[Json]) -> Iterator[str]:
    for turn, result in enumerate(_results(events)):
        if turn:
            yield "\n"
        text = result.get("result")
        if isinstance(text, str):
            yield text.removesuffix("\n") + "\n"
        elif not result.get("startup_failure_reason"):
            yield _ERRORS.get(str(result.get("subtype"))) or _error(result)


def _error(result: Json) -> str:
    errors = result.get("errors")
    text = str(errors[0]) if isinstance(errors, list) and errors else ""
    for in_stream, in_text in _REWORDED.items():
        text = text.replace(in_stream, in_text)
    return f"Error: {text}"


def _result(events: Iterable[Json]) -> Iterator[str]:
    return (_dump(result) + "\n" for result in _results(events)[-1:])


def _array(events: Iterable[Json]) -> Iterator[str]:
    yield "["
    for index, event in enumerate(events):
        yield ("," if index else "") + _dump(event)
    yield "]\n"


def _ends(event: Json) -> bool:
    announces = event.get("type") == "assistant" and event.get("error") and not event.get("parent_tool_use_id")
    return event.get("type") == "result" or bool(announces)


WRAPPER = Wrapper(
    parse=parse,
    join=lambda prompt, piped: f"{prompt}\n{piped}",
    patience=3,
    opens=lambda event: "init" if (event.get("type"), event.get("subtype")) == ("system", "init") else None,
    ends=_ends,
    failed=lambda message: {
        "type": "result",
        "subtype": "error_during_execution",
        "is_error": True,
        "num_turns": 0,
        "duration_ms": 0,
        "duration_api_ms": 0,
        "errors": [message],
    },
    session_key="session_id",
)
