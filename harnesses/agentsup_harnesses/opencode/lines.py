"""opencode's events, as it prints them. A step is one request to the model, with the calls of its reply."""

from datetime import UTC, datetime
from typing import Annotated, Any

from msgspec import Meta, Struct, field

from ..session_log import Count


class Cache(Struct):
    read: Count = 0
    write: Count = 0


class Tokens(Struct):
    """No figure includes another."""

    input: Count = 0
    output: Count = 0
    reasoning: Count = 0
    cache: Cache = field(default_factory=Cache)


class Metadata(Struct):
    exit: int | None = None


class State(Struct):
    status: str = ""
    input: dict[str, Any] = {}
    output: str = ""
    error: str = ""
    metadata: Metadata = field(default_factory=Metadata)


class Part(Struct):
    id: str = ""
    message_id: str = field(default="", name="messageID")
    text: str = ""
    synthetic: bool = False
    tool: str = ""
    call_id: str = field(default="", name="callID")
    state: State = field(default_factory=State)
    reason: str = ""
    tokens: Tokens = field(default_factory=Tokens)
    cost: Annotated[float, Meta(ge=0, le=1e9)] = 0


class Details(Struct, rename="camel"):
    message: str = ""
    status_code: int | None = None
    response_body: str = ""
    ref: str = ""  # Of the log line that has the cause.


class Problem(Struct):
    name: str = ""
    data: Details = field(default_factory=Details)


class _Line(Struct):
    timestamp: Annotated[float, Meta(ge=0, le=1e13)] = 0  # In milliseconds.
    session_id: str = field(default="", name="sessionID")
    part: Part = field(default_factory=Part)

    @property
    def at(self) -> datetime:
        return datetime.fromtimestamp(self.timestamp / 1000, UTC)


class StepStart(_Line, tag="step_start"):
    pass


class Text(_Line, tag="text"):
    pass


class Reasoning(_Line, tag="reasoning"):
    pass


class ToolUse(_Line, tag="tool_use"):
    pass


class StepFinish(_Line, tag="step_finish"):
    pass


class Error(_Line, tag="error"):
    error: Problem = field(default_factory=Problem)


Line = StepStart | Text | Reasoning | ToolUse | StepFinish | Error
