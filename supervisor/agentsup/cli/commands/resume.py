"""Go on with a run that was abandoned or cancelled, or that failed for a reason you have since fixed.

Finished work is not done again. The run keeps its options, except for those given here.

examples:
  agentsup resume last
  agentsup resume 20261225-031500 --idle-timeout 1h --json
"""

from argparse import ArgumentParser, Namespace

from msgspec.structs import replace

from ...batch.state import tell_batch
from ...engine.invocation import admit
from ...store import home, runs
from .. import flags, settings
from ..driver import Form, drive


def configure(parser: ArgumentParser) -> None:
    parser.usage = "agentsup resume RUN [options]"
    flags.add_run(parser)
    options = settings.RECOVERY_OPTIONS | settings.LIMIT_OPTIONS
    flags.add_options(parser, "recovery", {name: options[name] for name in options if name != "fallback"})
    flags.add_output(parser)


def main(args: Namespace) -> int:
    found = runs.find(home.default(), args.run)
    start = found.start()
    changes = flags.given(args)
    notify = changes.pop("notify", None)
    policy = replace(start.policy, **changes)
    with runs.OwnedRun(found.path, patience=start.policy.grace + runs.KEEPER_PATIENCE) as run:
        job = start.job if run.status() == "succeeded" else admit(start.job, policy)
        run.keep_notify_command(notify)
        try:
            return drive(run, job, policy, Form(args.json, args.events, args.quiet, args.verbose))
        finally:
            result = run.result()
            if result:
                tell_batch(run, result)
