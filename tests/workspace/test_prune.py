import os
import time
from contextlib import closing
from datetime import UTC, datetime

import trio

from agentsup import Job, Policy, RunStarted
from agentsup.engine import pruning
from agentsup.history.records import Snapshotted, WorktreePlanned
from agentsup.store import journal
from agentsup.store.home import Claims
from agentsup.store.runs import OwnedRun
from agentsup.workspace import worktrees
from tests.workspace.project import InWorktree


def test_a_prune_in_the_background_gives_way_while_it_saves_a_worktree_and_loses_nothing(project, monkeypatch):
    monkeypatch.setattr(worktrees, "SECONDS", 20)
    worktree = project.plan()
    with OwnedRun.create(project.home) as run:
        work = InWorktree(worktree, run=run.id)
        (work.path / "work").write_text("half")
        job = Job("codex", "Go.")
        start = RunStarted(version=journal.VERSION, run_id=run.id, at=datetime.now(UTC), job=job, policy=Policy())
        run.journal.append(start, sync=False)
        run.journal.append(WorktreePlanned(worktree, None), sync=False)
        run.journal.append(Snapshotted(work.files.first), sync=False)
    os.utime(run.path / journal.FILE, (0, 0))

    async def cancel_once_it_has_begun():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(pruning.in_background, project.home)
            while not (project.home / "pruned").exists():
                await trio.sleep(0.01)
            nursery.cancel_scope.cancel()

    began = time.monotonic()
    with closing(Claims(project.home)) as claims:
        assert claims.take(f"worktree {worktree.path}")  # The saving waits for this.
        trio.run(cancel_once_it_has_begun)
    assert time.monotonic() - began < worktrees.SECONDS and run.path.exists()
    assert [each.id for each in pruning.Pruning().prune(project.home)] == [run.id]
    assert project.git("show", f"{worktree.branch}:work") == "half"
