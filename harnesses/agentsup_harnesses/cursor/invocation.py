"""Cursor's command line."""

import re
from glob import escape
from pathlib import PurePath

from ..errors import UsageError
from ..harness import AttemptRequest, Home, Invocation, no_new_worktree, without_access_flags
from ..parsing.command_lines import Grammar

HOME = Home(".cursor", "CURSOR_CONFIG_DIR")

GRAMMAR = Grammar(
    none="--print|-p --force|-f|--yolo --trust --approve-mcps --stream-partial-output --continue --plan"
    " --list-models --cloud|-c --help|-h --version|-v",
    one="--output-format --model|-m --mode --sandbox --workspace --api-key --header|-H",
    optional="--resume --worktree|-w",
)

# With no flag, edits in the workspace run, and whatever would need approval is rejected.
_ACCESS = {"read": ("--mode", "ask"), "edit": (), "full": ("--force",)}


def invoke(request: AttemptRequest) -> Invocation:
    native = GRAMMAR.scan(request.args).without("--print", "--output-format")
    no_new_worktree(native)
    native = without_access_flags(request, native, "--force", "--mode", "--plan")
    if request.access == "edit":
        _check_approvals(request)
    if not request.opening:
        native = native.without("--resume", "--continue")
    off = []
    extra = []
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


def config_files(request: AttemptRequest) -> list[str]:
    if request.access != "edit":
        return []
    folders = [str(HOME.path(request.env, cwd=""))]
    if "XDG_CONFIG_HOME" in request.env:
        folders.append(f"{request.env['XDG_CONFIG_HOME']}/cursor")
    return [escape(str(PurePath(request.cwd, folder, "cli-config.json"))) for folder in folders]


def _check_approvals(request: AttemptRequest) -> None:
    if request.allow:
        raise UsageError(
            "Cursor cannot enforce --allow, since it has no such flag",
            "leave out --allow, and add Shell(COMMAND) to permissions.allow in its cli-config.json",
        )
    for path, text in request.files.items():
        if re.search(r'"approvalMode"\s*:\s*"unrestricted"', text):
            raise UsageError(
                f"Cursor cannot enforce --access edit, since {path} lets it run every command",
                "change approvalMode there, or use --access read or --access full",
            )
