"""The real CLIs' tools end with their attempt, on the path of the systems that have no subreaper too."""

import pytest

from tests.helpers import HANG, agentsup, finish, keeper_of, start, until_busy, wait_for, with_faults


@pytest.mark.parametrize("keeper_too", [False, True], ids=["supervisor", "supervisor and keeper"])
def test_without_a_subreaper_no_tool_outlives_a_killed_supervisor(stage, steps, harness, keeper_too):
    stage.env["AGENTSUP_NO_SUBREAPER"] = "1"
    stage.model = with_faults(steps, step_3=[HANG])
    process = start(stage, "run", harness, steps.task, "--access=full", "--trust")
    until_busy(stage)
    keeper = keeper_of(process)
    if keeper_too:
        keeper.suspend()
        process.kill()
        keeper.kill()
    else:
        process.kill()
        wait_for(lambda: not stage.processes())
    finish(process)
    assert agentsup(stage, "resume", "last").stdout == steps.answer + "\n"
    assert not stage.processes()
