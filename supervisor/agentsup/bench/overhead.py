"""The overhead benchmark: whole runs, in the CPU time of the consumer and of every process under it."""

import json
import os
import random
import resource
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from itertools import count, islice
from pathlib import Path

from agentsup_harnesses.closing import LINES
from agentsup_harnesses.errors import Error
from agentsup_harnesses.parsing.lines import Json

from ..engine import confinement
from ..testing import Stage, Steps
from . import Figure, judged, latency
from .trial import Trial, play

# A stand-in for Claude Code. The SDK asks for its version, and then opens with a handshake.
_CLI = r"""#!/bin/sh
case " $* " in
  *" -v "*|*" --version "*) echo "2.1.358 (Claude Code)"; exit;;
  *" --input-format"*) read -r line; id=${line#*\"request_id\":*\"}; id=${id%%%%\"*}
    echo '{"type":"control_response","response":{"subtype":"success","request_id":"'$id'","response":{}}}'
    read -r line;;
esac
%s
"""
_IDS = {"session_id": "11111111-2222-4333-8444-555555555555", "uuid": "66666666-7777-4888-8999-000000000000"}
_INIT = {"type": "system", "subtype": "init", "model": "bench", "tools": ["Bash"]}
_RESULT = {"type": "result", "subtype": "success", "is_error": False, "num_turns": 1}
_RESULT |= {"result": f"Done.\n{LINES['done']}", "duration_ms": 1, "duration_api_ms": 1}
MB = 10**6


def _message(role: str, block: Json) -> Json:
    return {"type": role, "message": {"role": role, "model": "bench", "content": [block]}, "parent_tool_use_id": None}


def _work(big: bool) -> Iterator[Json]:
    """A message, a call and its result, again and again. With `big`, each result has 2 to 20 KB."""
    rng = random.Random(0)
    line = 'tests/test_parser.py::test_case PASSED in 0.01s: "ok"\n'
    for n in count():
        output = line * (rng.randint(2000, 20000) // len(line) if big else 1)
        yield _message("assistant", {"type": "text", "text": f"Now I will run the tests of part {n}."})
        call = {"type": "tool_use", "id": f"toolu_{n}", "name": "Bash", "input": {"command": f"pytest -k part{n}"}}
        yield _message("assistant", call)
        yield _message("user", {"type": "tool_result", "tool_use_id": f"toolu_{n}", "content": output})


def _deltas() -> Iterator[Json]:
    for n in count():
        delta = {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": f"word {n} "}}
        yield {"type": "stream_event", "event": delta, "parent_tool_use_id": None}


def _line(event: Json) -> str:
    return json.dumps(event | _IDS, separators=(",", ":")) + "\n"


class _Rig:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.cli = folder / "claude"
        (folder / "init").write_text(_line(_INIT))
        (folder / "result").write_text(_line(_RESULT))

    def load(self, events: Iterable[Json], size: float = float("inf")) -> None:
        with (self.folder / "body").open("w") as file:
            for n, event in enumerate(events):
                size -= file.write(_line(event))
                if size <= 0 and n % 3 == 2:
                    break
        self.serve("init", "body", "result")

    def serve(self, *files: str, then: str = "") -> None:
        self.cli.write_text(_CLI % f"cat {shlex.join(str(self.folder / name) for name in files)}\n{then}")
        self.cli.chmod(0o755)

    def measure(self, consumer: str) -> dict[str, float]:
        argv = [sys.executable, "-m", "agentsup.bench.consumers", consumer, str(self.cli)]
        env = {**os.environ, "AGENTSUP_HOME": str(self.folder / "state")}
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        done = subprocess.run(argv, env=env, cwd=self.folder, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        shutil.rmtree(self.folder / "state", ignore_errors=True)
        if done.returncode:
            raise Error(f"the {consumer} consumer failed: {done.stderr[-500:]}")
        figures: dict[str, float] = json.loads(done.stdout.splitlines()[-1])
        return figures | {"cpu": cpu}

    def cpu(self, consumer: str, is_net: bool) -> float:
        """Start-up is timed right beside the run, since a shared machine's speed drifts by more than the difference."""
        seconds = self.measure(consumer)["cpu"]
        if is_net:
            self.serve("init", "result")
            seconds -= self.measure(consumer)["cpu"]
            self.serve("init", "body", "result")
        return seconds

    def compare(
        self, what: str, pairs: int, sdk_target: float, floor_target: float | None = None, is_net: bool = False
    ) -> Iterator[Figure]:
        """The consumers take turns, and each ratio is the median over rounds: noise hits a pair alike."""
        names = ["agentsup", "floor", *(["sdk"] if find_spec("claude_agent_sdk") else [])]
        rounds = [{name: self.cpu(name, is_net) for name in names} for _ in range(pairs)]
        for name in names:
            yield Figure(f"{what}: {name}", round(statistics.median(r[name] for r in rounds), 3), "CPU s")
        ratio = statistics.median(r["sdk"] / r["agentsup"] for r in rounds) if "sdk" in names else None
        yield judged(f"{what}: sdk / agentsup", ratio, "×", at_least=sdk_target)
        ratio = statistics.median(r["agentsup"] / r["floor"] for r in rounds)
        yield judged(f"{what}: agentsup / floor", ratio, "×", under=floor_target)

    def memory(self, what: str) -> Figure:
        return judged(f"peak memory, {what}", self.measure("agentsup")["peak"] / MB, "MB", under=40)


def figures(pairs: int) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory(prefix="agentsup-") as folder:
        rig = _Rig(Path(folder))
        rig.load([])
        rig.measure("agentsup")  # Warms the caches.
        yield from rig.compare("a trivial run", pairs, sdk_target=5)
        rig.load(islice(_deltas(), 300_000))
        yield from rig.compare("300,000 text deltas", pairs, sdk_target=20)
        rig.load(_work(big=True), 100 * MB)
        yield from rig.compare("100 MB of mixed events", pairs, sdk_target=3, floor_target=1.25)
        yield from rig.compare("100 MB, net of start-up", pairs, sdk_target=3, is_net=True)
        yield rig.memory("100 MB")
        rig.serve("init", *["body"] * 10, "result")
        yield rig.memory("1 GB")
        rig.load(islice(_work(big=False), 300_000))
        yield rig.memory("100,000 tool calls")
        rig.serve("init", then="exec sleep 600")
        idle = rig.measure("idle")
    yield judged("200 idle runs: CPU", idle["cpu_share"] * 100, "% of a core", under=2)
    yield judged("200 idle runs: memory each, with the keeper", idle["bytes_each"] / MB, "MB", under=5)
    yield Figure("the sandbox's cost for a check", round(_cost_of_the_sandbox(4 * pairs + 1) * 1000, 1), "ms")
    delays = latency.delays()
    for name, delay in delays.items():
        yield Figure(f"a line's delay: {name}", round(delay * 1000, 2), "ms")
        if name != "pipe":
            yield judged(f"a line's delay: {name} - pipe", (delay - delays["pipe"]) * 1000, "ms", under=2)
    relaunches = [play(Trial("agentsup", "claude", "kill-mid-reply"), {}).relaunch for _ in range(4 * pairs + 1)]
    yield judged("crash to relaunch", statistics.median(r for r in relaunches if r is not None) * 1000, "ms", under=100)


def _cost_of_the_sandbox(rounds: int) -> float:
    """The median of the seconds by which a command takes longer in it, with working out its paths."""
    with Stage(Steps()) as stage:

        def seconds(is_confined: bool) -> float:
            began = time.perf_counter()
            argv = ["/bin/sh", "-c", "true"]
            if is_confined:
                argv = confinement.for_checks(stage.job("codex", ""), stage.state, None, ()).around(argv)
            subprocess.run(argv, check=True)
            return time.perf_counter() - began

        return statistics.median(seconds(True) - seconds(False) for _ in range(rounds))
