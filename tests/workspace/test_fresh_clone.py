"""A check in a worktree has the verdict that it would have in a fresh clone of the branch, after the setup."""

import json
import os

import pytest

from agentsup import Policy
from agentsup.testing import Say, Shell
from tests.cli.test_after import does_its_prompt, job
from tests.cli.test_batch import write as job_file
from tests.helpers import agentsup, finish, git, in_turn, rungs, start, wait_for
from tests.workspace.project import write
from tests.workspace.test_one_tree import COMMIT, DONE, delivered, passes_in_a_clone, work

ONCE = Policy(verify_rounds=0)
BUILD = "mkdir dist && cat src/*.sh > dist/app.sh"


def commit(stage, files):
    write(stage.project, files)
    git(stage, "add", "-A")
    git(stage, "commit", "-qm", "Project")


@pytest.fixture
def built(stage, repository):
    """A setup that builds, and counts how often it has run."""
    commit(stage, {"src/a.sh": "echo 1\n", ".gitignore": "dist/\nreport\n"})
    return f"echo >> {stage.root}/tmp/setups; {BUILD}"


def setups(stage):
    return len((stage.root / "tmp/setups").read_text())


@pytest.mark.parametrize(
    ("agent", "prints", "passes"),
    [
        ("echo echo 2 > src/a.sh", 2, True),
        ("echo echo 2 > src/a.sh; cp src/a.sh dist/app.sh", 2, True),
        ("echo echo 2 > src/a.sh", 1, False),
        ("echo echo 2 > src/b.sh", 1, False),
    ],
)
def test_a_setup_runs_again_if_the_work_changes_what_it_has_read(stage, built, agent, prints, passes):
    result = work(stage, agent, setup=built, verify=[f'test "$(sh dist/app.sh)" = {prints}'], policy=ONCE)
    assert (result.verified, setups(stage), result.warnings) == (passes, 2, ())


def test_and_not_otherwise(stage, built):
    if os.statvfs(stage.root).f_flag & getattr(os, "ST_NOATIME", 0):
        pytest.skip("this disk keeps no times of access")
    assert work(stage, "echo 2 > a.txt; touch fixed", setup=built, verify=["sh tests/run.sh"]).verified
    assert setups(stage) == 1


def test_the_agents_commits_and_ignored_files_outlast_that(stage, built):
    agent = f"git checkout -q --detach; echo true > src/a.sh; git add src; {COMMIT}; echo 1 > report; touch b"
    result = work(stage, agent, setup=built, verify=["sh dist/app.sh"])
    assert (delivered(stage, result), result.changes.kept) == (["b", "src/a.sh"], ("report",))
    assert "Mine" in git(stage, "log", "--format=%s", result.changes.branch).split("\n")


def test_work_that_breaks_the_setup_is_repaired(stage, built):
    result = work(stage, "mv src/a.sh src/a", "mv src/a src/b.sh", setup=built, verify=["sh dist/app.sh"])
    assert (result.verified, rungs(result)) == (True, ["initial", "repair"])
    assert "No such file" in stage.api.requests[-1].messages[-1]
    assert passes_in_a_clone(stage, result, f"{BUILD} && sh dist/app.sh")


def test_and_so_is_a_conflict_in_a_file_that_the_setup_reads(stage, built):
    stage.model = does_its_prompt
    jobs = [job(name, f"echo echo {name} > src/a.sh") for name in "ab"]
    path = job_file(stage, *jobs)
    agentsup(stage, "batch", path, "--worktree", "--setup", f"{BUILD} && sh dist/app.sh", "--verify=sh dist/app.sh")
    stage.model = in_turn(Shell("echo echo ab > src/a.sh"), Say("Mended."))
    assert agentsup(stage, "land", "--batch", path).returncode == 0


def test_no_filter_of_the_agents_runs_for_the_new_worktree(stage, built):
    plant = f"git config filter.x.smudge 'touch {stage.root}/ran; cat'; echo '* filter=x' > .gitattributes"
    result = work(stage, f"{plant}; echo true > src/a.sh", setup=built, verify=["true"])
    assert result.failure.obstacle == "check_hindered" and not (stage.root / "ran").exists()


@pytest.mark.parametrize("then", ["resume", "prune"])
def test_a_kill_in_the_second_setup_loses_nothing(stage, built, then):
    held = stage.root / "tmp/held"
    stage.model = in_turn(Shell("echo true > src/a.sh"), DONE)
    setup = f"{built}; if grep -q true dist/app.sh && mkdir {held}; then sleep 300; fi"
    process = start(stage, "run", "codex", "Go.", "--worktree", "--setup", setup, "--verify", "grep true dist/app.sh")
    wait_for(held.exists)
    process.kill()
    finish(process)
    wait_for(lambda: not stage.processes())
    assert (agentsup(stage, then, "last").returncode, len(stage.launches())) == (0, 1)
    (branch,) = git(stage, "branch", "--list", "agentsup/*", "--format=%(refname)").split()
    assert git(stage, "show", f"{branch}:src/a.sh") == "true\n"


EACH_SCRIPT = "git ls-files '*.sh' | xargs -n1 sh -n"


@pytest.mark.parametrize(
    ("agent", "check", "passes"),
    [
        ("echo 'if ((' > new.sh", EACH_SCRIPT, False),
        ("rm old.sh", EACH_SCRIPT, True),
        ("echo 2 | tee a.txt copy", "cp a.txt copy && git diff --exit-code && git diff-index --quiet HEAD", True),
        ("echo 2 > a.txt; echo >> tests/run.sh", 'test -z "$(git status --porcelain)"', True),
        ("touch new", "git clean -fdq && test -e new", True),
        ("echo true > new; chmod +x new", "./new", False),
        ("printf 'a\\r\\n' > new", "test $(wc -c < new) = 3", False),
        ('ln -s "$PWD/a.txt" new', "cat new", True),
    ],
)
def test_a_check_sees_the_work_as_git_has_it(stage, repository, agent, check, passes):
    git(stage, "config", "core.fileMode", "false")
    commit(stage, {"old.sh": "true\n", "copy": "a\n", ".gitattributes": "* text=auto\n"})
    result = work(stage, agent, verify=[check], policy=ONCE)
    assert result.verified == passes and (not passes or passes_in_a_clone(stage, result, check))
    assert not passes or "for its checks" not in git(stage, "log", result.changes.branch)


@pytest.mark.parametrize("is_killed", [False, True])
def test_the_agent_gets_its_own_head_and_index_back(stage, repository, is_killed):
    seen, held = stage.root / "seen", stage.root / "tmp/held"
    look = f"git status -sb > {seen}; touch fixed"
    stage.model = in_turn(Shell("touch staged other; git add staged"), DONE, Shell(look), DONE)
    check = f"if mkdir {held}; then sleep {300 * is_killed}; fi; test -e fixed"
    process = start(stage, "run", "codex", "Go.", "--worktree", "--verify", check, "--json")
    if is_killed:
        wait_for(held.exists)
        process.kill()
    finish(process)
    result = json.loads(agentsup(stage, "resume", "last", "--json").stdout)
    assert seen.read_text() == f"## {result['changes']['branch']}\nA  staged\n?? other\n"
