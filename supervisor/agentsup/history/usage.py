"""What a run spends: tokens, their prices, and the cost.

An attempt's usage comes from its session log, request by request, and from the totals in its stream. Neither has
everything, so the `Meter` takes the log's requests, and adds whatever the stream reports beyond them. A request is
priced at the user's own prices, or else at those that `genai-prices` ships with.
"""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Annotated

from msgspec import Meta, Struct, convert
from msgspec.structs import replace

from agentsup_harnesses.events import Usage
from agentsup_harnesses.session_log import RequestUsage

from ..options import PriceTable
from ..result import Attempt

_PerMillion = Annotated[float, Meta(ge=0, le=1_000_000)]  # The bounds also refuse TOML's `inf` and `nan`.


class Price(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """USD for a million tokens. Reading and writing the cache cost as much as other input, unless they are given."""

    input: _PerMillion
    output: _PerMillion
    cached_input: _PerMillion | None = None
    cache_write: _PerMillion | None = None


Prices = Mapping[str, Price]  # The `[prices]` table, by the model's name.


def prices_of(table: PriceTable) -> Prices:
    """Raises `msgspec.ValidationError`."""
    return {model: convert(dict(price), Price) for model, price in table.items()}


def is_priced(model: str, prices: Prices) -> bool:
    # Which prices apply depends on the date, but whether there are any does not.
    request = RequestUsage(
        request_id="", model=model, at=datetime.fromtimestamp(0, UTC), input_tokens=1, output_tokens=1
    )
    return price_of(request, prices) is not None


def price_of(request: RequestUsage, prices: Prices) -> float | None:
    """In USD, or None if its model has no price. The first look at the bundled prices takes up to a second."""
    # Some gateways report parts that exceed the whole.
    cached = min(request.cached_input_tokens, request.input_tokens)
    written = min(request.cache_write_tokens, request.input_tokens - cached)
    price = prices.get(request.model)
    if price is None:
        return _bundled_cost(request, cached, written)
    cost = (request.input_tokens - cached - written) * price.input + request.output_tokens * price.output
    cost += cached * (price.input if price.cached_input is None else price.cached_input)
    cost += written * (price.input if price.cache_write is None else price.cache_write)
    return cost / 1_000_000


def _bundled_cost(request: RequestUsage, cached: int, written: int) -> float | None:
    import genai_prices  # Slow to import. It uses the network only if `UpdatePrices` is started.

    usage = genai_prices.Usage(
        input_tokens=request.input_tokens,
        cache_read_tokens=cached,
        cache_write_tokens=written,
        cache_write_1h_tokens=min(request.long_cache_write_tokens, written),
        output_tokens=request.output_tokens,
    )
    model = request.model.removeprefix("models/")
    for provider in _providers(model):
        try:
            found = genai_prices.calc_price(
                usage, model, provider_id=provider, genai_request_timestamp=request.at, price_context=dict(request.tier)
            )
        except (LookupError, ValueError):
            continue
        # Some models are listed with no price for tokens, which must not pass for free.
        if found.model_price.input_mtok is not None and found.model_price.output_mtok is not None:
            return float(found.total_price)
    return None


def _providers(model: str) -> list[str | None]:
    """Whose list a model may be in, by the form of its name. None is its maker's."""
    if "/" in model:  # A gateway's `openai/gpt-5`.
        return ["litellm", "openrouter"]
    if "anthropic." in model or "openai." in model:  # Bedrock's `us.anthropic.claude-…`.
        return ["aws"]
    return [None]


class Cost(Struct, frozen=True):
    """Dollars, and how far they can be trusted."""

    usd: float = 0.0
    is_estimate: bool = False  # From list prices, and not the CLI's own figure.
    is_whole: bool = True  # Nothing was spent that is on no record.
    unpriced: bool = False  # Part of it is known to be missing, by any amount.

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            self.usd + other.usd,
            self.is_estimate or other.is_estimate,
            self.is_whole and other.is_whole,
            self.unpriced or other.unpriced,
        )


UNKNOWN_COST = Cost(is_whole=False, unpriced=True)


def cost_of(usage: Usage) -> Cost:
    """The estimate comes first, since it covers every request."""
    if usage.estimated_cost_usd is not None:
        return Cost(usage.estimated_cost_usd, is_estimate=True, is_whole=usage.complete)
    if usage.cost_usd is not None:
        return Cost(usage.cost_usd, is_whole=usage.complete)
    return UNKNOWN_COST if usage.input_tokens or usage.output_tokens else Cost(is_whole=usage.complete)


def cost_of_run(usage: Usage, attempts: Sequence[Attempt]) -> Cost:
    """The CLI's own figure comes first, if it covers every attempt. Most give none, and none does after a kill."""
    spent = [each.usage for each in attempts if each.usage and (each.usage.input_tokens or each.usage.output_tokens)]
    if usage.cost_usd and usage.complete and all(each.cost_usd for each in spent):
        return Cost(usage.cost_usd)
    cost = cost_of(usage)
    if cost.is_estimate and (cost.is_whole or cost.usd >= (usage.cost_usd or 0)):
        return cost
    return Cost(usage.cost_usd, is_whole=False) if usage.cost_usd else UNKNOWN_COST  # The higher of two lower bounds.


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

    def count(self, spent: RequestUsage) -> None:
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

    def _as_request(self, usage: Usage) -> RequestUsage:
        return RequestUsage(
            request_id="",
            model=self.answered_by or self._model or "",
            at=self._at,
            input_tokens=usage.input_tokens,
            cached_input_tokens=usage.cached_input_tokens,
            output_tokens=usage.output_tokens,
        )

    def _cost_of(self, spent: RequestUsage) -> float:
        if self._prices is None:
            return 0
        cost = price_of(spent, self._prices) if spent.model else None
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
