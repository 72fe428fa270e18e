"""Give a task to an agent, and see it through crashes, hangs and limits.

The answer goes to stdout, and progress to stderr. Arguments after -- go to the CLI itself.

examples:
  agentsup run codex "Fix the failing test" --access edit
  agentsup run claude - --json --deadline 2h < task.md
  agentsup run codex "Upgrade the linter" --access full --fallback claude
  agentsup run claude "Review the diff" -- --max-turns 20
"""

import os
import sys
from argparse import ArgumentParser, Namespace

import agentsup_harnesses as harnesses
from agentsup_harnesses.exceptions import UsageError

from .. import recording, settings
from ..engine import Engine, admit
from ..job import MAX_PROMPT
from ..store import home
from ..store.runs import OwnedRun
from . import flags
from .driver import drive


def configure(parser: ArgumentParser) -> None:
    parser.usage = "agentsup run HARNESS [PROMPT | -] [options] [-- NATIVE ARGS]"
    parser.set_defaults(native=[])
    parser.add_argument("harness", metavar="HARNESS", help=" | ".join(harnesses.REGISTRY))
    parser.add_argument("prompt", metavar="PROMPT", nargs="?", help="the task; - or none reads it from stdin")
    flags.add_options(parser, "job", settings.JOB_OPTIONS)
    flags.add_policy(parser)
    flags.add_output(parser)


def main(args: Namespace) -> int:
    harnesses.get(args.harness)
    chosen = settings.read_config(args.config) | flags.given(args)
    prompt = args.prompt
    if prompt == "-" or (prompt is None and not os.isatty(0)):
        prompt = read_stdin()
    job, policy = settings.build(chosen | {"harness": args.harness, "prompt": prompt or "", "args": args.native})
    job = admit(job, policy)
    with OwnedRun.create(home.default()) as run:
        return drive(Engine(run, job, policy), args, chosen.get("notify"))


def read_stdin(errors: str = "strict") -> str:
    data = sys.stdin.buffer.read(4 * MAX_PROMPT + 1) if sys.stdin else b""
    try:
        return recording.decode(data, errors if len(data) <= 4 * MAX_PROMPT else "replace")
    except UnicodeError:
        raise UsageError("the prompt on stdin is not UTF-8 text", "convert it with iconv") from None
