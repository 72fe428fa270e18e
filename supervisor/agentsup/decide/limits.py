"""When to stop an attempt: its timers, the deadline, the budget, the loop breaker and the cap on its output.

One timer runs at a time, by the state of the turn: for the start, for silence, for a tool, or for the exit. The budget
holds over all the attempts of a run. At the budget, a call that has been paid for may end, but nothing more is asked.
"""

import json
import math
from collections.abc import Callable

from msgspec import Struct

from agentsup_harnesses.verdict.evidence import Standstill, StoppedBy
from agentsup_harnesses.verdict.failures import FailureClass, Finding

from ..history.records import Finish
from ..history.run import History
from ..job import harness_of
from ..options import Policy
from .table import failure_from, own_failure

RETRYING_FOR = 120  # The seconds for which a CLI may do nothing but retry, if there is a fallback.
_TO_ACT = 2  # At least so many seconds for the reply that crossed the budget to end the turn, or to begin its call.


class Alarm(Struct, frozen=True):
    limit: StoppedBy
    seconds: float  # From now, unless something happens. At 0 or less, the limit is reached.


class Limits:
    def __init__(self, policy: Policy, history: History, now: float, has_fallback: Callable[[], bool]) -> None:
        assert history.running
        self._policy = policy
        self._history = history
        self._has_fallback = has_fallback
        self._running = history.running
        self._protocol = history.running.protocol
        self._progress = self._protocol.progress
        self._started_at = now
        self._progressed_at = now
        self._finished_at: float | None = None
        self._over_budget_at: float | None = None
        self._requests_paid = 0
        self._calls_before = 0
        self._standstill: Standstill | None = None
        self._standstill_since = now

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
            if self._running.repeats.calls:
                alarms.append(Alarm("looping", 0))
            if over_budget(self._history, self._policy):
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
        if protocol.background or self._running.is_in_a_call:
            return "tool", quiet_since + self._policy.tool_timeout
        return "idle", quiet_since + self._policy.idle_timeout

    def _end_of_patience(self, now: float) -> float:
        standstill = self._protocol.standstill()
        if not standstill and self._protocol.is_retrying and not self._running.is_in_a_call and self._has_fallback():
            standstill = Standstill(RETRYING_FOR, cause=self._progress)
        if standstill != self._standstill:
            self._standstill = standstill
            self._standstill_since = now
        return self._standstill_since + standstill.patience if standstill else math.inf

    def _end_of_budget(self, now: float) -> float:
        """What has been paid for may finish, but nothing new may be asked of the model."""
        running = self._running
        if self._over_budget_at is None:
            self._over_budget_at = now
            self._requests_paid = running.requests
            self._calls_before = running.calls_ended
        if running.requests > self._requests_paid:  # A subagent, or an agent that is quicker than we are.
            return now
        if running.is_in_a_call:
            return self._over_budget_at + self._policy.settle
        has_yet_to_act = running.replies_open and running.calls_ended == self._calls_before
        return self._over_budget_at + max(self._policy.settle, _TO_ACT) if has_yet_to_act else now


_CALLS_UNLOGGED = 3  # By then any CLI has logged its first request.


def is_capped(policy: Policy, shares_a_total: bool = False) -> bool:
    return policy.max_cost is not None or policy.max_tokens is not None or shares_a_total


def over_budget(history: History, policy: Policy) -> Finish | None:
    """The end of a run whose cap is reached, or cannot be enforced any more."""
    if not is_capped(policy, history.start.shares_a_total):
        return None
    harness = history.attempts[-1].attempt.harness if history.attempts else harness_of(history.start.job)
    reached = _reached(history, policy)
    if reached:
        return Finish(reached, failure_from(Finding(FailureClass.BUDGET_EXCEEDED, f"{harness}/limit/budget")))
    if history.total_reached:
        return Finish(history.total_reached, own_failure("total_cost", harness))
    model = _unpriced_model(history) if policy.max_cost is not None or history.start.shares_a_total else None
    if model:
        flag = "--total-cost" if policy.max_cost is None else "--max-cost"
        reason = f"{flag} cannot be enforced: {model[:100]} has no price; {ask_for_price(model)}"
        return Finish(reason, own_failure("total_cost" if policy.max_cost is None else "no_price", harness))
    unknown = _why_usage_is_unknown(history)
    return Finish(f"the cap cannot be enforced: {unknown}", own_failure("no_usage", harness)) if unknown else None


def ask_for_price(model: str) -> str:
    line = f"{json.dumps(model[:200], ensure_ascii=False)} = {{ input = USD, output = USD, cached_input = USD }}"
    return f"add `{line}` under [prices] in the config file, with the prices of a million tokens"


def _reached(history: History, policy: Policy) -> str | None:
    usage = history.usage_of_job()
    if not usage:
        return None
    tokens = usage.input_tokens - usage.cached_input_tokens + usage.output_tokens
    if policy.max_tokens is not None and tokens >= policy.max_tokens:
        return f"{tokens:,} tokens are used, and --max-tokens is {policy.max_tokens:,}"
    cost = usage.estimated_cost_usd
    if policy.max_cost is not None and cost is not None and cost >= policy.max_cost:
        return f"about ${cost:.4g} is spent, and --max-cost is {policy.max_cost:g}"
    return None


def _unpriced_model(history: History) -> str | None:
    ended = next((each.unpriced for each in history.attempts if each.unpriced), None)
    # Of a running attempt only the logged requests count, since the log has yet to name the model of the rest.
    return ended or (history.running.meter.logged_unpriced if history.running else None)


def _why_usage_is_unknown(history: History) -> str | None:
    running = history.running
    if running and running.protocol.harness.usage_in_stream:
        if running.protocol.usage and not running.protocol.usage.complete:
            return "the CLI does not report what its subagent has spent"
    elif running and running.calls_ended >= _CALLS_UNLOGGED and not running.meter.requests:
        is_early = 0 < running.protocol.replies < _CALLS_UNLOGGED  # One reply can have many quick calls.
        if not is_early:
            return "the CLI's session log has no request"
    for each in history.attempts[history.attempts_before_resume :]:
        if each.worked and each.log_problem and not (each.usage and each.usage.input_tokens):
            return each.log_problem
    return None
