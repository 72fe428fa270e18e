"""OpenAI's Codex CLI: `codex exec --json`."""

from ..harness import Harness
from . import errors, invocation, log, stream, wrap

HARNESS = Harness(
    name="codex",
    title="Codex",
    programs=("codex",),
    package="@openai/codex",
    tested="0.177.3",
    home=invocation.HOME,
    keys=invocation.keys,
    invoke=invocation.invoke,
    probe=invocation.probe,
    config_files=invocation.config_files,
    directory=lambda args: invocation.GRAMMAR.scan(args).value("--cd"),
    is_read_only=lambda args: invocation.GRAMMAR.scan(args).value("--sandbox") == "read-only",
    reader=stream.CodexReader,
    recognises=stream.recognises,
    rules=errors.RULES,
    wrapper=wrap.WRAPPER,
    session_log=log.SESSION_LOG,
    cumulative_tokens=True,
)
