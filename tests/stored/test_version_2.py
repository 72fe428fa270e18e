"""What version 2 of the journal, with the batch state and the worktrees of its time, holds still opens whole."""

import json

import pytest

from agentsup.batch import jobs
from agentsup.testing import Say, Shell
from tests.helpers import agentsup, git, in_turn, lines
from tests.stored.samples import holds, unpack


def stored_results(stage):
    journals = sorted(stage.state.glob("runs/*/journal.jsonl"))
    return [lines(journal.read_text())[-1]["result"] for journal in journals]


def printed(stage, *words):
    return lines(agentsup(stage, *words, "--json").stdout)


@pytest.mark.parametrize("sample", ["v2-failed-worktree", "v2-finished-worktree", "v2-costed-batch", "v2-two-way"])
def test_a_run_is_shown_and_replayed_as_it_went(stage, sample):
    unpack(stage, sample)
    for result in stored_results(stage):
        run = result["run_id"]
        assert holds(printed(stage, "show", run), [result])
        assert f"Run {run} {result['status']}" in agentsup(stage, "show", run).stdout
        replayed = printed(stage, "replay", run)
        assert holds([each["failure"] for each in replayed], [attempt["failure"] for attempt in result["attempts"]])
        journal = lines((stage.state / "runs" / run / "journal.jsonl").read_text())
        decided = [record["step"]["do"] for record in journal if record["type"] == "decided"]
        assert [step["do"] for each in replayed for step in each["steps"]] == decided[1:]


def test_the_patch_of_a_failed_worktree_is_still_there(stage):
    unpack(stage, "v2-failed-worktree")
    assert "+changed" in agentsup(stage, "diff", "last").stdout


@pytest.mark.parametrize("sample", ["v2-failed-worktree", "v2-abandoned-worktree"])
def test_an_unfinished_worktree_is_resumed_onto_its_branch_with_its_earlier_work(stage, sample):
    unpack(stage, sample)
    stage.model = in_turn(Shell("echo > fixed"), Say("Fixed."))
    (result,) = printed(stage, "resume", "last")
    assert (result["status"], result["verified"]) == ("succeeded", True)
    assert [file["path"] for file in result["changes"]["files"]] == ["a.txt", "fixed"]
    assert git(stage, "diff", "--name-only", "main", result["changes"]["branch"]).split() == ["a.txt", "fixed"]


def test_a_follow_up_finds_the_worktree_of_its_session(stage):
    unpack(stage, "v2-finished-worktree")
    (earlier,) = stored_results(stage)
    stage.model = in_turn(Shell("test -e fixed && test -e dependency && echo > more"), Say("Done."))
    (result,) = printed(stage, "run", "codex", "More.", "--access=full", "--resume", earlier["session_id"])
    assert result["changes"]["branch"] == earlier["changes"]["branch"]
    assert git(stage, "diff", "--name-only", "main", result["changes"]["branch"]).split() == ["fixed", "more"]


def test_a_batch_keeps_its_results_and_what_it_has_cost(stage):
    unpack(stage, "v2-costed-batch")
    path = stage.project / "jobs.jsonl"
    (folder,) = stage.state.glob("batches/*")
    saved = {job["id"]: job for job in (json.loads(file.read_text()) for file in folder.iterdir())}
    folder.rename(folder.with_name(jobs.batch_id(path)))
    standings = {job["id"]: job for job in printed(stage, "batch", path, "--status")}
    assert standings["met"]["usage"] == saved["met"]["usage"] and saved["met"]["usage"]["estimated_cost_usd"]
    results = {job["id"]: job for job in printed(stage, "batch", path, "--access=full")}
    assert holds(results, {name: job["result"] for name, job in saved.items()})
    assert stage.launches() == []
    assert agentsup(stage, "show", saved["missing"]["run_id"], "--follow").returncode == 127
