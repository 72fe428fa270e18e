"""`--notify`: tells a command of failures, in words that are safe to post anywhere."""

import os
import tempfile

import msgspec
import trio

from agentsup_harnesses.failures import FailureClass

from .process import tree
from .result import Result

PERIOD = 900
TIMEOUT = 30


class Notifier:
    """Sends one notice for each class in a period, and every fatal one."""

    def __init__(self) -> None:
        self._quiet_until: dict[FailureClass, float] = {}

    async def failed(self, command: str | None, subject: str, result: Result, fatal: bool) -> str | None:
        """Returns a warning if the command failed."""
        if not command or not (failure := result.failure):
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
        with tempfile.NamedTemporaryFile() as stdin:
            stdin.write(msgspec.json.encode(notice) + b"\n")
            stdin.flush()
            argv = ["/bin/sh", "-c", command]
            exit, _, _ = await tree.capture(argv, cwd=os.getcwd(), env=os.environ, timeout=TIMEOUT, stdin=stdin.name)
        return None if exit.exit_code == 0 else f"The --notify command {tree.describe(exit)}."
