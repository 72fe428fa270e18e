"""Containment. The `stage` fixture fails any test that leaves a process."""

import os
import signal
import subprocess
import sys
import time

import pytest

from agentsup import Policy, run_sync
from agentsup.process import tree
from agentsup.store import runs
from tests.helpers import agentsup, classes, finish, keeper_of, script, start, until_busy, wait_for

STRAYS = """
setsid sleep 300 &
( ( sleep 300 & ) & )
env -i HOME="$HOME" sleep 300 &
[ -n "$AGENTSUP_NO_SUBREAPER" ] || env -i HOME="$HOME" setsid sleep 300 &  # Only a subreaper can find this one.
sh -c 'trap "" TERM; sleep 300; :' &
sh -c 'trap "sleep 300 & sleep 300 &" TERM; sleep 300 & wait; wait' &
sh -c 'kill -STOP $$; sleep 300' &
"""
ONCE = Policy(max_attempts=1, grace=0.2)


@pytest.fixture(autouse=True, params=["subreaper", "elsewhere"])
def system(request, stage, monkeypatch):
    """Every test also takes the path of the systems that have no subreaper."""
    if request.param == "elsewhere":
        stage.env["AGENTSUP_NO_SUBREAPER"] = "1"
        monkeypatch.setenv("AGENTSUP_NO_SUBREAPER", "1")


@pytest.fixture
def bystander():
    with subprocess.Popen(["sleep", "300"]) as process:
        yield
        alive = process.poll() is None
        process.kill()
    assert alive


@pytest.mark.parametrize("ending", ["end", "kill -9 $$"])
def test_nothing_outlives_the_cli(stage, bystander, ending):
    result = run_sync(stage.job("codex", "Go.", executable=script(stage, f"begin; {STRAYS} {ending}")), policy=ONCE)
    assert classes(result) == [None if ending == "end" else "harness_crash"]
    assert not stage.processes()


def test_nothing_outlives_a_killed_supervisor(stage, bystander):
    cli = script(stage, f"begin; {STRAYS} touch busy; sleep 300")
    process = start(stage, "run", "codex", "Go.", "--executable", cli, "--grace=0.2")
    until_busy(stage)
    assert len(stage.processes()) > 8
    process.kill()
    finish(process)
    wait_for(lambda: not stage.processes())


def test_a_fork_of_the_host_does_not_keep_the_agent_alive(stage):
    cli = script(stage, "begin; sleep 300")
    host = f"""import os, agentsup
def on_event(event):
    if isinstance(event, agentsup.TurnStarted):
        os.fork() and os.kill(os.getpid(), 9)
        os.read(0, 1)
        os._exit(0)
agentsup.run_sync(agentsup.Job("codex", "Go.", executable="{cli}"), on_event=on_event)"""
    with subprocess.Popen(
        [sys.executable, "-W", "ignore", "-c", host], env=stage.env, stdin=subprocess.PIPE
    ) as process:
        assert process.wait() == -9
        wait_for(lambda: len(stage.processes()) == 1)  # The fork, until its stdin closes.
    wait_for(lambda: not stage.processes())


def test_a_killed_keeper_is_made_up_for(stage, bystander):
    cli = script(stage, "begin; setsid sleep 300 & kill -9 $PPID; sleep 300")
    assert classes(run_sync(stage.job("codex", "Go.", executable=cli), policy=ONCE)) == ["harness_crash"]


@pytest.mark.parametrize("ending", ["kill -9 $PPID", "kill -TERM $PPID"], ids=["by the sweep", "by the keeper"])
def test_a_shell_does_not_outlive_its_command_and_go_on_to_the_next(stage, ending):
    nested = "if [ $1 = 0 ]; then touch busy; sleep 300; else setsid $0 $(($1 - 1)); fi; : > went-on-$1"
    tool = script(stage, nested, name="tool")
    cli = script(stage, f"begin; {tool} 60 & until [ -e busy ]; do sleep 0.02; done; {ending}; wait")
    run_sync(stage.job("codex", "Go.", executable=cli), policy=ONCE)
    assert (stage.project / "busy").exists() and not list(stage.project.glob("went-on-*"))


def test_resume_sweeps_up_after_a_supervisor_and_keeper_killed_together(stage):
    cli = script(stage, "begin; [ -e busy ] && end && exit; touch busy; sleep 300")
    process = start(stage, "run", "codex", "Go.", "--executable", cli)
    until_busy(stage)
    keeper = keeper_of(process)
    keeper.suspend()
    process.kill()
    keeper.kill()
    finish(process)
    assert stage.processes() and agentsup(stage, "resume", "last").stdout == "Done.\n"


def test_a_cli_that_never_reads_a_large_prompt_does_no_harm(stage):
    assert run_sync(stage.job("codex", "x" * 2**21, executable=script(stage, "begin; end"))).text == "Done."


def test_a_child_writing_to_dev_stdout_does_not_lose_the_turn(stage):
    cli = script(stage, "begin; sleep 0.2; echo x > /dev/stdout; end")
    assert run_sync(stage.job("codex", "Go.", executable=cli)).text == "Done."


def test_the_cli_starts_with_a_clean_slate(stage):
    cli = script(stage, "begin; grep -E 'SigBlk|SigIgn' /proc/self/status > signals; ls /proc/self/fd > fds; end")
    run_sync(stage.job("codex", "Go.", executable=cli))
    blocked, ignored = (int(word, 16) for word in (stage.project / "signals").read_text().split()[1::2])
    assert (blocked, ignored & (1 << 12 | 1 << 24)) == (0, 0)  # SIGPIPE and SIGXFSZ
    assert (stage.project / "fds").read_text().split() == ["0", "1", "2", "3"]


def test_a_run_leaks_no_descriptor(stage):
    job = stage.job("codex", "Go.", executable=script(stage, "begin; exit 1"))
    before = set(os.listdir("/proc/self/fd"))
    run_sync(job, policy=Policy(backoff=0), on_event=repr)
    assert len(os.listdir("/proc/self/fd")) <= len(before)


@pytest.mark.parametrize("system", ["subreaper"], indirect=True)
def test_floods_take_bounded_memory(stage):
    call = '{"type":"item.completed","item":{"id":"&","type":"command_execution","command":"make &"}}'
    body = f"begin; head -c 150M /dev/zero >&2; head -c 150M /dev/zero; echo; seq 50000 | sed 's/.*/{call}/'; end"
    host = f"""import agentsup
result = agentsup.run_sync(agentsup.Job("codex", "Go.", executable="{script(stage, body)}"))
print(result.text, open("/proc/self/status").read().split("VmHWM:")[1].split()[0], *result.warnings)"""
    text, peak, warning = subprocess.check_output([sys.executable, "-c", host], env=stage.env, text=True).split(None, 2)
    assert text == "Done." and int(peak) < 100_000 and "longer than 32 MiB" in warning


def test_a_cli_is_told_to_stop_before_its_tool_is(stage):
    tool = """sh -c 'trap "echo tool >> order; exit" TERM; touch busy; while :; do sleep 0.05; done'"""
    if "AGENTSUP_NO_SUBREAPER" in stage.env:  # Groups are signalled whole. The real CLIs give a tool its own.
        tool = f"setsid {tool}"
    cli = script(stage, f"trap 'sleep 0.2; echo cli >> order; exit' TERM; begin; {tool} & wait")
    stage.when((stage.project / "busy").exists, lambda: runs.every(stage.state)[0].ask_to_stop())
    run_sync(stage.job("codex", "Go.", executable=cli), policy=Policy(grace=60))
    assert (stage.project / "order").read_text().split() == ["cli", "tool"]


GEMINI_LOOP = """for id in 1 2 3 4; do
  echo '{"type":"tool_use","tool_id":"'$id'","tool_name":"run_shell_command","parameters":{"command":"make"}}'
  echo '{"type":"tool_result","tool_id":"'$id'","status":"error"}'
done"""


@pytest.mark.parametrize(
    ("body", "limit", "stopped_by"),
    [(":", {"idle_timeout": 0.2}, "idle"), (GEMINI_LOOP, {"max_repeats": 4}, "looping")],
    ids=["idle", "looping"],
)
def test_gemini_is_killed_to_keep_its_session_and_its_tool_still_gets_the_grace(stage, body, limit, stopped_by):
    tool = """setsid sh -c 'trap "touch told; exit" TERM; touch busy; while :; do sleep 0.05; done' &"""
    init = """until [ -e busy ]; do sleep 0.02; done; echo '{"type":"init","session_id":"s1"}'"""
    cli = script(stage, f"{tool} {init}; {body}; exec sleep 300")
    result = run_sync(stage.job("gemini", "Go.", executable=cli), policy=Policy(max_attempts=1, grace=60, **limit))
    assert [(attempt.stopped_by, attempt.signal) for attempt in result.attempts] == [(stopped_by, signal.SIGKILL)]
    assert (stage.project / "told").exists()


async def test_a_stop_at_once_sends_no_sigterm_however_slow_the_supervisor_is(stage, monkeypatch):
    say = tree.Tree._say

    def say_and_lose_the_processor(self, word):
        say(self, word)
        time.sleep(0.1)

    monkeypatch.setattr(tree.Tree, "_say", say_and_lose_the_processor)
    orders = tree.Command(argv=[str(script(stage, "exec sleep 300"))], cwd=str(stage.project), env=stage.env)
    with open(os.devnull, "r+b") as null:
        async with tree.spawn(orders, [null.fileno()] * 3) as child:
            child.stop("cancel", at_once=True)
            assert (await child.wait()).signal == signal.SIGKILL
