"""`[targets.NAME]`: a harness with its own arguments and account. Every key here is made up."""

import json
import re

import pytest

from agentsup.testing import HttpError, Say, Shell, UsageLimit
from tests.cli.test_batch import batch, write
from tests.helpers import NO_MODEL, agentsup, in_turn, lines, with_faults

DONE = Say("Done.")
CONFIG = """
[targets.plan]
harness = "claude"
env = { ANTHROPIC_API_KEY = "" }

[targets.paid]
harness = "claude"
model = "opus"
args = ["--max-turns", "9"]
env = { ANTHROPIC_API_KEY = "$PAID", ANTHROPIC_AUTH_TOKEN = "written-in-the-file" }
"""
SEE = Shell('echo "$ANTHROPIC_API_KEY/$PAID" >> $TMPDIR/seen')


@pytest.fixture(autouse=True)
def config(stage):
    stage.env |= {"PAID": "key-of-the-paid-one", "ANTHROPIC_API_KEY": "key-of-the-shell"}
    path = stage.home / ".config/agentsup/config.toml"
    path.parent.mkdir(parents=True)
    path.write_text(CONFIG)
    return path


def run(stage, *words):
    return json.loads(agentsup(stage, *words, "--json").stdout)


@pytest.mark.parametrize("fault", [UsageLimit(), HttpError(401)])
def test_another_account_finishes_the_task_in_a_new_session(stage, steps, fault):
    stage.model = with_faults(steps, step_3=[fault])
    attempts = run(stage, "run", "plan", steps.task, "--fallback=paid")["attempts"]
    assert [(each["harness"], each["target"]) for each in attempts] == [("claude", "plan"), ("claude", "paid")]
    assert attempts[0]["session_id"] != attempts[1]["session_id"] and steps.counts(stage.project) == [1, 1, 1]
    argvs = [json.loads(path.read_text())["argv"] for path in sorted(stage.state.glob("runs/*/attempt-*/case.json"))]
    assert [{"--max-turns", "opus"} <= set(argv) for argv in argvs] == [False, True]


def test_each_gets_its_own_key_and_a_check_gets_none_and_none_is_stored(stage):
    stage.model = in_turn(SEE, UsageLimit(), SEE, Say("It is written-in-the-file."))
    write(stage, {"id": "a", "prompt": "a", "harness": "plan", "fallback": "paid", "verify": SEE.command})
    batch(stage)
    assert (stage.root / "tmp/seen").read_text().split() == ["/", "key-of-the-paid-one/", "/"]
    assert "It is [redacted]." in agentsup(stage, "show", "a").stdout
    stored = [path.read_text() for path in stage.state.rglob("*.json*") if path.name != "stdout.jsonl"]
    assert not any(word in text for text in stored for word in ("key-of-", "ANTHROPIC_AUTH_TOKEN"))


def test_each_has_its_own_cooldown(stage):
    stage.model = in_turn(UsageLimit(), DONE)
    assert [agentsup(stage, "run", name, "Go.").returncode for name in ("plan", "paid", "plan")] == [75, 0, 75]
    assert [each["target"] for each in lines(agentsup(stage, "cooldowns", "--json").stdout)] == ["plan"]
    assert agentsup(stage, "cooldowns", "--clear=plan", "--json").stdout == ""


def test_a_login_that_fails_parks_only_its_own_jobs(stage):
    stage.model = in_turn(HttpError(401), DONE)
    write(stage, *({"id": n, "prompt": "Go.", "harness": name} for n, name in enumerate(["plan", "plan", "paid"])))
    assert list(batch(stage, "-j1")[1].items()) == [(0, "failed"), (2, "succeeded"), (1, "parked")]


@pytest.mark.parametrize("message", [[], ["More."]])
def test_resume_reads_the_env_from_its_own_config(stage, config, message):
    stage.model = in_turn(NO_MODEL, SEE, DONE)
    agentsup(stage, "run", "paid", "Go.")
    config.unlink()
    done = agentsup(stage, "resume", "last", *message)
    assert done.returncode == 2 and "[targets.paid]" in done.stderr
    config.write_text(CONFIG.replace("$PAID", "another"))
    assert run(stage, "resume", "last", *message)["attempts"][-1]["target"] == "paid"
    assert (stage.root / "tmp/seen").read_text().startswith("another/")


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ('[targets.x]\nharness = "codx"', "did you mean 'codex'"),
        ('[targets.x]\nharness = "codex"\nenv = { A_KEY = "$UNSET" }', "$UNSET, which is not set"),
        ('[targets.x]\nharness = "codex"\nmodle = "m"', "modle"),
        ('[targets.x]\nharness = "codex"\n[targets.codex]\nharness = "claude"', "cannot be a target"),
    ],
)
def test_a_target_that_makes_no_sense_is_refused(stage, config, table, words):
    config.write_text(table)
    done = agentsup(stage, "run", "x", "Go.")
    assert (done.returncode, stage.launches()) == (2, []) and words in done.stderr


def test_its_arguments_are_not_dropped_in_silence_by_a_fallback(stage):
    done = agentsup(stage, "run", "paid", "Go.", "--fallback=claude", "--no-access")
    assert done.returncode == 2 and "needs --access" in done.stderr


def test_the_path_of_a_key_does_not_make_home_a_key(stage, config):
    config.write_text('[targets.cert]\nharness = "claude"\nenv = { CLAUDE_CODE_CLIENT_KEY = "$HOME/c.key" }')
    stage.model = in_turn(DONE)
    assert run(stage, "run", "codex", "Go.", '--verify=test -n "$HOME"', "--verify-rounds=0")["verified"]


def test_a_program_that_is_missing_is_not_waited_for_because_another_target_has_run(stage, config):
    config.write_text('[targets.gone]\nharness = "claude"\nexecutable = "/no/such/claude"')
    stage.model = in_turn(UsageLimit())
    assert len(run(stage, "run", "claude", "Go.", "--fallback=gone")["attempts"]) == 2


def test_one_accounts_spending_does_not_lower_anothers_own_budget(stage, config):
    budget = CONFIG.replace('"--max-turns", "9"', '"--max-budget-usd", "5"')
    config.write_text(budget + "[prices]\nm = { input = 10000, output = 0 }\n")
    stage.model = in_turn(Shell("true"), Shell("echo"), UsageLimit(), DONE)
    run(stage, "run", "plan", "Go.", "--model=m", "--fallback=paid")
    argv = json.loads(next(stage.state.glob("runs/*/attempt-2/case.json")).read_text())["argv"]
    assert re.findall(r"--max-budget-usd[= ](\d)", " ".join(argv)) == ["5"]
