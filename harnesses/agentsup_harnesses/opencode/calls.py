"""opencode's tool calls, which it reports only once they have ended."""

import re

from msgspec.structs import replace

from ..calls import MAX_DETAIL, clip, describe
from ..events import Call, CallEnded, CallKind
from .lines import Part

_KINDS: dict[str, CallKind] = {
    "bash": "shell",
    **dict.fromkeys(("write", "edit", "multiedit", "patch", "apply_patch"), "write"),
    **dict.fromkeys(("read", "glob", "grep", "list", "lsp", "skill"), "read"),
    **dict.fromkeys(("webfetch", "websearch", "codesearch", "todoread", "todowrite"), "read"),
}
_REJECTED = "The user rejected permission"
_DENIED = (_REJECTED, "The user has specified a rule which prevents you")
_HIDDEN = "Model tried to call unavailable tool"
_INTERRUPTED = ("Tool execution aborted", "[Tool execution was interrupted]")
_TIMED_OUT = "<shell_metadata>\nshell tool terminated command after exceeding timeout"
_PATCHED = r"(?m)^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+)"


def ended(part: Part) -> CallEnded:
    state = part.state
    if part.tool == "invalid":  # It stands in for a tool that is denied altogether, or for arguments that are wrong.
        call = _describe(part.call_id, str(state.input.get("tool", "")), {})
        error = str(state.input.get("error", ""))
        if error.startswith(_HIDDEN):
            return CallEnded(replace(call, detail=""), "denied", clip(error))  # Its arguments are not reported.
        return CallEnded(replace(call, kind="read"), "failed", clip(error))  # It did not run, so it changed nothing.
    call = _describe(part.call_id, part.tool, state.input)
    output = clip(state.output or state.error)
    if state.error.startswith(_DENIED):
        return CallEnded(call, "denied", output)
    if state.error.startswith(_INTERRUPTED):
        return CallEnded(call, "unknown", output)
    if state.status == "error":
        return CallEnded(call, "failed", output)
    if call.kind != "shell":
        return CallEnded(call, "ok", output)
    code = state.metadata.exit
    if code is None:  # A command that timed out or was aborted is `completed` too.
        return CallEnded(call, "failed" if _TIMED_OUT in output else "unknown", output)
    return CallEnded(call, "failed" if code else "ok", output, code)


def was_rejected(part: Part) -> bool:
    """Its rule was `ask`, and nobody is there to ask. That ends the turn, where a `deny` does not."""
    return part.state.error.startswith(_REJECTED)


def _describe(id: str, tool: str, arguments: dict[str, object]) -> Call:
    kind = _KINDS.get(tool, "other")
    patched = re.findall(_PATCHED, str(arguments.get("patchText", "")))
    if kind == "write" and patched:
        return Call(id, kind, tool, "\n".join(patched)[:MAX_DETAIL])
    if kind != "other" and "filePath" in arguments:
        arguments = {"path": arguments["filePath"]}
    return describe(id, kind, tool, arguments)
