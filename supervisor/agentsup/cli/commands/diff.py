"""Print what a run changed, as a patch that `git apply` takes at the repository's root.

examples:
  agentsup diff last --stat
  agentsup diff last > fix.patch
"""

import os
from argparse import ArgumentParser, Namespace

from agentsup_harnesses.errors import Error

from ...history.files import Files
from ...history.records import Snapshotted
from ...workspace.changes import patch_file
from .. import flags
from ..lookup import find_run
from ..views import terminal


def configure(parser: ArgumentParser) -> None:
    flags.add_run(parser)
    parser.add_argument("--stat", action="store_true", help="list the files, with their counts of lines")


def main(args: Namespace) -> int:
    run = find_run(args.run)
    files = Files()
    for record in run.records():
        if isinstance(record, Snapshotted):
            files.apply(record)
    if files.first and not run.result():
        terminal.err(f"agentsup: warning: run {run.id} is {run.status()}, so its latest changes may be missing")
    if not files.changes:
        hint = f"changes are recorded in a git repository, after each attempt; see `agentsup show {run.id}`"
        raise Error(f"what run {run.id} changed is not known", hint)
    if args.stat:
        terminal.out(terminal.safe(files.changes.stat()))
        return 0
    with patch_file(run.path).open("rb") as patch:
        while lines := patch.readlines(2**20):
            data = b"".join(lines)
            if os.isatty(1):  # Anywhere else it must stay a patch, byte for byte.
                data = terminal.safe(data.decode(errors="replace")).encode()
            terminal.write(1, data)
    return 0
