"""The state directory, and locks that end with their process."""

import errno
import fcntl
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from agentsup_harnesses.errors import Error


class StoreError(Error):
    """The state directory cannot be used, or a stored run cannot be read or claimed."""

    exit_code = 78


class Versioned(Struct, frozen=True):
    version: int


class NewerFile(StoreError):
    pass


V = TypeVar("V", bound=Versioned)


def read_versioned(path: Path, kind: type[V], newest: int) -> V | None:
    """None if it is not there. Its version is read first, so that a newer file is told from a corrupt one."""
    try:
        data = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
    version = msgspec.json.decode(data, type=Versioned).version
    if version > newest:
        raise NewerFile(f"{path} has version {version}, which is newer", "upgrade agentsup")
    return msgspec.json.decode(data, type=kind)


def default() -> Path:
    if home := os.environ.get("AGENTSUP_HOME"):
        return Path(home).expanduser().absolute()
    usual = "~/Library/Application Support" if sys.platform == "darwin" else "~/.local/state"
    return Path(os.environ.get("XDG_STATE_HOME") or usual).expanduser().absolute() / "agentsup"


def folder(home: Path, name: str) -> Path:
    home.mkdir(0o700, parents=True, exist_ok=True)
    (home / name).mkdir(0o700, exist_ok=True)
    return home / name


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM):
            raise StoreError(
                f"out of resources: {error.strerror}", "run fewer jobs at once, or see `ulimit`"
            ) from error
        raise StoreError(
            f"cannot write to {path}: {error.strerror}",
            "set AGENTSUP_HOME to a writable directory with free space; `agentsup prune` frees some",
        ) from error


def replace_file(path: Path, data: bytes) -> None:
    """All or nothing, even through a power cut. The caller holds a lock on `path`."""
    with writing(path.parent):
        with path.with_suffix(".new").open("wb") as draft:
            draft.write(data)
            draft.flush()
            os.fsync(draft.fileno())
        os.replace(draft.name, path)


def try_lock(fd: int, how: int = fcntl.LOCK_EX) -> bool:
    """`flock`, since `lockf` would admit a second owner from the same process."""
    try:
        fcntl.flock(fd, how | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


class Claims:
    """Exclusive claims on names, shared between processes and held until `close`."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._held: dict[Path, int] = {}

    @property
    def fds(self) -> list[int]:
        return list(self._held.values())

    def take(self, name: str) -> bool:
        path = folder(self._home, "locks") / sha256(name.encode()).hexdigest()[:32]
        while path not in self._held:
            fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
            if not try_lock(fd):
                os.close(fd)
                return False
            if os.fstat(fd).st_nlink:
                self._held[path] = fd
            else:  # Its last holder removed it while we were opening it.
                os.close(fd)
        return True

    def close(self) -> None:
        while self._held:
            path, fd = self._held.popitem()
            with suppress(OSError):
                path.unlink()
            os.close(fd)
