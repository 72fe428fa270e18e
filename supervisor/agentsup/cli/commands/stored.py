"""The commands that look at stored runs, or act on one: `runs`, `show`, `diff`, `stop` and `export`."""

import os
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import trio

from agentsup_harnesses.errors import Error
from agentsup_harnesses.parsing.cuts import start_of

from ...batch.outcomes import last_words
from ...decide.table import exit_code
from ...engine.delivery import follow
from ...events import AttemptStarted, RunEnded
from ...history.files import Files
from ...job import harness_of
from ...replay import export
from ...store import home, runs
from ...store.follow import Follower
from ...store.home import StoreError
from ...store.names import job_id
from ...store.runs import Run
from ...values import COUNT
from ...workspace.changes import patch_file, so_far
from .. import flags
from ..driver import OutputFormat, narrator
from ..flags import find_run
from ..summary import Summary
from ..views import page, terminal, wording
from ..views.report import is_ahead_of_its_snapshots, report_of
from ..views.story import Story
from ..views.terminal import on_stdout, plain, view

_PROMPT_LISTED = 200

_SHOWN = 20
_ROOM_FOR_A_TASK = 50

Listed = dict[str, Any]  # As `runs --json` prints it.


def runs_flags(parser: ArgumentParser) -> None:
    limit = flags.typed(COUNT)
    parser.add_argument("-n", "--limit", type=limit, metavar="N", help=f"how many (default: {_SHOWN}; all with --json)")
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each run")


def runs_command(args: Namespace) -> int:
    """List the stored runs, newest first. A run is `abandoned` if its supervisor died; `resume` finishes it.

    The task of a batch's run starts with its job's id, in brackets.

    examples:
      agentsup runs
      agentsup runs --json | jq -r 'select(.status == "abandoned") | .run_id'
    """
    found = [run for run in runs.every(home.default()) if run.begun()]
    if args.json:
        terminal.out_json(*map(listed, found[: args.limit]))
        return 0
    if not found:
        terminal.err("No runs yet.")
        return 0
    shown = found[: args.limit or _SHOWN]
    print_runs([listed(run) for run in shown])
    if len(shown) < len(found):
        terminal.err(f"{terminal.some(len(found) - len(shown), 'older run')} not shown; see --limit")
    return 0


def show_flags(parser: ArgumentParser) -> None:
    flags.add_run(parser)
    parser.add_argument("-f", "--follow", action="store_true", help="attach to a run that is still going")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("-v", "--verbose", action="store_true", help="add every message and call, and the whole answer")
    form.add_argument("--json", action="store_true", help="print the result as one JSON object")
    form.add_argument("--events", action="store_true", help="print every event as a line of JSON")
    flags.add_summary(parser)
    flags.add_config_for_tables(parser)


def show_command(args: Namespace) -> int:
    """Show what a run was asked, what happened, what it changed and cost, and its answer.

    With --follow, go on until it ends, and exit as it does.

    examples:
      agentsup show last
      agentsup show last --follow
      agentsup show last --summary "$GITHUB_STEP_SUMMARY"
      agentsup show 20261225-031500 --json
    """
    run = find_run(args.run)
    for_a_program = args.json or args.events
    prices = {} if for_a_program and not args.summary else flags.read_config(args.config).get("prices", {})
    whole = args.verbose or args.follow
    with Summary(args.summary).of_run(run, prices):
        if whole or args.events:
            _tell(run, OutputFormat(events=args.events, quiet=for_a_program), args.follow)
        result = run.result()
        if args.json:
            terminal.out_json(result or listed(run))
        if not for_a_program:
            page.print_report(report_of(run, prices, page.WHOLE if whole else page.ONE_SCREEN), whole)
        elif not result:
            plain([("yellow", f"run {run.id} is {run.status()}")])
    if not args.follow:
        return 0
    return exit_code(result) if result else 1


def _tell(run: Run, form: OutputFormat, until_it_ends: bool) -> None:
    def has_ended() -> bool:
        return not until_it_ends or run.owner() is None

    story = Story(verbose=True)
    live = until_it_ends and not form.quiet and os.isatty(1)
    with view(story.status, live, otherwise=on_stdout) as show, Follower(run) as follower:
        trio.run(follow, follower, narrator(story, show, form), has_ended)
    if not form.quiet:
        terminal.out()


def diff_flags(parser: ArgumentParser) -> None:
    flags.add_run(parser)
    parser.add_argument("--stat", action="store_true", help="list the files, with their counts of lines")


def diff_command(args: Namespace) -> int:
    """Print what a run changed, as a patch that `git apply` takes at the repository's root.

    examples:
      agentsup diff last --stat
      agentsup diff last > fix.patch
    """
    run = find_run(args.run)
    files = Files(run.records())
    with TemporaryDirectory(prefix="agentsup-") as scratch:
        is_ahead = is_ahead_of_its_snapshots(run, files)
        changes = so_far(files, run.path, run.home, Path(scratch)) if is_ahead else files.changes
        if not changes or (files.first and files.first.is_partial):
            hint = f"changes are recorded in a git repository; see `agentsup show {run.id}`"
            raise Error(f"what run {run.id} changed is not known", hint)
        if args.stat:
            terminal.out(terminal.safe(changes.stat()))
        else:
            _print_patch(patch_file(Path(scratch) if is_ahead else run.path))
    return 0


def _print_patch(path: Path) -> None:
    with path.open("rb") as patch:
        while lines := patch.readlines(2**20):
            data = b"".join(lines)
            if os.isatty(1):  # Anywhere else it must stay a patch, byte for byte.
                data = terminal.safe(data.decode(errors="replace")).encode()
            terminal.write(1, data)


def stop_flags(parser: ArgumentParser) -> None:
    flags.add_run(parser)


def stop_command(args: Namespace) -> int:
    """Cancel a running run, and wait until its processes are gone. It can be resumed later.

    examples:
      agentsup stop last
    """
    run = find_run(args.run)
    owner = run.owner()
    if owner:
        run.ask_to_stop()
    until = time.monotonic() + run.start().policy.grace + runs.KEEPER_PATIENCE
    while run.status() == "running" or (run.owner() == 0 and time.monotonic() < until):
        if time.monotonic() > until:
            raise runs.RunBusy(f"run {run.id} has not stopped", f"see whether process {owner} is suspended")
        time.sleep(0.05)
    status = run.status()
    left = run.end_leftovers() if status == "abandoned" else 0
    terminal.err(f"agentsup: run {run.id} {'is' if owner else 'was not running; it is'} {status}")
    if left:
        terminal.err(f"agentsup: ended {left} of its processes, which were still at work")
    return 0


def export_flags(parser: ArgumentParser) -> None:
    flags.add_run(parser)
    parser.add_argument("folder", metavar="DIR", type=Path, help="a new or empty directory")


def export_command(args: Namespace) -> int:
    """Save a run's attempts as recordings for a bug report, with secrets and home paths redacted.

    The agent's messages and its tools' output are in them, so read them before you share them.

    examples:
      agentsup export last ./report
      agentsup replay ./report
    """
    count = export.save(find_run(args.run), args.folder)
    where = terminal.one_line(str(args.folder), 1000)
    terminal.err(f"agentsup: saved {terminal.some(count, 'attempt')} in {where}; read them before you share them")
    return 0


def listed(run: Run) -> Listed:
    terminal.learn_secrets_of(run.path)
    try:
        status = run.status()
        start = run.start()
        records = run.records()
    except StoreError as error:
        if run.owner():  # It has only just been created.
            return {"run_id": run.id, "status": "running"}
        terminal.warn(str(error))
        return {"run_id": run.id, "status": "unreadable"}
    result = records[-1].result if isinstance(records[-1], RunEnded) else None
    failure = result.failure if result else None
    prompt = start.job.prompt
    if start.follows and start.follows.landing_rounds:
        prompt = f"To land: {start.follows.conversation[0].prompt}"
    return {
        "run_id": run.id,
        "status": status,
        "harness": harness_of(start.job),
        "started_at": start.at,
        "cwd": start.job.cwd,
        "attempts": sum(isinstance(record, AttemptStarted) for record in records),
        "failure_class": failure.class_ if failure else None,
        "prompt": prompt[:_PROMPT_LISTED],
        "job_id": job_id(run.latest()),
        "verified": result.verified if result else None,
        "declared": result.declared if result else None,
        "needs_you": result.needs_you if result else False,
        "last_words": last_words(result, start.job) if result else None,
        "followed_by": later.id if (later := run.follow_up()) else None,
    }


def print_runs(runs: Sequence[Listed]) -> None:
    """On a narrow terminal, the task has a line of its own."""
    rows = [(terminal.inert(run["run_id"]), _status(run), run.get("harness", "-")) for run in runs]
    tasks = [terminal.one_line(_task(run), 160) for run in runs]
    heading, *lines = terminal.table(("RUN", "STATUS", "HARNESS"), *rows)
    has_room = terminal.width() - max(map(len, (heading, *lines))) >= _ROOM_FOR_A_TASK
    if has_room:
        rows_with_tasks = [(*row, task) for row, task in zip(rows, tasks, strict=True)]
        heading, *lines = terminal.table(("RUN", "STATUS", "HARNESS", "TASK"), *rows_with_tasks, fit=3)
    terminal.out(heading)
    for line, task, run in zip(lines, tasks, runs, strict=True):
        terminal.out(line)
        if not has_room:
            terminal.out(terminal.inert("  " + terminal.table((task,), fit=0, indent=2)[0]))
        if not run.get("followed_by"):
            terminal.out_indented(wording.remark(run["status"], run.get("last_words")))


def _status(run: Listed) -> str:
    if run.get("followed_by"):
        return "followed up"
    state = wording.state(run["status"], run.get("needs_you", False))
    if state == "succeeded":
        return f"{state}, verified" if run.get("verified") else f"{state}, not verified"
    return f"failed: {run['failure_class']}" if state == "failed" and run.get("failure_class") else state


def _task(run: Listed) -> str:
    prompt = start_of(run.get("prompt", "-"), _PROMPT_LISTED - 1)  # It may have been cut in a secret.
    return prompt if run.get("job_id") is None else f"[{run['job_id']}] {prompt}"
