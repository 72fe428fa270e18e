"""The keeper: a small process that owns one CLI's whole tree, and outlives the supervisor to end it.

It runs as a script under `python -I -S`, so it imports nothing of the package and little else. Its one
argument is a socket. The supervisor sends its orders there, and later a word for why to stop; any word
after that cuts the grace short. The keeper answers once, when the tree is empty.
"""

import marshal
import os
import select
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from typing import Any
else:
    import _signal as signal  # `signal` imports enum, which would double the start-up time.

LINUX = sys.platform == "linux"
_SET_CHILD_SUBREAPER = 36
_GIVE_UP_AFTER = 10  # Seconds of SIGKILL, for a child that we may not signal or that the kernel holds.


class Keeper:
    def __init__(self, line: int, orders: "dict[str, Any]") -> None:
        self.line = line
        self.orders = orders
        self.child = 0
        self.status: int | None = None
        self.words: list[str] = []
        self.terminated: set[int] = set()
        self.poller = select.poll()  # `select` fails on descriptors above 1023.
        self.poller.register(line, select.POLLIN)
        self.signals, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        self.poller.register(self.signals, select.POLLIN)
        watched = (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
        for number in watched:
            signal.signal(number, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, watched)
        # A fork of the supervisor would hold the socket open, so watch the process itself too.
        self.parent = _pidfd(orders["parent"])
        if self.parent is not None:
            self.poller.register(self.parent, select.POLLIN)

    def keep(self) -> "dict[str, Any]":
        orders = self.orders
        litter = [path for path in orders["litter"] if not os.path.lexists(path)]
        try:
            os.chdir(orders["cwd"])
            self.child = os.posix_spawn(
                orders["argv"][0],
                orders["argv"],
                orders["env"],
                file_actions=[(os.POSIX_SPAWN_DUP2, fd, to) for to, fd in enumerate(orders["stdio"])],
                setpgroup=0,  # Not `setsid`, which Pythons built for an old glibc lack, as those of conda do.
                setsigmask=(),
                setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
            )
        except OSError as error:
            os.write(orders["stdio"][2], os.fsencode(f"{error.filename}: {error.strerror}\n"))
            not_found = isinstance(error, FileNotFoundError) and error.filename != orders["cwd"]
            return {"exit_code": 127 if not_found else 126, "empty": True}
        while self.reap() and self.status is None and not self.words:
            self.wait(None if self.parent is not None else 1)
        stopped_by = self.words[0] if self.status is None else None
        empty = self.tear_down()
        for path in litter:
            _remove_placeholder(path)
        code = -signal.SIGKILL if self.status is None else self.status
        return {"exit_code" if code >= 0 else "signal": abs(code), "stopped_by": stopped_by, "empty": empty}

    def wait(self, seconds: float | None) -> None:
        for fd, _ in self.poller.poll(None if seconds is None else max(seconds, 0) * 1000):
            try:
                data = b"" if fd == self.parent else os.read(fd, 4096)
            except OSError:
                data = b""
            if fd == self.signals:
                self.words += ["cancel"] * any(number != signal.SIGCHLD for number in data)
            elif data:
                self.words += data.decode().split()
            else:
                self.poller.unregister(fd)
                self.words = self.words or ["cancel"]
        if os.getppid() != self.orders["parent"]:
            self.words = self.words or ["cancel"]

    def reap(self) -> bool:
        """Whether any child is left. For a subreaper, having none proves that the tree is empty."""
        try:
            while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
                if reaped[0] == self.child:
                    self.status = os.waitstatus_to_exitcode(reaped[1])
        except ChildProcessError:
            return False
        return True

    def tear_down(self) -> bool:
        if not self.reap():
            return LINUX
        grace, first = self.orders["grace"], _tree()
        end = time.monotonic() + grace
        while self.reap() and len(self.words) < 2 and (left := end - time.monotonic()) > 0:
            # A CLI that sees its tool die may report the call as finished, so it gets a head start.
            self.terminate(first if left < grace / 2 else [])
            self.wait(min(left, grace / 4, 0.25))
        end = time.monotonic() + _GIVE_UP_AFTER
        while self.reap():
            if time.monotonic() > end:
                return False
            # Only our own children: until we reap them, their ids cannot pass to a stranger.
            for pid in _children().get(os.getpid(), []) if LINUX else [-self.child]:
                _kill(pid, signal.SIGKILL)
            self.wait(0.002)
        return LINUX

    def terminate(self, also: list[int]) -> None:
        """Our children, each once. What one starts in order to clean up is spared until it is orphaned."""
        if not LINUX:
            if not self.terminated:
                _kill(-self.child, signal.SIGTERM)
            self.terminated.add(self.child)
            return
        tree = _tree()
        for pid in [pid for pid in tree[1:] if pid not in self.terminated]:
            if _parent(pid) == os.getpid():
                self.terminated.add(pid)
                _kill(pid, signal.SIGTERM)
                _kill(pid, signal.SIGCONT)
            elif pid in also and (handle := _pidfd(pid)) is not None:
                self.terminated.add(pid)
                try:
                    if _parent(pid) in tree:  # Checked after opening, in case the id has been reused.
                        signal.pidfd_send_signal(handle, signal.SIGTERM)
                        signal.pidfd_send_signal(handle, signal.SIGCONT)
                except OSError:
                    pass
                os.close(handle)


def _pidfd(pid: int) -> int | None:
    try:
        return os.pidfd_open(pid)
    except (AttributeError, OSError):
        return None


def _kill(pid: int, number: int) -> None:
    try:  # noqa: SIM105 (contextlib is slow to import)
        os.kill(pid, number)
    except OSError:
        pass


def _proc(pid: int, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


def _pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()] if LINUX else []


def _parent(pid: int) -> int:
    fields = _proc(pid, "stat").rpartition(b")")[2].split(None, 2)
    return int(fields[1]) if fields else 0


def _children() -> dict[int, list[int]]:
    children: dict[int, list[int]] = {}
    for pid in _pids():
        children.setdefault(_parent(pid), []).append(pid)
    return children


def _tree() -> list[int]:
    """This process and its descendants, parents first."""
    children, tree = _children(), [os.getpid()]
    for parent in tree:
        tree += children.pop(parent, [])
    return tree


def _remove_placeholder(path: str) -> None:
    try:
        if os.listdir(path):
            return
        # Another run's sandbox may be using it as a mount point, which removing it would detach.
        point = b" %s " % os.fsencode(os.path.realpath(path)).replace(b" ", rb"\040")
        if not any(point in _proc(pid, "mountinfo") for pid in _pids()):
            os.rmdir(path)
    except OSError:
        pass


def main(line: int) -> None:
    with open(line, "rb", buffering=0, closefd=False) as stream:
        data, size = b"", int.from_bytes(stream.read(8))
        while len(data) < size and (more := stream.read(size - len(data))):
            data += more
    orders = marshal.loads(data)
    for fd in (line, *orders["stdio"], *orders["locks"]):
        os.set_inheritable(fd, False)
    if LINUX:
        import ctypes

        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    report = Keeper(line, orders).keep()
    report["ended_at"] = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    text = repr(report).replace("'", '"').replace("None", "null").replace("True", "true").replace("False", "false")
    for target in (orders["exit_file"], line):  # The file is for a supervisor that has died.
        try:
            with open(target, "w", closefd=target != line) as file:
                file.write(text + "\n")
        except OSError:
            pass
    os._exit(0)


if __name__ == "__main__":
    main(int(sys.argv[1]))
