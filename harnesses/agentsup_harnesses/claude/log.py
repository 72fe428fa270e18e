"""Claude Code's transcript. Its stream has every call, so only the usage is taken."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime

from msgspec import Struct

from ..session_log import Count, LogEntry, LogParser, Moment, RequestUsage, SessionLog
from .invocation import GRAMMAR


class CacheWrites(Struct):
    ephemeral_1h_input_tokens: Count = 0


class Tokens(Struct):
    input_tokens: Count | None = None
    cache_read_input_tokens: Count | None = None
    cache_creation_input_tokens: Count | None = None
    cache_creation: CacheWrites | None = None
    output_tokens: Count | None = None
    speed: str | None = None


class Message(Struct):
    id: str = ""
    model: str = ""
    stop_reason: str | None = None
    usage: Tokens | None = None


class Attachment(Struct):
    """A `model_call` is a request outside the conversation, such as a compaction. It has two lines."""

    type: str = ""
    source: str = ""
    sent: Message | None = None
    came: Message | None = None


class Line(Struct, rename="camel"):
    type: str = ""
    timestamp: Moment | None = None
    uuid: str = ""
    is_sidechain: bool = False
    message: Message | None = None
    attachment: Attachment | None = None


class ClaudeParser(LogParser):
    wire = Line

    def __init__(self, session_id: str, since: datetime, until: datetime | None = None) -> None:
        super().__init__(session_id, since, until)
        self._chore_models: dict[str, str] = {}  # By the kind of chore.

    def read(self, line: Line, at: datetime) -> Sequence[LogEntry]:
        message = line.message
        # The CLI words an API failure as a message from a model named `<synthetic>`.
        if line.type == "assistant" and message and message.model != "<synthetic>":
            return self._count(_spent(message.id or line.uuid, message.model, message, at, line.is_sidechain))
        chore = line.attachment
        if chore and chore.type == "model_call":
            if chore.sent:
                self._chore_models[chore.source] = chore.sent.model
            if chore.came and chore.came.usage:
                model = self._chore_models.get(chore.source, "")
                return self._count(_spent(line.uuid, model, chore.came, at, aside=True))
        return ()


def _spent(request_id: str, model: str, reply: Message, at: datetime, aside: bool) -> RequestUsage:
    tokens = reply.usage or Tokens()
    cached = tokens.cache_read_input_tokens or 0
    written = tokens.cache_creation_input_tokens or 0
    return RequestUsage(
        request_id=request_id,
        model=model,
        at=at,
        input_tokens=(tokens.input_tokens or 0) + cached + written,
        cached_input_tokens=cached,
        cache_write_tokens=written,
        long_cache_write_tokens=tokens.cache_creation.ephemeral_1h_input_tokens if tokens.cache_creation else 0,
        output_tokens=tokens.output_tokens or 0,
        tier=(("speed", "fast"),) if tokens.speed == "fast" else (),
        aside=aside,
        # Each block of a reply has a line. One that was written before the reply ended has a placeholder for output.
        exact=None not in (reply.stop_reason, tokens.input_tokens, tokens.output_tokens),
    )


def _files(session_id: str) -> list[str]:
    """A project's folder is named for the directory in which the session began, which need not be the job's."""
    return [f"projects/*/{session_id}.jsonl"]


def _beside(session_id: str) -> list[str]:
    return [f"{session_id}/subagents/**/agent-*.jsonl", f"{session_id}/subagents/model-calls/calls.jsonl*"]


def _switched_off_by(args: Sequence[str], env: Mapping[str, str]) -> str | None:
    if GRAMMAR.scan(args).has("--no-session-persistence"):
        return "--no-session-persistence"
    if env.get("CLAUDE_CODE_SKIP_PROMPT_HISTORY", "").strip().lower() in ("1", "true", "yes", "on"):
        return "CLAUDE_CODE_SKIP_PROMPT_HISTORY"
    return None


def _is_alias(model: str) -> bool:
    return bool(re.fullmatch(r"(?i)(default|best|fable|opus|opusplan|sonnet|haiku)(\[1m\])?", model))


SESSION_LOG = SessionLog(
    parser=ClaudeParser,
    files=_files,
    beside=_beside,
    switched_off_by=_switched_off_by,
    is_alias=_is_alias,
    hides_calls=False,
)
