"""What a run changed, and runs in worktrees."""

import json
import shutil
from pathlib import Path

import pytest

from agentsup import Policy, run_sync
from agentsup.testing import HttpError, Say, Shell, UsageLimit
from tests.helpers import HANG, agentsup, classes, finish, git, in_turn, start, wait_for

DONE = Say("Done.")


def paths(result):
    return [file.path for file in result.changes.files]


def worktrees(stage):
    return git(stage, "worktree", "list").splitlines()[1:]


def test_the_patch_has_the_runs_work_alone_and_outlives_the_repository(stage, repository):
    (stage.project / "mine.txt").write_text("an earlier edit\n")
    before = shutil.copytree(stage.project, stage.root / "before")
    work = r"echo more >> a.txt; git -c user.name=a -c user.email=a@a commit -qm x a.txt; printf '\0\1' > b.bin"
    stage.model = in_turn(Shell(work), DONE)
    result = run_sync(stage.job("codex", "Go."))
    assert paths(result) == ["a.txt", "b.bin"]
    shutil.rmtree(stage.project / ".git")
    assert agentsup(stage, "diff", "last", "--stat").stdout.endswith("2 files changed, +1 -0\n")
    (stage.root / "patch").write_text(agentsup(stage, "diff", "last").stdout)
    git(stage, "-C", before, "apply", stage.root / "patch")
    assert [(before / name).read_bytes() for name in ("a.txt", "b.bin")] == [b"a\nmore\n", b"\0\1"]


def test_without_a_repository_or_when_asked_changes_are_null(stage, request):
    stage.model = in_turn(DONE)
    assert run_sync(stage.job("codex", "Go.")).changes is None
    assert agentsup(stage, "diff", "last").returncode == 1
    request.getfixturevalue("repository")
    assert paths(run_sync(stage.job("codex", "Go."))) == []
    assert run_sync(stage.job("codex", "Go.", changes=False)).changes is None


@pytest.mark.parametrize("after_effects", ["stop", "handoff"])
def test_a_change_that_no_call_shows_is_a_side_effect(stage, repository, after_effects):
    def model(request):
        (stage.project / "unseen.txt").touch()
        return UsageLimit() if request.harness == "codex" else DONE

    stage.model = model
    result = run_sync(stage.job("codex", "Go.", fallback=["claude"]), policy=Policy(after_effects=after_effects))
    assert classes(result) == (["usage_limit"] if after_effects == "stop" else ["usage_limit", None])
    assert ("unseen.txt" in stage.api.requests[-1].messages[0]) == (after_effects == "handoff")


def test_a_worktrees_work_goes_to_its_branch_and_a_follow_up_gets_it_back(stage, repository):
    (stage.project / "mine.txt").touch()
    stage.model = in_turn(Shell("cat dependency > a.txt; pwd > where"), DONE)
    setup = "echo built > dependency"
    first = run_sync(stage.job("claude", "Build it.", worktree=True, setup=setup, verify=["grep built a.txt"]))
    branch = first.changes.branch
    assert (paths(first), worktrees(stage), git(stage, "status", "-s")) == (["a.txt", "where"], [], "?? mine.txt\n")
    assert git(stage, "show", f"{branch}:a.txt") == "built\n" and "uncommitted" in first.warnings[0]
    stage.model = in_turn(Shell('[ "$(cat where)" = "$PWD" ] && cp dependency same'), DONE)
    second = run_sync(stage.job("claude", "More.", resume=first.session_id))
    assert (paths(second), second.changes.branch, worktrees(stage)) == (["a.txt", "same", "where"], branch, [])
    assert git(stage, "log", "--format=%s", branch).split("\n")[:2] == ["More.", "Build it."]


def test_a_worktree_has_its_changes_and_its_follow_up_even_when_no_changes_are_asked_for(stage, repository):
    stage.model = in_turn(Shell("touch one"), DONE, Shell("touch two"), DONE)
    first = run_sync(stage.job("claude", "Go.", worktree=True, changes=False))
    second = run_sync(stage.job("claude", "More.", resume=first.session_id, changes=False))
    assert (paths(first), paths(second), second.changes.branch) == (["one"], ["one", "two"], first.changes.branch)
    assert git(stage, "status", "-s") == ""


def test_wrap_works_in_place_whatever_its_session_did_before(stage, repository):
    stage.model = in_turn(Shell("touch one"), DONE, Shell("touch two"), DONE)
    session = run_sync(stage.job("codex", "Go.", worktree=True)).session_id
    agentsup(stage, "wrap", "--protect=tests", "--", "codex", "exec", "resume", session, "More.")
    assert git(stage, "status", "-s") == "?? two\n"


def test_a_follow_up_cannot_pass_off_what_a_failed_run_did_to_a_protected_path(stage, repository):
    stage.model = in_turn(Shell("echo true > tests/run.sh"), DONE)
    first = run_sync(stage.job("codex", "Go.", worktree=True, protect=["tests"]), policy=Policy(verify_rounds=0))
    second = run_sync(stage.job("codex", "More.", resume=first.session_id, protect=["tests"]))
    assert (second.status, second.checks[-1].paths) == ("failed", ("tests/run.sh",))


def test_no_work_is_begun_in_a_folder_that_no_branch_could_hold(stage, repository):
    (stage.project / "dependency").mkdir()
    result = run_sync(stage.job("codex", "Go.", worktree=True, cwd=stage.project / "dependency"))
    assert (result.status, stage.launches()) == ("failed", []) and "git ignores" in result.reason


def test_a_worktree_with_no_change_leaves_no_branch(stage, repository):
    stage.model = in_turn(DONE)
    assert run_sync(stage.job("codex", "Go.", worktree=True)).changes.branch is None
    assert (git(stage, "branch", "--list", "agentsup*"), worktrees(stage)) == ("", [])


def test_a_failed_setup_is_a_launch_failure_that_shows_its_output(stage, repository):
    done = agentsup(stage, "run", "codex", "Go.", "--worktree", "--setup", "echo no-such-$((1 + 1)); exit 4")
    assert (done.returncode, stage.launches()) == (78, []) and "no-such-2" in done.stderr and "with 4" in done.stderr


def test_a_killed_run_goes_on_in_its_worktree_with_no_second_setup(stage, repository):
    stage.model = in_turn(Shell("touch before"), HANG, Shell("rm busy; touch after"), DONE)
    process = start(stage, "run", "codex", "Go.", "--worktree", "--setup", f"echo >> {stage.root}/setups")
    wait_for(lambda: list(stage.state.glob("worktrees/*/busy")))
    process.kill()
    finish(process)
    changes = json.loads(agentsup(stage, "resume", "last", "--json").stdout)["changes"]
    assert [file["path"] for file in changes["files"]] == ["after", "before"] and changes["branch"]
    assert ((stage.root / "setups").read_text(), worktrees(stage)) == ("\n", [])


def test_a_worktree_that_has_to_be_made_anew_is_set_up_anew(stage, repository):
    stage.model = in_turn(HttpError(401), DONE)
    agentsup(stage, "run", "codex", "Go.", "--worktree", "--setup=touch dependency", "--verify=test -e dependency")
    shutil.rmtree(worktrees(stage)[0].split()[0])
    resumed = agentsup(stage, "resume", "last")
    assert resumed.returncode == 0 and "The worktree is gone" in resumed.stderr
    assert "done or undone that is not on record" in stage.api.requests[-1].messages[-1]


def test_pruning_a_failed_run_saves_its_work_first(stage, repository):
    stage.model = in_turn(Shell("echo half > work"), HttpError(401))
    result = run_sync(stage.job("codex", "Go.", worktree=True))
    assert Path(worktrees(stage)[0].split()[0], "work").exists()
    assert "Deleted 1 " in agentsup(stage, "prune", "--older-than=0").stdout
    assert (git(stage, "show", f"agentsup/{result.run_id}:work"), worktrees(stage)) == ("half\n", [])


def test_a_setup_that_times_out_has_failed_whatever_it_exits_with(stage, repository):
    job = stage.job("codex", "Go.", worktree=True, setup="trap 'exit 0' TERM; sleep 300 & wait")
    result = run_sync(job, policy=Policy(tool_timeout=1))
    assert (result.status, stage.launches()) == ("failed", []) and "timed out" in result.reason


def test_the_end_of_a_long_key_in_a_setups_output_is_not_shown(stage, repository):
    setup = "echo -----BEGIN PRIVATE KEY-----; yes c2VjcmV0 | head -500; echo -----END PRIVATE KEY-----; false"
    warnings = run_sync(stage.job("codex", "Go.", worktree=True, setup=setup)).warnings
    assert warnings == ("The setup printed: [redacted]",)
