"""The sandbox for a command that runs an agent's code: Landlock on Linux, and `sandbox-exec` on macOS.

A command in it may read all but the hidden paths, and write only to the writable ones. It cannot signal a process
outside, such as its keeper. The network stays open.
"""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from msgspec import Struct

from agentsup_harnesses.parsing.lines import ESCAPES

_DENIAL = r"(?i)permission denied|operation not permitted|read-only file system|EACCES|EPERM|PermissionError"
_QUOTES = "'\"`\u2018\u2019"
_PATH = rf"(?<=[{_QUOTES}])[^{_QUOTES}]*/[^{_QUOTES}]*(?=[{_QUOTES}])|(?<![\w.~/-])[\w.-]*/[^\s{_QUOTES}:,;)\]]+"
_SEATBELT = """(version 1)
(allow default)
(deny signal)
(allow signal (target same-sandbox))
(deny file-write*)
(allow file-write* (subpath "/dev"))"""
# Each line is printed if the sandbox stops what comes before it.
_TRIAL = """
touch "$1/new" || echo writes
cat "$1/hidden" || echo reads
kill -0 "$2" || echo signals
"""


class Sandbox(Struct, frozen=True, kw_only=True):
    """Its paths have no links in them."""

    writable: Sequence[str] = ()
    hidden: Sequence[str] = ()
    readable: Sequence[str] = ()  # Although they lie in a hidden folder.

    def around(self, argv: Sequence[str], platform: str = sys.platform) -> list[str]:
        if platform == "darwin":
            return ["/usr/bin/sandbox-exec", *self._seatbelt(), *argv]
        paths = [f"{kind}:{path}" for kind in self.__struct_fields__ for path in getattr(self, kind)]
        return [sys.executable, "-I", "-S", str(Path(__file__).with_name("landlock.py")), *paths, "--", *argv]

    def _seatbelt(self) -> list[str]:
        """The last rule that matches wins. Paths go in as parameters, so that they stay text."""
        rules = [("deny file-read-data", path) for path in self.hidden if not is_below(path, self.writable)]
        rules += [("allow file-read-data", path) for path in self.readable]
        rules += [("allow file-read-data file-write*", path) for path in self.writable]
        lines = [f'({rule} (subpath (param "P{number}")))' for number, (rule, _) in enumerate(rules)]
        parameters = [word for number, (_, path) in enumerate(rules) for word in ("-D", f"P{number}={path}")]
        return [*parameters, "-p", "\n".join([_SEATBELT, *lines])]

    def exposed(self) -> list[str]:
        """The hidden paths that are there, and are not hidden after all."""
        return [path for path in self.hidden if is_below(path, self.writable) and os.path.lexists(path)]

    def hides(self, path: str) -> bool:
        return is_below(path, self.hidden) and not is_below(path, [*self.readable, *self.writable])

    def denied_in(self, output: str, cwd: str) -> str | None:
        """The path of a permission error in a command's output, if it is the sandbox that has denied it."""
        for line in re.sub(ESCAPES, "", output).splitlines():
            if not re.search(_DENIAL, line):
                continue
            line = re.sub(r"^\S+: (?:line )?(?:\d+: )?(?=.*/)", "", line)  # The program that complains.
            for named in reversed(re.findall(_PATH, line.replace("\0", ""))):
                path = os.path.realpath(os.path.join(cwd, named))
                if self.hides(path) or (not is_below(path, [*self.writable, "/dev"]) and _could_be_written(path)):
                    return path
        return None


def is_below(path: str, folders: Iterable[str]) -> bool:
    return any(f"{path}/".startswith(f"{folder.rstrip('/')}/") for folder in folders)


def nearest_existing(path: str) -> str:
    return next(str(each) for each in (Path(path), *Path(path).parents) if os.path.exists(each))


def _could_be_written(path: str) -> bool:
    """With no sandbox. Words that only look like a path lead nowhere but to the root."""
    existing = nearest_existing(path)
    return existing != "/" and os.access(existing, os.W_OK)


class SandboxTrial(Struct, frozen=True):
    stops: tuple[str, ...]  # Of `writes`, `reads` and `signals`.
    complaint: str

    @property
    def holds(self) -> bool:
        """An older kernel cannot stop signals. One to the keeper fails the check, and gains nothing."""
        return {"writes", "reads"} <= set(self.stops)


@cache
def tried() -> SandboxTrial:
    """What the sandbox really stops on this system. It blocks."""
    with tempfile.TemporaryDirectory(prefix="agentsup-") as scratch:
        folder = os.path.realpath(scratch)
        Path(folder, "hidden").touch()
        argv = Sandbox(hidden=[f"{folder}/hidden"]).around(["/bin/sh", "-c", _TRIAL, "sh", folder, str(os.getpid())])
        try:
            done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, env={"PATH": os.defpath})
        except OSError as error:
            return SandboxTrial((), str(error))
    return SandboxTrial(tuple(done.stdout.decode().split()), done.stderr.decode(errors="replace").strip())
