"""A scratch world for agent CLIs: a home, a project, an environment built from nothing, and a scripted API."""

import json
import os
import shlex
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Literal, Self

import psutil

import agentsup_harnesses as harnesses

from ..options import Job
from .api import DIALECTS, ScriptedAPI
from .apis import save
from .script import Model, Reply, Request

# It notes its process id, which `exec` hands on to the CLI, and acts on the cue if there is one.
_SHIM = """#!/bin/sh
case " $* " in *" mcp list "*|" db "*|" api "*|*" --version "*) exec {cli} "$@";; esac
echo $$ {name} > {notes}/pid; : > {notes}/launches/$$
if [ -e {notes}/cue ]; then
  read cue < {notes}/cue; rm {notes}/cue
  case $cue in
    die-at-start) kill -9 $$;;
    die-at-end) {cli} "$@"; kill -9 $$;;
    launcher) {cli} "$@"; exit;;
  esac
fi
exec {cli} "$@"
"""
_SIMULATE = (
    "import sys; sys.path.append(sys.argv[1]); from agentsup.testing.sim import main; main(sys.argv[2], sys.argv[3:])"
)


class Stage:
    """While it is entered, the CLIs on `env["PATH"]` talk to `model`.

    They are simulated, except for those that `real` gives an executable for. On leaving, whatever is
    still running here is killed and the files are deleted.
    """

    def __init__(self, model: Model, real: Mapping[str, str | os.PathLike[str]] | None = None) -> None:
        self.model = model
        self._real = dict(real or {})
        self._servers: dict[str, dict[str, Any]] = {}
        self._watchers: list[threading.Thread] = []
        self._holding: list[threading.Thread] = []
        self._over = threading.Event()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self.root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="agentsup-"))).resolve()
            self.home = self.root / "home"
            self.project = self.root / "project"
            self.state = self.root / "state"
            self._notes = self.root / "tmp/stage"  # A CLI can write there even from inside our sandbox.
            for folder in (self.home, self.project, self.root / "bin", self._notes / "launches"):
                folder.mkdir(parents=True)
            self.api = stack.enter_context(ScriptedAPI(self._ask, crash=self.kill))
            stack.callback(self._clear)
            self.env = {
                "HOME": str(self.home),
                "PATH": os.pathsep.join([str(self.root / "bin"), *self._node(), "/usr/bin", "/bin"]),
                "TMPDIR": str(self.root / "tmp"),
                "LANG": "C.UTF-8",
                "TZ": "UTC",
                "AGENTSUP_HOME": str(self.state),
            }
            self._install()
            self._configure()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def job(self, harness: str, prompt: str, **options: Any) -> Job:
        """A job in this project and environment, trusted and with full access unless `options` say otherwise."""
        defaults: dict[str, Any] = {"cwd": self.project, "env": self.env, "access": "full", "trust": True}
        return Job(harness, prompt, **defaults | options)

    def add_mcp_server(self, name: str, script: str, **settings: object) -> None:
        """Configures a server for every CLI. `script` is for /bin/sh, and `kill -9 $PPID` takes the CLI down."""
        self._servers[name] = {"command": "/bin/sh", "args": ["-c", script], **settings}
        self._configure()

    def cue(self, cue: Literal["die-at-start", "die-at-end", "launcher"]) -> None:
        """The next launch gets SIGKILL before any output or after all of it; or it runs under a launcher."""
        (self._notes / "cue").write_text(f"{cue}\n")

    def kill(self, *, launcher: bool = False, number: int = signal.SIGKILL) -> None:
        """Signals the latest CLI: the process that does the work, or else the one that was launched."""
        with suppress(psutil.Error, OSError, ValueError):
            process, name = self._latest()
            if not launcher and name in self._real and DIALECTS[name].has_launcher:
                process = min(process.children() or [process], key=psutil.Process.create_time)
            if self._owns(process):
                process.send_signal(number)

    def when(self, condition: Callable[[], object], action: Callable[[], object], hold_model: bool = False) -> None:
        """Does `action` on a thread, as soon as `condition` holds. With `hold_model`, requests wait for that."""

        def watch() -> None:
            while not self._over.wait(0.002):
                if condition():
                    action()
                    return

        thread = threading.Thread(target=watch, daemon=True)
        thread.start()
        self._watchers.append(thread)
        if hold_model:
            self._holding.append(thread)

    def output(self) -> str:
        """What the latest CLI has printed, if it is alive and its stdout is a file."""
        with suppress(psutil.Error, OSError, ValueError):
            process, _ = self._latest()
            for file in process.open_files():
                if file.fd == 1:
                    return Path(file.path).read_text(errors="replace")
        return ""

    def launches(self) -> list[float]:
        """When each CLI was started, as `time.time()`."""
        return sorted(path.stat().st_mtime for path in (self._notes / "launches").iterdir())

    def forget_sessions(self) -> None:
        for folder in (".simulated/sessions", *(dialect.sessions for dialect in DIALECTS.values())):
            shutil.rmtree(self.home / folder, ignore_errors=True)

    def processes(self) -> list[psutil.Process]:
        """Every live process that was started with this stage's environment."""
        return [process for process in psutil.process_iter() if self._owns(process)]

    def _owns(self, process: psutil.Process) -> bool:
        try:
            return process.pid != os.getpid() and process.environ().get("HOME") == str(self.home)
        except (psutil.Error, OSError, SystemError):
            return False

    def _latest(self) -> tuple[psutil.Process, str]:
        pid, name = (self._notes / "pid").read_text().split()
        return psutil.Process(int(pid)), name

    def _ask(self, request: Request) -> Reply:
        if self._holding and self.output():  # A CLI that prints nothing before its first reply has to get that one.
            for thread in self._holding:
                thread.join()
        return self.model(request)

    def _node(self) -> list[str]:
        node = shutil.which("node") if self._real else None
        return [os.path.dirname(node)] if node else []

    def _install(self) -> None:
        for harness in harnesses.every():
            cli = [sys.executable, "-I", "-S", "-c", _SIMULATE, str(Path(__file__).parents[2]), harness.name]
            if harness.name in self._real:
                cli = [os.path.abspath(self._real[harness.name])]
            shim = self.root / "bin" / harness.programs[0]
            shim.write_text(_SHIM.format(cli=shlex.join(cli), name=harness.name, notes=shlex.quote(str(self._notes))))
            shim.chmod(0o755)

    def _configure(self) -> None:
        port = int(self.api.url.rpartition(":")[2])
        save(self.home / ".simulated/config.json", json.dumps({"port": port, "servers": self._servers}))
        for name, dialect in DIALECTS.items():
            if name in self._real:
                self.env |= dialect.configure(self.home, self.api.url, self._servers)
            elif dialect.names_servers_in_files:
                dialect.configure(self.home, self.api.url, self._servers)

    def _clear(self) -> None:
        self._over.set()
        for thread in self._watchers:
            thread.join()
        until = time.monotonic() + 10
        while time.monotonic() < until:
            left = self.processes()
            if not left:
                return
            for process in left:
                with suppress(psutil.Error):
                    process.kill()
