"""What the keeper asks of the system. A process may end at any moment, so none of this raises."""

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal as signal
else:
    import _signal as signal  # `signal` imports enum, which would double the start-up time.

_SET_NAME = 15
_SET_CHILD_SUBREAPER = 36


def become_subreaper(name: str) -> None:
    """The name keeps the keeper out of the way of `pkill python`."""
    import ctypes

    libc = ctypes.CDLL(None)
    libc.prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    libc.prctl(_SET_NAME, name.encode(), 0, 0, 0)


def read(fd: int) -> bytes:
    try:
        return os.read(fd, 65536)
    except OSError:
        return b""


def write(fd: int, data: bytes) -> None:
    try:
        while data:
            data = data[os.write(fd, data) :]
    except OSError:
        pass


def pidfd(pid: int) -> int | None:
    try:
        return os.pidfd_open(pid)
    except (AttributeError, OSError):
        return None


def kill(pid: int, number: int) -> bool:
    try:
        os.kill(pid, number)
    except OSError:
        return False
    return True


def session(pid: int) -> int | None:
    try:
        return os.getsid(pid)
    except OSError:
        return None


def arguments(pid: int) -> list[str]:
    """On Linux. A process that has exited has none."""
    return [os.fsdecode(word) for word in _about(pid, "cmdline").split(b"\0")[:-1]]


def terminate_if_child_of(family: list[int], pid: int) -> None:
    handle = pidfd(pid)
    if handle is None:
        return
    try:
        if _parent(pid) in family:  # Checked after opening, in case the id has been reused.
            signal.pidfd_send_signal(handle, signal.SIGTERM)
            signal.pidfd_send_signal(handle, signal.SIGCONT)
    except OSError:
        pass
    os.close(handle)


def is_suspended(pid: int) -> bool:
    if os.path.isdir("/proc/self"):
        return _about(pid, "stat").rpartition(b") ")[2].startswith(b"T")
    with os.popen(f"PATH=/bin:/usr/bin ps -o stat= -p {pid} 2>/dev/null") as state:
        return state.read().strip().startswith("T")


def parents() -> dict[int, int]:
    """Of every process, on Linux."""
    return {pid: _parent(pid) for pid in _pids()}


def family(root: int, parents: dict[int, int]) -> list[int]:
    """A process and its descendants, parents first."""
    children: dict[int, list[int]] = {}
    for pid, parent in parents.items():
        children.setdefault(parent, []).append(pid)
    found = [root]
    for pid in found:
        found += children.pop(pid, [])
    return found


def listing() -> dict[int, tuple[int, int]]:
    """The parent and the group of every process. It needs only `ps`."""
    with os.popen("PATH=/bin:/usr/bin exec ps -A -o pid= -o ppid= -o pgid= 2>/dev/null") as lines:
        return {pid: (parent, group) for pid, parent, group in (map(int, line.split()) for line in lines)}


def remove_placeholder(path: str) -> None:
    try:
        if os.listdir(path):
            return
        # Another run's sandbox may be using it as a mount point, which removing it would detach.
        point = b" %s " % os.fsencode(os.path.realpath(path)).replace(b" ", rb"\040")
        if not any(point in _about(pid, "mountinfo") for pid in _pids()):
            os.rmdir(path)
    except OSError:
        pass


def _pids() -> list[int]:
    names = os.listdir("/proc") if os.path.isdir("/proc") else []
    return [int(name) for name in names if name.isdigit()]


def _about(pid: int, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


def _parent(pid: int) -> int:
    fields = _about(pid, "stat").rpartition(b")")[2].split(None, 2)
    return int(fields[1]) if fields else 0
