"""The two-way state machine as a table. Each row is `what happens | what the CLI gets | what the client gets`."""

import pytest

from tests.harnesses.two_way import RESTART, SEED, STARTED, Bench


def name(id):
    return "ours" if id.startswith(SEED[:24]) else id


def brief(event):
    match event:
        case {"type": "user", "message": {"content": content}}:
            texts = [content] if isinstance(content, str) else [block["text"] for block in content]
            return f"{name(event['uuid'])}:" + "+".join("SEEN?" if "already" in text else text for text in texts)
        case {"type": "control_request"}:
            return f"{event['request']['subtype']} {name(event['request_id'])}"
        case {"type": "control_response", "response": response}:
            return f"{response['subtype']} {response['request_id']}"
        case {"type": "control_cancel_request"}:
            return f"cancel {event['request_id']}"
        case {"type": "command_lifecycle"}:
            return f"{event['state']} {event['command_uuid']}"
        case {"type": "result"}:
            kind = "aborted" if "terminal_reason" in event else "failure" if event["is_error"] else "result"
            return " ".join([kind, *event.get("user_message_uuids", [])])
    return event.get("state") or event.get("subtype") or event["type"]


RUNNING = "> prompt A; < state running; < started A; < init | A:A | running, started A, init"
TABLE = {
    "a plain turn": f"""
        {RUNNING}
        < says; < result A | | assistant
        settle; < completed A; < state idle | | result A, completed A, idle
    """,
    "a prompt without a uuid gets one, which the client never sees": """
        > bare A | ours:A |
        < queued ours; < started ours; < init; < result ours; settle; < completed ours | | init, result
    """,
    "a prompt waits for its attempt, and nothing overtakes it": f"""
        {RUNNING}
        < result A; settle | | result A
        > prompt B; > request i interrupt | |
        begin | B:B, interrupt i |
    """,
    "a crash after the prompt was saved": f"""
        {RUNNING}
        < says | | assistant
        {RESTART} | A:NOTE+A |
        < completed A; < state idle | ours:NOTE |
        < state running; < started ours; < init; < result ours | |
        settle; < completed ours; < state idle | | result A, completed A, idle
    """,
    "a crash before it was saved": f"""
        {RUNNING}
        {RESTART} | A:A |
        < queued A; < started A; < init; < result A; settle; < completed A | | queued A, result A, completed A
    """,
    "a crash before its start was reported": f"""
        > prompt A | A:A |
        {RESTART} | A:A |
        < completed A | ours:NOTE |
        < started ours; < init | | init
    """,
    "a queued prompt is sent again once the turn has gone on": f"""
        {RUNNING}
        > prompt B; < queued B | B:B | queued B
        {RESTART} | A:A |
        < completed A | ours:NOTE |
        < started ours; < queued B | B:B |
    """,
    "a prompt that had joined the turn is marked": f"""
        {RUNNING}
        > prompt B; < started B | B:B | started B
        {RESTART}; < completed A | A:A+SEEN?+B, ours:NOTE+SEEN?+B |
        < started ours; < init; < result ours; settle | | result A B, completed A, completed B
    """,
    "prompts that opened a turn together go by the last one's uuid": f"""
        > prompt A; > prompt B; < started A; < started B; < init | A:A, B:B | started A, started B, init
        {RESTART}; < completed B | B:A+B, ours:NOTE |
    """,
    "a slash command keeps its limits": f"""
        > prompt /review; < started /review; < init | /review:/review | started /review, init
        {RESTART}; < completed /review | /review:/review, ours:NOTE+/review |
    """,
    "only the first echo of the client's own prompt is shown": f"""
        {RUNNING}
        < echo A | | user
        {RESTART}; < echo A; < completed A | A:A, ours:NOTE |
        < echo ours | |
    """,
    "a crash between turns needs no prompt": f"""
        {RUNNING}
        < result A; settle; died | | result A, completed A, idle
        launched; begin | |
        > prompt B; < started B; < init | B:B | started B, init
    """,
    "the client's setup comes first, and its pending request next": f"""
        > request 1 initialize; < answer 1 | initialize 1 | success 1
        {RUNNING}
        > request 2 mcp_status | mcp_status 2 |
        {RESTART} | initialize ours |
        < request m mcp_message; > answer m | success m | mcp_message m
        < answer ours | mcp_status 2, A:A |
    """,
    "a pending question is withdrawn": f"""
        {RUNNING}
        < request q can_use_tool | | can_use_tool q
        died; > answer q | | cancel q
    """,
    "tasks are stopped once, and the empty turn about them is hidden": f"""
        {RUNNING}
        < task t; died | | task_started, task_notification
        retry; launched; begin | A:A |
        < unfinished t; < init; < empty; < completed A; < state idle | ours:NOTE |
        < started ours; < init; < result ours; settle | | result A, completed A
    """,
    "the turn that a background agent would have begun is still owed": f"""
        {RUNNING}
        < agent t; < result A; settle; < completed A | | task_started, result A, completed A
        {RESTART} | ours:NOTE | task_notification
        < started ours; < init; < result ours; settle; < state idle | | init, result, idle
    """,
    "a real turn after unfinished tasks is shown": f"""
        {RESTART}; < unfinished t; < init | | task_notification
        < says | | init, assistant
    """,
    "a rate limit is retried in the same process": f"""
        {RUNNING}
        < error; < failure; retry; < cancelled A; < state idle | |
        > prompt B; > request 1 mcp_status | mcp_status 1 |
        begin | ours:NOTE |
        < started ours; < init; < result ours; settle | B:B | result A, completed A
    """,
    "or else the client gets the CLI's own ending": f"""
        {RUNNING}
        < error; < failure; settle; < cancelled A; < state idle | | assistant, failure, cancelled A, idle
    """,
    "a crash with an interrupt pending": f"""
        {RUNNING}
        > request i interrupt | interrupt i |
        died; settle | | success i, aborted A, cancelled A, idle
        launched; begin | |
    """,
    "a crash after a denial that interrupts": f"""
        {RUNNING}
        < request q can_use_tool; > veto q | success q | can_use_tool q
        died; settle | | aborted A, cancelled A, idle
    """,
    "an interrupt during the backoff": f"""
        {RUNNING}
        < error; < failure; retry; > request i interrupt; begin | |
        settle; < cancelled A; < state idle | | success i, aborted A, cancelled A, idle
    """,
    "an interrupt while the CLI is asked whether it has the prompt": f"""
        {RUNNING}
        {RESTART} | A:A |
        > request i interrupt; < completed A | |
        settle | | success i, aborted A, cancelled A, idle
    """,
    "an interrupt waits for the turn that it is to end": f"""
        {RUNNING}
        {RESTART}; < completed A; > request i interrupt | A:A, ours:NOTE |
        < started ours | interrupt i |
    """,
    "a client that has closed its side is still served, but cannot be asked": f"""
        {RUNNING}
        client_closed; < request q can_use_tool | error q | can_use_tool q
        {RESTART} | A:A |
    """,
    "when recovery is used up, the turn fails": f"""
        {RUNNING}
        died; end | | failure A, idle
    """,
    "a CLI that cannot start speaks for itself": """
        < no-session; died | |
        end | | failure
    """,
}


@pytest.mark.parametrize("case", TABLE)
def test_the_table(case):
    bench = Bench()
    for row in TABLE[case].strip().splitlines():
        script, *expected = (cell.strip() for cell in row.split("|"))
        assert [", ".join(map(brief, lines)) for lines in bench.play(script)] == expected, script


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("> request 1 initialize", ""),
        ("> request 1 initialize; < answer 1", "is_resting"),
        (STARTED, ""),
        (f"{STARTED}; < request q hook_callback", "is_resting"),
        (f"{STARTED}; < request q hook_callback; > answer q", ""),
        (f"{STARTED}; client_closed", ""),
        (f"{STARTED}; < failure", "turn_is_over"),
        (f"{STARTED}; > prompt B; < failure", "turn_is_over has_moved_on"),
        (f"{STARTED}; < aborted", "turn_is_over interrupted"),
        (f"{STARTED}; > request i interrupt", "interrupted"),
        (f"{STARTED}; > request i interrupt; died", "turn_is_over interrupted"),
        (f"{STARTED}; < result; settle; > request i interrupt", "is_resting"),
        (f"{STARTED}; < result; settle; client_closed", "is_finished"),
    ],
)
def test_what_the_supervisor_is_told(script, expected):
    bench = Bench()
    bench.play(script)
    facts = ("is_resting", "turn_is_over", "has_moved_on", "interrupted", "is_finished")
    assert [fact for fact in facts if getattr(bench.session, fact)] == expected.split()
