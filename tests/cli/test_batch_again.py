"""A batch that is run again: what its jobs keep, and what damaged state costs."""

import json
import shutil
import signal

import pytest

from agentsup.testing import Say, Shell
from tests.cli.test_batch import asked, batch, by_prompt, write
from tests.helpers import HANG, NO_MODEL, agentsup, finish, in_turn, lines, start, task, until_busy, with_faults


def latest_start(stage):
    journal = max(stage.state.glob("runs/*")) / "journal.jsonl"
    return [record for record in lines(journal.read_text()) if record["type"] == "run_started"][-1]


def interrupt(stage, *flags):
    by_prompt(stage, a=HANG)
    process = start(stage, "batch", write(stage, "a"), *flags)
    until_busy(stage)
    process.send_signal(signal.SIGINT)
    assert finish(process).returncode == 130
    stage.model = lambda request: Say("Done.")


@pytest.mark.parametrize("pruned", [False, True])
def test_a_retried_job_keeps_its_options_unless_they_are_given_anew(stage, pruned):
    stage.model = lambda request: NO_MODEL
    write(stage, "a")
    batch(stage, "--access=read", "--model=m", "--max-attempts=3", "--linger=7", "--notify", "cat >> notices")
    if pruned:
        agentsup(stage, "prune", "--older-than=0")
    (stage.root / "config.toml").write_text('access = "full"\ntrust = true\n')
    batch(stage, "--retry-failed", "--linger=9", "--config", stage.root / "config.toml")
    job, policy = latest_start(stage)["job"], latest_start(stage)["policy"]
    assert (job["access"], job["model"], job["trust"], job["prompt"]) == ("read", "m", False, "a")
    assert (policy["max_attempts"], policy["linger"]) == (3, 9)
    assert len(lines((stage.project / "notices").read_text())) == 2
    batch(stage, "--retry-failed", "--access=edit")
    assert (latest_start(stage)["job"]["access"], latest_start(stage)["policy"]["linger"]) == ("edit", 9)


def test_an_interrupted_job_takes_a_new_limit_and_keeps_its_targets(stage):
    interrupt(stage, "--access=full", "--max-attempts=3")
    done, statuses = batch(stage, "--access=read", "--model=other")
    begun = latest_start(stage)
    assert (begun["job"]["access"], begun["job"]["model"], begun["policy"]["max_attempts"]) == ("read", None, 3)
    assert statuses == {"a": "succeeded"} and "--model does not apply" in done.stderr


def test_a_job_that_is_retried_on_another_harness_leaves_the_old_program_behind(stage):
    stage.model = lambda request: NO_MODEL if request.harness == "codex" else Say("Done.")
    (stage.root / "jobs.jsonl").write_text('{"id": "a", "prompt": "a"}')
    batch(stage, "--harness=codex", "--model=m", "--access=read")
    assert batch(stage, "--harness=claude", "--retry-failed")[1] == {"a": "succeeded"}
    job = latest_start(stage)["job"]
    assert (job["executable"], job["model"], job["access"]) == (["claude"], None, "read")


def test_resume_sends_the_notices_of_a_batchs_job(stage):
    stage.model = lambda request: NO_MODEL
    write(stage, "a")
    batch(stage, "--notify", "cat >> notices")
    agentsup(stage, "resume", "last")
    assert len(lines((stage.project / "notices").read_text())) == 2


@pytest.mark.parametrize("pruned", [False, True])
def test_a_job_is_not_reported_done_in_a_directory_where_it_never_ran(stage, pruned):
    by_prompt(stage)
    write(stage, "a")
    batch(stage, "--cwd", stage.project)
    if pruned:
        agentsup(stage, "prune", "--older-than=0")
    done, statuses = batch(stage, "--cwd", stage.home)
    assert (done.returncode, statuses) == (2, {}) and f"job a ran in {stage.project}" in done.stderr
    elsewhere = agentsup(stage, "batch", stage.root / "jobs.jsonl", cwd=stage.home)
    assert f"began in {stage.project} stay there" in elsewhere.stderr and asked(stage) == ["a"]


def test_an_edited_line_says_that_its_job_runs_again(stage):
    by_prompt(stage)
    write(stage, "a", "b")
    batch(stage)
    write(stage, {"id": "a", "prompt": "edited"}, "b", "c")
    warnings = [line for line in batch(stage, "-j1")[0].stderr.splitlines() if "warning" in line]
    assert warnings == ["agentsup: warning: job a had ended, but its line has changed, so it runs again"]
    assert "warning" not in batch(stage, "-j1")[0].stderr


@pytest.mark.parametrize(
    ("line", "cause"), [('{"type": "run_started", "version": 99}\n', "newer"), ("torn\nlines\n", "cannot read")]
)
def test_an_unreadable_journal_fails_its_job_alone_and_is_left_whole(stage, line, cause):
    interrupt(stage)
    (journal,) = stage.state.glob("runs/*/journal.jsonl")
    journal.write_text(journal.read_text() + line)
    before = journal.read_text()
    write(stage, "a", "b")
    done, statuses = batch(stage)
    assert (done.returncode, statuses) == (1, {"a": "failed", "b": "succeeded"})
    assert cause in lines(done.stdout)[0]["reason"] and cause in done.stderr and journal.read_text() == before


def test_a_job_whose_settings_turn_unusable_fails_alone(stage):
    settings = stage.home / ".gemini/settings.json"

    def model(request):
        settings.parent.mkdir(exist_ok=True)
        settings.write_text(json.dumps({"adminPolicyPaths": ["/policies"]}))
        return Say("Done.")

    stage.model = model
    write(stage, "a", {"id": "b", "prompt": "b", "harness": "gemini"}, "c")
    done, statuses = batch(stage, "-j1", "--access=read")
    assert (done.returncode, statuses) == (1, {"a": "succeeded", "b": "failed", "c": "succeeded"})


def test_an_emptied_state_file_is_made_anew_from_the_run(stage):
    by_prompt(stage)
    write(stage, "a")
    batch(stage)
    (saved,) = stage.state.glob("batches/*/*.json")
    saved.write_text("")
    assert batch(stage)[1] == {"a": "succeeded"}
    agentsup(stage, "prune", "--older-than=0")
    assert batch(stage)[1] == {"a": "succeeded"} and asked(stage) == ["a"]


def test_an_emptied_state_file_without_its_run_fails_that_job_alone(stage):
    by_prompt(stage)
    write(stage, "a")
    batch(stage)
    shutil.rmtree(stage.state / "runs")
    next(stage.state.glob("batches/*/*.json")).write_text("")
    write(stage, "a", "b")
    done, statuses = batch(stage)
    assert statuses == {"a": "failed", "b": "succeeded"} and "delete it" in done.stderr and asked(stage) == ["a", "b"]


def test_a_job_whose_journal_was_emptied_gets_no_bare_prompt(stage, steps):
    stage.model = with_faults(steps, step_2=[NO_MODEL])
    write(stage, {"id": "a", "prompt": steps.task})
    batch(stage)
    next(stage.state.glob("runs/*/journal.jsonl")).write_text("")
    assert batch(stage, "--retry-failed")[1] == {"a": "succeeded"}
    assert "Check the workspace" in stage.api.requests[-1].messages[0]


def test_a_job_that_began_in_the_checkout_is_not_retried_there_under_worktree(stage, repository):
    stage.model = lambda request: NO_MODEL
    write(stage, "a")
    batch(stage)
    stage.model = lambda request: Say("Done.")
    done, statuses = batch(stage, "--retry-failed", "--worktree")
    assert (statuses, len(stage.launches())) == ({"a": "failed"}, 1) and "--no-worktree" in done.stdout
    assert batch(stage, "--retry-failed", "--no-worktree")[1] == {"a": "succeeded"}


def warnings_of(done):
    return [line.removeprefix("agentsup: warning: ") for line in done.stderr.splitlines() if "warning" in line]


def overruled(done):
    return [text.split()[0] for text in warnings_of(done) if "is overruled" in text]


def test_a_flag_that_the_lines_of_retried_jobs_overrule_gets_one_warning(stage):
    stage.model = lambda request: NO_MODEL
    own = {"access": "edit", "max_tokens": 5000, "linger": 7, "verify": ["true"]}
    write(stage, *({"id": name, "prompt": name} | own for name in "ab"))
    flags = ["--access=full", "--max-tokens=1M", "--linger=7s", "--verify=true"]
    assert overruled(batch(stage, *flags)[0]) == []
    assert overruled(batch(stage, "--retry-failed", *flags)[0]) == ["--access", "--max-tokens"]
    assert (latest_start(stage)["job"]["access"], latest_start(stage)["policy"]["max_tokens"]) == ("edit", 5000)


def test_a_flag_that_the_line_of_an_interrupted_job_overrules_gets_a_warning(stage):
    interrupt(stage)
    assert overruled(batch(stage, "--harness=claude")[0]) == ["--harness"]


@pytest.mark.parametrize("pruned", [False, True])
def test_a_check_that_the_jobs_have_ended_without_runs_now_or_is_refused(stage, pruned):
    stage.model = lambda request: Say("{}")
    write(stage, "a", "b")
    (stage.root / "schema.json").write_text('{"type": "object"}')
    schema = f"--schema={stage.root / 'schema.json'}"
    assert batch(stage, "-j1", "--verify=true", schema)[0].returncode == 0
    if pruned:
        agentsup(stage, "prune", "--older-than=0")
    assert warnings_of(batch(stage, "-j1", "--verify=true", schema, "--linger=9")[0]) == []
    done, statuses = batch(stage, "-j1", "--verify=false", "--verify-rounds=0")
    assert (done.returncode, statuses) == ((2, {}) if pruned else (1, {"a": "failed", "b": "failed"}))
    assert len(stage.launches()) == 2


def test_a_check_runs_when_another_batch_ends_the_job_without_it(stage):
    stage.model = in_turn(Shell("touch busy; until test -e go; do sleep 0.05; done"), Say("Done."))
    first = start(stage, "batch", write(stage, "a"), "--share-cwd")
    until_busy(stage)
    second = start(stage, "batch", write(stage, "a", "b"), "--verify=touch go", "--share-cwd", "--json")
    assert [result["verified"] for result in lines(finish(second).stdout)] == [True, True]
    assert finish(first).returncode == 0


@pytest.mark.parametrize("where", ["--worktree", "--no-worktree"])
def test_a_job_that_is_checked_again_keeps_its_own_changes_and_is_repaired_if_need_be(stage, repository, where):
    stage.model = lambda request: Say("Done.") if request.calls else Shell(f"touch {task(request)}")
    write(stage, "a", "b")
    batch(stage, where)
    results = lines(batch(stage, "--verify=true")[0].stdout)
    changed = {result["id"]: [file["path"] for file in result["changes"]["files"]] for result in results}
    assert (changed, len(stage.launches())) == ({"a": ["a"], "b": ["b"]}, 2) and all(r["verified"] for r in results)
    stage.model = in_turn(Shell("touch fixed"), Say("Done."))
    repaired = json.loads(agentsup(stage, "resume", "a", "--verify=sh tests/run.sh", "--json").stdout)
    assert [file["path"] for file in repaired["changes"]["files"]] == ["a", "fixed"] and repaired["verified"]
