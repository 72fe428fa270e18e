"""Recovery from what no rule knows."""

import json

import pytest

from agentsup import Policy, run_sync
from agentsup.decide import limits
from agentsup.prompts import TRIAL
from agentsup.testing import HttpError, Say
from tests.harnesses.cases import NAMES, case
from tests.helpers import FIXTURES, classes, in_turn, rungs, script

ODD = HttpError(400, "No connected db.")
AT_ONCE = Policy(backoff=0)


def gateway(trial):
    def model(request):
        if request.harness != "codex":
            return Say("Done.")
        return trial if request.messages == [TRIAL] else ODD

    return model


def test_it_resumes_once(stage):
    stage.model = in_turn(ODD, Say("Done."))
    assert rungs(run_sync(stage.job("codex", "Go."), policy=AT_ONCE)) == ["initial", "same_session"]
    stage.model = in_turn(ODD)
    assert classes(run_sync(stage.job("codex", "Go."), policy=AT_ONCE)) == ["unknown", "unknown"]


def test_if_a_trivial_prompt_fails_too_it_falls_back(stage):
    stage.model = gateway(trial=ODD)
    result = run_sync(stage.job("codex", "Go.", fallback=["claude"]), policy=AT_ONCE)
    assert (result.status, rungs(result)) == ("succeeded", ["initial", "same_session", "trial", "failover"])


def test_if_it_works_the_task_may_have_been_refused_and_the_trial_leaves_no_trace(stage, repository):
    stage.model = gateway(trial=Say("ok"))
    job = stage.job("codex", "Go.", fallback=["codex:other"], verify=["true"], access=None, args=["--yolo"])
    result = run_sync(job, policy=Policy(backoff=0, rollback="touch undone"))
    assert (result.status, result.failure.class_, result.text, result.checks) == ("failed", "unknown", "", ())
    assert result.session_id == result.attempts[0].session_id and not (stage.project / "undone").exists()
    argv = json.loads((stage.state / "runs" / result.run_id / "attempt-3/case.json").read_text())["argv"]
    assert "read-only" in argv and "--yolo" not in argv and "resume" not in argv and "--retry-unknown" in result.reason


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ({"retry_unknown": True}, ["initial", "same_session", "failover"]),
        ({"max_attempts": 2}, ["initial", "same_session"]),
    ],
)
def test_the_trial_is_skipped_when_asked_and_counts_as_a_launch(stage, policy, expected):
    stage.model = gateway(trial=Say("ok"))
    assert (
        rungs(run_sync(stage.job("codex", "Go.", fallback=["claude"]), policy=Policy(backoff=0, **policy))) == expected
    )


@pytest.mark.parametrize(
    ("complaint", "expected"),
    [
        ("It went wrong.", ["initial", "fresh_session", "failover"]),
        ("--search cannot be used here", ["initial"]),
        ("Error loading config.toml", ["initial"]),
    ],
)
def test_a_launch_that_fails_is_tried_again_and_falls_back_unless_the_user_is_refused(stage, complaint, expected):
    stage.model = in_turn(Say("Done."))
    cli = script(stage, f"echo '{complaint}' >&2; exit 1")
    job = stage.job("codex", "Go.", executable=cli, fallback=["claude"], args=["--search"])
    assert rungs(run_sync(job, policy=AT_ONCE)) == expected


@pytest.mark.parametrize(
    ("harness", "output", "class_"),
    [
        ("codex", """begin; echo '{"type":"error","message":"Reconnecting... waiting for network"}'""", "network"),
        ("gemini", """echo '{"type":"init"}'; sleep 0.3; echo 'Attempt 1 failed with status 503.' >&2""", "overloaded"),
    ],
)
def test_a_cli_that_only_retries_gives_way_to_the_fallback(stage, monkeypatch, harness, output, class_):
    monkeypatch.setattr(limits, "RETRYING_FOR", 0.2)
    stage.model = in_turn(Say("Done."))
    result = run_sync(stage.job(harness, "Go.", executable=script(stage, f"{output}; sleep 300"), fallback=["claude"]))
    assert (classes(result), rungs(result)) == ([class_, None], ["initial", "failover"])


@pytest.mark.parametrize(
    "name", [name for name in NAMES if "right_action" in case(name) and "stopped_by" not in case(name)]
)
def test_what_follows_each_recording_is_a_fair_step(stage, name):
    """The CLI prints the recording every time, and there is a fallback."""
    facts = case(name)
    folder = FIXTURES / name
    cli = script(stage, f"cat {folder}/stdout.jsonl; cat {folder}/stderr.txt >&2; exit {facts['exit_code']}")
    stage.model = in_turn(Say("Done."))
    fallback = ["claude" if facts["harness"] == "codex" else "codex"]
    job = stage.job(facts["harness"], "Go.", executable=cli, fallback=fallback, closing_line="closing_line" in facts)
    result = run_sync(job, policy=Policy(backoff=0, max_attempts=3))
    steps = {"failover": "fall back", "same_session": "retry", "fresh_session": "new session"}
    taken = {steps.get(rung) for rung in rungs(result)[1:]} or {"succeed" if result.status == "succeeded" else "stop"}
    fair = {"retry"} if "closing_line" in facts else set(facts["right_action"])  # Only a reminder can tell more.
    assert taken & fair, rungs(result)
