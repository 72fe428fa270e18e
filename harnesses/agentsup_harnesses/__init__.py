"""What the CLIs mean: bytes in, verdict out. No I/O, no clock, no event loop.

This package is private to agentsup; what users need of it is exported from there.
"""

from collections.abc import Iterable
from importlib import import_module

from .exceptions import unknown
from .harness import Harness
from .wire import Json

# Each module has a HARNESS, and is imported when it is first needed.
REGISTRY = {
    "codex": "agentsup_harnesses.codex",
    "claude": "agentsup_harnesses.claude",
    "gemini": "agentsup_harnesses.gemini",
    "cursor": "agentsup_harnesses.cursor",
}


def get(name: str) -> Harness:
    if name not in REGISTRY:
        raise unknown("harness", name, REGISTRY)
    harness: Harness = import_module(REGISTRY[name]).HARNESS
    return harness


def every() -> list[Harness]:
    return [get(name) for name in REGISTRY]


def detect(events: Iterable[Json]) -> Harness | None:
    """The harness that recognises most of these events."""
    sample = list(events)
    votes = {name: sum(map(get(name).recognises, sample)) for name in REGISTRY}
    winner = max(votes, key=votes.__getitem__)
    return get(winner) if votes[winner] else None
