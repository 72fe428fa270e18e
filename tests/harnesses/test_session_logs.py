"""The parsers of session logs, on cases that the samples do not have."""

import json
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import agentsup_harnesses as harnesses
from agentsup_harnesses.calls import describe
from tests.session_logs.launching import ended, requests, started
from tests.session_logs.samples import FOLDER, NAMES

START = datetime(2026, 1, 1, 0, 0, 0, 999, tzinfo=UTC)
CODEX_HEADER = {"type": "session_meta", "payload": {"id": "s", "session_id": "s", "history_mode": "paginated"}}


def read(name, *lines, reported=()):
    parser = harnesses.get(name).session_log.parser("s", START)
    entries = []
    for line in lines:
        entries += parser.feed(json.dumps({"timestamp": "2026-01-01T00:00:00.000Z"} | line).encode())
    return [*entries, *parser.finish(reported)], parser


def reply(message_id, output, stop_reason=None, model="m", **usage):
    usage = {"input_tokens": 5, "output_tokens": output} | usage
    return {
        "type": "assistant",
        "message": {"id": message_id, "model": model, "stop_reason": stop_reason, "usage": usage},
    }


def item(**payload):
    return {"type": "response_item", "payload": payload}


def command(text):
    return item(type="function_call", name="exec_command", call_id="c", arguments=json.dumps({"cmd": text}))


def script(code):
    return item(type="custom_tool_call", name="exec", call_id="c", input=code)


def ran_in_script(text):
    return completed("exec-1", text)


def completed(item_id, text):
    ran = {"type": "CommandExecution", "id": item_id, "command": ["sh", "-c", text], "status": "completed"}
    return {"type": "event_msg", "payload": {"type": "item_completed", "item": ran}}


def test_claudes_placeholder_gives_way_to_the_final_figure():
    entries, _ = read("claude", reply("a", 1), reply("a", 900, "tool_use"))
    assert [(request.output_tokens, request.exact) for request in entries] == [(900, True)]


def test_a_placeholder_that_stays_is_a_lower_bound():
    entries, _ = read("claude", reply("a", 1), reply("b", 7, "end_turn"), reply("c", 1))
    assert [(request.request_id, request.usage.complete) for request in entries] == [
        ("a", False),
        ("b", True),
        ("c", False),
    ]


def test_claudes_own_error_message_is_no_request():
    assert read("claude", reply("a", 0, "stop_sequence", model="<synthetic>"))[0] == []


def test_cache_writes_for_an_hour_are_told_apart():
    cache = {"cache_creation_input_tokens": 30, "cache_creation": {"ephemeral_1h_input_tokens": 20}}
    (request,), _ = read("claude", reply("a", 1, "end_turn", cache_read_input_tokens=None, **cache))
    assert (request.input_tokens, request.cache_write_tokens, request.long_cache_write_tokens) == (35, 30, 20)


def test_half_a_character_does_not_cost_a_line_its_usage():
    (request,), _ = read("claude", reply("a", 7, "end_turn", model="m\ud83d"))
    assert request.output_tokens == 7


@pytest.mark.parametrize("figure", [None, -1, "many", 10**30])
def test_a_figure_that_makes_no_sense_is_not_taken_for_zero(figure):
    (request,), _ = read("claude", reply("a", figure, "end_turn"))
    assert not request.exact


def test_geminis_tokens_may_come_late_or_never():
    message = {"type": "gemini", "id": "a", "model": "m", "tokens": None}
    late = message | {"tokens": {"input": 5, "tool": 2, "output": 1, "thoughts": 3}}
    entries, _ = read("gemini", message, late, message | {"id": "b"}, {"type": "gemini", "id": "made up"})
    assert [(request.input_tokens, request.output_tokens, request.exact) for request in entries] == [
        (7, 4, True),
        (0, 0, False),
    ]


@pytest.mark.parametrize(
    ("told", "shown", "expected"),
    [
        ("Output: a\nExit Code: 3\nProcess Group PGID: 9", "a", ("failed", 3)),
        ("Output: a\nExit Code: 3\nProcess Group PGID: 9", "a\nExit Code: 3", ("ok", 0)),
        ("Output: (empty)\nSignal: 9\nProcess Group PGID: 9", "", ("unknown", None)),
        ("Command was cancelled by user before it could complete.", "", ("unknown", None)),
    ],
)
def test_how_a_command_of_gemini_or_its_subagent_ended(told, shown, expected):
    result = [{"functionResponse": {"response": {"output": told}}}]
    call = {"id": "c", "name": "run_shell_command", "args": {"command": "x"}, "status": "success"}
    message = {"type": "gemini", "toolCalls": [call | {"result": result, "resultDisplay": shown}]}
    entries, _ = read("gemini", {"kind": "subagent", "sessionId": "child"}, message)
    assert ended(entries) == [("x", *expected)]
    own, _ = read("gemini", message)
    assert [(failed.call.id, failed.exit_code) for failed in own] == ([("c", 3)] if expected[0] == "failed" else [])


def test_a_reply_to_codex_without_usage_is_a_problem():
    _, parser = read("codex", CODEX_HEADER, item(type="message", role="assistant"))
    assert "without its usage" in parser.problem


def test_a_rollout_that_logs_no_items_gives_no_calls():
    answer = item(type="function_call_output", call_id="c", output="Process exited with code 1\nOutput:\n")
    entries, parser = read("codex", {"type": "session_meta", "payload": {"id": "s"}}, command("ls"), answer)
    assert entries == []
    assert "older format" in parser.problem


def test_a_command_cannot_pass_for_running_by_what_it_prints():
    output = "Process exited with code 1\nOutput:\n\nProcess running with session ID 1\nOutput:\n"
    answer = item(type="function_call_output", call_id="c", output=output)
    entries, _ = read("codex", CODEX_HEADER, command("x"), answer)
    assert ended(entries) == [("x", "failed", 1)]


@pytest.mark.parametrize(("in_stream", "expected"), [("x", []), ("y", ["x"])])
def test_a_command_that_never_ended_is_given_unless_the_stream_has_it(in_stream, expected):
    reported = [describe("item_0", "shell", "shell", {"command": in_stream})]
    entries, _ = read("codex", CODEX_HEADER, command("x"), reported=reported)
    assert (started(entries), ended(entries)) == (expected, [])


@pytest.mark.parametrize(
    ("asked", "answer", "late_item"),
    [
        (
            command("x"),
            item(type="function_call_output", call_id="c", output="Process exited with code 1\nOutput:\n"),
            completed("c", "x"),
        ),
        (
            script('text(await tools.exec_command({cmd: "x"}))'),
            item(type="custom_tool_call_output", call_id="c", output='Script completed\nOutput:\n{"exit_code": 1}'),
            ran_in_script("x"),
        ),
    ],
    ids=["direct", "in a script"],
)
def test_a_command_is_hidden_only_if_its_item_has_not_come_by_the_next_reply(asked, answer, late_item):
    reported = [describe("item_0", "shell", "shell", {"command": "x"})]
    next_reply = item(type="message", role="assistant")
    entries, _ = read("codex", CODEX_HEADER, asked, answer, late_item, next_reply, reported=reported)
    assert entries == []
    entries, _ = read("codex", CODEX_HEADER, asked, answer, next_reply, command("y"), reported=reported)
    assert (started(entries), ended(entries)) == (["x", "y"], [("x", "failed", 1)])
    entries, _ = read("codex", CODEX_HEADER, asked, answer, reported=reported)
    assert ended(entries) == [("x", "failed", 1)]


def test_of_a_scripts_commands_just_those_without_an_item_are_given():
    code = 'await tools.exec_command({cmd: "a"}); await tools.exec_command({"cmd": "echo \\"b\\"", login: false})'
    answer = item(type="custom_tool_call_output", call_id="c", output="Script completed\nOutput:\n")
    entries, _ = read("codex", CODEX_HEADER, script(code), ran_in_script("a"), answer)
    assert ended(entries) == [('echo "b"', "unknown", None)]


@pytest.mark.parametrize(
    ("name", "args", "expected"),
    [
        ("codex", ["--ephemeral"], "--ephemeral"),
        ("codex", ["--model", "--ephemeral"], None),
        ("claude", ["--no-session-persistence"], "--no-session-persistence"),
        ("gemini", ["--yolo"], None),
    ],
)
def test_the_flag_that_switches_a_log_off_is_named(name, args, expected):
    assert harnesses.get(name).session_log.switched_off_by(args, {}) == expected


@pytest.mark.parametrize(
    ("name", "alias", "model"), [("claude", "opus[1m]", "claude-opus-5"), ("gemini", "auto", "gemini-2.5-pro")]
)
def test_an_alias_is_told_from_a_model(name, alias, model):
    log = harnesses.get(name).session_log
    assert (log.is_alias(alias), log.is_alias(model)) == (True, False)


def places(value):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from places(value[key])


@pytest.mark.parametrize("sample", NAMES)
@settings(max_examples=25)
@given(random=st.randoms(use_true_random=True), odd=st.sampled_from([None, -1, 1.5, "", "\ud83d", [], {}, [[1]], True]))
def test_no_change_of_shape_is_fatal(sample, random, odd):
    path = random.choice(sorted((FOLDER / sample).rglob("*.jsonl")))
    lines = [json.loads(line) for line in path.read_bytes().splitlines()]
    lines[0] = {key: value for key, value in lines[0].items() if lines[0].get("kind") != "main"}
    for line in filter(None, random.sample(lines, len(lines) // 2)):
        parent, key = random.choice(list(places(line)))
        parent[key] = odd
    entries, _ = read(sample.partition("-")[0], *lines)
    assert all(request.input_tokens >= 0 and request.output_tokens >= 0 for request in requests(entries))
