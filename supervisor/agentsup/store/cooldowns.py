"""Limits that one run has met, so that other processes do not run into them.

A limit is one account's, on one target. Version 1 did not name the account, so its cooldowns hold for every one.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from agentsup_harnesses.verdict.failures import FailureClass

from ..decide.table import own_failure
from ..job import Target
from ..result import Failure
from .home import NewerFile, Versioned, read_versioned, replace_file, try_lock, writing

VERSION = 2
FILE = "cooldowns.json"
PROBE_EVERY = timedelta(minutes=5)
_PATIENCE = 1  # Seconds. Whoever holds the lock for longer has been suspended.
_Time = Annotated[datetime, msgspec.Meta(tz=True)]


class Cooldown(Struct, frozen=True):
    harness: str
    model: str | None
    class_: FailureClass = msgspec.field(name="class")
    until: _Time
    tried_at: _Time  # When it was met, or last probed.
    account: str | None = None
    met_at: _Time | None = None
    target: str | None = None  # Its name, if it has one.

    @property
    def key(self) -> "Key":
        return Target(self.harness, self.model, self.target), self.account


Key = tuple[Target, str | None]
AccountOf = Callable[[Target], str]


class _File(Versioned, frozen=True):
    cooldowns: list[Cooldown]


class Cooldowns(dict[Key, Cooldown]):
    """The cooldowns in force. `account_of` is asked only about a target that has one."""

    problem: str | None = None
    read_only = False

    def holds_back(self, target: Target, account_of: AccountOf, now: datetime) -> Failure | None:
        """Why not to launch; None if there is no cooldown, or it is time for a probe."""
        for found in self._of(target, account_of):
            if now - found.tried_at < PROBE_EVERY:
                return own_failure("cooling", target.harness, found.class_, found.until)
        return None

    def launching(self, target: Target, account_of: AccountOf, now: datetime) -> None:
        """This launch is the one probe."""
        for found in self._of(target, account_of):
            self[found.key] = replace(found, tried_at=now, met_at=found.met_at or found.tried_at)

    def succeeded(self, target: Target, account_of: AccountOf, began_at: datetime) -> None:
        """An attempt that began before a limit was met may have made its last request before that, too."""
        for found in self._of(target, account_of):
            if began_at > (found.met_at or found.tried_at):
                del self[found.key]

    def _of(self, target: Target, account_of: AccountOf) -> list[Cooldown]:
        found = [cooldown for (its_target, _), cooldown in self.items() if its_target == target]
        accounts = (None, account_of(target)) if found else ()
        return [cooldown for cooldown in found if cooldown.account in accounts]


@contextmanager
def edit(home: Path, now: datetime) -> Iterator[Cooldowns]:
    """The table under a lock; changes are saved. It blocks. A file that cannot be used never stops a run."""
    with writing(home):
        home.mkdir(0o700, parents=True, exist_ok=True)
        lock = (home / "cooldowns.lock").open("a")
    with lock:
        locked = _wait_for(lock.fileno())
        table = _read(home, now)
        if not locked:
            table.problem = f"Another process holds {lock.name}, so no cooldown was set or cleared."
            table.read_only = True
        before = dict(table)
        yield table
        if table != before and not table.read_only:
            replace_file(home / FILE, msgspec.json.encode(_File(VERSION, list(table.values()))))


def _wait_for(lock: int) -> bool:
    until = time.monotonic() + _PATIENCE
    while not try_lock(lock):
        if time.monotonic() > until:
            return False
        time.sleep(0.002)
    return True


def _read(home: Path, now: datetime) -> Cooldowns:
    path = home / FILE
    table = Cooldowns()
    try:
        stored = read_versioned(path, _File, VERSION)
        for cooldown in stored.cooldowns if stored else ():
            if cooldown.until > now:
                table[cooldown.key] = cooldown
    except NewerFile:
        table.problem = f"The cooldown file {path} is from a newer agentsup, and was ignored."
        table.read_only = True
    except (OSError, ValueError, RecursionError):
        table.problem = f"The cooldown file {path} was corrupt, and is set aside as {FILE}.corrupt."
        with writing(home):
            path.replace(home / f"{FILE}.corrupt")
    return table
