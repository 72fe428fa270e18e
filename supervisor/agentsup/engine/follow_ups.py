"""A follow-up is a new run that goes on where an earlier one ended: in its session, with its options and its work.

It is told of the runs before it in its first record, so a new session can take the place of one that is lost. Then it
takes the files over. From that moment the earlier run is only history, and its job's id means the follow-up.
All of this blocks.
"""

from pathlib import Path

from msgspec import Struct
from msgspec.structs import asdict, replace

from agentsup_harnesses.errors import UsageError
from agentsup_harnesses.events import Usage
from agentsup_harnesses.parsing.cuts import ends_of

from ..decide import conclusions
from ..decide.situation import usable_session
from ..events import Earlier, Exchange
from ..history.files import Files
from ..history.run import History
from ..history.usage import prices_of
from ..job import Target, targets, with_targets
from ..options import OPTIONS, Job, Policy, Settings, build, changed, layered
from ..store import names
from ..store.follow import history_of
from ..store.runs import Run, RunBusy

_MAX_EXCHANGES = 20
_MAX_TASK = 32_000
_MAX_MESSAGE = 4_000
_LEAST_PART = 8  # Of a run's id. A CLI may take a shorter word for the name of a session.


class FollowUp(Struct, frozen=True):
    job: Job
    policy: Policy
    earlier: Earlier


def run_behind(home: Path, harness: str, name: str) -> Run | None:
    """The latest run of what `--resume` names: a session, a job or a run."""
    if names.matching(home, name, _LEAST_PART):
        return names.find(home, name).latest()
    owner = names.owner_of(home, harness, name)
    return owner.latest() if owner and not owner.start().two_way else None


def of(run: Run, message: str, given: Settings, defaults: Settings | None = None) -> FollowUp:
    """`given` comes over the run's own options, and those over `defaults`. The job has yet to be admitted."""
    if run.status() == "running":
        raise RunBusy(f"run {run.id} is still running", f"`agentsup stop {run.id}` first, to steer it")
    refuse_if_followed(run)
    start = run.start()
    prices = layered({"prices": start.policy.prices}, defaults or {}, given)["prices"]
    history = history_of(run, prices_of(prices))
    target, session = _where_it_ended(history)
    if given.get("harness", target.harness) not in (target.harness, target.called):
        raise UsageError(f"run {run.id} ended in a session of {target.called}", f'`agentsup resume {run.id} "MESSAGE"`')
    # A switch at its default may have been set against the config file, as by --sandbox, so every switch is kept.
    switches = {name: value for name, value in asdict(start.job).items() if isinstance(value, bool)}
    kept = layered(defaults or {}, switches | chosen_in(_on(target, start.job), start.policy))
    own = {
        "harness": target.called,
        "prompt": message,
        "resume": session,
        "prices": prices,
        "targets": start.job.targets,
    }
    job, policy = build(changed(asdict(Job("", "")) | kept, given) | own)
    job = with_targets(job, layered(defaults or {}, given).get("targets", {}))
    refuse_without_a_check(run, job)
    return FollowUp(job, policy, _as_earlier(run, history))


def conversation_on_record(home: Path, job: Job) -> Earlier | None:
    """For a command of the user's own, which takes nothing else over."""
    owner = names.owner_of(home, job.harness, job.resume) if job.resume else None
    return _as_earlier(owner, history_of(owner)) if owner and not owner.start().two_way else None


def refuse_if_followed(run: Run) -> None:
    """A run that has succeeded still has its work, on its branch."""
    if run.follow_up() and run.status() != "succeeded":
        raise UsageError(f"the follow-up that took over from run {run.id} has been pruned", "start a new run")


def refuse_without_a_check(run: Run, job: Job) -> None:
    """A verified branch moves only to another verified commit."""
    if job.verify or not run.start().job.verify:
        return
    files = Files(run.records())
    if files.worktree and (files.worktree.follows or files.saved):
        problem = f"the branch of run {run.id} is verified, and moves only to work that has passed a check"
        raise UsageError(problem, "keep its check, or give another with --verify")


def chosen_in(job: Job, policy: Policy) -> Settings:
    """The options that are not at their defaults."""
    settings = asdict(job) | asdict(policy)
    defaults = {name: OPTIONS[name].default if name in OPTIONS else None for name in settings}
    return {name: value for name, value in settings.items() if (() if value == [] else value) != defaults[name]}


def _as_earlier(run: Run, history: History) -> Earlier:
    start = history.start
    before = start.follows
    said = Exchange(
        ends_of(start.job.prompt, _MAX_MESSAGE if before else _MAX_TASK), ends_of(history.text, _MAX_MESSAGE)
    )
    first, *later = (*before.conversation, said) if before else (said,)
    last = history.attempts[-1].attempt if history.attempts and not history.running else None
    return Earlier(
        run_id=run.id,
        conversation=(first, *later[-_MAX_EXCHANGES:]),
        is_whole=not history.needs_its_session,
        ledger=replace(history.ledger, usage=conclusions.total_usage(history)),
        was_cut_short=not last or last.state != "completed",
        usage_before=before.usage if before else Usage(),
    )


def _where_it_ended(history: History) -> tuple[Target, str | None]:
    if history.running and history.running.started.rung != "trial":
        launch = history.running.started.launch
        return launch.target, history.running.protocol.session_id or launch.resume
    began = [each for each in history.attempts_at_the_task if each.attempt.state != "not_started"]
    last = next((each for each in reversed(began) if each.worked), began[-1] if began else None)
    return (last.launch.target, usable_session(last)) if last else (history.targets[0], history.start.job.resume)


def _on(target: Target, job: Job) -> Job:
    """With the fallback that did the work in the first place, and the job's own target among the fallbacks."""
    if target == targets(job)[0]:
        return job
    others = [str(each) for each in targets(job) if each != target]
    if target.called != job.harness:
        job = replace(job, executable=None, args=())
    return replace(job, harness=target.called, model=target.model, fallback=others)
