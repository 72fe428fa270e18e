"""A whole landing: what passes goes in, one job that does not is sent back to its agent, and the rest is tried again.

Jobs are sent back one at a time, since each must be mended against a target that has the one before it.
"""

import os
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from hashlib import sha256
from pathlib import Path

import trio
from msgspec import Struct
from msgspec.structs import replace

from agentsup_harnesses.errors import Error
from agentsup_harnesses.events import Usage
from agentsup_harnesses.parsing.cuts import some_of

from ..batch.state import tell_batch
from ..engine import confinement, follow_ups
from ..engine.admission import admit
from ..engine.delivery import Latest, cancel_on
from ..engine.loop import supervise
from ..engine.work.worktree import in_thread
from ..events import Earlier
from ..history.usage import cost_of
from ..options import Job, NamedTarget, Settings
from ..prompts import landing as prompts
from ..prompts.handoff import Quoter
from ..result import Result
from ..store import landed
from ..store.home import folder, writing
from ..store.redact import Redactor
from ..store.runs import KEEPER_PATIENCE, OwnedRun, RunBusy
from ..workspace import merges, repository
from ..workspace.merges import BranchMoved, InTheWay, Merger
from . import jobs
from .jobs import JobToLand, LandingOutcome, outcome
from .plan import Candidate, LandingPlan, PlacedCheck, Rejection
from .survey import Survey
from .target import TargetBranch, branch_to_land_on
from .trials import Trials

_MAX_MOVES = 10  # Of the target, by someone else, while the checks run.


def branches_for(jobs: Iterable[Job], onto: str | None, chosen: Mapping[Path, str] = {}) -> dict[Path, str]:
    """The target in each repository. It blocks. A batch asks before it begins, since the user may switch meanwhile."""
    roots = dict.fromkeys(filter(None, map(_root_of, jobs)))
    return {root: chosen.get(root) or branch_to_land_on(root, onto) for root in roots}


def _root_of(job: Job) -> Path | None:
    found = repository.around(Path(os.path.realpath(str(job.cwd))))
    return found.root if found else None


class Landing(Struct, kw_only=True):
    home: Path
    tell: Callable[[str], Awaitable[None]]
    onto: Mapping[Path, str]  # As `branches_for` has chosen them.
    verify: Sequence[str] = ()
    given: Settings = {}  # Options that come over each job's own.
    targets: Mapping[str, NamedTarget] = {}  # Of the config file.
    repairs: bool = True
    budget: float | None = None  # What is left of a batch's total.

    async def land(self, asked: Sequence[JobToLand], stop: trio.Event) -> list[LandingOutcome]:
        """After a `stop`, what had not landed is skipped."""
        outcomes = {
            each.name: outcome(each, "skipped", jobs.why_it_has_no_work(each) or "interrupted") for each in asked
        }
        by_repository: dict[Path, list[JobToLand]] = {}
        for each in asked:
            root = _root_of(each.job)
            if root and root in self.onto:
                by_repository.setdefault(root, []).append(each.with_options(self.given, self.targets))
            elif not jobs.why_it_has_no_work(each):
                outcomes[each.name] = outcome(each, "skipped", "its repository is gone")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(cancel_on, stop, nursery.cancel_scope)
            for root, its_jobs in by_repository.items():
                await self._land_in(root, its_jobs, outcomes)
            nursery.cancel_scope.cancel()
        return list(outcomes.values())

    async def _land_in(self, root: Path, asked: Sequence[JobToLand], outcomes: dict[str, LandingOutcome]) -> None:
        for each in asked:
            if each.result and each.result.changes and each.result.changes.commit:
                job = replace(each.job, verify=(*each.job.verify, *self.verify))
                await in_thread(partial(confinement.require_a_sandbox, job, is_wrapped=True))
        with ExitStack() as held:
            merger = await in_thread(lambda: held.enter_context(merges.in_repository(root, lambda: None)))
            own = await in_thread(lambda: held.enter_context(self._own_folder(merger)))
            target = TargetBranch(merger, self.onto[root], own.path)
            trials = Trials(own, merger, self.tell)
            try:
                await in_thread(target.take_back_an_unfinished_move)
                await _InRepository(self, asked, root, target, trials, outcomes).see_through()
            finally:
                await trials.clear_away()

    def _own_folder(self, merger: Merger) -> OwnedRun:
        """One for each repository. It has a run's lock and marker, so that a check outlives it no more than a run."""
        common_dir = merger.repository.common_dir
        with writing(self.home):
            path = folder(folder(self.home, "landings"), sha256(bytes(common_dir)).hexdigest()[:12])
        try:
            own = OwnedRun(path, patience=KEEPER_PATIENCE)
        except RunBusy:
            raise RunBusy(f"another landing is under way in {common_dir}", "let it finish") from None
        own.end_leftovers()
        for log in path.glob("check-*.txt"):
            log.unlink()
        return own


class _InRepository:
    def __init__(
        self,
        landing: Landing,
        asked: Sequence[JobToLand],
        root: Path,
        target: TargetBranch,
        trials: Trials,
        outcomes: dict[str, LandingOutcome],
    ) -> None:
        self._landing = landing
        self._jobs = {each.name: each for each in asked}
        self._root = root
        self._target = target
        self._trials = trials
        self._outcomes = outcomes
        self._may_repair = landing.repairs
        self._given_up: dict[str, LandingOutcome] = {}
        self._passed_our_own: set[str] = set()

    async def see_through(self) -> None:
        for each in list(self._jobs.values()):
            await self._take_up_its_repair(each)
        while True:
            plan = await self._land_what_passes()
            repairable = [
                (candidate, rejection)
                for candidate, rejection in plan.rejected.items()
                if self._may_go_back(self._jobs[candidate.name], rejection)
            ]
            if not repairable:
                return
            await self._send_back(*repairable[0])

    async def _land_what_passes(self) -> LandingPlan:
        for _ in range(_MAX_MOVES):
            survey = await self._survey()
            landed_jobs = [self._jobs[name].job for name in survey.landed_work]
            standing = [check for job in landed_jobs for check in jobs.checks_of(job, self._root)]
            plan = LandingPlan(self._trials, survey.tip, list(dict.fromkeys(standing)), self._own_checks(survey))
            await plan.decide(survey.candidates)
            try:
                with trio.CancelScope(shield=True):
                    if plan.accepted:
                        await in_thread(partial(self._target.move, survey.tip, plan.tip))
                        self._passed_our_own |= {each.name for each in plan.accepted if self._landing.verify}
                        await self._survey()
                        await self._landing.tell(f"{self._target.name} is now at {plan.tip[:12]}")
            except BranchMoved:
                await self._landing.tell(f"{self._target.name} has moved, so the jobs are merged anew")
                continue
            except InTheWay as error:
                for each in plan.accepted:
                    self._outcomes[each.name] = outcome(self._jobs[each.name], "skipped", error.with_hint())
                self._may_repair = False
            for each, rejection in plan.rejected.items():
                told = self._given_up.get(each.name) or _outcome_of(self._jobs[each.name], rejection)
                await in_thread(partial(self._record, told))
            return plan
        raise BranchMoved(f"{self._target.name} keeps moving while the checks run", "land again when it is at rest")

    def _own_checks(self, survey: Survey) -> list[PlacedCheck]:
        """They get the first job's setup and sandbox, and run where the user stands, if the target has that."""
        here = os.path.relpath(os.path.realpath(os.curdir), self._root)
        directory = here if here == "." or survey.has(here) else None
        return [
            PlacedCheck(command, first.place, None if directory == first.place.directory else directory)
            for first in survey.candidates[:1]
            for command in self._landing.verify
        ]

    async def _survey(self) -> Survey:
        def survey() -> Survey:
            asked_for = {name: each.as_last_verified() for name, each in self._jobs.items()}
            found = Survey(list(asked_for.values()), self._target, self._root, self._landing.home)
            for name, known in found.outcomes.items():
                asked = asked_for[name]
                if known.status != "landed":
                    self._outcomes[name] = self._given_up.get(name, known)
                    continue
                assert asked.result and asked.result.changes and asked.result.changes.branch
                noted = landed.of_run(asked.run) if asked.run else None
                was_verified = noted is not None and noted.commit == known.commit and not noted.reason
                verified = bool(asked.job.verify) or name in self._passed_our_own or was_verified
                self._record(replace(known, verified=verified, reason=None if verified else "not verified"))
                if name in found.landed_work:
                    self._target.drop(asked.result.changes.branch, found.landed_work[name])
            return found

        found = await in_thread(survey)
        carried = [each.with_options(self._landing.given, {}) for each in found.carried]
        for each in reversed([*self._jobs.values(), *carried]):
            self._trials.options[jobs.place_of(each.job, self._root)] = (each.job, each.policy)
        return found

    def _record(self, known: LandingOutcome) -> None:
        self._outcomes[str(known.id)] = known
        run = self._jobs[str(known.id)].run
        if run:
            landed.note(run, landed.Landed(landed.VERSION, self._target.name, known.status, known.commit, known.reason))

    def _may_go_back(self, asked: JobToLand, rejection: Rejection) -> bool:
        is_its_to_mend = rejection.kind in ("conflict", "check", "bent") and not (
            rejection.failed and rejection.failed.could_not_run
        )
        if not self._may_repair or not is_its_to_mend or asked.name in self._given_up:
            return False
        has_succeeded = asked.result is not None and asked.result.status == "succeeded"  # Or else a repair has failed.
        return (
            has_succeeded
            and bool(asked.run and asked.run.begun())
            and jobs.rounds_of(asked) < asked.policy.verify_rounds
        )

    async def _send_back(self, candidate: Candidate, rejection: Rejection) -> None:
        asked = self._jobs[candidate.name]
        run = asked.run
        assert run
        told = _outcome_of(asked, rejection)
        await self._landing.tell(f"{asked.id}: {told.reason}, so it goes back to its agent")
        failed = rejection.failed
        quote = Quoter(Redactor().secrets)
        if failed and rejection.kind == "bent":
            message = prompts.after_bending(self._target.name, failed.check.command, rejection.names, quote)
        elif failed:
            message = prompts.after_a_failure(self._target.name, failed.check.command, failed.output, quote)
        else:
            message = prompts.after_a_conflict(self._target.name, rejection.names, quote)
        can_run_it = failed and failed.check.place == candidate.place and not failed.check.directory
        verify = list(dict.fromkeys([*asked.job.verify, *([failed.check.command] if failed and can_run_it else [])]))
        try:
            follow_up = await in_thread(
                lambda: follow_ups.of(
                    run, message, self._landing.given | {"verify": verify, "targets": self._landing.targets}
                )
            )
            job = await in_thread(lambda: admit(follow_up.job, follow_up.policy))
            tip = await in_thread(self._target.tip)
            follows = replace(follow_up.earlier, merges=tip, landing_rounds=jobs.rounds_of(asked) + 1)
            with await in_thread(lambda: OwnedRun.create(self._landing.home)) as later:
                result = await self._repair(replace(asked, job=job), later, follows)
        except Error as error:
            self._given_up[asked.name] = replace(told, reason=f"{told.reason}; it cannot go back: {error.with_hint()}")
            return
        if result.status != "succeeded":
            why = "its agent needs you" if result.needs_you else f"its agent could not mend that: {result.reason}"
            self._given_up[asked.name] = replace(told, run_id=result.run_id, reason=f"{told.reason}; {why}")

    async def _take_up_its_repair(self, asked: JobToLand) -> None:
        """Resumes a repair that an interrupted landing has left unfinished."""
        run = asked.run
        is_unfinished = run and run.begun() and run.status() in ("abandoned", "cancelled")
        if run and is_unfinished and self._may_repair and jobs.rounds_of(asked):
            start = run.start()
            asked = replace(asked, job=start.job).with_options(self._landing.given, self._landing.targets)
            try:
                job = await in_thread(lambda: admit(asked.job, asked.policy))
            except Error as error:
                self._given_up[asked.name] = outcome(asked, "skipped", f"its repair cannot go on: {error.with_hint()}")
                return
            await self._landing.tell(f"{asked.id}: its agent goes on")
            with await in_thread(lambda: OwnedRun(run.path, patience=start.policy.grace + KEEPER_PATIENCE)) as owned:
                await self._repair(replace(asked, job=job), owned, None)

    async def _repair(self, asked: JobToLand, run: OwnedRun, follows: Earlier | None) -> Result:
        landing = self._landing
        latest = Latest()
        before = follows or run.start().follows
        assert before

        def spent() -> float:
            return max(cost_of(latest.progress.ledger.usage or Usage()).usd - cost_of(before.usage).usd, 0)

        def total_reached() -> str | None:
            return "the --total-cost is spent" if landing.budget is not None and spent() >= landing.budget else None

        try:
            result = await supervise(
                run,
                asked.job,
                asked.policy,
                follows=follows,
                on_progress=latest,
                neighbours=asked.run.start().neighbours if asked.run else (),
                total_reached=None if landing.budget is None else total_reached,
            )
        finally:
            with trio.CancelScope(shield=True):
                await in_thread(lambda: tell_batch(run))
        if landing.budget is not None:
            landing.budget -= spent()
        self._jobs[asked.name] = replace(asked, run=run, result=result)
        return result


def _outcome_of(asked: JobToLand, rejection: Rejection) -> LandingOutcome:
    if not rejection.failed:
        if rejection.kind == "waits":
            return outcome(asked, "skipped", f"it builds on {some_of(rejection.names)}, which has not landed")
        return outcome(asked, "conflict", f"it conflicts in {some_of(rejection.names)}")
    if rejection.kind == "bent":
        without = f"without its changes to {some_of(rejection.names)}, {rejection.failed.how}"
        return outcome(asked, "verify_failed", f"{without}; if the task needs them, name them to --unprotect")
    also = ", as it does without this job" if rejection.kind == "red" else ""
    return outcome(asked, "verify_failed", f"once it is merged, {rejection.failed.how}{also}")
