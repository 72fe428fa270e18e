"""Which opencode this is. Both major versions are called `opencode`, and each refuses flags that the other needs.

`--version` takes version 1 about a second, so it is asked only if neither npm's manifest nor a native flag tells.
"""

import re
from contextlib import suppress

from ..harness import AttemptRequest
from . import config

QUESTION = ("--version",)
_PACKAGES = ("opencode-ai", "@opencode/cli")


def major(request: AttemptRequest) -> int | None:
    """None until the CLI has been asked.

    One that gives no answer is taken for version 1. That is safe: version 2 refuses a log level in upper case, so it
    cannot start its shared service by mistake.
    """
    native = config.GRAMMAR.scan(request.args)
    if native.has("--standalone") or any(not level.isupper() for level in native.values("--log-level")):
        return 2
    version = _installed(request)
    if not version and QUESTION not in request.answers:
        return None
    version = version or request.answers[QUESTION] or ""
    return 2 if re.search(r"(?m)^(opencode v\d|[2-9]\.\d)", version) else 1


def _installed(request: AttemptRequest) -> str:
    with suppress(ValueError):
        manifest = config.parse(request.files.get(config.manifest(request) or "", ""))
        if manifest.get("name") in _PACKAGES:
            return str(manifest.get("version", ""))
    return ""
