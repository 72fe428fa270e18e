"""Confines itself with Landlock, and then becomes a command: `landlock.py [KIND:PATH]... -- COMMAND...`.

Landlock can only allow. So a path is hidden by allowing each of its siblings, at every level up to the root, and one
that lies below a writable folder is not hidden at all. The names in a hidden folder can still be listed.

This runs as a script, and imports nothing of ours.
"""

import ctypes
import os
import signal
import stat
import struct
import sys
from contextlib import suppress

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_PR_CAPBSET_DROP, _PR_SET_NO_NEW_PRIVS = 24, 38
# With these, root could read a disk, or another's environment: SYS_MODULE, SYS_RAWIO, SYS_ADMIN, PERFMON and BPF.
_CAPABILITIES = (16, 17, 21, 38, 39)

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _MAKE_CHAR, _MAKE_BLOCK = (1 << bit for bit in (0, 1, 2, 3, 6, 11))
_REFER, _TRUNCATE, _RESOLVE_UNIX = (1 << bit for bit in (13, 14, 16))
_RIGHTS_SINCE = {1: _REFER - 1, 2: _REFER, 3: _TRUNCATE, 9: _RESOLVE_UNIX}  # By the version of the kernel's interface.
_OF_A_FILE = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _RESOLVE_UNIX
_READ = _EXECUTE | _READ_FILE
_WRITE = ~(_MAKE_CHAR | _MAKE_BLOCK)
_SCOPES_SINCE = 6
_SIGNALS_AND_ABSTRACT_SOCKETS = 0b11

_libc = ctypes.CDLL(None, use_errno=True)


def _call(function: str, *arguments: int | bytes | None) -> int:
    result: int = getattr(_libc, function)(
        *(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    )
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


class _Ruleset:
    def __init__(self) -> None:
        version = _call("syscall", _CREATE_RULESET, None, 0, _ASK_VERSION)
        self._handled = sum(rights for since, rights in _RIGHTS_SINCE.items() if version >= since)
        scopes = _SIGNALS_AND_ABSTRACT_SOCKETS if version >= _SCOPES_SINCE else 0
        attributes = struct.pack("=QQQ", self._handled, 0, scopes)
        self._fd = _call("syscall", _CREATE_RULESET, attributes, len(attributes), 0)

    def allow(self, path: str, rights: int) -> None:
        """A link gets no rule, since what counts is where it leads."""
        with suppress(OSError):  # It is gone, or on a file system that takes no rules.
            fd = os.open(path, os.O_PATH | os.O_NOFOLLOW)
            try:
                rights &= self._handled if stat.S_ISDIR(os.fstat(fd).st_mode) else self._handled & _OF_A_FILE
                _call("syscall", _ADD_RULE, self._fd, _PATH_BENEATH, struct.pack("=Qi", rights, fd), 0)
            finally:
                os.close(fd)

    def allow_reading_around(self, hidden: list[str]) -> None:
        above = {folder for path in hidden for folder in _parents(path)} | {"/"}
        for folder in above:
            if set(hidden).isdisjoint([folder, *_parents(folder)]):
                with suppress(OSError):
                    for path in {os.path.join(folder, name) for name in os.listdir(folder)} - above - set(hidden):
                        self.allow(path, _READ)

    def enforce(self) -> None:
        for capability in _CAPABILITIES:
            with suppress(OSError):  # Only root has them to drop.
                _call("prctl", _PR_CAPBSET_DROP, capability, 0, 0, 0)
        _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        _call("syscall", _RESTRICT_SELF, self._fd, 0)


def _parents(path: str) -> list[str]:
    return [] if path == "/" else [os.path.dirname(path), *_parents(os.path.dirname(path))]


def _confine(paths: dict[str, list[str]]) -> None:
    ruleset = _Ruleset()
    disks = []
    for entry in os.scandir("/dev"):
        mode = entry.stat(follow_symlinks=False).st_mode
        if stat.S_ISBLK(mode):
            disks.append(entry.path)
        elif stat.S_ISCHR(mode) or entry.name in ("pts", "shm", "dri", "mqueue"):
            ruleset.allow(entry.path, _WRITE)
    ruleset.allow("/", _READ_DIR)
    ruleset.allow_reading_around([*paths["hidden"], *disks])
    for path in paths["readable"]:
        ruleset.allow(path, _READ)
    for path in paths["writable"]:
        ruleset.allow(path, _WRITE)
    ruleset.enforce()


def main() -> None:
    end = sys.argv.index("--")
    paths: dict[str, list[str]] = {"writable": [], "hidden": [], "readable": []}
    for word in sys.argv[1:end]:
        kind, _, path = word.partition(":")
        paths[kind].append(path)
    # Python has changed both of these for itself.
    with open("/proc/self/environ", "rb") as given:
        environment = dict(entry.split(b"=", 1) for entry in given.read().split(b"\0") if b"=" in entry)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        _confine(paths)
        os.execve(sys.argv[end + 1], sys.argv[end + 1 :], environment)
    except OSError as error:
        print(f"agentsup: cannot confine the command: {error}", file=sys.stderr)
        sys.exit(126)


if __name__ == "__main__":
    main()
