"""Old runs go, by age and then by size."""

import os
import shutil
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

import trio

from ..history.files import Files
from ..history.records import SavedWork, WorktreePlanned, WorktreeSaved
from ..store import journal, sessions
from ..store.home import Claims, StoreError
from ..store.runs import Run, every
from ..workspace import WorkspaceError

MAX_AGE = 30 * 86400
MAX_SIZE = 5 * 2**30
_INTERVAL = 3600
Warn = Callable[[str], None]
CheckCancelled = Callable[[], object]


def prune(
    home: Path,
    max_age: float = MAX_AGE,
    max_size: int = MAX_SIZE,
    dry: bool = False,
    warn: Warn = lambda _: None,
    check_cancelled: CheckCancelled = lambda: None,
) -> list[Run]:
    """Returns the runs that it has removed.

    A run that is held always stays. So does an abandoned or cancelled one until it is old, since it is unfinished.
    """
    removed = []
    young = []
    for run in reversed(every(home)):
        check_cancelled()
        with suppress(FileNotFoundError):
            if _age(run) < max_age:
                young.append(run)
            elif _remove(run, dry, warn, check_cancelled):
                removed.append(run)
    total = 0
    for run in reversed(young):
        check_cancelled()
        with suppress(FileNotFoundError, StoreError):
            total += sum(os.lstat(f"{root}/{name}").st_size for root, _, names in os.walk(run.path) for name in names)
            may_go = total > max_size and run.status() in ("succeeded", "failed")
            if may_go and _remove(run, dry, warn, check_cancelled):
                removed.append(run)
    return removed


def _age(run: Run) -> float:
    path = run.path / journal.FILE
    return time.time() - (path if path.exists() else run.path).stat().st_mtime


def _has_ended(run: Run) -> bool:
    try:
        return run.result() is not None
    except StoreError:
        return False


def _remove(run: Run, dry: bool, warn: Warn, check_cancelled: CheckCancelled) -> bool:
    if run.owner() is not None:
        return False
    if not dry:
        if not _has_ended(run):  # With the run goes the only way to find what it has left running.
            run.end_leftovers()
        try:
            saved = _save_worktree(run, check_cancelled)
        except WorkspaceError as error:
            warn(f"run {run.id} stays, since the work in its worktree could not be saved: {error}")
            return False
        if saved.branch:
            warn(f"the unfinished work of run {run.id} is on the branch {saved.branch}")
        shutil.rmtree(run.path)
    return True


def _save_worktree(run: Run, check_cancelled: CheckCancelled) -> SavedWork:
    """Commits any work to its branch."""
    files = Files()
    with suppress(StoreError):
        for record in run.records():
            if isinstance(record, WorktreePlanned | WorktreeSaved):
                files.apply(record)
    if not files.worktree or (files.saved and not files.saved.warning):
        return SavedWork()
    from ..workspace import worktrees

    with closing(Claims(run.home)) as claims:
        if not claims.take(sessions.claim_on(files.worktree)):
            raise WorkspaceError(f"another run is working in {files.worktree.path}")
        return worktrees.salvage(files.worktree, f"Save the unfinished work of agentsup run {run.id}", check_cancelled)


async def in_background(home: Path) -> None:
    """At most once an hour. It stops when it is cancelled."""
    stamp = home / "pruned"

    def work() -> None:
        stamp.touch()
        prune(home, check_cancelled=trio.from_thread.check_cancelled)

    with suppress(OSError):
        if not stamp.exists() or time.time() - stamp.stat().st_mtime > _INTERVAL:
            await trio.to_thread.run_sync(work)
