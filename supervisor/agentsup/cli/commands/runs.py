"""List the stored runs, newest first. A run is `abandoned` if its supervisor died; `resume` finishes it.

examples:
  agentsup runs
  agentsup runs --json | jq -r 'select(.status == "abandoned") | .run_id'
"""

from argparse import ArgumentParser, Namespace

from ...events import AttemptStarted, RunEnded
from ...store import home, runs
from .. import flags, settings
from ..views import terminal

_SHOWN = 20


def configure(parser: ArgumentParser) -> None:
    limit = flags.typed(settings.count)
    parser.add_argument("-n", "--limit", type=limit, metavar="N", help=f"how many (default: {_SHOWN}; all with --json)")
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each run")


def main(args: Namespace) -> int:
    found = [run for run in runs.every(home.default()) if run.begun()]
    shown = found[: args.limit or (None if args.json else _SHOWN)]
    rows = [summary(run) for run in shown]
    if args.json:
        terminal.out_json(*rows)
    elif rows:
        columns = ("run_id", "status", "harness", "attempts", "failure_class", "prompt")
        cells = (tuple(terminal.one_line(str(row.get(name) or "-"), 48) for name in columns) for row in rows)
        terminal.table(("RUN", "STATUS", "HARNESS", "ATTEMPTS", "FAILURE", "PROMPT"), *cells)
    if not args.json and not 0 < len(found) == len(shown):
        terminal.err(f"{len(found) - len(shown)} older runs are not shown; see --limit" if found else "No runs yet.")
    return 0


def summary(run: runs.Run) -> dict[str, object]:
    try:
        status = run.status()
        start = run.start()
        records = run.records()
    except home.StoreError as error:
        if run.owner():  # It has only just been created.
            return {"run_id": run.id, "status": "running"}
        terminal.err(f"agentsup: warning: {error}")
        return {"run_id": run.id, "status": "unreadable"}
    failure = records[-1].result.failure if isinstance(records[-1], RunEnded) else None
    return {
        "run_id": run.id,
        "status": status,
        "harness": start.job.harness,
        "started_at": start.at,
        "cwd": start.job.cwd,
        "attempts": sum(isinstance(record, AttemptStarted) for record in records),
        "failure_class": failure and failure.class_,
        "prompt": start.job.prompt[:200],
    }
