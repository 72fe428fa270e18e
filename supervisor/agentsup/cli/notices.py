"""`--notify`: tells a command of failures, in words that are safe to post anywhere."""

import os

import msgspec
import trio

from agentsup_harnesses.verdict.failures import FailureClass

from ..process import commands, tree
from ..result import Result

PERIOD = 900
TIMEOUT = 30


class Notifier:
    """Sends one notice for each class in a period, and every fatal one."""

    def __init__(self) -> None:
        self._quiet_until: dict[FailureClass, float] = {}

    async def failed(self, command: str | None, subject: str, result: Result, fatal: bool) -> str | None:
        """Returns a warning if the command failed."""
        failure = result.failure
        if not command or not failure:
            return None
        if not fatal and trio.current_time() < self._quiet_until.get(failure.class_, 0):
            return None
        self._quiet_until[failure.class_] = trio.current_time() + PERIOD
        notice = {
            "message": f"agentsup: {subject} failed on {result.harness}. {failure.message}",
            "class": failure.class_,
            "resets_at": failure.resets_at,
            "fatal": fatal,
            "harness": result.harness,
            "run_id": result.run_id,
        }
        orders = tree.Command(argv=commands.shell(command), cwd=os.getcwd(), env=os.environ, time_limit=TIMEOUT)
        done = await commands.capture(orders, stdin=msgspec.json.encode(notice) + b"\n")
        return None if done.exit.succeeded else f"The --notify command {commands.describe(done.exit)}."
