"""Old runs go, by age and then by size.

Nothing of an agent's goes that exists nowhere else. The work in a worktree is first committed to its branch, and a run
that has files which git leaves out stays until the user forces it.
"""

import os
import shutil
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

import trio
from msgspec import Struct

from agentsup_harnesses.parsing.cuts import some_of

from ..history.files import Files
from ..store import sessions
from ..store.home import Claims, StoreError
from ..store.runs import Run, every
from ..workspace import WorkspaceError

MAX_AGE = 30 * 86400
MAX_SIZE = 5 * 2**30
_INTERVAL = 3600
_TIME_TO_RETRY = 7 * 86400


class Pruning(Struct, frozen=True, kw_only=True):
    max_age: float = MAX_AGE
    max_size: int = MAX_SIZE
    spares_failed_for: float = 0  # The seconds for which a failed run stays, whatever the size.
    dry: bool = False
    force: bool = False
    say: Callable[[str], None] = lambda text: None
    check_cancelled: Callable[[], object] = lambda: None

    def prune(self, home: Path) -> list[Run]:
        """Returns the runs that it has removed.

        A run that is held always stays. So does an abandoned or cancelled one until it is old, since it is unfinished.
        """
        began = time.time()
        removed = []
        in_use = set()
        total = 0
        for run in every(home):
            self.check_cancelled()
            with suppress(FileNotFoundError):
                worktree = _files_of(run).worktree
                total += _size(run.path) + (_size(worktree.path) if worktree and worktree.path not in in_use else 0)
                if self._is_due(run, total) and self.remove(run):
                    removed.append(run)
                elif worktree:
                    in_use.add(worktree.path)
        if not self.dry:
            sessions.forget_all_but(home, in_use, older_than=began)
        return removed[::-1]

    def _is_due(self, run: Run, total: int) -> bool:
        if run.age() >= self.max_age:
            return True
        with suppress(StoreError):
            status = run.status() if total > self.max_size else None
            return status == "succeeded" or (status == "failed" and run.age() >= self.spares_failed_for)
        return False

    def remove(self, run: Run) -> bool:
        with run.held() as is_ours:
            if not is_ours:
                return False
            if not self.dry and not _has_ended(run):  # With the run goes the only way to find what it has left running.
                run.end_leftovers()
            try:
                self._let_go_of_its_files(run)
            except WorkspaceError as error:
                self.say(f"run {run.id} stays, since {error.with_hint()}")
                return False
            if not self.dry:
                shutil.rmtree(run.path)
        return True

    def _let_go_of_its_files(self, run: Run) -> None:
        from ..workspace import salvage, swaps

        files = _files_of(run)
        if files.worktree:
            swaps.put_back(run.path)
        elif swaps.is_pending(run.path):
            where = swaps.folder_of(run.path)
            if not self.force:
                raise WorkspaceError(
                    f"it was killed with some of the agent's files in {where}", "`resume` puts them back"
                )
            self.say(f"{'would delete' if self.dry else 'deleting'} the only copy of {where}")
        if not files.worktree:
            return

        with closing(Claims(run.home)) as claims:
            is_free = claims.take(sessions.claim_on(files.worktree))
            if not is_free and not files.is_cleared_away and not run.follow_up():
                raise WorkspaceError(f"another run is working in {files.worktree.path}")
            left = salvage.Leftovers(files, run.path, run.home, self.check_cancelled)
            only_copies = left.only_copies()
            if only_copies and not self.force:
                problem = f"it has the only copy of {some_of(only_copies)}"
                raise WorkspaceError(problem, "take what you need, and then `agentsup prune --force` deletes it")
            for path in only_copies:
                self.say(f"{'would delete' if self.dry else 'deleting'} the only copy of {path}")
            if not self.dry:
                branch = left.save_and_remove(f"Save the unfinished work of agentsup run {run.id}", self.force)
                if branch:
                    self.say(f"the unfinished work of run {run.id} is on the branch {branch}")


def _files_of(run: Run) -> Files:
    try:
        return Files(run.records())
    except StoreError:
        return Files()


def _size(folder: Path | str) -> int:
    return sum(os.lstat(f"{root}/{name}").st_size for root, _, names in os.walk(folder) for name in names)


def _has_ended(run: Run) -> bool:
    try:
        return run.result() is not None
    except StoreError:
        return False


async def in_background(home: Path) -> None:
    """At most once an hour. It stops when it is cancelled."""
    stamp = home / "pruned"

    def work() -> None:
        stamp.touch()
        Pruning(spares_failed_for=_TIME_TO_RETRY, check_cancelled=trio.from_thread.check_cancelled).prune(home)

    with suppress(OSError):
        if not stamp.exists() or time.time() - stamp.stat().st_mtime > _INTERVAL:
            await trio.to_thread.run_sync(work)
