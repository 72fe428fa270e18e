"""`--max-cost` and `--max-tokens`, which hold over all the attempts of a run."""

import json

from ..job import Policy
from .history import History

_CALLS_UNLOGGED = 3  # By then any CLI has logged its first request.


def is_capped(policy: Policy) -> bool:
    return policy.max_cost is not None or policy.max_tokens is not None


def why_stop(history: History, policy: Policy) -> str | None:
    """The cap that is reached, or why it cannot be enforced any more."""
    if not is_capped(policy):
        return None
    return _reached(history, policy) or _unenforceable(history, policy)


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


def _unenforceable(history: History, policy: Policy) -> str | None:
    current = history.current
    unpriced = [each.unpriced for each in history.tries if each.unpriced]
    if current and current.meter.logged_unpriced:  # The log has yet to name the model of the rest.
        unpriced.append(current.meter.logged_unpriced)
    if unpriced and policy.max_cost is not None:
        return f"--max-cost cannot be enforced: {unpriced[0][:100]} has no price; {ask_for_price(unpriced[0])}"
    if current and current.protocol.harness.usage_in_stream:
        if current.protocol.usage and not current.protocol.usage.complete:
            return "the cap cannot be enforced: the CLI does not report what its subagent has spent"
    elif current and current.calls_ended >= _CALLS_UNLOGGED and not current.meter.requests:
        return "the cap cannot be enforced: the CLI's session log has no request"
    for each in history.tries[history.before_start :]:
        if each.worked and each.log_problem and not (each.usage and each.usage.input_tokens):
            return f"the cap cannot be enforced: {each.log_problem}"
    return None
