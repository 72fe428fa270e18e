"""The loop: decide, attempt, repeat. Every command and the Python API run through here."""

import os
import random
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta

import trio
from msgspec.structs import replace

import agentsup_harnesses as harnesses
from agentsup_harnesses.events import Event, SessionOpened
from agentsup_harnesses.failures import F, Failure, failure
from agentsup_harnesses.harness import Exit
from agentsup_harnesses.protocol import Verdict

from . import attempt, recording
from .events import AttemptEnded, AttemptStarted, Launch, Record, RolledBack, RollingBack, RunEnded, RunStarted, Waiting
from .history import History, conclude, events, first_launch
from .job import Job, Policy, Target, check_policy, checked, targets
from .process import spool, tree
from .recovery import handoff
from .recovery.ladder import Situation, Stop, cooldown_until, decide
from .recovery.ledger import Ledger
from .result import Result
from .store import cooldowns, prune
from .store.home import Claims, StoreError, writing
from .store.runs import VERSION, OwnedRun


def admit(job: Job, policy: Policy) -> Job:
    """Raises `UsageError` for whatever can be known to be wrong before anything starts."""
    job = checked(job)
    check_policy(policy)
    for target in targets(job):
        asked = attempt.request(job, policy, target, Launch(rung="initial", reason=""), opening=True)
        harnesses.get(target.harness).invoke(asked)
    return job


class Engine:
    """Takes a run that is new, or was cut short, to its end. The job must have been admitted.

    `report` gets every event from the run's very start, and must not block. `result` is set however
    `supervise` ends, once the run has started. `inherited` is what the job did on another machine, and
    `barred` holds the harnesses that the caller already knows to be unusable.
    """

    def __init__(
        self,
        run: OwnedRun,
        job: Job,
        policy: Policy,
        inherited: Ledger | None = None,
        barred: Mapping[str, Failure] = {},
    ) -> None:
        self.run, self.job, self.policy = run, job, policy
        self.history = History()
        self.result: Result | None = None
        self.words = ""  # The CLI's own on the latest failure, unredacted.
        self.report: Callable[[Sequence[Event]], None] = lambda batch: None
        self._inherited, self._barred = inherited, barred
        self._targets = targets(job)
        self._sessions = Claims(run.home)
        self._warnings: list[str] = []
        self._deadline = float("inf")

    async def supervise(self) -> Result:
        self._deadline = trio.current_time() + (self.policy.deadline or float("inf"))
        await self._catch_up()
        if (earlier := self.history.result) and earlier.status == "succeeded":
            self.result = earlier
            return earlier
        job, inherited = replace(self.job, env=None), None if self.history.tries else self._inherited
        at = datetime.now(UTC)
        self._record(
            RunStarted(version=VERSION, run_id=self.run.id, at=at, job=job, policy=self.policy, inherited=inherited)
        )
        stop: Stop | None = None
        try:
            with (
                closing(self._sessions),
                prune.meanwhile(self.run.home),
                trio.CancelScope() as stopped,
                spool.watching(stopped.cancel, (self.run.lock, self.run.lock_size)),
            ):
                await self._adopt()
                stop = await self._loop()
        except StoreError as error:
            if not self.history.tries:
                raise
            stop = Stop(str(error))
        except BaseException:
            self._end(None)
            raise
        return self._end(stop)

    async def _loop(self) -> Stop | None:
        while not self.history.succeeded:
            launch = self._decide()
            if isinstance(launch, Stop):
                return launch
            if launch.delay:
                self._record(Waiting(launch.delay, datetime.now(UTC) + timedelta(seconds=launch.delay), launch.reason))
            await trio.sleep(launch.delay)
            target = self._targets[launch.target]
            afresh = (self.history.tries or self._inherited) and not launch.resume
            undo = self.policy.rollback if afresh else None
            # Work is not undone for a CLI that is not there to do it again.
            if undo and attempt.locate(self.job, target) and (stop := await self._roll_back(undo)):
                return stop
            await self._attempt(launch)
        return None

    def _decide(self) -> Launch | Stop:
        history, now = self.history, datetime.now(UTC)
        keys = [(target.harness, target.model) for target in self._targets]
        with cooldowns.edit(self.run.home, now) as table:
            self._warnings += filter(None, [table.problem])
            held = [
                self._barred.get(key[0]) or (None if self.policy.ignore_cooldown else table.holds_back(key, now))
                for key in keys
            ]
            situation = Situation(
                policy=self.policy,
                targets=self._targets,
                now=now,
                tries=history.tries[history.spent :],
                first=first_launch(history, self.job),
                effects=history.ledger.effects,
                cooling={index: reason for index, reason in enumerate(held) if reason},
                time_left=self._deadline - trio.current_time(),
                jitter=random.SystemRandom().random(),
            )
            decision = decide(situation)
            if isinstance(decision, Launch) and not decision.delay:
                table.launching(keys[decision.target], now)
            if situation.tries and (until := cooldown_until(situation)) and until > now:
                last = situation.tries[-1]
                assert last.attempt.failure
                key = keys[last.launch.target]
                table[key] = cooldowns.Cooldown(*key, last.attempt.failure.class_, until, now)
        return decision

    async def _attempt(self, launch: Launch) -> None:
        job, history, target = self.job, self.history, self._targets[launch.target]
        # Native flags that pick a session apply until we know of one, or have found it unusable.
        opening = launch.target == 0 and not any(
            t.attempt.session_id or (t.attempt.failure and t.attempt.failure.class_ is F.STALE_SESSION)
            for t in history.tries
        )
        asked = attempt.request(job, self.policy, target, launch, opening, handoff.is_due(history.ledger, launch))
        call = await attempt.invocation(job, target, asked)
        command, number = attempt.locate(job, target), len(history.tries) + 1
        folder = self.run.attempt(number)
        case = recording.Case(
            harness=target.harness,
            argv=(*target.command, *call.args),
            access=job.access,
            timezone=attempt.local_zone(asked.env),
        )
        with writing(self.run.path):
            folder.mkdir(exist_ok=True)
            recording.write_case(folder, case)
            obstacle = self._obstacle(target, launch, command)
        off = [f"Switched off for attempt {number}: {', '.join(call.switched_off)}."] * bool(call.switched_off)
        started = AttemptStarted(
            number=number,
            rung=launch.rung,
            harness=target.harness,
            model=target.model,
            at=datetime.now(UTC),
            launch=launch,
            warnings=(*off, *call.warnings),
        )
        self._record(started, call.args)
        self.words = ""
        assert history.open
        if obstacle or not command:
            self._record(AttemptEnded(conclude(*history.open, Exit(), Verdict("not_started", obstacle))))
            return
        process = attempt.Process(
            argv=[*command, *call.args],
            cwd=asked.cwd,
            env={**asked.env, **call.env},
            prompt=call.stdin(handoff.prompt(job.prompt, history.ledger, launch, call.switched_off)),
            folder=folder,
            locks=[self.run.lock, *self._sessions.fds],
            litter=call.litter,
            kill_when_idle=call.kill_when_idle,
            policy=self.policy,
            deadline=self._deadline,
            protocol=history.open[1],
            report=self._observe,
        )
        try:
            with writing(self.run.path):
                await process.run()
        finally:
            if process.exit:
                if process.truncated:
                    self._warnings.append(f"The output of attempt {number} was truncated; part may be lost.")
                self._judge(case, process.exit, process.worked_for)

    def _obstacle(self, target: Target, launch: Launch, command: Sequence[str] | None) -> Failure | None:
        if not command:
            return failure(F.MISSING_TOOL, f"{target.harness}/launch/not-found")
        if launch.resume and not self._sessions.take(f"session {target.harness} {launch.resume}"):
            return failure(F.SESSION_BUSY, f"{target.harness}/launch/session-held")
        return None

    def _observe(self, batch: Sequence[Event]) -> None:
        assert self.history.open
        self.history.observe(batch)
        if SessionOpened in map(type, batch):
            started, protocol = self.history.open
            with suppress(OSError):
                self._sessions.take(f"session {started.harness} {protocol.session_id}")
        self.report(batch)

    def _judge(self, case: recording.Case, exit: Exit, worked_for: float = 0) -> None:
        assert self.history.open
        started, protocol = self.history.open
        folder = self.run.attempt(started.number)
        case = replace(case, exit_code=exit.exit_code, signal=exit.signal, stopped_by=exit.stopped_by)
        case = replace(case, ended_at=case.ended_at or datetime.now(UTC))
        if last := protocol.close():
            self._observe(last)
        stderr = recording.read_stderr(folder / recording.STDERR)
        verdict = protocol.verdict(case, stderr, self.job.access, self.policy.disable_rule)
        self.words = verdict.words
        with suppress(OSError):  # The keeper's note of the exit stays if this fails.
            recording.write_case(folder, case)
            (folder / recording.EXIT).unlink()
        self._record(AttemptEnded(conclude(started, protocol, case, verdict), worked_for))

    async def _catch_up(self) -> None:
        """Replays what earlier owners did."""
        with closing(events(self.run, self.history)) as batches:
            for batch in batches:
                if not batch:
                    return
                self.report(batch)
                await trio.lowlevel.checkpoint()

    async def _adopt(self) -> None:
        """Judges an attempt whose supervisor died. A turn that had finished needs no new process."""
        if not self.history.open:
            return
        folder = self.run.attempt(self.history.open[0].number)
        case = recording.read_case(folder)
        if case.exit_code is None and case.signal is None:  # The keeper died too, and the CLI may not have.
            await trio.to_thread.run_sync(tree.sweep, tree.marker(folder / recording.EXIT))
            case = replace(case, stopped_by="cancel")
        self._judge(case, case)

    async def _roll_back(self, command: str) -> Stop | None:
        self._record(RollingBack())
        timeout = min(self.policy.tool_timeout, self._deadline - trio.current_time())
        argv, env = ["/bin/sh", "-c", command], attempt.environment(self.job)
        exit, out, err = await tree.capture(
            argv, cwd=str(self.job.cwd), env=env, timeout=timeout, locks=[self.run.lock]
        )
        if exit.exit_code == 0:
            self._record(RolledBack())
            return None
        with suppress(OSError):
            (self.run.path / "rollback.txt").write_text(out + err, "utf-8")
        self._warnings.append(f"The rollback {tree.describe(exit)}; its output is in {self.run.path / 'rollback.txt'}.")
        return Stop("the rollback failed")

    def _end(self, stop: Stop | None) -> Result:
        self.result = result = self.history.sum_up(self.run.id, self.job, stop, self._warnings)
        if result.status == "succeeded" and os.path.exists(self.run.home / cooldowns.FILE):
            with suppress(StoreError), cooldowns.edit(self.run.home, datetime.now(UTC)) as table:
                table.pop((result.harness, result.attempts[-1].model), None)
        self._record(RunEnded(result))
        return result

    def _record(self, record: Record, args: Sequence[str] = ()) -> None:
        """A step that cannot be journalled is not taken; but an outcome is never lost to a full disk."""
        try:
            self.run.append(record)
        except StoreError as error:
            if not isinstance(record, AttemptEnded | RunEnded):
                raise
            self._warnings.append(f"The journal is incomplete: {error}.")
        self.history.apply(record, args)
        self.report([record])
