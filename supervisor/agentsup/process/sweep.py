"""The second line of defence, for when no keeper has proved a tree empty: find its processes by a marker.

A keeper whose supervisor has died runs this file as a script.
"""

import os
import sys
import time
from contextlib import suppress
from hashlib import sha256

TYPE_CHECKING = False
if TYPE_CHECKING:
    import psutil

_PATIENCE = 5


def marker(name: object) -> str:
    """A variable whose name, not its value, is unique, so that trees can nest."""
    return f"AGENTSUP_TREE_{sha256(os.fsencode(str(name))).hexdigest()[:16]}"


def sweep(variable: str) -> int:
    """Kills the processes that have this marker, and their descendants. Returns how many there were."""
    import psutil

    killed: set[int] = set()
    until = time.monotonic() + _PATIENCE
    while time.monotonic() < until:
        living = {
            process.pid: process
            for process in psutil.process_iter(["ppid", "status"])
            if process.pid != os.getpid() and process.info["status"] != psutil.STATUS_ZOMBIE
        }
        marked = [pid for pid, process in living.items() if _has(process, variable)]
        if not marked:
            break
        parents = {pid: process.info["ppid"] for pid, process in living.items()}
        doomed = set(_families(marked, parents))
        eldest = [pid for pid in doomed if parents[pid] not in doomed]
        # Parents first: a shell that outlived its command, however briefly, would go on to the next one.
        for pid in _families(eldest, parents):
            killed.add(pid)
            with suppress(psutil.Error):
                living[pid].kill()
    return len(killed)


def _has(process: "psutil.Process", variable: str) -> bool:
    import psutil

    try:
        return variable in process.environ()
    except (psutil.Error, OSError, SystemError):  # The last is psutil's way on macOS, for some processes.
        return False


def _families(roots: list[int], parents: dict[int, int]) -> list[int]:
    """These processes, and then their descendants, a generation at a time."""
    children: dict[int, list[int]] = {}
    for pid, parent in parents.items():
        children.setdefault(parent, []).append(pid)
    found = list(roots)
    for pid in found:
        found += children.pop(pid, [])
    return found


if __name__ == "__main__":
    sweep(sys.argv[1])
