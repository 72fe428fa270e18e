"""What a scripted model is told, and what it can answer."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct


class Request(Struct, frozen=True):
    """All that a model knows: the user's messages, and each command of this session with its output."""

    harness: str
    messages: list[str]
    calls: list[tuple[str, str]]
    body: dict[str, Any]


class Say(Struct, frozen=True, tag=True):
    text: str


class Shell(Struct, frozen=True, tag=True):
    command: str


class Tool(Struct, frozen=True, tag=True):
    """A call of any tool, by the real CLI's own name for it."""

    name: str
    arguments: dict[str, Any] = {}


class HttpError(Struct, frozen=True, tag=True):
    """`code` is the API's own name for the error."""

    status: int
    message: str = "The scripted API refuses this request."
    code: str = ""
    headers: dict[str, str] = {}


class UsageLimit(Struct, frozen=True, tag=True):
    resets_in: int = 7200


class Poisoned(Struct, frozen=True, tag=True):
    """The API rejects the reasoning that is stored in the session."""


class Raw(Struct, frozen=True, tag=True):
    """An HTTP response, byte for byte. For the real CLIs only."""

    status: int
    body: str
    headers: dict[str, str] = {}


class Drop(Struct, frozen=True, tag=True):
    """The connection closes halfway through the reply."""


class Stall(Struct, frozen=True, tag=True):
    """The reply begins, and then nothing more comes."""


class Crash(Struct, frozen=True, tag=True):
    """The CLI gets SIGKILL halfway through the reply."""


Part = Say | Shell | Tool
Reply = Part | list[Part] | HttpError | UsageLimit | Poisoned | Raw | Drop | Stall | Crash
Model = Callable[[Request], Reply]
