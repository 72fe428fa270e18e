"""One attempt: while it runs, and once it has ended.

Two sources tell of a running attempt. The stream is quick, but leaves out some calls and most usage. The CLI's session
log has those, but may be ahead of the stream or behind it. `RunningAttempt` joins the two, so that nothing counts
twice.
"""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from agentsup_harnesses.calls import may_change_state
from agentsup_harnesses.closing import Concealer
from agentsup_harnesses.events import Call, CallEnded, CallStarted, Event, Text, Usage, UsageReported
from agentsup_harnesses.protocol import Protocol, State
from agentsup_harnesses.reader import Billed, CallTook, Hint
from agentsup_harnesses.session_log import CommandFailed, LogEntry, RequestUsage, identity
from agentsup_harnesses.verdict.failures import FailureClass, Remedy

from ..events import AttemptStarted, Launch
from ..result import Attempt, CheckResult
from .calls import CallLog, Repeats
from .usage import Meter

CANNOT_START = (126, 127)  # How a shell exits if it cannot run a command, or cannot find it.


class RunningAttempt:
    """Takes in what the attempt's output and session log say, and passes the events on."""

    def __init__(
        self,
        started: AttemptStarted,
        argv: Sequence[str],
        protocol: Protocol,
        calls: CallLog,
        meter: Meter,
        repeats: Repeats,
    ) -> None:
        self.started = started
        self.protocol = protocol
        self.meter = meter
        self.repeats = repeats
        self.forks = any(flag in argv for flag in protocol.harness.fork_flags)
        self.size = 0  # Of the output that has been read.
        self.calls_ended = 0
        self.had_effects = False
        self.did_new_work = False
        self.now = 0.0  # Whoever watches it live sets this before each reading, so that its calls are timed.
        self.replies_open = 0  # The model's replies whose calls have not ended. The log can be ahead of the stream.
        self.log_problem: str | None = None
        self.has_weak_verdict = False
        self._calls = calls
        self._replies_logged = 0
        self._replies = 0
        self._logged: set[int] = set()
        self._failed_early: dict[str, int] = {}  # Exit codes that the log gave before the stream ended their calls.
        self._usage_told: Usage | None = None
        self._began_at: dict[str, float] = {}  # Each open call's.
        self._call_took = 0.0  # The next to end, by the CLI's own account.
        self._concealer = Concealer() if started.closing_line else None

    @property
    def is_in_a_call(self) -> bool:
        return self.protocol.is_in_a_call

    @property
    def requests(self) -> int:
        return max(self.meter.requests, self.protocol.replies)

    def usage(self) -> Usage | None:
        return self.meter.usage(self.protocol.usage_so_far)

    def final_usage(self, state: State) -> Usage | None:
        """None if it never reached the model, as far as anyone knows."""
        usage = self.usage()
        if state == "not_started":
            return usage
        if state == "running":  # A reply that was on its way is on no record.
            is_complete = self.meter.log_is_whole and self.is_in_a_call
        else:
            is_complete = self.meter.log_is_whole or self.protocol.usage is not None
        if usage:
            return replace(usage, complete=usage.complete and is_complete)
        return Usage() if is_complete else None

    def read(self, output: bytes) -> list[Event]:
        self.size += len(output)
        return self._observe(self.protocol.feed(output))

    def finish_reading(self) -> list[Event]:
        events = self._observe(self.protocol.close())
        return [*events, *self._concealer.release()] if self._concealer else events

    def not_yet_logged(self, entries: Sequence[LogEntry]) -> list[LogEntry]:
        return [entry for entry in entries if hash(identity(entry)) not in self._logged]

    def take(self, entries: Sequence[LogEntry]) -> list[Event]:
        """From the session log."""
        events: list[Event] = []
        for entry in entries:
            self._logged.add(hash(identity(entry)))
            if isinstance(entry, RequestUsage):
                self.meter.count(entry)
                if not entry.aside:
                    self._replies_logged += 1
                events.append(UsageReported(entry.usage))
            elif isinstance(entry, CommandFailed):
                self._correct(entry)
            else:
                self.protocol.add_hidden(entry)
                events.append(entry)
        return self._observe(events)

    def _correct(self, failed: CommandFailed) -> None:
        if self._calls.fail(self.started.number, failed.call.id, failed.exit_code):
            self.repeats.fail(failed.call.id)
        else:
            self._failed_early[failed.call.id] = failed.exit_code

    def _observe(self, events: list[Event]) -> list[Event]:
        number = self.started.number
        replies = max(self._replies_logged, self.protocol.replies)
        self.replies_open += replies - self._replies
        self._replies = replies
        for event in events:  # First, since the stream's totals below already include every request of this piece.
            if type(event) is Billed:
                self.meter.count(event.request)
        passed_on: list[Event] = []
        for event in self._concealer.conceal(events) if self._concealer else events:
            if type(event) is Text:
                self._calls.say(event)
            elif type(event) is CallStarted:
                self._calls.start(number, event.call)
                self._began_at[event.call.id] = self.now
            elif type(event) is CallTook:
                self._call_took = event.seconds
                continue
            elif type(event) is CallEnded:
                self._end_call(event)
            elif isinstance(event, Hint):
                continue
            elif type(event) is UsageReported:
                usage = self.usage()  # The attempt's own, which the stream's figure may not be.
                if not usage or usage == self._usage_told:
                    continue
                self._usage_told = usage
                event = UsageReported(usage)
            passed_on.append(event)
        return passed_on

    def _end_call(self, event: CallEnded) -> None:
        if event.call.id in self._failed_early:
            event = replace(event, outcome="failed", exit_code=self._failed_early.pop(event.call.id))
        self._calls.end(self.started.number, event)
        seconds = max(self.now - self._began_at.pop(event.call.id, self.now), self._call_took)
        self._call_took = 0.0
        is_new = self._calls.is_new(event)
        self.repeats.note(event, seconds, is_new)
        if is_new and event.outcome != "denied" and event.call.name not in self.protocol.harness.reader.chores:
            self.did_new_work = True
        self.calls_ended += 1
        if self.replies_open:
            self.replies_open -= 1
        if not self.had_effects and event.outcome != "denied":
            self.had_effects = may_change_state(event.call)


class Verification(Struct, frozen=True):
    """All the checks of one finished turn."""

    checks: tuple[CheckResult, ...]
    data: Any = None
    tree: str | None = None
    left_out: tuple[str, ...] = ()
    patch: str = ""


class AttemptRecord(Struct, frozen=True):
    """An attempt, with what the run needs to know beyond its public record."""

    launch: Launch
    attempt: Attempt
    worked: bool = False  # The agent said or did something.
    did_new_work: bool = False  # By a call that is no chore, and no mere repeat.
    said_it_is_not_done: bool = False  # By its closing line, or by such a line out of place.
    remedy: Remedy | None = None
    was_confined: bool = False
    worked_for: float = 0
    changed: bool = False  # It changed files. Without a snapshot: it may have.
    repeated: tuple[Call, ...] = ()
    usage: Usage | None = None
    unpriced: str | None = None
    log_problem: str | None = None
    has_weak_verdict: bool = False  # Its class rests on weak wording.
    is_being_updated: bool = False
    verification: Verification | None = None
    undone: bool = False  # A rollback has begun since, or its work was lost with its worktree.

    @property
    def is_trial(self) -> bool:
        return self.launch.rung == "trial"

    @property
    def lacks_closing_line(self) -> bool:
        """And nothing else. To a reminder, an empty reply is no worse than another."""
        failure = self.attempt.failure
        is_empty = self.attempt.state == "completed" and not self.worked
        is_invalid = failure is not None and failure.class_ is FailureClass.INVALID_RESPONSE
        return self.remedy == "remind" or (self.launch.reminds and is_empty and is_invalid)

    @property
    def has_ignored_a_reminder(self) -> bool:
        return self.launch.reminds and self.lacks_closing_line and not self.did_new_work

    @property
    def failed_checks(self) -> list[CheckResult]:
        return [check for check in self.verification.checks if not check.passed] if self.verification else []

    @property
    def changed_check_files(self) -> tuple[str, ...]:
        """The checks' own files that it has changed, if the checks pass with its versions and only with those."""
        failed = self.failed_checks
        return failed[0].paths if failed and all(check.kind == "original" for check in failed) else ()
