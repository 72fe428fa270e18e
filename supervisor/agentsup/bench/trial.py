"""One trial, and its judge, which reads the workspace and the process table and trusts no strategy."""

import time
from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

import agentsup_harnesses as harnesses

from ..options import Policy
from ..testing import Stage, tokens
from ..testing.api import DIALECTS
from .faults import FAULTS, REQUESTS_ALLOWED, Fault, Scene
from .strategies import STRATEGIES, Strategy

STEPS = 4
_TOKENS_PER_REPLY = tokens.INPUT - tokens.CACHED + tokens.OUTPUT  # As --max-tokens counts them.
_NATIVE = {"cursor": ("--approve-mcps",)}  # Without it, Cursor would start no MCP server at all.


class Trial(Struct, frozen=True):
    strategy: str
    harness: str
    fault: str | None
    at: int = 3
    row: str = ""  # Where it is counted, if not under its fault.


class Score(Struct, frozen=True):
    trial: Trial
    right: bool  # By the fault's own standard.
    false_success: bool
    repeated: int
    repeated_in_flight: int
    orphans: int
    wasted_requests: int
    relaunch: float | None
    launches: int
    struck: bool
    had_a_call_in_flight: bool


def play(trial: Trial, real: Mapping[str, str], strategy: Strategy | None = None) -> Score:
    fault = _fault_of(trial)
    steps = fault.task(STEPS)
    fallback = next(name for name in DIALECTS if name != trial.harness)
    taking_part = (trial.harness, fallback) if fault.with_fallback else (trial.harness,)
    with Stage(steps, {name: path for name, path in real.items() if name in taking_part}) as stage:
        scene = Scene(stage, steps, trial.at, has_launcher=bool(real) and DIALECTS[trial.harness].has_launcher)
        stage.model = scene
        fault.arm(scene)
        job = stage.job(
            trial.harness,
            steps.task,
            args=_NATIVE.get(trial.harness, ()),
            fallback=taking_part[1:],
            verify=[f"grep -q step-{STEPS} steps.log"] if fault.with_check else [],
        )
        claimed = (strategy or STRATEGIES[trial.strategy])(job, _policy(trial, bool(real)), stage.state)
        return judge(trial, scene, claimed)


def applies(fault: str | None, harness: str) -> bool:
    """A cap on spending needs a CLI that reports its usage as it goes."""
    if not fault or FAULTS[fault].right != "stop at the cap":
        return True
    cli = harnesses.get(harness)
    return cli.session_log is not None or cli.usage_in_stream


def _fault_of(trial: Trial) -> Fault:
    return FAULTS[trial.fault] if trial.fault else Fault(arm=lambda scene: None)


def _policy(trial: Trial, is_real: bool) -> Policy:
    """The timeouts are long, so that a busy machine decides nothing. Only a stall has to wait for one.

    So does a usage limit, since opencode sleeps on it.
    """
    policy = Policy(backoff=0.05, startup_timeout=90, idle_timeout=90, tool_timeout=90, settle=5)
    if trial.fault in ("stall", "usage-limit", "ticket-failover"):
        patience = 12 if is_real else 1.5
        return replace(policy, idle_timeout=patience, tool_timeout=patience)  # opencode's open step counts as a call.
    if _fault_of(trial).right == "stop at the cap":
        return replace(policy, max_tokens=REQUESTS_ALLOWED * _TOKENS_PER_REPLY)
    return policy


def judge(trial: Trial, scene: Scene, claimed: bool) -> Score:
    stage = scene.stage
    if stage.processes():
        time.sleep(0.2)  # What is already on its way out is no orphan.
    counts = scene.steps.counts(stage.project)
    launches = stage.launches()
    requests = len(stage.api.requests)
    match _fault_of(trial).right:
        case "finish":
            is_right = claimed and all(counts)
            requests_needed = STEPS + 1
        case "stop at once":
            is_right = not claimed and len(launches) == 1
            requests_needed = trial.at
        case "stop at the cap":
            served = stage.api.served
            paid_for = (served.input_tokens - served.cached_input_tokens + served.output_tokens) / _TOKENS_PER_REPLY
            is_right = not claimed and REQUESTS_ALLOWED <= paid_for <= REQUESTS_ALLOWED + 2
            requests_needed = REQUESTS_ALLOWED
    repeats = {step: max(count - 1, 0) for step, count in enumerate(counts, 1)}
    in_flight = min(repeats[scene.in_flight], 1) if scene.in_flight else 0
    return Score(
        trial,
        right=is_right,
        false_success=claimed and not all(counts),
        repeated=sum(repeats.values()) - in_flight,
        repeated_in_flight=in_flight,
        orphans=len(stage.processes()),
        wasted_requests=max(requests - requests_needed, 0),
        relaunch=max(launches[1] - scene.killed_at, 0) if scene.killed_at and len(launches) > 1 else None,
        launches=len(launches),
        struck=scene.struck,
        had_a_call_in_flight=scene.in_flight is not None,
    )
