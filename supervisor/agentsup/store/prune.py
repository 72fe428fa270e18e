"""Old runs go, by age and then by size."""

import os
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .home import StoreError
from .runs import JOURNAL, Run, every

MAX_AGE = 30 * 86400
MAX_SIZE = 5 * 2**30
_INTERVAL = 3600


def prune(home: Path, max_age: float = MAX_AGE, max_size: int = MAX_SIZE, dry: bool = False) -> Iterator[Run | None]:
    """Yields each run that it removes, and None for each that it keeps, so that a caller can stop early.

    A run that is held always stays. So does an abandoned or cancelled one until it is old, since it is unfinished.
    """
    young, total = [], 0
    for run in reversed(every(home)):
        with suppress(FileNotFoundError):
            journal = run.path / JOURNAL
            if time.time() - (journal if journal.exists() else run.path).stat().st_mtime < max_age:
                young.append(run)
                yield None
            else:
                yield _remove(run, dry)
    for run in reversed(young):
        with suppress(FileNotFoundError, StoreError):
            total += sum(os.lstat(f"{root}/{name}").st_size for root, _, names in os.walk(run.path) for name in names)
            yield _remove(run, dry) if total > max_size and run.status() in ("succeeded", "failed") else None


def _remove(run: Run, dry: bool) -> Run | None:
    if run.owner() is not None:
        return None
    if not dry:
        shutil.rmtree(run.path)
    return run


@contextmanager
def meanwhile(home: Path) -> Iterator[None]:
    """Prunes beside the block, at most once an hour, and gives up when the block ends."""
    stamp, done = home / "pruned", threading.Event()

    def work() -> None:
        with suppress(OSError):
            stamp.touch()
            for _ in prune(home):
                if done.is_set():
                    return

    thread = threading.Thread(target=work, daemon=True)
    if due := not stamp.exists() or time.time() - stamp.stat().st_mtime > _INTERVAL:
        thread.start()
    try:
        yield
    finally:
        done.set()
        if due:
            thread.join()
