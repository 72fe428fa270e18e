"""What one attempt has spent, from its session log and from its stream. Neither has everything."""

from datetime import datetime

from msgspec.structs import replace

from agentsup_harnesses.events import Usage
from agentsup_harnesses.session_log import Spent

from .prices import Prices, cost_of


class Meter:
    """With no `prices`, nothing is estimated.

    Where the stream's figures cover the whole session, `before` is what it said last time, if this run heard it.
    """

    def __init__(self, model: str | None, at: datetime, prices: Prices | None, before: Usage | None) -> None:
        self.answered_by: str | None = None
        self.unpriced: str | None = None  # A model that has no price.
        self.requests = 0
        self.log_is_whole = False
        self._model = model
        self._at = at
        self._prices = prices
        self._before = before
        self._logged = Usage()
        self._logged_cost = 0.0
        self.logged_unpriced: str | None = None

    def count(self, spent: Spent) -> None:
        self.requests += 1
        self._logged += spent.usage
        if spent.model and not spent.aside:
            self.answered_by = spent.model
        self.unpriced = self.logged_unpriced
        self._logged_cost += self._cost_of(spent)
        self.logged_unpriced = self.unpriced

    def usage(self, reported: Usage | None) -> Usage | None:
        """`reported` is the stream's latest figure."""
        if not reported and not self.requests:
            return None
        rest = self._unlogged(reported) if reported else Usage()
        total = self._logged + rest
        total = replace(total, cost_usd=reported.cost_usd if reported else None)
        if self._prices is None:
            return total
        cost = self._logged_cost
        self.unpriced = self.logged_unpriced  # The log may since have named the model of what the stream reported.
        if rest.input_tokens or rest.output_tokens:
            cost += self._cost_of(self._as_request(rest))
        return replace(total, estimated_cost_usd=None if self.unpriced else round(cost, 10))

    def _unlogged(self, reported: Usage) -> Usage:
        """Such as the request with which Gemini picks a model."""
        if self._before is None:
            rest = _beyond(reported, self._logged)
            return replace(rest, complete=reported.complete or not rest.input_tokens)
        if self.requests:
            return Usage()
        return replace(_beyond(reported, self._before), complete=self._before.complete)

    def _as_request(self, usage: Usage) -> Spent:
        return Spent(
            request_id="",
            model=self.answered_by or self._model or "",
            at=self._at,
            input_tokens=usage.input_tokens,
            cached_input_tokens=usage.cached_input_tokens,
            output_tokens=usage.output_tokens,
        )

    def _cost_of(self, spent: Spent) -> float:
        if self._prices is None:
            return 0
        cost = cost_of(spent, self._prices) if spent.model else None
        if cost is None:
            cost = spent.cost_usd
        if cost is None:
            self.unpriced = spent.model or "the CLI's default model"
        return cost or 0


def _beyond(larger: Usage, smaller: Usage) -> Usage:
    return Usage(
        max(larger.input_tokens - smaller.input_tokens, 0),
        max(larger.cached_input_tokens - smaller.cached_input_tokens, 0),
        max(larger.output_tokens - smaller.output_tokens, 0),
    )
