"""What a run tells a person as it goes and as it ends."""

import os
import re
import subprocess
from datetime import UTC, datetime

import pytest

import agentsup_harnesses as harnesses
from agentsup import Attempt, CheckResult, Job, Policy, Result, Usage, events
from agentsup.cli.views import closing, wording
from agentsup.cli.views.story import Story
from agentsup.decide.table import hint_for, own_failure
from agentsup.engine.machine import request
from agentsup.events import Launch
from agentsup.history.usage import cost_of_run
from agentsup.job import Target
from agentsup.testing import HttpError, Say, Shell
from agentsup_harnesses.events import Call, CallEnded, UsageReported
from tests.helpers import FIXTURES, agentsup, finish, in_turn, script, start, until_busy

NOW = datetime.now(UTC)


def attempt(usage):
    return Attempt(number=1, rung="initial", harness="claude", usage=usage, started_at=NOW, ended_at=NOW)


def story_of(job):
    story = Story(verbose=False)
    launch = Launch(rung="initial", reason="", target=Target("codex"))
    started = events.AttemptStarted(number=1, rung="initial", harness=job.harness, model=None, at=NOW, launch=launch)
    list(story.tell([events.RunStarted(version=2, run_id="r", at=NOW, job=job, policy=Policy()), started]))
    return story


def test_the_last_lines_have_the_check_the_cost_the_branch_and_the_changes(stage, repository):
    stage.model = in_turn(Say("Too soon."), Shell("echo yes > fixed; : > a.txt"), Say("Done."))
    done = agentsup(stage, "run", "claude", "Go.", "--worktree", "--verify=sh tests/run.sh")
    told = [line.removeprefix("agentsup: ") for line in done.stderr.splitlines()]
    assert told[:3] == [
        "check failed with exit code 1: sh tests/run.sh",
        "attempt 2: repairing the work on claude",
        "check passed: sh tests/run.sh",
    ]
    verdict, spent, branch, changes = told[3:]
    assert verdict.startswith("succeeded, verified (2 attempts") and spent.endswith("330 tokens, $0.0030")
    assert branch.startswith("branch agentsup/") and changes == "2 files changed, +1 -1"


def test_even_a_quiet_run_shows_the_end_of_a_failing_check(stage):
    stage.model = in_turn(Say("Done."))
    done = agentsup(stage, "run", "codex", "Go.", "-q", "--verify=seq 500; exit 3", "--verify-rounds=0")
    assert "check failed with exit code 3" in done.stderr and "  500\n" in done.stderr and "  400\n" not in done.stderr
    assert re.search(r"110 tokens, for the cost see `agentsup show \S+`", done.stderr)


@pytest.mark.parametrize("commands", [["seq 1; false"], ["seq 1; false", "seq 2; false"]])
def test_a_check_that_fails_the_run_is_told_once(stage, commands):
    stage.model = in_turn(Say("Done."))
    done = agentsup(stage, "run", "codex", "Go.", "--verify-rounds=0", *[f"--verify={each}" for each in commands])
    assert re.findall(r"check failed with exit code 1: (.*)\nagentsup:   1\n", done.stderr) == commands
    assert done.stderr.count("check failed with") == len(commands)


def test_the_live_view_has_a_failed_check_while_the_next_one_runs():
    story = story_of(Job("codex", "Go."))
    failed = CheckResult(attempt=1, kind="command", command="make lint", passed=False)
    list(story.tell([events.CheckEnded(failed), events.CheckStarted("command", "make test")]))
    assert [text.strip() for _, text in story.status()[1:]] == ["checking: make test", "check failed: make lint"]


def test_the_cost_is_unknown_only_once_an_estimate_has_been_tried():
    story = Story(verbose=False)
    start = events.RunStarted(version=2, run_id="r", at=NOW, job=Job("codex", "Go."), policy=Policy(max_cost=1))
    list(story.tell([start]))
    usage = Usage(100, 0, 10)
    result = Result(run_id="r", status="succeeded", harness="codex", usage=usage, attempts=(attempt(usage),))
    assert list(story.summary(result))[-1] == ("", "0.0s of agent time, 110 tokens, cost unknown")


@pytest.mark.parametrize(
    ("usages", "expected"),
    [
        ([Usage(9, cost_usd=1.234, estimated_cost_usd=2)], "$1.23"),
        ([Usage(9, cost_usd=0.00004)], "$0.000040"),
        ([Usage(9, cost_usd=0.5), Usage(9)], "at least $0.50"),
        ([Usage(9, cost_usd=0.5, estimated_cost_usd=0.5), Usage(9, estimated_cost_usd=1)], "$1.50 (estimated)"),
        ([Usage(9, estimated_cost_usd=0.002, complete=False)], "at least $0.0020 (estimated)"),
        ([Usage(9, estimated_cost_usd=0, complete=False)], None),
        ([Usage(9, cost_usd=0)], None),
    ],
)
def test_a_cost_says_how_sure_it_is(usages, expected):
    assert wording.cost(cost_of_run(sum(usages[1:], usages[0]), [attempt(usage) for usage in usages])) == expected


def test_the_live_view_adds_up_the_attempts_and_shows_a_check():
    story = story_of(Job("claude", "Go."))
    ended = events.AttemptEnded(attempt(Usage(1000)))
    list(story.tell([UsageReported(Usage(900)), ended, UsageReported(Usage(5)), UsageReported(Usage(20))]))
    list(story.tell([events.CheckStarted("command", "make test")]))
    (_, facts), (_, doing) = story.status()
    assert facts.endswith("1,020 tokens") and doing == "  checking: make test"


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("pytest -q tests/ 2>&1 | tail -5", ["pytest", "tail"]),
        ("cd app && CI=1 npm run lint -- --fix", ["npm run lint"]),
        ("python3 -m pytest -x", ["python3 -m pytest"]),
        ("git diff HEAD; make", ["git diff", "make"]),
        ("bash -c 'make test'", []),
        ("sudo make install", []),
        ("$(which x) y", []),
        ("echo 'open", []),
    ],
)
def test_the_prefix_to_allow_is_narrow(command, expected):
    assert list(closing.prefixes(command)) == expected


@pytest.mark.parametrize(
    ("job", "is_suggested"),
    [
        (Job("claude", "Go.", access="edit", allow=["pytest"]), True),
        (Job("claude", "Go.", access="edit", allow=["pytest", "git"]), False),
        (Job("opencode", "Go.", access="edit", allow=["pytest"]), True),
        (Job("claude", "Go.", access="full"), False),
        (Job("codex", "Go.", access="edit"), False),
    ],
)
def test_allow_is_suggested_only_where_it_would_help(job, is_suggested):
    story = story_of(job)
    list(story.tell([CallEnded(Call("1", "shell", "Bash", "pytest && git diff"), "denied")]))
    lines = story.summary(Result(run_id="r", status="succeeded", harness=job.harness), denied=story.denied)
    hints = [text for style, text in lines if style == "hint"]
    assert hints == (["a command was denied; to permit it, add `--allow 'git diff'`"] if is_suggested else [])


def test_allow_is_suggested_when_opencode_does_not_say_which_command_was_denied(stage):
    recording = FIXTURES / "opencode/permission-denied-tool-hidden/stdout.jsonl"
    fake = script(stage, f"sed s/write/bash/g '{recording}'")
    done = agentsup(stage, "run", "opencode", "Go.", "--executable", fake)
    assert "add `--access edit --allow PREFIX`" in done.stderr


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        (["--worktree", "--setup=false"], "another --setup"),
        (["--verify=no-such-program"], "--verify CMD"),
        (["--max-tokens=1", "--verify=false"], "a higher --max-cost or --max-tokens"),
    ],
)
def test_a_hint_fits_a_failure_that_is_not_the_clis(stage, repository, options, advice):
    stage.model = in_turn(Say("Done."))
    assert advice in agentsup(stage, "run", "codex", "Go.", *options).stderr.splitlines()[-1]


def test_a_cap_that_cannot_be_enforced_is_not_to_be_raised():
    stopped = own_failure("no_price", "codex")
    reason = "--max-cost cannot be enforced: mine has no price"
    hint = hint_for(Result(run_id="r", status="failed", harness="codex", failure=stopped, reason=reason), None)
    assert "add that price" in hint


def test_a_missing_fallback_is_named_at_the_start(stage):
    (stage.root / "bin/gemini").unlink()
    stage.model = in_turn(Say("Done."))
    done = agentsup(stage, "run", "codex", "Go.", "--access=read", "--fallback=gemini", "--fallback=claude", "-q")
    assert done.stderr == "agentsup: warning: the fallback gemini cannot be used: gemini is not on PATH\n"


@pytest.mark.parametrize("words", [["--fix-it"], ["-v is broken"], ["--", "-x fails"]])
def test_a_prompt_that_starts_with_a_dash_gets_a_hint(stage, words):
    done = agentsup(stage, "run", "codex", *words)
    assert done.returncode == 2 and "starts with a dash goes on stdin" in done.stderr


def test_data_that_comes_late_on_stdin_stops_the_run(stage):
    stage.model = in_turn(Shell("touch busy; sleep 300"))
    process = start(stage, "run", "claude", "Review this", stdin=subprocess.PIPE)
    until_busy(stage)
    os.write(process.stdin.fileno(), b"the diff")
    done = finish(process)
    assert (done.returncode, done.stdout) == (2, "") and "--stdin" in done.stderr and "--no-stdin" in done.stderr


def test_the_demo_shows_the_whole_point(stage):
    done = agentsup(stage, "demo")
    for fact in ("recovered from harness_crash", "+3 -0", "needs you", "check passed", "landed: steps, licence"):
        assert fact in done.stderr
    assert done.returncode == 0


def test_doctor_fits_80_columns(stage):
    (stage.root / "bin/claude").unlink()
    report = agentsup(stage, "doctor").stdout
    assert "npm install -g" in report and max(map(len, report.splitlines())) <= 80


@pytest.mark.parametrize(
    ("harness", "path", "setting"),
    [
        ("codex", ".codex/config.toml", 'service_tier = "fast"'),
        ("claude", ".claude/settings.json", '{"fastMode": true}'),
        ("claude", ".claude.json", '{"mcpServers": {"mine": {}}}'),
        ("gemini", ".gemini/settings.json", '{"mcpServers": {"mine": {}}}'),
    ],
)
def test_only_what_was_configured_is_said_to_be_switched_off(stage, harness, path, setting):
    def switched_off():
        job = stage.job(harness, "Go.")
        launch = Launch(rung="safer_invocation", reason="", target=Target(harness), safer=True)
        return harnesses.get(harness).invoke(request(job, Policy(), launch, False)).switched_off

    assert not switched_off()
    (stage.home / path).parent.mkdir(exist_ok=True)
    (stage.home / path).write_text(setting)
    assert switched_off()


def test_a_plain_refusal_is_no_retry(stage):
    stage.model = in_turn(HttpError(400))
    done = agentsup(stage, "run", "codex", "Go.", "-v", "--events")
    assert "status 400" in done.stderr and "retries" not in done.stderr and '"retrying"' not in done.stdout


def test_a_session_that_was_forked_on_request_gets_no_warning(stage):
    init = '{"type":"system","subtype":"init","session_id":"fork"}'
    result = '{"type":"result","subtype":"success","is_error":false,"result":"Done.","num_turns":1}'
    words = ["run", "claude", "Go.", "--resume=first", "--executable", script(stage, f"echo '{init}'; echo '{result}'")]
    assert "warning" in agentsup(stage, *words).stderr
    assert "warning" not in agentsup(stage, *words, "--", "--fork-session").stderr


def test_runs_has_room_for_the_task_in_80_columns_and_says_what_is_verified(stage):
    stage.model = in_turn(Say("Done."))
    prompt = "Fix the parser, so that it takes a trailing comma in each kind of list, and add a test for that"
    for flag in ("--verify=true", "--no-verify"):
        agentsup(stage, "run", "codex", prompt, flag)
    narrow, wide = (agentsup(stage, "runs", env={"COLUMNS": width}).stdout.splitlines() for width in ("80", "160"))
    assert max(map(len, narrow)) <= 80 and prompt[:75] in narrow[2] and prompt in wide[1]
    assert "succeeded, not verified" in narrow[1] and "succeeded, verified" in narrow[3]


def test_help_shows_what_a_newcomer_needs_first(stage):
    first = agentsup(stage, "run", "--help").stdout.partition("to begin with:")[2].partition("\n\n")[0]
    assert re.findall(r"(?m)^  --([\w-]+)", first) == ["access", "worktree", "setup", "verify", "fallback", "max-cost"]
