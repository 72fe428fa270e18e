"""Limits that one run has met, so that other processes do not run into them."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Struct

from agentsup_harnesses.failures import Failure, FailureClass, failure

from .home import Versioned, replace_file, writing

VERSION = 1
FILE = "cooldowns.json"
PROBE_EVERY = timedelta(minutes=5)
_Time = Annotated[datetime, msgspec.Meta(tz=True)]


class Cooldown(Struct, frozen=True):
    harness: str
    model: str | None
    class_: FailureClass = msgspec.field(name="class")
    until: _Time
    tried_at: _Time  # When it was met, or last probed.


class _File(Versioned, frozen=True):
    cooldowns: list[Cooldown]


Key = tuple[str, str | None]


class Table(dict[Key, Cooldown]):
    """The cooldowns in force, by harness and model."""

    problem: str | None = None

    def holds_back(self, key: Key, now: datetime) -> Failure | None:
        """Why not to launch; None if there is no cooldown, or it is time for a probe."""
        if not (found := self.get(key)) or now - found.tried_at >= PROBE_EVERY:
            return None
        return failure(found.class_, f"{found.harness}/cooldown/active", resets_at=found.until)

    def launching(self, key: Key, now: datetime) -> None:
        """This launch is the one probe."""
        if key in self:
            self[key] = msgspec.structs.replace(self[key], tried_at=now)


@contextmanager
def edit(home: Path, now: datetime) -> Iterator[Table]:
    """The table under a lock; changes are saved. A file that cannot be read never stops a run."""
    path, table, keep = home / FILE, Table(), False
    with writing(home):
        home.mkdir(0o700, parents=True, exist_ok=True)
        lock = (home / "cooldowns.lock").open("a")
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            data = path.read_bytes()
            if keep := msgspec.json.decode(data, type=Versioned).version > VERSION:
                table.problem = f"The cooldown file {path} is from a newer agentsup, and was ignored."
            else:
                stored = msgspec.json.decode(data, type=_File).cooldowns
                table.update({(c.harness, c.model): c for c in stored if c.until > now})
        except FileNotFoundError:
            pass
        except (OSError, ValueError, RecursionError):
            table.problem = f"The cooldown file {path} was corrupt, and is set aside as {FILE}.corrupt."
            with writing(home):
                path.replace(home / f"{FILE}.corrupt")
        before = dict(table)
        yield table
        if table != before and not keep:
            replace_file(path, msgspec.json.encode(_File(VERSION, list(table.values()))))
