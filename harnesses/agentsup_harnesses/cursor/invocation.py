"""Cursor's command line."""

from ..argv import Grammar
from ..exceptions import UsageError
from ..harness import Invocation, Request, access_flags, no_new_worktree

GRAMMAR = Grammar(
    none="--print|-p --force|-f|--yolo --trust --approve-mcps --stream-partial-output --continue --plan"
    " --list-models --cloud|-c --help|-h --version|-v",
    one="--output-format --model|-m --mode --sandbox --workspace --api-key --header|-H",
    optional="--resume --worktree|-w",
)

_ACCESS = {"read": ("--mode", "ask"), "full": ("--force",)}


def invoke(request: Request) -> Invocation:
    native = GRAMMAR.scan(request.args).without("--print", "--output-format")
    no_new_worktree(native)
    access_flags(request, native, "--force", "--mode", "--plan")
    if request.access and request.access not in _ACCESS:
        raise UsageError(
            f"Cursor cannot enforce --access {request.access}: no flag allows edits but not commands",
            "use --access read or --access full",
        )
    if not request.opening:
        native = native.without("--resume", "--continue")
    off, extra = [], []
    if request.model:
        native = native.without("--model")
        extra += ["--model", request.model]
    if request.access:
        extra += _ACCESS[request.access]
    if request.trust and not native.has("--trust"):
        extra.append("--trust")
    if request.safer and not request.keep_mcp and native.has("--approve-mcps"):
        native = native.without("--approve-mcps")
        off.append("MCP servers not approved before")
    if request.resume:
        extra += ["--resume", request.resume]
    return Invocation(("-p", "--output-format", "stream-json", *native.words(), *extra), switched_off=tuple(off))
