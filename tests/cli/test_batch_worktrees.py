import json
import re

from agentsup.testing import Say, Shell
from tests.cli.test_batch import batch, write
from tests.helpers import NO_MODEL, agentsup, finish, git, in_turn, lines, start, wait_for


def test_fifty_jobs_that_edit_one_file_get_a_branch_each_through_a_kill_of_the_batch(stage, repository):
    def model(request):
        name = re.search(r"job-\d+", request.messages[0])[0]
        return Say("Done.") if any("edited" in output for _, output in request.calls) else Shell(edit(name))

    def edit(name):
        return f"echo {name} > a.txt; echo edited"

    stage.model = model
    names = [f"job-{number}" for number in range(50)]
    path = stage.root / "jobs.jsonl"
    path.write_text("".join(json.dumps({"id": name, "prompt": name}) + "\n" for name in names))
    words = ["batch", path, "-j16", "--harness=claude", "--access=edit", "--worktree", "--json"]
    first = start(stage, *words)
    wait_for(lambda: len(stage.launches()) >= 20)
    first.kill()
    finish(first)
    results = lines(agentsup(stage, *words).stdout)
    assert sorted(result["id"] for result in results if result["status"] == "succeeded") == sorted(names)
    for result in results:
        branch = result["changes"]["branch"]
        assert git(stage, "diff", "--name-only", "HEAD", branch) == "a.txt\n"
        assert git(stage, "show", f"{branch}:a.txt") == result["id"] + "\n"
    assert (git(stage, "status", "-s"), len(git(stage, "worktree", "list").splitlines())) == ("", 1)
    assert not list(stage.state.glob("worktrees/*"))


def test_a_prune_names_the_branch_of_a_failed_job_and_its_retry_is_told_that_the_work_is_not_there(stage, repository):
    stage.model = in_turn(Shell("echo half > work"), NO_MODEL, Say("Done."))
    write(stage, "a")
    (failed,) = lines(batch(stage, "--worktree")[0].stdout)
    pruned = agentsup(stage, "prune", "--older-than=0")
    branch = git(stage, "branch", "--list", "--format=%(refname:short)", "agentsup/*").strip()
    assert git(stage, "show", f"{branch}:work") == "half\n"
    assert f"on the branch {branch}" in pruned.stderr and pruned.stdout == f"{failed['run_id']}\nDeleted 1 run.\n"
    done, statuses = batch(stage, "--retry-failed")
    assert statuses == {"a": "succeeded"} and "job a starts over in a new worktree" in done.stderr
    prompt = stage.api.requests[-1].messages[-1]
    assert "are not in this one" in prompt and "Go on from there" not in prompt
    assert "this result leaves out its worktree and its usage" in lines(done.stdout)[0]["warnings"][-1]


def test_each_start_of_a_batch_fixes_one_base_and_its_jobs_keep_it(stage, repository):
    def model(request):
        git(stage, "commit", "-q", "--allow-empty", "-m", "Meanwhile")
        return NO_MODEL if request.messages[0].startswith("b") and not mended else Say("Done.")

    mended = False
    stage.model = model
    write(stage, "a", "b", "c")
    base = git(stage, "rev-parse", "HEAD").strip()
    assert batch(stage, "--worktree", "-j1")[1] == {"a": "succeeded", "b": "failed", "c": "succeeded"}
    mended = True
    (stage.project / "a.txt").write_text("not committed\n")
    done, _ = batch(stage, "--worktree", "--retry-failed")
    assert done.returncode == 0 and {result["changes"]["base"] for result in lines(done.stdout)} == {base}

    write(stage, "a", "b", "c", "d")
    refused = agentsup(stage, "batch", stage.root / "jobs.jsonl", "--worktree")
    assert refused.returncode == 2 and "--base HEAD" in refused.stderr
    head = git(stage, "rev-parse", "HEAD").strip()
    results = lines(batch(stage, "--worktree", "--base=HEAD")[0].stdout)
    assert {each["id"]: each["changes"]["base"] for each in results} == {"a": base, "b": base, "c": base, "d": head}
