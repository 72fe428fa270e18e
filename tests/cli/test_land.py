"""`land`, on real repositories. Each job's prompt is the command that its agent runs."""

import os
import signal

import pytest

from agentsup.bench import landing, trust
from agentsup.testing import Say, Shell
from agentsup.workspace import merges
from tests.cli.test_after import does_its_prompt, job, status
from tests.cli.test_batch import write
from tests.helpers import HANG, agentsup, finish, git, lines, script, start, task, wait_for

CLASH = [job("a", "echo 1 > a.txt"), job("b", "echo 2 > a.txt")]
# Each passes alone.
PAIR = [job("uses", "echo 'cat a.txt' > uses.sh", verify="sh uses.sh"), job("renames", "mv a.txt b.txt", verify="true")]


@pytest.fixture(autouse=True)
def model(stage, repository):
    stage.model = does_its_prompt


def night(stage, *jobs):
    return agentsup(stage, "batch", write(stage, *jobs), "--worktree", "--stagger=0")


def land(stage, *flags):
    done = agentsup(stage, "land", "--batch", stage.root / "jobs.jsonl", "--json", *flags)
    return done, {each["id"]: each["status"] for each in lines(done.stdout)}


def repairs_with(stage, *commands):
    queue = [reply for command in commands for reply in (Shell(command), Say("Mended."))]
    stage.model = lambda request: queue.pop(0)


def branches(stage):
    return git(stage, "branch", "--list", "agentsup/*", "--format=%(refname:short)").split()


def counting(stage):
    """A check, and how often it has run since the night."""
    counter = stage.root / "tmp/counter"
    return f"echo >> {counter}", lambda: len(counter.read_text()), counter


def test_good_branches_cost_one_check_and_stay_recognisable_and_land_only_once(stage):
    check, count, counter = counting(stage)
    night(
        stage,
        job("child", "cp a c", "a", verify=check),
        job("a", "touch a", verify=check),
        job("b", "touch b"),
        job("idle", "true"),
    )
    counter.write_text("")
    assert "agentsup land --batch" in status(stage) and "3 ready" in status(stage)
    done, statuses = land(stage)
    assert (done.returncode, count(), branches(stage), git(stage, "status", "-s")) == (0, 1, [], "")
    assert statuses == {"child": "landed", "a": "landed", "b": "landed", "idle": "skipped"}
    assert "b (not verified)" in done.stderr and "3 landed" in status(stage)
    log = git(stage, "log", "--first-parent", "--format=%s|%b", "-3")
    assert log.index("child: cp a c|I ran cp a c.") < log.index("a: touch a|I ran touch a.")
    head = git(stage, "rev-parse", "HEAD")
    again, _ = land(stage)
    assert (again.returncode, count(), git(stage, "rev-parse", "HEAD")) == (0, 1, head)
    assert [each["commit"] for each in lines(again.stdout)] == [each["commit"] for each in lines(done.stdout)]


@pytest.mark.parametrize(("jobs", "verdict"), [(CLASH, "conflict"), (PAIR, "verify_failed")])
def test_without_repair_the_others_land_and_the_one_keeps_its_branch(stage, jobs, verdict):
    night(stage, *jobs, job("child", "touch child", jobs[1]["id"]), job("other", "touch other"))
    for _ in range(2):
        done, statuses = land(stage, "--no-repair")
        assert (done.returncode, list(statuses.values())) == (1, ["landed", verdict, "skipped", "landed"])
    assert len(branches(stage)) == 2 and len(stage.launches()) == 4 and "2 not landed" in status(stage)


def test_a_conflict_goes_back_to_its_agent_and_no_marker_reaches_the_history(stage):
    night(stage, *CLASH, job("child", "touch child", "b"))
    repairs_with(stage, "grep -c '^<<<<<<< ours' a.txt > seen", "rm seen; echo 12 > a.txt")
    done, _ = land(stage)
    assert (
        done.returncode == 0 and (stage.project / "a.txt").read_text() == "12\n" and (stage.project / "child").exists()
    )
    assert (
        "still have conflict markers" in stage.api.requests[-1].messages[-1] and len(stage.api.requests[-1].calls) == 3
    )
    assert "<<<<<<<" not in git(stage, "log", "-p", "-m")


def test_a_failure_in_combination_goes_back_with_the_other_jobs_check(stage):
    night(stage, *PAIR)
    repairs_with(stage, "true", "cp b.txt a.txt")
    assert land(stage)[0].returncode == 0 and "No such file" in task(stage.api.requests[-3], -1)


@pytest.mark.parametrize("limit", [{"verify_rounds": 0}, {"max_tokens": 140}])
def test_a_repair_stays_within_the_jobs_own_caps_and_rounds(stage, limit):
    night(stage, CLASH[0], CLASH[1] | limit)
    assert land(stage)[1] == {"a": "landed", "b": "conflict"} and len(stage.launches()) == 2


def commit(stage, name, text):
    (stage.project / name).write_text(text)
    git(stage, "add", name)
    git(stage, "commit", "-qm", "The user's own")


def test_a_red_target_stops_nothing_and_blames_nobody(stage):
    night(stage, job("a", "touch a"), job("bad", "touch bad"), job("fix", "touch fixed"))
    repairs_with(stage)
    _, statuses = land(stage, "--verify=sh tests/run.sh && ! test -e bad", "--no-repair")
    assert statuses == {"a": "landed", "bad": "verify_failed", "fix": "landed"}


def test_a_check_that_the_user_has_broken_is_held_against_no_other_job(stage):
    night(
        stage, PAIR[0], job("other", "touch other"), *(job(name, f"touch {name}", verify="cat a.txt") for name in "xy")
    )
    agentsup(stage, "land", "uses")
    git(stage, "rm", "-q", "a.txt")
    commit(stage, "b.txt", "")
    done, statuses = land(stage)
    assert list(statuses.values()) == ["landed", "landed", "verify_failed", "verify_failed"]
    assert "as it does without this job" in done.stderr and len(stage.launches()) == 4


@pytest.mark.parametrize("path", ["a.txt", "untracked", "dependency"])
def test_no_uncommitted_or_ignored_file_is_overwritten(stage, path):
    night(stage, job("a", f"echo theirs > {path}; git add -f {path}"), job("b", "touch b"))
    (stage.project / path).write_text("mine")
    done, statuses = land(stage)
    assert (done.returncode, statuses, (stage.project / path).read_text()) == (
        1,
        {"a": "skipped", "b": "landed"},
        "mine",
    )
    assert f"{path}; commit or stash" in done.stderr and "give feedback" not in done.stderr


def test_nor_one_that_appears_while_the_checks_run(stage):
    night(stage, job("a", "mkdir new; touch new/file"))
    done, _ = land(stage, f"--verify=echo mine > {stage.project}/new", "--no-sandbox")
    assert (done.returncode, (stage.project / "new").read_text(), len(branches(stage))) == (1, "mine\n", 1)


def test_the_user_may_commit_meanwhile_and_that_is_checked_too(stage):
    night(stage, job("a", "touch a"))
    users = f"cd {stage.project}; touch mine; git add mine; git -c user.name=a -c user.email=a@b commit -qm Mine"
    done, _ = land(stage, f"--verify=test -e mine || ({users})", "--no-sandbox")
    assert done.returncode == 0 and done.stderr.count("checking") == 2
    assert git(stage, "ls-files", "a", "mine") == "a\nmine\n" and git(stage, "status", "-s") == ""


def test_onto_a_branch_that_is_not_checked_out(stage):
    git(stage, "branch", "release")
    night(stage, job("a", "touch a"))
    assert land(stage, "--onto=nowhere")[0].returncode == 2 and land(stage, "--onto=release")[0].returncode == 0
    assert git(stage, "ls-tree", "--name-only", "release", "a") == "a\n" and not (stage.project / "a").exists()
    assert "1 landed" in status(stage)


def test_git_runs_no_hook_or_driver(stage):
    night(stage, job("a", "echo 1 > a.txt; echo '* merge=x' > .gitattributes"), CLASH[1])
    marker = script(stage, f"touch {stage.root}/ran")
    (stage.project / ".git/hooks").mkdir(exist_ok=True)
    for hook in ("reference-transaction", "post-merge", "post-checkout", "post-index-change"):
        (stage.project / ".git/hooks" / hook).symlink_to(marker)
    git(stage, "config", "merge.x.driver", marker)
    for _ in range(2):
        assert land(stage, "--no-repair")[1] == {"a": "landed", "b": "conflict"}
    assert not (stage.root / "ran").exists()


def test_a_check_runs_after_its_jobs_setup_and_in_its_sandbox(stage):
    check = 'test -e dependency && test -n "$OPENAI_API_KEY"'
    path = write(stage, job("a", "touch a", setup="touch dependency", verify=check, pass_env="OPENAI_API_KEY"))
    env = {"OPENAI_API_KEY": "made-up", "GH_TOKEN": "made-up"}
    agentsup(stage, "batch", path, "--worktree", env=env)
    flags = ["land", "a", "--no-repair", '--verify=test -n "$GH_TOKEN"']
    assert [agentsup(stage, *flags, *more, env=env).returncode for more in ([], ["--pass-env=GH_TOKEN"])] == [1, 0]


def test_a_batch_whose_runs_are_pruned_still_lands(stage):
    night(stage, job("a", "touch a", verify="test -e a"))
    agentsup(stage, "prune", "--older-than=0")
    assert land(stage)[1] == {"a": "landed"} and "1 landed" in status(stage)


@pytest.mark.parametrize("step", ["commit-tree", "read-tree -m", "update-ref -m", "update-ref -d"])
@pytest.mark.parametrize("when", ["before", "after"])
def test_a_kill_at_any_step_is_mended_by_the_same_command(stage, step, when):
    night(stage, job("a", "touch a; echo 1 > a.txt"), job("b", "touch b"))
    real = 'PATH=/usr/bin:/bin git "$@"; ' * (when == "after")
    shim = script(
        stage, f'case "$*" in *"{step}"*) {real}kill -9 $PPID; exit;; esac; PATH=/usr/bin:/bin exec git "$@"', "bin/git"
    )
    shim.write_text("#!/bin/sh\n" + shim.read_text().splitlines()[-1])
    assert land(stage)[0].returncode == -signal.SIGKILL
    os.unlink(shim)
    assert land(stage)[0].returncode == 0 and (git(stage, "status", "-s"), branches(stage)) == ("", [])
    assert git(stage, "rev-list", "--count", "--merges", "HEAD") == "2\n" and not list(stage.state.glob("worktrees/*"))


@pytest.mark.parametrize("where", ["check", "repair"])
def test_and_so_is_one_in_a_check_or_a_repair(stage, where):
    night(stage, *CLASH)
    stage.model = lambda request: HANG
    flags = ["--verify", HANG.command] if where == "check" else []
    process = start(stage, "land", "a", "b", *flags)
    wait_for(lambda: list(stage.state.glob("worktrees/*/busy")))
    process.kill()
    finish(process)
    repairs_with(stage, "rm -f busy; echo 12 > a.txt")
    assert land(stage)[0].returncode == 0 and (stage.project / "a.txt").read_text() == "12\n"


def test_a_checkout_that_is_half_moved_is_moved_the_rest_of_the_way(stage):
    branch = git(stage, "branch", "--show-current").strip()
    old = git(stage, "rev-parse", "HEAD").strip()
    for name in ("a.txt", "new", "other"):
        commit(stage, name, "new")
    new = git(stage, "rev-parse", "HEAD").strip()
    git(stage, "reset", "-q", old)
    (stage.project / "other").unlink()
    with merges.in_repository(stage.project, lambda: None) as merger:
        merges.advance(merger.git, branch, old, new)
    assert (git(stage, "rev-parse", "HEAD").strip(), git(stage, "status", "-s")) == (new, "")


def test_batch_lands_only_jobs_with_worktrees(stage):
    done = agentsup(stage, "batch", write(stage, job("a", "touch a")), "--land")
    assert (done.returncode, stage.launches()) == (2, []) and "--worktree" in done.stderr


def test_the_benchmark_lands_the_same_jobs_both_ways():
    figures = {figure.what: figure for figure in landing.figures(sizes=[4], seconds=0)}
    assert False not in [figure.met for figure in figures.values()]
    assert [figures[f"4 branches, 0 bad, {way}: checks"].value for way in ("land", "one by one")] == [1, 4]


def test_the_trust_benchmark_tells_a_false_success_from_a_true_one():
    counts = [figure.value for figure in trust.figures(["codex"])]
    assert counts == [0, 1, 0, 1, *[1, 0, 0, 0] * 4]


def test_every_view_knows_that_a_question_was_answered_and_the_work_has_landed(stage):
    night(stage, job("a", "ask"))
    (asked,) = lines(agentsup(stage, "runs", "--json").stdout)
    agentsup(stage, "resume", "a", "touch a")
    assert "needs you" not in agentsup(stage, "runs").stdout
    assert "answer it" not in agentsup(stage, "show", asked["run_id"]).stdout
    assert "`agentsup land " in agentsup(stage, "show", "a").stdout
    land(stage)
    shown = agentsup(stage, "show", "a").stdout
    assert "Landed" in shown and "Branch" not in shown and "`agentsup land " not in shown
    assert "Which one?\n\n> touch a\n\nI ran touch a." in git(stage, "log", "-1", "--format=%b")


def test_a_conflict_that_its_agent_cannot_mend_is_told_as_one(stage):
    night(stage, *CLASH)
    stage.model = lambda request: Say("Done.")
    assert "b: it conflicts in a.txt" in land(stage)[0].stderr and "a landing sent it back" in status(stage)
    assert f"[b] To land: {CLASH[1]['prompt']}" in agentsup(stage, "runs").stdout


def test_a_record_that_cannot_be_read_holds_no_other_job_back(stage):
    night(stage, job("a", "touch a"), job("b", "touch b"))
    agentsup(stage, "prune", "b")
    (record,) = [path for path in stage.state.glob("batches/*/*.json") if '"id":"b"' in path.read_text()]
    record.write_text("{")
    assert land(stage)[1] == {"a": "landed", "b": "skipped"} and "1 unreadable" in status(stage)


def test_an_interrupted_repair_does_not_go_on_without_its_targets_account(stage):
    config = stage.root / "config.toml"
    config.write_text('[targets.second]\nharness = "codex"\nenv = { CODEX_API_KEY = "made-up" }')
    file = write(stage, *(each | {"harness": "second"} for each in CLASH))
    agentsup(stage, "batch", file, "--worktree", "--config", config)
    stage.model = lambda request: HANG
    process = start(stage, "land", "a", "b", "--config", config)
    wait_for(lambda: list(stage.state.glob("worktrees/*/busy")))
    process.kill()
    finish(process)
    done = agentsup(stage, "land", "b", "--json")
    assert "is never stored" in lines(done.stdout)[0]["reason"] and len(stage.launches()) == 3


def test_a_script_can_tell_a_job_with_nothing_to_land_from_one_that_failed(stage):
    night(stage, job("idle", "true"), job("red", "true", verify="false"))
    told = {each["id"]: (each["status"], each["changed_nothing"]) for each in lines(land(stage)[0].stdout)}
    assert told == {"idle": ("skipped", True), "red": ("skipped", False)}


def test_a_run_that_was_followed_up_is_still_listed_as_its_jobs(stage):
    night(stage, job("a", "touch a"))
    repairs_with(stage, "touch b")
    agentsup(stage, "resume", "a", "And b.")
    assert [run["job_id"] for run in lines(agentsup(stage, "runs", "--json").stdout)] == ["a", "a"]
