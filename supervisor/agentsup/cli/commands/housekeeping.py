"""The commands that clear the state directory: `prune` and `cooldowns`."""

from argparse import ArgumentParser, Namespace
from datetime import UTC, datetime
from pathlib import Path

import agentsup_harnesses as harnesses
from agentsup_harnesses.errors import UsageError

from ...batch.state import forget
from ...engine import pruning
from ...history.files import Files
from ...store import cooldowns, home
from ...store.runs import Run, RunBusy
from ...values import SIZE, TIME
from .. import flags
from ..views import terminal


def prune_flags(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", nargs="?", help="delete this run alone, whatever its age")
    age = flags.typed(TIME)
    size = flags.typed(SIZE)
    parser.add_argument("--older-than", type=age, default=pruning.MAX_AGE, metavar="TIME", help="(default: 30d)")
    parser.add_argument(
        "--max-size",
        type=size,
        default=pruning.MAX_SIZE,
        metavar="SIZE",
        help="of the runs and worktrees that stay (default: 5G)",
    )
    parser.add_argument("--batch", type=Path, metavar="JOBS.jsonl", help="instead, drop the state of this file's batch")
    parser.add_argument("--force", action="store_true", help="also delete files of an agent's that exist nowhere else")
    parser.add_argument("--dry-run", action="store_true", help="only list them")


def prune_command(args: Namespace) -> int:
    """Delete old runs. A running one always stays. Runs do this by themselves too, with the defaults.

    The work in a worktree is first committed to a branch. A run that has the only copy of a file stays,
    unless you pass --force.

    A batch's state goes only with --batch. Its jobs are then new again, and no run is deleted.

    examples:
      agentsup prune --dry-run
      agentsup prune last
      agentsup prune --older-than 7d --max-size 500M
      agentsup prune --batch jobs.jsonl
    """
    if args.batch and args.run:
        raise UsageError("prune takes either a run or --batch", "give one of them")
    if args.batch:
        jobs = terminal.some(forget(home.default(), args.batch, args.dry_run), "job")
        terminal.out(f"{'Would drop' if args.dry_run else 'Dropped'} the state of {jobs}. The runs stay.")
        return 0
    rules = pruning.Pruning(
        max_age=args.older_than, max_size=args.max_size, dry=args.dry_run, force=args.force, say=terminal.warn
    )
    if args.run:
        return _discard(flags.find_run(args.run), rules)
    gone = [run.id for run in rules.prune(home.default())]
    for run_id in gone:
        terminal.out(run_id)
    terminal.out(f"{'Would delete' if args.dry_run else 'Deleted'} {terminal.some(len(gone), 'run')}.")
    return 0


def _discard(run: Run, rules: pruning.Pruning) -> int:
    if run.owner():
        raise RunBusy(f"run {run.id} is running", f"`agentsup stop {run.id}` first")
    saved = Files(run.records()).saved if run.begun() else None
    if not rules.remove(run):
        return 1
    terminal.out(f"{'Would delete' if rules.dry else 'Deleted'} run {run.id}.")
    if saved and saved.branch:
        terminal.out(terminal.safe(f"Its branch stays, unless it has landed; `git branch -D {saved.branch}` drops it."))
    return 0


def cooldowns_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--clear", nargs="?", const="", metavar="HARNESS", help="forget them all, or one harness's")
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each")
    flags.add_config_for_tables(parser)


def cooldowns_command(args: Namespace) -> int:
    """List the limits that runs have met. New runs of that account skip the harness and model until its cooldown ends.

    examples:
      agentsup cooldowns
      agentsup cooldowns --clear codex
    """
    if args.clear and args.clear not in flags.read_config(args.config).get("targets", {}):
        harnesses.get(args.clear)
    now = datetime.now(UTC)
    with cooldowns.edit(home.default(), now) as table:
        for cooldown in list(table.values()):
            if args.clear is not None and args.clear in ("", cooldown.harness, cooldown.target):
                del table[cooldown.key]
    if table.problem:
        terminal.err(f"agentsup: warning: {table.problem}")
    if args.json:
        terminal.out_json(*table.values())
    elif table:
        rows = [_row(cooldown, now) for cooldown in table.values()]
        terminal.print_table(("HARNESS", "MODEL", "ACCOUNT", "CLASS", "UNTIL", "LEFT"), *rows)
    else:
        terminal.err("No cooldowns.")
    return 0


def _row(cooldown: cooldowns.Cooldown, now: datetime) -> tuple[str, ...]:
    left = terminal.span((cooldown.until - now).total_seconds())
    return (
        cooldown.harness,
        cooldown.model or "-",
        cooldown.target or cooldown.account or "-",
        cooldown.class_,
        f"{cooldown.until:%Y-%m-%dT%H:%M:%SZ}",
        left,
    )
