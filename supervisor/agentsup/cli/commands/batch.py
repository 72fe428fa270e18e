"""Run a file of jobs. Run it again after any interruption, and it goes on where it was.

Each line is a JSON object with id, harness and prompt, and optionally required, args, and any option
of `run` under its own name. The options given here are the defaults: a line's own key always wins.
A job that has begun keeps its options, except for those that are given here and not in its line.
A job that has ended is not checked again.

examples:
  agentsup batch jobs.jsonl -j 8 --access edit
  agentsup batch jobs.jsonl --status
  agentsup batch jobs.jsonl --retry-failed --json > results.jsonl
  agentsup batch jobs.jsonl --temporal localhost:7233
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from agentsup_harnesses.errors import UsageError

from ...batch import jobs
from ...batch.common import JobStatus, Listener, Parked, reserve_descriptors
from ...batch.directories import shared_by_writers
from ...batch.jobs import BatchEntry
from ...batch.local import Batch
from ...batch.options import overruled_warnings
from ...batch.recall import standing
from ...batch.state import BatchState
from ...store import home
from .. import flags, settings
from ..driver import OutputFormat, interruptible, missing_fallbacks
from ..summary import Summary
from ..views import markdown, terminal
from ..views.board import Board, print_standings
from ..views.terminal import view

if TYPE_CHECKING:
    from ...batch.temporal.client import Submission

Runner = Callable[[Sequence[BatchEntry], Listener, trio.Event], Awaitable[None]]
_AGAIN = "run the same command again to take them up"


def configure(parser: ArgumentParser) -> None:
    parser.usage = "agentsup batch JOBS.jsonl [-j N] [--temporal ADDRESS] [options]"
    parser.add_argument("file", metavar="JOBS.jsonl", type=Path)
    parser.add_argument("--status", action="store_true", help="show where each job stands, and launch nothing")
    parser.add_argument("--retry-failed", action="store_true", help="take up the jobs that failed earlier")
    dollars = flags.typed(settings.dollars)
    parser.add_argument("--total-cost", type=dollars, metavar="USD", help="launch no more jobs once this is spent")
    time = flags.typed(settings.duration)
    parser.add_argument("--stagger", type=time, default=0.05, metavar="TIME", help="between launches (default: 50ms)")
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each job")
    parser.add_argument("-q", "--quiet", action="store_true", help="report only failures")
    flags.add_summary(parser)
    flags.add_temporal(parser, "hand the jobs to the workers of this server")
    lost = "with Temporal: the silence after which a worker counts as lost (default: 30s)"
    parser.add_argument("--heartbeat", type=time, default=30, metavar="TIME", help=lost)
    parser.add_argument("--harness", help="for the jobs that name none")
    job_options = {name: option for name, option in settings.JOB_OPTIONS.items() if name != "resume"}
    flags.add_options(parser, "job", job_options)
    flags.add_policy(parser)


def main(args: Namespace) -> int:
    summary = Summary(args.summary)
    if args.status:
        return _status(args, summary)
    return _on_temporal(args, summary) if args.temporal else _here(args, summary)


def _here(args: Namespace, summary: Summary) -> int:
    name = jobs.batch_id(args.file)
    batch = Batch(home.default(), name, args.jobs, args.stagger, args.retry_failed, args.total_cost)
    entries = _read(args, batch.prepare)
    reserve_descriptors(min(args.jobs, len(entries)))
    board = Board(entries, OutputFormat(json=args.json, quiet=args.quiet), batch.running)

    def pieces() -> list[str]:
        state = BatchState(home.default(), name)
        standings = [_better(board.standings[entry.id], standing(state, entry)) for entry in entries]
        return markdown.of_batch(args.file.name, standings, board.outcomes)

    with summary.afterwards(pieces):
        signal = _drive(args, entries, batch.run, board)
        board.close(batch.parked, batch.cost, f"interrupted; {_AGAIN}" if signal else None)
    return _exit_code(board, signal)


def _better(seen: JobStatus, stored: JobStatus) -> JobStatus:
    """The state has the whole cost. Only the board knows of a job that was parked or refused."""
    return seen if stored.status == "pending" else stored


def _on_temporal(args: Namespace, summary: Summary) -> int:
    if args.total_cost is not None:
        problem = "--total-cost cannot be enforced on Temporal, which gets every job at once"
        raise UsageError(problem, "cap each job with --max-cost")
    entries = _read(args, jobs.admitted)
    board = Board(entries, OutputFormat(json=args.json, quiet=args.quiet), running={})
    with summary.afterwards(lambda: markdown.of_batch(args.file.name, list(board.standings.values()), board.outcomes)):
        signal = _drive(args, entries, _submission(args).run, board)
        board.close(Parked(), None, f"the jobs go on in Temporal; {_AGAIN}" if signal else None)
    return _exit_code(board, signal)


def _read(args: Namespace, prepare: Callable[[BatchEntry], BatchEntry]) -> list[BatchEntry]:
    given = flags.given(args)
    if args.harness:
        given["harness"] = args.harness
    config = settings.read_config(args.config)
    if args.status:  # It is no part of a job's identity.
        config = {"harness": ""} | config
    return jobs.read(args.file, config, given, prepare)


def _submission(args: Namespace) -> "Submission":
    from ...batch.temporal.client import Submission
    from ...batch.temporal.server import Server

    server = Server(args.temporal, args.namespace, args.task_queue)
    return Submission(server, home.default(), jobs.batch_id(args.file), args.heartbeat, args.retry_failed)


def _status(args: Namespace, summary: Summary) -> int:
    entries = _read(args, lambda entry: entry)
    if args.temporal:
        standings = trio.run(_submission(args).standings, entries)
    else:
        state = BatchState(home.default(), jobs.batch_id(args.file))
        standings = [standing(state, entry) for entry in entries]
    with summary.afterwards(lambda: markdown.of_batch(args.file.name, standings, {})):
        if args.json:
            terminal.out_json(*standings)
        else:
            print_standings(standings)
    return 0


def _drive(args: Namespace, entries: Sequence[BatchEntry], run: Runner, board: Board) -> int | None:
    """Returns the signal that interrupted it."""
    shared = shared_by_writers(entries) if args.jobs > 1 or args.temporal else None
    missing = {warning for entry in entries for warning in missing_fallbacks(entry.job)} if not args.temporal else ()
    overruled = {warning for entry in entries for warning in overruled_warnings(entry, is_taken_up=False)}

    async def work() -> int | None:
        async with interruptible(max(entry.policy.grace for entry in entries)) as interrupt:
            if shared:
                await board.warn(f"several jobs may write to {shared} at once; give each a cwd")
            for warning in (*overruled, *missing):
                await board.warn(warning)
            await run(entries, board, interrupt.stop)
        return interrupt.signal

    with view(board.status, live=not args.quiet) as board.show:
        return trio.run(work)


def _exit_code(board: Board, signal: int | None) -> int:
    if signal:
        return 128 + signal
    return 0 if board.all_succeeded else 1
