"""Which timer runs in which state."""

from agentsup_harnesses.harness import StoppedBy
from agentsup_harnesses.protocol import Protocol

from ..job import Policy


class Watchdog:
    def __init__(self, policy: Policy, protocol: Protocol, now: float) -> None:
        self._policy, self._protocol = policy, protocol
        self._started = self._progressed = now
        self._progress = protocol.progress
        self._finished: float | None = None

    @property
    def worked_for(self) -> float:
        return self._progressed - self._started

    def next_alarm(self, now: float) -> tuple[float, StoppedBy]:
        """Notes any progress, and says when to stop the CLI if there is no more."""
        protocol, policy = self._protocol, self._policy
        if protocol.progress != self._progress:
            self._progress, self._progressed = protocol.progress, now
        if protocol.state == "not_started":
            return self._started + policy.startup_timeout, "startup"
        if protocol.state != "running" and not protocol.background:
            self._finished = now if self._finished is None else self._finished
            return self._finished + policy.linger, "linger"
        self._finished = None
        if protocol.background or protocol.open_calls:
            return self._progressed + policy.tool_timeout, "tool"
        return self._progressed + policy.idle_timeout, "idle"
