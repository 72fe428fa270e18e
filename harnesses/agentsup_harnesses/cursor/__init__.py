"""Cursor's CLI: `cursor-agent -p --output-format stream-json`.

Built from its documentation and from public captures. The real binary has never been run against it.
"""

from ..harness import Harness, Home
from . import errors, invocation, stream, wrap

HARNESS = Harness(
    name="cursor",
    title="Cursor",
    programs=("cursor-agent", "agent"),  # Other vendors install an `agent` too.
    home=invocation.HOME,
    logins=(Home(".config/cursor", "XDG_CONFIG_HOME", "cursor"),),
    keys=lambda request: ("CURSOR_API_KEY", "CURSOR_AUTH_TOKEN"),
    invoke=invocation.invoke,
    config_files=invocation.config_files,
    directory=lambda args: invocation.GRAMMAR.scan(args).value("--workspace"),
    is_read_only=lambda args: invocation.GRAMMAR.scan(args).has("--mode", "--plan"),
    reader=stream.CursorReader,
    recognises=stream.recognises,
    rules=errors.RULES,
    wrapper=wrap.WRAPPER,
    resume_is_sure=False,
)
