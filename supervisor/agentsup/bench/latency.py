"""How much `wrap` delays a reader: for one line against a pipe, and for a one-reply turn of the real Claude Code."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from agentsup_harnesses.errors import Error

from ..testing import Say, Stage
from . import Figure, judged

# A stand-in for Claude Code. Each of its lines says when it was printed, on a clock that all processes share.
_CLI = """
import json, random, sys, time
def say(**event):
    print(json.dumps(event), flush=True)
sys.stdin.readline()
say(type="system", subtype="init", session_id="bench")
time.sleep(0.2)
for _ in range({lines}):
    time.sleep(random.uniform(0.002, 0.02))
    say(type="stream_event", printed_at=time.clock_gettime(time.CLOCK_MONOTONIC))
say(type="result", subtype="success", result="Done.", num_turns=1)
"""
_FLAGS = ["-p", "--output-format", "stream-json", "--verbose"]
_PROMPT = json.dumps({"type": "user", "message": {"role": "user", "content": "Go."}}) + "\n"


def delays(lines: int = 300) -> dict[str, float]:
    """The median, in seconds."""
    with tempfile.TemporaryDirectory(prefix="agentsup-") as folder:
        script = Path(folder, "cli.py")
        script.write_text(_CLI.format(lines=lines))
        cli = Path(folder, "claude")
        cli.write_text('#!/bin/sh\nexec "$BENCH_PYTHON" "$BENCH_SCRIPT"\n')
        cli.chmod(0o755)
        env = {**os.environ, "AGENTSUP_HOME": folder, "BENCH_PYTHON": sys.executable, "BENCH_SCRIPT": str(script)}
        wrap = [sys.executable, "-m", "agentsup", "wrap", "--config", os.devnull, "--", str(cli), *_FLAGS]
        commands = {"pipe": [str(cli)], "wrap": wrap, "two-way": [*wrap, "--input-format", "stream-json"]}
        return {name: _median_delay(argv, env, folder) for name, argv in commands.items()}


def _median_delay(argv: list[str], env: dict[str, str], cwd: str) -> float:
    found = []
    with subprocess.Popen(argv, env=env, cwd=cwd, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdin and process.stdout
        process.stdin.write(_PROMPT)
        process.stdin.close()
        for line in process.stdout:
            now = time.clock_gettime(time.CLOCK_MONOTONIC)
            printed_at = json.loads(line).get("printed_at")
            if printed_at:
                found.append(now - printed_at)
    return float(statistics.median(found))


_TURN = ("claude", "-p", "Say hello.", "--output-format", "stream-json", "--verbose")
_WRAP = (sys.executable, "-m", "agentsup", "wrap", "--")


def real_turn_figures(claude: str, rounds: int) -> Iterator[Figure]:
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
