"""Copilot CLI's `events.jsonl`, the only place where it tells of tokens. The stream already has every call.

It writes that file once it has been quiet for a moment, or else after a second, and no setting changes that.
"""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct, field

from ..session_log import Count, LogEntry, LogParser, Moment, RequestUsage, SessionLog


class Tokens(Struct, rename="camel"):
    model: str = ""
    input_tokens: Count | None = None
    cache_read_tokens: Count = 0
    cache_write_tokens: Count = 0
    output_tokens: Count | None = None
    interaction_type: str = "conversation-agent"


class Data(Struct):
    usage: Tokens = field(default_factory=Tokens)


class Line(Struct, rename="camel"):
    type: str = ""
    id: str = ""
    timestamp: Moment | None = None
    agent_id: str | None = None
    data: Data = field(default_factory=Data)


class CopilotParser(LogParser):
    wire = Line

    def read(self, line: Line, at: datetime) -> Sequence[LogEntry]:
        if line.type != "session.usage_record":
            return ()
        tokens = line.data.usage
        request = RequestUsage(
            request_id=line.id,
            model=tokens.model,
            at=at,
            input_tokens=tokens.input_tokens or 0,
            cached_input_tokens=tokens.cache_read_tokens,
            cache_write_tokens=tokens.cache_write_tokens,
            output_tokens=tokens.output_tokens or 0,
            aside=bool(line.agent_id) or tokens.interaction_type != "conversation-agent",
            exact=None not in (tokens.input_tokens, tokens.output_tokens),
        )
        return self._count(request)


SESSION_LOG = SessionLog(
    parser=CopilotParser,
    files=lambda session_id: [f"session-state/{session_id}/events.jsonl"],
    is_alias=lambda model: model == "auto",
    hides_calls=False,
)
