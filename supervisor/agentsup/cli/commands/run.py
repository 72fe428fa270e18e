"""`run` and `resume`: one job in the foreground."""

import os
from argparse import ArgumentParser, BooleanOptionalAction, Namespace

from msgspec.structs import asdict

import agentsup_harnesses as harnesses
from agentsup_harnesses.errors import UsageError

from ...engine.admission import admit, admit_new
from ...job import new_checks
from ...options import build, changed, layered
from ...store import home, runs
from ...store.runs import OwnedRun
from .. import flags, stdin
from ..driver import OutputFormat, drive
from ..flags import find_run
from ..summary import Summary
from ..views.terminal import plain

_DASH_HINT = "a prompt that starts with a dash goes on stdin, with - in its place"


def run_flags(parser: ArgumentParser) -> None:
    parser.usage = "agentsup run HARNESS [PROMPT | -] [options] [-- NATIVE ARGS]"
    parser.set_defaults(native=[], dash_hint=_DASH_HINT)
    parser.add_argument("harness", metavar="HARNESS", nargs="?", help=" | ".join(harnesses.REGISTRY))
    parser.add_argument("prompt", metavar="PROMPT", nargs="?", help="the task; - or none reads it from stdin")
    parser.add_argument("--stdin", action=BooleanOptionalAction, help="add what is piped in to the prompt, or leave it")
    flags.add_options(parser)
    flags.add_config(parser)
    flags.add_output(parser)


def run_command(args: Namespace) -> int:
    """Give a task to an agent, and see it through crashes, hangs and limits.

    The answer goes to stdout, and progress to stderr. Arguments after -- go to the CLI itself.

    examples:
      agentsup run codex "Fix the failing test" --access edit
      agentsup run codex "Fix the failing test" --access edit --verify "make test" --worktree
      agentsup run claude - --json --deadline 2h < task.md
      agentsup run codex "Upgrade the linter" --access full --fallback claude
      agentsup run claude "Review the diff" -- --max-turns 20
    """
    config = flags.read_config(args.config)
    if "harness" in config and args.prompt is None and args.harness not in harnesses.REGISTRY:
        args.harness, args.prompt = config["harness"], args.harness
    if args.harness is None:
        raise UsageError("no harness is named", f"give one of {', '.join(harnesses.REGISTRY)}; or set it in the config")
    harnesses.get(args.harness)
    chosen = layered(config, flags.given(args) | {"harness": args.harness})
    summary = Summary(args.summary)
    reads_stdin = args.stdin or args.prompt == "-" or (args.prompt is None and args.stdin is None and not os.isatty(0))
    prompt = _prompt(args) if reads_stdin else args.prompt or ""
    if not prompt.strip() and args.native:
        raise UsageError("the prompt is empty, since what follows -- goes to the CLI", _DASH_HINT)
    job, policy = build(chosen | {"prompt": prompt, "args": args.native})
    job = admit_new(job, policy)
    watches_stdin = not reads_stdin and args.stdin is None
    if watches_stdin:
        stdin.refuse_unread()
    run = OwnedRun.create(home.default())
    with summary.of_run(run, policy.prices), run:
        run.keep_notify_command(chosen.get("notify"))
        return drive(run, job, policy, OutputFormat(args.json, args.events, args.quiet, args.verbose), watches_stdin)


def _prompt(args: Namespace) -> str:
    if args.prompt in ("-", None):
        return stdin.read()
    prompt: str = args.prompt
    piped = stdin.read("replace")  # It may be a diff of a Latin-1 file.
    return f"{prompt}\n\n{piped}" if piped.strip() else prompt


def resume_flags(parser: ArgumentParser) -> None:
    parser.usage = "agentsup resume RUN [options]"
    flags.add_run(parser)
    flags.add_options(parser, lambda name, option: not option.is_fixed)
    flags.add_config_for_prices(parser)
    flags.add_output(parser)


def resume_command(args: Namespace) -> int:
    """Go on with a run that was abandoned or cancelled, or that failed for a reason you have since fixed.

    Finished work is not done again. The run keeps its options, except for those given here.

    examples:
      agentsup resume last
      agentsup resume last --model opus --max-cost 8
      agentsup resume 20261225-031500 --idle-timeout 1h --json
    """
    from ...batch.state import tell_batch

    found = find_run(args.run)
    start = found.start()
    if start.two_way:
        hint = f"have the client resume the CLI's session, whose id `agentsup show {found.id}` has"
        raise UsageError(f"run {found.id} was a two-way session, which cannot go on without its client", hint)
    changes = flags.given(args)
    notify = changes.pop("notify", found.notify_command())
    changes["prices"] = {**start.policy.prices, **flags.read_config(args.config).get("prices", {})}
    job, policy = build(changed(asdict(start.job) | asdict(start.policy), changes))
    summary = Summary(args.summary)
    run = runs.OwnedRun(found.path, patience=start.policy.grace + runs.KEEPER_PATIENCE)
    with summary.of_run(run, policy.prices), run:
        had_succeeded = run.status() == "succeeded" and not new_checks(job, start.job)
        if not had_succeeded:
            job = admit(job, policy)
        run.keep_notify_command(notify)
        try:
            code = drive(run, job, policy, OutputFormat(args.json, args.events, args.quiet, args.verbose))
        finally:
            result = run.result()
            if result:
                tell_batch(run, result)
    if had_succeeded and not args.quiet:
        plain([("", f"nothing ran, since run {run.id} had already succeeded")])
    return code
