"""Whether a cap on spending can be enforced, and what a stored run has cost."""

from collections.abc import Mapping

import agentsup_harnesses as harnesses
from agentsup_harnesses.events import Usage
from agentsup_harnesses.exceptions import UsageError

from ..job import Policy, Target
from ..recovery import budget, conclusions
from ..recovery.prices import is_priced, prices_of
from ..store.follow import history_of
from ..store.runs import Run


def check_enforceable(policy: Policy, target: Target, env: Mapping[str, str]) -> None:
    if not budget.is_capped(policy):
        return
    harness = harnesses.get(target.harness)
    log = harness.session_log
    if not log and not harness.usage_in_stream:
        problem = f"a cap on spending cannot be enforced: {harness.title} does not report usage as it goes"
        raise UsageError(problem, "bound the run with --deadline instead")
    switch = log and log.switched_off_by(target.args, env)
    if switch:
        problem = f"a cap on spending cannot be enforced: {switch} switches off {harness.title}'s session log"
        raise UsageError(problem, f"leave out {switch}")
    if policy.max_cost is None:
        return
    # Asked even of a model that only the log will name: the first answer is slow, and must not hold up the run.
    has_price = is_priced(target.model or "", prices_of(policy.prices))
    if target.model and not has_price and not (log and log.is_alias(target.model)):
        hint = f"{budget.ask_for_price(target.model)}, or use --max-tokens"
        raise UsageError(f"--max-cost cannot be enforced: {target.model} has no known price", hint)


def usage_of(run: Run, prices: Mapping[str, Mapping[str, float]] = {}) -> Usage:
    """With an estimate of its cost. It reads the whole run, and may take a second to load the prices."""
    return conclusions.total_usage(history_of(run, prices_of({**run.start().policy.prices, **prices})))
