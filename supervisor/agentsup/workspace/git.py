"""The one way in which git is called: bounded, cancellable, and deaf to what an agent left in the repository.

We run outside the agent's sandbox, and a repository's configuration can name programs. So a command that reads or
writes working files runs in a stand-in (see `standin.py`), and never sees that configuration. The repository itself
is asked only for settings, refs and commits, with hooks and transports switched off.
"""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO

from msgspec import Struct, field
from msgspec.structs import replace

from . import WorkspaceError

CheckCancelled = Callable[[], object]
POLL_SECONDS = 0.05
MAX_OUTPUT_BYTES = 512 * 2**20

USERS_PATH = "AGENTSUP_USERS_PATH"  # The variable that has the whole PATH, for the user's own filters.

_NOTHING_RUNS = (f"core.hooksPath={os.devnull}", "core.fsmonitor=", "commit.gpgSign=false", "gc.auto=0")
_INHERITED = ("GIT_AUTHOR_", "GIT_COMMITTER_", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM")
_GIVEN_SETTINGS = ("GIT_CONFIG_COUNT", "GIT_CONFIG_KEY_", "GIT_CONFIG_VALUE_")
_ENVIRONMENT = {
    "GIT_ALLOW_PROTOCOL": "none",  # A partial clone fetches what it lacks, through programs that it names itself.
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_TERMINAL_PROMPT": "0",
    "LC_ALL": "C",
}


class Bounds(Struct, frozen=True):
    """What ends one operation early, however many calls of git it takes."""

    seconds: float
    check_cancelled: CheckCancelled
    started: float = field(default_factory=time.monotonic)

    def check(self) -> None:
        self.check_cancelled()
        if time.monotonic() - self.started > self.seconds:
            raise WorkspaceError(f"it took more than {self.seconds:g} s")


@contextmanager
def bounded(what: str, seconds: float, check_cancelled: CheckCancelled) -> Iterator[Bounds]:
    """One operation. Whatever goes wrong in it is a WorkspaceError that begins "cannot `what`"."""
    try:
        yield Bounds(seconds, check_cancelled)
    except WorkspaceError as error:
        raise type(error)(f"cannot {what}: {error}", error.hint) from error
    except OSError as error:
        raise WorkspaceError(f"cannot {what}: {error}") from error


def search_path(untrusted: Iterable[Path]) -> str:
    """PATH without the folders in which an agent could have put a `git` or a `git-lfs`, such as a project's .venv."""
    roots = list(untrusted)
    folders = [folder for folder in os.get_exec_path() if os.path.isabs(folder)]
    return os.pathsep.join(
        folder for folder in folders if not any(Path(os.path.realpath(folder)).is_relative_to(root) for root in roots)
    )


class Git(Struct, frozen=True):
    bounds: Bounds
    git_dir: Path
    cwd: Path
    search_path: str
    environment: Mapping[str, str] = {}
    settings: tuple[str, ...] = ()
    max_output: int = MAX_OUTPUT_BYTES
    locks: tuple[int, ...] = ()  # Git inherits them, so one that outlives a killed supervisor is waited for.
    main_checkout: Path | None = None  # Of the repository, if that is where it was found.

    def using(self, *settings: str, **environment: str | Path) -> "Git":
        added = {name: str(value) for name, value in environment.items()}
        return replace(self, settings=(*self.settings, *settings), environment={**self.environment, **added})

    def text(self, *args: str, stdin: bytes = b"", allow: int = 0) -> str:
        return os.fsdecode(self.run(*args, stdin=stdin, allow=allow)).removesuffix("\n")

    def records(self, *args: str, stdin: bytes = b"", allow: int = 0) -> list[str]:
        """The output of a command that was given -z."""
        return os.fsdecode(self.run(*args, stdin=stdin, allow=allow)).split("\0")[:-1]

    def resolve(self, revision: str) -> str | None:
        return self.text("rev-parse", "--quiet", "--verify", revision, allow=1) or None

    def run(self, *args: str, stdin: bytes | IO[bytes] = b"", allow: int = 0) -> bytes:
        """`allow` is an exit status besides 0 that is an answer and no failure."""
        with tempfile.TemporaryFile() as output:
            self.write(output, *args, stdin=stdin, allow=allow)
            output.seek(0)
            return output.read()

    def write(self, output: IO[bytes], *args: str, stdin: bytes | IO[bytes] = b"", allow: int = 0) -> None:
        self.bounds.check()
        program = shutil.which("git", path=self.search_path)
        if not program:
            raise WorkspaceError("git is not installed", "install git, or put it on PATH")
        settings = [word for setting in (*_NOTHING_RUNS, *self.settings) for word in ("-c", setting)]
        with tempfile.TemporaryFile() if isinstance(stdin, bytes) else nullcontext(stdin) as source:
            if isinstance(stdin, bytes):
                source.write(stdin)
            source.seek(0)
            with subprocess.Popen(
                [program, *settings, *args],
                cwd=self.cwd,
                env=self._environment(),
                stdin=source,
                stdout=output,
                stderr=subprocess.PIPE,
                pass_fds=self.locks,
                start_new_session=True,
            ) as process:
                complaint = self._wait(process, output)
        if process.returncode not in (0, allow):
            raise WorkspaceError(f"git {args[0]}: {_cause(complaint) or f'exit status {process.returncode}'}")

    def discovering(self) -> "Git":
        """Git that finds its repository as the user's own would, and so refuses the same ones."""
        given = {name: value for name, value in os.environ.items() if name.startswith(_GIVEN_SETTINGS)}
        return self.using(GIT_DIR="", **given)

    def _environment(self) -> dict[str, str]:
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("GIT_") or name.startswith(_INHERITED)
        }
        ours = {"PATH": self.search_path, USERS_PATH: search_path(()), "GIT_DIR": str(self.git_dir)}
        environment = {**inherited, **_ENVIRONMENT, **ours, **self.environment}
        return {name: value for name, value in environment.items() if value or name != "GIT_DIR"}

    def _wait(self, process: subprocess.Popen[bytes], output: IO[bytes]) -> bytes:
        try:
            while True:
                with suppress(subprocess.TimeoutExpired):
                    complaint = process.communicate(timeout=POLL_SECONDS)[1]
                if os.fstat(output.fileno()).st_size > self.max_output:
                    raise WorkspaceError(f"git printed more than {self.max_output // 2**20} MiB")
                if process.returncode is not None:
                    return complaint
                self.bounds.check()
        finally:
            _end(process)


def _end(process: subprocess.Popen[bytes]) -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):  # On SIGTERM git removes its lock files.
        if process.returncode is None:
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, number)
                process.wait(0.5)


def _cause(complaint: bytes) -> str:
    lines = complaint[-2000:].decode(errors="backslashreplace").splitlines()
    errors = [line.partition(": ")[2] for line in lines if line.startswith(("error: ", "fatal: "))]
    cause = "; ".join((errors or lines)[-3:])
    return cause if cause.isprintable() else repr(cause)


def nul_separated(records: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{record}\0" for record in records))
