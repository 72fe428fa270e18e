import shutil
import subprocess
from pathlib import Path

import pytest


@pytest.fixture
def small_disk(tmp_path):
    """A real disk of 2 MiB. It is mounted in a namespace, and reached through the process that holds that."""
    mount = 'mount -t tmpfs -o size=2m none "$0" && echo mounted && cat'
    if not shutil.which("unshare"):
        pytest.skip("this system has no namespaces")
    argv = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, tmp_path]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("a tmpfs cannot be mounted here")
        yield Path(f"/proc/{holder.pid}/root{tmp_path}")
