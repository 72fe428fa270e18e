"""How every view words an attempt, a check and a cost. JSON keeps the names that these stand for."""

import math
from collections.abc import Sequence

from agentsup_harnesses.events import Usage
from agentsup_harnesses.parsing.cuts import start_of

from ...history.usage import Cost, cost_of_run
from ...job import Target
from ...result import Attempt, CheckResult, Failure, Result, Rung
from .terminal import last_lines, one_line, safe

LAUNCHES: dict[Rung, str] = {
    "initial": "starting",
    "same_session": "resuming the session",
    "safer_invocation": "resuming the session with safer settings",
    "fresh_session": "starting a new session",
    "fresh_session_safer_invocation": "starting a new session with safer settings",
    "failover": "falling back",
    "repair": "repairing the work",
    "trial": "trying a trivial prompt",
}


def launch(rung: Rung, target: Target) -> str:
    preposition = "to" if rung == "failover" else "on"
    return f"{LAUNCHES[rung]} {preposition} {target}"


def cause(failure: Failure) -> str:
    return f"{failure.class_}: {failure.message}"


def outcome(attempt: Attempt) -> str:
    if attempt.failure:
        return cause(attempt.failure)
    return "succeeded" if attempt.succeeded else "cancelled"


NEEDS_YOU = "needs you"
_LAST_WORDS = 200


def state(status: str, needs_you: bool) -> str:
    return NEEDS_YOU if needs_you else status


def remark(status: str, last_words: str | None) -> str | None:
    """What a list tells of a run besides its state. A question comes at the end of a message, and an answer first."""
    if last_words is None:
        return None
    said = " ".join(safe(last_words).split())
    if status == "succeeded":
        return f"no files changed: {start_of(said, _LAST_WORDS)}".removesuffix(": ")
    return said if len(said) <= _LAST_WORDS else f"…{said[-_LAST_WORDS:]}"


def check(result: CheckResult) -> str:
    if result.passed:
        how = "passed"
    elif result.timed_out:
        how = "timed out"
    elif result.exit_code is not None:
        how = f"failed with exit code {result.exit_code}"
    else:
        how = "failed"
    if result.kind == "original":
        how += " with its own files as they were"
    return one_line(f"check {how}: {result.command}")


def last_checks(result: Result) -> list[CheckResult]:
    """Of the work as it was left. A resumed run checks an attempt again, and then the later result counts."""
    latest = {}
    for each in result.checks:
        if each.attempt == len(result.attempts):
            latest[each.kind, each.command] = each
    checks = list(latest.values())
    if result.verified:  # So any that failed was dropped by a `resume --verify`.
        return [each for each in checks if each.passed]
    return checks


def failed_checks(result: Result, output_lines: int) -> list[str]:
    """Each with the end of its output."""
    lines = []
    for each in last_checks(result):
        if not each.passed:
            lines.append(check(each))
            lines += [f"  {line}" for line in last_lines(each.output, output_lines)]
    return lines


def dollars(amount: float) -> str:
    """With at least two significant digits, so that no cost rounds to nothing."""
    if amount <= 0:
        return "$0"
    decimals = max(2, 1 - math.floor(math.log10(amount)))
    return f"${amount:,.{decimals}f}"


def cost(cost: Cost) -> str | None:
    """None if it is not known."""
    if not cost.usd and not cost.is_whole:
        return None
    amount = dollars(cost.usd) if cost.is_whole else f"at least {dollars(cost.usd)}"
    return f"{amount} (estimated)" if cost.is_estimate else amount


def short_cost(cost: Cost) -> str:
    """For a table. `~` marks an estimate, and `+` a cost of which part is not known."""
    if not cost.usd:
        return "-"
    return f"{'~' if cost.is_estimate else ''}{dollars(cost.usd)}{'' if cost.is_whole else '+'}"


def spending(usage: Usage, attempts: Sequence[Attempt], unknown: str = "cost unknown") -> str:
    tokens = usage.input_tokens + usage.output_tokens
    if not tokens and not usage.cost_usd:
        return "no usage reported"
    count = f"{tokens:,}" if usage.complete else f"{tokens:,}+"
    return f"{count} tokens, {cost(cost_of_run(usage, attempts)) or unknown}"
