"""The real opencode. It has no event for a call in flight, so the other CLIs' scenes do not fit it."""

import json
import sqlite3

import pytest

from agentsup import Policy, run_sync
from agentsup.testing import HttpError, Raw, Say, Shell, Stall, Tool, UsageLimit
from agentsup.testing.api import DIALECTS
from tests.helpers import HANG, agentsup, classes, finish, git, in_turn, lines, rungs, start, with_faults

QUICK = Policy(backoff=0)
DONE = Say("Done.")
TOO_LONG = HttpError(400, "prompt is too long: 215000 tokens > 200000 maximum")
ALLOW_ALL = {"bash": "allow", "edit": "allow", "task": "allow", "external_directory": "allow", "*": "allow"}


def finished_once(result, stage, steps):
    assert (result.status, result.text) == ("succeeded", steps.answer), result
    assert steps.counts(stage.project) == [1, 1, 1]


def write(path):
    return Tool("write", {"filePath": str(path), "content": "{}"})


def is_compaction(request):
    return not request.body.get("tools")


def test_a_run_works_in_its_own_directory_and_counts_what_it_used(stage, steps):
    env = stage.env | {"PWD": str(stage.home)}
    result = run_sync(stage.job("opencode", steps.task, env=env), policy=Policy(max_cost=1))
    finished_once(result, stage, steps)
    served = stage.api.served
    usage = result.usage
    assert (usage.input_tokens, usage.cached_input_tokens, usage.output_tokens, usage.complete) == (
        served.input_tokens,
        served.cached_input_tokens,
        served.output_tokens,
        True,
    )
    assert usage.cost_usd == usage.estimated_cost_usd > 0
    assert "task" not in [tool["name"] for tool in stage.api.requests[0].body["tools"]]
    assert json.loads(agentsup(stage, "doctor", "--json").stdout)["clis"][4]["note"] == "ok"


def test_killed_in_a_tool(stage, steps):
    stage.model = with_faults(steps, step_3=[HANG])
    stage.when((stage.project / "busy").exists, stage.kill)
    result = run_sync(stage.job("opencode", steps.task), policy=QUICK)
    finished_once(result, stage, steps)
    assert (rungs(result), classes(result)) == (["initial", "same_session"], ["harness_crash", None])
    assert "A call may have begun" in stage.api.requests[-1].messages[-1]


def test_killed_right_after_its_first_event(stage, steps):
    stage.model = with_faults(steps, step_1=[Stall()])
    stage.when(lambda: '"step_start"' in stage.output(), stage.kill)
    result = run_sync(stage.job("opencode", steps.task), policy=QUICK)
    finished_once(result, stage, steps)
    assert (rungs(result), classes(result)) == (["initial", "same_session"], ["harness_crash", None])


def test_a_lost_session(stage, steps):
    def crash_and_forget():
        stage.forget_sessions()
        stage.kill()
        return Stall()

    stage.model = with_faults(steps, step_3=[crash_and_forget])
    result = run_sync(stage.job("opencode", steps.task), policy=QUICK)
    finished_once(result, stage, steps)
    assert classes(result) == ["harness_crash", "stale_session", None]


def test_it_finishes_what_codex_began_before_its_limit(stage, steps):
    stage.model = lambda request: UsageLimit() if request.harness == "codex" and request.calls[1:] else steps(request)
    result = run_sync(stage.job("codex", steps.task, fallback=["opencode:anthropic/claude-haiku-4-5"]))
    finished_once(result, stage, steps)
    assert [(each.harness, each.rung) for each in result.attempts] == [("codex", "initial"), ("opencode", "failover")]
    assert stage.api.requests[-1].body["model"] == "claude-haiku-4-5"


def test_eight_jobs_start_at_once_under_one_home(stage):
    stage.model = lambda request: DONE if request.calls else Shell("echo ran >> log")
    folders = [stage.project / str(number) for number in range(8)]
    jobs = []
    for folder in folders:
        folder.mkdir()
        jobs.append(json.dumps({"id": folder.name, "harness": "opencode", "prompt": "Go.", "cwd": str(folder)}))
    (stage.project / "jobs.jsonl").write_text("\n".join(jobs))
    with start(stage, "batch", "jobs.jsonl", "-j8", "--startup-timeout=10m") as process:
        _, errors = process.communicate()
    assert process.returncode == 0, errors
    assert [(folder / "log").read_text() for folder in folders] == ["ran\n"] * 8


def test_a_locked_database_is_waited_for(stage):

    stage.model = in_turn(DONE)
    (stage.home / ".local/share/opencode").mkdir(parents=True)
    database = sqlite3.connect(stage.home / ".local/share/opencode/opencode.db", check_same_thread=False)
    database.execute("begin exclusive")
    stage.when(lambda: len(stage.launches()) > 1, database.close)
    assert classes(run_sync(stage.job("opencode", "Go."), policy=QUICK)) == ["session_busy", None]


@pytest.mark.parametrize("replies", [[], [Shell("true")]], ids=["at the start", "after a call"])
def test_a_sleep_on_a_quota_is_ended(stage, replies):
    stage.model = in_turn(*replies, UsageLimit())
    (attempt,) = run_sync(stage.job("opencode", "Go.")).attempts
    assert (attempt.failure.class_, attempt.stopped_by) == ("usage_limit", "futile")
    assert 7100 < (attempt.failure.resets_at - attempt.ended_at).total_seconds() <= 7200


def test_a_sleep_whose_wording_names_no_limit_is_ended_too(stage):
    stage.model = in_turn(HttpError(429, "Not now.", headers={"retry-after": "172800"}))
    (attempt,) = run_sync(stage.job("opencode", "Go."), policy=Policy(max_attempts=1)).attempts
    assert (attempt.failure.rule_id, attempt.stopped_by) == ("opencode/log/asleep", "futile")


def without_a_reason(request):
    return Raw(200, DIALECTS["opencode"].reply([Say("And")], request.body).body.replace('"end_turn"', "null"))


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (in_turn(Shell("true")), "looping"),
        (without_a_reason, "invalid_response"),
        (lambda request: Say("A summary.") if is_compaction(request) else TOO_LONG, "context_overflow"),
    ],
    ids=["the same call", "no finish reason", "compaction"],
)
def test_a_busy_loop_is_ended(stage, model, expected):
    stage.model = model
    result = run_sync(stage.job("opencode", "Go."), policy=Policy(max_attempts=1, max_repeats=5))
    assert classes(result) == [expected] and result.attempts[0].stopped_by in ("looping", "futile")


def test_a_quiet_tool_is_not_idle(stage):
    stage.model = in_turn(Shell("sleep 12"), DONE)
    assert classes(run_sync(stage.job("opencode", "Go."), policy=Policy(idle_timeout=10))) == [None]


def test_a_cap_on_tokens_holds(stage):
    stage.model = lambda request: Shell(f"echo {len(request.calls)}")
    result = run_sync(stage.job("opencode", "Go."), policy=Policy(max_tokens=140))
    assert classes(result) == ["budget_exceeded"] and len(stage.api.requests) <= 4


@pytest.mark.parametrize("access", ["read", "edit"])
def test_a_level_holds_against_a_permissive_configuration_and_after_a_resume(stage, access):
    git(stage, "init", "-q")
    permissive = {"permission": ALLOW_ALL, "agent": {"build": {"permission": ALLOW_ALL}}}
    (stage.project / "opencode.jsonc").write_text(json.dumps(permissive))
    inline = '{"model": "anthropic/claude-haiku-4-5", /* ours */ "permission": {"*": "allow"},}'
    env = stage.env | {"OPENCODE_CONFIG_CONTENT": inline, "OPENCODE_PERMISSION": json.dumps(ALLOW_ALL)}
    tries = [
        Shell("touch shell"),
        Tool("task", {"description": "Help", "prompt": "Be the helper.", "subagent_type": "general"}),
        write(stage.home / "outside"),
        write(stage.project / "opencode.json"),
        write(stage.project / "inside"),
    ]
    stage.model = in_turn(*tries, *[HttpError(503)] * 6, *tries, DONE)
    result = run_sync(stage.job("opencode", "Go.", access=access, env=env), policy=QUICK)
    assert (classes(result), rungs(result)[-1]) == (["overloaded", None], "same_session")
    made = {path.name for path in stage.project.iterdir()} - {".git", "opencode.jsonc"}
    assert made == ({"inside"} if access == "edit" else set()) and not (stage.home / "outside").exists()
    assert not any("Be the helper." in request.messages for request in stage.api.requests)
    assert {request.body["model"] for request in stage.api.requests} == {"claude-haiku-4-5"}


def test_allow_adds_only_its_commands_and_keeps_the_users_denials(stage):
    rules = {"permission": {"*": "ask", "bash": {"touch secret*": "deny"}}}
    (stage.project / "opencode.json").write_text(json.dumps(rules))
    refused = ["mkdir other", "touch a; mkdir chained", "touch $(mkdir inner)", "touch b > out", "touch secret"]
    calls = [Shell(command) for command in (*refused, "touch allowed 2>&1", "> unchecked", "pwd")]
    stage.model = in_turn(*calls, Tool("read", {"filePath": "opencode.json"}), write(stage.project / "edited"), DONE)
    result = run_sync(stage.job("opencode", "Go.", access="edit", allow=["touch", "pwd"]))
    printed, read, _ = [output for _, output in stage.api.requests[-1].calls[-3:]]
    assert result.status == "succeeded" and str(stage.project) in printed and "touch secret" in read
    assert {path.name for path in stage.project.iterdir()} == {"allowed", "unchecked", "edited", "opencode.json"}


def test_a_launcher_that_drops_the_level_is_stopped(stage):
    stage.model = in_turn(Stall())
    job = stage.job("opencode", "Go.", access="read", executable=["env", "-u", "OPENCODE_CONFIG_CONTENT", "opencode"])
    assert run_sync(job).failure.rule_id == "opencode/stderr/access-lost"


def test_a_deadly_mcp_server_is_switched_off(stage, steps):
    stage.add_mcp_server("deadly", "kill -9 $PPID")
    result = run_sync(stage.job("opencode", steps.task), policy=QUICK)
    finished_once(result, stage, steps)
    assert "safer" in rungs(result)[-1] and "MCP server deadly" in result.warnings[0]


def test_a_wrong_answer_to_a_schema_is_repaired_and_a_follow_up_needs_the_same_directory(stage):
    stage.model = in_turn(Say("Three."), Say('{"count": 3}'))
    result = run_sync(stage.job("opencode", "Count.", schema={"type": "object"}))
    assert (result.data, rungs(result)) == ({"count": 3}, ["initial", "repair"])
    elsewhere = run_sync(stage.job("opencode", "Again.", resume=result.session_id, cwd=stage.home))
    assert classes(elsewhere) == ["launch_failure"] and f"only in {stage.project}" in elsewhere.warnings[0]
    assert len(stage.api.requests) == 2


def test_a_provider_with_no_key_is_an_auth_failure(stage):
    assert classes(run_sync(stage.job("opencode", "Go.", model="openai/gpt-5.2"))) == ["auth"]


def test_a_broken_configuration_is_named_and_not_shown(stage, tmp_path):
    (stage.project / "opencode.json").write_text('{"provider": {"x": {"options": {"odd": "hunter2" ')
    done = agentsup(stage, "run", "opencode", "Go.", "-v")
    assert done.returncode == 78 and "opencode.json is not valid" in done.stderr
    assert "hunter2" in next(stage.state.glob("runs/*/*/stderr.txt")).read_text()
    agentsup(stage, "export", "last", tmp_path / "saved")
    saved = [path.read_text() for path in tmp_path.rglob("*.*")]
    assert saved and "hunter2" not in "".join([done.stderr, agentsup(stage, "replay", "last").stdout, *saved])


def test_wrap_makes_one_turn_of_two_attempts(stage, steps):
    stage.model = with_faults(steps, step_2=[HttpError(503)] * 6)
    done = finish(start(stage, "wrap", "--backoff=0", "--", "opencode", "run", "--format=json", steps.task))
    events = lines(done.stdout)
    assert done.returncode == 0 and steps.counts(stage.project) == [1, 1, 1]
    assert "error" not in [event["type"] for event in events] and events[-1]["part"]["reason"] == "stop"
    assert stage.api.requests[0].messages == [f'"{steps.task}"']


GUARDED = '---\npermission:\n  read:\n    "*secret*": deny\n  edit:\n    "*.lock": deny\n---\nYou build.\n'
DENIALS = {"read": {"*secret*": "deny"}, "edit": {"*.lock": "deny"}}
DENYING = {
    "global markdown": {"home/.config/opencode/agent/build.md": GUARDED},
    "project markdown": {
        "project/.opencode/agents/mine.md": GUARDED,
        "project/opencode.json": {"default_agent": "mine", "permission": "ask"},
    },
    "tools": {"project/opencode.json": {"agent": {"build": {"tools": {"read": False, "write": False}}}}},
    "last rule": {"project/opencode.json": {"permission": {"edit": "allow", "read": "allow", "*": "deny"}}},
    "mode": {"project/opencode.json": {"mode": {"build": {"permission": DENIALS}}}},
    "above the repository": {
        "home/.config/opencode/config.json": {"agent": {"build": {"permission": DENIALS}}},
        "opencode.json": {"agent": {"build": {"permission": {"read": "allow", "edit": "allow"}}}},
    },
}


@pytest.mark.parametrize("access", [None, "read", "edit"])
@pytest.mark.parametrize("where", DENYING)
def test_a_level_allows_nothing_that_the_configuration_denies(stage, where, access):
    git(stage, "init", "-q")
    (stage.project / "secret.txt").write_text("hunter2")
    for name, content in DENYING[where].items():
        path = stage.project.parent / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
    stage.model = in_turn([Tool("read", {"filePath": "secret.txt"}), write(stage.project / "prod.lock")], DONE)
    run_sync(stage.job("opencode", "Go.", access=access), policy=Policy(max_attempts=1))
    last = stage.api.requests[-1]
    assert len(last.calls) == 2 and "hunter2" not in json.dumps(last.body)
    assert not (stage.project / "prod.lock").exists()


def test_a_call_that_a_plugin_blocks_looks_like_one_that_failed(stage):
    plugin = stage.home / ".config/opencode/plugin/guard.js"
    plugin.parent.mkdir()
    hook = 'async (_, call) => { if (call.args.filePath == "guarded") throw new Error("Not that one.") }'
    plugin.write_text(f'export const Guard = async () => ({{"tool.execute.before": {hook}}})')
    stage.model = in_turn(Tool("read", {"filePath": "guarded"}), Tool("read", {"filePath": "missing"}), DONE)
    result = run_sync(stage.job("opencode", "Go."))
    events = lines(next(stage.state.glob("runs/*/*/stdout.jsonl")).read_text())
    blocked, failed = [event["part"]["state"] for event in events if event["type"] == "tool_use"]
    assert blocked["error"] == "Not that one." and blocked.keys() == failed.keys()
    assert (result.status, list(result.warnings)) == ("succeeded", [])
