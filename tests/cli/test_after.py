"""Jobs that wait: for others, or for a limit to reset."""

import json
import re
import subprocess
import sys

import pytest

from agentsup.testing import Say, Shell, UsageLimit
from tests.cli.test_batch import batch, write
from tests.helpers import agentsup, finish, git, lines, start, task, wait_for

DONE = Say("Done.")


def job(name, command, *after, **options):
    return {"id": name, "prompt": command, "after": list(after)} | options


def does_its_prompt(request):
    """It runs the first line of each message as a command."""
    command = task(request, -1).splitlines()[0]
    if command == "ask":
        return Say("Which one?", "question")
    return Say(f"I ran {command}.") if any(command in ran for ran, _ in request.calls) else Shell(command)


@pytest.fixture(autouse=True)
def model(stage):
    stage.model = does_its_prompt


def status(stage):
    return " ".join(agentsup(stage, "batch", stage.root / "jobs.jsonl", "--status").stdout.split())


def test_a_job_starts_from_the_merged_work_of_its_parents(stage, repository):
    write(
        stage,
        job("c", "cat a b > c", "a", "b", "idle"),
        job("a", "echo a > a"),
        job("b", "echo b > b"),
        job("idle", "true"),
    )
    done, _ = batch(stage, "--worktree", "-j1")
    changes = lines(done.stdout)[-1]["changes"]
    assert [file["path"] for file in changes["files"]] == ["c"] and git(
        stage, "show", f"{changes['branch']}:c"
    ) == "a\nb\n"


def test_behind_a_question_it_stays_pending_and_runs_once_that_is_answered(stage, repository):
    write(stage, job("a", "ask"), job("b", "cp a b", "a", verify="test -e b"), job("c", "true", "b"))
    done, statuses = batch(stage, "--worktree")
    assert (done.returncode, statuses) == (1, {"a": "failed", "b": "pending", "c": "pending"})
    assert "it waits for a (needs you)" in done.stderr and "it waits for a (needs you)" in status(stage)
    agentsup(stage, "resume", "a", "touch a")
    assert batch(stage, "--worktree")[0].returncode == 0


def test_behind_a_conflict_it_stays_pending_and_runs_once_the_parents_have_landed(stage, repository):
    write(stage, job("a", "echo 1 > a.txt"), job("b", "echo 2 > a.txt"), job("c", "cp a.txt c", "a", "b"))
    done, statuses = batch(stage, "--worktree")
    assert statuses["c"] == "pending" and "conflicts in a.txt" in done.stderr and "conflicts in a.txt" in status(stage)
    stage.model = lambda request: Shell("echo 3 > a.txt") if len(request.calls) == 1 else DONE
    agentsup(stage, "land", "a", "b")
    stage.model = does_its_prompt
    assert agentsup(stage, "batch", stage.root / "jobs.jsonl", "--worktree", "--land").returncode == 0
    assert (stage.project / "c").read_text() == "3\n"


@pytest.mark.parametrize(
    ("jobs", "words"),
    [
        ([job("a", "true", "nobody")], "unknown job 'nobody'"),
        ([job("a", "true", "a")], "cycle: a"),
        ([job("a", "true", "b"), job("b", "true", "a"), job("c", "true")], "cycle"),
        ([job("a", "true", worktree=True), job("b", "true", "a")], "would not see"),
        ([job("a", "true"), job("b", "true", "a", worktree=True)], "would not see the uncommitted work"),
    ],
)
def test_an_order_that_cannot_be_kept_is_refused_before_anything_starts(stage, repository, jobs, words):
    done = agentsup(stage, "batch", write(stage, *jobs))
    assert (done.returncode, stage.launches()) == (2, []) and words in done.stderr


def test_a_job_that_waits_for_a_reset_holds_no_slot_and_says_so(stage):
    stage.model = lambda request: UsageLimit() if request.harness == "codex" else DONE
    path = write(stage, "a", "b", {"id": "c", "prompt": "c", "harness": "claude"})
    process = start(stage, "batch", path, "-j1", "--wait-for-reset=3h", "--access=read")
    wait_for(lambda: "c succeeded" in status(stage))
    assert "waiting for the limit on codex to reset" in status(stage) and len(stage.launches()) == 2
    process.terminate()
    assert finish(process).returncode == 143


def test_the_hints_give_the_batchs_whole_command_wherever_they_are_typed(stage, repository):
    (stage.project / "a folder").mkdir()
    file = stage.root / "jobs.jsonl"
    file.write_text(
        "\n".join(
            map(json.dumps, [job("a", "ask"), job("b", "touch b", "a"), job("c", "true", verify="test -e $TMPDIR/ok")])
        )
    )
    agentsup(stage, "batch", file, "--harness", "codex", "--worktree", "--notify", ": hook-secret", "--verify-rounds=0")
    agentsup(stage, "resume", "a", "touch a")
    (stage.root / "tmp/ok").touch()
    shown = subprocess.run(
        [sys.executable, "-m", "agentsup", "batch", file, "--status"],
        cwd=stage.project / "a folder",
        env=stage.env,
        capture_output=True,
        text=True,
    ).stdout
    retry, go_on = re.findall("`(cd .*)`", shown)
    assert "hook-secret" not in shown and retry == f"{go_on} --retry-failed"
    typed = retry.replace("agentsup batch", f"{sys.executable} -m agentsup batch")
    assert subprocess.run(typed, shell=True, env=stage.env, capture_output=True).returncode == 0
    assert "3 jobs: 2 ready, 1 succeeded" in status(stage)


def test_it_waits_for_a_parents_branch_that_this_repository_lacks(stage, repository):
    write(stage, job("a", "touch a"))
    branch = lines(batch(stage, "--worktree")[0].stdout)[0]["changes"]["branch"]
    git(stage, "branch", "-D", branch)
    git(stage, "gc", "-q", "--prune=now")
    write(stage, job("a", "touch a"), job("b", "cp a b", "a"))
    done, statuses = batch(stage, "--worktree")
    assert statuses["b"] == "pending" and f"lacks the branch {branch}" in done.stderr
