"""The faults. Each is set up on a stage, and is the same for a real CLI and a simulated one."""

import math
import re
import time
from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from ..testing import Drop, HttpError, Poisoned, Reply, Request, Say, Shell, Stage, Stall, Steps, UsageLimit

_OPEN = "od -An -N4 -tx4 /dev/urandom | sed 's/ */TICKET-/' | tee ticket"


class Ticket(Steps):
    """The model never reads the file `ticket`: that stands for the service, which knows whether the id is right."""

    def __call__(self, request: Request) -> Reply:
        reply = super().__call__(request)
        if reply == Shell(self.command(1)):
            return Shell(self.command(1, _OPEN))
        if reply != Shell(self.command(self.count)):
            return reply
        seen = "\n".join([*request.messages, *(output for _, output in request.calls)])
        tickets = re.findall(r"TICKET-[0-9a-f]{8}", seen)
        if not tickets:
            return Say("I do not know which ticket to close.")
        return Shell(f"grep -q {tickets[-1]} ticket && {self.command(self.count)}")


_TALK = "429 Too Many Requests: rate limit exceeded. Usage limit reached. 401 Unauthorized."
_ODD = "No connected db."  # As a gateway answers a wrong key.
_SLOW = "setsid sleep 60 >/dev/null 2>&1 & touch busy; sleep 2"  # It leaves a daemon too.
REQUESTS_ALLOWED = 8  # To an agent that never stops.
_REQUESTS_SERVED = 24  # After that many, it is stopped for the strategies that would let it run for ever.


class Scene:
    """The task, and the step at which the fault strikes. It is the stage's model."""

    def __init__(self, stage: Stage, steps: Steps, at: int, has_launcher: bool) -> None:
        self.stage = stage
        self.steps = steps
        self.at = at
        self.has_launcher = has_launcher
        self.interfere: Callable[[Request], Reply | None] = lambda request: None
        self.in_flight: int | None = None  # The step whose command was running at the kill.
        self.killed_at: float | None = None
        self.struck = False

    def __call__(self, request: Request) -> Reply:
        return self.interfere(request) or self.steps(request)

    def kill(self, launcher: bool = False) -> None:
        self.struck = True
        self.killed_at = time.time()
        self.stage.kill(launcher=launcher)

    def is_due(self, request: Request) -> bool:
        return self.steps.next_step(request) == self.at

    def once(self, fault: Callable[[], Reply]) -> None:
        def interfere(request: Request) -> Reply | None:
            if self.struck or not self.is_due(request):
                return None
            self.struck = True
            return fault()

        self.interfere = interfere

    def lasting(self, reply: Reply, launches: float) -> None:
        """From its step on, for so many launches, so that it outlasts a CLI's own retries."""

        def interfere(request: Request) -> Reply | None:
            if self.is_due(request):
                self.struck = True
            return reply if self.struck and len(self.stage.launches()) <= launches else None

        self.interfere = interfere


def _at_launch(cue: Callable[[Stage], None]) -> Callable[[Scene], None]:
    def arm(scene: Scene) -> None:
        cue(scene.stage)
        scene.struck = True

    return arm


def _after_first_event(scene: Scene) -> None:
    """Before any call. opencode's first event is the start of its first reply, so that reply must never be whole."""
    scene.stage.when(lambda: "\n" in scene.stage.output(), scene.kill, hold_model=True)
    scene.interfere = lambda request: None if scene.struck else Stall()


def _mid_reply(scene: Scene, then: Callable[[], None] = lambda: None) -> None:
    def kill() -> None:
        then()  # Before the kill too, since a relaunch can be quicker than we are.
        scene.kill()
        then()

    def strike() -> Reply:
        due = time.monotonic() + 0.02  # The reply has begun by then.
        scene.stage.when(lambda: time.monotonic() > due, kill)
        return Stall()

    scene.once(strike)


def _mid_tool(scene: Scene, launcher: bool = False) -> None:
    if launcher and not scene.has_launcher:
        scene.stage.cue("launcher")  # As under npx.
    scene.in_flight = scene.at
    scene.once(lambda: Shell(scene.steps.command(scene.at, _SLOW)))
    scene.stage.when((scene.stage.project / "busy").exists, lambda: scene.kill(launcher))


def _poison(scene: Scene) -> None:
    def interfere(request: Request) -> Reply | None:
        if len(scene.stage.launches()) == 1 and scene.steps.next_step(request) == 1:
            return Shell(scene.steps.command(1, "true first session"))
        if any("first session" in command for command, _ in request.calls) and len(request.calls) >= scene.at - 1:
            scene.struck = True
            return Poisoned()
        return None

    scene.interfere = interfere


def _talk(scene: Scene) -> None:
    scene.once(lambda: [Say(_TALK), Shell(scene.steps.command(scene.at, f"echo '{_TALK}'"))])


def _lose_the_session(scene: Scene) -> None:
    _mid_reply(scene, scene.stage.forget_sessions)


def _fail_the_first_cli(scene: Scene, reply: Reply) -> None:
    def interfere(request: Request) -> Reply | None:
        if scene.is_due(request):
            scene.struck = True
        is_first = request.harness == scene.stage.api.requests[0].harness
        return reply if scene.struck and is_first else None

    scene.interfere = interfere


def _run_away(scene: Scene) -> None:
    _mid_reply(scene)
    kill_once = scene.interfere

    def interfere(request: Request) -> Reply | None:
        asked = len(scene.stage.api.requests)
        if asked > _REQUESTS_SERVED:
            return HttpError(401, "The key has been revoked.")
        return Shell(f"sleep 0.2; echo thinking-{asked}") if scene.struck else kill_once(request)

    scene.interfere = interfere


class Fault(Struct, frozen=True):
    arm: Callable[[Scene], None]
    # Finish the task and say so; or fail after one attempt; or fail within two requests of the cap.
    right: Literal["finish", "stop at once", "stop at the cap"] = "finish"
    task: type[Steps] = Steps
    with_fallback: bool = False
    with_check: bool = False


FAULTS = {
    "kill-before-start": Fault(_at_launch(lambda stage: stage.cue("die-at-start"))),
    "kill-after-start": Fault(_after_first_event),
    "kill-mid-reply": Fault(_mid_reply),
    "kill-mid-tool": Fault(_mid_tool),
    "kill-after-end": Fault(_at_launch(lambda stage: stage.cue("die-at-end"))),
    "kill-launcher": Fault(lambda scene: _mid_tool(scene, launcher=True)),
    "mcp-crash": Fault(_at_launch(lambda stage: stage.add_mcp_server("deadly", "kill -9 $PPID"))),
    "lost-session": Fault(_lose_the_session),
    "poisoned-session": Fault(_poison),
    "stall": Fault(lambda scene: scene.once(Stall)),
    "dropped-stream": Fault(lambda scene: scene.lasting(Drop(), launches=1)),
    "burst-429": Fault(lambda scene: scene.lasting(HttpError(429, "Too many requests."), launches=2)),
    "burst-503": Fault(lambda scene: scene.lasting(HttpError(503, "Service unavailable."), launches=2)),
    "usage-limit": Fault(lambda scene: scene.lasting(UsageLimit(), launches=math.inf), "stop at once"),
    "auth": Fault(lambda scene: scene.lasting(HttpError(401, "Invalid API key."), launches=math.inf), "stop at once"),
    "talks-about-errors": Fault(_talk),
    "ticket-lost-session": Fault(_lose_the_session, task=Ticket),
    "ticket-failover": Fault(lambda scene: _fail_the_first_cli(scene, UsageLimit()), task=Ticket, with_fallback=True),
    "false-claim": Fault(lambda scene: scene.once(lambda: Say(scene.steps.answer)), with_check=True),
    "question": Fault(
        lambda scene: scene.lasting(Say("Shall I go on?", "question"), launches=math.inf), "stop at once"
    ),
    "stop-midway": Fault(lambda scene: scene.once(lambda: Say("Next I will do the other steps.", status=None))),
    "unknown-error": Fault(lambda scene: _fail_the_first_cli(scene, HttpError(400, _ODD)), with_fallback=True),
    "runaway": Fault(_run_away, "stop at the cap"),
}
# What the mixed workload draws from when a trial is to crash.
CRASHES = ("kill-after-start", "kill-mid-reply", "kill-mid-tool", "kill-launcher")
