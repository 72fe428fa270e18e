"""The real Copilot CLI, with a key of its own and no GitHub login."""

import json
import signal
import tempfile

import pytest

from agentsup import CallEnded, Policy, run_sync
from agentsup.testing import Crash, Say, Shell, Stage, Stall, Tool, UsageLimit, tokens
from tests.helpers import (
    HANG,
    agentsup,
    bare,
    classes,
    finish,
    git,
    in_turn,
    lines,
    rungs,
    start,
    until_busy,
    wait_for,
    with_faults,
)
from tests.live.scenarios import altered
from tests.live.test_permissions import merge, write
from tests.live.test_recovery import finished_once
from tests.live.test_spending import PER_REQUEST, counts

QUICK = Policy(backoff=0)
DONE = Say("Done.")
# It saves its session up to a second late.
UNTIL_SAVED = Shell("until grep -qs usage_record ~/.copilot/session-state/*/events.jsonl; do sleep 0.05; done")


def saved(stage):
    return "".join(path.read_text() for path in stage.home.glob(".copilot/session-state/*/events.jsonl"))


def outcomes(stage, **options):
    events = []
    run_sync(stage.job("copilot", "Go.", **options), policy=QUICK, on_event=events.append)
    return [event.outcome for event in events if isinstance(event, CallEnded)]


@pytest.mark.parametrize(
    ("how", "class_"),
    [({}, "harness_crash"), ({"launcher": True}, "harness_crash"), ({"number": signal.SIGTERM}, "interrupted")],
    ids=["worker", "launcher", "sigterm"],
)
def test_killed_in_a_tool(stage, steps, how, class_):
    stage.model = with_faults(steps, step_3=[HANG])
    busy = stage.project / "busy"
    stage.when(lambda: busy.exists() and "touch busy" in saved(stage), lambda: stage.kill(**how))
    result = run_sync(stage.job("copilot", steps.task), policy=QUICK)
    finished_once(result, stage, steps)
    assert (rungs(result), classes(result)) == (["initial", "same_session"], [class_, None])
    assert result.attempts[0].session_id == result.attempts[1].session_id
    assert (stage.home / ".copilot/session-state" / result.session_id).is_dir()
    assert len(stage.api.requests[-1].calls) == 4


def test_a_lost_session_repeats_no_step(stage, steps):
    def lose_it():
        stage.kill()
        stage.forget_sessions()
        return Stall()

    stage.model = with_faults(steps, step_3=[lose_it])
    result = run_sync(stage.job("copilot", steps.task), policy=QUICK)
    finished_once(result, stage, steps)
    assert classes(result) == ["harness_crash", "stale_session", None]
    assert result.session_id != result.attempts[0].session_id


def test_the_session_outlives_a_killed_supervisor_and_replay_knows_it(stage, steps):
    stage.model = with_faults(steps, step_3=[HANG])
    process = start(stage, "run", "copilot", steps.task, "--access=full")
    until_busy(stage)
    wait_for(lambda: "touch busy" in saved(stage))
    process.kill()
    finish(process)
    first, second = json.loads(agentsup(stage, "resume", "last", "--json").stdout)["attempts"]
    assert (second["rung"], second["failure"], second["session_id"]) == ("same_session", None, first["session_id"])
    assert steps.counts(stage.project) == [1, 1, 1]
    assert agentsup(stage, "replay", next(stage.state.glob("runs/*/attempt-1"))).stdout.count(first["session_id"])


def test_a_resumed_session_works_in_the_jobs_directory(stage):
    stage.model = in_turn(DONE, Shell("touch here"), DONE)
    first = run_sync(stage.job("copilot", "Go.", cwd=stage.root / "tmp"))
    run_sync(stage.job("copilot", "Go on.", resume=first.session_id))
    assert (stage.project / "here").exists()


def test_a_safer_invocation_gets_past_a_deadly_mcp_server(stage, steps):
    stage.add_mcp_server("deadly", "kill -9 $PPID")
    result = run_sync(stage.job("copilot", steps.task), policy=QUICK)
    finished_once(result, stage, steps)
    assert "safer" in rungs(result)[-1] and any("deadly" in warning for warning in result.warnings)


@pytest.mark.parametrize(
    ("access", "expected"), [("read", ["denied", "denied", "denied"]), ("edit", ["ok", "denied", "denied"])]
)
def test_an_access_level_holds_against_copilot_allow_all_through_a_crash(stage, access, expected):
    stage.env["COPILOT_ALLOW_ALL"] = "true"
    calls = [write("copilot", stage.project / "edited"), Shell("touch ran"), write("copilot", stage.home / "outside")]
    stage.model = in_turn(*calls, Crash(), *calls[1:], DONE)
    assert outcomes(stage, access=access) == [*expected, "denied", "denied"]


def test_read_holds_against_saved_approvals_and_in_a_subagent(stage):
    approvals = [{"kind": "commands", "commandIdentifiers": ["touch"]}, {"kind": "write"}]
    permissions = {"locations": {str(stage.project): {"tool_approvals": approvals}}}
    merge(stage.home / ".copilot/permissions-config.json", permissions)
    delegate = Tool("task", {"name": "a", "description": "Help", "prompt": "Help.", "agent_type": "general-purpose"})
    stage.model = in_turn(Shell("touch a"), delegate, Shell("touch b"), write("copilot", stage.project / "c"), DONE)
    assert outcomes(stage, access="read").count("denied") == 3 and not list(stage.project.iterdir())
    stage.model = in_turn(Shell("touch a"), DONE)
    assert outcomes(stage, access="edit") == ["ok"]


def test_allowed_commands_run_and_no_others(stage, repository):
    allowed = ["mkdir one", "mkdir two 2>&1 | tail", "git add a.txt"]
    others = ["mkdir three && touch four", "mkdir $(touch five)", "git rm a.txt", "mkdirs"]
    stage.model = in_turn(*map(Shell, allowed + others), DONE)
    assert outcomes(stage, access="edit", allow=["mkdir", "git add"]) == ["ok"] * 3 + ["denied"] * 4


@pytest.mark.parametrize("trusted_by", ["nothing", "option", "native flag", "variable", "checkout"])
def test_a_trusted_projects_hook_holds_through_a_crash(stage, trusted_by, repository):
    denial = json.dumps({"permissionDecision": "deny", "permissionDecisionReason": "No."})
    hooks = {"version": 1, "hooks": {"preToolUse": [{"type": "command", "bash": f"echo '{denial}'"}]}}
    (stage.project / ".github").mkdir()
    merge(stage.project / ".github/hooks/guard.json", hooks)
    git(stage, "add", ".")
    git(stage, "commit", "-qm", "Add a hook")
    options = {
        "option": {"trust": True},
        "native flag": {"args": ["--trust-folder"]},
        "variable": {"env": stage.env | {"COPILOT_ALLOW_ALL": "true"}},
        "checkout": {"worktree": True},
    }.get(trusted_by, {})
    if trusted_by == "checkout":
        merge(stage.home / ".copilot/config.json", {"trustedFolders": [str(stage.project)]})
    stage.model = in_turn(Shell("ls"), Crash(), Shell("ls"), DONE)
    expected = "ok" if trusted_by == "nothing" else "denied"
    assert outcomes(stage, **{"access": "edit", "trust": False} | options) == [expected] * 2


def test_a_runaway_agent_that_is_killed_once_stops_at_the_cap(stage):
    def model(request):  # Each command outlasts the delay of the log.
        number = len(stage.api.requests)
        return Crash() if number == 3 else Shell(f"sleep 1.2; echo {number}")

    stage.model = model
    result = run_sync(stage.job("copilot", "Go."), policy=Policy(backoff=0, max_tokens=4 * PER_REQUEST + 1))
    served = stage.api.served.output_tokens // tokens.OUTPUT
    counted = result.usage.output_tokens // tokens.OUTPUT
    print(f"overshoot: copilot, {served - 4} request(s), of which {served - counted} uncounted")
    assert classes(result) == ["harness_crash", "budget_exceeded"]
    assert 5 <= counted <= served <= 6


def test_many_quick_calls_in_the_first_reply_do_not_outrun_the_log(stage):
    (stage.project / "a").write_text("a")
    calls = [Tool("view", {"path": str(stage.project / "a")})] * 5
    stage.model = in_turn(calls, UNTIL_SAVED, DONE)
    assert classes(run_sync(stage.job("copilot", "Go."), policy=Policy(max_tokens=10**6))) == [None]


def test_usage_is_what_was_served_through_a_kill_and_a_subagent_and_a_cap_in_dollars_holds(stage):
    delegate = Tool("task", {"name": "a", "description": "Help", "prompt": "Help.", "agent_type": "general-purpose"})
    stage.model = in_turn(UNTIL_SAVED, Crash(), delegate, Shell("echo sub"), DONE)
    first = run_sync(stage.job("copilot", "Go."), policy=Policy(backoff=0, max_cost=100))
    assert (classes(first), counts(first.usage)) == (["harness_crash", None], counts(stage.api.served))
    per_request = first.usage.estimated_cost_usd / 5

    stage.model = lambda request: Shell(f"sleep 1.2; echo {len(request.calls)}")
    job = stage.job("copilot", "And now?", resume=first.session_id)
    second = run_sync(job, policy=Policy(max_cost=1.5 * per_request))
    assert classes(second) == ["budget_exceeded"]
    assert round(second.usage.estimated_cost_usd / per_request, 6) in (2, 3)


@pytest.mark.parametrize(
    ("replies", "declared", "expected"),
    [
        ([DONE], "done", [None]),
        ([Say("Done.", "question")], "question", ["waiting_for_input"]),
        ([Say("Done.", "blocked")], "blocked", ["agent_failed"]),
        ([Say("Next I will begin.", None), DONE], "done", ["invalid_response", None]),
    ],
    ids=["done", "question", "blocked", "missing"],
)
def test_the_closing_line_is_read_and_removed(stage, replies, declared, expected):
    stage.model = in_turn(*replies)
    result = run_sync(stage.job("copilot", "Go."), policy=QUICK)
    assert (result.declared, classes(result), result.text) == (declared, expected, "Done.")


def test_an_answer_that_goes_on_after_the_output_limit_is_whole(stage):
    cut_off = altered("copilot", Say("One, t"), "end_turn", "max_tokens")
    stage.model = lambda request: cut_off(request) if len(stage.api.requests) == 1 else Say("wo.")
    result = run_sync(stage.job("copilot", "Count."))
    assert (classes(result), result.text) == ([None], "One, two.")


def test_a_usage_limit_stops_the_run_with_its_reset(stage):
    stage.model = in_turn(UsageLimit())
    result = run_sync(stage.job("copilot", "Go."))
    assert classes(result) == ["usage_limit"] and result.failure.resets_at


def test_wrap_makes_one_turn_of_two_attempts(stage):
    words = ["copilot", "-p", "Go.", "--allow-all-tools", "--name", "mine"]
    stage.model = in_turn(DONE)
    alone = bare(stage, [*words[:-2], "--silent"]).stdout
    stage.model = in_turn(UNTIL_SAVED, Crash(), DONE)
    done = agentsup(stage, "wrap", "--", *words, "--silent")
    assert (done.stdout, done.returncode, len(stage.launches())) == (alone, 0, 3)

    stage.model = in_turn(UNTIL_SAVED, Crash(), DONE)
    events = lines(agentsup(stage, "wrap", "--", *words[:-2], "--output-format", "json").stdout)
    types = [event["type"] for event in events]
    assert (types.count("user.message"), types.count("result"), events[-1]["exitCode"]) == (1, 1, 0)


def test_a_check_gets_neither_its_key_nor_its_folder(real, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", "/var/tmp")  # The sandbox leaves /tmp open.
    with Stage(in_turn(DONE), real) as stage:
        monkeypatch.setenv("AGENTSUP_HOME", str(stage.state))
        file = "~/.copilot/mcp-config.json"
        check = f'test -z "$COPILOT_PROVIDER_API_KEY" && test -e {file} && ! cat {file}'
        assert run_sync(stage.job("copilot", "Go.", access="edit", verify=[check])).verified
