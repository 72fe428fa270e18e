"""Calls in flight at a crash, with a stand-in that starts its calls as Claude Code does."""

import json
import signal
import subprocess
import sys

import psutil
import pytest

from agentsup.process import sweep
from agentsup_harnesses.calls import describe
from agentsup_harnesses.claude import invocation
from tests.helpers import agentsup, finish, keeper_of, lines, script, start, until_busy, wait_for

# At its first launch it starts a server and its calls, and waits to be killed. SIGTERM makes it kill its calls.
CLAUDE = """
import json, os, signal, subprocess, sys
def emit(**event):
    print(json.dumps({"session_id": "s1", **event}), flush=True)
emit(type="system", subtype="init")
if os.path.exists("cli.pid"):
    open("handoff", "w").write(sys.stdin.read())
    emit(type="result", subtype="success", result="Done.\\n<status>done</status>", num_turns=1)
    sys.exit()
open("server.pid", "w").write(str(subprocess.Popen(["sleep", "300"]).pid))
os.mkdir("tasks")
shells = []
for number, command in enumerate(json.loads(os.environ["CALLS"])):
    block = {"type": "tool_use", "id": f"call{number}", "name": "Bash", "input": {"command": command}}
    emit(type="assistant", message={"content": [block]})
    if "ANSWERED" in os.environ:
        emit(type="user", message={"content": [{"type": "tool_result", "tool_use_id": f"call{number}"}]})
    quoted = command.replace("'", "'\\"'\\"'")
    argv = ["sh", "-c", f"true && eval '{quoted}' < /dev/null && pwd -P >| claude-0-cwd"]
    output = open(f"tasks/b{number}.output", "a")
    shells.append(subprocess.Popen(argv, stdout=output, stderr=output, start_new_session=True))
signal.signal(signal.SIGTERM, lambda *_: [os.killpg(shell.pid, 9) for shell in shells] and sys.exit(143))
open("cli.new", "w").write(str(os.getpid()))
os.rename("cli.new", "cli.pid")
signal.pause()
"""
HELD = "echo 'begun' >> log; echo early; touch busy; until [ -e go ]; do sleep 0.02; done; echo ended >> log"
KILLED = "early\n[The call was killed partway, so only some of it may have been done.]"


def process_in(stage, name):
    wait_for((stage.project / "cli.pid").exists)
    return psutil.Process(int((stage.project / name).read_text()))


def crash(stage, calls, *options, launcher=False):
    """Gives the supervisor, once its CLI is killed and the server has been ended."""
    (stage.root / "claude.py").write_text(CLAUDE)
    fake = stage.root / "fake"
    fake.write_text(f"#!/bin/sh\n{'' if launcher else 'exec'} {sys.executable} -S {stage.root}/claude.py; exit\n")
    fake.chmod(0o755)
    words = ["run", "claude", "Go.", "--executable", fake, "--events", "--settle=1h", *options]
    supervisor = start(stage, *words, env={"CALLS": json.dumps(calls)})
    until_busy(stage)
    cli = process_in(stage, "cli.pid")
    server = process_in(stage, "server.pid")
    (cli.parent() if launcher else cli).kill()
    wait_for(lambda: not server.is_running() and not cli.is_running())
    return supervisor


def endings(done):
    ended = [event for event in lines(done.stdout) if event["type"] == "call_ended"]
    return [(event["outcome"], event["exit_code"], event["output"]) for event in ended]


def log(stage):
    return (stage.project / "log").read_text().split()


@pytest.mark.parametrize("launcher", [False, True], ids=["the CLI", "its launcher"])
def test_a_call_ends_by_itself_while_all_else_is_ended_at_once(stage, launcher):
    supervisor = crash(stage, [f"{HELD}; setsid sleep 300 & echo RECEIPT-$((6 * 7))"], launcher=launcher)
    (stage.project / "go").touch()
    done = finish(supervisor)
    assert (done.returncode, log(stage), endings(done)) == (0, ["begun", "ended"], [("ok", 0, "early\nRECEIPT-42")])
    assert "RECEIPT-42" in (stage.project / "handoff").read_text()
    assert agentsup(stage, "show", "last", "--events").stdout == done.stdout


def test_each_of_several_calls_has_its_own_ending(stage):
    calls = [
        f"{HELD}; exit 3",
        f"{HELD}; kill -9 $$",
        f"echo shown; {{ {HELD}; }} > redirected",
        f"{HELD}; head -c 1000000 /dev/zero | tr '\\0' x; echo last",
    ]
    supervisor = crash(stage, calls)
    (stage.project / "go").touch()
    done = finish(supervisor)
    *short, (outcome, _, long) = endings(done)
    assert short == [("failed", 3, "early"), ("unknown", 137, KILLED), ("ok", 0, "shown")]
    assert outcome == "ok" and long.startswith("early") and long.endswith("xlast") and len(long) < 10_000
    assert "Bash failed" in agentsup(stage, "replay", "last").stdout


@pytest.mark.parametrize(("trap", "exit_code"), [("", 143), ("trap 'exit 0' TERM; ", None)])
def test_a_call_that_takes_too_long_is_killed_partway(stage, trap, exit_code):
    done = finish(crash(stage, [trap + HELD], "--settle=0.3"))
    assert (done.returncode, log(stage), endings(done)) == (0, ["begun"], [("unknown", exit_code, KILLED)])


@pytest.mark.parametrize(
    ("calls", "options", "env"),
    [
        ([HELD], ["--settle=0"], {}),
        ([HELD], [], {"AGENTSUP_NO_SUBREAPER": "1"}),
        ([HELD, HELD], [], {}),
        (["touch busy; exec sleep 300"], [], {}),
    ],
    ids=["switched off", "no subreaper", "two calls alike", "no longer its shell"],
)
def test_what_is_not_surely_a_call_is_not_waited_for(stage, calls, options, env):
    stage.env |= env
    done = finish(crash(stage, calls, *options))
    assert (done.returncode, endings(done)) == (0, [])


def test_with_no_call_open_nothing_is_waited_for(stage):
    stage.env["ANSWERED"] = "1"
    assert finish(crash(stage, [HELD])).returncode == 0 and log(stage) == ["begun"]


def test_a_cancel_does_not_wait(stage):
    supervisor = crash(stage, [HELD])
    supervisor.send_signal(signal.SIGINT)
    done = finish(supervisor)
    assert (done.returncode, endings(done)) == (130, [("unknown", 143, KILLED)])
    assert agentsup(stage, "resume", "last", "--events").stdout.startswith(done.stdout)


def test_the_deadline_does_not_wait_even_for_a_suspended_supervisor(stage):
    supervisor = crash(stage, [HELD], "--deadline=4s")
    supervisor.send_signal(signal.SIGSTOP)
    wait_for(lambda: [each.pid for each in stage.processes()] == [supervisor.pid])
    supervisor.send_signal(signal.SIGCONT)
    done = finish(supervisor)
    assert "deadline" in lines(done.stdout)[-1]["result"]["reason"] and not (stage.project / "handoff").exists()


def test_a_supervisor_that_is_killed_meanwhile_leaves_nothing_running(stage):
    supervisor = crash(stage, [HELD])
    supervisor.kill()
    finish(supervisor)
    wait_for(lambda: not stage.processes())
    done = agentsup(stage, "resume", "last", "--events")
    assert (done.returncode, log(stage), endings(done)) == (0, ["begun"], [])
    assert "touch busy" in (stage.project / "handoff").read_text()


def test_a_keeper_that_is_killed_meanwhile_leaves_the_outcome_unknown(stage):
    supervisor = crash(stage, [HELD])
    keeper_of(supervisor).kill()
    done = finish(supervisor)
    assert (done.returncode, log(stage), endings(done)) == (0, ["begun"], [("unknown", None, "early")])


@pytest.mark.parametrize(
    ("command", "running", "expected"),
    [
        ("make", "'make' < /dev/null", True),
        ("cat <<E\nit's\nE", "'cat <<E\nit'\"'\"'s\nE'", True),
        ("x" * 3000, f"'{'x' * 3000}' < /dev/null", True),
        ("make", "'make test' < /dev/null", False),
        ("make", "'make'\"'\"' x'\"'\"'' < /dev/null", False),
        ("make", "'true && eval '\"'\"'make'\"'\"'' < /dev/null", False),
    ],
    ids=["plain", "quoted", "clipped", "longer", "longer by a quote", "inside another"],
)
def test_a_shell_is_known_by_its_whole_command(command, running, expected):
    argv = ["/bin/bash", "-c", f"source snapshot.sh || true && eval {running} && pwd -P >| /tmp/claude-3c0d-cwd"]
    assert invocation.runs(describe("1", "shell", "Bash", {"command": command}), argv) is expected


def test_without_a_subreaper_a_shell_whose_environment_is_hidden_ends_with_its_crashed_cli(stage):
    shell = "echo $$ > shell; sleep 300; touch went-on"
    cli = script(stage, f"begin; env -i setsid sh -c '{shell}' & sleep 0.5; kill -9 $$")
    agentsup(stage, "run", "codex", "Go.", "--executable", cli, "--max-attempts=1", env={"AGENTSUP_NO_SUBREAPER": "1"})
    session = (stage.project / "shell").read_text().strip()
    states = subprocess.run(["ps", "-o", "stat=", "--sid", session], capture_output=True, text=True).stdout.split()
    assert all(state.startswith("Z") for state in states) and not (stage.project / "went-on").exists()


def test_the_sweep_gets_past_a_process_whose_environment_cannot_be_read(stage, monkeypatch):
    environ = psutil.Process.environ
    with subprocess.Popen(["sleep", "300"], env={"AGENTSUP_TREE_TEST": "1"}) as marked:

        def fails_for_others(process):
            if process.pid != marked.pid:
                raise SystemError
            return environ(process)

        monkeypatch.setattr(psutil.Process, "environ", fails_for_others)
        wait_for(lambda: environ(psutil.Process(marked.pid)).get("AGENTSUP_TREE_TEST"))
        assert sweep.sweep("AGENTSUP_TREE_TEST") == 1
