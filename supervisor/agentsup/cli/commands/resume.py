"""Go on with a run that was abandoned or cancelled, or that failed for a reason you have since fixed.

Finished work is not done again. The run keeps its options, except for those given here.

examples:
  agentsup resume last
  agentsup resume last --model opus --max-cost 8
  agentsup resume 20261225-031500 --idle-timeout 1h --json
"""

from argparse import ArgumentParser, Namespace

from msgspec.structs import asdict

from agentsup_harnesses.errors import UsageError

from ...batch.state import tell_batch
from ...engine.admission import admit
from ...store import runs
from .. import flags, settings
from ..driver import OutputFormat, drive
from ..lookup import find_run
from ..summary import Summary
from ..views.terminal import plain

_JOB_OPTIONS = ("model", "executable", "access", "trust", "allow")


def configure(parser: ArgumentParser) -> None:
    parser.usage = "agentsup resume RUN [options]"
    flags.add_run(parser)
    flags.add_options(parser, "job", {name: settings.JOB_OPTIONS[name] for name in _JOB_OPTIONS})
    flags.add_options(
        parser, "checks", {name: option for name, option in settings.CHECK_OPTIONS.items() if name != "protect"}
    )
    flags.add_options(parser, "recovery", settings.RECOVERY_OPTIONS | settings.LIMIT_OPTIONS)
    flags.add_config_for_prices(parser)
    flags.add_output(parser)


def main(args: Namespace) -> int:
    found = find_run(args.run)
    start = found.start()
    if start.two_way:
        hint = f"have the client resume the CLI's session, whose id `agentsup show {found.id}` has"
        raise UsageError(f"run {found.id} was a two-way session, which cannot go on without its client", hint)
    changes = flags.given(args)
    notify = changes.pop("notify", None)
    changes["prices"] = {**start.policy.prices, **settings.read_config(args.config).get("prices", {})}
    job, policy = settings.build(asdict(start.job) | asdict(start.policy) | changes)
    summary = Summary(args.summary)
    run = runs.OwnedRun(found.path, patience=start.policy.grace + runs.KEEPER_PATIENCE)
    with summary.of_run(run, policy.prices), run:
        had_succeeded = run.status() == "succeeded"
        if not had_succeeded:
            job = admit(job, policy)
        elif tuple(job.verify) != tuple(start.job.verify):
            raise UsageError(
                f"run {run.id} has already succeeded, so it is not checked again", "run the command yourself"
            )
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
