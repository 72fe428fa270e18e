"""`land`, where the user has been at work on the branches, or one job has a hand in another's check."""

import shlex

import pytest

from agentsup.testing import Say
from tests.cli.test_after import does_its_prompt, job, status
from tests.cli.test_batch import write
from tests.cli.test_land import CLASH, PAIR, branches, commit, land, night, repairs_with
from tests.helpers import agentsup, git


@pytest.fixture(autouse=True)
def model(stage, repository):
    git(stage, "branch", "-M", "main")
    stage.model = does_its_prompt


def has(stage, path, branch="main"):
    return bool(git(stage, "ls-tree", branch, path))


@pytest.mark.parametrize("words", [["uses", "renames"], ["renames", "--verify=test -e a.txt"]])
def test_the_hint_does_not_land_what_was_refused(stage, words):
    night(stage, *(each | {"verify_rounds": 0} for each in PAIR))
    hint = agentsup(stage, "land", *words, "--no-repair").stderr.partition("to land the work")[2].split("`")[1]
    assert agentsup(stage, *shlex.split(hint)[1:]).returncode == 1 and has(stage, "a.txt")


def test_a_branch_that_the_user_has_deleted_does_not_land_until_it_is_back(stage):
    night(stage, job("a", "touch a"), job("child", "touch child", "a"), job("b", "touch b"))
    git(stage, "branch", "-D", branches(stage)[0])
    assert "has been deleted" in status(stage)
    done, statuses = land(stage)
    assert statuses == {"a": "skipped", "child": "skipped", "b": "landed"} and not has(stage, "a")
    git(stage, *shlex.split(done.stderr.partition("has been deleted")[2].split("`")[1])[1:])
    assert land(stage)[0].returncode == 0 and has(stage, "child")


def test_one_that_the_user_has_squashed_has_landed(stage):
    night(stage, job("a", "touch a"))
    git(stage, "merge", "--squash", *branches(stage))
    git(stage, "commit", "-qm", "Squashed")
    git(stage, "branch", "-D", *branches(stage))
    head = git(stage, "rev-parse", "HEAD")
    assert land(stage)[1] == {"a": "landed"} and git(stage, "rev-parse", "HEAD") == head


@pytest.mark.parametrize("lock", ["index.lock", "refs/heads/main.lock"])
def test_a_move_that_has_failed_is_not_finished_by_the_landing_of_another_job(stage, lock):
    night(stage, job("bad", "touch bad; echo 1 > a.txt"), job("good", "touch good"))
    (stage.project / ".git" / lock).touch()
    assert agentsup(stage, "land", "bad").returncode == 78
    (stage.project / ".git" / lock).unlink()
    assert agentsup(stage, "land", "good").returncode == 0
    assert (has(stage, "bad"), has(stage, "good"), git(stage, "status", "-s")) == (False, True, "")


def test_only_a_branch_of_the_users_is_a_target(stage):
    commit(stage, "second", "")
    night(stage, job("a", "touch a"), job("b", "touch b"))
    assert land(stage, "--onto=main~1")[0].returncode == 2
    git(stage, "switch", "-q", branches(stage)[0])
    done, _ = land(stage)
    assert (done.returncode, len(branches(stage))) == (2, 2) and "the branch of a job" in done.stderr


def test_a_branch_that_is_being_rebased_does_not_move(stage):
    night(stage, job("a", "touch a"))
    commit(stage, "mine", "")
    git(stage, "-c", "sequence.editor=sed -i s/^pick/edit/", "rebase", "-qi", "HEAD~")
    done, statuses = land(stage, "--onto=main")
    assert (statuses, len(branches(stage))) == ({"a": "skipped"}, 1) and "being rebased" in done.stderr


def test_a_batch_lands_on_the_branch_that_it_began_on(stage):
    switch = f"git -C {stage.project} switch -qc other; touch a"
    done = agentsup(stage, "batch", write(stage, job("a", switch)), "--worktree", "--land")
    assert (has(stage, "a"), has(stage, "a", "other")) == (True, False) and "main is now at" in done.stderr


def test_the_status_repeats_the_batchs_target(stage):
    git(stage, "branch", "dev")
    agentsup(stage, "batch", write(stage, *CLASH), "--worktree", "--land", "--onto", "dev", "--no-repair")
    assert "jobs.jsonl --onto dev`" in status(stage).partition("to land the work")[2]


def test_a_child_alone_must_pass_the_check_of_the_parent_that_comes_with_it(stage):
    night(stage, job("p", "touch p p2", verify="test -e p"), job("c", "rm p", "p"), job("good", "touch good", "p"))
    assert agentsup(stage, "land", "c", "--no-repair").returncode == 1 and not has(stage, "p2")
    assert agentsup(stage, "land", "good").returncode == 0 and has(stage, "p")


def test_a_child_does_not_bring_back_the_version_that_its_parent_has_replaced(stage):
    night(stage, job("p", "touch old"), job("c", "touch c", "p"))
    night(stage, job("p", "touch new"), job("c", "touch c", "p"))
    done, statuses = land(stage)
    assert statuses == {"p": "landed", "c": "skipped"} and "earlier version of p" in done.stderr
    assert not has(stage, "old")


def test_a_child_starts_from_what_the_user_has_added_to_its_parent(stage):
    night(stage, job("p", "touch p"))
    git(stage, "switch", "-q", *branches(stage))
    commit(stage, "mine", "")
    git(stage, "switch", "-q", "main")
    assert night(stage, job("p", "touch p"), job("c", "cp mine c", "p", verify="test -e c")).returncode == 0


def test_verified_work_lands_once_the_user_has_made_room_though_its_repair_has_failed(stage):
    night(stage, *PAIR)
    stage.model = lambda request: Say("Done.")
    assert land(stage)[1] == {"uses": "landed", "renames": "verify_failed"}
    launches = len(stage.launches())
    assert land(stage)[1]["renames"] == "verify_failed"
    commit(stage, "uses.sh", "true")
    assert (land(stage)[0].returncode, has(stage, "b.txt"), len(stage.launches())) == (0, True, launches)
    assert "2 landed" in status(stage)


def test_a_file_in_the_way_of_a_folder_holds_back_only_that_job(stage):
    night(stage, job("a", "mkdir new; touch new/file"), job("b", "touch b"))
    (stage.project / "new").touch()
    assert land(stage)[1] == {"a": "skipped", "b": "landed"}


def test_no_check_passes_on_what_another_has_rewritten(stage):
    night(stage, job("a", "touch a", verify="echo a > a.txt"), job("b", "touch b", verify="grep a a.txt"))
    commit(stage, "a.txt", "x")
    assert land(stage, "--no-repair")[1] == {"a": "landed", "b": "verify_failed"}


def test_the_landings_own_check_runs_where_the_user_stands(stage):
    night(stage, job("a", "touch ../bad", cwd="tests"))
    assert land(stage, "--verify=test ! -e bad", "--no-repair")[1] == {"a": "verify_failed"}


GUTS = job("guts", "rm fixed; : > tests/run.sh", verify="true")
CHECKED = job("checked", "touch other", verify="sh tests/run.sh")


@pytest.mark.parametrize("jobs", [[GUTS, CHECKED], [CHECKED, GUTS]])
def test_a_job_cannot_bend_the_check_of_another(stage, jobs):
    commit(stage, "fixed", "")
    night(stage, *jobs, job("adds", "echo true > tests/new.sh; echo '# More.' >> Makefile"))
    done, statuses = land(stage, "--no-repair")
    assert statuses == {"guts": "verify_failed", "checked": "landed", "adds": "landed"} and "run.sh" in done.stderr
    repairs_with(stage, "true", "echo RESTORE > tests/run.sh; touch fixed mended")
    assert land(stage)[0].returncode == 0 and (stage.project / "tests/run.sh").read_text() == "test -e fixed\n"


def test_nor_the_landings_own_unless_the_user_accepts_that(stage):
    night(stage, job("guts", ": > tests/run.sh"))
    flags = ["--verify=sh tests/run.sh", "--no-repair"]
    assert [land(stage, *flags, *more)[0].returncode for more in ([], ["--unprotect=tests"])] == [1, 0]


def test_two_jobs_may_each_add_to_one_file_of_tests(stage):
    commit(stage, "tests/run.sh", "# Top.\n\n\n\n# End.\n")
    night(
        stage,
        job("top", "touch top; sed -i '1a test -e top' tests/run.sh", verify="sh -e tests/run.sh"),
        job("end", "touch end; echo 'test -e end' >> tests/run.sh", verify="sh -eu tests/run.sh"),
    )
    assert land(stage, "--no-repair")[0].returncode == 0


@pytest.mark.parametrize("layout", ["submodule", "separate"])
def test_the_files_move_too_where_the_git_directory_is_elsewhere(stage, layout):
    checkout = stage.project
    if layout == "separate":
        git(stage, "init", "-q", "--separate-git-dir", stage.root / "elsewhere")
    else:
        git(stage, "init", "-q", stage.root / "outer")
        git(stage, "-C", stage.root / "outer", "-c", "protocol.file.allow=always", "submodule", "add", stage.project)
        checkout = stage.root / "outer/project"
    agentsup(stage, "run", "codex", "touch new", "--worktree", cwd=checkout)
    assert agentsup(stage, "land", "last", cwd=checkout).returncode == 0
    assert (checkout / "new").exists() and not git(stage, "-C", checkout, "status", "--porcelain")
