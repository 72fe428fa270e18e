"""The facts of a stored run that a person asks for the morning after. `show` prints them, and so does `--summary`."""

import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import Struct
from msgspec.structs import replace

from agentsup_harnesses.errors import Error
from agentsup_harnesses.parsing.cuts import start_of

from ...decide import conclusions
from ...decide.table import hint_for
from ...events import RunStarted
from ...history.files import Files
from ...history.records import Decided
from ...history.run import History
from ...history.usage import Cost, cost_of_run
from ...job import Target, has_checks, targets
from ...land import target
from ...options import PriceTable
from ...replay.judge import replay
from ...result import Result
from ...store.follow import history_of, usage_of
from ...store.names import job_id
from ...store.redact import excerpt
from ...store.runs import Run
from ...workspace import WorkspaceError
from ...workspace.changes import so_far
from . import closing, wording
from .closing import missing_program
from .terminal import one_line, safe, some, span


class Fact(Struct, frozen=True):
    """`text` is in our own words. Whatever a user, an agent or a tool had a hand in is `quoted`."""

    label: str
    text: str = ""
    quoted: tuple[str, ...] = ()
    is_local: bool = False  # It means nothing away from this machine.


class Report(Struct, frozen=True):
    """All of it is inert and redacted."""

    title: str
    facts: list[Fact]
    answer: Fact | None
    local_names: dict[str, str] = {}  # Paths and sessions, each with what a reader elsewhere gets instead.


class Detail(Struct, frozen=True):
    """The most that is told of each thing."""

    prompt: int  # Characters.
    items: int  # Of each list: attempts, files, warnings.
    output: int  # Lines of each check.


def report_of(run: Run, prices: PriceTable, detail: Detail) -> Report:
    status = run.status()
    history = history_of(run)
    result = history.result or conclusions.of_run(history, None)  # As far as it has got.
    if is_ahead_of_its_snapshots(run, history.files):
        with suppress(WorkspaceError), TemporaryDirectory(prefix="agentsup-") as scratch:
            result = replace(result, changes=so_far(history.files, run.path, run.home, Path(scratch)))
    changes = result.changes
    has_landed = bool(changes and changes.commit and target.has_landed(run, changes, str(history.start.job.cwd)))
    facts = [
        *_task(run, history, result, detail),
        _times(run, history, result),
        _attempts(history, result, detail),
        *_why(run, history, result),
        *_changes(history, result, has_landed, detail),
        _verification(history, result, detail),
        _spending(run, history, result, prices),
    ]
    if result.warnings:
        facts.append(Fact("Warnings", quoted=_first([one_line(each, 700) for each in result.warnings], detail.items)))
    facts += [Fact("Next", hint, is_local=status == "succeeded") for hint in _next(run, history, result, has_landed)]
    state = wording.state(status, result.needs_you) if history.result else f"is {status}"
    return Report(f"Run {run.id} {state}", facts, _answer(result), _local_names(run, history, result))


def _local_names(run: Run, history: History, result: Result) -> dict[str, str]:
    files = history.files
    projects = [str(history.start.job.cwd), *((files.worktree.path, files.worktree.checkout) if files.worktree else ())]
    projects += [files.latest.root] if files.latest else []
    names = {str(run.home): "$AGENTSUP_HOME", os.path.expanduser("~"): "~"} | dict.fromkeys(projects, ".")
    sessions = {attempt.session_id: "(session)" for attempt in result.attempts if attempt.session_id}
    return {name: instead for name, instead in (names | sessions).items() if len(name) > 4}


def is_ahead_of_its_snapshots(run: Run, files: Files) -> bool:
    has_snapshots = files.first is not None and not files.first.is_partial
    return has_snapshots and files.lacks_work and not run.result() and not run.follow_up()


def _task(run: Run, history: History, result: Result, detail: Detail) -> Iterator[Fact]:
    job = history.start.job
    name = job_id(run)
    if name is not None:
        yield Fact("Job", quoted=(one_line(str(name)),))
    if history.start.follows:
        yield Fact("Follows", f"run {history.start.follows.run_id}")
    if later := run.follow_up():
        yield Fact("Followed", f"by run {later.id}")
    yield Fact("Asked", quoted=(one_line(job.prompt, detail.prompt),))
    yield Fact("Where", quoted=(one_line(str(job.cwd), 1000),), is_local=True)
    last = result.last_attempt
    agent = [str(Target(last.harness, last.model, last.target) if last else targets(job)[0])]
    if job.access:
        agent.append(f"access {job.access}")
    yield Fact("Agent", quoted=(one_line(", ".join(agent)),))
    if result.session_id:
        yield Fact("Session", quoted=(one_line(result.session_id),), is_local=True)


def _times(run: Run, history: History, result: Result) -> Fact:
    records = run.records()
    starts = [record.at for record in records if isinstance(record, RunStarted)]
    text = _local(starts[0])
    if history.result:
        decisions = [record.conditions.now for record in records if isinstance(record, Decided)]
        ended_at = max([*starts, *decisions, *(each.ended_at for each in result.attempts)])
        text += f", and ended {span((ended_at - starts[0]).total_seconds())} later"
    if len(starts) > 1:
        text += f"; last resumed {_local(starts[-1])}"
    return Fact("Began", text)


def _local(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S %Z}"


def _attempts(history: History, result: Result, detail: Detail) -> Fact:
    lines = []
    for each in history.attempts:
        attempt = each.attempt
        how = "finished" if attempt.succeeded else wording.outcome(attempt)
        if each.failed_checks:
            how = "finished, but failed a check"
        launch = wording.launch(attempt.rung, each.launch.target)
        lines.append(one_line(f"{attempt.number}. {launch}: {how}"))
    if history.running:
        started = history.running.started
        launch = wording.launch(started.rung, started.launch.target)
        lines.append(one_line(f"{started.number}. {launch}: not ended"))
    if len(lines) > detail.items:
        kept = detail.items - 2
        lines = [lines[0], f"… {len(lines) - kept - 1} more", *lines[-kept:]]
    return Fact("Attempts", "" if lines else "none", tuple(lines))


def _why(run: Run, history: History, result: Result) -> Iterator[Fact]:
    if result.failure:
        cause = missing_program(result, history.start.job) or wording.cause(result.failure)
        yield Fact("Failure", quoted=(one_line(cause, 400),))
    words = _last_words(run) if result.last_attempt and result.last_attempt.failure else ""
    if words:
        yield Fact("CLI said", quoted=(one_line(excerpt(words), 420),))
    if result.reason:
        yield Fact("Stopped", quoted=(one_line(f"because {result.reason}", 400),))


def _last_words(run: Run) -> str:
    """They can carry secrets, so no journal has them. The recording is judged again."""
    words = ""
    with suppress(Error, OSError):
        for replayed in replay(run):
            words = words if replayed.attempt.rung == "trial" else replayed.words
    return words


def _changes(history: History, result: Result, has_landed: bool, detail: Detail) -> Iterator[Fact]:
    changes = result.changes
    if changes:
        files = [start_of(safe(line), 300) for line in changes.stat().splitlines()[:-1][: detail.items]]
        yield Fact("Changed", changes.summary(), _first(files, detail.items, total=len(changes.files)))
    else:
        yield Fact("Changed", "not recorded")
    if has_landed:
        yield Fact("Landed", "yes")
    elif changes and changes.branch:
        yield Fact("Branch", quoted=(one_line(changes.branch, 400),))
    if changes and changes.kept_in:
        kept = [one_line(path, 300) for path in changes.kept[: detail.items]]
        lines = (one_line(changes.kept_in, 1000), *_first(kept, detail.items, total=len(changes.kept)))
        yield Fact("Kept", "what git leaves out, in", lines)
    worktree = history.files.worktree
    if worktree and os.path.isdir(worktree.path):
        yield Fact("Worktree", quoted=(one_line(worktree.path, 1000),), is_local=True)


def _verification(history: History, result: Result, detail: Detail) -> Fact:
    if not has_checks(history.start.job):
        return Fact("Verified", "no, since no check was given")
    if history.result and result.verified:
        passed = [wording.check(each) for each in wording.last_checks(result)]
        return Fact("Verified", "yes", _first(passed, detail.items))
    failed = wording.failed_checks(result, detail.output)
    if failed:
        return Fact("Verified", "no", _first(failed, detail.items * detail.output))
    return Fact("Verified", "no, since the work as it stands has not been through its checks")


def _spending(run: Run, history: History, result: Result, prices: PriceTable) -> Fact:
    usage = result.usage
    is_known = history.result and cost_of_run(usage, result.attempts) == Cost(usage.cost_usd or 0)
    if not is_known and (usage.input_tokens or usage.output_tokens):  # Loading the prices takes a second.
        usage = usage_of(run, prices)
    text = wording.spending(usage, result.attempts)
    return Fact("Spent", f"{text}, so far" if history.running else text)


def _next(stored: Run, history: History, result: Result, has_landed: bool) -> list[str]:
    run = stored.id
    status = stored.status()
    if stored.follow_up():
        return [f"`agentsup show {stored.latest().id}` says how it went on"]
    if status == "running":
        return [f"`agentsup show {run} --follow` attaches to it"]
    if status == "abandoned":
        return [] if history.start.two_way else [f"`agentsup resume {run}` finishes it"]
    denied = [entry.call for entry in history.ledger.calls if entry.outcome == "denied"]
    hints = [
        None if history.start.two_way else hint_for(result, history.start.job.access),
        closing.allow_hint(result, history.start.job, denied),
    ]
    if result.changes and result.changes.files:
        hints.append(f"`agentsup diff {run}` prints the patch")
    if status == "succeeded" and result.changes and result.changes.branch and not has_landed:
        hints.append(f"`agentsup land {run}` merges it into your branch")
    return [hint for hint in hints if hint] or [f"`agentsup show {run} -v` has every call"]


def _answer(result: Result) -> Fact | None:
    text = safe(result.text).strip("\n")
    if not text.strip():
        return None
    return Fact("Answer" if result.status == "succeeded" else "Last message", quoted=tuple(text.splitlines()))


def _first(lines: list[str], count: int, total: int | None = None) -> tuple[str, ...]:
    total = total or len(lines)
    if total <= count:
        return tuple(lines)
    return (*lines[: count - 1], f"… {some(total - count + 1, 'more line')}")
