"""Pruning deletes nothing of an agent's that exists nowhere else."""

import os
import shutil
import time

import pytest
import trio

from agentsup import run_sync
from agentsup.engine import pruning
from agentsup.testing import HttpError, Shell
from tests.helpers import agentsup, git, in_turn


def failed(stage, command):
    stage.model = in_turn(Shell(command), HttpError(401))
    return run_sync(stage.job("codex", "Go.", worktree=True))


def prune_in_the_background(stage):
    (stage.state / "pruned").unlink(missing_ok=True)
    trio.run(pruning.in_background, stage.state)


def grow_old(stage, days):
    for path in stage.state.glob("runs/*/journal.jsonl"):
        os.utime(path, (time.time() - days * 86400,) * 2)


def test_the_ignored_results_of_a_failed_run_outlast_any_prune_but_a_forced_one(stage, repository):
    result = failed(stage, "echo results > dependency; touch work")
    (only_copy,) = stage.state.glob("worktrees/*/dependency")
    grow_old(stage, 99)
    prune_in_the_background(stage)
    assert "Deleted 0" in agentsup(stage, "prune").stdout and only_copy.exists()
    assert str(only_copy) in agentsup(stage, "prune", "--force", "--dry-run").stderr and only_copy.exists()
    assert str(only_copy) in agentsup(stage, "prune", "--force").stderr and not only_copy.exists()
    assert git(stage, "diff", "--name-only", "HEAD", f"agentsup/{result.run_id}") == "work\n"


def test_the_size_limit_counts_worktrees_but_spares_a_failed_run_while_it_may_be_retried(stage, repository):
    failed(stage, "mkdir node_modules; truncate -s 6G node_modules/big")
    prune_in_the_background(stage)
    assert list(stage.state.glob("worktrees/*/node_modules"))
    grow_old(stage, 8)
    prune_in_the_background(stage)
    assert not [*stage.state.glob("runs/*"), *stage.state.glob("worktrees/*"), *stage.state.glob("sessions/*")]


@pytest.mark.parametrize("command", ["true", "touch work"])
def test_a_branch_that_the_user_has_checked_out_stays_where_it_is(stage, repository, command):
    branch = f"agentsup/{failed(stage, command).run_id}"
    git(stage, "switch", "-q", "--ignore-other-worktrees", branch)
    head = git(stage, "rev-parse", "HEAD")
    done = agentsup(stage, "prune", "--older-than=0")
    assert "Deleted 1" in done.stdout and (git(stage, "rev-parse", "HEAD"), git(stage, "status", "-s")) == (head, "")
    if command != "true":
        assert git(stage, "diff", "--name-only", "HEAD", done.stderr.split()[-1].rstrip(".")) == "work\n"


def test_a_run_whose_repository_is_gone_goes_once_its_worktree_has(stage, repository):
    failed(stage, "touch work")
    shutil.rmtree(stage.project / ".git")
    assert "Deleted 0" in agentsup(stage, "prune", "--older-than=0").stdout
    shutil.rmtree(next(stage.state.glob("worktrees/*")))
    assert "Deleted 1" in agentsup(stage, "prune", "--older-than=0").stdout


def test_the_work_of_a_failed_run_whose_worktree_was_deleted_is_saved_from_its_snapshot(stage, repository):
    result = failed(stage, "touch work")
    shutil.rmtree(next(stage.state.glob("worktrees/*")))
    agentsup(stage, "prune", "--older-than=0")
    assert git(stage, "diff", "--name-only", "HEAD", f"agentsup/{result.run_id}") == "work\n"
