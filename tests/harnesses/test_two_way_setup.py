"""What a new process of a two-way session is given, and when it cannot be."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentsup_harnesses.claude.two_way.session import Session
from agentsup_harnesses.conversation import CannotRestore
from tests.harnesses.two_way import RESTART, RESULT, SEED, STARTED, Bench, answer, refusal, request, rules, system


@pytest.fixture
def bench():
    bench = Bench()
    bench.play(f"{STARTED}; < result; settle; begin")
    return bench


def test_a_new_process_gets_the_latest_of_each_setting(bench):
    bench.grant("initialize", hooks={"Stop": []})
    bench.grant("mcp_toggle", serverName="a", enabled=True)
    bench.grant("mcp_toggle", serverName="b", enabled=False)
    bench.grant("mcp_toggle", serverName="a", enabled=False)
    bench.grant("set_permission_mode", mode="acceptEdits")
    bench.grant("rewind_files")
    bench.cli(system("status", permissionMode="plan"))
    assert bench.restart() == [
        {"subtype": "initialize", "hooks": {"Stop": []}},
        {"subtype": "mcp_toggle", "serverName": "b", "enabled": False},
        {"subtype": "mcp_toggle", "serverName": "a", "enabled": False},
        {"subtype": "set_permission_mode", "mode": "plan"},
    ]
    bench.cli(system("status", permissionMode="plan"))
    assert bench.take() == ([], [])


def test_the_model_and_what_is_left_of_the_budget_go_on_the_command_line(bench):
    bench.grant("set_model", model="haiku")
    bench.client(request("r", "set_model", model="refused"))
    bench.cli(refusal("r"))
    args = bench.session.arguments(["--model", "opus", "--max-budget-usd", "2", "--verbose"], 0.5)
    assert args == ("--verbose", "--model=haiku", "--max-budget-usd=1.500000")


def test_rules_are_restored_and_stay_under_the_clients_control(bench):
    deny = rules("addRules", "deny", "Read", "/secret (1)/**")
    bench.permit(deny, rules("addRules", "allow", "Bash", "ls"), rules("addRules", "ask", "Bash", "x", "userSettings"))
    spelt = r"Read(//project/secret \(1\)/**)"
    applied, _ = bench.restart(listed=[{"behavior": "deny", "rule": spelt}])
    assert applied["settings"] == {"permissions": {"deny": [spelt], "allow": ["Bash(ls)"]}}
    ours, _ = bench.permit(rules("removeRules", "allow", "Bash", "ls"))
    assert ours["request"]["settings"] == {"permissions": {"deny": [spelt], "allow": []}}
    (theirs,) = bench.grant("apply_flag_settings", settings={"permissions": {"deny": ["Write"]}})
    assert theirs["request"]["settings"]["permissions"]["deny"] == ["Write", spelt]


def test_an_answer_that_comes_too_late_can_restrict_but_not_widen(bench):
    bench.cli(request("q", "can_use_tool"))
    bench.restart()
    changes = [rules("addRules", behavior, "Bash", behavior) for behavior in ("allow", "deny")]
    bench.client(answer("q", behavior="allow", updatedPermissions=changes))
    assert bench.take()[0][0]["request"]["settings"] == {"permissions": {"deny": ["Bash(deny)"]}}


@pytest.mark.parametrize(
    ("change", "restart"),
    [
        (rules("addRules", "deny", "Bash", "x"), {}),
        (rules("addRules", "ask", "Bash", "x"), {"listed": [{"behavior": "ask", "rule": "Bash(x)", "notInEffect": 1}]}),
        (rules("addRules", "deny", "Bash", "x"), {"refuses": "list_permission_rules"}),
        (rules("removeRules", "allow", "Bash", "x", "cliArg"), {}),
        ({"type": "removeDirectories", "directories": ["/given"], "destination": "session"}, {}),
        ({"type": "setMode", "mode": "plan", "destination": "session"}, {"refuses": "set_permission_mode"}),
    ],
)
def test_a_restriction_that_cannot_be_restored_is_an_error(bench, change, restart):
    bench.permit(change)
    with pytest.raises(CannotRestore):
        bench.restart(**restart)


@pytest.mark.parametrize("subtype", ["initialize", "mcp_toggle", "set_something_new"])
def test_so_is_a_request_that_is_refused_or_unknown(bench, subtype):
    bench.grant(subtype)
    with pytest.raises(CannotRestore, match=subtype):
        bench.restart(refuses=subtype)


def test_so_is_a_cli_that_works_before_it_is_set_up(bench):
    bench.grant("initialize")
    with pytest.raises(CannotRestore):
        bench.play(f"{RESTART}; < init")


def test_so_is_the_loss_of_a_conversation_that_was_continued():
    session = Session(SEED)
    session.arguments(["--continue"], 0)
    with pytest.raises(CannotRestore, match="conversation"):
        session.arguments([], 0)


def test_a_call_to_an_in_process_server_is_cancelled_and_its_id_is_not_used_again(bench):
    call = request("q", "mcp_message", server_name="s", message={"id": 2, "method": "tools/call"})
    bench.cli(call)
    _, (_, _, notice, *_) = bench.play(RESTART)
    assert notice["request"]["message"]["params"]["requestId"] == 2
    bench.cli(call)
    id = bench.take()[1][0]["request"]["message"]["id"]
    bench.client(answer("q", mcp_response={"id": id}))
    assert id != 2 and bench.take()[0] == [answer("q", mcp_response={"id": 2})]


def test_the_counters_run_on_after_a_kill():
    bench = Bench()
    spent = {"result_index": 0, "total_cost_usd": 2, "model_usage_since_last_result": {"m": {"costUSD": 2}}}
    for _ in range(2):
        bench.play("< init")
        bench.cli(RESULT | spent)
        _, (result,) = bench.play(f"settle; {RESTART}")
    assert (result["result_index"], result["total_cost_usd"]) == (1, 4)


@pytest.mark.parametrize("line", [b"plain text", b'{ "type":"novel", "x":"\\ud800" }', b"\xff{", b"[1]"])
def test_a_line_that_is_not_understood_passes_unchanged(bench, line):
    bench.session.from_client(line)
    bench.session.from_cli(line)
    assert bench.session.to_cli == bench.session.to_client == [line]


KEYS = "request response request_id uuid command_uuid message subtype state task_id user_message_uuids content"
VALUES = st.recursive(
    st.sampled_from([None, 1, "", "A", "success", "started", "mcp_message", "interrupt", "init", "task_started"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=4),
)
TYPES = st.sampled_from(["user", "control_request", "control_response", "command_lifecycle", "system", "result"])


@given(st.lists(st.tuples(TYPES, st.dictionaries(st.sampled_from(KEYS.split()), VALUES, max_size=4)), max_size=6))
def test_fields_of_the_wrong_type_raise_nothing(lines):
    bench = Bench()
    for type, fields in lines:
        bench.client({"type": type, **fields})
        bench.cli({"type": type, **fields})
        if bench.session.turn_is_over:
            bench.session.settle()
        bench.session.begin("NOTE")
    bench.session.died()
    bench.session.end("Used up.")
    assert all(json.loads(line) for line in bench.session.to_client)
