"""A two-way session as a stored run. tests/live/test_sdk.py has the real CLI."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from agentsup_harnesses.parsing.lines import MAX_LINE
from tests.helpers import agentsup, console_script, finish, keeper_of, lines, script, start, wait_for

FLAGS = ["--output-format", "stream-json", "--verbose", "--input-format", "stream-json"]


class Client:
    def __init__(self, stage, *options):
        self.stage = stage
        cli = script(stage, f'exec {sys.executable} -S {Path(__file__).with_name("two_way_cli.py")} "$@"', "claude")
        self.process = start(stage, "wrap", *options, "--", cli, *FLAGS, stdin=subprocess.PIPE)
        self.request("initialize")
        self.until("control_response")

    def send(self, **event):
        print(json.dumps(event), file=self.process.stdin, flush=True)

    def request(self, subtype):
        self.send(type="control_request", request_id=subtype, request={"subtype": subtype})

    def say(self, text):
        self.send(type="user", message={"role": "user", "content": text})

    def until(self, type):
        return next(event for event in map(json.loads, self.process.stdout) if event["type"] == type)

    def turn(self, text):
        self.say(text)
        return self.until("result")

    def close(self):
        return finish(self.process)

    def launches(self):
        return (self.stage.project / "launches").read_text().splitlines()

    def journal(self):
        return next(self.stage.state.glob("runs/*/journal.jsonl")).read_text()


def stored(stage):
    result = json.loads(agentsup(stage, "show", "last", "--json").stdout)
    return result["status"], [each["failure"] and each["failure"]["class"] for each in result["attempts"]]


def test_each_turn_has_its_own_verdict_and_ladder_in_one_stored_run(stage):
    client = Client(stage, "--max-attempts=2", "--backoff=0")
    results = [client.turn(text) for text in ("die-once", "hollow", "refused", "throttled", "fine")]
    assert [result["is_error"] for result in results] == [False, False, True, False, False]
    assert [run["status"] for run in lines(agentsup(stage, "runs", "--json").stdout)] == ["running"]
    done = client.close()
    assert done.returncode == 0 and "The turn of attempt 4 failed" in done.stderr
    classes = ["harness_crash", None, "invalid_response", "auth", "rate_limit", None, None]
    assert stored(stage) == ("succeeded", classes)
    assert ["--resume s1" in launch for launch in client.launches()] == [False, True]

    replayed = lines(agentsup(stage, "replay", "last", "--json").stdout)
    assert [each["failure"] and each["failure"]["class"] for each in replayed] == classes
    assert [each["next"] for each in replayed] == ["same_session", None, None, "stop", "same_session", None, None]
    assert "end the turn, because this kind of failure is not retried" in agentsup(stage, "replay", "last").stdout
    agentsup(stage, "export", "last", "saved")
    assert agentsup(stage, "replay", "--check", "saved").stdout.startswith("7 of 7")
    refused = agentsup(stage, "resume", "last")
    assert refused.returncode == 2 and "without its client" in refused.stderr


def test_no_timer_runs_while_it_is_the_clients_move(stage):
    client = Client(stage, "--idle-timeout=2", "--linger=0")
    client.turn("fine")
    client.say("ask flood")
    client.until("control_request")
    time.sleep(2.5)  # Nothing is to happen, so there is no event to wait for.
    client.send(type="control_response", response={"subtype": "success", "request_id": "q"})
    time.sleep(2.5)  # Nor while we leave its output unread.
    assert not client.until("result")["is_error"]
    assert client.close().returncode == 0 and len(client.launches()) == 1


def test_a_turn_that_hangs_is_recovered_and_a_cli_that_lingers_is_ended(stage):
    (stage.project / "linger").touch()
    client = Client(stage, "--idle-timeout=1", "--linger=0.1")
    client.say("hang-once")
    done = client.close()
    assert (done.returncode, [event["type"] for event in lines(done.stdout)]) == (0, ["system", "result"])
    assert stored(stage) == ("succeeded", ["timeout", None])


def test_an_interrupt_cuts_a_backoff_short(stage):
    client = Client(stage, "--backoff=5m")
    client.say("throttled")
    wait_for(lambda: '"waiting"' in client.journal())
    client.request("interrupt")
    assert client.until("result")["terminal_reason"] == "aborted_streaming"
    assert not client.turn("fine")["is_error"] and client.close().returncode == 0


@pytest.mark.parametrize("in_turn", [True, False])
def test_stop_ends_the_session_with_a_result(stage, in_turn):
    client = Client(stage)
    client.say("hang" if in_turn else "fine")
    client.until("system" if in_turn else "result")
    assert "is cancelled" in agentsup(stage, "stop", "last").stderr
    assert client.until("result")["errors"] == ["The run was cancelled."]
    assert client.close().returncode == 143 and "agentsup resume" not in agentsup(stage, "show", "last").stdout


def test_a_crash_after_the_last_turn_changes_nothing(stage):
    client = Client(stage)
    client.turn("fine")
    os.kill(int(client.launches()[0].split()[0]), 9)
    wait_for(lambda: len(client.launches()) == 2)
    done = client.close()
    assert (done.returncode, done.stdout, stored(stage)) == (0, "", ("succeeded", [None, None]))


def test_every_launch_counts_and_none_leaves_the_conversation(stage):
    client = Client(stage, "--backoff=0")
    client.turn("fine")
    assert client.turn("die")["is_error"] and client.close().returncode == 137
    assert ["--resume s1" in launch for launch in client.launches()] == [False, True, True, True, True]


def test_what_the_config_file_says_of_a_task_does_not_apply(stage):
    config = stage.root / "config.toml"
    config.write_text('deadline = 0.001\nfallback = "claude:other"\nrollback = "touch undone"\nverify = "false"')
    client = Client(stage, "--config", config, "--for-sdk", "--rollback=true")
    assert client.turn("fine")["result"] == "Done." and client.turn("refused")["is_error"]
    assert "--rollback does not apply" in client.close().stderr
    assert stored(stage) == ("failed", [None, "auth"]) and not (stage.project / "undone").exists()


def test_a_client_that_dies_leaves_no_process(stage):
    client = Client(stage)
    client.process.stdout.close()
    client.say("flood hang")
    client.process.wait()
    client.process.stderr.close()
    client.process.stdin.close()
    assert stored(stage) == ("cancelled", [None])


def test_a_cli_that_cannot_start_speaks_for_itself(stage):
    cli = script(stage, "echo \"error: unknown option '--x'\" >&2; exit 3", "claude")
    done = agentsup(stage, "wrap", "--", cli, *FLAGS, input="")
    assert (done.returncode, done.stdout) == (3, "") and "error: unknown option" in done.stderr


def test_a_session_that_is_not_saved_runs_unchanged(stage):
    cli = script(stage, "cat", "claude")
    done = agentsup(stage, "wrap", "--", cli, *FLAGS, "--no-session-persistence", input="piped")
    assert done.stdout == "piped" and "unchanged" in done.stderr


def test_a_keeper_that_is_killed_is_a_crash_and_a_supervisor_leaves_no_process(stage):
    client = Client(stage)
    client.say("hang-once")
    wait_for((stage.project / "hang-once").exists)
    keeper_of(client.process).kill()
    assert not client.until("result")["is_error"]
    client.process.kill()
    client.close()
    wait_for(lambda: not stage.processes())
    assert [run["status"] for run in lines(agentsup(stage, "runs", "--json").stdout)] == ["abandoned"]


def test_a_line_past_the_limit_ends_the_session_with_the_reason(stage):
    client = Client(stage)
    client.say("x" * MAX_LINE)
    assert "a line of over 32 MiB" in client.until("result")["errors"][0]
    assert client.close().returncode == 78


def test_a_hollow_turn_is_reported_while_the_session_goes_on(stage):
    client = Client(stage)
    client.turn("hollow")
    assert "attempt 1: invalid_response" in client.process.stderr.readline()
    client.close()


@pytest.mark.parametrize(("flag", "config"), [("--verify=false", ""), ("--linger=1", 'verify = "false"')])
def test_a_check_is_refused_on_a_two_way_session(stage, flag, config):
    (stage.root / "config.toml").write_text(config)
    done = agentsup(stage, "wrap", flag, "--config", stage.root / "config.toml", "--", "claude", *FLAGS)
    assert done.returncode == 2 and "--verify cannot be enforced" in done.stderr and not stage.launches()


def test_the_shim_says_that_codexs_app_server_is_not_supervised_and_starts_it_under_a_config_with_checks(stage):
    script(stage, "echo served", "bin/codex")
    (stage.home / ".config/agentsup").mkdir(parents=True)
    (stage.home / ".config/agentsup/config.toml").write_text('verify = "false"')
    argv = [console_script(stage, "agentsup-codex"), "app-server", "--listen", "stdio://"]
    done = subprocess.run(argv, env=stage.env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.stdout == "served\n" and "without recovery" in done.stderr
