import os
import time
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import trio

from agentsup import Job, Policy, RunStarted
from agentsup.engine import pruning
from agentsup.history.records import WorktreePlanned
from agentsup.store import journal
from agentsup.store.home import Claims
from agentsup.store.runs import OwnedRun
from agentsup.workspace import worktrees
from tests.workspace.project import never


def test_a_prune_in_the_background_gives_way_while_it_saves_a_worktree_and_loses_nothing(project, monkeypatch):
    monkeypatch.setattr(worktrees, "SECONDS", 20)
    worktree = project.plan()
    worktrees.create(worktree, never)
    Path(worktree.path, "work").write_text("half")
    with OwnedRun.create(project.home) as run:
        job = Job("codex", "Go.")
        start = RunStarted(version=journal.VERSION, run_id=run.id, at=datetime.now(UTC), job=job, policy=Policy())
        run.journal.append(start, sync=False)
        run.journal.append(WorktreePlanned(worktree, None), sync=False)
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
    assert [each.id for each in pruning.prune(project.home)] == [run.id]
    assert project.git("show", f"{worktree.branch}:work") == "half"
