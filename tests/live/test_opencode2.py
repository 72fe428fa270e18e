"""The real opencode 2, whose `run` is the client of a server."""

import json
import subprocess

import pytest

from agentsup import Policy, run_sync
from agentsup.testing import HttpError, Say, Shell, Stall, Tool, UsageLimit
from agentsup_harnesses.errors import UsageError
from tests.helpers import (
    HANG,
    agentsup,
    classes,
    finish,
    git,
    in_turn,
    lines,
    rungs,
    running,
    start,
    wait_for,
    with_faults,
)
from tests.live.conftest import OTHER_BIN
from tests.live.scenarios_of_opencode2 import kill_the_server

QUICK = Policy(backoff=0)
ONCE = Policy(max_attempts=1)
DONE = Say("Done.")


@pytest.fixture
def real():
    assert (OTHER_BIN / "opencode").exists(), "the CLIs are missing: run `make test-live`"
    return {"opencode": OTHER_BIN / "opencode"}


def finished_once(result, stage, steps):
    assert (result.status, result.text) == ("succeeded", steps.answer), result
    assert steps.counts(stage.project) == [1, 1, 1] and not stage.processes()


def write(path):
    return Tool("write", {"path": str(path), "content": "{}"})


def rule(action, resource, effect):
    return {"action": action, "resource": resource, "effect": effect}


def offered(request):
    return {tool["name"] for tool in request.body["tools"]}


def test_a_run_works_in_its_own_directory_and_counts_what_it_used(stage, steps):
    env = stage.env | {"PWD": str(stage.home)}
    result = run_sync(stage.job("opencode", steps.task, env=env), policy=Policy(max_cost=1))
    finished_once(result, stage, steps)
    usage, served = result.usage, stage.api.served
    assert (usage.input_tokens, usage.output_tokens) == (served.input_tokens, served.output_tokens)
    assert usage.complete and usage.cost_usd > 0 and result.declared == "done"
    assert "subagent" not in offered(stage.api.requests[0])
    assert agentsup(stage, "replay", "last").returncode == 0
    clis = json.loads(agentsup(stage, "doctor", "--json").stdout)["clis"]
    assert [(cli["version"], cli["note"]) for cli in clis if cli["harness"] == "opencode"] == [("2.2.5", "ok")]


@pytest.mark.parametrize("victim", ["client", "server"])
def test_killed_in_a_tool(stage, steps, victim):
    stage.model = with_faults(steps, step_3=[HANG])
    stage.when((stage.project / "busy").exists, stage.kill if victim == "client" else lambda: kill_the_server(stage))
    result = run_sync(stage.job("opencode", steps.task), policy=QUICK)
    finished_once(result, stage, steps)
    assert (rungs(result), classes(result)) == (["initial", "same_session"], ["harness_crash", None])
    assert result.attempts[0].session_id == result.session_id
    assert "A call may have begun" in stage.api.requests[-1].messages[-1]


def test_a_lost_session(stage, steps):
    def crash_and_forget():
        stage.forget_sessions()
        stage.kill()
        return Stall()

    stage.model = with_faults(steps, step_3=[crash_and_forget])
    result = run_sync(stage.job("opencode", steps.task), policy=QUICK)
    finished_once(result, stage, steps)
    assert classes(result) == ["harness_crash", "stale_session", None]
    assert result.attempts[0].session_id != result.session_id


def test_a_session_that_is_gone_is_not_made_anew(stage):
    result = run_sync(stage.job("opencode", "Go on.", resume="ses_d3aa0a6b4ffe1QrnyG6bkQvt2E"), policy=QUICK)
    assert (result.status, classes(result), stage.api.requests) == ("failed", ["stale_session"], [])


def test_a_session_goes_on_at_another_level_but_only_in_its_own_directory(stage):
    stage.model = in_turn(DONE, Shell("touch made"), DONE)
    first = run_sync(stage.job("opencode", "Look.", access="read"))
    elsewhere = run_sync(stage.job("opencode", "Again.", resume=first.session_id, cwd=stage.home))
    assert classes(elsewhere) == ["launch_failure"] and f"only in {stage.project}" in elsewhere.warnings[0]
    second = run_sync(stage.job("opencode", "Now do it.", resume=first.session_id))
    assert (second.status, second.session_id) == ("succeeded", first.session_id)
    assert (stage.project / "made").exists() and stage.api.requests[-1].messages[0].startswith("Look.")


@pytest.mark.parametrize("access", ["read", "edit"])
def test_a_level_holds_against_a_permissive_configuration_and_after_a_resume(stage, access):
    """Without our sandbox, so that it is the rules that hold."""
    git(stage, "init", "-q")
    git(stage, "-c", "user.name=A", "-c", "user.email=a@example.com", "commit", "-q", "--allow-empty", "-m", "Start")
    git(stage, "worktree", "add", "-q", str(stage.home / "other"))
    everything = [rule("*", "*", "allow")]
    permissive = {"permissions": everything, "agents": {"build": {"permissions": everything}}}
    (stage.project / "opencode.jsonc").write_text(json.dumps(permissive))
    env = stage.env | {"OPENCODE_CONFIG_CONTENT": '{/* ours */ "permission": {"*": "allow"},}'}
    tries = [
        Shell("touch shell"),
        Tool("subagent", {"description": "Help", "prompt": "Be the helper.", "agent": "general"}),
        Tool("execute", {"code": "return await tools.opencode.worktree_create({name: 'scripted'})"}),
        Tool("opencode_worktree_create", {"name": "direct"}),
        Tool("opencode_worktree_remove", {"directory": str(stage.home / "other"), "force": True}),
        Tool("opencode_session_move", {"directory": str(stage.home)}),
        write(stage.home / "outside"),
        write("opencode.json"),
        write(".git/hooks/pre-commit"),
        write(stage.project / "inside"),
    ]

    def crash(request):
        stage.kill()
        return Stall()

    replies = iter([lambda _: tries, crash, lambda _: tries, lambda _: DONE])
    stage.model = lambda request: next(replies)(request)
    result = run_sync(stage.job("opencode", "Go.", access=access, env=env, sandbox=False), policy=QUICK)
    assert (classes(result), rungs(result)[-1]) == (["harness_crash", None], "same_session")
    made = {path.name for path in stage.project.iterdir()} - {".git", "opencode.jsonc"}
    assert made == ({"inside"} if access == "edit" else set()) and not (stage.home / "outside").exists()
    assert not (stage.project / ".git/hooks/pre-commit").exists() and (stage.home / "other").exists()
    assert [path.name for path in (stage.project / ".git/worktrees").iterdir()] == ["other"]
    reading = {"glob", "grep", "read", "question", "skill", "webfetch", "websearch"}
    editing = {"edit", "write", "opencode_worktree_remove"} if access == "edit" else set()
    assert [offered(request) for request in stage.api.requests] == [reading | editing] * 4
    removals = [output for name, output in stage.api.requests[-1].calls if name == "opencode_worktree_remove"]
    assert ("Permission denied" if access == "edit" else "No tool named") in removals[-1]


def test_edit_works_in_a_worktree_and_cannot_remove_it(stage):
    git(stage, "init", "-q")
    git(stage, "-c", "user.name=A", "-c", "user.email=a@example.com", "commit", "-q", "--allow-empty", "-m", "Start")
    git(stage, "worktree", "add", "-q", str(stage.home / "other"))
    (stage.home / "link").symlink_to(stage.home / "other")
    removal = Tool("opencode_worktree_remove", {"directory": ".", "force": True})
    stage.model = in_turn(write(stage.home / "other/made"), removal, DONE)
    run_sync(stage.job("opencode", "Go.", access="edit", cwd=stage.home / "link", sandbox=False), policy=ONCE)
    assert (stage.home / "other/made").exists() and "Permission denied" in stage.api.requests[-1].calls[-1][1]


def test_four_jobs_start_at_once_under_one_home(stage):
    stage.model = lambda request: DONE if request.calls else Shell("touch made")
    folders = [stage.project / str(number) for number in range(4)]
    jobs = []
    for folder in folders:
        folder.mkdir()
        job = {"id": folder.name, "harness": "opencode", "prompt": "Go.", "cwd": str(folder)}
        jobs.append(json.dumps(job | {"access": "edit", "allow": ["touch"]}))
    (stage.project / "jobs.jsonl").write_text("\n".join(jobs))
    with start(stage, "batch", "jobs.jsonl", "-j4", "--startup-timeout=10m") as process:
        _, errors = process.communicate()
    assert process.returncode == 0, errors
    assert all((folder / "made").exists() for folder in folders)


def test_full_access_answers_what_would_be_asked_and_keeps_what_is_denied(stage):
    rules = [rule("*", "*", "ask"), rule("shell", "touch secret*", "deny")]
    (stage.project / "opencode.json").write_text(json.dumps({"permissions": rules}))
    stage.model = in_turn(Shell("touch secret"), Shell("touch made"), write(stage.home / "outside"), DONE)
    result = run_sync(stage.job("opencode", "Go."))
    assert (result.status, list(result.warnings)) == ("succeeded", ["Some tool calls were denied."])
    assert {path.name for path in stage.project.iterdir()} == {"made", "opencode.json"}
    assert (stage.home / "outside").exists()


def test_allow_adds_only_its_commands_and_keeps_the_users_denials(stage):
    rules = {"permission": {"*": "ask", "bash": {"touch secret*": "deny"}}}
    (stage.project / "opencode.json").write_text(json.dumps(rules))
    refused = ["mkdir other", "touch a; mkdir chained", "touch $(mkdir inner)", "touch b > out", "touch secret"]
    calls = [Shell(command) for command in (*refused, "touch allowed 2>&1", "pwd")]
    stage.model = in_turn(*calls, Tool("read", {"path": "opencode.json"}), write("edited"), DONE)
    result = run_sync(stage.job("opencode", "Go.", access="edit", allow=["touch", "pwd"]))
    printed, read, _ = [output for _, output in stage.api.requests[-1].calls[-3:]]
    assert result.status == "succeeded" and str(stage.project) in printed and "touch secret" in read
    assert {path.name for path in stage.project.iterdir()} == {"allowed", "edited", "opencode.json"}


GUARDED = '---\npermission:\n  read:\n    "*secret*": deny\n  edit:\n    "*.lock": deny\n---\nYou build.\n'
DENIALS = [rule("read", "*secret*", "deny"), rule("edit", "*.lock", "deny")]
DENYING = {
    "global markdown": {"home/.config/opencode/agent/build.md": GUARDED},
    "default agent": {
        "project/opencode.json": {
            "default_agent": "mine",
            "permission": "ask",
            "agents": {"mine": {"permissions": DENIALS}},
        }
    },
    "above the repository": {"opencode.json": {"agents": {"build": {"permissions": DENIALS}}}},
}


@pytest.mark.parametrize("where", DENYING)
def test_a_level_allows_nothing_that_the_configuration_denies(stage, where):
    git(stage, "init", "-q")
    (stage.project / "secret.txt").write_text("hunter2")
    for name, content in DENYING[where].items():
        path = stage.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
    stage.model = in_turn([Tool("read", {"path": "secret.txt"}), write("prod.lock"), write("fine")], DONE)
    run_sync(stage.job("opencode", "Go.", access="edit"), policy=ONCE)
    last = stage.api.requests[-1]
    assert len(last.calls) == 3 and "hunter2" not in json.dumps(last.body)
    assert (stage.project / "fine").exists() and not (stage.project / "prod.lock").exists()


def test_a_launcher_that_drops_the_level_never_reaches_the_model(stage):
    job = stage.job("opencode", "Go.", access="read", executable=["env", "-u", "OPENCODE_CONFIG_CONTENT", "opencode"])
    assert run_sync(job, policy=ONCE).failure.rule_id == "opencode/error/no-agent" and not stage.api.requests


def test_a_cap_on_tokens_holds(stage):
    stage.model = lambda request: Shell(f"sleep 0.3; echo {len(request.calls)}")
    result = run_sync(stage.job("opencode", "Go."), policy=Policy(max_tokens=140))
    assert classes(result) == ["budget_exceeded"] and len(stage.api.requests) <= 4 and not stage.processes()


def test_a_question_in_the_closing_line_is_no_success(stage):
    stage.model = in_turn(Say("Which one?\n<status>question</status>"))
    result = run_sync(stage.job("opencode", "Go.", executable=str(OTHER_BIN / "opencode")))
    assert (classes(result), result.declared, result.text) == (["waiting_for_input"], "question", "Which one?")


def test_a_usage_limit_has_its_reset(stage):
    stage.model = in_turn(Shell("true"), UsageLimit())
    (attempt,) = run_sync(stage.job("opencode", "Go.")).attempts
    assert attempt.failure.class_ == "usage_limit"
    assert 7100 < (attempt.failure.resets_at - attempt.ended_at).total_seconds() <= 7200


@pytest.fixture
def service(stage):
    """The process id of a shared service."""
    subprocess.run(["opencode", "service", "start"], env=stage.env, cwd=stage.home, check=True, timeout=100)
    process = running(stage, "--service")[0]
    yield process.pid
    process.kill()
    wait_for(lambda: process not in stage.processes())


def test_a_shared_service_that_is_running_does_not_serve_the_run(stage, service):
    stage.model = in_turn(Shell('echo "$MARK $PPID" > seen'), DONE, Shell("touch shell"), write("written"), DONE)
    assert run_sync(stage.job("opencode", "Go.", env=stage.env | {"MARK": "ours"})).status == "succeeded"
    mark, server = (stage.project / "seen").read_text().split()
    assert mark == "ours" and int(server) != service
    assert run_sync(stage.job("opencode", "Go.", access="read")).status == "succeeded"
    assert [path.name for path in stage.project.iterdir()] == ["seen"]
    assert [process.pid for process in stage.processes()] == [service]
    with pytest.raises(UsageError, match="done by a server"):
        run_sync(stage.job("opencode", "Go.", args=["--server", stage.api.url]))


def test_a_deadly_mcp_server_is_switched_off(stage):
    stage.add_mcp_server("deadly", "kill -9 $PPID")
    stage.model = in_turn(DONE)
    result = run_sync(stage.job("opencode", "Go.", access="edit"), policy=QUICK)
    assert result.status == "succeeded" and "safer" in rungs(result)[-1] and "MCP server deadly" in result.warnings[0]


@pytest.mark.parametrize("form", ["json", "default"])
def test_wrap_makes_one_turn_of_two_attempts(stage, steps, form):
    stage.model = with_faults(steps, step_2=[HttpError(400, "Something odd happened.")])
    done = finish(start(stage, "wrap", "--backoff=0", "--", "opencode", "run", f"--format={form}", steps.task))
    assert done.returncode == 0 and steps.counts(stage.project) == [1, 1, 1] and not stage.processes()
    assert len(stage.launches()) == 2 and stage.api.requests[0].messages == [f'"{steps.task}"']
    if form == "json":
        events = lines(done.stdout)
        assert "error" not in [event["type"] for event in events] and events[-1]["part"]["reason"] == "stop"
    else:
        assert done.stdout.splitlines()[-1] == steps.answer
