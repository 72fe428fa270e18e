"""Telling opencode's major versions apart, and what is different in version 2."""

import json

import pytest
from msgspec.structs import replace

import agentsup_harnesses as harnesses
from agentsup.testing import tokens
from agentsup_harnesses.errors import Unrepeatable, UsageError
from agentsup_harnesses.harness import AttemptRequest, Unsupervised
from tests.harnesses.cases import calls, judge, replayed, stdout

OPENCODE = harnesses.get("opencode")
ALLOW_ALL = {"action": "*", "resource": "*", "effect": "allow"}
BUILD = {"id": "build", "permissions": [ALLOW_ALL]}
VERSION_2 = {"--version": "opencode v2.2.5\n"}


def probed(replies, **options):
    """The request once the CLI has given these replies, each to the question that ends with its key."""
    request = AttemptRequest(**options)
    while (question := OPENCODE.probe(request)) and question not in request.answers:
        reply = replies.get(question[-1])
        text = reply if reply is None or isinstance(reply, str) else json.dumps({"data": reply})
        request = replace(request, answers={**request.answers, question: text})
    return request


def invoked(replies, **options):
    return OPENCODE.invoke(probed(VERSION_2 | replies, **options))


def session(**fields):
    return {"/api/session/ses_1": {"id": "ses_1", "location": {"directory": "."}} | fields}


@pytest.mark.parametrize(
    ("package", "version", "is_standalone"), [("opencode-ai", "1.19.5", False), ("@opencode/cli", "2.2.5", True)]
)
def test_a_copy_from_npm_is_not_asked_for_its_version(package, version, is_standalone):
    folder = f"/lib/node_modules/{package}"
    files = {f"{folder}/package.json": json.dumps({"name": package, "version": version})}
    request = probed({}, program=f"{folder}/bin/opencode.exe", files=files)
    assert files.keys() <= set(OPENCODE.config_files(request)) and not request.answers
    assert ("--standalone" in OPENCODE.invoke(request).args) is is_standalone


@pytest.mark.parametrize("args", [(), ("--log-level", "INFO"), ("--log-level", "info"), ("--standalone",)])
def test_with_no_answer_the_command_line_cannot_reach_the_shared_service(args):
    """Version 2 refuses a log level in upper case."""
    words = OPENCODE.invoke(probed({}, args=args)).args
    assert "--standalone" in words or words[words.index("--log-level") + 1].isupper()


def test_no_question_goes_to_the_shared_service():
    _, *questions = probed(VERSION_2, access="edit", resume="ses_1").answers
    assert len(questions) == 2 and all("--standalone" in question for question in questions)


@pytest.mark.parametrize("args", ["--server URL", "--server=URL", "--no-standalone", "--standalone=false"])
def test_a_server_of_the_users_is_refused_and_not_supervised(args):
    with pytest.raises(Unrepeatable, match="done by a server"):
        invoked({}, args=tuple(args.split()))
    with pytest.raises(Unsupervised, match="done by a server"):
        OPENCODE.wrapper.parse(["run", "Go.", *args.split()])


@pytest.mark.parametrize("asked", [{"resume": "ses_1"}, {"args": ("-s", "ses_1")}, {"resume": "odd/id"}])
def test_a_session_that_is_not_known_to_exist_is_forked_so_that_it_is_not_created(asked):
    assert "--fork" in invoked({}, **asked).args
    assert ("--fork" in invoked(session(), **asked).args) is (asked.get("resume") == "odd/id")


def test_a_sessions_own_permissions_cannot_overrule_a_level():
    with pytest.raises(UsageError, match="permissions of its own"):
        invoked(session(permissions=[ALLOW_ALL]) | {"/api/agent": [BUILD]}, resume="ses_1", access="read")


@pytest.mark.parametrize("agents", [None, "Not JSON", [], [{"id": "build"}]])
def test_without_the_users_rules_our_agent_does_not_exist(agents):
    invocation = invoked({"/api/agent": agents}, access="edit")
    assert json.loads(invocation.env["OPENCODE_CONFIG_CONTENT"])["agents"] == {"agentsup": {"disabled": True}}
    assert invocation.args[-2:] == ("--agent", "agentsup") and "did not list" in invocation.warnings[0]


def test_a_cap_keeps_the_users_inline_rules():
    theirs = {"action": "shell", "resource": "rm *", "effect": "deny"}
    invocation = invoked({}, capped=True, env={"OPENCODE_CONFIG_CONTENT": json.dumps({"permissions": [theirs]})})
    rules = json.loads(invocation.env["OPENCODE_CONFIG_CONTENT"])["permissions"]
    assert rules == [theirs, {"action": "subagent", "resource": "*", "effect": "deny"}]


def test_a_safer_invocation_finds_servers_in_either_form():
    servers = {"old": {"type": "local"}, "timeout": {}, "servers": {"new": {}, "off": {"disabled": True}}}
    invocation = invoked({}, safer=True, env={"OPENCODE_CONFIG_CONTENT": json.dumps({"mcp": servers})})
    assert invocation.switched_off == ("MCP server old", "MCP server new")


def test_a_flag_that_is_gone_is_named():
    with pytest.raises(UsageError, match="no flag --command"):
        invoked({}, args=("--command", "review"))


@pytest.mark.parametrize("argv", [["opencode2", "run"], ["npx", "-y", "@opencode/cli@2.2.5", "run"]])
def test_wrap_knows_its_other_names(argv):
    assert harnesses.identify(argv, None) == (OPENCODE, len(argv) - 1)


def test_calls_have_their_kinds_and_exit_codes():
    entries = calls("opencode", stdout("opencode/v2-success-tools"))
    found = [(entry.call.kind, entry.call.detail, entry.outcome) for entry in entries]
    assert found == [("shell", "echo first", "ok"), ("write", "a.json", "ok"), ("read", "a.json", "ok")]
    assert len({entry.call.id for entry in entries}) == 3
    failing = stdout("opencode/v2-success-tools").replace(b'"exit":0', b'"exit":3')
    assert calls("opencode", failing)[0].outcome == "failed"


def test_an_answer_that_met_the_output_limit_is_joined_with_its_rest():
    protocol, _ = replayed("opencode/v2-continued-after-output-limit")
    assert protocol.text == "The changes are: first, the log."


def test_steps_that_are_printed_after_the_error_are_counted():
    protocol, verdict = replayed("opencode/v2-output-length-limit")
    assert (verdict.state, protocol.usage.input_tokens) == ("failed", 3 * tokens.INPUT)


def test_a_flag_that_it_does_not_know_is_a_launch_failure():
    complaint = "\nERROR\n  Unrecognized flag: --share in command opencode run\n"
    _, verdict = judge("opencode", b"DESCRIPTION\n  Run OpenCode with a message\n", complaint, exit_code=1)
    assert verdict.failure.rule_id == "opencode/stderr/help"


def test_a_reply_that_it_cannot_read_is_an_invalid_response():
    """Its last step may fail with no error event of its own."""
    recorded = stdout("opencode/v2-recovered-error-exit-1")
    _, verdict = replayed("opencode/v2-recovered-error-exit-1", recorded.replace(b'"stop"', b'"error"'))
    assert (verdict.state, verdict.failure.class_) == ("failed", "invalid_response")
