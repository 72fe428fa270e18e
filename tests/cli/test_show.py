"""`show`, `runs` and `prune`, as someone uses them the morning after."""

import json
import re
import shutil

from rich.cells import cell_len

from agentsup.testing import Crash, HttpError, Say, Shell
from tests.helpers import HANG, NO_MODEL, agentsup, finish, in_turn, lines, start, until_busy


def test_one_screen_tells_of_a_recovered_and_verified_run(stage, repository):
    stage.model = in_turn(Crash(), Shell("echo yes > fixed"), Say("It is mended."))
    ran = agentsup(stage, "run", "codex", "Mend the test", "--worktree", "--verify=sh tests/run.sh", "--json")
    run = json.loads(ran.stdout)["run_id"]
    shown = agentsup(stage, "show", "last").stdout
    for fact in (
        f"Run {run} succeeded",
        "Asked     Mend the test",
        f"Where     {stage.project}",
        "1. starting on codex: harness_crash",
        "2. resuming the session on codex: finished",
        "1 file changed, +1 -0",
        f"Branch    agentsup/{run}",
        "Verified  yes",
        f"`agentsup diff {run}`",
    ):
        assert fact in shown
    assert re.search(r"Began +20\d\d-.* UTC, and ended .*\n", shown)
    assert re.search(r"220\+ tokens, at least \$0\.0*[1-9]\d+ \(estimated\)", shown)
    assert len(shown.splitlines()) < 24 and max(map(len, shown.splitlines())) <= 80
    whole = agentsup(stage, "show", "last", "-v").stdout
    assert shown.count("It is mended.") == whole.count("It is mended.") == 1
    assert "echo yes > fixed" in whole and "echo yes" not in shown
    assert agentsup(stage, "show", "last", "--json").stdout == ran.stdout


def test_a_failure_has_the_clis_own_words_without_secrets(stage):
    stage.model = in_turn(HttpError(401, "Bad key sk-planted-0123456789abcdef"))
    agentsup(stage, "run", "codex", "Use DB_PASS=opensesame1")
    shown = agentsup(stage, "show", "last").stdout
    assert "CLI said  unexpected status 401: Bad key [redacted]" in shown and "Next      log in" in shown
    assert "opensesame1" not in shown and "$" not in shown


def test_a_long_answer_is_cut_unless_it_is_asked_for(stage):
    answer = "\n".join(f"line {number}" for number in range(100))
    stage.model = in_turn(Say(answer))
    agentsup(stage, "run", "claude", "Go.")
    shown = agentsup(stage, "show", "last").stdout
    assert len(shown.splitlines()) < 24 and shown.endswith("-v shows the rest\n")
    assert agentsup(stage, "show", "last", "-v").stdout.endswith(f"\n{answer}\n")


def test_wide_characters_are_wrapped_by_the_columns_that_they_take(stage):
    prompt = "失敗しているpytestを修正してください。" * 5
    answer = "完了しました。" * 30
    stage.model = in_turn(Say(answer))
    agentsup(stage, "run", "codex", prompt)
    rows = agentsup(stage, "show", "last").stdout.splitlines()
    assert max(map(cell_len, rows)) <= 80 and sum(row.count("pytest") for row in rows) == 5
    assert prompt in "".join(map(str.strip, rows)) and answer in "".join(rows)


def test_the_configs_prices_give_the_estimate(stage):
    stage.model = in_turn(Say("Done."))
    agentsup(stage, "run", "codex", "Go.", "--model=mine")
    assert "110 tokens, cost unknown" in agentsup(stage, "show", "last").stdout
    (stage.root / "config.toml").write_text("[prices]\nmine = { input = 1000, output = 10000 }")
    assert "$0.20 (estimated)" in agentsup(stage, "show", "last", "--config", stage.root / "config.toml").stdout


def test_a_run_that_has_not_ended_says_what_to_type(stage):
    stage.model = in_turn(HANG)
    process = start(stage, "run", "claude", "Go.")
    until_busy(stage)
    shown = agentsup(stage, "show", "last").stdout
    process.terminate()
    finish(process)
    assert " is running" in shown and "--follow` attaches" in shown and "not ended" in shown


def test_a_job_is_known_by_its_id_until_its_batch_is_dropped(stage):
    stage.model = lambda request: NO_MODEL if "second" in request.messages[0] else Say("Done.")
    jobs = [{"id": 2, "prompt": "The first " + "長" * 99}, {"id": "lint", "prompt": "The second"}]
    (stage.project / "jobs.jsonl").write_text("\n".join(map(json.dumps, jobs)))
    agentsup(stage, "batch", "jobs.jsonl", "--harness=claude", "-j1")
    assert "Job       2\nAsked     The first" in agentsup(stage, "show", "2").stdout
    listing = agentsup(stage, "runs").stdout
    assert "[lint] The second" in listing and max(map(cell_len, listing.splitlines())) <= 80
    shutil.copy(stage.project / "jobs.jsonl", stage.project / "again.jsonl")
    agentsup(stage, "batch", "again.jsonl", "--harness=claude", "-j1")
    assert "2 runs are of a job 'lint'" in agentsup(stage, "resume", "lint").stderr
    assert "Dropped the state of 2 jobs" in agentsup(stage, "prune", "--batch", "again.jsonl").stdout
    assert [run["job_id"] for run in lines(agentsup(stage, "runs", "--json").stdout)] == [None, None, "lint", 2]


def test_prune_says_why_a_run_stays(stage, repository):
    stage.model = in_turn(Shell("echo half > work"), HttpError(401))
    agentsup(stage, "run", "claude", "Go.", "--worktree")
    assert "Worktree  " in agentsup(stage, "show", "last").stdout
    shutil.rmtree(stage.project / ".git")
    done = agentsup(stage, "prune", "--older-than=0")
    assert done.stdout == "Deleted 0 runs.\n" and "it has the only copy of" in done.stderr
