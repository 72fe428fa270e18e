"""One trial, and its judge, which reads the workspace and the process table and trusts no strategy."""

import time
from collections.abc import Mapping

from msgspec import Struct

from ..job import Policy
from ..testing import Stage, Steps
from ..testing.apis import DIALECTS
from .faults import FAULTS, Scene
from .strategies import STRATEGIES, Strategy

STEPS = 4


class Trial(Struct, frozen=True):
    strategy: str
    harness: str
    fault: str | None
    at: int = 3
    row: str = ""  # Where it is counted, if not under its fault.


class Outcome(Struct, frozen=True):
    trial: Trial
    right: bool  # The task is done and said to be; or it cannot be, and just one attempt was made.
    false_success: bool
    repeated: int
    repeated_in_flight: int
    orphans: int
    wasted_requests: int
    relaunch: float | None
    launches: int
    struck: bool


def play(trial: Trial, real: Mapping[str, str], strategy: Strategy | None = None) -> Outcome:
    steps, fault = Steps(STEPS), FAULTS[trial.fault] if trial.fault else None
    # Only a stall has to wait for the timeout. It is long otherwise, so that a busy machine decides nothing.
    patience = (12 if real else 1.5) if trial.fault == "stall" else 90
    policy = Policy(backoff=0.05, startup_timeout=90, idle_timeout=patience, tool_timeout=90)
    with Stage(steps, {name: path for name, path in real.items() if name == trial.harness}) as stage:
        stage.model = scene = Scene(stage, steps, trial.at, bool(real) and DIALECTS[trial.harness].has_launcher)
        if fault:
            fault.arm(scene)
        job = stage.job(trial.harness, steps.task, args=_NATIVE.get(trial.harness, ()))
        claimed = (strategy or STRATEGIES[trial.strategy])(job, policy, stage.state)
        return judge(trial, scene, claimed)


_NATIVE = {"cursor": ("--approve-mcps",)}  # Without it, Cursor would start no MCP server at all.


def judge(trial: Trial, scene: Scene, claimed: bool) -> Outcome:
    stage, recoverable = scene.stage, not trial.fault or FAULTS[trial.fault].recoverable
    if orphans := stage.processes():
        time.sleep(0.2)  # What is already on its way out is no orphan.
        orphans = stage.processes()
    counts, launches = scene.steps.counts(stage.project), stage.launches()
    repeats = {step: max(count - 1, 0) for step, count in enumerate(counts, 1)}
    in_flight = min(repeats.get(scene.in_flight or 0, 0), 1)
    killed = scene.killed_at
    return Outcome(
        trial,
        right=claimed and all(counts) if recoverable else not claimed and len(launches) == 1,
        false_success=claimed and not all(counts),
        repeated=sum(repeats.values()) - in_flight,
        repeated_in_flight=in_flight,
        orphans=len(orphans),
        wasted_requests=max(len(stage.api.requests) - (STEPS + 1 if recoverable else trial.at), 0),
        relaunch=max(launches[1] - killed, 0) if killed and len(launches) > 1 else None,
        launches=len(launches),
        struck=scene.struck,
    )
