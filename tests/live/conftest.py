"""The real CLIs, as pinned in clis/package.json, with loopback for their only network."""

import fcntl
import os
import shutil
import socket
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import console_script

BIN = Path(__file__).parent / "clis/node_modules/.bin"
OTHER_BIN = Path(__file__).parent / "clis/other/node_modules/.bin"  # Other versions, under the same names.
REAL = ["codex", "claude", "gemini"]
opencode_too = pytest.mark.parametrize("harness", [*REAL, "opencode"])  # For a scene with no call in flight.
_ISOLATED = "AGENTSUP_TESTS_ISOLATED"


def pytest_configure():
    """Starts pytest again in namespaces of its own, where the system has them."""
    if _ISOLATED in os.environ:
        with socket.socket() as line:  # SIOCSIFFLAGS, with IFF_UP
            fcntl.ioctl(line, 0x8914, struct.pack("16sh14x", b"lo", 1))
        return
    unshare = ["unshare", *["--map-root-user"] * bool(os.getuid()), "--net", "--pid", "--kill-child", "--mount-proc"]
    if shutil.which("unshare") and subprocess.run([*unshare, "true"], capture_output=True).returncode == 0:
        env = {"PATH": os.environ["PATH"], "LANG": "C.UTF-8", _ISOLATED: "1"}
        os.execvpe("unshare", [*unshare, "sh", "-c", '"$@"; exit', "sh", sys.executable, *sys.orig_argv[1:]], env)


@pytest.fixture
def real():
    clis = {name: BIN / name for name in (*REAL, "opencode", "copilot")}
    assert all(path.exists() for path in clis.values()), "the CLIs are missing: run `make test-live`"
    return clis | {"copilot": Path(__file__).parent / "clis/copilot"}


@pytest.fixture(params=REAL)
def harness(request):
    return request.param


@pytest.fixture
def program(stage, monkeypatch):
    from tests.live.sdk_program import Program  # Only these tests need the SDK.

    for name in list(os.environ):  # The SDK hands its whole environment on.
        monkeypatch.delenv(name)
    for name, value in stage.env.items():
        monkeypatch.setenv(name, value)
    (stage.home / ".config/agentsup").mkdir(parents=True)
    (stage.home / ".config/agentsup/config.toml").write_text("backoff = 0.01")
    return Program(stage, console_script(stage, "agentsup-claude"))
