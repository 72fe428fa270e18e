"""`land`, and the screen on which it and `batch` end."""

import os
import shlex
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path

import trio
from msgspec.structs import replace

from agentsup_harnesses.errors import UsageError

from ...batch import jobs
from ...batch.jobs import BatchEntry
from ...batch.outcomes import JobStatus, status_after
from ...batch.state import states_of
from ...batch.statuses import statuses_of
from ...history.usage import Cost
from ...land import jobs as asked_jobs
from ...land.jobs import JobToLand, LandingOutcome
from ...land.landing import Landing, branches_for
from ...land.target import has_landed, how_to_get_back, is_discarded
from ...options import OPTIONS, PriceTable, check_bounds
from ...store import home, landed
from ...store.follow import usage_of
from .. import flags
from ..driver import interruptible, write_off_loop
from ..flags import find_run
from ..views import overview, terminal
from ..views.terminal import StyledLine, plain

_GIVEN_ANEW = ("verify_timeout", "sandbox", "writable", "pass_env", "unprotect")


def land_flags(parser: ArgumentParser) -> None:
    parser.usage = "agentsup land RUN... | --batch JOBS.jsonl [options]"
    parser.add_argument("runs", metavar="RUN", nargs="*", help="a run's id, a unique part of it, a job's id, or `last`")
    parser.add_argument("--batch", type=Path, metavar="JOBS.jsonl", help="land all the jobs of this file")
    add_landing(parser)
    check = "one more shell command that the merged work must pass; repeatable"
    parser.add_argument("--verify", action="append", default=[], dest="commands", metavar="CMD", help=check)
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each job")
    flags.add_options(parser, lambda name, option: name in _GIVEN_ANEW)
    flags.add_config_for_tables(parser)


def add_landing(parser: ArgumentParser) -> None:
    parser.add_argument("--onto", metavar="BRANCH", help="the branch to land on (default: the current one)")
    parser.add_argument("--no-repair", action="store_true", help="only report a conflict or a failure in combination")


def land_command(args: Namespace) -> int:
    """Merge the work of jobs that have succeeded into your branch, once it has passed their checks together.

    A conflict, or a check that fails only in combination, goes back to that job's agent. The others land regardless.
    Nothing is pushed, and no uncommitted file is overwritten. After any interruption, run it again.

    examples:
      agentsup land last
      agentsup land --batch jobs.jsonl
      agentsup land lint docs --onto main --verify "make test" --no-repair
    """
    if bool(args.runs) == bool(args.batch):
        raise UsageError("land takes either runs or --batch", "as in `agentsup land last`")
    given = flags.given(args)
    check_bounds(given | {"verify": args.commands}, OPTIONS)
    config = flags.read_config(args.config)
    prices = config.get("prices", {})
    entries = jobs.read(args.batch, {"harness": "", "prices": prices}, {}, lambda entry: entry) if args.batch else []
    asked = of_batch(args.batch, entries) if args.batch else _of_runs(args.runs)
    landing = Landing(
        home=home.default(),
        tell=_tell,
        onto=branches_for((each.job for each in asked), args.onto),
        verify=args.commands,
        given=given,
        targets=config.get("targets", {}),
        repairs=not args.no_repair,
    )
    outcomes, signal = drive(landing, asked)
    if args.json:
        terminal.out_json(*outcomes)
    if args.batch:
        state = states_of(home.default(), args.batch)[0]
        statuses = with_landings(statuses_of(state, entries), of_batch(args.batch, entries), outcomes)
    else:
        latest = [replace(asked_jobs.of_run(each.run), id=each.id) for each in asked if each.run]
        statuses = with_landings([_status_of(each, prices) for each in latest], latest, outcomes)
    plain([*overview.groups(statuses), *ending(statuses, args.batch, _as_typed(args))])
    return exit_code(outcomes, signal)


def _as_typed(args: Namespace) -> list[str]:
    """For a hint. With fewer jobs or flags, it would run fewer checks, and land what this landing has refused."""
    return [word for word in args.words if word not in ("--json", "--no-repair")]


def _of_runs(names: Sequence[str]) -> list[JobToLand]:
    """Jobs of two batches may share an id."""
    runs = {run.id: run for run in (find_run(name).latest() for name in names)}
    asked = [asked_jobs.of_run(run) for run in runs.values()]
    are_distinct = len({each.name for each in asked}) == len(asked)
    return asked if are_distinct else [replace(each, id=run_id) for each, run_id in zip(asked, runs, strict=True)]


def of_batch(file: Path, entries: Sequence[BatchEntry]) -> list[JobToLand]:
    states = states_of(home.default(), file)
    return [asked_jobs.of_entry(entry, states) for entry in entries]


def _status_of(asked: JobToLand, prices: PriceTable) -> JobStatus:
    assert asked.run
    if not asked.result:
        return JobStatus(asked.id, asked.run.status(), asked.run.id)
    follows = asked.run.start().follows
    usage = usage_of(asked.run, prices)
    status = status_after(BatchEntry(asked.id, "", asked.job, asked.policy), asked.result)
    return replace(status, usage=follows.usage + usage if follows else usage)


async def _tell(text: str) -> None:
    await write_off_loop(plain, [("", terminal.one_line(text, 600))])


def after_a_batch(
    args: Namespace, entries: Sequence[BatchEntry], onto: Mapping[Path, str], budget: float | None
) -> tuple[list[LandingOutcome], int | None]:
    asked = of_batch(args.file, entries)
    tell = _be_quiet if args.quiet else _tell
    landing = Landing(
        home=home.default(),
        tell=tell,
        onto=branches_for((each.job for each in asked), args.onto, onto),
        targets=flags.read_config(args.config).get("targets", {}),
        repairs=not args.no_repair,
        budget=budget,
    )
    return drive(landing, asked)


async def _be_quiet(text: str) -> None:
    pass


def drive(landing: Landing, asked: Sequence[JobToLand]) -> tuple[list[LandingOutcome], int | None]:
    """With the signal that interrupted it."""

    async def work() -> tuple[list[LandingOutcome], int | None]:
        outcomes: list[LandingOutcome] = []
        async with interruptible(max(each.policy.grace for each in asked)) as interrupt:
            outcomes = await landing.land(asked, interrupt.stop)
        return outcomes, interrupt.signal

    return trio.run(work)


def exit_code(outcomes: Sequence[LandingOutcome], signal: int | None) -> int:
    if signal:
        return 128 + signal
    return 0 if all(each.status == "landed" or each.changed_nothing for each in outcomes) else 1


def with_landings(
    statuses: Sequence[JobStatus], asked: Sequence[JobToLand], outcomes: Sequence[LandingOutcome] = ()
) -> list[JobStatus]:
    """What this landing has made of each job; or else an earlier one, as far as git agrees."""
    known = {each.id: each for each in outcomes if not each.changed_nothing}
    return [_with_landing(status, each, known.get(each.id)) for status, each in zip(statuses, asked, strict=True)]


def _with_landing(status: JobStatus, asked: JobToLand, outcome: LandingOutcome | None) -> JobStatus:
    if outcome and (status.status == "succeeded" or outcome.status == "landed"):
        return _as_told(status, outcome.status, outcome.reason, outcome.verified)
    run = asked.run
    was_sent_back = status.status == "failed" and run and run.begun() and asked_jobs.rounds_of(asked)
    result = asked.as_last_verified().result if was_sent_back else asked.result
    changes = result.changes if result else None
    noted = landed.of_run(run) if run else None
    if run and changes and (status.landing or was_sent_back) and has_landed(run, changes, str(asked.job.cwd)):
        is_verified = bool(result and result.verified) or bool(noted and noted.commit and not noted.reason)
        return _as_told(status, "landed", None, is_verified)
    if was_sent_back:
        reason = f"a landing sent it back, and its agent could not mend it: {status.reason}"
        return replace(status, reason=outcome.reason if outcome and outcome.status != "skipped" else reason)
    if not status.landing or not changes or not run:
        return status
    if is_discarded(run, changes, str(asked.job.cwd)):
        return replace(status, landing="skipped", branch=None, reason=how_to_get_back(changes))
    return replace(status, landing=noted.status, reason=noted.reason) if noted and not noted.commit else status


def _as_told(status: JobStatus, landing: str, reason: str | None, verified: bool) -> JobStatus:
    """Its verified work may have landed after all, though a repair of it has failed."""
    if status.status != "succeeded":
        status = JobStatus(status.id, "succeeded", status.run_id, usage=status.usage)
    return replace(status, landing=landing, reason=reason, verified=verified)


def ending(
    statuses: Sequence[JobStatus],
    file: Path | None,
    words: Sequence[str] = (),
    note: str = "",
    cost: Cost | None = None,
) -> list[StyledLine]:
    """What to type next, and the totals. `words` are those of `land`, where that is the command."""
    land = shlex.join(["agentsup", "land", *(words or (_to_land(file) if file else ()))])
    total = cost or sum(map(overview.cost_of_job, statuses), Cost())
    is_well = all(overview.state_of(job) in ("succeeded", "landed", "ready") for job in statuses)
    totals = overview.counts(statuses) + note + overview.in_all(total)
    return [
        *overview.hints(statuses, _to_run_again(file) if file else None, land),
        ("green" if is_well else "red", totals),
    ]


def _to_land(file: Path) -> list[str]:
    """Onto the branch that the batch was last told to land on, if any."""
    command = states_of(home.default(), file)[0].command()
    words = command.words if command else []
    onto = [word for before, word in pairwise(["", *words]) if "--onto" in (before, word.partition("=")[0])]
    return ["--batch", str(file), *onto]


def _to_run_again(file: Path) -> str:
    command = states_of(home.default(), file)[0].command()
    words = shlex.join(["agentsup", "batch", *(command.words if command else [str(file)])])
    return f"cd {shlex.quote(command.cwd)} && {words}" if command and command.cwd != os.getcwd() else words
