"""Give a task to an agent, and see it through crashes, hangs and limits.

The answer goes to stdout, and progress to stderr. Arguments after -- go to the CLI itself.

examples:
  agentsup run codex "Fix the failing test" --access edit
  agentsup run codex "Fix the failing test" --access edit --verify "make test" --worktree
  agentsup run claude - --json --deadline 2h < task.md
  agentsup run codex "Upgrade the linter" --access full --fallback claude
  agentsup run claude "Review the diff" -- --max-turns 20
"""

import os
from argparse import ArgumentParser, Namespace

import agentsup_harnesses as harnesses
from agentsup_harnesses.errors import UsageError

from ...engine.admission import admit
from ...store import home
from ...store.runs import OwnedRun
from .. import flags, settings, stdin
from ..driver import OutputFormat, drive
from ..summary import Summary

_DASH_HINT = "a prompt that starts with a dash goes on stdin, with - in its place"


def configure(parser: ArgumentParser) -> None:
    parser.usage = "agentsup run HARNESS [PROMPT | -] [options] [-- NATIVE ARGS]"
    parser.set_defaults(native=[], dash_hint=_DASH_HINT)
    parser.add_argument("harness", metavar="HARNESS", help=" | ".join(harnesses.REGISTRY))
    parser.add_argument("prompt", metavar="PROMPT", nargs="?", help="the task; - or none reads it from stdin")
    parser.add_argument("--stdin", action="store_true", help="add what is piped in to the prompt")
    flags.add_options(parser, "job", settings.JOB_OPTIONS)
    flags.add_policy(parser)
    flags.add_output(parser)


def main(args: Namespace) -> int:
    harnesses.get(args.harness)
    chosen = settings.read_config(args.config) | flags.given(args)
    summary = Summary(args.summary)
    reads_stdin = args.stdin or args.prompt == "-" or (args.prompt is None and not os.isatty(0))
    prompt = _prompt(args) if reads_stdin else args.prompt or ""
    if not prompt.strip() and args.native:
        raise UsageError("the prompt is empty, since what follows -- goes to the CLI", _DASH_HINT)
    job, policy = settings.build(chosen | {"harness": args.harness, "prompt": prompt, "args": args.native})
    job = admit(job, policy)
    unread = stdin.Unread(was_read=reads_stdin)
    unread.warn()
    run = OwnedRun.create(home.default())
    with summary.of_run(run, policy.prices), run:
        run.keep_notify_command(chosen.get("notify"))
        return drive(run, job, policy, OutputFormat(args.json, args.events, args.quiet, args.verbose), unread.warn)


def _prompt(args: Namespace) -> str:
    if args.prompt in ("-", None):
        return stdin.read()
    prompt: str = args.prompt
    piped = stdin.read("replace")  # It may be a diff of a Latin-1 file.
    return f"{prompt}\n\n{piped}" if piped.strip() else prompt
