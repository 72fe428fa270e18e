"""What is Copilot CLI's own: the id that we choose, its permissions, and the turns that exit 0 unfinished."""

from datetime import UTC, datetime

import pytest

import agentsup_harnesses as harnesses
from agentsup_harnesses.errors import UsageError
from agentsup_harnesses.harness import AttemptRequest, Unsupervised
from tests.harnesses.cases import OPEN, jsonl, judge, label, replayed

COPILOT = harnesses.get("copilot")
OURS, THEIRS = "11111111-1111-4111-8111-111111111111", "22222222-2222-4222-8222-222222222222"
END = {"type": "result", "exitCode": 0}


def invoke(**request):
    return COPILOT.invoke(AttemptRequest(new_session=OURS, **request))


def event(kind, agent=None, /, **data):
    return {"type": kind, "data": data, "agentId": agent}


def turn(*events, **options):
    return judge("copilot", jsonl(OPEN["copilot"], *events), **{"exit_code": 0} | options)


STEP, ANSWER = event("assistant.turn_start"), event("assistant.message", content="Done.")


@pytest.mark.parametrize(
    ("request_", "expected"),
    [
        ({}, OURS),
        ({"resume": THEIRS}, THEIRS),
        ({"args": ("--session-id", THEIRS)}, THEIRS),
        ({"args": (f"--resume={THEIRS}",)}, THEIRS),
        ({"args": ("--session-id", THEIRS), "opening": False}, OURS),
        ({"args": ("--continue",)}, None),
        ({"resume": "a name"}, None),
    ],
)
def test_a_killed_process_has_the_session_of_its_command_line(request_, expected):
    assert turn(args=invoke(**request_).args, exit_code=None, signal=9)[0].session_id == expected


def test_a_process_that_never_began_has_no_session():
    assert judge("copilot", b"", args=invoke().args, signal=9)[0].session_id is None


@pytest.mark.parametrize(
    ("request_", "complaint"),
    [
        ({"args": ("--continue",), "capped": True}, "cap on spending"),
        ({"resume": "2222222", "capped": True}, "cap on spending"),
        ({"args": ("-p", "Another task.")}, "prompt"),
        ({"args": ("--yolo",), "access": "read"}, "conflicts"),
        ({"args": ("--allow-all-paths",), "access": "edit"}, "conflicts"),
        ({"allow": ("make test",), "access": "edit"}, "no further than 'make'"),
        ({"allow": ("npm run build",), "access": "edit"}, "no further than 'npm run'"),
        ({"allow": ("a),shell(b",), "access": "edit"}, "plain words"),
    ],
)
def test_what_would_not_hold_is_refused(request_, complaint):
    with pytest.raises(UsageError, match=complaint):
        invoke(**request_)


@pytest.mark.parametrize(
    ("env", "takes_it"),
    [({}, True), ({"COPILOT_GITHUB_TOKEN": "x"}, False), ({"COPILOT_PROVIDER_BASE_URL": "x"}, False)],
)
def test_the_token_of_gh_is_its_key_only_without_another_login(env, takes_it):
    assert ("GH_TOKEN" in COPILOT.keys(AttemptRequest(env=env))) is takes_it


@pytest.mark.parametrize("line", ["login", "mcp list --json", "-i task", "--acp", "--connect", "--version"])
def test_wrap_leaves_alone_what_is_no_headless_turn(line):
    with pytest.raises(Unsupervised):
        COPILOT.wrapper.parse(line.split())


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([ANSWER, event("abort", reason="user_abort")], "interrupted"),
        ([event("session.error", "sub", errorType="query", statusCode=500), ANSWER], "ok"),
        ([event("assistant.message", "sub", content="Done.")], "invalid_response"),
        ([event("session.error", errorType="rate_limit"), STEP, ANSWER], "ok"),
        ([ANSWER, event("session.error", errorType="rate_limit")], "rate_limit"),
        ([ANSWER, STEP], "invalid_response"),
        ([STEP, STEP, ANSWER], "ok"),
        ([STEP, STEP, STEP, ANSWER], "invalid_response"),
        ([event("session.task_complete", summary="No way.", success=False, outcome="blocked")], "agent_failed"),
    ],
)
def test_a_result_with_exit_code_0_does_not_decide(events, expected):
    assert label(turn(*events, END)[1]) == expected


def test_a_model_that_quotes_the_sentence_for_a_refusal_has_not_refused():
    sentence = replayed("copilot/model-refusal")[0].text
    said = [event("assistant.message_delta", deltaContent=sentence), event("assistant.message", content=sentence)]
    assert label(turn(*said, END)[1]) == "ok"


def test_only_a_background_command_that_was_given_up_is_a_warning():
    assert replayed("copilot/success-background-task")[1].warnings == ()
    assert replayed("copilot/background-task-abandoned")[1].warnings == ("Background work was left unfinished.",)


@pytest.mark.parametrize("last", [[], [END]])
def test_the_abort_that_our_own_stop_brings_does_not_hide_its_cause(last):
    abort = event("abort", reason="user_initiated")
    retries = [event("model.call_failure", statusCode=529), event("assistant.turn_retry")]
    assert label(turn(abort, *last, stopped_by="idle")[1]) == "timeout"
    assert label(turn(*retries, abort, *last, stopped_by="futile")[1]) == "overloaded"


@pytest.mark.parametrize(
    ("message", "expected", "reset"),
    [
        ("Please try again in 51 hours.", "usage_limit", datetime(2026, 6, 3, 15, tzinfo=UTC)),
        (
            "Please wait for your limit to reset on June 8, 2026 at 2:00 AM",
            "usage_limit",
            datetime(2026, 6, 8, 2, tzinfo=UTC),
        ),
        (
            "You've hit your rate limit. Please try again in 1 minute.",
            "rate_limit",
            datetime(2026, 6, 1, 12, 1, tzinfo=UTC),
        ),
    ],
)
def test_a_limit_of_a_github_login_is_told_by_its_length(message, expected, reset):
    error = event("session.error", errorType="rate_limit", errorCode="user_global_rate_limited", message=message)
    verdict = turn(error, END | {"exitCode": 1}, exit_code=1)[1]
    assert (label(verdict), verdict.failure.resets_at) == (expected, reset)
