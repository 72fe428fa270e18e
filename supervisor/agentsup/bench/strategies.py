"""Ways of running a job, each of which claims success or failure. All get the same attempts and timeouts."""

import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import trio
from msgspec.structs import replace

import agentsup_harnesses as harnesses
from agentsup_harnesses.parsing.lines import parse

from ..decide.ladder import RUNGS
from ..engine.admission import admit
from ..engine.loop import supervise
from ..engine.machine import request
from ..events import Launch
from ..job import command_for, targets
from ..options import Job, Policy
from ..store.runs import OwnedRun

Strategy = Callable[[Job, Policy, Path], bool]
_SESSION_KEYS = ("thread_id", "session_id", "sessionID", "sessionId")


def no_retry(job: Job, policy: Policy, state: Path) -> bool:
    return _launch(job, policy)[0] == 0


def retry_loop(job: Job, policy: Policy, state: Path) -> bool:
    """`until timeout ... cli "$prompt" && check; do sleep ...; done`"""
    for _ in range(policy.max_attempts):
        if no_retry(job, policy, state) and all(_passes(job, command) for command in job.verify):
            return True
        time.sleep(policy.backoff)
    return False


def _passes(job: Job, command: str) -> bool:
    return subprocess.run(command, shell=True, cwd=job.cwd, env=job.env, capture_output=True).returncode == 0


def prior_art(job: Job, policy: Policy, state: Path) -> bool:
    """Our own model of existing crash detection, not anyone's code.

    Any `error` event is terminal, limits are read from all output, and the safer rung only drops fast mode.
    """
    ladder = list(RUNGS.values())
    session = None
    resumes = False
    safer = False
    for _ in range(policy.max_attempts):
        code, output = _launch(job, policy, session if resumes else None, safer)
        events = [event for event in map(parse, output.splitlines()) if event]
        if code == 0 or re.search(rb"(?i)usage limit|daily quota|hit your limit", output):
            return code == 0
        named = [event[key] for event in events for key in _SESSION_KEYS if event.get(key)]
        session = named[0] if named else session
        if re.search(rb"(?i)\b(429|503)\b[ :]|rate.limit|too many requests|unavailable|exhausted", output):
            resumes = True
            time.sleep(policy.backoff)
            continue
        ended = any(event.get("type") in ("error", "result", "turn.completed", "turn.failed") for event in events)
        if ended or not events or not ladder:
            return False
        resumes, safer = ladder.pop(0)
    return False


def agentsup(job: Job, policy: Policy, state: Path) -> bool:
    with OwnedRun.create(state) as run:
        return trio.run(supervise, run, admit(job, policy), policy).status == "succeeded"


def _launch(job: Job, policy: Policy, resume: str | None = None, safer: bool = False) -> tuple[int, bytes]:
    """The bare prompt on stdin. A CLI that is silent for too long is killed with its process group."""
    target = targets(job)[0]
    launch = Launch(rung="initial", reason="", target=target, resume=resume, safer=safer)
    asked = request(replace(job, closing_line=False), Policy(keep_mcp=True), launch, opening=not resume)
    call = harnesses.get(job.harness).invoke(asked)
    with tempfile.NamedTemporaryFile() as output, tempfile.TemporaryFile() as prompt:
        prompt.write(job.prompt.encode())
        prompt.seek(0)
        child = subprocess.Popen(
            [*command_for(job, target), *call.args],
            cwd=job.cwd,
            env={**asked.env, **call.env},
            stdin=prompt,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        size = 0
        give_up_at = time.monotonic() + policy.startup_timeout
        while child.poll() is None:
            time.sleep(0.005)
            if os.fstat(output.fileno()).st_size != size:
                size = os.fstat(output.fileno()).st_size
                give_up_at = time.monotonic() + policy.idle_timeout
            if time.monotonic() > give_up_at:
                with suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)
        return child.returncode, Path(output.name).read_bytes()


STRATEGIES: dict[str, Strategy] = {
    "no-retry": no_retry,
    "retry-loop": retry_loop,
    "prior-art-model": prior_art,
    "agentsup": agentsup,
}
