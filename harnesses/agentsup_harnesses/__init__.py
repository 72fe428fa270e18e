"""What the CLIs mean: bytes in, verdict out. No I/O, no clock, no event loop.

This package is private to agentsup; what users need of it is exported from there.
"""

from collections.abc import Iterable, Sequence
from importlib import import_module
from pathlib import PurePath

from .errors import unknown
from .harness import Harness, Unsupervised
from .parsing.lines import Json

# Each module has a HARNESS, and is imported when it is first needed.
REGISTRY = {
    "codex": "agentsup_harnesses.codex",
    "claude": "agentsup_harnesses.claude",
    "gemini": "agentsup_harnesses.gemini",
    "cursor": "agentsup_harnesses.cursor",
    "opencode": "agentsup_harnesses.opencode",
    "copilot": "agentsup_harnesses.copilot",
}
# The flags of launchers whose value can look like a CLI's name, as the CODEX_HOME=/x/codex of `env` can.
_TAKES_VALUE = {
    **dict.fromkeys(("npx", "npm"), ("-p", "--package")),
    **dict.fromkeys(("env", "sudo"), ("-u", "--user", "-C", "--chdir")),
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


def identify(argv: Sequence[str], name: str | None) -> tuple[Harness, int]:
    """The harness, and how many words start it: a path, or the likes of `npx -y @openai/codex@latest`."""
    for index, word in enumerate(argv):
        if index and ("=" in word or argv[index - 1] in _TAKES_VALUE.get(PurePath(argv[0]).name, ())):
            continue
        program = PurePath(word).name.removesuffix(".js").removesuffix(".exe")
        likeliest_first = sorted(REGISTRY, key=lambda known: known not in word)  # Each takes time to import.
        for harness in map(get, [name] if name else likeliest_first):
            packages = {harness.package, *harness.also_tested}
            if program in harness.programs or packages & {word, word.rpartition("@")[0]}:
                if PurePath(argv[0]).name == "npm" and argv[index + 1 : index + 2] == ["--"]:
                    return harness, index + 2
                return harness, index + 1
    if name:
        return get(name), 1
    raise Unsupervised(f"{argv[0]} is not a CLI that agentsup knows (if it is one, name it with --harness)")
