"""What the steps of one run share, and what a two-way session plugs into them.

A turn is not a process. In a two-way session a `Client` keeps one process for as many attempts as it lasts, and stands
in where a one-way run would spawn the CLI.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from pathlib import Path
from typing import Protocol

import trio
from msgspec import Struct
from msgspec.structs import replace

from agentsup_harnesses.verdict.evidence import StoppedBy

from ..decide import limits
from ..decide.table import own_failure
from ..events import AttemptEnded, CheckEnded, RunEnded, Waiting
from ..history.records import Finish, Note, Public, SessionState, TotalReached, Warned
from ..history.run import History
from ..job import Target, harness_of
from ..options import Job, Policy
from ..process import commands, tree
from ..result import Failure, Obstacle
from ..store.home import Claims, StoreError, writing
from ..store.redact import Redactor
from ..store.runs import OwnedRun
from .delivery import Reporter
from .machine import environment, in_worktree


class Watched(Protocol):
    """What an attempt watches: a `Tree`, or one turn of a process that may live on."""

    has_survivors: bool

    def stop(self, why: StoppedBy) -> None: ...

    async def exited(self) -> None: ...

    def sessions(self) -> dict[int, list[str]]: ...

    def spare(self, leaders: Iterable[int]) -> None: ...

    async def ended(self) -> None: ...

    async def wait(self) -> tree.ExitReport: ...


class Client(Protocol):
    def session_state(self) -> SessionState: ...

    def serve(
        self, command: tree.Command, args: Sequence[str], output: Sequence[int], note: str, spent_usd: float
    ) -> AbstractAsyncContextManager[Watched]:
        """One attempt, whose stdout and stderr go to `output`. It runs the command only if it has no process.

        That command ends with `args`. `note` is for the agent, should its turn have been cut short.
        """

    def rested_at(self) -> float:
        """When it was last the client's move, as an `awake_time`. Timers count from then."""

    async def back_off(self, seconds: float) -> None:
        """The turn will be tried again. Returns early if it is interrupted, or goes on by itself."""

    async def listen(self) -> str | None:
        """The turn is over. Returns when there is another, or the process has ended; perhaps with a warning."""

    async def hang_up(self) -> None:
        """Ends the process."""


class Halt(Exception):
    """A step has found that the run cannot go on."""

    def __init__(self, finish: Finish) -> None:
        self.finish = finish


class Context(Struct, frozen=True, kw_only=True):
    run: OwnedRun
    given: Job
    policy: Policy
    sessions: Claims
    history: History
    reporter: Reporter
    deadline: float = math.inf  # On trio's clock.
    log_ends: dict[str, tuple[int, bytes]] = {}  # How far each file of a two-way session's log has been read.
    # The rest is as `supervise` is given it.
    label: str | None = None
    client: Client | None = None
    in_place: bool = False
    convert: Callable[[object], object] | None = None
    barred: Callable[[Target], Failure | None] = lambda target: None
    total_reached: Callable[[], str | None] | None = None
    until_reset: Callable[[Waiting], AbstractAsyncContextManager[None]] = lambda waiting: nullcontext()

    @property
    def job(self) -> Job:
        """In the directory where it really works."""
        worktree = self.history.files.worktree
        return in_worktree(self.given, worktree) if worktree else self.given

    @property
    def is_capped(self) -> bool:
        return limits.is_capped(self.policy, self.total_reached is not None)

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

    async def note_synced(self, note: Note) -> None:
        """A note that the next step relies on."""
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(self.run.journal.append, note, True)
        self.history.apply(note)

    def note(self, note: Note) -> None:
        """A note that is synced only with the next record."""
        try:
            self.run.journal.append(note, sync=False)
        except StoreError as error:
            self._incomplete(error)
        self.reporter.report(self.history.apply(note))

    def warn(self, text: str) -> None:
        self.note(Warned(text))

    def note_total(self) -> None:
        reason = self.total_reached() if self.total_reached and not self.history.total_reached else None
        if reason:
            self.note(TotalReached(reason))

    def halt(self, obstacle: Obstacle, reason: str) -> Halt:
        """For a run that fails with no CLI to blame."""
        return Halt(Finish(reason, own_failure(obstacle, harness_of(self.job))))

    def claim_session(self, harness: str, session: str) -> bool:
        """One run uses a session at a time. False if another has it."""
        return self.sessions.take(f"session {harness} {session}")

    def redact(self, text: str) -> str:
        return Redactor(environment(self.job)).learn(self.run.path).secrets(text)

    def command(self, argv: Sequence[str], time_limit: float) -> tree.Command:
        """For a command of the run's: in its directory, within its deadline, and under its lock."""
        return tree.Command(
            argv=argv,
            cwd=str(self.job.cwd),
            env=environment(self.job),
            grace=self.policy.grace,
            time_limit=min(time_limit, self.time_left),
            marker=self.run.marker(),
            locks=[self.run.lock, *self.sessions.fds],
        )

    async def execute(self, command: tree.Command, log: Path, stdin: bytes = b"") -> commands.Finished:
        """Runs a command of the user's. The output that comes back is redacted, and `log` has all of it as it was."""
        with writing(self.run.make_folder(log.parent)):
            finished = await commands.run(command, log, stdin, self.policy.max_output)
        return replace(finished, output=await trio.to_thread.run_sync(self.redact, finished.output))

    def _incomplete(self, error: StoreError) -> None:
        self.history.apply(Warned(f"The journal is incomplete: {error}."))
