import json
import re

from agentsup.testing import Say, Shell
from tests.helpers import agentsup, finish, git, lines, start, wait_for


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
