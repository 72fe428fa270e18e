"""Anthropic's Claude Code: `claude -p --output-format stream-json`."""

from ..harness import Harness, Home
from . import errors, invocation, log, skills, stream, wrap

HARNESS = Harness(
    name="claude",
    fork_flags=("--fork-session",),
    title="Claude Code",
    programs=("claude",),
    package="@anthropic-ai/claude-code",
    tested="2.1.358",
    home=invocation.HOME,
    logins=(Home(".claude.json", invocation.HOME.variable, ".claude.json"),),
    keys=lambda request: invocation.KEYS,
    invoke=invocation.invoke,
    config_files=invocation.config_files,
    recalls=skills.may_tell_of_one,
    directory=invocation.directory,
    is_read_only=lambda args: invocation.GRAMMAR.scan(args).value("--permission-mode") == "plan",
    has_own_budget=lambda args: invocation.GRAMMAR.scan(args).has(invocation.BUDGET),
    reader=stream.ClaudeReader,
    recognises=stream.recognises,
    rules=errors.RULES,
    wrapper=wrap.WRAPPER,
    needs_allow=True,
    session_log=log.SESSION_LOG,
    call_process=invocation.CALL_PROCESS,
)
