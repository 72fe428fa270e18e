"""`run` and `resume`: one job in the foreground."""

import os
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import asdict

import agentsup_harnesses as harnesses
from agentsup_harnesses.errors import UsageError, unknown

from ...engine import follow_ups
from ...engine.admission import admit, admit_new
from ...engine.follow_ups import FollowUp
from ...job import new_checks, with_targets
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
    parser.add_argument(
        "harness", metavar="HARNESS", nargs="?", help=" | ".join([*harnesses.REGISTRY, "a named target"])
    )
    parser.add_argument("prompt", metavar="PROMPT", nargs="?", help="the task; - or none reads it from stdin")
    flags.add_options(parser)
    group = parser.add_argument_group("input and output")
    group.add_argument("--stdin", action=BooleanOptionalAction, help="add what is piped in to the prompt, or leave it")
    flags.add_config(group)
    flags.add_output(group)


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
    named = config.get("targets", {})
    known = [*harnesses.REGISTRY, *named]
    if "harness" in config and args.prompt is None and args.harness not in known:
        args.harness, args.prompt = config["harness"], args.harness
    if args.harness is None:
        raise UsageError("no harness is named", f"give one of {', '.join(known)}; or set it in the config")
    if args.harness not in known:
        raise unknown("harness", args.harness, known)
    harness = named[args.harness].harness if args.harness in named else args.harness
    given = flags.given(args) | {"harness": args.harness} | ({"args": args.native} if args.native else {})
    summary = Summary(args.summary)
    reads_stdin = args.stdin or args.prompt == "-" or (args.prompt is None and args.stdin is None and not os.isatty(0))
    prompt = _prompt(args) if reads_stdin else args.prompt or ""
    if not prompt.strip() and args.native:
        raise UsageError("the prompt is empty, since what follows -- goes to the CLI", _DASH_HINT)
    watches_stdin = not reads_stdin and args.stdin is None
    if watches_stdin:
        stdin.refuse_unread()
    earlier = follow_ups.run_behind(home.default(), harness, given["resume"]) if given.get("resume") else None
    if earlier:
        follow_up = follow_ups.of(earlier, prompt, given, layered(config, {"harness": args.harness}))
        notify = given.get("notify", earlier.notify_command() or config.get("notify"))
        return _follow_up(args, follow_up, notify, summary, watches_stdin)
    chosen = layered(config, given)
    job, policy = build(chosen | {"prompt": prompt})
    job = admit_new(job, policy)
    run = OwnedRun.create(home.default())
    with summary.of_run(run, policy.prices), run:
        run.keep_notify_command(chosen.get("notify"))
        return drive(run, job, policy, _output(args), watches_stdin)


def _output(args: Namespace) -> OutputFormat:
    return OutputFormat(args.json, args.events, args.quiet, args.verbose)


def _follow_up(
    args: Namespace, follow_up: FollowUp, notify: str | None, summary: Summary, watches_stdin: bool = False
) -> int:
    job = admit(follow_up.job, follow_up.policy)
    run = OwnedRun.create(home.default())
    with summary.of_run(run, follow_up.policy.prices), run, _telling_its_batch(run):
        run.keep_notify_command(notify)
        return drive(run, job, follow_up.policy, _output(args), watches_stdin, follow_up.earlier)


@contextmanager
def _telling_its_batch(run: OwnedRun) -> Iterator[None]:
    from ...batch.state import tell_batch

    try:
        yield
    finally:
        tell_batch(run)


def _prompt(args: Namespace) -> str:
    if args.prompt in ("-", None):
        return stdin.read()
    prompt: str = args.prompt
    piped = stdin.read("replace")  # It may be a diff of a Latin-1 file.
    return f"{prompt}\n\n{piped}" if piped.strip() else prompt


def resume_flags(parser: ArgumentParser) -> None:
    parser.usage = "agentsup resume RUN [MESSAGE | -] [options]"
    parser.set_defaults(dash_hint=_DASH_HINT)
    flags.add_run(parser)
    parser.add_argument("message", metavar="MESSAGE", nargs="?", help="an answer or feedback; - reads it from stdin")
    flags.add_options(parser, lambda name, option: not option.is_fixed)
    flags.add_config_for_tables(parser)
    flags.add_output(parser)


def resume_command(args: Namespace) -> int:
    """Go on with a run that was cut short or has failed; or, with a message, answer it or give it feedback.

    Finished work is not done again. The run keeps its session, its worktree and the options that you leave alone.

    examples:
      agentsup resume last
      agentsup resume lint "Use the second option"
      agentsup resume last --model opus --max-cost 8
      agentsup resume 20261225-031500 --idle-timeout 1h --json
    """
    found = find_run(args.run).latest()
    start = found.start()
    if start.two_way:
        hint = f"have the client resume the CLI's session, whose id `agentsup show {found.id}` has"
        raise UsageError(f"run {found.id} was a two-way session, which cannot go on without its client", hint)
    changes = flags.given(args)
    notify = changes.pop("notify", found.notify_command())
    config = flags.read_config(args.config)
    changes["prices"] = {**start.policy.prices, **config.get("prices", {})}
    named = config.get("targets", {})
    summary = Summary(args.summary)
    if args.message is not None:
        if args.message != "-" and stdin.has_data():
            hint = "pipe the whole message in, with - in its place; or add </dev/null"
            raise UsageError("there is data on stdin, which the agent does not get", hint)
        message = stdin.read() if args.message == "-" else args.message
        return _follow_up(args, follow_ups.of(found, message, changes, {"targets": named}), notify, summary)
    follow_ups.refuse_if_followed(found)
    job, policy = build(changed(asdict(start.job) | asdict(start.policy), changes))
    job = with_targets(job, named)
    follow_ups.refuse_without_a_check(found, job)
    run = runs.OwnedRun(found.path, patience=start.policy.grace + runs.KEEPER_PATIENCE)
    with summary.of_run(run, policy.prices), run:
        had_succeeded = run.status() == "succeeded" and not new_checks(job, start.job)
        if not had_succeeded:
            job = admit(job, policy)
        run.keep_notify_command(notify)
        with _telling_its_batch(run):
            code = drive(run, job, policy, _output(args))
    if had_succeeded and not args.quiet:
        plain([("", f"nothing ran, since run {run.id} had already succeeded")])
    return code
