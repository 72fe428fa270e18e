"""The agent is asked whether it is done."""

import pytest

from agentsup import Policy, Text, run_sync
from agentsup.testing import Crash, Say, Shell
from tests.helpers import HARNESSES, agentsup, classes, in_turn, rungs

DONE = Say("Done.")
LINE_ALONE = Say("<status>done</status>")
CHECK = ["sh tests/run.sh"]


def unclosed(text):
    return Say(text, status=None)


@pytest.mark.parametrize("harness", HARNESSES)
def test_the_line_is_in_no_text_and_no_event(stage, harness):
    stage.model = in_turn(Say("The answer."))
    events = []
    result = run_sync(stage.job(harness, "Go."), on_event=events.append)
    assert (result.text, result.declared, result.attempts[0].declared) == ("The answer.", "done", "done")
    assert "".join(event.text for event in events if isinstance(event, Text)) == "The answer."


def test_every_prompt_asks_for_it_and_says_how_the_work_is_judged(stage, repository):
    stage.model = in_turn(Crash(), DONE, Shell("touch fixed"), DONE)
    result = run_sync(stage.job("codex", "Go.", worktree=True, verify=CHECK, protect=["tests"]))
    assert rungs(result) == ["initial", "same_session", "repair"]
    for prompt in stage.api.requests[-1].messages:
        assert all(each in prompt for each in ("<status>blocked</status>", CHECK[0], '"tests"', "committed for you"))


@pytest.mark.parametrize("options", [{"closing_line": False}, {"schema": {"type": "number"}}])
def test_it_is_not_asked_for_when_switched_off_or_under_a_schema(stage, options):
    stage.model = in_turn(Say("7"))
    result = run_sync(stage.job("codex", "Go.", **options))
    assert (result.status, result.declared) == ("succeeded", None) and "<status>" not in stage.api.requests[0].messages[
        0
    ]


@pytest.mark.parametrize(("status", "class_"), [("question", "waiting_for_input"), ("blocked", "agent_failed")])
def test_an_agent_that_needs_its_user_is_not_retried_or_verified_and_its_work_stays(stage, repository, status, class_):
    stage.model = in_turn(Shell("touch fixed"), Say("What now?", status))
    result = run_sync(stage.job("codex", "Go.", worktree=True, verify=CHECK, fallback=["claude"]))
    assert (classes(result), result.declared, result.text) == ([class_], status, "What now?")
    assert (result.verified, result.checks) == (False, ()) and list(stage.state.glob("worktrees/*/fixed"))


def test_a_line_before_the_last_call_does_not_count(stage):
    stage.model = in_turn([Say("Done.\n<status>done</status>"), Shell("true")], unclosed("Hm."), DONE)
    assert classes(run_sync(stage.job("codex", "Go."))) == ["invalid_response", None]


@pytest.mark.parametrize("harness", HARNESSES)
def test_after_the_line_alone_the_earlier_answer_stays(stage, harness):
    stage.model = in_turn(unclosed("The whole answer."), LINE_ALONE)
    result = run_sync(stage.job(harness, "Go."))
    assert (result.status, result.text, rungs(result)) == (
        "succeeded",
        "The whole answer.",
        ["initial", "same_session"],
    )


def test_reminders_go_on_for_as_long_as_they_bring_new_work(stage):
    replies = [reply for step in "abcdeff" for reply in (Shell(f"echo {step}"), unclosed("Next."))]
    stage.model = in_turn(*replies)
    result = run_sync(stage.job("codex", "Go."))
    assert rungs(result) == ["initial", *["same_session"] * 6] and "--no-closing-line" in result.reason
    stage.model = in_turn(*replies)
    assert len(run_sync(stage.job("codex", "Go."), policy=Policy(max_attempts=3)).attempts) == 3


@pytest.mark.parametrize("reply", [unclosed("I have finished."), Say("")])
@pytest.mark.parametrize(
    ("work", "verify", "succeeds"),
    [("touch fixed", CHECK, True), ("touch fixed", [], False), ("touch other", CHECK, False), ("ls", ["true"], False)],
)
def test_without_the_line_only_changed_files_that_pass_a_check_succeed(
    stage, repository, work, verify, succeeds, reply
):
    stage.model = in_turn(Shell(work), unclosed("Finished."), reply)
    result = run_sync(stage.job("codex", "Go.", worktree=True, verify=verify))
    assert (len(result.attempts), result.status == "succeeded", bool(result.changes.branch)) == (2, succeeds, succeeds)
    assert succeeds or (result.failure.class_ == "invalid_response" and "--no-closing-line" in result.reason)


def test_a_model_that_never_closes_gives_way_to_the_fallback(stage):
    stage.model = lambda request: unclosed("Soon.") if request.harness == "codex" else DONE
    assert rungs(run_sync(stage.job("codex", "Go.", fallback=["claude"]))) == ["initial", "same_session", "failover"]


def test_a_check_does_not_make_up_for_a_line_that_says_no_out_of_place(stage, repository):
    stage.model = in_turn(Shell("touch fixed"), unclosed("I could not finish. <status>blocked</status>"))
    assert run_sync(stage.job("codex", "Go.", verify=CHECK)).status == "failed"


@pytest.mark.parametrize(("then", "code"), [([], 1), ([Shell("touch more")], 0)])
def test_nor_for_an_earlier_no_unless_work_has_followed(stage, repository, then, code):
    stage.model = in_turn(Shell("touch fixed"), Say("I cannot.", "blocked"), *then, unclosed("Well."))
    run_sync(stage.job("codex", "Go.", verify=CHECK))
    assert agentsup(stage, "resume", "last").returncode == code
