"""`resume RUN "message"`, and `--resume` of a session that a stored run owns."""

import json

import pytest

from agentsup import UsageError, run_sync
from agentsup.testing import Say, Shell
from tests.cli.test_batch import batch, write
from tests.helpers import HANG, agentsup, finish, git, in_turn, lines, start, task, wait_for

DONE = Say("Done.")
CHECK = "--verify=sh tests/run.sh"


def run(stage, *words):
    return json.loads(agentsup(stage, *words, "--json").stdout)


def paths(result):
    return [file["path"] for file in result["changes"]["files"]]


@pytest.fixture
def first(stage, repository):
    """A verified branch."""
    stage.model = in_turn(Shell("touch fixed"), Say("I made the file."))
    return run(stage, "run", "claude", "Fix it.", "--worktree", CHECK, "--verify-rounds=0")


@pytest.mark.parametrize("where", ["--worktree", "--no-worktree"])
def test_an_answer_goes_on_in_the_session_and_the_jobs_id_then_means_the_whole_work(stage, repository, where):
    stage.model = in_turn(Shell("touch half dependency"), Say("Which one?", "question"), Shell("touch fixed"), DONE)
    write(stage, "job")
    (asked,) = lines(batch(stage, where, CHECK)[0].stdout)
    result = run(stage, "resume", "job", "The second.")
    assert (result["follows"], result["session_id"], result["verified"]) == (asked["run_id"], asked["session_id"], True)
    assert task(stage.api.requests[-1], -1) == "The second." and paths(result) == ["fixed", "half"]
    assert "half" in agentsup(stage, "diff", "job").stdout
    (status,) = lines(agentsup(stage, "batch", stage.root / "jobs.jsonl", "--status", "--json").stdout)
    assert (status["run_id"], status["status"], status["usage"]["output_tokens"]) == (result["run_id"], "succeeded", 40)
    assert batch(stage)[1] == {"job": "succeeded"} and len(stage.launches()) == 2
    agentsup(stage, "prune", asked["run_id"])
    if where == "--worktree":
        assert (
            git(stage, "log", "-1", "--format=%s %H", result["changes"]["branch"])
            == f"job {result['changes']['commit']}\n"
        )
        assert result["changes"]["kept"] == ["dependency"]


@pytest.mark.parametrize("by", ["resume", "session_id", "run_id"])
def test_a_verified_branch_moves_only_to_another_verified_commit(stage, first, by):
    stage.model = in_turn(Shell("git rm -q fixed; git -c user.name=a -c user.email=a@b commit -qm Break"), DONE)
    words = ["resume", "last"] if by == "resume" else ["run", "claude", "--resume", first[by]]
    assert agentsup(stage, *words, "More.", "--no-verify").returncode == 2
    result = run(stage, *words, "More.")
    assert (result["failure"]["class"], result["follows"]) == ("verify_failed", first["run_id"])
    assert agentsup(stage, "resume", "last", "--no-verify").returncode == 2
    agentsup(stage, "prune", "last")
    assert git(stage, "rev-parse", first["changes"]["branch"]).strip() == first["changes"]["commit"]


def test_a_runs_id_is_never_taken_for_a_session_of_another_cli(stage, first):
    with pytest.raises(UsageError, match="session of claude"):
        run_sync(stage.job("codex", "More.", resume=first["run_id"]))


@pytest.mark.parametrize("command", ["resume", "wrap"])
def test_a_new_session_is_told_the_earlier_task_answer_and_changes(stage, first, command):
    stage.forget_sessions()
    stage.model = in_turn(DONE)
    wrapped = ["wrap", "--", "claude", "-p", "--resume", first["session_id"]]
    assert agentsup(stage, *(["resume", "last"] if command == "resume" else wrapped), "More.").returncode == 0
    (prompt,) = stage.api.requests[-1].messages
    assert all(words in prompt for words in ("Fix it.", "I made the file.", 'Files changed: "fixed"', "More."))


def test_it_works_while_the_user_has_the_branch_checked_out(stage, first):
    git(stage, "checkout", "-q", first["changes"]["branch"])
    (stage.project / "a.txt").write_text("mine")
    stage.model = in_turn(Shell("touch more"), DONE)
    result = run(stage, "resume", "last", "More.")
    assert git(stage, "rev-parse", "HEAD").strip() == result["changes"]["commit"]
    assert git(stage, "status", "-s") == " M a.txt\n" and (stage.project / "more").exists()


def test_a_commit_that_the_user_makes_on_the_branch_meanwhile_is_not_undone(stage, first):
    git(stage, "checkout", "-q", first["changes"]["branch"])
    users = f"cd {stage.project}; echo mine > fixed; git -c user.name=a -c user.email=a@b commit -qam Mine"
    stage.model = in_turn(Shell(f"touch more; {users}"), DONE)
    assert run(stage, "resume", "last", "More.")["failure"]["obstacle"] == "commit"
    assert git(stage, "show", "HEAD:fixed") == "mine\n"


def test_it_works_after_the_branch_has_landed_and_lands_again(stage, first):
    agentsup(stage, "land", "last")
    stage.model = in_turn(Shell("cp fixed more"), DONE)
    assert paths(run(stage, "resume", "last", "More.")) == ["more"]
    assert agentsup(stage, "land", first["run_id"]).returncode == 0 and (stage.project / "more").exists()


def test_in_place_the_users_own_edits_are_not_the_agents_and_a_bent_test_stays_guarded(stage, repository):
    stage.model = in_turn(Shell(": > tests/run.sh"), Say("May I?", "question"), DONE)
    run(stage, "run", "codex", "Fix it.", CHECK, "--protect=a.txt")
    (stage.project / "a.txt").write_text("mine")
    result = run(stage, "resume", "last", "Go on.")
    assert (paths(result), result["failure"]["obstacle"]) == (["tests/run.sh"], "check_changed")


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_a_run_can_be_looked_at_in_its_first_attempt_and_then_be_steered(stage, repository, ending):
    stage.model = in_turn(Shell("echo so far > half"), HANG, Shell("touch fixed"), DONE)
    process = start(stage, "run", "codex", "Fix it.", "--worktree", CHECK)
    wait_for(lambda: list(stage.state.glob("worktrees/*/busy")))
    assert (
        "+so far" in agentsup(stage, "diff", "last").stdout
        and "2 files changed" in agentsup(stage, "show", "last").stdout
    )
    assert agentsup(stage, "resume", "last", "Not like that.").returncode == 75
    agentsup(stage, "stop", "last") if ending == "stop" else process.kill()
    finish(process)
    wait_for(lambda: not stage.processes())
    result = run(stage, "resume", "last", "Not like that.")
    assert (result["verified"], paths(result)) == (True, ["busy", "fixed", "half"])
    assert "In flight" in stage.api.requests[-1].messages[-1]


def test_a_follow_up_that_is_killed_is_taken_up_by_its_batch_with_its_own_message(stage, repository):
    stage.model = in_turn(Say("Which one?", "question"), HANG, DONE)
    write(stage, "job")
    batch(stage, "--worktree")
    process = start(stage, "resume", "job", "The second.")
    wait_for(lambda: list(stage.state.glob("worktrees/*/busy")))
    process.kill()
    finish(process)
    assert batch(stage, "--worktree")[1] == {"job": "succeeded"}
    assert "<task>\nThe second.\n</task>" in stage.api.requests[-1].messages[-1]


def test_a_switch_that_was_set_against_the_config_file_stays_so(stage, repository):
    config = stage.root / "config.toml"
    config.write_text("sandbox = false")
    stage.model = in_turn(DONE, DONE)
    first = run(stage, "run", "codex", "Go.", "--config", config, "--sandbox")
    later = run(stage, "run", "codex", "More.", "--config", config, "--resume", first["session_id"])
    assert lines(agentsup(stage, "show", later["run_id"], "--events").stdout)[0]["job"]["sandbox"] is True
