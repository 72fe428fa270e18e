"""Each real CLI in a worktree."""

from agentsup import run_sync
from agentsup.testing import Say
from tests.helpers import git, rungs
from tests.live.conftest import opencode_too
from tests.live.test_permissions import write


@opencode_too
def test_an_edit_goes_to_the_branch_and_a_follow_up_gets_the_worktree_and_the_session_back(stage, repository, harness):
    def edit(name):
        def model(request):
            (worktree,) = stage.state.glob("worktrees/*/a.txt")
            path = worktree.with_name(name)
            return Say("Done.") if path.exists() else write(harness, path)

        return model

    # So that Codex may write to its worktree, and not to all of /tmp.
    args = ["-c", "sandbox_workspace_write.exclude_slash_tmp=true"] if harness == "codex" else []
    stage.model = edit("first")
    first = run_sync(stage.job(harness, "Write the first file.", access="edit", worktree=True, args=args))
    assert (first.status, [file.path for file in first.changes.files]) == ("succeeded", ["first"])

    stage.model = edit("second")
    second = run_sync(stage.job(harness, "And another.", access="edit", resume=first.session_id, args=args))
    assert (rungs(second), second.session_id, second.warnings) == (["initial"], first.session_id, ())
    assert "Write the first file." in "".join(stage.api.requests[-1].messages)
    assert ([file.path for file in second.changes.files], second.changes.branch) == (
        ["first", "second"],
        first.changes.branch,
    )
    assert git(stage, "diff", "--name-only", "HEAD", second.changes.branch).split() == ["first", "second"]
    assert (git(stage, "status", "-s"), len(git(stage, "worktree", "list").splitlines())) == ("", 1)
