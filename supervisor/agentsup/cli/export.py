"""Save a run's attempts as recordings for a bug report, with secrets and home paths redacted.

The agent's messages and its tools' output are in them, so read them before you share them.

examples:
  agentsup export last ./report
  agentsup replay ./report
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import msgspec
from msgspec.structs import replace

from agentsup_harnesses.exceptions import UsageError
from agentsup_harnesses.wire import Lines

from .. import recording, replay
from ..redact import Redactor
from ..store import home, runs
from . import flags, terminal


def configure(parser: ArgumentParser) -> None:
    flags.add_run(parser)
    parser.add_argument("folder", metavar="DIR", type=Path, help="a new or empty directory")


def main(args: Namespace) -> int:
    run, redact = runs.find(home.default(), args.run), Redactor()
    if args.folder.exists() and (not args.folder.is_dir() or any(args.folder.iterdir())):
        raise UsageError(f"{args.folder} exists and is not an empty directory", "name a new one")
    (series,) = replay.discover(str(run.path))
    launched = [source for source in series.sources if source.stdout and source.stdout.exists()]
    if not launched:
        raise UsageError(f"run {run.id} launched no process", f"`agentsup show {run.id}` says why")
    for source in launched:
        folder = args.folder / Path(source.name).name
        folder.mkdir(parents=True)
        for name in (recording.STDOUT, recording.STDERR):
            _copy(Path(source.name, name), folder / name, redact)
        case = msgspec.json.decode(redact(msgspec.json.encode(source.case).decode()), type=recording.Case)
        if (attempt := source.journalled) and (attempt.failure or attempt.succeeded):
            case = replace(case, expect=attempt.failure.class_ if attempt.failure else "ok")
        recording.write_case(folder, case)
    saved = terminal.some(len(launched), "attempt")
    terminal.err(f"agentsup: saved {saved} in {args.folder}; read them before you share them")
    return 0


def _copy(source: Path, target: Path, redact: Redactor) -> None:
    lines = Lines()
    with source.open("rb") as reader, target.open("w", encoding="utf-8", errors="surrogateescape", newline="") as out:
        while chunk := reader.read(2**20):
            out.write(redact(b"".join(line + b"\n" for line in lines.feed(chunk)).decode(errors="surrogateescape")))
        out.write(redact(lines.flush().decode(errors="surrogateescape")))
