"""The check, the diff and the branch are of one tree, whatever the setup, the agent and the checks leave around it."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from agentsup import Policy, run_sync
from agentsup.testing import Say, Shell
from tests.helpers import agentsup, git, in_turn, rungs

DONE = Say("Done.")
COMMIT = "git -c user.name=a -c user.email=a@a commit -qm Mine"


def work(stage, *commands, policy=None, **options):
    """A run in a worktree. Each command is one turn's."""
    stage.model = in_turn(*[reply for command in commands for reply in (Shell(command), DONE)], DONE)
    return run_sync(stage.job("codex", "Go.", worktree=True, **options), policy=policy or Policy())


def delivered(stage, result):
    """The paths that the branch changes. They are those of the diff, and no commit on the way has another."""
    listing = git(stage, "log", "--format=", "--name-only", "--no-renames", f"HEAD..{result.changes.branch}")
    assert sorted(set(listing.split())) == [file.path for file in result.changes.files]
    return sorted(set(listing.split()))


def passes_in_a_clone(stage, result, command):
    git(stage, "clone", "-q", "--branch", result.changes.branch, ".", stage.root / "clone")
    return subprocess.run(command, shell=True, cwd=stage.root / "clone", env=stage.env).returncode == 0


def ignore(stage, rule):
    (stage.project / ".gitignore").write_text(f"{rule}\n")
    git(stage, "commit", "-qam", "Ignore")


@pytest.mark.parametrize("agent", ["touch fixed", f"touch fixed; echo more >> .env; git add -A; {COMMIT}"])
def test_what_the_setup_leaves_is_not_committed(stage, repository, agent):
    ignore(stage, ".venv/")
    (stage.project / ".venv").mkdir()
    setup = f"echo KEY=1 > .env; ln -s {stage.project}/.venv .venv"
    result = work(stage, agent, setup=setup, verify=["test -e .env -a -d .venv", "sh tests/run.sh"])
    assert result.verified and delivered(stage, result) == ["fixed"]


def test_of_a_file_that_the_setup_has_edited_only_the_agents_lines_are_committed(stage, repository):
    (stage.project / "a.txt").write_text("1\n2\n3\n4\n5\n")
    git(stage, "commit", "-qam", "Longer")
    result = work(stage, "sed -i s/5/agent/ a.txt", setup="sed -i s/1/secret/ a.txt")
    assert git(stage, "show", f"{result.changes.branch}:a.txt") == "1\n2\n3\n4\nagent\n"


def test_an_ignored_file_that_the_agent_has_forced_in_is_in_the_diff(stage, repository):
    result = work(stage, "touch dependency; git add -f dependency", verify=["test -e dependency"])
    assert result.verified and delivered(stage, result) == ["dependency"]


def test_what_a_check_creates_is_not_committed_but_its_edit_to_the_work_is(stage, repository):
    check = "mkdir -p out; date > out/coverage.xml; sed -i s/ugly/neat/ new; test -e fixed"
    result = work(stage, "echo ugly > new", "touch fixed", verify=[check])
    assert result.verified and delivered(stage, result) == ["fixed", "new"] and not result.changes.kept
    assert git(stage, "show", f"{result.changes.branch}:new") == "neat\n"


def test_in_place_too_what_a_check_creates_is_not_in_the_diff(stage, repository):
    stage.model = in_turn(Shell("touch fixed"), DONE)
    result = run_sync(stage.job("codex", "Go.", verify=["touch report.xml"]))
    assert [file.path for file in result.changes.files] == ["fixed"]


def test_a_later_check_cannot_break_what_an_earlier_one_has_passed(stage, repository):
    result = work(stage, "touch fixed", verify=["sh tests/run.sh", "rm -f fixed"], policy=Policy(verify_rounds=0))
    assert (result.status, result.verified) == ("failed", False)


def test_a_source_file_that_git_ignores_fails_the_check_and_the_repair_is_told(stage, repository):
    ignore(stage, "lib/")
    check = "sh lib/helper.sh"
    result = work(stage, "mkdir lib; echo true > lib/helper.sh", "echo > .gitignore", verify=[check])
    assert rungs(result) == ["initial", "repair"] and '"lib/helper.sh"' in stage.api.requests[2].messages[-1]
    assert delivered(stage, result) == [".gitignore", "lib/helper.sh"] and passes_in_a_clone(stage, result, check)


def test_a_file_in_a_submodule_that_is_not_checked_out_is_not_verified(stage, repository):
    git(stage, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},library")
    git(stage, "commit", "-qm", "Link")
    (stage.project / "library").mkdir()
    result = work(stage, "touch library/new", verify=["test -e library/new"], policy=Policy(verify_rounds=1))
    assert not result.verified and '"library/new"' in stage.api.requests[2].messages[-1]
    assert list(stage.state.glob("worktrees/*/library/new"))


def test_the_agents_change_to_an_ignored_file_of_the_setups_does_not_make_a_check_pass(stage, repository):
    options = {"setup": "echo old > dependency", "verify": ["grep new dependency"], "policy": Policy(verify_rounds=0)}
    assert work(stage, "echo new > dependency", **options).verified is False


def test_dependencies_that_the_agent_installs_stay_for_the_check_and_are_not_kept(stage, repository):
    result = work(stage, "mkdir node_modules; touch node_modules/a fixed", verify=["test -e node_modules/a"])
    assert result.verified and delivered(stage, result) == ["fixed"] and not result.changes.kept


def test_ignored_results_are_kept_and_only_a_forced_prune_deletes_them(stage, repository):
    ignore(stage, "dist/")
    result = work(stage, "mkdir dist; echo results > dist/report.html", verify=["true"])
    report = Path(result.changes.kept_in, "dist/report.html")
    assert result.changes.kept == ("dist/report.html",) and "dist/report.html" in agentsup(stage, "show", "last").stdout
    assert "prune --force" in agentsup(stage, "prune", "--older-than=0").stderr and report.read_text() == "results\n"
    assert str(report) in agentsup(stage, "prune", "--older-than=0", "--force").stderr and not report.exists()


def test_a_commit_that_fails_is_no_success_and_resume_makes_it_without_the_agent(stage, repository):
    obstacle = (
        stage.project / ".git/objects" / subprocess.check_output(["git", "hash-object", "/dev/null"], text=True)[:2]
    )
    git(stage, "repack", "-adq")  # So that the folder holds nothing of the base.
    stage.model = in_turn(Shell("touch fixed"), DONE)
    done = agentsup(stage, "run", "codex", "Go.", "--worktree", f"--verify=rm -rf {obstacle}; touch {obstacle}")
    assert done.returncode == 78 and "agentsup resume" in done.stderr and "verified" not in done.stderr
    obstacle.unlink()
    result = json.loads(agentsup(stage, "resume", "last", "--json").stdout)
    assert (result["verified"], len(result["checks"]), len(stage.launches())) == (True, 1, 1)
    assert git(stage, "diff", "--name-only", "HEAD", result["changes"]["branch"]) == "fixed\n"


def test_a_file_that_is_too_large_fails_the_run_and_stays(stage, repository):
    stage.model = in_turn(Shell("touch fixed; truncate -s 3G huge"), DONE)
    done = agentsup(stage, "run", "codex", "Go.", "--worktree")
    assert done.returncode == 78 and "the largest is 'huge'" in done.stderr
    next(stage.state.glob("worktrees/*/huge")).unlink()
    result = json.loads(agentsup(stage, "resume", "last", "--json").stdout)
    assert git(stage, "diff", "--name-only", "HEAD", result["changes"]["branch"]) == "fixed\n"
    assert len(stage.launches()) == 1


def test_work_whose_worktree_was_deleted_comes_back_from_its_snapshot(stage, repository):
    check = f"test -e {stage.root}/ready && test -e dependency"
    options = {"setup": "touch dependency", "verify": [check], "policy": Policy(verify_rounds=0)}
    work(stage, "touch fixed", **options)
    shutil.rmtree(next(stage.state.glob("worktrees/*")))
    (stage.root / "ready").touch()
    result = json.loads(agentsup(stage, "resume", "last", "--json").stdout)
    assert result["verified"] and len(stage.launches()) == 1 and "b/fixed" in agentsup(stage, "diff", "last").stdout
    assert git(stage, "diff", "--name-only", "HEAD", result["changes"]["branch"]) == "fixed\n"


@pytest.mark.parametrize("file", ["a.txt", "tests/test_new.sh", "check.sh"])
def test_uncommitted_work_that_could_matter_is_refused_unless_a_base_is_named(stage, repository, file):
    (stage.project / file).write_text("false\n")
    stage.model = in_turn(DONE)
    words = ["run", "codex", "Go.", "--worktree", "--verify=test ! -e check.sh"]
    done = agentsup(stage, *words)
    assert (done.returncode, stage.launches()) == (2, []) and file in done.stderr and "--base HEAD" in done.stderr
    assert agentsup(stage, *words, "--base", "HEAD").returncode == 0


def test_a_worktree_starts_at_its_base(stage, repository):
    first = git(stage, "rev-parse", "HEAD").strip()
    ignore(stage, "later")
    result = work(stage, "touch fixed", base="HEAD~")
    assert result.changes.base == first == git(stage, "rev-parse", f"{result.changes.branch}~").strip()
    assert "has no commit 'nowhere'" in agentsup(stage, "run", "codex", "Go.", "--worktree", "--base=nowhere").stderr


def test_an_inherited_git_dir_does_not_send_the_agents_commit_to_the_users_branch(stage, repository):
    before = git(stage, "rev-parse", "HEAD")
    env = stage.env | {"GIT_DIR": f"{stage.project}/.git", "GIT_INDEX_FILE": f"{stage.project}/.git/index"}
    result = work(stage, f"touch fixed; git add fixed; {COMMIT}", env=env)
    assert git(stage, "rev-parse", "HEAD") == before and git(stage, "status", "-s") == ""
    assert git(stage, "log", "-1", "--format=%s", result.changes.branch) == "Mine\n"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
def test_root_makes_no_worktree_in_another_users_repository(stage, repository):
    stage.model = in_turn(Say("Done."))
    for path in [stage.project, *stage.project.rglob("*")]:
        os.chown(path, 12345, 12345)
    done = agentsup(stage, "run", "codex", "Go.", "--worktree")
    assert (done.returncode, stage.launches()) == (2, []) and "belongs to another user" in done.stderr
    assert {path.stat().st_uid for path in stage.project.rglob("*")} == {12345}
    git(stage, "config", "--global", "safe.directory", stage.project)
    assert agentsup(stage, "run", "codex", "Go.", "--worktree").returncode == 0
