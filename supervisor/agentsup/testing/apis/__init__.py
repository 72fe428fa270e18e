"""For each real CLI: the API that it speaks, and how to point it at ours."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path

from agentsup_harnesses.parsing.lines import Json

from ..script import HttpError, Part, Poisoned, Raw, UsageLimit

Refusal = HttpError | UsageLimit | Poisoned
Servers = Mapping[str, Json]  # MCP servers by name, each with a `command` and its `args`.


class Dialect(ABC):
    route: str
    sessions: str  # Where the CLI keeps them, under its home.
    system_settings: tuple[str, ...] = ()  # Patterns of files that no scratch home overrules.
    has_launcher = True  # Whether its command starts a second process that does the work.
    names_servers_in_files = False  # The harness finds its MCP servers there, so the simulated CLI needs them too.

    def serves(self, path: str) -> bool:
        return path.partition("?")[0].endswith(self.route)

    @abstractmethod
    def configure(self, home: Path, url: str, servers: Servers) -> dict[str, str]:
        """Writes the CLI's configuration, and returns its environment."""

    @abstractmethod
    def read(self, body: Json) -> tuple[list[str], list[tuple[str, str]]]:
        """The messages and the calls of a request."""

    @abstractmethod
    def write(self, path: Path) -> Part:
        """The call by which the CLI's own tool makes a file."""

    @abstractmethod
    def reply(self, parts: Sequence[Part], body: Json) -> Raw: ...

    @abstractmethod
    def refuse(self, refusal: Refusal) -> Raw: ...


def sse(events: Sequence[Json]) -> Raw:
    body = ""
    for event in events:
        if "type" in event:
            body += f"event: {event['type']}\n"
        body += f"data: {json.dumps(event)}\n\n"
    return Raw(200, body)


def save(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
