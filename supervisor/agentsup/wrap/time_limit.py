"""`timeout 5m claude ...`: the user's own limit is on the whole command, so it becomes the run's deadline.

Left in the launcher, it would look like a crash, and each attempt would get all the time again.
"""

import re
import signal
from collections.abc import Sequence
from pathlib import PurePath

from msgspec import Struct
from msgspec.structs import replace

from agentsup_harnesses.argv import Grammar
from agentsup_harnesses.harness import Unsupervised

from ..job import MAX_SECONDS, Policy

_PROGRAMS = ("timeout", "gtimeout")
_LOCAL = ("env", "nice", "ionice", "nohup", "stdbuf")
_GRAMMAR = Grammar(none="--foreground|-f --verbose|-v --preserve-status|-p", one="--signal|-s --kill-after|-k")
_KNOWN = ("", "--foreground", "--verbose", "--signal", "--kill-after")
_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_KILL = ("KILL", "SIGKILL", str(signal.SIGKILL.value))


class TimeLimit(Struct, frozen=True):
    seconds: float  # 0 is no limit.
    grace: float | None = None

    def applied_to(self, policy: Policy) -> Policy:
        if not self.seconds:
            return policy
        deadline = min(self.seconds, policy.deadline or MAX_SECONDS)
        return replace(policy, deadline=deadline, grace=policy.grace if self.grace is None else self.grace)


def take_from(launcher: Sequence[str]) -> tuple[list[str], list[TimeLimit]]:
    """The launcher without its `timeout`s, and their limits. Raises `Unsupervised` for one that we cannot keep."""
    for index, word in enumerate(launcher[:-1]):
        if PurePath(word).name in _PROGRAMS and "=" not in word:
            used, limit = _read(launcher[index + 1 : -1])
            rest, limits = take_from(launcher[index + 1 + used :])
            if index and PurePath(launcher[0]).name not in _LOCAL:  # As under ssh: only it can end that CLI.
                return list(launcher), [limit, *limits]
            return [*launcher[:index], *rest], [limit, *limits]
    return list(launcher), []


def _read(words: Sequence[str]) -> tuple[int, TimeLimit]:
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
