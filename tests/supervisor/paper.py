"""A run on paper: each step that `next_step` asks for is answered with the records that it would leave."""

import json
from datetime import UTC, datetime, timedelta

from msgspec import Struct

import agentsup_harnesses as harnesses
from agentsup import (
    Attempt,
    AttemptEnded,
    AttemptStarted,
    CheckEnded,
    CheckResult,
    FailureClass,
    Job,
    Policy,
    RolledBack,
    RollingBack,
    RunEnded,
    RunStarted,
)
from agentsup.decide import conclusions
from agentsup.decide.next_step import next_step
from agentsup.decide.table import failure_from
from agentsup.engine.machine import request
from agentsup.events import Launch
from agentsup.history.records import Check, Checked, Conditions, Decided, Finish, RollBack, SessionState, Wait
from agentsup.history.run import History
from agentsup_harnesses.verdict.failures import Finding

EPOCH = datetime(2026, 1, 1, tzinfo=UTC)


class End(Struct):
    """How an attempt ends. With no class, as if it was cancelled."""

    cls: str | None
    session: bool = True
    worked: bool = True
    lasts: float = 1
    resets_in: float | None = None
    remedy: str | None = None
    stopped_by: str | None = None
    exit_code: int | None = None
    check_exits: int = 0  # What the check then says of the work, if the turn has finished.
    lives: bool = False  # In a two-way session: the process can serve another attempt.


SUCCESS = End("ok")


class PaperRun:
    """With `turns`, it is a two-way session whose client sends so many prompts."""

    def __init__(
        self, targets=("codex",), access=None, cooling=(), missing=(), jitter=1, lag=0, verify=(), turns=0, **policy
    ):
        self.job = Job(targets[0], "The task.", access=access, fallback=targets[1:], verify=verify, env={})
        self.policy = Policy(**policy)
        self.history = History()
        self.now = EPOCH
        self.on_launch = lambda launch: None
        self._conditions = {"cooling": cooling, "missing": missing, "jitter": jitter}
        self._lag = lag
        self._turns = turns
        self._latest = End(None)
        self.resume()

    def resume(self):
        two_way = bool(self._turns)
        self.history.apply(
            RunStarted(version=0, run_id="", at=self.now, job=self.job, policy=self.policy, two_way=two_way)
        )

    def play(self, *ends, until_cancel=False):
        """The attempts end like this, and the one after them succeeds. Returns the steps."""
        ends = [End(end) if isinstance(end, str) else end for end in ends]
        steps = []
        while not steps or not isinstance(steps[-1], Finish):
            if until_cancel and not ends:
                break
            steps.append(self._decide())
            self._take(steps[-1], ends)
        finish = None if until_cancel else steps[-1]
        self.history.apply(RunEnded(conclusions.of_run(self.history, finish)))
        return steps

    def invocation(self, launch):
        return harnesses.get(launch.target.harness).invoke(request(self.job, self.policy, launch, opening=False))

    def _decide(self):
        elapsed = (self.now - self.history.start.at).total_seconds()
        time_left = self.policy.deadline - elapsed if self.policy.deadline else None
        conditions = Conditions(now=self.now, time_left=time_left, session=self._session(), **self._conditions)
        step = next_step(self.history, self.policy, conditions)
        self.history.apply(Decided(conditions, step))
        return step

    def _session(self):
        if not self._turns:
            return None
        return SessionState(lives=self._latest.lives, may_retry=True, is_done=len(self.history.turns) == self._turns)

    def _take(self, step, ends):
        if isinstance(step, Launch):
            self._latest = ends.pop(0) if ends else SUCCESS
            self._attempt(step, self._latest)
        elif isinstance(step, Wait):
            self.now += timedelta(seconds=step.then.delay + self._lag)
        elif isinstance(step, Check):
            self._check(self._latest.check_exits)
        elif isinstance(step, RollBack):
            self.history.apply(RollingBack())
            if self.policy.rollback != "false":
                self.history.apply(RolledBack())

    def _check(self, code):
        number = len(self.history.attempts)
        check = CheckResult(attempt=number, kind="command", command="check", passed=not code, exit_code=code)
        self.history.apply(CheckEnded(check))
        self.history.apply(Checked())

    def _attempt(self, launch, end):
        number = len(self.history.attempts) + 1
        harness = launch.target.harness
        self.on_launch(launch)
        # Whatever the target, the work is told in Codex's words.
        self.history.apply(
            AttemptStarted(number=number, rung=launch.rung, harness="codex", model=None, at=self.now, launch=launch)
        )
        if end.worked:
            item = {"id": "1", "type": "command_execution", "command": f"deploy {number}", "status": "completed"}
            self.history.read(json.dumps({"type": "item.completed", "item": item | {"exit_code": 0}}).encode() + b"\n")
        self.now += timedelta(seconds=end.lasts)
        resets_at = self.now + timedelta(seconds=end.resets_in) if end.resets_in else None
        failed = end.cls not in (None, "ok")
        state = "completed" if end.cls == "ok" else "running"
        attempt = Attempt(
            number=number,
            rung=launch.rung,
            harness=harness,
            session_id=(launch.resume or f"s{number}") if end.session else None,
            state=state if end.worked else "not_started",
            stopped_by=end.stopped_by,
            exit_code=end.exit_code,
            failure=failure_from(Finding(FailureClass(end.cls), "rule", resets_at=resets_at, remedy=end.remedy))
            if failed
            else None,
            started_at=self.now,
            ended_at=self.now,
        )
        self.history.apply(AttemptEnded(attempt, end.lasts, end.remedy if failed else None))
