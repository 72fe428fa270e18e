"""The user's command line: which CLI it runs, what it asks, and the exit code that it is owed."""

import os
from collections.abc import Sequence

from msgspec import Struct

import agentsup_harnesses as harnesses
from agentsup_harnesses.failures import FailureClass
from agentsup_harnesses.harness import Command, Harness, Unsupervised, Wrapper

from ..recovery.table import exit_code
from ..result import Result
from . import time_limit


class Wrapped(Struct, frozen=True):
    harness: Harness
    wrapper: Wrapper
    launcher: Sequence[str]  # The words that start the CLI.
    command: Command
    time_limits: Sequence[time_limit.TimeLimit] = ()

    def exit_code(self, result: Result, signalled: int | None) -> int:
        """The CLI's own, unless it would misreport the turn."""
        last = result.attempts[-1] if result.attempts else None
        if not last or last.stopped_by or result.status == "cancelled":
            return exit_code(result, signalled)
        if last.succeeded:
            return exit_code(result) or last.exit_code or 0
        if last.signal:
            return 128 + last.signal
        own = self.command.exit_code(last.exit_code or 0)
        was_interrupted = last.failure is not None and last.failure.class_ is FailureClass.INTERRUPTED
        was_cut_off = last.state in ("not_started", "running") or was_interrupted
        if not own and (was_cut_off or result.verified is False):
            return exit_code(result)
        return own


def take_apart(argv: Sequence[str], harness_name: str | None) -> Wrapped:
    """Raises `Unsupervised` for a command line that must run as it is."""
    harness, words = harnesses.identify(argv, harness_name)
    if not harness.wrapper:
        raise Unsupervised(f"{harness.title} cannot be wrapped")
    command = harness.wrapper.parse(argv[words:])
    is_redirected = command.or_redirection and not os.isatty(1)
    if os.isatty(0) and ((command.needs_pipe and not is_redirected) or command.prompt is None):
        raise Unsupervised
    if command.converse and harness.session_log:
        switch = harness.session_log.switched_off_by(command.args, os.environ)
        if switch:
            raise Unsupervised(f"with {switch}, a two-way session could not be resumed")
    launcher, time_limits = time_limit.take_from(argv[:words])
    return Wrapped(harness, harness.wrapper, launcher, command, time_limits)
