"""Every launch counts, and the deadline holds, whatever happens to our own processes."""

import fcntl
import json
import signal
import time

import pytest

from tests.edges.scenes import cli, launches, stored
from tests.helpers import agentsup, finish, keeper_of, script, signal_all, start, until_busy, wait_for


def outcomes(done):
    return [attempt["failure"] and attempt["failure"]["class"] for attempt in json.loads(done.stdout)["attempts"]]


@pytest.mark.parametrize("name", ["TERM", "INT", "HUP"])
def test_a_signal_to_the_keeper_alone_counts_as_a_launch(stage, name):
    options = cli(stage, f"begin; [ $launch = 5 ] && end && exit; kill -{name} $PPID; sleep 300")
    done = agentsup(stage, "run", "codex", "Go.", *options, "--max-attempts=2", "--json")
    assert (done.returncode, launches(stage), outcomes(done)) == (1, 2, ["harness_crash"] * 2)


def test_the_keeper_does_not_pass_for_python(stage):
    agentsup(stage, "run", "codex", "Go.", *cli(stage, "ps -ww -o comm= -o args= -p $PPID > keeper; begin; end"))
    keeper = (stage.project / "keeper").read_text()
    assert keeper.split()[:2] == ["agentsup-keeper"] * 2 and "python" not in keeper.lower()


def test_a_probe_that_hangs_ends_at_the_deadline_and_nothing_follows_it(stage):
    fake = script(stage, "echo launch >> log; begin; kill -9 $$")
    fake.write_text(fake.read_text().replace("echo []", "echo probe >> log; sleep 300"))
    agentsup(stage, "run", "codex", "Go.", "--executable", fake, "--max-attempts=2", "--backoff=0")
    journal = stored(stage, "journal.jsonl")
    *records, _ = journal.read_text().splitlines(keepends=True)  # Now the next launch is a safer one, with a probe.
    journal.write_text("".join(records))
    done = agentsup(stage, "resume", "last", "--max-attempts=8", "--deadline=2s", "--json")
    assert (stage.project / "log").read_text().split() == ["launch", "launch", "probe"]
    assert "deadline" in json.loads(done.stdout)["reason"]


def test_the_deadline_holds_while_the_supervisor_is_suspended(stage):
    process = start(stage, "run", "codex", "Go.", *cli(stage, "begin; touch busy; sleep 300"), "--deadline=2s")
    until_busy(stage)
    process.send_signal(signal.SIGSTOP)
    wait_for(lambda: [each.pid for each in stage.processes()] == [process.pid])  # A zombie has no environment.
    process.send_signal(signal.SIGCONT)
    assert (finish(process).returncode, launches(stage)) == (124, 1)


def test_a_held_cooldown_lock_holds_no_run_up(stage):
    stage.state.mkdir()
    with (stage.state / "cooldowns.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        done = agentsup(stage, "run", "codex", "Go.", *cli(stage, "begin; sleep 300"), "--deadline=2s")
    assert done.returncode == 124 and "cooldowns.lock" in done.stderr


def test_a_suspended_keeper_does_not_make_a_run_deaf_to_its_deadline(stage):
    options = cli(stage, "begin; kill -STOP $PPID; sleep 300")
    assert agentsup(stage, "run", "codex", "Go.", *options, "--deadline=1s").returncode == 124


def test_a_suspended_keeper_does_not_make_a_run_deaf_to_a_signal(stage):
    process = start(stage, "run", "codex", "Go.", *cli(stage, "begin; touch busy; sleep 300"))
    until_busy(stage)
    keeper_of(process).suspend()
    process.terminate()
    assert finish(process).returncode == 143


def test_a_deadline_that_passes_during_a_backoff_rolls_nothing_back(stage):
    limited = """echo '{"type":"turn.failed","error":{"message":"unexpected status 503 Service Unavailable"}}'"""
    options = cli(stage, f"""echo '{{"type":"turn.started"}}'; call 1; {limited}; exit 1""")
    process = start(stage, "run", "codex", "Go.", *options, "--backoff=1", "--deadline=3s", "--rollback=touch undone")
    wait_for(lambda: any('"waiting"' in path.read_text() for path in stage.state.glob("runs/*/journal.jsonl")))
    process.send_signal(signal.SIGSTOP)
    time.sleep(3)
    process.send_signal(signal.SIGCONT)
    done = finish(process)
    assert (done.returncode, launches(stage)) == (75, 1) and "deadline" in done.stderr
    assert not (stage.project / "undone").exists()


def test_time_for_which_the_whole_tree_was_frozen_is_not_idle(stage):
    options = cli(stage, "begin; touch busy; until [ -e go ]; do call 1; sleep 0.1; done; sleep 0.3; end")
    process = start(stage, "run", "codex", "Go.", *options, "--idle-timeout=2s", "--json")
    until_busy(stage)
    process.send_signal(signal.SIGSTOP)
    agent = [each for each in stage.processes() if each.pid != process.pid]
    signal_all(agent, signal.SIGSTOP)
    process.send_signal(signal.SIGCONT)
    time.sleep(0.2)  # The supervisor reads the last output, and on waking finds no more.
    process.send_signal(signal.SIGSTOP)
    time.sleep(2.2)
    process.send_signal(signal.SIGCONT)
    time.sleep(0.2)
    (stage.project / "go").touch()
    signal_all(agent, signal.SIGCONT)
    assert outcomes(finish(process)) == [None]
