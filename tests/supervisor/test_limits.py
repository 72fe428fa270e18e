"""Which limit comes first, with no process and no clock."""

import json
import math

import pytest

from agentsup import AttemptStarted, Job, Policy, RunStarted
from agentsup.decide.limits import Alarm, Limits
from agentsup.events import Launch
from agentsup.history.records import Logged
from agentsup.history.run import History
from agentsup.job import Target
from agentsup_harnesses.events import Call
from agentsup_harnesses.session_log import CommandFailed, RequestUsage
from tests.supervisor.paper import EPOCH

POLICY = Policy(
    startup_timeout=30, idle_timeout=20, tool_timeout=50, linger=10, max_output=1000, max_tokens=500, settle=15
)
BEGIN = b'{"type":"turn.started"}\n'
TOOL = b'{"type":"item.started","item":{"id":"1","type":"command_execution","command":"make"}}\n'
TOOL_DONE = TOOL.replace(b"started", b"completed")
END = b'{"type":"turn.completed"}\n'


def attempt(harness="codex", has_fallback=False, policy=POLICY):
    history = History()
    history.apply(RunStarted(version=0, run_id="", at=EPOCH, job=Job("codex", "Go."), policy=policy))
    launch = Launch(rung="initial", reason="", target=Target("codex"))
    history.apply(AttemptStarted(number=1, rung="initial", harness=harness, model=None, at=EPOCH, launch=launch))
    return history, Limits(policy, history, 100, lambda: has_fallback)


def spend(history, tokens, cached=0, request="1"):
    spent = RequestUsage(request_id=request, model="m", at=EPOCH, input_tokens=tokens, cached_input_tokens=cached)
    history.apply(Logged(0, [spent]))


@pytest.mark.parametrize(
    ("output", "time_left", "size", "alarm"),
    [
        (b"", math.inf, 0, Alarm("startup", 22)),
        (b"chatter\n", math.inf, 0, Alarm("startup", 22)),
        (BEGIN, math.inf, 0, Alarm("idle", 17)),
        (BEGIN + TOOL, math.inf, 0, Alarm("tool", 47)),
        (BEGIN + TOOL + TOOL_DONE, math.inf, 0, Alarm("idle", 17)),
        (BEGIN + END, math.inf, 0, Alarm("linger", 7)),
        (BEGIN + TOOL, 4, 0, Alarm("deadline", 4)),
        (BEGIN, 4, 1001, Alarm("output_cap", 0)),
    ],
)
def test_the_alarm_three_seconds_after_this_output(output, time_left, size, alarm):
    history, limits = attempt()
    history.read(output)
    limits.next_alarm(105, math.inf, 0)
    assert limits.next_alarm(108, time_left, size) == alarm


@pytest.mark.parametrize(
    ("output", "alarm"),
    [
        (b"", Alarm("budget", 15)),
        (TOOL, Alarm("budget", 15)),
        (TOOL + TOOL_DONE, Alarm("budget", 0)),
        (END, Alarm("linger", 10)),
    ],
)
def test_the_reply_that_crosses_the_budget_may_finish_what_it_began(output, alarm):
    history, limits = attempt()
    history.read(BEGIN)
    spend(history, 500)
    history.read(output)
    assert limits.next_alarm(105, math.inf, 0) == alarm


def test_the_end_of_an_earlier_call_is_not_taken_for_that_of_the_last_reply():
    history, limits = attempt()
    history.read(BEGIN + TOOL)
    spend(history, 250)
    spend(history, 250, request="2")
    history.read(TOOL_DONE)
    assert limits.next_alarm(105, math.inf, 0) == Alarm("budget", 15)


def test_cached_input_is_not_counted_and_a_further_request_ends_the_wait():
    history, limits = attempt()
    history.read(BEGIN + TOOL)
    spend(history, 900, cached=401)
    assert limits.next_alarm(105, math.inf, 0).limit == "tool"
    spend(history, 1, request="2")
    assert limits.next_alarm(105, math.inf, 0) == Alarm("budget", 15)
    spend(history, 1, request="3")
    assert limits.next_alarm(105, math.inf, 0) == Alarm("budget", 0)


def calls(*commands):
    """Those that start with `ok` succeed."""
    lines = []
    for number, command in enumerate(commands):
        ok = command.startswith("ok")
        item = {"id": str(number), "type": "command_execution", "command": command}
        item |= {"status": "completed" if ok else "failed", "exit_code": 0 if ok else 1}
        lines.append(json.dumps({"type": "item.completed", "item": item}).encode() + b"\n")
    return b"".join(lines)


@pytest.mark.parametrize(
    ("commands", "is_a_loop"),
    [
        (["make"] * 15, True),
        (["make"] * 14, False),
        (["a", "b", "c"] * 5, True),
        (["a", "b", "c", "d"] * 9, False),
        ([f"new {n}" for n in range(20)] + ["make"] * 13, True),
        ([*["make"] * 14, "ok edit"] * 3, False),
        (["ok poll"] * 40, False),
    ],
)
def test_what_counts_as_a_loop(commands, is_a_loop):
    history, limits = attempt()
    history.read(BEGIN)
    spend(history, 1)
    history.read(calls(*commands))
    assert (limits.next_alarm(105, math.inf, 0) == Alarm("looping", 0)) == is_a_loop


@pytest.mark.parametrize("log_is_ahead", [False, True])
@pytest.mark.parametrize(
    ("commands", "is_a_loop"), [(["make"] * 15, True), (["make", "ok edit"] * 15, False)], ids=["alone", "with work"]
)
def test_a_command_fails_that_only_the_session_log_knows_to_have_failed(commands, is_a_loop, log_is_ahead):
    history, limits = attempt("gemini")
    stream = ""
    failures = []
    for number, command in enumerate(commands):
        use = {"type": "tool_use", "tool_name": "run_shell_command", "parameters": {"command": command}}
        for event in (use, {"type": "tool_result", "status": "success", "output": "Some text."}):
            stream += json.dumps(event | {"tool_id": str(number)}) + "\n"
        if command == "make":
            failures.append(CommandFailed(Call(str(number), "shell", "run_shell_command", command), 2))
    spend(history, 1)
    if log_is_ahead:
        history.apply(Logged(0, failures))
    history.read(stream.encode())
    if not log_is_ahead:
        history.apply(Logged(len(stream), failures))
    assert (limits.next_alarm(105, math.inf, 0) == Alarm("looping", 0)) == is_a_loop
    expected = [("failed", 2) if command == "make" else ("ok", None) for command in commands]
    assert [(entry.outcome, entry.exit_code) for entry in history.ledger.calls] == expected


def test_claudes_stream_shows_the_reply_that_crosses_the_budget_before_its_log_does():
    history, limits = attempt("claude")
    call = {"type": "tool_use", "id": "1", "name": "Bash", "input": {"command": "make"}}
    for block in ({"type": "text", "text": "Next."}, call):
        message = {"id": "reply", "usage": {"input_tokens": 500, "output_tokens": 1}, "content": [block]}
        history.read(json.dumps({"type": "assistant", "message": message}).encode() + b"\n")
        assert limits.next_alarm(105, math.inf, 0) == Alarm("budget", 15)
    spend(history, 500)
    assert (limits.next_alarm(105, math.inf, 0), history.usage_of_job().input_tokens) == (Alarm("budget", 15), 500)


@pytest.mark.parametrize("has_fallback", [True, False])
def test_with_a_fallback_two_minutes_of_nothing_but_retries_end_the_attempt(has_fallback):
    history, limits = attempt(has_fallback=has_fallback, policy=Policy())
    retry = b'{"type":"error","message":"Reconnecting... waiting for network"}\n'
    for now, output in [(100, BEGIN + retry), (150, TOOL_DONE), (160, retry), (270, retry)]:
        history.read(output)
        alarm = limits.next_alarm(now, math.inf, 0)
    assert alarm == (Alarm("futile", 10) if has_fallback else Alarm("idle", 780))


@pytest.mark.parametrize(
    ("command", "exit_code", "seconds", "max_repeats", "stopped_after"),
    [
        ("cat docs/wait.md", 1, 0.1, 15, 15),
        ("sleep 0; false", 1, 0.1, 1, 1),
        ("make test", 1, 3, 15, 101),
        ("git status", 0, 0.1, 15, 101),
        ("git status", 0, 0.1, 0, None),
        ("echo {}", 0, 0.1, 15, None),
        ("./poll", 1, 60, 15, None),
        ("./poll", 0, 60, 15, None),
    ],
)
def test_a_loop_is_told_by_time_and_not_by_words(command, exit_code, seconds, max_repeats, stopped_after):
    history, limits = attempt(policy=Policy(max_repeats=max_repeats))

    def is_stopped(number):
        item = {"id": str(number), "type": "command_execution", "command": command.format(number)}
        history.read(json.dumps({"type": "item.started", "item": item}).encode() + b"\n")
        history.running.now += seconds
        history.read(json.dumps({"type": "item.completed", "item": item | {"exit_code": exit_code}}).encode() + b"\n")
        return limits.next_alarm(100, math.inf, 0).limit == "looping"

    assert next(filter(is_stopped, range(1, 300)), None) == stopped_after


@pytest.mark.parametrize(
    ("content", "took", "is_loop"), [("same", 0, True), ("edit {}", 0, False), ("same", 60, False)]
)
def test_writes_to_one_file_are_a_loop_only_if_they_write_the_same_and_are_quick(content, took, is_loop):
    history, limits = attempt("opencode", policy=Policy())
    for number in range(1, 150):
        arguments = {"filePath": "a", "content": content.format(number)}
        state = {"status": "completed", "input": arguments, "time": {"start": number * 10**6}}
        part = {"tool": "write", "callID": str(number), "state": state}
        event = {"type": "tool_use", "timestamp": number * 10**6 + took * 1000, "part": part}
        history.read(json.dumps(event).encode() + b"\n")
    assert (limits.next_alarm(100, math.inf, 0).limit == "looping") is is_loop
