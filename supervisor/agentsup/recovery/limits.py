"""When to stop an attempt: its timers, the deadline and the cap on its output."""

from msgspec import Struct

from agentsup_harnesses.harness import StoppedBy
from agentsup_harnesses.protocol import Protocol

from ..job import Policy


class Alarm(Struct, frozen=True):
    limit: StoppedBy
    seconds: float  # From now, unless something happens. At 0 or less, the limit is reached.


class Limits:
    def __init__(self, policy: Policy, protocol: Protocol, now: float) -> None:
        self._policy = policy
        self._protocol = protocol
        self._progress = protocol.progress
        self._started_at = now
        self._progressed_at = now
        self._finished_at: float | None = None

    @property
    def worked_for(self) -> float:
        return self._progressed_at - self._started_at

    def next_alarm(self, now: float, time_left: float, output: int) -> Alarm:
        """Notes any progress, and says which limit comes first if there is no more."""
        if self._protocol.progress != self._progress:
            self._progress = self._protocol.progress
            self._progressed_at = now
        if output > self._policy.max_output:
            return Alarm("output_cap", 0)
        timer, expires_at = self._timer(now)
        if time_left <= max(expires_at - now, 0):
            return Alarm("deadline", time_left)
        return Alarm(timer, expires_at - now)

    def _timer(self, now: float) -> tuple[StoppedBy, float]:
        """Each state has one."""
        protocol = self._protocol
        if protocol.state == "not_started":
            return "startup", self._started_at + self._policy.startup_timeout
        if protocol.state != "running" and not protocol.background:
            if self._finished_at is None:
                self._finished_at = now
            return "linger", self._finished_at + self._policy.linger
        self._finished_at = None
        if protocol.background or protocol.open_calls:
            return "tool", self._progressed_at + self._policy.tool_timeout
        return "idle", self._progressed_at + self._policy.idle_timeout
