"""Standing in for `codex exec`."""

import re
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from ..harness import CommandLine, Unsupervised, UnsupervisedSession, Wrapper, sole_prompt
from ..parsing.command_lines import Arg, Args
from ..parsing.lines import Json
from .invocation import BEFORE_EXEC, GRAMMAR
from .stream import RETRY

_ONCE = (
    *("--json", "--sandbox", "--cd", "--profile", "--oss", "--skip-git-repo-check", "--ephemeral", "--trust"),
    *("--output-schema", "--output-last-message", "--dangerously-bypass-approvals-and-sandbox"),
)


def parse(argv: Sequence[str]) -> CommandLine:
    args = _flatten(GRAMMAR.scan(argv))
    words = args.values("")
    if words[:1] == ["app-server"] and not args.has("--help"):
        raise UnsupervisedSession("only `codex exec` is supervised")
    if args.has("--help", "--version") or words[:1] not in (["exec"], ["e"]) or words[1:2] == ["help"]:
        raise Unsupervised("only `codex exec` is supervised" if words[:1] == ["review"] else "")
    if words[1:2] in (["review"], ["fork"]) or args.has("--cloud"):
        raise Unsupervised("a review, a fork or a cloud session cannot be resumed with the same command")
    subcommand = next(index for index, arg in enumerate(args) if not arg.name)
    if Args(args[subcommand:]).has(*BEFORE_EXEC):
        raise Unsupervised  # The CLI has its own error for this.
    resumes = words[1:2] == ["resume"]
    words = words[2:] if resumes else words[1:]
    resume = None
    if resumes and not args.has("--last"):
        if not words:
            raise Unsupervised
        resume = words.pop(0)
    prompt = sole_prompt(args, words)
    return CommandLine(
        args=args.without("", "--model").words(),
        prompt=None if prompt == "-" else prompt,
        resume=resume,
        model=args.value("--model"),
        render=None if args.has("--json") else _text,
        answer_file=args.value("--output-last-message"),
        reads_pipe=not resumes,
    )


def _flatten(args: Args) -> Args:
    """A flag can stand both before and after a subcommand, and after `resume` an --image has only one value."""
    flat = Args()
    for arg in args:
        if arg.name in _ONCE:
            flat = flat.without(arg.name)
        if arg.name == "--image" and flat.values("")[1:2] == ["resume"]:
            flat.append(replace(arg, words=arg.words[:2]))
            flat.extend(Arg("", word, (word,)) for word in arg.words[2:])
        else:
            flat.append(arg)
    return flat


def _text(events: Iterable[Json]) -> Iterator[str]:
    answer = None
    for event in events:
        item = event.get("item")
        if isinstance(item, dict) and item.get("type") == "agent_message":
            answer = item.get("text")
        elif event.get("type") == "turn.completed" and answer is not None:
            yield f"{answer}\n"


def _join(prompt: str, piped: str) -> str:
    piped = piped.removesuffix("\n")
    return f"{prompt}\n\n<stdin>\n{piped}\n</stdin>"


def _ends(event: Json) -> bool:
    if event.get("type") == "error":
        return not re.search(RETRY, str(event.get("message")))
    return event.get("type") in ("turn.completed", "turn.failed")


def _renumber(event: Json, attempt: int) -> Json:
    """Item ids restart in each process."""
    item = event.get("item")
    if isinstance(item, dict) and "id" in item:
        return event | {"item": item | {"id": f"{item['id']}_{attempt}"}}
    return event


WRAPPER = Wrapper(
    parse=parse,
    join=_join,
    patience=None,
    opens=lambda event: event["type"] if event.get("type") in ("thread.started", "turn.started") else None,
    ends=_ends,
    failed=lambda message: {"type": "turn.failed", "error": {"message": message}},
    session_key="thread_id",
    renumber=_renumber,
)
