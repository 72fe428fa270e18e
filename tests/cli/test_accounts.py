"""What belongs to one account: its limits, its budget and its secrets. Every key here is made up."""

import json
import signal
import time

import psutil
import pytest

from agentsup.testing import Crash, Say, Shell, UsageLimit
from tests.helpers import agentsup, finish, in_turn, lines, script, start, until_busy, wait_for

DONE = Say("Done.")
SECRET = "plain-words-that-no-pattern-knows"


def test_a_limit_holds_back_only_its_own_account_and_anothers_success_leaves_it(stage):
    stage.model = in_turn(UsageLimit(), DONE)
    codes = [
        agentsup(stage, "run", "codex", "Go.", env={"OPENAI_API_KEY": f"{SECRET}-{n}"}).returncode for n in (1, 2, 1)
    ]
    assert (codes, len(stage.launches())) == ([75, 0, 75], 2)
    assert not any(SECRET.encode() in path.read_bytes() for path in stage.state.rglob("*") if path.is_file())


def test_a_run_that_was_in_its_check_does_not_clear_a_limit(stage):
    stage.model = in_turn(DONE, UsageLimit())
    checking = start(stage, "run", "codex", "Go.", "--verify", "touch busy; until [ -e go ]; do sleep 0.05; done")
    until_busy(stage)
    assert agentsup(stage, "run", "codex", "Go.").returncode == 75
    (stage.project / "go").touch()
    assert finish(checking).returncode == 0 and len(lines(agentsup(stage, "cooldowns", "--json").stdout)) == 1


def test_claudes_own_budget_is_lowered_by_what_earlier_attempts_spent(stage):
    (stage.root / "config.toml").write_text("[prices]\nm = { input = 10000, output = 0 }\n")
    stage.model = in_turn(Shell("true"), Shell("echo"), Crash(), DONE)
    agentsup(
        stage,
        "run",
        "claude",
        "Go.",
        "--model=m",
        "--config",
        stage.root / "config.toml",
        "--",
        "--max-budget-usd",
        "5",
    )
    assert "--max-budget-usd=3.000000" in next(stage.state.glob("runs/*/attempt-2/case.json")).read_text()


@pytest.mark.parametrize("env", [{}, {"AGENTSUP_NO_SUBREAPER": "1"}])
@pytest.mark.parametrize("how", [signal.SIGSTOP, signal.SIGTSTP])
def test_under_a_cap_the_agent_is_suspended_with_its_supervisor(stage, env, how):
    stage.model = in_turn(Shell("echo $PPID > cli; touch busy; until [ -e go ]; do sleep 0.05; done"), DONE)
    process = start(stage, "run", "codex", "Go.", "--max-tokens=1M", env=env, process_group=0)
    until_busy(stage)
    cli = psutil.Process(int((stage.project / "cli").read_text()))
    process.send_signal(how)
    wait_for(lambda: cli.status() == "stopped")
    (stage.project / "go").touch()
    time.sleep(0.3)
    assert len(stage.api.requests) == 1
    process.send_signal(signal.SIGCONT)
    assert finish(process).returncode == 0


def exported(stage):
    agentsup(stage, "export", "last", stage.root / "report")
    return "".join(path.read_text() for path in (stage.root / "report").rglob("*") if path.is_file())


def test_a_run_redacts_its_own_secret_when_the_variable_is_gone(stage):
    stage.model = in_turn(Shell("echo $MY_TOKEN"), Say(f"It is x{SECRET}y."))
    agentsup(stage, "run", "codex", "Go.", env={"MY_TOKEN": SECRET})
    shown = agentsup(stage, "show", "last", "-v", "--summary", stage.root / "summary").stdout
    for text in (shown, (stage.root / "summary").read_text(), exported(stage)):
        assert "x[redacted]y" in text and SECRET not in text


@pytest.mark.parametrize(
    ("harness", "event"),
    [
        ("gemini", lambda text: {"type": "message", "role": "assistant", "content": text, "delta": True}),
        ("claude", lambda text: {"type": "stream_event", "event": {"delta": {"type": "text_delta", "text": text}}}),
        ("claude", lambda text: {"type": "stream_event", "event": {"delta": {"partial_json": text}}}),
    ],
)
def test_an_export_has_no_secret_in_pieces_and_no_home_in_dashes(stage, harness, event):
    dashed = str(stage.home).replace("/", "-").replace("_", "-")
    pieces = [f"In ~/.claude/projects/{dashed}-app it is ", SECRET[:9], SECRET[9:20], f"{SECRET[20:]}."]
    (stage.root / "out").write_text("".join(json.dumps(event(piece)) + "\n" for piece in pieces))
    cli = script(stage, f"cat {stage.root}/out")
    agentsup(stage, "run", harness, "Go.", "--executable", cli, "--max-attempts=1", env={"MY_TOKEN": SECRET})
    text = exported(stage)
    assert "projects/-home-user-app it is [redacted]." in text and SECRET[9:20] not in text
