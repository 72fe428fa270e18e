"""When to stop an attempt: its timers, the deadline, the budget, the loop breaker and the cap on its output."""

import math

from msgspec import Struct

from agentsup_harnesses.evidence import Setback
from agentsup_harnesses.harness import StoppedBy

from ..job import Policy
from . import budget
from .history import History

_TO_ACT = 2  # At least so many seconds for the reply that crossed the budget to end the turn, or to begin its call.


class Alarm(Struct, frozen=True):
    limit: StoppedBy
    seconds: float  # From now, unless something happens. At 0 or less, the limit is reached.


class Limits:
    def __init__(self, policy: Policy, history: History, now: float) -> None:
        assert history.current
        self._policy = policy
        self._history = history
        self._current = history.current
        self._protocol = history.current.protocol
        self._progress = self._protocol.progress
        self._started_at = now
        self._progressed_at = now
        self._finished_at: float | None = None
        self._over_budget_at: float | None = None
        self._requests_paid = 0
        self._calls_before = 0
        self._setback: Setback | None = None
        self._set_back_at = now

    @property
    def worked_for(self) -> float:
        return self._progressed_at - self._started_at

    def next_alarm(self, now: float, time_left: float, output: int, rested_at: float = 0) -> Alarm:
        """Notes any progress, and says which limit comes first if there is no more.

        No timer counts the time up to `rested_at`, when the CLI was waiting for its client.
        """
        if self._protocol.progress != self._progress:
            self._progress = self._protocol.progress
            self._progressed_at = now
        if output > self._policy.max_output:
            return Alarm("output_cap", 0)
        timer, expires_at = self._timer(now, rested_at)
        alarms = [Alarm("deadline", time_left)]
        if timer != "linger":
            if self._current.repeats.calls:
                alarms.append(Alarm("looping", 0))
            if budget.why_stop(self._history, self._policy):
                alarms.append(Alarm("budget", self._end_of_budget(now) - now))
            alarms.append(Alarm("futile", self._end_of_patience(now) - now))
        alarms.append(Alarm(timer, expires_at - now))
        return min(alarms, key=lambda alarm: max(alarm.seconds, 0))

    def _timer(self, now: float, rested_at: float) -> tuple[StoppedBy, float]:
        """Each state has one."""
        protocol = self._protocol
        if protocol.state == "not_started":
            return "startup", max(self._started_at, rested_at) + self._policy.startup_timeout
        if protocol.state != "running" and not protocol.background:
            if self._finished_at is None:
                self._finished_at = now
            return "linger", self._finished_at + self._policy.linger
        self._finished_at = None
        quiet_since = max(self._progressed_at, rested_at)
        if protocol.background or self._current.is_in_a_call:
            return "tool", quiet_since + self._policy.tool_timeout
        return "idle", quiet_since + self._policy.idle_timeout

    def _end_of_patience(self, now: float) -> float:
        setback = self._protocol.setback()
        if setback != self._setback:
            self._setback = setback
            self._set_back_at = now
        return self._set_back_at + setback.patience if setback else math.inf

    def _end_of_budget(self, now: float) -> float:
        """What has been paid for may finish, but nothing new may be asked of the model."""
        current = self._current
        if self._over_budget_at is None:
            self._over_budget_at = now
            self._requests_paid = current.requests
            self._calls_before = current.calls_ended
        if current.requests > self._requests_paid:  # A subagent, or an agent that is quicker than we are.
            return now
        if current.is_in_a_call:
            return self._over_budget_at + self._policy.settle
        has_yet_to_act = current.replies_open and current.calls_ended == self._calls_before
        return self._over_budget_at + max(self._policy.settle, _TO_ACT) if has_yet_to_act else now
