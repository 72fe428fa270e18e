"""Google's Gemini CLI: `gemini --output-format stream-json`."""

from ..harness import Harness
from . import errors, invocation, log, policies, stream, wrap

HARNESS = Harness(
    name="gemini",
    title="Gemini CLI",
    programs=("gemini",),
    package="@google/gemini-cli",
    tested="0.72.0",
    home=policies.HOME,
    keys=lambda request: ("GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_CLOUD_ACCESS_TOKEN"),
    invoke=invocation.invoke,
    config_files=invocation.config_files,
    is_read_only=lambda args: invocation.GRAMMAR.scan(args).value("--approval-mode") == "plan",
    reader=stream.GeminiReader,
    recognises=stream.recognises,
    rules=errors.RULES,
    wrapper=wrap.WRAPPER,
    needs_allow=True,
    session_log=log.SESSION_LOG,
)
