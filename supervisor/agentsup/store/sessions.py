"""Which worktree a session worked in. A CLI binds a session to its directory, so a follow-up needs that path again."""

from collections.abc import Collection
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import msgspec

from ..history.records import Worktree
from .home import StoreError, Versioned, folder, read_versioned, replace_file, writing

VERSION = 1


class SessionWorktree(Versioned, frozen=True):
    worktree: Worktree
    setup: str | None


def claim_on(worktree: Worktree) -> str:
    """The name that a run holds while it works there."""
    return f"work in {worktree.path}"


def remember(home: Path, harness: str, session: str, worktree: Worktree, setup: str | None) -> None:
    with writing(home):
        folder(home, "sessions")
    replace_file(_path(home, harness, session), msgspec.json.encode(SessionWorktree(VERSION, worktree, setup)))


def find(home: Path, harness: str, session: str) -> SessionWorktree | None:
    path = _path(home, harness, session)
    try:
        return read_versioned(path, SessionWorktree, VERSION)
    except (OSError, ValueError) as error:
        raise StoreError(f"cannot read {path}: {error}", "delete it to go on outside the worktree") from error


def _path(home: Path, harness: str, session: str) -> Path:
    return home / "sessions" / f"{sha256(f'{harness} {session}'.encode()).hexdigest()[:32]}.json"


def forget_all_but(home: Path, worktrees: Collection[str], older_than: float) -> None:
    """Drops the notes that lead to the worktree of no stored run. A newer one may be of a run that has just begun."""
    for path in home.glob("sessions/*.json"):
        with suppress(OSError, ValueError, StoreError):
            note = read_versioned(path, SessionWorktree, VERSION)
            if note and note.worktree.path not in worktrees and path.stat().st_mtime < older_than:
                path.unlink()
