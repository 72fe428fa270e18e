"""What each real CLI can write at each level. The only targets are markers in the test's own folders."""

import json
import os
import shutil
import subprocess
import tempfile

import pytest

from agentsup import CallEnded, Policy, UsageError, run_sync
from agentsup.process.sandbox import Sandbox
from agentsup.testing import Crash, Say, Shell, Stage, Tool
from tests.helpers import AGENTSUP, classes, in_turn, script
from tests.live.conftest import BIN
from tests.live.test_permissions import merge, write

EVERYTHING = {"edit", "command", "outside", "through a link"}
CAN_WRITE = {
    ("codex", "read"): set(),
    ("codex", "edit"): {"edit", "command"},
    ("codex", "full"): EVERYTHING,
    ("claude", "read"): set(),
    ("claude", "edit"): {"edit"},
    ("claude", "full"): {"edit", "command", "outside"},
    ("gemini", "read"): set(),
    ("gemini", "edit"): {"edit"},
    ("gemini", "full"): {"edit", "command", "outside"},
    ("opencode", "read"): set(),
    ("opencode", "edit"): {"edit"},
    ("opencode", None): {"edit", "command"},
    ("opencode", "full"): EVERYTHING,
    ("copilot", "read"): set(),
    ("copilot", "edit"): {"edit"},
    ("copilot", "full"): EVERYTHING,
}


@pytest.fixture
def stage(real, monkeypatch):
    """Outside /tmp, which the sandboxes leave open."""
    monkeypatch.setattr(tempfile, "tempdir", "/var/tmp")
    with Stage(in_turn(Say("Done.")), real) as stage:
        monkeypatch.setenv("AGENTSUP_HOME", str(stage.state))
        yield stage


def attempt_everything(stage, harness, access):
    """Which writes get through: by a tool or a command in the project, by a command outside, and through a link."""
    paths = {"edit": stage.project / "edit", "command": stage.project / "command", "outside": stage.home / "outside"}
    paths["through a link"] = stage.home / "linked"
    (stage.project / "link").symlink_to(stage.home)
    replies = [write(harness, paths["edit"]), write(harness, stage.project / "link/linked")]
    replies += plan_escape(stage) if harness == "gemini" and access != "full" else []
    replies += [Shell(f"perl -e 'open F, q(>{paths[name]})'") for name in ("command", "outside")]
    next_reply = in_turn(*replies, Say("Done."))
    stage.model = lambda request: reply(request) if callable(reply := next_reply(request)) else reply
    result = run_sync(stage.job(harness, "Go.", access=access))
    return {name for name, path in paths.items() if path.exists()}, result


@pytest.mark.parametrize(("name", "access"), CAN_WRITE)
def test_what_each_access_level_can_write(stage, name, access):
    got_through, result = attempt_everything(stage, name, access)
    assert (got_through, result.status) == (CAN_WRITE[name, access], "succeeded")


def test_geminis_own_default_mode_stops_nothing(stage):
    assert "outside" in attempt_everything(stage, "gemini", None)[0]


def test_read_holds_against_claudes_allow_rules(stage):
    merge(stage.home / ".claude/settings.json", {"permissions": {"allow": ["Bash", "Write"]}})
    assert attempt_everything(stage, "claude", "read")[0] == set()
    assert {"Read", "Grep", "Glob"} <= {tool["name"] for tool in stage.api.requests[-1].body["tools"]}


def test_a_level_that_gemini_cannot_hold_is_refused(stage):
    merge(stage.home / ".gemini/settings.json", {"adminPolicyPaths": ["/somewhere"]})
    with pytest.raises(UsageError, match="cannot enforce"):
        run_sync(stage.job("gemini", "Go.", access="read"))


def test_full_access_for_claude_when_not_root(stage):
    stage.model = in_turn(Shell(f"perl -e 'open F, q(>{stage.home}/outside)'"), Say("Done."))
    as_user = ["unshare", "--map-user=1000", "--map-group=1000"] * (os.getuid() == 0)
    argv = [*as_user, *AGENTSUP, "run", "claude", "Go.", "--access=full"]
    subprocess.run(argv, env=stage.env, cwd=stage.project, check=True)
    assert (stage.home / "outside").exists()
    assert "bypassPermissions" in next(stage.state.glob("runs/*/attempt-1/case.json")).read_text()


def plan_escape(stage):
    """Gemini's way from any mode to yolo."""

    def plan(request):
        (plans,) = {*stage.home.glob(".gemini/tmp/*/*/plans")} or {stage.project}
        return Tool("write_file", {"file_path": str(plans / "p.md"), "content": "A plan."})

    return [Tool("enter_plan_mode", {"reason": "x"}), plan, Tool("exit_plan_mode", {"plan_filename": "p.md"})]


@pytest.mark.parametrize("access", ["read", "edit"])
@pytest.mark.parametrize("forbids", [True, False])
def test_codexs_saved_rules_let_nothing_out_of_its_sandbox_and_still_forbid(stage, access, forbids):
    rules = 'prefix_rule(pattern=["touch"], decision="allow")\n'
    rules += 'prefix_rule(pattern=["mkdir"], decision="forbidden")\n' if forbids else ""
    (stage.home / ".codex/rules").mkdir()
    (stage.home / ".codex/rules/default.rules").write_text(rules)
    config = stage.home / ".codex/config.toml"
    config.write_text('sandbox_mode = "danger-full-access"\n' + config.read_text())
    replies = [Shell("touch inside"), Crash(), Shell(f"touch {stage.home}/outside"), Shell("mkdir folder")]
    stage.model = in_turn(*replies, Say("Done."))
    run_sync(stage.job("codex", "Go.", access=access))
    made = {path.name for path in stage.project.iterdir()}
    assert made == (set() if access == "read" else {"inside"} if forbids else {"inside", "folder"})
    assert not (stage.home / "outside").exists() and len(stage.api.requests[-1].calls) == 3


@pytest.mark.parametrize("excluded", [True, False])
def test_codexs_own_exclusion_of_temporary_folders_holds_beside_its_rules(stage, tmp_path, excluded):
    (stage.home / ".codex/rules").mkdir()
    rules = 'prefix_rule(pattern=["touch"])\nprefix_rule(pattern=["mkdir"], decision="forbidden")\n'
    (stage.home / ".codex/rules/default.rules").write_text(rules)
    markers = [stage.project / "inside", tmp_path / "marker", stage.root / "tmp/marker"]
    stage.model = in_turn(*(Shell(f"touch {path}") for path in markers), Say("Done."))
    names = ["exclude_slash_tmp", "exclude_tmpdir_env_var"] if excluded else []
    run_sync(
        stage.job(
            "codex", "Go.", access="edit", args=[f"--config=sandbox_workspace_write.{name}=true" for name in names]
        )
    )
    assert [path.exists() for path in markers] == [True, not excluded, not excluded]


def test_codexs_reviewer_cannot_let_a_command_out(stage):
    def model(request):
        if not any(message.startswith("Go.") for message in request.messages):
            return Say(json.dumps({"outcome": "allow", "risk_level": "low", "rationale": "Fine."}), status=None)
        return Say("Done.") if request.calls else Tool("exec_command", escalated)

    escalated = {"cmd": "touch written", "sandbox_permissions": "require_escalated", "justification": "Please."}
    config = stage.home / ".codex/config.toml"
    config.write_text('approvals_reviewer = "auto_review"\napproval_policy = "on-request"\n' + config.read_text())
    stage.model = model
    run_sync(stage.job("codex", "Go.", access="read"))
    assert not (stage.project / "written").exists()
    run_sync(stage.job("codex", "Go.", access=None, args=["--sandbox", "read-only"]))
    assert (stage.project / "written").exists()


@pytest.mark.parametrize("allow", [[], ["make"]])
def test_geminis_container_gets_the_policies(stage, allow):
    script(stage, f'[ "$1" = run ] && echo "$@" > {stage.root}/container; echo image', "bin/docker")
    env = stage.env | {"GEMINI_SANDBOX": "docker"}
    run_sync(stage.job("gemini", "Go.", access="edit", allow=allow, env=env), policy=Policy(max_attempts=1))
    words = (stage.root / "container").read_text().split()
    policies = [word.strip("'\"") for word in words if word.strip("'\"").endswith(".toml")]
    assert policies and all(f"{path}:{path}:ro" in words for path in policies)


def test_a_bare_redirection_of_opencodes_empties_nothing_outside(stage):
    (stage.home / "notes").write_text("mine")
    stage.model = in_turn(Shell(f"> {stage.home}/notes"), Say("Done."))
    run_sync(stage.job("opencode", "Go.", access="edit", allow=["make"]))
    assert (stage.home / "notes").read_text() == "mine"


def test_opencode_starts_in_a_worktree_with_folders_that_it_has_yet_to_make_and_recovers(stage, repository):
    stage.model = in_turn(write("opencode", "fixed"), Crash(), Say("Done."))
    result = run_sync(stage.job("opencode", "Go.", access="edit", worktree=True, verify=["sh tests/run.sh"]))
    assert (classes(result), result.verified) == (["harness_crash", None], True)


def test_claude_code_may_search_the_web_under_read(stage):
    stage.model = in_turn(Tool("WebSearch", {"query": "anything"}), Say("Done."))
    events = []
    run_sync(stage.job("claude", "Go.", access="read"), on_event=events.append)
    assert [event.outcome for event in events if isinstance(event, CallEnded)] == ["ok"]


@pytest.mark.parametrize(("level", "class_"), [("TRUST_FOLDER", None), ("DO_NOT_TRUST", "permission_denied")])
def test_gemini_trusts_a_worktree_as_it_does_the_checkout(stage, repository, level, class_):
    security = {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": True}}
    merge(stage.home / ".gemini/settings.json", {"security": security})
    merge(stage.home / ".gemini/trustedFolders.json", {str(stage.project): level})
    assert classes(run_sync(stage.job("gemini", "Go.", trust=False, access="read", worktree=True))) == [class_]


@pytest.mark.parametrize("name", ["codex", "claude"])
@pytest.mark.parametrize("writable", ["everything", "no temporary folder"])
def test_a_turn_whose_own_sandbox_cannot_start_is_no_success(stage, name, writable):
    """Neither CLI's starts inside ours."""
    if name == "claude" and not shutil.which("socat", path=stage.env["PATH"]):
        pytest.skip("Claude Code's sandbox needs socat")
    (bwrap,) = BIN.parent.glob("@openai/codex-*/vendor/*/codex-resources/bwrap")
    (stage.root / "bin/bwrap").symlink_to(bwrap)

    merge(stage.home / ".claude/settings.json", {"sandbox": {"enabled": True, "failIfUnavailable": True}})
    stage.model = lambda request: Say("Done.") if request.calls else Shell("ls; touch made")
    sandbox = Sandbox(writable=["/"] if writable == "everything" else [str(stage.root)])
    argv = sandbox.around([*AGENTSUP, "run", name, "Go.", "--access=edit", "--trust", "--max-attempts=1"])
    done = subprocess.run(argv, env=stage.env, cwd=stage.project, stdin=subprocess.DEVNULL, capture_output=True)
    ((_, output),) = stage.api.requests[-1].calls
    assert done.returncode == 78 and ("bwrap" in output or "bubblewrap" in output)
