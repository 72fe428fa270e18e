"""What the steps of one run share. Nothing outside this folder sees it."""

from collections.abc import Mapping, Sequence

import trio
from msgspec import Struct
from msgspec.structs import replace

from agentsup_harnesses.failures import Failure, FailureClass, failure

from ..events import AttemptEnded, CheckEnded, RunEnded
from ..job import Job, Policy
from ..process import tree
from ..recovery.history import History
from ..recovery.records import Note, Public, Warned
from ..recovery.steps import Finish
from ..store.home import Claims, StoreError
from ..store.runs import OwnedRun
from .client import Client
from .invocation import environment
from .progress import Reporter


class Halt(Exception):
    """A step has found that the run cannot go on."""

    def __init__(self, finish: Finish) -> None:
        self.finish = finish


class Context(Struct, frozen=True, kw_only=True):
    run: OwnedRun
    given: Job
    policy: Policy
    label: str | None
    barred: Mapping[str, Failure]
    deadline: float  # On trio's clock.
    sessions: Claims
    history: History
    reporter: Reporter
    client: Client | None
    in_place: bool

    @property
    def job(self) -> Job:
        """In the directory where it really works."""
        worktree = self.history.files.worktree
        return replace(self.given, cwd=worktree.cwd) if worktree else self.given

    @property
    def time_left(self) -> float:
        return self.deadline - trio.current_time()

    async def record(self, event: Public, argv: Sequence[str] = ()) -> None:
        """A step that cannot be journalled is not taken; but an outcome is never lost to a full disk."""
        try:
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(self.run.journal.append, event, True)
        except StoreError as error:
            if not isinstance(event, AttemptEnded | CheckEnded | RunEnded):
                raise
            self._incomplete(error)
        self.reporter.report(self.history.apply(event, argv))

    async def keep(self, note: Note) -> None:
        """A note that the next step relies on."""
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(self.run.journal.append, note, True)
        self.history.apply(note)

    def note(self, note: Note) -> None:
        """It is synced with the next record."""
        try:
            self.run.journal.append(note, sync=False)
        except StoreError as error:
            self._incomplete(error)
        self.reporter.report(self.history.apply(note))

    def warn(self, text: str) -> None:
        self.note(Warned(text))

    def halt(self, what: str, reason: str) -> Halt:
        """For a launch that fails before there is a CLI to blame."""
        return Halt(Finish(reason, failure(FailureClass.LAUNCH_FAILURE, f"{self.job.harness}/launch/{what}")))

    def redact(self, text: str) -> str:
        from ..store.redact import Redactor

        return Redactor(environment(self.job)).secrets(text)

    def orders(self, argv: Sequence[str], time_limit: float) -> tree.Orders:
        """For a command of the run's: in its directory, within its deadline, and under its lock."""
        return tree.Orders(
            argv=argv,
            cwd=str(self.job.cwd),
            env=environment(self.job),
            time_limit=min(time_limit, self.time_left),
            marker=self.run.marker(),
            locks=[self.run.lock, *self.sessions.fds],
        )

    def _incomplete(self, error: StoreError) -> None:
        self.history.apply(Warned(f"The journal is incomplete: {error}."))
