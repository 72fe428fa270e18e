"""A run without its effects: saved output is judged again, and `next_step` is asked again."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

import agentsup_harnesses as harnesses
from agentsup_harnesses.errors import UsageError
from agentsup_harnesses.events import Event
from agentsup_harnesses.parsing.lines import parse
from agentsup_harnesses.verdict.failures import Remedy

from ..decide import conclusions
from ..decide.next_step import next_step
from ..events import AttemptEnded, AttemptStarted, Launch, RunEnded, RunStarted
from ..history.records import Check, Commit, Conditions, Decided, Finish, Listen, Record, RollBack, Step, Wait
from ..history.run import History
from ..job import Target
from ..options import Job, Policy
from ..result import Attempt
from ..store import recordings
from ..store.follow import Follower
from ..store.runs import Run
from . import sources
from .sources import SavedOutput

_UNKNOWN_EXIT = "The exit status is unknown, so a crash cannot be told from a stream that was cut off."


class WhatIf(Struct, frozen=True):
    """What the user puts in place of the record."""

    policy: Mapping[str, object] = {}
    case: Mapping[str, object] = {}
    stderr: Path | None = None


class Replayed(Struct):
    source: SavedOutput
    attempt: Attempt
    text: str
    words: str
    skipped: int
    remedy: Remedy | None
    steps: list[Step]  # What followed, up to the next attempt.

    @property
    def next(self) -> Launch | Finish | None:
        """What the steps come to. None after a success."""
        ended = next((step for step in self.steps if isinstance(step, Listen)), None)
        if ended:  # What follows belongs to another turn.
            return Finish(ended.reason) if ended.reason else None
        last = self.steps[-1] if self.steps else None
        if isinstance(last, Wait | RollBack):
            return last.then
        return None if last == Finish() or isinstance(last, Check | Commit | Listen) else last

    @property
    def mismatch(self) -> str | None:
        """How the verdict differs from the recording's `expect`."""
        case = self.source.case
        failure = self.attempt.failure
        got = label(self.attempt)
        if case.expect and got not in (case.expect, *case.also_fair):
            return f"expected {case.expect}, got {got}"
        resets_at = failure.resets_at if failure else None
        if case.expect_resets_at and case.expect_resets_at != resets_at:
            return f"expected a reset at {case.expect_resets_at}, got {resets_at}"
        return None


def label(attempt: Attempt) -> str:
    """As a recording's `expect` spells the verdict."""
    if attempt.failure:
        return attempt.failure.class_.value
    return "ok" if attempt.succeeded else "cancelled"


Watcher = Callable[[Sequence[Event]], None]


def replay(series: sources.Series, what_if: WhatIf = WhatIf(), watch: Watcher = lambda _: None) -> Iterator[Replayed]:
    if isinstance(series, Run):
        return _StoredRun(series, what_if, watch).replay()
    return _replay_recordings(series, what_if, watch)


class _StoredRun:
    def __init__(self, run: Run, what_if: WhatIf, watch: Watcher) -> None:
        self._run = run
        self._what_if = what_if
        self._watch = watch
        self._history = History()
        self._latest: Replayed | None = None
        self._supposed: Step | None = None  # What would follow the latest attempt, should the journal not say.
        self._as_journalled = False  # The steps are taken from a version 1 journal, which has no decisions.

    def replay(self) -> Iterator[Replayed]:
        self._run.records()  # Refuses an empty journal.
        with Follower(self._run) as follower:
            for item in follower.read():
                if isinstance(item, bytes):
                    self._watch(self._history.read(item))
                elif isinstance(item, AttemptEnded):
                    self._judge(item)
                else:
                    self._add_step(item)
                    if isinstance(item, AttemptStarted):
                        yield from self._hand_out()
                    self._watch(self._history.apply(item, follower.argv(item)))
        self._judge(None)
        yield from self._hand_out()

    def _policy(self) -> Policy:
        return replace(self._history.start.policy, **self._what_if.policy)

    def _judge(self, journalled: AttemptEnded | None) -> None:
        history = self._history
        if not history.running:
            return
        started = history.running.started
        source = sources.of_attempt(self._run, started.number, started.harness)
        ended_at = journalled.attempt.ended_at if journalled else started.at
        if journalled and not source.case.exit_is_known:
            attempt = journalled.attempt
            case = replace(source.case, exit_code=attempt.exit_code, signal=attempt.signal)
            source = replace(source, case=replace(case, stopped_by=attempt.stopped_by))
        self._watch(history.finish_reading())
        latest = _judged(history, _suppose(source, self._what_if), self._policy(), ended_at)
        failure = journalled.attempt.failure if journalled else None
        if journalled and failure and failure.obstacle:  # No output shows it.
            latest.attempt = journalled.attempt
            latest.remedy = None
        history.apply(AttemptEnded(latest.attempt, journalled.worked_for if journalled else 0, latest.remedy))
        is_as_it_was = journalled is not None and label(latest.attempt) == label(journalled.attempt)
        self._as_journalled = is_as_it_was and not self._what_if.policy
        self._supposed = next_step(history, self._policy(), Conditions(now=latest.attempt.ended_at))
        self._latest = latest

    def _add_step(self, record: Record) -> None:
        if not self._latest:
            return
        steps = self._latest.steps
        if isinstance(record, Decided):
            steps.append(next_step(self._history, self._policy(), record.conditions))
        elif self._as_journalled and self._history.start.version == 1:
            steps += self._steps_of_version_1(record)

    def _steps_of_version_1(self, record: Record) -> Iterator[Step]:
        if isinstance(record, RunEnded) and record.result.status != "cancelled":
            yield Finish(record.result.reason, record.result.failure)
        elif isinstance(record, AttemptStarted):
            if record.launch.delay:
                yield Wait(record.launch)
            if self._history.attempts[-1].undone:
                yield RollBack(record.launch)
            yield record.launch

    def _hand_out(self) -> Iterator[Replayed]:
        if self._latest and self._supposed:
            steps = self._latest.steps or [self._supposed]
            yield replace(self._latest, steps=[step for step, _ in itertools.groupby(steps)])
        self._latest = None


def _replay_recordings(series: Sequence[SavedOutput], what_if: WhatIf, watch: Watcher) -> Iterator[Replayed]:
    """With no journal, the clock is virtual, and the harnesses that are seen are taken for the fallbacks."""
    opened = [_open(_suppose(source, what_if)) for source in series]
    names = list(dict.fromkeys(source.case.harness for source, _ in opened))
    policy = replace(Policy(), **what_if.policy)
    now = datetime.now(UTC).replace(microsecond=0)
    history = History()
    history.apply(RunStarted(version=0, run_id="", at=now, job=Job(names[0], "", fallback=names[1:]), policy=policy))
    launch = Launch(rung="initial", reason="first attempt", target=history.targets[0])
    for number, (source, stream) in enumerate(opened, 1):
        case = source.case
        now = _aware(case.ended_at) or now
        launch = replace(launch, target=Target(case.harness))
        started = AttemptStarted(
            number=number,
            rung=launch.rung,
            harness=case.harness,
            model=None,
            at=now,
            launch=launch,
            closing_line=case.closing_line,
        )
        history.apply(started, case.argv or ())
        for chunk in stream:
            watch(history.read(chunk))
        watch(history.finish_reading())
        replayed = _judged(history, source, policy, now)
        history.apply(AttemptEnded(replayed.attempt, remedy=replayed.remedy))
        replayed.steps.append(next_step(history, policy, Conditions(now=now)))
        yield replayed
        if isinstance(replayed.next, Launch):
            launch = replayed.next
            now += timedelta(seconds=launch.delay)


def _judged(history: History, source: SavedOutput, policy: Policy, ended_at: datetime) -> Replayed:
    assert history.running
    protocol = history.running.protocol
    case = replace(source.case, ended_at=ended_at)
    stderr = recordings.read_stderr(source.stderr) if source.stderr else ""
    verdict = history.verdict(case, stderr, case.access, policy)
    if not case.exit_is_known:
        verdict = replace(verdict, warnings=(*verdict.warnings, _UNKNOWN_EXIT))
    attempt = conclusions.of_attempt(history.running, case, verdict, ended_at)
    return Replayed(source, attempt, protocol.text, verdict.words, protocol.skipped, verdict.remedy, steps=[])


def _suppose(source: SavedOutput, what_if: WhatIf) -> SavedOutput:
    return replace(source, stderr=what_if.stderr or source.stderr, case=replace(source.case, **what_if.case))


def _open(source: SavedOutput) -> tuple[SavedOutput, Iterator[bytes]]:
    """The source with its harness known, and its output."""
    stream = source.chunks()
    if source.case.harness:
        return source, stream
    head = list(itertools.islice(stream, 4))
    lines = b"".join(head).split(b"\n", 200)[:200]
    harness = harnesses.detect(event for event in map(parse, lines) if event)
    if not harness:
        raise UsageError(f"cannot tell which CLI wrote {source.name}", "name it with --harness")
    return replace(source, case=replace(source.case, harness=harness.name)), itertools.chain(head, stream)


def _aware(moment: datetime | None) -> datetime | None:
    return moment.replace(tzinfo=moment.tzinfo or UTC) if moment else None
