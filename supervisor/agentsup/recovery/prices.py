"""What requests cost: at the user's own prices, or else at those that `genai-prices` ships with."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Annotated

from msgspec import Meta, Struct, convert

from agentsup_harnesses.session_log import Spent

_PerMillion = Annotated[float, Meta(ge=0, le=1_000_000)]  # The bounds also refuse TOML's `inf` and `nan`.


class Price(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """USD for a million tokens. Reading and writing the cache cost as much as other input, unless they are given."""

    input: _PerMillion
    output: _PerMillion
    cached_input: _PerMillion | None = None
    cache_write: _PerMillion | None = None


Prices = Mapping[str, Price]  # The `[prices]` table, by the model's name.


def prices_of(table: Mapping[str, Mapping[str, float]]) -> Prices:
    """Raises `msgspec.ValidationError`."""
    return {model: convert(dict(price), Price) for model, price in table.items()}


def is_priced(model: str, prices: Prices) -> bool:
    # Which prices apply depends on the date, but whether there are any does not.
    request = Spent(request_id="", model=model, at=datetime.fromtimestamp(0, UTC), input_tokens=1, output_tokens=1)
    return cost_of(request, prices) is not None


def cost_of(request: Spent, prices: Prices) -> float | None:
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


def _bundled_cost(request: Spent, cached: int, written: int) -> float | None:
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
            found = genai_prices.calc_price(usage, model, provider_id=provider, genai_request_timestamp=request.at)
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
