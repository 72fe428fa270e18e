"""Which limit comes first, with no process and no clock."""

import math

import pytest

import agentsup_harnesses as harnesses
from agentsup import Policy
from agentsup.recovery.limits import Alarm, Limits
from agentsup_harnesses.protocol import Protocol

POLICY = Policy(startup_timeout=30, idle_timeout=20, tool_timeout=50, linger=10, max_output=1000)
BEGIN = b'{"type":"turn.started"}\n'
TOOL = b'{"type":"item.started","item":{"id":"1","type":"command_execution","command":"make"}}\n'
TOOL_DONE = TOOL.replace(b"started", b"completed")
END = b'{"type":"turn.completed"}\n'


@pytest.mark.parametrize(
    ("output", "time_left", "size", "alarm"),
    [
        (b"", math.inf, 0, Alarm("startup", 22)),
        (b"chatter\n", math.inf, 0, Alarm("startup", 22)),
        (BEGIN, math.inf, 0, Alarm("idle", 17)),
        (BEGIN + TOOL, math.inf, 0, Alarm("tool", 47)),
        (BEGIN + TOOL + TOOL_DONE, math.inf, 0, Alarm("idle", 17)),
        (BEGIN + END, math.inf, 0, Alarm("linger", 7)),
        (BEGIN + TOOL, 4, 0, Alarm("deadline", 4)),
        (BEGIN, 4, 1001, Alarm("output_cap", 0)),
    ],
)
def test_the_alarm_three_seconds_after_this_output(output, time_left, size, alarm):
    protocol = Protocol(harnesses.get("codex"))
    limits = Limits(POLICY, protocol, now=100)
    protocol.feed(output)
    limits.next_alarm(105, math.inf, 0)
    assert limits.next_alarm(108, time_left, size) == alarm
