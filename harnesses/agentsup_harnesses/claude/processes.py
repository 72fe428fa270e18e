"""Which process is a call of Claude Code's. Its shell outlives it, and writes to a file."""

import re
from collections.abc import Sequence

from ..events import Call
from ..harness import CallProcess


def runs(call: Call, argv: Sequence[str]) -> bool:
    """The shell's script sets it up, and ends with `&& eval 'COMMAND' < /dev/null && pwd -P >| FILE`."""
    if call.name != "Bash" or "-c" not in argv[1:-1]:
        return False
    quoted = call.detail.removesuffix("…").replace("'", "'\"'\"'")
    rest = ".*" if call.detail.endswith("…") else ""  # It was cut.
    ending = rf"&& eval '{re.escape(quoted)}{rest}'(?: < /dev/null)? && pwd -P >\| [^\n]+-cwd'?\Z"
    return re.search(ending, argv[-1], re.DOTALL) is not None


def is_output(path: str) -> bool:
    return re.search(r"/tasks/\w+\.output$", path) is not None


CALL_PROCESS = CallProcess(runs=runs, is_output=is_output)
