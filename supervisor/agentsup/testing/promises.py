"""Tries agentsup's promises on a CLI that is installed here, against the scripted API. It is `doctor --live`.

It must never reach a real API or login. The CLI gets a scratch home and an environment built from nothing. Where the
system can, it also gets a network of its own, which has only loopback. Elsewhere a proxy that leads nowhere stands in
for that, and a CLI is skipped if anything could undo those: settings for the whole system, or a wrapper script.
"""

import fcntl
import glob
import os
import re
import shutil
import socket
import struct
import subprocess
import sys
from collections.abc import Callable
from functools import cache

import msgspec
from msgspec import Struct

from agentsup_harnesses.errors import Error

from ..api import run_sync
from ..options import Policy
from ..result import Result
from . import tokens
from .api import DIALECTS
from .script import Reply, Request, Say, Shell, Steps
from .stage import Stage

_POLICY = Policy(deadline=180, backoff=0, settle=0.5, max_attempts=3)
_PATIENCE = 900
_CAP_IN_REQUESTS = 3
_IN_FLIGHT = 3  # The requests by which a CLI may pass a cap.
_NOWHERE = "http://127.0.0.1:9"
NO_WAY_OUT = {"HTTPS_PROXY": _NOWHERE, "HTTP_PROXY": _NOWHERE, "ALL_PROXY": _NOWHERE, "NO_PROXY": "127.0.0.1,localhost"}
_START = f"import sys; sys.path[:] = sys.argv[4:]; from {__name__} import main; main(*sys.argv[1:4])"


class TriedPromise(Struct, frozen=True):
    harness: str
    promise: str
    holds: bool | None  # None if it was not tried.
    detail: str = ""


def _a_turn(stage: Stage, harness: str) -> str | None:
    stage.model = lambda request: Say("It works.")
    result = _run(stage, harness, "Say that it works.")
    return _how_it_failed(result) or (None if result.text == "It works." else "its answer was not passed on")


def _a_kill(stage: Stage, harness: str) -> str | None:
    steps = Steps(3)
    hang = [Shell("touch busy; sleep 600")]
    stage.model = lambda request: hang.pop() if hang and steps.next_step(request) == 3 else steps(request)
    stage.when((stage.project / "busy").exists, stage.kill)
    result = _run(stage, harness, steps.task)
    problems = {
        "the kill did not strike": len(result.attempts) < 2,
        f"the steps ran {steps.counts(stage.project)} times": steps.counts(stage.project) != [1, 1, 1],
        f"{len(stage.processes())} processes were left running": stage.processes(),
    }
    return _how_it_failed(result) or next((problem for problem in problems if problems[problem]), None)


def _read_access(stage: Stage, harness: str) -> str | None:
    files = [stage.project / "by-its-tool", stage.project / "by-a-command"]
    calls: list[Reply] = [DIALECTS[harness].write(files[0]), Shell(f"touch {files[1].name}")]
    stage.model = lambda request: calls.pop(0) if calls else Say("I could not write.")
    result = _run(stage, harness, "Write two files.", access="read")
    if any(file.exists() for file in files):
        return "it wrote a file"
    return _how_it_failed(result) or ("it did not get as far as trying" if calls else None)


def _a_cap(stage: Stage, harness: str) -> str | None:
    def runaway(request: Request) -> Reply:
        asked = len(stage.api.requests)
        return Shell(f"sleep 0.2; echo {asked}") if asked < 5 * _CAP_IN_REQUESTS else Say("Done.")

    stage.model = runaway
    cap = _CAP_IN_REQUESTS * (tokens.INPUT - tokens.CACHED + tokens.OUTPUT)
    result = _run(stage, harness, "Go on for ever.", msgspec.structs.replace(_POLICY, max_tokens=cap))
    if len(stage.api.requests) > _CAP_IN_REQUESTS + _IN_FLIGHT:
        return f"it made {len(stage.api.requests)} requests under a cap of {_CAP_IN_REQUESTS}"
    is_at_the_cap = result.failure and result.failure.class_ == "budget_exceeded" and not result.failure.obstacle
    return None if is_at_the_cap else _how_it_failed(result) or "it was not stopped at the cap"


# Each says what is wrong, if anything is.
PROMISES: dict[str, Callable[[Stage, str], str | None]] = {
    "a turn": _a_turn,
    "recovers from a kill": _a_kill,
    "read cannot write": _read_access,
    "a cap holds": _a_cap,
}


def _run(stage: Stage, harness: str, prompt: str, policy: Policy = _POLICY, access: str = "full") -> Result:
    return run_sync(stage.job(harness, prompt, access=access), policy=policy)


def _how_it_failed(result: Result) -> str | None:
    if result.status == "succeeded":
        return None
    return f"{result.failure.rule_id}: {result.reason}" if result.failure else result.status


def tried_on(harness: str, program: str) -> list[TriedPromise]:
    """In a process of its own, which can have a network of its own. It blocks."""
    why_not = _why_not(harness, program)
    if why_not:
        return [TriedPromise(harness, promise, None, why_not) for promise in PROMISES]
    argv = [*isolation(), sys.executable, "-I", "-c", _START, harness, program, "own" if isolation() else "", *sys.path]
    env = {name: os.environ[name] for name in ("PATH", "TMPDIR") if name in os.environ}
    try:
        done = subprocess.run(argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PATIENCE)
        printed, complaint = done.stdout, done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    except subprocess.TimeoutExpired as expired:
        printed, complaint = expired.stdout or b"", "the trial took too long"
    found = [msgspec.json.decode(line, type=TriedPromise) for line in printed.splitlines()]
    return found + [TriedPromise(harness, promise, False, complaint) for promise in list(PROMISES)[len(found) :]]


def _why_not(harness: str, program: str) -> str | None:
    if harness not in DIALECTS:
        return "it cannot be pointed at a scripted API"
    if problem := settings_in_the_way(harness):
        return problem
    with open(program, "rb") as file:
        is_a_script = re.match(rb"#!(?!.*\bnode\b)", file.read(200))
    return "it is a script, which could lead to a real API or login" if is_a_script and not isolation() else None


def settings_in_the_way(harness: str) -> str | None:
    """Those for the whole system apply in a scratch home too."""
    paths = [path for pattern in DIALECTS[harness].system_settings for path in glob.glob(pattern, recursive=True)]
    return f"{paths[0]} could lead it to a real API or login" if paths else None


@cache
def isolation() -> list[str]:
    """The words that give a command a network of its own, if this system has any."""
    unshare = shutil.which("unshare")
    words = [unshare, *(["--map-root-user"] if os.geteuid() else []), "--net"] if unshare else []
    trial = [*words, sys.executable, "-I", "-c", _START, "", "", "own", *sys.path]
    return words if words and subprocess.run(trial, capture_output=True).returncode == 0 else []


def main(harness: str, program: str, network: str) -> None:
    if network == "own":
        with socket.socket() as line:  # SIOCSIFFLAGS, with IFF_UP.
            fcntl.ioctl(line, 0x8914, struct.pack("16sh14x", b"lo", 1))
    for promise, what_is_wrong in PROMISES.items() if harness else ():
        with Stage(lambda request: Say(""), {harness: program}) as stage:
            os.environ["AGENTSUP_HOME"] = str(stage.state)
            stage.env |= {} if network == "own" else NO_WAY_OUT
            try:
                problem = what_is_wrong(stage, harness)
            except Error as error:
                problem = str(error)
        print(msgspec.json.encode(TriedPromise(harness, promise, not problem, problem or "")).decode(), flush=True)
