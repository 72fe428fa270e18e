"""A run's folder: its journal, its lock, and one recording for each attempt."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from ..events import RunEnded, RunStarted
from ..history.records import Record
from ..process import sweep
from ..result import Result
from . import journal
from .home import StoreError, folder, replace_file, try_lock, writing

KEEPER_PATIENCE = 15  # The seconds that a keeper may need beyond its grace.
_LOCK = "lock"  # It holds the owner's process id. Anything added after that asks the owner to stop.
_NOTIFY = "notify"
_FOLLOWED = "followed"  # It has the id of the follow-up that has taken the run's work over.
_JOB = "job"  # Where its job's file is, under `batches`.


class RunBusy(StoreError):
    exit_code = 75


class Run:
    """A stored run, for reading."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.id = path.name
        self.home = path.parent.parent

    def attempt(self, number: int) -> Path:
        return self.path / f"attempt-{number}"

    def begun(self) -> bool:
        """False if it is only now being made, or if a full disk or a kill came before its first record."""
        try:
            with (self.path / journal.FILE).open("rb") as file:
                return file.readline().endswith(b"\n")
        except (FileNotFoundError, NotADirectoryError):
            return False

    def records(self) -> list[Record]:
        with journal.JournalReader(self.path) as reader:
            records = list(reader.read())
        if not records:
            raise StoreError(f"run {self.id} has an empty journal", "it never started; run the job again")
        return records

    def start(self) -> RunStarted:
        """The latest, which has the options in force."""
        return [record for record in self.records() if isinstance(record, RunStarted)][-1]

    def result(self) -> Result | None:
        last = self.records()[-1] if self.begun() else None
        return last.result if isinstance(last, RunEnded) else None

    def notify_command(self) -> str | None:
        path = self.path / _NOTIFY
        return os.fsdecode(path.read_bytes()) if path.exists() else None

    def follow_up(self) -> "Run | None":
        """It may have been pruned since."""
        run_id = self._note(_FOLLOWED)
        return by_id(self.home, run_id) if run_id else None

    def latest(self) -> "Run":
        """Itself, or the last of its follow-ups."""
        run = self
        while (later := run.follow_up()) and later.begun():
            run = later
        return run

    def hand_over_to(self, later: "Run") -> None:
        """The caller holds both."""
        later.link_to_job(self.job_link())
        replace_file(self.path / _FOLLOWED, later.id.encode())

    def job_link(self) -> str:
        return self._note(_JOB)

    def link_to_job(self, link: str) -> None:
        if self.job_link() != link:
            replace_file(self.path / _JOB, link.encode())

    def _note(self, name: str) -> str:
        try:
            return (self.path / name).read_text()
        except (OSError, ValueError):
            return ""

    def owner(self) -> int | None:
        """The process id of the supervisor that holds the run; 0 if only a dead one's keeper still does."""
        try:
            with (self.path / _LOCK).open("rb") as file:
                if try_lock(file.fileno(), fcntl.LOCK_SH):
                    return None
                pid = int(file.readline())
            with suppress(PermissionError):
                os.kill(pid, 0)
        except FileNotFoundError:
            return None
        except (ValueError, ProcessLookupError):
            return 0
        return 0 if _is_zombie(pid) else pid

    def status(self) -> str:
        owned = self.owner()  # Asked first: an owner writes the end before it lets go.
        last = self.records()[-1]
        if isinstance(last, RunEnded):
            return last.result.status
        return "running" if owned else "abandoned"

    def ask_to_stop(self) -> None:
        """No signal, since the owner may be a batch or someone's server, with other work to do."""
        with writing(self.path), (self.path / _LOCK).open("ab") as file:
            file.write(b"stop\n")

    def age(self) -> float:
        """The seconds since it was last written to, or kept fresh."""
        path = self.path / journal.FILE
        return time.time() - (path if path.exists() else self.path).stat().st_mtime

    def keep_fresh(self) -> None:
        """Keeps it from being pruned before a batch gets round to it."""
        with suppress(OSError):
            os.utime(self.path / journal.FILE)

    @contextmanager
    def held(self) -> Iterator[bool]:
        """Keeps an owner out, without becoming one. False if it has one."""
        with (self.path / _LOCK).open("ab") as file:
            yield try_lock(file.fileno())

    def marker(self) -> str:
        """Every process that the run starts has this variable."""
        return sweep.marker(os.path.realpath(self.path))

    def end_leftovers(self) -> int:
        """Kills what a supervisor and a keeper that died together have left. The run must have no other owner."""
        return sweep.sweep(self.marker())


class OwnedRun(Run):
    """A run that this process has locked, and may write to. Making one blocks."""

    def __init__(self, path: Path, patience: float = 0) -> None:
        super().__init__(path)
        with writing(path):
            self.lock = os.open(path / _LOCK, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
            try:
                self._claim(time.monotonic() + patience)
                os.ftruncate(self.lock, 0)
                self.lock_size = os.write(self.lock, b"%d\n" % os.getpid())
                self.journal = journal.JournalWriter(path)
            except BaseException:
                os.close(self.lock)
                raise

    @classmethod
    def create(cls, home: Path, run_id: str | None = None) -> Self:
        with writing(home):
            path = folder(home, "runs") / (run_id or new_id())
            path.mkdir(0o700, exist_ok=bool(run_id))
        return cls(path, patience=0 if run_id else 1)

    def make_folder(self, path: Path) -> Path:
        """One inside the run's. A run that is going survives the deletion of the state directory."""
        with writing(self.path):
            folder(self.home, "runs")
            path.mkdir(parents=True, exist_ok=True)
        return path

    def keep_notify_command(self, command: str | None) -> None:
        with writing(self.path):
            if command is None:
                (self.path / _NOTIFY).unlink(missing_ok=True)
            else:
                (self.path / _NOTIFY).write_bytes(os.fsencode(command))

    def _claim(self, until: float) -> None:
        while not try_lock(self.lock):  # Wait out a reader's glance, or a dead owner's keeper.
            pid = self.owner()
            if pid:
                raise RunBusy(f"run {self.id} is held by process {pid}", f"`agentsup show {self.id} --follow`")
            if time.monotonic() > until:
                raise RunBusy(f"run {self.id} is held by what is left of its last owner", "try again shortly")
            time.sleep(0.02)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.journal.close()
        fcntl.flock(self.lock, fcntl.LOCK_UN)  # Closing is not enough if the host has forked.
        os.close(self.lock)


def _is_zombie(pid: int) -> bool:
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].startswith(b"Z")
    return False


def new_id() -> str:
    """Ids sort by time."""
    now = datetime.now(UTC)
    return f"{now:%Y%m%d-%H%M%S}-{now.microsecond >> 4:04x}{os.urandom(2).hex()}"


def by_id(home: Path, run_id: str) -> Run:
    """It need not exist."""
    return Run(home / "runs" / run_id)


def every(home: Path) -> list[Run]:
    """Newest first, even those that have no journal."""
    try:
        names = [entry.name for entry in os.scandir(home / "runs") if entry.is_dir()]
    except FileNotFoundError:
        return []
    return [by_id(home, name) for name in sorted(names, reverse=True)]
