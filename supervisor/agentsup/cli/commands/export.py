"""Save a run's attempts as recordings for a bug report, with secrets and home paths redacted.

The agent's messages and its tools' output are in them, so read them before you share them.

examples:
  agentsup export last ./report
  agentsup replay ./report
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ...replay import export
from .. import flags
from ..lookup import find_run
from ..views import terminal


def configure(parser: ArgumentParser) -> None:
    flags.add_run(parser)
    parser.add_argument("folder", metavar="DIR", type=Path, help="a new or empty directory")


def main(args: Namespace) -> int:
    count = export.save(find_run(args.run), args.folder)
    where = terminal.one_line(str(args.folder), 1000)
    terminal.err(f"agentsup: saved {terminal.some(count, 'attempt')} in {where}; read them before you share them")
    return 0
