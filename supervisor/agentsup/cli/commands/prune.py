"""Delete old runs. A running one always stays. Runs do this by themselves too, with the defaults.

examples:
  agentsup prune --dry-run
  agentsup prune --older-than 7d --max-size 500M
"""

from argparse import ArgumentParser, Namespace

from ...store import home, prune
from .. import flags, settings
from ..views import terminal


def configure(parser: ArgumentParser) -> None:
    age = flags.typed(settings.duration)
    size = flags.typed(settings.size)
    parser.add_argument("--older-than", type=age, default=prune.MAX_AGE, metavar="TIME", help="(default: 30d)")
    parser.add_argument(
        "--max-size", type=size, default=prune.MAX_SIZE, metavar="SIZE", help="of the runs that stay (default: 5G)"
    )
    parser.add_argument("--dry-run", action="store_true", help="only list them")


def main(args: Namespace) -> int:
    gone = [run.id for run in prune.prune(home.default(), args.older_than, args.max_size, args.dry_run) if run]
    terminal.out(
        "\n".join([*gone, f"{'Would delete' if args.dry_run else 'Deleted'} {terminal.some(len(gone), 'run')}."])
    )
    return 0
