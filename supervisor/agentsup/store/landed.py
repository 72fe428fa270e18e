"""What the latest landing made of a run's work. Only git can say whether the target still has it."""

from contextlib import suppress
from typing import Literal

import msgspec

from .home import StoreError, Versioned, read_versioned, replace_file
from .runs import Run

VERSION = 1
_FILE = "landed.json"
LandingStatus = Literal["landed", "conflict", "verify_failed", "skipped"]


class Landed(Versioned, frozen=True):
    onto: str
    status: LandingStatus
    commit: str | None = None
    reason: str | None = None


def note(run: Run, landed: Landed) -> None:
    if run.begun() and landed != of_run(run):
        replace_file(run.path / _FILE, msgspec.json.encode(landed))


def of_run(run: Run) -> Landed | None:
    with suppress(OSError, ValueError, StoreError):
        return read_versioned(run.path / _FILE, Landed, VERSION)
    return None


def has_ever(run: Run) -> bool:
    """Then a landing has deleted its branch, and not the user."""
    noted = of_run(run)
    return bool(noted and noted.commit)
