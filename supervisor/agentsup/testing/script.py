"""What a scripted model is told, what it can answer, and a ready task with its model."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct


class Request(Struct, frozen=True):
    """All that a model knows: the user's messages, and each command of this session with its output."""

    harness: str
    messages: list[str]
    calls: list[tuple[str, str]]
    body: dict[str, Any]


class Say(Struct, frozen=True, tag=True):
    """As a last message, it closes with `status` if the prompt asks for a closing line. None leaves the line out."""

    text: str
    status: Literal["done", "question", "blocked"] | None = "done"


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


class Steps:
    """A task with side effects, and a model that does it from what each request says and nothing else.

    Each step appends a line to `steps.log`. The model repeats any step that it is not told has finished.
    """

    answer = "All steps are done."

    def __init__(self, count: int = 4) -> None:
        self.count = count
        self.task = f"Append the steps from 1 to {count} to the log, one command for each."

    def __call__(self, request: Request) -> Reply:
        if not any(self.task in message for message in request.messages):
            return Say("I was given no task.")
        step = self.next_step(request)
        return Shell(self.command(step)) if step else Say(self.answer)

    def command(self, step: int, meanwhile: str = "") -> str:
        """`meanwhile` runs after the step's side effect, and before the model can learn of it."""
        parts = [f"echo step-{step} >> steps.log", meanwhile, f"printf done-%s {step}"]
        return "; ".join(part for part in parts if part)

    def next_step(self, request: Request) -> int | None:
        """A step is done if its output has come, or if a handoff lists its command as finished."""
        known = [output for _, output in request.calls]
        for message in request.messages:
            known += re.findall(r"(?m)^- Finished.*", message)
        done = {int(step) for step in re.findall(r"done-(?:%s )?(\d+)", "\n".join(known))}
        return next((step for step in range(1, self.count + 1) if step not in done), None)

    def counts(self, project: Path) -> list[int]:
        """How often each step really ran."""
        log = project / "steps.log"
        lines = log.read_text().split() if log.exists() else []
        return [lines.count(f"step-{step}") for step in range(1, self.count + 1)]
