"""The morning's one screen: what has landed, what is ready, what needs you, what has failed, and what to type next."""

from collections import Counter
from collections.abc import Iterator, Sequence

from agentsup_harnesses.events import Usage
from agentsup_harnesses.parsing.cuts import some_of

from ...batch.outcomes import JobStatus
from ...decide.table import how_to_accept
from ...history.usage import Cost, cost_of
from . import terminal, wording
from .terminal import StyledLine, one_line

_NAMED = 20
_NOT_LANDED = "not landed"
_STYLES = {"landed": "green", "ready": "green", wording.NEEDS_YOU: "yellow", _NOT_LANDED: "red", "failed": "red"}
_EXPLAINED_BELOW = (_NOT_LANDED, "failed", "pending")
_UNFINISHED = ("pending", "parked", "cancelled", "abandoned")


def state_of(job: JobStatus) -> str:
    if job.status == "succeeded" and job.landing:
        return job.landing if job.landing in ("landed", "ready") else _NOT_LANDED
    return wording.state(job.status, job.needs_you)


def cost_of_job(job: JobStatus) -> Cost:
    return cost_of(job.usage or Usage(complete=job.status == "pending"))


def what_came_of(job: JobStatus) -> str | None:
    """Where its state alone would mislead."""
    if job.changed_check_files:
        return f"the check passes only with its versions of {some_of(job.changed_check_files)}"
    return wording.remark(job.status, job.last_words)


def remark_on(job: JobStatus) -> str | None:
    is_unverified = state_of(job) in ("landed", "ready") and not job.verified
    return what_came_of(job) or ("not verified" if is_unverified else job.reason)


def counts(statuses: Sequence[JobStatus]) -> str:
    tally = Counter(map(state_of, statuses))
    return f"{terminal.some(len(statuses), 'job')}: " + ", ".join(f"{n} {state}" for state, n in tally.most_common())


def in_all(cost: Cost) -> str:
    return f"; {wording.short_cost(cost)} in all" if cost.usd else ""


def groups(statuses: Sequence[JobStatus]) -> Iterator[StyledLine]:
    """The jobs that ask nothing of the reader share a line. Each of the others has its own, with the reason."""
    for state in ("landed", "ready"):
        jobs = [job for job in statuses if state_of(job) == state]
        names = [one_line(str(job.id), 40) + ("" if job.verified else " (not verified)") for job in jobs]
        if names:
            yield _STYLES[state], f"{state}: {some_of(names, _NAMED)}"
    for state in (wording.NEEDS_YOU, _NOT_LANDED, "failed", "pending"):
        jobs = [job for job in statuses if state_of(job) == state and remark_on(job)]
        for job in jobs[:_NAMED]:
            yield _STYLES.get(state, "yellow"), one_line(f"{state}: {job.id}: {remark_on(job)}", 600)
        if len(jobs) > _NAMED:
            yield _STYLES.get(state, "yellow"), f"{state}: {len(jobs) - _NAMED} more"


def hints(statuses: Sequence[JobStatus], batch: str | None, land: str) -> Iterator[StyledLine]:
    """`batch` is the command that runs them again, if they are a batch's, and `land` the one that lands them."""
    first = {state_of(job): job.run_id for job in reversed(statuses)}
    rejected = [job.run_id for job in statuses if job.landing in ("conflict", "verify_failed")]
    waiting = [job for job in statuses if state_of(job) == wording.NEEDS_YOU]
    for job in [job for job in waiting if not job.changed_check_files][:1]:
        yield "hint", f'answer with `agentsup resume {job.run_id} "MESSAGE"`'
    for job in [job for job in waiting if job.changed_check_files][:1]:
        yield "hint", terminal.safe(how_to_accept(str(job.run_id), job.changed_check_files))
    if rejected:
        yield "hint", f'give feedback with `agentsup resume {rejected[0]} "MESSAGE"`'
    if first.get("failed"):
        yield "hint", f"`agentsup show {first['failed']}` says why it has failed"
    if batch and "failed" in first:
        yield "hint", terminal.safe(f"to take the failures up again, `{batch} --retry-failed`")
    if batch and any(state in first for state in _UNFINISHED):
        yield "hint", terminal.safe(f"to go on with the jobs that have not ended, `{batch}`")
    if "ready" in first or _NOT_LANDED in first:
        yield "hint", terminal.safe(f"to land the work, `{land}`")


def print_table(statuses: Sequence[JobStatus]) -> None:
    """A branch is there to be copied, so it is never cut: it gets a line of its own."""
    rows = [
        (one_line(str(job.id)), state_of(job), job.run_id or "-", wording.short_cost(cost_of_job(job)))
        for job in statuses
    ]
    heading, *lines = terminal.table(("JOB", "STATE", "RUN", "COST"), *rows, fit=0)
    terminal.out(heading)
    for line, job in zip(lines, statuses, strict=True):
        has_branch = job.branch and job.landing != "landed"
        terminal.out(f"{line}\n  branch {terminal.safe(job.branch or '')}" if has_branch else line)
        if state_of(job) not in _EXPLAINED_BELOW:
            terminal.out_indented(one_line(remark_on(job) or "", 600))
    for _, text in groups([job for job in statuses if state_of(job) in _EXPLAINED_BELOW]):
        terminal.out(terminal.inert("\n  ".join(terminal.wrapped(text, terminal.width() - 2, keep_whole=False))))
