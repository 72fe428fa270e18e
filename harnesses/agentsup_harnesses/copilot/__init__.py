"""GitHub's Copilot CLI: `copilot --output-format json`."""

from ..harness import Harness, Home
from . import errors, invocation, log, stream, wrap

HARNESS = Harness(
    name="copilot",
    title="Copilot CLI",
    programs=("copilot",),
    package="@github/copilot",
    tested="1.0.102",
    home=invocation.HOME,
    logins=(Home(".config/gh", "GH_CONFIG_DIR"),),  # With no login of its own, it takes that of `gh`.
    cached_code=(Home(".cache/copilot", "XDG_CACHE_HOME", "copilot"), Home("Library/Caches/copilot", "")),
    keys=invocation.keys,
    invoke=invocation.invoke,
    config_files=invocation.config_files,
    directory=lambda args: invocation.GRAMMAR.scan(args).value("-C"),
    is_read_only=invocation.is_read_only,
    reader=stream.CopilotReader,
    recognises=stream.recognises,
    rules=errors.RULES,
    wrapper=wrap.WRAPPER,
    needs_allow=True,
    session_log=log.SESSION_LOG,
)
