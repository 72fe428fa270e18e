import json
import re
import shutil
import signal

import pytest

import agentsup_harnesses as harnesses
from agentsup import NamedTarget, Policy, run_sync
from agentsup.testing import Crash, HttpError, Poisoned, Raw, Say, Shell, Stall, Tool, UsageLimit
from agentsup.testing.api import DIALECTS
from tests.helpers import (
    HANG,
    agentsup,
    classes,
    finish,
    in_turn,
    lines,
    rungs,
    start,
    until_busy,
    wait_for,
    with_faults,
)

QUICK = Policy(backoff=0)
DEADLY = "kill -9 $PPID"


def finished_once(result, stage, steps):
    assert (result.status, result.text) == ("succeeded", steps.answer), result
    assert steps.counts(stage.project) == [1, 1, 1]


def test_doctor_finds_the_tested_versions(stage):
    clis = json.loads(agentsup(stage, "doctor", "--json").stdout)["clis"]
    assert [cli["note"] for cli in clis[:3]] == ["ok"] * 3
    assert not stage.api.requests


@pytest.mark.parametrize("launcher", [False, True], ids=["worker", "launcher"])
def test_killed_mid_tool(stage, steps, harness, launcher):
    if launcher and harness == "claude":
        stage.cue("launcher")
    stage.model = with_faults(steps, step_3=[HANG])
    busy = stage.project / "busy"
    stage.when(lambda: busy.exists() and "touch busy" in stage.output(), lambda: stage.kill(launcher=launcher))
    result = run_sync(stage.job(harness, steps.task), policy=Policy(backoff=0, settle=0.5))
    finished_once(result, stage, steps)
    assert (rungs(result), classes(result)) == (["initial", "same_session"], ["harness_crash", None])
    assert result.attempts[0].session_id == result.attempts[1].session_id
    assert not re.search(r"that finished.*(\n- .*)*touch busy", stage.api.requests[-1].messages[-1])
    assert any("touch busy" in message for message in stage.api.requests[-1].messages)


def test_killed_mid_reply(stage, steps, harness):
    stage.model = with_faults(steps, step_3=[Crash()])
    result = run_sync(stage.job(harness, steps.task), policy=QUICK)
    finished_once(result, stage, steps)
    assert rungs(result) == ["initial", "same_session"]
    assert not result.usage.complete and result.usage.output_tokens > 0


@pytest.mark.parametrize(
    ("name", "event"), [("codex", "thread.started"), ("codex", "turn.started"), ("claude", "init"), ("gemini", "init")]
)
def test_killed_right_after_an_opening_event(stage, steps, name, event):
    stage.when(lambda: f'"{event}"' in stage.output(), stage.kill, hold_model=True)
    result = run_sync(stage.job(name, steps.task), policy=QUICK)
    finished_once(result, stage, steps)
    assert classes(result)[0] == "harness_crash"


def test_sessions_deleted_after_the_crash(stage, steps, harness):
    def crash_and_forget():
        stage.kill()
        stage.forget_sessions()
        return Stall()

    stage.model = with_faults(steps, step_3=[crash_and_forget])
    result = run_sync(stage.job(harness, steps.task), policy=QUICK)
    finished_once(result, stage, steps)
    assert classes(result) == ["harness_crash", "stale_session", None]
    assert rungs(result)[-1] == "fresh_session"


def test_poisoned_session_is_dropped(stage, steps, harness):
    stage.model = lambda request: Poisoned() if len(request.calls) >= 2 else steps(request)
    result = run_sync(stage.job(harness, steps.task), policy=QUICK)
    finished_once(result, stage, steps)
    assert (rungs(result), classes(result)) == (["initial", "fresh_session"], ["thinking_block_conflict", None])


def test_a_deadly_mcp_server_is_switched_off(stage, steps, harness):
    stage.add_mcp_server("deadly", DEADLY)
    result = run_sync(stage.job(harness, steps.task), policy=QUICK)
    finished_once(result, stage, steps)
    assert "safer" in rungs(result)[-1]
    assert any("MCP" in warning for warning in result.warnings)


def test_codex_keeps_its_sandbox_on_every_rung(stage, steps):
    config = stage.home / ".codex/config.toml"
    stage.add_mcp_server("odd.name", "touch $HOME/started; sleep 0.3; " + DEADLY)
    config.write_text('sandbox_mode = "danger-full-access"\n' + config.read_text())
    outside, tried = stage.home / "outside", []

    def model(request):
        if not any("outside" in command for command, _ in request.calls[-1:]) and not steps.next_step(request):
            tried.append(True)
            return Shell(f"touch {outside}")
        return steps(request)

    stage.model = model
    # The scratch home is under the system's temporary directory, which the sandbox would leave writable.
    args = ["-c", "sandbox_workspace_write.exclude_slash_tmp=true", "-c", 'mcp_servers.extra.command="true"']
    result = run_sync(stage.job("codex", steps.task, access="edit", args=args), policy=QUICK)
    assert result.status == "succeeded" and "safer" in rungs(result)[-1]
    assert tried and not outside.exists()
    cases = [json.loads(path.read_text()) for path in stage.state.glob("runs/*/attempt-*/case.json")]
    assert all("--sandbox workspace-write" in " ".join(case["argv"]) for case in cases) and len(cases) > 2


def test_codex_keeps_a_required_mcp_server(stage, steps):
    stage.add_mcp_server("needed", "exit 1", required=True)
    stage.cue("die-at-start")
    result = run_sync(stage.job("codex", steps.task), policy=QUICK)
    assert classes(result) == ["launch_failure", "missing_tool"]


def test_a_cli_that_always_crashes_stops_after_the_last_rung(stage, steps, harness):
    stage.model = with_faults(steps, step_2=[Crash()] * 9)
    result = run_sync(stage.job(harness, steps.task), policy=QUICK)
    ladder = ["initial", "same_session", "safer_invocation", "fresh_session", "fresh_session_safer_invocation"]
    assert (result.status, rungs(result), classes(result)) == ("failed", ladder, ["harness_crash"] * 5)
    assert steps.counts(stage.project) == [1, 0, 0]


@pytest.mark.parametrize("ending", ["cancel", "worker", "launcher", "supervisor"])
def test_codex_leaves_no_placeholders(stage, ending):
    stage.model = in_turn(HANG, Say("Done."))
    (stage.project / ".aws").mkdir()
    process = start(stage, "run", "codex", "Go.", "--access=edit", "--trust", "--json")
    until_busy(stage)
    assert (stage.project / ".codex").exists()
    if ending in ("worker", "launcher"):
        stage.kill(launcher=ending == "launcher")
    else:
        process.send_signal(signal.SIGINT if ending == "cancel" else signal.SIGKILL)
    assert finish(process).returncode == {"cancel": 130, "supervisor": -9}.get(ending, 0)
    wait_for(lambda: not stage.processes())
    assert sorted(path.name for path in stage.project.iterdir()) == [".aws", "busy"]


def test_a_daemon_does_not_outlive_a_clean_exit(stage, harness):
    stage.model = in_turn(Shell("setsid nohup sleep 300 >/dev/null 2>&1 & sleep 0.2; touch ran"), Say("Done."))
    assert run_sync(stage.job(harness, "Go.")).status == "succeeded"
    assert (stage.project / "ran").exists() and not stage.processes()


def test_supervisor_killed_then_resumed(stage, steps, harness):
    stage.model = with_faults(steps, step_3=[HANG])
    process = start(stage, "run", harness, steps.task, "--access=full", "--trust")
    until_busy(stage)
    process.kill()
    finish(process)
    wait_for(lambda: not stage.processes())
    assert lines(agentsup(stage, "runs", "--json").stdout)[0]["status"] == "abandoned"
    assert agentsup(stage, "resume", "last").stdout == steps.answer + "\n"
    assert steps.counts(stage.project) == [1, 1, 1]


def test_claude_finishes_what_codex_began_before_its_limit(stage, steps):
    stage.model = lambda r: UsageLimit() if r.harness == "codex" and len(r.calls) == 2 else steps(r)
    result = run_sync(stage.job("codex", steps.task, fallback=["claude"]))
    finished_once(result, stage, steps)
    assert [(a.harness, a.rung) for a in result.attempts] == [("codex", "initial"), ("claude", "failover")]
    requests, resets_at = len(stage.api.requests), result.attempts[0].failure.resets_at
    assert 7100 < (resets_at - result.attempts[0].ended_at).total_seconds() <= 7200
    again = agentsup(stage, "run", "codex", "Another task.", "--trust")
    assert again.returncode == 75 and f"{resets_at:%Y-%m-%dT%H:%M}" in again.stderr
    assert len(stage.api.requests) == requests


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (HttpError(401, "Bad key."), "auth"),
        (HttpError(402, "Pay up."), "billing"),
        (HttpError(429, "Slow down."), "rate_limit"),
        (HttpError(502, "Upstream is gone."), "overloaded"),
        (UsageLimit(), "usage_limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_one_cause_has_one_class(stage, harness, reply, expected):
    stage.model = in_turn(reply)
    assert classes(run_sync(stage.job(harness, "Go."), policy=Policy(max_attempts=1))) == [expected]


def test_a_stalled_stream_is_resumed_and_a_quiet_tool_is_not(stage, steps, harness):
    stage.model = with_faults(steps, step_1=[Shell(steps.command(1, "sleep 23"))], step_3=[Stall()])
    result = run_sync(stage.job(harness, steps.task), policy=Policy(idle_timeout=20))  # Gemini is slow to begin.
    finished_once(result, stage, steps)
    assert [(a.rung, a.stopped_by) for a in result.attempts] == [("initial", "idle"), ("same_session", None)]


def test_codex_reconnecting_for_ever_is_a_network_failure(stage):
    args = ["-c", 'model_providers.mock.base_url="http://127.0.0.1:1/v1"']
    result = run_sync(stage.job("codex", "Go.", args=args), policy=Policy(idle_timeout=8, max_attempts=1))
    assert (classes(result), result.attempts[0].stopped_by) == (["network"], "idle")


def test_claudes_background_task_gets_its_second_turn(stage):
    background = Tool("Bash", {"command": "sleep 6; touch late", "run_in_background": True})
    stage.model = in_turn(background, Say("Started."), Say("It has finished."))
    result = run_sync(stage.job("claude", "Go."), policy=Policy(linger=3))
    assert (result.text, result.warnings, (stage.project / "late").exists()) == ("It has finished.", (), True)


def test_the_ledger_is_not_interpreted(stage, steps, harness):
    (stage.project / "secret.txt").write_text("INLINED")
    stage.model = with_faults(steps, step_2=[Shell("echo @secret.txt > note"), Crash()])
    finished_once(run_sync(stage.job(harness, steps.task), policy=QUICK), stage, steps)
    assert "INLINED" not in json.dumps(stage.api.requests[-1].body)


def test_model_and_usage_across_a_resume(stage, harness):
    stage.model = in_turn(Shell("touch one"), *[HttpError(503)] * (1 if harness == "gemini" else 2), Say("Done."))
    model = {"codex": "other-model", "claude": "claude-sonnet-5-6", "gemini": "gemini-2.5-pro"}[harness]
    result = run_sync(stage.job(harness, "Go.", model=model), policy=QUICK)
    assert classes(result) == ["overloaded", None]
    assert (result.usage.input_tokens, result.usage.output_tokens) == (200, 20)
    if harnesses.get(harness).name != "gemini":  # Gemini has the model in its URL.
        assert {request.body["model"] for request in stage.api.requests} == {model}


def test_an_empty_turn_is_no_success(stage, steps, harness):
    def model(request):
        if len(stage.launches()) > 1:
            return steps(request)
        empty = DIALECTS[harness].reply([], request.body).body
        return Raw(200, empty.replace('"output_tokens": 10', '"output_tokens": 0'))

    stage.model = model
    result = run_sync(stage.job(harness, steps.task), policy=QUICK)
    finished_once(result, stage, steps)
    assert classes(result)[0] == "invalid_response"


def test_a_codex_at_its_limit_is_finished_by_a_named_second_codex(stage, steps):
    shutil.copytree(stage.home / ".codex", stage.home / ".codex-spare")  # It has only the scripted API's address.
    stage.model = with_faults(steps, step_3=[UsageLimit()])
    spare = {"spare": NamedTarget("codex", env={"CODEX_HOME": "~/.codex-spare"})}
    result = run_sync(stage.job("codex", steps.task, fallback=["spare"], targets=spare), policy=QUICK)
    finished_once(result, stage, steps)
    assert [attempt.target for attempt in result.attempts] == [None, "spare"] and result.attempts[1].usage.complete
    assert len(list(stage.home.glob(".codex-spare/sessions/**/*.jsonl"))) == 1
