"""The jobs that a landing is asked for, as their runs and their batch have left them. All of this blocks."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import asdict, replace

from agentsup_harnesses.parsing.cuts import start_of

from ..batch.jobs import BatchEntry, JobId
from ..batch.state import BatchState, past_of
from ..engine.admission import checked
from ..events import Exchange
from ..job import is_confined, with_targets
from ..options import Job, NamedTarget, Policy, Settings, build, changed
from ..prompts.commits import commit_message
from ..result import Result
from ..store import names, runs
from ..store.home import StoreError
from ..store.landed import LandingStatus
from ..store.redact import Redactor
from ..store.runs import Run
from .plan import Place, PlacedCheck


class JobToLand(Struct, frozen=True, kw_only=True):
    """A job, as its latest run has left it."""

    id: JobId
    run: Run | None  # It may have been pruned.
    result: Result | None
    job: Job
    policy: Policy
    after: tuple[str, ...] = ()
    is_unreadable: bool = False

    @property
    def name(self) -> str:
        return str(self.id)

    def as_last_verified(self) -> "JobToLand":
        """Before the repairs that a landing asked for, if those have failed. The target may have changed since."""
        run = self.run
        while run and run.begun() and run.status() == "failed" and (follows := run.start().follows):
            if not follows.landing_rounds:
                break
            run = runs.by_id(run.home, follows.run_id)
        result = run.result() if run else None
        return replace(self, result=result) if result and result.status == "succeeded" else self

    @property
    def changed_nothing(self) -> bool:
        changes = self.result.changes if self.result else None
        if not self.result or self.result.status != "succeeded" or (changes and changes.commit):
            return False
        return self.job.worktree or self.job.access == "read" or (changes is not None and not changes.files)

    def with_options(self, given: Settings, named: Mapping[str, NamedTarget]) -> "JobToLand":
        job, policy = build(changed(asdict(self.job) | asdict(self.policy), given))
        job = with_targets(job, named)
        return replace(self, job=checked(job) if self.result and given.get("writable") else job, policy=policy)


class LandingOutcome(Struct, frozen=True):
    """`commit` is the one by which the target got the work."""

    id: JobId
    run_id: str | None
    status: LandingStatus
    commit: str | None = None
    reason: str | None = None
    verified: bool = False
    changed_nothing: bool = False  # It has succeeded, and is skipped only because there is nothing to land.


_QUOTED = 300


def of_run(run: Run) -> JobToLand:
    run = run.latest()
    start = run.start()
    job_id = names.job_id(run)
    return JobToLand(
        id=run.id if job_id is None else job_id, run=run, result=run.result(), job=start.job, policy=start.policy
    )


def of_entry(entry: BatchEntry, states: Sequence[BatchState]) -> JobToLand:
    asked = JobToLand(id=entry.id, run=None, result=None, job=entry.job, policy=entry.policy, after=entry.after)
    for state in states:
        try:
            record = state.load(state.as_keyed(entry).key)
            past = past_of(entry, record, state.home) if record else None
        except StoreError:
            return replace(asked, is_unreadable=True)
        if record and past:
            options = past.options or entry
            job = replace(options.job, prompt=entry.job.prompt)
            run = runs.by_id(state.home, record.run_id) if record.run_id else None
            return replace(asked, run=run, result=past.result, job=job, policy=options.policy)
    return asked


def outcome(asked: JobToLand, status: LandingStatus, reason: str | None, commit: str | None = None) -> LandingOutcome:
    run_id = asked.run.id if asked.run else None
    return LandingOutcome(asked.id, run_id, status, commit, reason, changed_nothing=asked.changed_nothing)


def why_it_has_no_work(asked: JobToLand) -> str | None:
    result = asked.result
    if asked.is_unreadable:
        return "its record cannot be read"
    if not result:
        return "it has not ended" if asked.run else "it has not run"
    if result.status != "succeeded":
        return "it needs you" if result.needs_you else f"it has not succeeded: its run has {result.status}"
    if result.changes and result.changes.commit:
        return None
    return "it changed no files" if asked.changed_nothing else "it had no worktree, so its work is on no branch"


def rounds_of(asked: JobToLand) -> int:
    """How often in a row a landing has sent it back."""
    follows = asked.run.start().follows if asked.run else None
    return follows.landing_rounds if follows else 0


def place_of(job: Job, root: Path) -> Place:
    directory = os.path.relpath(os.path.realpath(str(job.cwd)), root)
    return Place(directory, job.setup, is_confined(job), tuple(job.writable), tuple(job.pass_env))


def checks_of(job: Job, root: Path) -> tuple[PlacedCheck, ...]:
    return tuple(PlacedCheck(command, place_of(job, root)) for command in job.verify)


def message_of(asked: JobToLand) -> str:
    """The task that began the job, and what its agent said and was then told."""
    assert asked.result
    redactor = Redactor()
    task = asked.job.prompt
    answers = [asked.result.text]
    if asked.run and asked.run.begun():
        redactor.learn(asked.run.path)
        if follows := asked.run.start().follows:
            task = follows.conversation[0].prompt
            later = [*follows.conversation[1:], Exchange(asked.run.start().job.prompt, asked.result.text)]
            answers = [follows.conversation[0].answer]
            for each in later:
                first_line = redactor.secrets(each.prompt).strip().partition("\n")[0]
                answers += [f"> {start_of(first_line, _QUOTED)}", each.answer]
    lead = "" if asked.run and asked.id == asked.run.id else f"{asked.id}: "
    account = "\n\n".join(filter(None, answers))
    return commit_message(task, account, asked.result.run_id, redactor.secrets, lead)
