"""Calls that Codex did not run. Its stream has one as failed, with no reason, or leaves it out."""

import re

from ..evidence import Evidence, Sign

# How the result of such a call starts.
_DENIED = (
    r"(?:exec command|patch) rejected|user (?:cancelled|rejected) MCP tool call|MCP tool call (?:requires|blocked)"
    r"|(?:Command|Tool call) blocked by \w+ hook|`.*` rejected: (?:blocked by )?policy"
    r"|exec_command failed[^\n]{0,40}Rejected\(\W{0,3}(?:`|approval|rejected by user|exec command rejected)"
)
# It logs the result of each on stderr.
_RESULT = r"(?m)^\S+ +ERROR codex_core::tools::router: error="
_PATCH_REJECTED = "patch rejected|file change approval is not supported"
_LOGGED = {
    Sign.CALL_UNSTARTED: rf"{_RESULT}(failed to spawn code-mode host.*)",
    Sign.CALL_DENIED: rf"{_RESULT}((?:{_DENIED}).*)",
    Sign.WRITE_DENIED: rf"(?m)^\S+ +ERROR codex_\S+: .{{0,120}}?((?:{_PATCH_REJECTED}).*)",
}


def is_denial(result: str) -> bool:
    return re.match(_DENIED, result) is not None


def logged(stderr: str) -> Evidence:
    """The words are the result of one such call."""
    if "ERROR" not in stderr:  # This saves most runs from compiling the patterns.
        return Evidence()
    found = {sign: match[1] for sign, pattern in _LOGGED.items() if (match := re.search(pattern, stderr))}
    return Evidence(words=next(iter(found.values()), ""), signs=frozenset(found))
