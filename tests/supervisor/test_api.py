import asyncio
import logging
import pickle
import signal
import subprocess
import sys
import threading

import pytest
import trio

import agentsup
from agentsup import Job, Policy
from agentsup.store import runs
from agentsup.testing import Crash, HttpError, Say
from tests.helpers import HANG, ROOT, in_turn, script, until_busy, wait_for, with_faults

FLAVOURS = {
    "sync": agentsup.run_sync,
    "trio": lambda job, **options: trio.run(lambda: agentsup.run(job, **options)),
    "asyncio": lambda job, **options: asyncio.run(agentsup.aio.run(job, **options)),
}


@pytest.fixture(params=FLAVOURS)
def run(request):
    return FLAVOURS[request.param]


def test_events_come_in_order(stage, steps, run):
    stage.model, events = with_faults(steps, step_2=[Crash()]), []
    result = run(stage.job("claude", steps.task), on_event=events.append)
    opening, call = ["AttemptStarted", "SessionOpened", "TurnStarted"], ["CallStarted", "CallEnded"]
    closing = ["Text", "UsageReported", "TurnEnded", "AttemptEnded", "RunEnded"]
    expected = ["RunStarted", *opening, *call, "AttemptEnded", *opening, *call, *call, *closing]
    # Usage is also reported during a turn, whenever the session log happens to be read.
    names = [type(event).__name__ for event in events]
    assert [name for name in names if name != "UsageReported"] == [name for name in expected if name != "UsageReported"]
    assert [event.usage for event in events if isinstance(event, agentsup.UsageReported)][-1] == result.attempts[
        1
    ].usage
    assert events[-1].result == result and result.raise_for_failure() is None


def test_an_exception_in_on_event_reaches_the_caller(stage, run):
    def on_event(event):
        if isinstance(event, agentsup.CallStarted):
            raise KeyError("mine")

    stage.model = in_turn(HANG)
    with pytest.raises(KeyError, match="mine"):
        run(stage.job("codex", "Go."), on_event=on_event)
    assert not stage.processes()


def test_a_failed_run_is_a_result_that_can_raise(stage, run):
    stage.model = in_turn(HttpError(401))
    result = run(stage.job("codex", "Go."))
    with pytest.raises(agentsup.RunFailed, match="auth") as raised:
        result.raise_for_failure()
    assert pickle.loads(pickle.dumps(raised.value)).attempts == result.attempts


@pytest.mark.parametrize(
    ("job", "policy", "problem"),
    [
        (Job("codx", "Go."), {}, "unknown harness"),
        (Job("codex", " \n"), {}, "empty"),
        (Job("codex", "\ud800"), {}, "UTF-8"),
        (Job("codex", "Go.", args="--flag"), {}, "args is a string"),
        (Job("codex", "Go.", access="all"), {}, "access level"),
        (Job("codex", "Go.", fallback=["claude"]), {}, "needs --access"),
        (Job("claude", "Go.", access="read", args=["--tools=Bash"]), {}, "conflicts"),
        (Job("codex", "Go."), {"idle_timeout": float("nan")}, "idle_timeout"),
        (Job("codex", "Go."), {"disable_rule": ["codex/exit/midturn"]}, "unknown rule"),
    ],
)
def test_a_bad_job_is_refused_before_anything_starts(stage, run, job, policy, problem):
    with pytest.raises(agentsup.UsageError, match=problem):
        run(job, policy=Policy(**policy))
    assert not stage.state.exists()


async def test_a_trio_cancel_cleans_up(stage):
    stage.model = in_turn(HANG)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(agentsup.run, stage.job("codex", "Go."))
        await trio.to_thread.run_sync(until_busy, stage)
        nursery.cancel_scope.cancel()
    assert not stage.processes() and '"cancelled"' in next(stage.state.glob("runs/*/journal.jsonl")).read_text()


def test_an_asyncio_cancel_cleans_up(stage):
    async def main():
        task = asyncio.create_task(agentsup.aio.run(stage.job("codex", "Go.")))
        await asyncio.to_thread(until_busy, stage)
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled(), stage.processes()

    stage.model = in_turn(HANG)
    assert asyncio.run(main()) == (True, [])


def test_ctrl_c_in_run_sync_cleans_up(stage):
    stage.model = in_turn(HANG)
    host = """import agentsup, psutil
try:
    agentsup.run_sync(agentsup.Job("codex", "Go."))
except KeyboardInterrupt:
    print(psutil.Process().children())"""
    with subprocess.Popen(
        [sys.executable, "-c", host], env=stage.env, cwd=stage.project, stdout=subprocess.PIPE
    ) as child:
        until_busy(stage)
        child.send_signal(signal.SIGINT)
        assert child.stdout.read() == b"[]\n"


def test_a_stuck_consumer_stalls_no_watchdog_and_misses_nothing(stage):
    said = '{"type":"item.completed","item":{"type":"agent_message","text":"&' + " " * 500 + '"}}'
    cli, seen = script(stage, f"begin; seq 20000 | sed 's/.*/{said}/'; sleep 300"), []

    def on_event(event):
        if isinstance(event, agentsup.TurnStarted):
            wait_for(lambda: b"run_ended" in next(stage.state.glob("runs/*/journal.jsonl")).read_bytes())
        seen.append(int(event.text) if isinstance(event, agentsup.Text) else type(event).__name__)

    agentsup.run_sync(
        stage.job("codex", "Go.", executable=cli), policy=Policy(idle_timeout=2, max_attempts=1), on_event=on_event
    )
    assert seen[4:] == [*range(1, 20001), "AttemptEnded", "RunEnded"]


def test_the_host_is_left_as_it_was(stage, run):
    def state():
        # trio.run itself guards SIGINT. Only on the main thread, as under `agentsup.run`, could we set a handler.
        numbers = (signal.SIGTERM, signal.SIGHUP, signal.SIGCHLD, signal.SIGPIPE)
        return [signal.getsignal(number) for number in numbers], logging.root.handlers[:]

    before, during = state(), []
    stage.model = in_turn(Say("Done."))
    run(stage.job("codex", "Go."), on_event=lambda event: during.append(state()))
    assert during and all(seen == before for seen in during)


async def test_the_hosts_handler_for_ctrl_c_stays(stage):
    assert threading.current_thread() is threading.main_thread()
    before, during = signal.getsignal(signal.SIGINT), set()
    stage.model = in_turn(Say("Done."))
    await agentsup.run(stage.job("codex", "Go."), on_event=lambda event: during.add(signal.getsignal(signal.SIGINT)))
    assert during == {before}


def test_the_fan_out_example(stage):
    stage.model = lambda request: Say(f"I am {request.harness}.")
    output = subprocess.check_output([sys.executable, ROOT / "examples/fan_out.py", "Who?"], env=stage.env, text=True)
    assert output.splitlines() == [f"{name}: I am {name}." for name in ("codex", "claude", "gemini")]


def test_a_bug_of_ours_reaches_the_caller_and_is_on_record_as_a_failure(stage, monkeypatch):
    monkeypatch.setattr("agentsup.engine.loop.next_step", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        agentsup.run_sync(stage.job("codex", "Go."))
    (run,) = runs.every(stage.state)
    assert (run.status(), run.result().reason) == ("failed", "agentsup itself has failed (ZeroDivisionError)")
