"""What a run has been through, rebuilt from its journal and its recordings."""

from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from datetime import UTC, datetime

import msgspec
from msgspec.structs import asdict, replace

import agentsup_harnesses as harnesses
from agentsup_harnesses.calls import MAX_DETAIL
from agentsup_harnesses.events import CallEnded, CallStarted, Event
from agentsup_harnesses.failures import F, Failure
from agentsup_harnesses.harness import Exit
from agentsup_harnesses.protocol import Protocol, Verdict

from . import recording
from .events import AttemptEnded, AttemptStarted, Launch, Record, RolledBack, RollingBack, RunEnded, RunStarted
from .job import Job, targets
from .process.spool import Tail
from .recovery.ladder import Stop, Try, rung_of
from .recovery.ledger import CallLog, Ledger
from .recovery.table import Action
from .result import Attempt, Result, total_usage
from .store.runs import Run


class History:
    """The state of a run: the sum of its records. The engine, `resume` and `show` all keep one."""

    def __init__(self) -> None:
        self._earlier = Ledger()
        self._calls = CallLog()
        self.tries: list[Try] = []
        self.spent = 0  # How many of the tries led to a failure that the user has since chosen to resume.
        self.text = ""
        self.result: Result | None = None
        self.open: tuple[AttemptStarted, Protocol] | None = None

    @property
    def ledger(self) -> Ledger:
        ledger = replace(self._earlier, **asdict(self.open[1].deeds)) if self.open else self._earlier
        calls = self._calls
        return replace(ledger, calls=tuple(calls.entries), omitted=calls.omitted, files=tuple(calls.files))

    def observe(self, batch: Sequence[Event]) -> None:
        for event in batch:
            if type(event) is CallStarted:
                self._calls.start(len(self.tries) + 1, event.call)
            elif type(event) is CallEnded:
                self._calls.end(len(self.tries) + 1, event)

    @property
    def failure(self) -> Failure | None:
        return self.tries[-1].attempt.failure if self.tries else None

    @property
    def succeeded(self) -> bool:
        return bool(self.tries) and self.tries[-1].attempt.succeeded

    def sum_up(self, run_id: str, job: Job, stop: Stop | None, warnings: Sequence[str]) -> Result:
        """A run that has neither succeeded nor been stopped by the ladder was cancelled."""
        attempts = tuple(t.attempt for t in self.tries)
        return Result(
            run_id=run_id,
            status="succeeded" if self.succeeded else "failed" if stop else "cancelled",
            text=self.text,
            harness=attempts[-1].harness if attempts else job.harness,
            session_id=(attempts[-1].session_id or self.tries[-1].session) if attempts else None,
            failure=(stop.failure or self.failure) if stop else None,  # A fault of ours never hides the attempt's.
            reason=stop.reason if stop else None,
            warnings=tuple(dict.fromkeys([*warnings, *(warning for a in attempts for warning in a.warnings)])),
            usage=total_usage(attempts),
            attempts=attempts,
        )

    def apply(self, record: Record, args: Sequence[str] = ()) -> None:
        match record:
            case RunStarted():
                if record.inherited:
                    self._earlier = replace(record.inherited, cut_short=True)
                    self._calls = CallLog(record.inherited)
                # Whether a limit still holds is for the shared cooldowns to say, not for an old attempt.
                limited = self.tries and not self.open and self.tries[-1].action is Action.COOL_DOWN
                if limited or (self.result and self.result.status == "failed"):
                    self.spent = len(self.tries)
                self.result = None
            case AttemptStarted():
                self.open = record, Protocol(harnesses.get(record.harness), args, self._earlier)
            case AttemptEnded() if self.open:
                started, protocol = self.open
                cut_short = self._earlier.cut_short or record.attempt.state == "running"
                last_message = protocol.text[-MAX_DETAIL:] or self._earlier.last_message
                self._earlier = replace(self.ledger, cut_short=cut_short, last_message=last_message)
                self.open = None
                self.text = protocol.text if record.attempt.succeeded else protocol.text or self.text
                worked = bool(protocol.calls or protocol.text)
                self.tries.append(Try(started.launch, record.attempt, worked, record.worked_for))
            case RollingBack():
                self._earlier = replace(self._earlier, unreliable=True)
                self.tries = [replace(t, undone=True) for t in self.tries]
            case RolledBack():
                self._earlier = Ledger(rolled_back=True)
                self._calls = CallLog()
            case RunEnded():
                self.result = record.result


def conclude(started: AttemptStarted, protocol: Protocol, exit: Exit, verdict: Verdict) -> Attempt:
    launch, rung, warnings = started.launch, started.rung, [*started.warnings, *verdict.warnings]
    if launch.resume and protocol.session_id not in (None, launch.resume):
        warnings.append(f"Session {launch.resume} was asked for, but {protocol.session_id} was opened.")
        rung = rung if rung == "initial" else rung_of(resumes=False, safer=launch.safer)
    if rung == "initial" and launch.resume and verdict.failure and verdict.failure.class_ is F.STALE_SESSION:
        warnings.append(f"Session {launch.resume} could not be resumed, so the agent does not have its history.")
    return Attempt(
        number=started.number,
        rung=rung,
        harness=started.harness,
        model=started.model,
        session_id=protocol.session_id,
        state=verdict.state,
        exit_code=exit.exit_code,
        signal=exit.signal,
        stopped_by=exit.stopped_by,
        failure=verdict.failure,
        warnings=tuple(warnings),
        usage=protocol.usage,
        started_at=started.at,
        ended_at=max(exit.ended_at or datetime.now(UTC), started.at),
    )


def first_launch(history: History, job: Job) -> Launch:
    """How to begin, or to begin again after a run that had failed."""
    if not history.spent:
        return Launch(rung="initial", reason="first attempt", resume=job.resume)
    # In the session that did the latest work, which may be a fallback's. A batch's targets can have changed.
    tries, everyone = history.tries[: history.spent], targets(job)
    worker = next((t for t in reversed(tries) if t.worked), tries[0]).attempt
    last = [t for t in tries if (t.attempt.harness, t.attempt.model) == (worker.harness, worker.model)][-1]
    able = [index for index, target in enumerate(everyone) if last.session and target.harness == worker.harness]
    index = next((index for index in able if everyone[index].model == worker.model), able[0] if able else 0)
    session = last.session if able else None
    return Launch(rung=rung_of(bool(session), False), reason="resuming a failed run", target=index, resume=session)


class Output(msgspec.Struct, frozen=True):
    """A piece of the open attempt's stdout."""

    data: bytes


def trace(run: Run) -> Generator[Record | Output | None, None, None]:
    """A run's records and output, in order and without end. None means that nothing is new for now."""
    offset, tail, number = 0, None, None
    with ExitStack() as files:
        while True:
            # Records are read first: an attempt's output is whole before its end is written.
            for record, end in [*run.read(offset), (None, None)]:
                if number and not tail and (path := run.attempt(number) / recording.STDOUT).exists():
                    tail = Tail(files.enter_context(path.open("rb")).fileno())
                while tail and (data := tail.read()):
                    yield Output(data)
                if isinstance(record, AttemptStarted | AttemptEnded):
                    files.close()
                    tail, number = None, record.number if isinstance(record, AttemptStarted) else None
                offset = end or offset
                yield record


def events(run: Run, history: History) -> Generator[Sequence[Event], None, None]:
    """The very events that the run's owner reported, in batches. An empty one means that nothing is new."""
    for item in trace(run):
        batch: list[Event] = []
        if item is None:
            yield batch
        elif isinstance(item, Output):
            if history.open and (batch := history.open[1].feed(item.data)):
                history.observe(batch)
                yield batch
        else:
            if isinstance(item, AttemptEnded) and history.open:
                batch = history.open[1].close()
                history.observe(batch)
            history.apply(item, _argv(run, item))
            yield [*batch, item]


def rebuilt(run: Run) -> History:
    with closing(events(run, history := History())) as batches:
        while next(batches):
            pass
    return history


def _argv(run: Run, record: Record) -> Sequence[str]:
    if isinstance(record, AttemptStarted) and (run.attempt(record.number) / recording.CASE).exists():
        return recording.read_case(run.attempt(record.number)).argv or ()
    return ()
