"""The second line of defence, for when no keeper has proved a tree empty: find its processes by a marker.

A keeper whose supervisor has died runs this file as a script.
"""

import os
import sys
import time
from contextlib import suppress
from hashlib import sha256

_PATIENCE = 5


def marker(name: object) -> str:
    """A variable whose name, not its value, is unique, so that trees can nest."""
    return f"AGENTSUP_TREE_{sha256(os.fsencode(str(name))).hexdigest()[:16]}"


def sweep(*markers: str) -> int:
    """Kills the processes that have one of these variables, and their descendants. Returns how many there were."""
    import psutil

    killed: set[int] = set()
    until = time.monotonic() + _PATIENCE
    while time.monotonic() < until:
        found = set()
        children: dict[int, list[psutil.Process]] = {}
        for process in psutil.process_iter(["environ", "ppid", "status"]):
            if process.pid == os.getpid() or process.info["status"] == psutil.STATUS_ZOMBIE:
                continue
            children.setdefault(process.info["ppid"], []).append(process)
            if any(name in (process.info["environ"] or ()) for name in markers):
                found.add(process)
        if not found:
            break
        doomed = list(found)
        for process in doomed:
            doomed += children.pop(process.pid, [])
            killed.add(process.pid)
            with suppress(psutil.Error):
                process.kill()
    return len(killed)


if __name__ == "__main__":
    sweep(*sys.argv[1:])
