"""The lines of Claude Code's stream, as far as they are read."""

from typing import Any

from msgspec import UNSET, Struct, field


class Block(Struct, gc=False):
    type: str = ""
    text: str = ""
    id: str = ""
    name: str = ""
    input: dict[str, Any] | None = None


class TurnTokens(Struct):
    input_tokens: int = 0
    cache_read_input_tokens: int = 0
    cache_creation_input_tokens: int = 0
    output_tokens: int = 0


class Said(Struct, gc=False):
    id: str = ""
    usage: TurnTokens | None = None
    model: str = ""
    content: tuple[Block, ...] = ()


class CommandOutcome(Struct, gc=False):
    kind: str = ""


class Assistant(Struct, tag="assistant", gc=False):
    message: Said | None = None
    parent_tool_use_id: str | None = None
    error: str | None = None
    local_command_outcome: CommandOutcome | None = None
    session_id: str = ""


class Piece(Struct, gc=False):
    text: str = ""


class ToolResult(Struct, gc=False):
    tool_use_id: str = ""
    is_error: bool | None = None
    content: str | tuple[Piece, ...] = ""


class Results(Struct, gc=False):
    content: tuple[ToolResult, ...] | str = ()


class Permission(Struct, gc=False):
    decision: str = ""


class ResultMeta(Struct, gc=False):
    id: str = ""
    permission_decision: Permission | None = None
    call_ended: str | None = None
    for_claude: tuple[str, ...] = ()


class User(Struct, tag="user", gc=False):
    message: Results | None = None
    tool_result_meta: tuple[ResultMeta, ...] = ()


class Delta(Struct, tag="stream_event", gc=False):
    pass


class Heartbeat(Struct, tag="tool_progress"):
    pass


class Lifecycle(Struct, tag="command_lifecycle"):
    state: str = ""
    wakeup_source: str | None = None


class System(Struct, tag="system"):
    subtype: str = ""
    session_id: str = ""
    tools: tuple[str, ...] = ()
    tasks: tuple[Any, ...] = ()
    tool_use_id: str = ""
    is_backgrounded: bool = False
    status: str | None = None
    error: str | None = None
    error_status: int | None = None
    prevent_continuation: bool = False


class Limit(Struct, rename="camel"):
    status: str = ""
    resets_at: float | None = None
    is_using_overage: bool = False  # The limit is passed, and extra usage pays for the work.


class RateLimit(Struct, tag="rate_limit_event"):
    rate_limit_info: Limit | None = None


class Denial(Struct):
    tool_name: str = ""
    tool_use_id: str = ""
    tool_input: dict[str, Any] = {}


class ModelTokens(Struct, rename="camel"):
    input_tokens: int = 0
    cache_read_input_tokens: int = 0
    cache_creation_input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = field(default=None, name="costUSD")


class PromptEnding(Struct):
    kind: str = ""


class Result(Struct, tag="result"):
    subtype: str = ""
    session_id: str = ""
    is_error: bool = False
    result: str | None = None
    structured_output: Any = UNSET
    num_turns: int | None = None
    local_command: str | None = None
    errors: tuple[str, ...] = ()
    api_error: str | None = None
    api_error_status: int | None = None
    stop_reason: str | None = None
    terminal_reason: str | None = None
    startup_failure_reason: str | None = None
    prompt_ending: PromptEnding | None = None
    permission_denials: tuple[Denial, ...] = ()
    total_cost_usd: float | None = None
    usage: TurnTokens | None = None
    model_usage_since_last_result: dict[str, ModelTokens] | None = None


Line = Delta | Assistant | User | System | Heartbeat | Lifecycle | RateLimit | Result
