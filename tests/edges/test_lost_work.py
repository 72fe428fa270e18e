"""No work is lost or done twice when a keeper, a disk or the power fails."""

import json
import subprocess

import pytest

from agentsup import cli as command_line
from agentsup.cli.commands import stored as stored_commands
from agentsup.store import runs
from agentsup.store.follow import history_of
from agentsup.store.home import StoreError
from agentsup.testing import Crash, Say, Shell
from agentsup_harnesses.errors import UsageError
from tests.edges.scenes import cli, job_file, kill_with_its_keeper, launches, prompt, stored
from tests.helpers import agentsup, finish, in_turn, lines, start, until_busy, wait_for

FIRST_LAUNCH_ONLY = "begin; [ $launch = 1 ] || { end; exit; }"


@pytest.fixture
def crowd():
    """Idle processes, which make a sweep slow."""
    idle = [subprocess.Popen(["sleep", "300"]) for _ in range(300)]
    yield
    for process in idle:
        process.kill()
    for process in idle:
        process.wait()


def finished_turns(stage):
    return sum(path.read_text().count("turn.completed") for path in stage.state.glob("runs/*/*/stdout.jsonl"))


def test_a_turn_that_ends_just_after_its_keeper_was_killed_is_not_run_again(stage, crowd):
    options = cli(stage, f"{FIRST_LAUNCH_ONLY}; kill -9 $PPID; sleep 0.02; end")
    assert (agentsup(stage, "run", "codex", "Go.", *options).stdout, finished_turns(stage)) == ("Done.\n", 1)


def test_a_turn_that_ends_just_as_it_is_resumed_is_not_run_again(stage, crowd):
    resumed = """until [ $(cat $AGENTSUP_HOME/runs/*/journal.jsonl | grep -c '"run_started"') = 2 ]; do :; done"""
    options = cli(stage, f"{FIRST_LAUNCH_ONLY}; touch busy; {resumed}; sleep 0.02; end")
    kill_with_its_keeper(stage, "run", "codex", "Go.", *options)
    assert (agentsup(stage, "resume", "last").stdout, finished_turns(stage)) == ("Done.\n", 1)


def on_a_disk_that_fills(stage, disk, body):
    fill = f"cat /dev/zero > {disk}/filler 2> /dev/null"
    options = cli(stage, f"{FIRST_LAUNCH_ONLY}; page=$(printf %04000d 0); {fill}; {body}")
    stage.env["AGENTSUP_HOME"] = str(disk / "state")
    return agentsup(stage, "run", "codex", "Go.", *options, "--json")


@pytest.mark.parametrize("freed", [True, False], ids=["for a moment", "for good"])
def test_a_full_disk_loses_nothing_of_a_short_output(stage, small_disk, freed):
    free = f"rm {small_disk}/filler" if freed else ""
    done = on_a_disk_that_fills(stage, small_disk, f"for n in 1 2 3 4 5; do call $n $page; done; end; {free}")
    assert (done.returncode, json.loads(done.stdout)["text"], launches(stage)) == (0, "Done.", 1)
    events = lines(agentsup(stage, "show", "last", "--events").stdout)
    assert [event["type"] for event in events].count("call_ended") == 5 and events[-1]["type"] == "run_ended"


def test_a_disk_that_stays_full_is_named_and_its_loss_is_on_record(stage, small_disk):
    done = on_a_disk_that_fills(stage, small_disk, "for n in $(seq 100); do call $n $page; done 2> /dev/null; end")
    result = json.loads(done.stdout)
    assert (done.returncode, result["failure"]["rule_id"], launches(stage)) == (78, "codex/store/disk-full", 1)
    assert any("attempt 1" in warning and "lost" in warning for warning in result["warnings"])
    assert history_of(runs.every(small_disk / "state")[0]).ledger.unreliable
    (small_disk / "filler").unlink()
    assert agentsup(stage, "resume", "last").stdout == "Done.\n"


@pytest.mark.parametrize("command", ["resume", "batch"])
@pytest.mark.parametrize(
    "damage",
    [
        {"case.json": ""},
        {"exit.json": '{"sig'},
        {"stdout.jsonl": ""},
        {"case.json": "\0" * 80, "exit.json": "", "stdout.jsonl": ""},
    ],
    ids=" ".join,
)
def test_what_a_power_cut_leaves_blocks_nothing_and_earns_no_bare_task(stage, command, damage):
    options = cli(stage, f"{FIRST_LAUNCH_ONLY}; call 1; touch busy; sleep 300")
    batch = ["batch", job_file(stage, {"id": "a", "harness": "codex", "prompt": "Go.", "executable": str(options[1])})]
    process = start(stage, *(batch if command == "batch" else ["run", "codex", "Go.", *options]))
    until_busy(stage)
    process.kill()
    finish(process)
    wait_for(lambda: not stage.processes())
    for name, content in damage.items():
        stored(stage, f"attempt-1/{name}").unlink()
        stored(stage, f"attempt-1/{name}").write_text(content)
    assert agentsup(stage, *(batch if command == "batch" else ["resume", "last"])).returncode == 0
    assert launches(stage) == 2 and "Go." in prompt(stage, 2) and prompt(stage, 2).strip() != "Go."
    assert agentsup(stage, "show", "last").returncode == agentsup(stage, "replay", "last").returncode == 0


def test_a_configuration_that_turns_bad_in_the_middle_fails_the_run_with_its_result(stage):
    settings = stage.home / ".gemini/settings.json"
    spoil = f"""mkdir -p {settings.parent}; echo '{{"adminPolicyPaths": []}}' > {settings}"""
    stage.model = in_turn(Shell(spoil), Crash())
    done = agentsup(stage, "run", "gemini", "Go.", "--access=edit", "--backoff=0", "--json")
    assert (done.returncode, json.loads(done.stdout)["failure"]["class"]) == (78, "launch_failure")
    assert str(settings) in done.stderr and len(stage.launches()) == 1


def test_every_error_of_a_group_is_told(monkeypatch, capfd):
    def fail(_):
        inner = ExceptionGroup("inner", [StoreError("the second", "mend it"), OSError("the third")])
        raise ExceptionGroup("outer", [UsageError("the first", "type it anew"), inner, KeyError("a bug")])

    monkeypatch.setattr(stored_commands, "runs_command", fail)
    with pytest.RaisesGroup(KeyError):
        command_line.main(["runs"])
    told = capfd.readouterr().err
    assert all(f"error: the {place}" in told for place in ("first", "second", "third"))


def test_resume_keeps_the_notify_command(stage):
    options = cli(stage, "begin; exit 1")
    agentsup(stage, "run", "codex", "Go.", *options, "--max-attempts=1", "--notify=cat >> notices")
    agentsup(stage, "resume", "last")
    assert len(lines((stage.project / "notices").read_text())) == 2


@pytest.mark.parametrize("words", [["stop", "last"], ["prune", "--older-than=0"]], ids=["stop", "prune"])
def test_an_agent_whose_supervisor_and_keeper_are_dead_is_ended(stage, words):
    options = cli(stage, "begin; setsid sleep 300 & touch busy; sleep 300")
    kill_with_its_keeper(stage, "run", "codex", "Go.", *options)
    assert agentsup(stage, *words).returncode == 0 and not stage.processes()


def test_a_check_that_fails_on_a_full_disk_is_not_sent_for_repair(stage, small_disk):
    stage.model = in_turn(Say("Done."))
    words = ["--verify", "cat /dev/zero > $TMPDIR/big", "--no-sandbox", "--json"]
    result = json.loads(agentsup(stage, "run", "codex", "Go.", *words, env={"TMPDIR": str(small_disk)}).stdout)
    assert (result["failure"]["obstacle"], len(result["attempts"])) == ("check_hindered", 1)
