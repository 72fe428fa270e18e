"""What any agent CLI can report, in one vocabulary.

No event holds a CLI's error text, which can carry secrets.
"""

from typing import Literal

from msgspec import Struct

CallKind = Literal["shell", "write", "read", "other"]
Outcome = Literal["ok", "failed", "denied", "unknown"]


class Usage(Struct, frozen=True):
    """`input_tokens` includes the cached ones. `complete` is false if some spend went unreported."""

    input_tokens: int = 0
    cached_input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = None
    complete: bool = True
    estimated_cost_usd: float | None = None

    def __add__(self, other: "Usage") -> "Usage":
        costs = [cost for cost in (self.cost_usd, other.cost_usd) if cost is not None]
        return Usage(
            self.input_tokens + other.input_tokens,
            self.cached_input_tokens + other.cached_input_tokens,
            self.output_tokens + other.output_tokens,
            round(sum(costs), 10) if costs else None,
            self.complete and other.complete,
            self._estimate_with(other),
        )

    def _estimate_with(self, other: "Usage") -> float | None:
        """Unknown if any tokens have no estimate."""
        parts = [part for part in (self, other) if part.input_tokens or part.output_tokens]
        estimates = [part.estimated_cost_usd for part in parts if part.estimated_cost_usd is not None]
        return round(sum(estimates), 10) if estimates and len(estimates) == len(parts) else None


class Call(Struct, frozen=True, gc=False, omit_defaults=True):
    """A tool call. `detail` is its command, its path or its arguments, clipped.

    Where that leaves arguments out, such as what is written, `digest` tells the call from others with the same detail.
    """

    id: str
    kind: CallKind
    name: str
    detail: str
    digest: int = 0


def _snake_case(name: str) -> str:
    return "".join(f"_{letter.lower()}" if letter.isupper() else letter for letter in name).lstrip("_")


class Event(Struct, frozen=True, tag=_snake_case):
    """The base of all events. In JSON, `type` is the name of the class in snake case."""


class SessionOpened(Event, frozen=True):
    session_id: str


class TurnStarted(Event, frozen=True):
    pass


class Text(Event, frozen=True):
    """A message of the agent's or, with `delta`, the next piece of one."""

    text: str
    delta: bool = False


class CallStarted(Event, frozen=True):
    call: Call


class CallEnded(Event, frozen=True):
    """A call can end twice: some CLIs say only later that a failed call was in fact denied.

    `output` is the start and the end of what the call printed. `exit_code` is a command's, if the CLI gives it.
    """

    call: Call
    outcome: Outcome
    output: str = ""
    exit_code: int | None = None


class Retrying(Event, frozen=True):
    """The CLI is retrying a request by itself. This is neither progress nor a failure."""


class BackgroundChanged(Event, frozen=True):
    tasks: int


class UsageReported(Event, frozen=True):
    """The total so far, as this process counts it."""

    usage: Usage


class TurnEnded(Event, frozen=True):
    ok: bool
