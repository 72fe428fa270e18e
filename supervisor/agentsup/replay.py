"""Verdicts and decisions for saved output. Nothing is spawned, and the clock is virtual."""

import itertools
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from io import BufferedReader
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

import agentsup_harnesses as harnesses
from agentsup_harnesses.events import Event
from agentsup_harnesses.exceptions import UsageError
from agentsup_harnesses.protocol import Verdict
from agentsup_harnesses.wire import parse

from . import recording
from .events import AttemptEnded, AttemptStarted, Launch
from .history import History, conclude
from .job import Policy, Target, targets
from .recovery.ladder import Situation, Stop, decide
from .result import Attempt
from .store import home, runs


class Source(Struct, frozen=True):
    """One attempt's saved output. A `case` with no harness is still to be detected."""

    name: str
    stdout: Path | None  # None is stdin.
    stderr: Path | None = None
    case: recording.Case = recording.Case(harness="")
    started: AttemptStarted | None = None
    journalled: Attempt | None = None


class Series(Struct, frozen=True):
    """Attempts that follow each other on the ladder."""

    sources: Sequence[Source]
    policy: Policy = Policy()
    targets: Sequence[Target] = ()


class Replayed(Struct, frozen=True):
    source: Source
    attempt: Attempt
    text: str
    words: str
    skipped: int
    next: Launch | Stop | None

    @property
    def mismatch(self) -> str | None:
        """How the verdict differs from the recording's `expect`."""
        case, failure = self.source.case, self.attempt.failure
        got = failure.class_.value if failure else "ok" if self.attempt.succeeded else "cancelled"
        if case.expect and got not in (case.expect, *case.also_fair):
            return f"expected {case.expect}, got {got}"
        if case.expect_resets_at and case.expect_resets_at != (resets_at := failure and failure.resets_at):
            return f"expected a reset at {case.expect_resets_at}, got {resets_at}"
        return None


def discover(name: str) -> list[Series]:
    """What a name stands for: stdin, a file, a recording, a run, or a folder of recordings and runs."""
    path = Path(name)
    if name == "-" or (path.exists() and not path.is_dir()):
        if path.name == recording.CASE or (path.name == recording.STDOUT and path.with_name(recording.CASE).exists()):
            return discover(str(path.parent))
        return [Series([Source(name, None if name == "-" else path)])]
    if not path.exists():
        try:
            path = runs.find(home.default(), name).path
        except UsageError:
            raise UsageError(f"{name} is neither a path nor a stored run", "`agentsup runs` lists the runs") from None
    if not (found := list(_walk(path))):
        raise UsageError(f"there is no recording in {name}", f"one is a folder with a {recording.STDOUT}")
    return found


def _walk(folder: Path) -> Iterator[Series]:
    if (folder / runs.JOURNAL).exists():
        yield _stored(runs.Run(folder))
    elif (folder / recording.CASE).exists() or (folder / recording.STDOUT).exists():
        if not (folder / recording.STDOUT).exists():
            raise UsageError(f"{folder} has no {recording.STDOUT}", "if the CLI printed nothing, add an empty one")
        yield Series([_recorded(folder)])
    else:
        children = sorted(child for child in folder.iterdir() if child.is_dir() and not child.is_symlink())
        attempts = [child for child in children if re.fullmatch(r"attempt-\d+", child.name)]
        if attempts:
            yield Series([_recorded(child) for child in sorted(attempts, key=lambda c: (len(c.name), c.name))])
        for child in children:
            if child not in attempts:
                yield from _walk(child)


def _recorded(folder: Path) -> Source:
    source = Source(str(folder), folder / recording.STDOUT, folder / recording.STDERR)
    return replace(source, case=recording.read_case(folder)) if (folder / recording.CASE).exists() else source


def _stored(run: runs.Run) -> Series:
    records, start = run.records(), run.start()
    ends = {r.attempt.number: r.attempt for r in records if isinstance(r, AttemptEnded)}
    sources = [
        replace(_recorded(run.attempt(r.number)), started=r, journalled=ends.get(r.number))
        for r in records
        if isinstance(r, AttemptStarted)
    ]
    return Series(sources, start.policy, targets(start.job))


def replay(series: Series, watch: Callable[[Sequence[Event]], None] | None = None) -> Iterator[Replayed]:
    history, known = History(), list(series.targets)
    launch, now = Launch(rung="initial", reason="first attempt"), None
    for number, source in enumerate(series.sources, 1):
        stream = _chunks(source)
        head = list(itertools.islice(stream, 4))
        case = replace(source.case, harness=source.case.harness or _detect(source, head))
        if not series.targets:  # With no journal, the harnesses seen are taken for the fallbacks.
            names = [*(t.harness for t in known), case.harness, *(s.case.harness for s in series.sources)]
            known = [Target(name) for name in dict.fromkeys(names) if name]
            launch = replace(launch, target=known.index(Target(case.harness)))
        now = _aware(case.ended_at) or now or datetime.now(UTC).replace(microsecond=0)
        case = replace(case, ended_at=now)
        started = source.started or AttemptStarted(
            number=number, rung=launch.rung, harness=case.harness, model=None, at=now, launch=launch
        )
        history.apply(started, case.argv or ())
        assert history.open
        protocol = history.open[1]
        for chunk in itertools.chain(head, stream, [None]):
            batch = protocol.close() if chunk is None else protocol.feed(chunk)
            if watch:
                watch(batch)
        stderr = recording.read_stderr(source.stderr) if source.stderr else ""
        verdict = protocol.verdict(case, stderr, case.access, series.policy.disable_rule)
        if source.journalled and source.stdout and not source.stdout.exists():  # It was never launched.
            verdict = Verdict("not_started", source.journalled.failure)
        elif case.exit_code is None and case.signal is None:
            unknown = "The exit status is unknown, so a crash cannot be told from a stream that was cut off."
            verdict = replace(verdict, warnings=(*verdict.warnings, unknown))
        attempt = conclude(started, protocol, case, verdict)
        history.apply(AttemptEnded(attempt))
        situation = Situation(
            policy=series.policy, targets=known, now=now, tries=history.tries, effects=history.ledger.effects, jitter=1
        )
        decision = None if attempt.succeeded else decide(situation)
        yield Replayed(source, attempt, protocol.text, verdict.words, protocol.skipped, decision)
        if isinstance(decision, Launch):
            launch, now = decision, now + timedelta(seconds=decision.delay)


def with_facts(series: Series, stderr: Path | None, **facts: object) -> Series:
    """The same attempts, with what the user says of them in place of what they recorded."""
    sources = [replace(s, stderr=stderr or s.stderr, case=replace(s.case, **facts)) for s in series.sources]
    return replace(series, sources=sources)


def _aware(moment: datetime | None) -> datetime | None:
    return moment.replace(tzinfo=moment.tzinfo or UTC) if moment else None


def _chunks(source: Source) -> Iterator[bytes]:
    if source.stdout and not source.stdout.exists():
        return
    with open(source.stdout or sys.stdin.fileno(), "rb", closefd=bool(source.stdout)) as file:
        assert isinstance(file, BufferedReader)
        yield from recording.chunks(file)


def _detect(source: Source, head: list[bytes]) -> str:
    lines = b"".join(head).split(b"\n", 200)[:200]
    if not (harness := harnesses.detect(filter(None, map(parse, lines)))):
        raise UsageError(f"cannot tell which CLI wrote {source.name}", "name it with --harness")
    return harness.name
