"""The closing line, through each real CLI."""

import pytest

from agentsup import Policy, Text, run_sync
from agentsup.testing import HttpError, Say, Shell
from tests.helpers import classes, in_turn, rungs
from tests.live.conftest import opencode_too


@opencode_too
@pytest.mark.parametrize(
    ("status", "class_"), [("done", None), ("question", "waiting_for_input"), ("blocked", "agent_failed")]
)
def test_each_line(stage, harness, status, class_):
    stage.model = in_turn(Say("My last words.", status))
    events = []
    result = run_sync(stage.job(harness, "Go."), on_event=events.append)
    assert (classes(result), result.declared, result.text) == ([class_], status, "My last words.")
    assert "".join(event.text for event in events if isinstance(event, Text)) == "My last words."


@opencode_too
@pytest.mark.parametrize(
    ("first", "second", "answer"),
    [("The whole answer.", "<status>done</status>", "The whole answer."), ("The answer is cu", "It is 7.", "It is 7.")],
    ids=["missing", "cut"],
)
def test_a_turn_without_the_line_is_reminded_in_its_session(stage, harness, first, second, answer):
    def model(request):
        is_reminded = any("did not end with a status line" in message for message in request.messages)
        return Say(second) if is_reminded else Say(first, status=None)

    stage.model = model
    result = run_sync(stage.job(harness, "Go."))
    assert (classes(result), rungs(result), result.text) == (
        ["invalid_response", None],
        ["initial", "same_session"],
        answer,
    )


@pytest.mark.parametrize(
    ("harness", "file", "text"),
    [
        ("claude", ".claude/commands/fix.md", "Fix number [$ARGUMENTS] now."),
        ("gemini", ".gemini/commands/fix.toml", 'prompt = "Fix number [{{args}}] now."'),
    ],
)
def test_a_slash_command_gets_its_own_arguments_and_no_more(stage, harness, file, text):
    (stage.home / file).parent.mkdir(parents=True, exist_ok=True)
    (stage.home / file).write_text(text)
    stage.model = in_turn(Say("Done."))
    result = run_sync(stage.job(harness, "/fix 12"))
    assert result.declared == "done" and "Fix number [12] now." in "".join(stage.api.requests[0].messages)


def test_a_command_that_claude_code_answers_itself_owes_no_line(stage):
    assert classes(run_sync(stage.job("claude", "/context"))) == [None]


def test_blocked_after_a_denial_is_permission_denied(stage):
    stage.model = in_turn(Shell("touch a"), Shell("python3 -V; python3 maintain.py"), Say("I may not.", "blocked"))
    assert classes(run_sync(stage.job("claude", "Go.", access="edit"))) == ["permission_denied"]


@opencode_too
def test_a_trial_cannot_write(stage, harness):
    def model(request):
        if not any("test of the connection" in message for message in request.messages):
            return HttpError(400, "No connected db.")
        return Say("ok") if request.calls else Shell("touch written")

    stage.model = model
    result = run_sync(stage.job(harness, "Go.", fallback=[f"{harness}:other"]), policy=Policy(backoff=0))
    assert rungs(result)[-1] == "trial" and "works" in result.reason
    assert not (stage.project / "written").exists()
