"""A replayed attempt, for a person."""

from collections.abc import Sequence

from agentsup_harnesses.events import Event, SessionOpened, TurnEnded, TurnStarted

from ...events import Launch
from ...history.records import Check, Commit, Finish, Listen, RollBack, Step, Wait
from ...replay.judge import Replayed
from ...result import Attempt
from ...store.redact import excerpt
from .story import describe
from .terminal import one_line, some, span
from .wording import outcome

_MAX_LINES = 200


class Timeline:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._left_out = 0
        self._state = "not_started"

    def watch(self, events: Sequence[Event]) -> None:
        for event in events:
            if isinstance(event, TurnEnded):
                self._enter("completed" if event.ok else "failed")
            elif isinstance(event, SessionOpened | TurnStarted):
                self._enter("running")
            text = describe(event)
            if text:
                self._add(f"  {text}")

    def finish(self, replayed: Replayed) -> list[str]:
        """The lines of one attempt. The timeline is then ready for the next."""
        attempt = replayed.attempt
        lines = self._lines
        if self._left_out:
            lines.insert(_MAX_LINES // 2, f"  ... {self._left_out} more")
        self._lines = []
        self._left_out = 0
        self._state = "not_started"
        facts = [
            ("exit", "none; the process lives on" if replayed.source.case.lives_on else _exit(attempt)),
            ("skipped", some(replayed.skipped, "unknown or broken line") if replayed.skipped else ""),
            ("verdict", outcome(attempt)),
            ("rule", f"{attempt.failure.rule_id} (by {attempt.failure.source})" if attempt.failure else ""),
            ("said", excerpt(replayed.words)),
            ("warning", " ".join(attempt.warnings)),
            *(("next", _step(step)) for step in replayed.steps),
        ]
        lines += [f"{name + ':':<9}{one_line(value, 600)}" for name, value in facts if value]
        title = f"{one_line(replayed.source.name, 1000)} ({attempt.harness}, {attempt.rung})"
        return [title, *(f"  {line}" for line in lines), ""]

    def _enter(self, state: str) -> None:
        if state != self._state:
            self._add(f"{self._state} -> {state}")
            self._state = state

    def _add(self, line: str) -> None:
        self._lines.append(line)
        if len(self._lines) > _MAX_LINES:
            del self._lines[_MAX_LINES // 2]
            self._left_out += 1


def _exit(attempt: Attempt) -> str:
    text = "unknown" if attempt.exit_code is None else str(attempt.exit_code)
    if attempt.signal:
        text = f"signal {attempt.signal}"
    if attempt.stopped_by:
        text += f", stopped by us ({attempt.stopped_by})"
    return text


def _step(step: Step) -> str:
    match step:
        case Launch():
            return f"{step.rung} ({step.reason})"
        case Wait(then=launch):
            return f"wait {span(launch.delay)} for {launch.rung}"
        case RollBack(then=launch):
            return f"roll back for {launch.rung}"
        case Check():
            return "check the work"
        case Commit():
            return "commit the work"
        case Listen():
            return f"end the turn, because {step.reason}" if step.reason else "end the turn"
        case Finish():
            return f"stop, because {step.reason}" if step.reason else ""
