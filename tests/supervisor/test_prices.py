import subprocess
import sys
import tomllib
from datetime import UTC, datetime

import msgspec
import pytest

from agentsup.history.usage import Meter, Price, is_priced
from agentsup.testing import tokens
from agentsup_harnesses.session_log import RequestUsage

SONNET = "claude-sonnet-4-5"  # $3 and $15 for a million; input costs twice that in a prompt over 200,000 tokens.


def spent(model=SONNET, **counts):
    return RequestUsage(request_id="r", model=model, at=datetime(2026, 1, 1, tzinfo=UTC), **counts)


def estimate(requests, prices):
    meter = Meter(None, requests[0].at, prices, None)
    for request in requests:
        meter.count(request)
    return meter.usage(None).estimated_cost_usd


def table(text):
    return msgspec.convert(tomllib.loads(text), dict[str, Price])


def test_each_kind_of_token_has_its_price():
    request = spent(
        input_tokens=100_000,
        cached_input_tokens=50_000,
        cache_write_tokens=30_000,
        long_cache_write_tokens=10_000,
        output_tokens=1000,
    )
    assert estimate([request], {}) == pytest.approx(0.02 * 3 + 0.05 * 0.3 + 0.02 * 3.75 + 0.01 * 6 + 0.001 * 15)


def test_a_tier_goes_by_the_request_and_not_by_the_sum():
    assert estimate([spent(input_tokens=150_000)] * 2, {}) == pytest.approx(0.9)
    assert estimate([spent(input_tokens=300_000)], {}) == pytest.approx(1.8)


def test_one_model_without_a_price_leaves_the_total_unknown():
    assert estimate([spent(input_tokens=1), spent("our-own", input_tokens=1)], {}) is None


def test_the_users_price_comes_first():
    prices = table(f'"{SONNET}" = {{input = 1, cached_input = 0, output = 10}}\nour-own = {{input = 2, output = 2}}')
    counts = {"input_tokens": 10**6, "cached_input_tokens": 500_000, "cache_write_tokens": 1, "output_tokens": 10**6}
    assert estimate([spent(**counts)], prices) == 10.5
    assert estimate([spent("our-own", **counts)], prices) == 4
    assert is_priced("our-own", prices)


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ("input = 1", "output"),
        ("input = -1, output = 1", "input"),
        ("input = 1, output = nan", "output"),
        ("input = inf, output = 1", "input"),
        ('input = "$1", output = 1', "input"),
        ("input = 1, output = 1, cached = 1", "cached"),
    ],
)
def test_a_bad_price_is_refused(fields, named):
    with pytest.raises(msgspec.ValidationError, match=named):
        table(f"model = {{{fields}}}")


@pytest.mark.parametrize(
    "model",
    [
        *(tokens.MODELS[name] for name in ("codex", "claude", "gemini")),
        "claude-opus-4-6[1m]",
        "claude-sonnet-4-5@20250929",
        "us.anthropic.claude-sonnet-4-5-20250929-v1:0",
        "anthropic/claude-sonnet-4.5",
        "openai/gpt-5",
        "models/gemini-2.5-pro",
    ],
)
def test_a_model_is_priced_under_each_of_its_names(model):
    assert is_priced(model, {})


@pytest.mark.parametrize("model", ["", "sonnet", "our-own", "us/our-own", "gpt-oss:20b", "whisper-1"])
def test_other_names_are_not(model):
    assert not is_priced(model, {})


def test_parts_that_exceed_the_whole_are_still_priced():
    assert estimate([spent(input_tokens=10**5, cached_input_tokens=10**6, cache_write_tokens=5)], {}) == 0.03


def test_the_bundled_prices_load_only_when_needed_and_use_no_network():
    code = """
import sys
from agentsup.history.usage import Price, is_priced
assert is_priced("own", {"own": Price(input=1, output=1)}) and "genai_prices" not in sys.modules
uses = []
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and uses.append(event))
assert is_priced("gpt-5", {}) and not uses
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
