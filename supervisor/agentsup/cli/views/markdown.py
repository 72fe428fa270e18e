"""A run or a batch as Markdown. All that is not in our own words is code, in which nothing links, mentions or loads."""

import re
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from agentsup_harnesses.parsing.cuts import start_of

from ...batch.jobs import JobId
from ...batch.outcomes import JobStatus
from ...history.usage import Cost
from . import overview, terminal, wording
from .report import Detail, Fact, Report

DETAIL = Detail(prompt=2000, items=30, output=30)
_MAX_BLOCK = 10_000  # Characters, so that a run's summary also fits a pull request's comment.
_FIRST = ("failed", "unreadable", "parked", "abandoned", "cancelled")


def of_run(report: Report) -> list[str]:
    """In pieces, of which any first few are whole Markdown. It is to read well as the body of a pull request."""
    facts = [fact for fact in (report.answer, *report.facts) if fact and not fact.is_local]
    names = sorted(report.local_names, key=len, reverse=True)
    local = re.compile(rf"({'|'.join(map(re.escape, names))})(?![\w-])")

    def for_anyone(text: str) -> str:
        return local.sub(lambda found: report.local_names[found[1]], text) if names else text

    public = [replace(fact, quoted=tuple(map(for_anyone, fact.quoted))) for fact in facts]
    return [f"## {report.title}\n\n", *(f"{_fact(fact)}\n\n" for fact in public)]


def of_batch(name: str, statuses: Sequence[JobStatus], outcomes: Mapping[JobId, str]) -> list[str]:
    """The jobs that need attention come first. `outcomes` says what each job that succeeded has to show."""
    total = sum(map(overview.cost_of_job, statuses), Cost())
    counts = overview.counts(statuses)
    head = f"## Batch {_code(terminal.one_line(name))}\n\n{counts}"
    if total.usd:
        head += f"; {_code(wording.short_cost(total))} in all"
    head += "\n\nIn a cost, `~` marks an estimate, `+` a part that is not known, and `-` no figure at all.\n\n"
    pieces = [head + "| Job | State | Outcome | Branch | Cost | Run |\n|---|---|---|---|---|---|\n"]
    for each in sorted(statuses, key=lambda each: each.status not in _FIRST):
        remark = overview.what_came_of(each)
        outcome = f"verified, {remark}" if remark and each.verified else remark or each.reason or outcomes.get(each.id)
        cost = wording.short_cost(overview.cost_of_job(each))
        cells = [_cell(str(each.id)), overview.state_of(each), *map(_cell, (outcome, each.branch, cost, each.run_id))]
        pieces.append(f"| {' | '.join(cells)} |\n")
    return pieces


def _fact(fact: Fact) -> str:
    lead = f"**{fact.label}:** {fact.text}".rstrip()
    if not fact.quoted:
        return lead
    if len(fact.quoted) == 1 and not fact.text and len(fact.quoted[0]) < 200:
        return f"{lead} {_code(fact.quoted[0])}"
    block = start_of("\n".join(fact.quoted), _MAX_BLOCK)
    fence = "`" * max(_longest_run(block) + 1, 3)
    return f"{lead}\n\n{fence}text\n{block}\n{fence}"


def _cell(text: str | None) -> str:
    if not text:
        return ""
    # Renderers differ on whether a backslash before an escaped bar undoes the escape.
    line = terminal.one_line(text, 300).replace("\\|", "\\ |")
    return _code(line.replace("|", "\\|"))


def _code(line: str) -> str:
    """GitHub knows no code span of more than 80 backticks."""
    line = re.sub("`{20}(?=`)", r"\g<0> ", line)
    ticks = "`" * (_longest_run(line) + 1)
    return f"{ticks} {line} {ticks}" if "`" in line or not line else f"`{line}`"


def _longest_run(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)
