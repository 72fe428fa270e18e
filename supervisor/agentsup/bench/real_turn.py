"""A one-reply turn of the real Claude Code, bare and under `wrap`, against the scripted API."""

import statistics
import subprocess
import sys
import time
from collections.abc import Iterator

from agentsup_harnesses.exceptions import Error

from ..testing import Say, Stage
from .figures import Figure, judged

_TURN = ("claude", "-p", "Say hello.", "--output-format", "stream-json", "--verbose")
_WRAP = (sys.executable, "-m", "agentsup", "wrap", "--")


def figures(claude: str, rounds: int) -> Iterator[Figure]:
    with Stage(lambda request: Say("Hello."), {"claude": claude}) as stage:
        _seconds(stage, *_WRAP, *_TURN)  # Warms the caches.
        pairs = [(_seconds(stage, *_TURN), _seconds(stage, *_WRAP, *_TURN)) for _ in range(3 * rounds)]
    yield Figure("a real turn: bare", round(statistics.median(bare for bare, _ in pairs), 3), "s")
    yield Figure("a real turn: under wrap", round(statistics.median(wrapped for _, wrapped in pairs), 3), "s")
    ratio = statistics.median(wrapped / bare for bare, wrapped in pairs)
    yield judged("a real turn: under wrap / bare", ratio, "×", under=1.5)


def _seconds(stage: Stage, *argv: str) -> float:
    began = time.perf_counter()
    done = subprocess.run(argv, env=stage.env, cwd=stage.project, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        raise Error(f"the real turn failed: {done.stderr[-500:].decode(errors='replace')}")
    return time.perf_counter() - began
