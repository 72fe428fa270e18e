"""A check in a worktree has the verdict that it would have in a fresh clone of the branch, after the setup."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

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


@pytest.fixture(autouse=True)
def outside_tmp(monkeypatch):
    """All of /tmp is open to a check."""
    monkeypatch.setattr(tempfile, "tempdir", "/var/tmp")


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
    assert work(stage, "echo 2 > a.txt", setup=built, verify=["grep 2 a.txt"]).verified
    assert setups(stage) == 1


@pytest.mark.parametrize(
    ("setup", "agent", "check"),
    [
        ("cp src/a.sh $TMPDIR/app.sh", "echo false > src/a.sh", "sh $TMPDIR/app.sh"),
        ("cp src/a.sh a.txt", "echo false > src/a.sh", "sh a.txt"),
        (f"{BUILD}; cat more.sh >> dist/app.sh || true", "echo false > more.sh", "sh dist/app.sh"),
        ("mkdir dist; git ls-files 'src/*' | xargs cat > dist/app.sh", "echo false > src/b.sh", "sh dist/app.sh"),
        ("mkdir dist; ls src > dist/list", "rm src/a.sh; touch a.txt", "grep a.sh dist/list"),
        (BUILD, "echo 2 > a.txt", "sed -i s/1/2/ src/a.sh; test $(sh dist/app.sh) = 1"),
    ],
)
def test_what_the_setup_made_of_the_old_files_verifies_nothing(stage, built, setup, agent, check):
    assert work(stage, agent, setup=setup, verify=[check], policy=ONCE).failure.class_ == "verify_failed"


@pytest.mark.parametrize(
    ("agent", "passes"),
    [("echo true > tests/run.sh", False), ("rm tests/run.sh", False), ("touch fixed; echo : >> tests/run.sh", True)],
)
def test_a_test_that_the_setup_builds_must_pass_as_it_was(stage, built, agent, passes):
    setup = "mkdir dist; find . -name run.sh | xargs cat /dev/null > dist/all.sh"
    result = work(stage, agent, setup=setup, verify=["sh dist/all.sh"], policy=ONCE)
    assert result.verified == passes and result.checks[-1].paths == ("tests/run.sh",)
    assert ".trial" not in git(stage, "worktree", "list")


def test_a_file_that_the_setup_derives_from_the_work_joins_it_and_its_other_edits_do_not(stage, built):
    commit(stage, {"lock": "echo 1\n", "old": ""})
    setup = "cp src/a.sh lock; echo local >> a.txt; sed -i s/TOKEN/local/ old new || true"
    turns = ["echo echo 2 > src/a.sh; echo TOKEN | tee old new", "echo echo 3 > src/a.sh"]
    result = work(stage, *turns, setup=setup, verify=["git diff --exit-code lock && grep 3 lock"])
    assert (result.verified, delivered(stage, result)) == (True, ["lock", "new", "old", "src/a.sh"])
    assert "local" not in git(stage, "diff", "HEAD", result.changes.branch)


def test_the_setups_line_stays_out_though_the_agent_edits_the_next(stage, repository):
    commit(stage, {"conf": "host=prod\nport=1\n"})
    result = work(stage, "sed -i s/1/2/ conf", setup="sed -i s/prod/local/ conf")
    assert git(stage, "show", f"{result.changes.branch}:conf") == "host=prod\nport=2\n"


def test_a_setup_may_install_hooks_again_but_not_in_the_repository(stage, built):
    setup = 'cp src/a.sh "$(git rev-parse --git-path hooks)/x" && git config a.b "$(cat src/a.sh)"'
    result = work(stage, "echo agents > src/a.sh", setup=setup, verify=["true"], access="edit")
    assert result.verified and agentsup(stage, "land", "last").returncode == 0
    assert (stage.project / ".git/hooks/x").read_text() == git(stage, "config", "a.b") == "echo 1\n"


@pytest.mark.parametrize(
    ("setup", "check"),
    [
        ('cp "$(git rev-parse --git-common-dir)/../report" .', "test -s report"),
        ('cp "$AGENTSUP_CHECKOUT/report" .', "test -s report"),
        ("git rev-parse HEAD > report; sleep 1", "git rev-parse HEAD | cmp report"),
        ("H=$(git rev-parse --git-path hooks)/x; test -L $H || ln -s ../../a.txt $H", "true"),
        ("git remote remove origin; git remote add up /none || git remote set-url up /none", "git config --local a.b"),
        ("true", "test $(git symbolic-ref refs/remotes/origin/HEAD) = refs/remotes/origin/main"),
    ],
)
def test_git_answers_a_repeated_setup_and_a_check_as_it_would_the_user(stage, built, setup, check):
    write(stage.project, {"report": "secret"})
    git(stage, "config", "a.b", 'c "d"')
    git(stage, "update-ref", "refs/remotes/origin/main", "HEAD")
    git(stage, "symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/main")
    result = work(stage, "echo : > src/a.sh", setup=f"{built} && {{ {setup}; }}", verify=[check], access="edit")
    assert (result.verified, setups(stage), rungs(result)) == (True, 2, ["initial"])


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs git-lfs")
def test_a_setup_runs_again_among_files_of_git_lfs(stage, built, monkeypatch):
    monkeypatch.setenv("HOME", str(stage.home))
    stage.env["PATH"] += os.pathsep + os.path.dirname(shutil.which("git-lfs"))
    git(stage, "lfs", "install", "--local")
    commit(stage, {".gitattributes": "*.bin filter=lfs -text\n", "big.bin": "data"})
    assert work(stage, "echo : > src/a.sh", setup=built, verify=["grep data big.bin"]).verified and setups(stage) == 2


@pytest.mark.skipif(not shutil.which("git-crypt"), reason="needs git-crypt")
def test_a_setup_unlocks_git_crypt_anew_in_each_worktree(stage, built):
    key = stage.root / "tmp/key"
    subprocess.run(f"git-crypt init && git-crypt export-key {key}", shell=True, cwd=stage.project, env=stage.env)
    commit(stage, {".gitattributes": "secret filter=git-crypt\n", "secret": "old\n"})
    subprocess.run(["git-crypt", "lock"], cwd=stage.project, env=stage.env, check=True)
    turns = ["touch fixed; echo : >> tests/run.sh", "echo new > secret"]
    setup = f"git-crypt unlock {key} && cat tests/*"
    checks = ["sh tests/run.sh", "grep -x -e old -e new secret"]
    result = work(stage, *turns, setup=setup, verify=checks, access="edit")
    assert result.verified and agentsup(stage, "resume", "last", "More.").returncode == 0
    stored = subprocess.check_output(["git", "show", f"{result.changes.branch}:secret"], cwd=stage.project)
    assert stored.startswith(b"\0GITCRYPT") and "secret" in git(stage, "diff", "--stat", "HEAD", result.changes.branch)
    assert agentsup(stage, "land", "last").returncode == 0 and (stage.project / "secret").read_bytes() == stored


def test_the_setup_of_a_job_that_builds_on_another_is_confined(stage, built):
    stage.model = does_its_prompt
    path = job_file(stage, job("a", "echo 'touch ~/out || true' > src/a.sh"), job("b", "touch b", "a"))
    assert agentsup(stage, "batch", path, "--worktree", "--setup", "sh src/a.sh; touch ~/$$ || true").returncode == 0
    assert len([file for file in stage.home.iterdir() if file.name.isdigit() or file.name == "out"]) == 1


def test_no_filter_runs_from_a_repository_that_the_agents_code_makes_in_the_setup(stage, built):
    plant = "git init -q n; cd n; git config filter.x.clean 'touch $HOME/ran; cat'; echo '* filter=x' > .gitattributes"
    (stage.root / "tmp/plant").write_text(plant)
    result = work(stage, "cp $TMPDIR/plant src/a.sh", setup="sh src/a.sh", verify=["test -d n"], access="edit")
    assert result.verified and not (stage.home / "ran").exists()


@pytest.mark.parametrize(
    ("need", "flags"), [("mkdir $TMPDIR/db", []), (": ${GITHUB_TOKEN:?}", ["--pass-env=GITHUB_TOKEN"])]
)
def test_no_repair_is_paid_for_a_setup_that_fails_without_the_work_too(stage, built, need, flags):
    stage.model = in_turn(Shell("echo true > src/a.sh"), DONE)
    stage.env["GITHUB_TOKEN"] = "made-up"
    done = agentsup(stage, "run", "codex", "Go.", "--worktree", "--setup", f"{need} && {BUILD}", "--verify=true")
    assert done.returncode == 78 and "even without the agent's work" in done.stderr and "--pass-env" in done.stderr
    shutil.rmtree(stage.root / "tmp/db", ignore_errors=True)
    assert (agentsup(stage, "resume", "last", *flags).returncode, len(stage.launches())) == (0, 1)


def test_finished_work_that_breaks_the_setup_is_repaired_under_a_later_check(stage, built):
    work(stage, "mv src/a.sh src/a", "mv src/a src/b.sh", setup=built)
    assert json.loads(agentsup(stage, "resume", "last", "--verify=sh dist/app.sh", "--json").stdout)["verified"]


def test_a_large_file_of_the_setups_that_the_agent_has_written_to_is_kept_and_not_checked(stage, built):
    setup = f"{BUILD}; truncate -s 5M dist/db"
    result = work(
        stage, "echo results >> dist/db; echo : > src/a.sh", setup=setup, verify=["! grep -q results dist/db"]
    )
    assert result.verified and Path(result.changes.kept_in, "dist/db").read_bytes().endswith(b"results\n")


@pytest.mark.skipif(not shutil.which("git-crypt"), reason="needs git-crypt")
def test_a_check_can_ask_git_about_an_encrypted_file(stage, repository):
    subprocess.run(["git-crypt", "init"], cwd=stage.project, env=stage.env, check=True)
    commit(stage, {".gitattributes": "secret filter=git-crypt\n", "secret": "old\n"})
    check = "touch -t 203001010000 secret; git diff --exit-code"
    assert work(stage, "echo new > secret", verify=[check], access="edit", policy=ONCE).verified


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


@pytest.mark.parametrize("then", ["resume last", "resume last More.", "prune last --force"])
def test_a_kill_in_the_second_setup_loses_nothing(stage, built, then):
    held = stage.root / "tmp/held"
    stage.model = in_turn(Shell("echo true > src/a.sh; touch report"), DONE)
    setup = f"{built}; if grep -q true dist/app.sh && mkdir {held}; then sleep 300; fi"
    process = start(stage, "run", "codex", "Go.", "--worktree", "--setup", setup, "--verify", "grep true dist/app.sh")
    wait_for(held.exists)
    process.kill()
    finish(process)
    wait_for(lambda: not stage.processes())
    assert (agentsup(stage, *then.split()).returncode, len(stage.launches())) == (0, 1 + then.count("More"))
    assert "prune" in then or list(stage.state.glob("runs/*/kept/report"))
    (branch,) = git(stage, "branch", "--list", "agentsup/*", "--format=%(refname)").split()
    assert git(stage, "show", f"{branch}:src/a.sh") == "true\n"


@pytest.mark.parametrize("then", ["resume last", "prune last"])
def test_nor_does_one_in_the_trial_of_the_original_tests(stage, built, then):
    stage.model = in_turn(Shell("touch fixed; echo : >> tests/run.sh"), DONE)
    held = stage.root / "tmp/held"
    setup = f"cat tests/run.sh; case $PWD in *.trial) mkdir {held} && sleep 300;; esac; true"
    process = start(stage, "run", "codex", "Go.", "--worktree", "--setup", setup, "--verify=sh tests/run.sh")
    wait_for(held.exists)
    process.kill()
    finish(process)
    wait_for(lambda: not stage.processes())
    assert agentsup(stage, *then.split()).returncode == 0 and not list(stage.state.glob("worktrees/*"))
    (branch,) = git(stage, "branch", "--list", "agentsup*", "--format=%(refname)").split()
    assert git(stage, "show", f"{branch}:tests/run.sh").endswith(":\n")


EACH_SCRIPT = "git ls-files '*.sh' | xargs -n1 sh -n"


@pytest.mark.parametrize(
    ("agent", "check", "passes"),
    [
        ("echo 'if ((' > new.sh", EACH_SCRIPT, False),
        ("rm old.sh", EACH_SCRIPT, True),
        ("echo 2 | tee a.txt copy", "cp a.txt copy && git diff --exit-code && git diff-index --quiet HEAD", True),
        ("echo 2 > a.txt; echo >> tests/run.sh", 'test -z "$(git status --porcelain)"', True),
        ("touch new", "git symbolic-ref HEAD && git describe --all HEAD~", True),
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


@pytest.mark.parametrize("setup", ["true", "cat a.txt"])
@pytest.mark.parametrize("is_killed", [False, True])
def test_the_agent_gets_its_own_head_and_index_back(stage, repository, is_killed, setup):
    seen, held = stage.root / "seen", stage.root / "tmp/held"
    look = f"git status -sb > {seen}; touch fixed"
    stage.model = in_turn(Shell("touch staged other; git add staged"), DONE, Shell(look), DONE)
    check = f"if mkdir {held}; then sleep {300 * is_killed}; fi; test -e fixed"
    process = start(stage, "run", "codex", "Go.", "--worktree", "--setup", setup, "--verify", check, "--json")
    if is_killed:
        wait_for(held.exists)
        process.kill()
    finish(process)
    result = json.loads(agentsup(stage, "resume", "last", "--json").stdout)
    assert seen.read_text() == f"## {result['changes']['branch']}\nA  staged\n?? other\n"


def test_a_follow_up_can_mend_unchecked_work_that_breaks_the_setup(stage, built):
    work(stage, "mv src/a.sh src/a", "mv src/a src/b.sh", setup=built)
    done = agentsup(stage, "resume", "last", "Mend it.")
    assert done.returncode == 0 and "The setup fails on the work so far" in done.stderr
