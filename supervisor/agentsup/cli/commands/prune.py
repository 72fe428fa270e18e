"""Delete old runs. A running one always stays. Runs do this by themselves too, with the defaults.

A batch's state goes only with --batch. Its jobs are then new again, and no run is deleted.

examples:
  agentsup prune --dry-run
  agentsup prune --older-than 7d --max-size 500M
  agentsup prune --batch jobs.jsonl
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ...batch.state import forget
from ...engine import pruning
from ...store import home
from .. import flags, settings
from ..views import terminal


def configure(parser: ArgumentParser) -> None:
    age = flags.typed(settings.duration)
    size = flags.typed(settings.size)
    parser.add_argument("--older-than", type=age, default=pruning.MAX_AGE, metavar="TIME", help="(default: 30d)")
    parser.add_argument(
        "--max-size", type=size, default=pruning.MAX_SIZE, metavar="SIZE", help="of the runs that stay (default: 5G)"
    )
    parser.add_argument("--batch", type=Path, metavar="JOBS.jsonl", help="instead, drop the state of this file's batch")
    parser.add_argument("--dry-run", action="store_true", help="only list them")


def main(args: Namespace) -> int:
    if args.batch:
        jobs = terminal.some(forget(home.default(), args.batch, args.dry_run), "job")
        terminal.out(f"{'Would drop' if args.dry_run else 'Dropped'} the state of {jobs}. The runs stay.")
        return 0
    pruned = pruning.prune(home.default(), args.older_than, args.max_size, args.dry_run, terminal.warn)
    gone = [run.id for run in pruned]
    for run_id in gone:
        terminal.out(run_id)
    terminal.out(f"{'Would delete' if args.dry_run else 'Deleted'} {terminal.some(len(gone), 'run')}.")
    return 0
