"""The user's command line: which CLI it runs, what it asks, and the exit code that it is owed."""

import os
import re
import signal
from collections.abc import Sequence
from pathlib import PurePath

from msgspec import Struct
from msgspec.structs import replace

import agentsup_harnesses as harnesses
from agentsup_harnesses.harness import CommandLine, Harness, Unsupervised, UnsupervisedSession, Wrapper
from agentsup_harnesses.parsing.command_lines import Grammar
from agentsup_harnesses.verdict.failures import FailureClass

from ..decide.table import exit_code
from ..options import Policy
from ..result import Result
from ..values import MAX_SECONDS

_PROGRAMS = ("timeout", "gtimeout")
_LOCAL = ("env", "nice", "ionice", "nohup", "stdbuf")
_GRAMMAR = Grammar(none="--foreground|-f --verbose|-v --preserve-status|-p", one="--signal|-s --kill-after|-k")
_KNOWN = ("", "--foreground", "--verbose", "--signal", "--kill-after")
_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_KILL = ("KILL", "SIGKILL", str(signal.SIGKILL.value))


class TimeLimit(Struct, frozen=True):
    """`timeout 5m claude ...`: the user's own limit is on the whole command, so it becomes the run's deadline.

    Left in the launcher, it would look like a crash, and each attempt would get all the time again.
    """

    seconds: float  # 0 is no limit.
    grace: float | None = None

    def applied_to(self, policy: Policy) -> Policy:
        if not self.seconds:
            return policy
        deadline = min(self.seconds, policy.deadline or MAX_SECONDS)
        return replace(policy, deadline=deadline, grace=policy.grace if self.grace is None else self.grace)


def without_timeouts(launcher: Sequence[str]) -> tuple[list[str], list[TimeLimit]]:
    """The launcher without its `timeout`s, and their limits. Raises `Unsupervised` for one that we cannot keep."""
    for index, word in enumerate(launcher[:-1]):
        if PurePath(word).name in _PROGRAMS and "=" not in word:
            used, limit = _read_timeout(launcher[index + 1 : -1])
            rest, limits = without_timeouts(launcher[index + 1 + used :])
            if index and PurePath(launcher[0]).name not in _LOCAL:  # As under ssh: only it can end that CLI.
                return list(launcher), [limit, *limits]
            return [*launcher[:index], *rest], [limit, *limits]
    return list(launcher), []


def _read_timeout(words: Sequence[str]) -> tuple[int, TimeLimit]:
    """Its options end at the duration. Returns how many words are its own, too."""
    for used in range(1, len(words) + 1):
        args = _GRAMMAR.scan([word for word in words[:used] if word != "--"])
        unknown = args.without(*_KNOWN)
        if unknown:
            raise Unsupervised(f"agentsup cannot do what timeout's {unknown[0].name} does")
        duration = args.value("")
        if duration is None:
            continue
        kill_after = args.value("--kill-after")
        grace = None if kill_after is None else _seconds(kill_after) or None
        is_kill = (args.value("--signal") or "").upper() in _KILL
        return used, TimeLimit(_seconds(duration), 0 if is_kill else grace)
    raise Unsupervised("its timeout has no duration")


def _seconds(text: str) -> float:
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+)([smhd]?)", text, re.ASCII)
    if not found:
        raise Unsupervised(f"agentsup cannot read timeout's duration {text!r}")
    return min(float(found[1]) * _UNITS[found[2]], MAX_SECONDS)


class Wrapped(Struct, frozen=True):
    harness: Harness
    wrapper: Wrapper
    launcher: Sequence[str]  # The words that start the CLI.
    command: CommandLine
    time_limits: Sequence[TimeLimit] = ()

    def exit_code(self, result: Result, signalled: int | None, for_sdk: bool) -> int:
        """The CLI's own, unless it would misreport the turn. An SDK's program judges a whole turn for itself."""
        last = result.last_attempt
        if not last or last.stopped_by or result.status == "cancelled":
            return exit_code(result, signalled)
        if last.succeeded:
            return exit_code(result) or last.exit_code or 0
        if last.signal:
            return 128 + last.signal
        own = self.command.exit_code(last.exit_code or 0)
        was_interrupted = last.failure is not None and last.failure.class_ is FailureClass.INTERRUPTED
        was_cut_off = last.state in ("not_started", "running") or was_interrupted
        if not own and (was_cut_off or result.verified is False or not for_sdk):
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
            raise UnsupervisedSession(f"with {switch}, a two-way session could not be resumed")
    launcher, time_limits = without_timeouts(argv[:words])
    return Wrapped(harness, harness.wrapper, launcher, command, time_limits)
