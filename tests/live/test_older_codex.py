"""Codex 0.151.0, which logs only a running count of its tokens."""

import pytest

from agentsup import Policy, run_sync
from agentsup.testing import Crash, Say, Shell
from tests.helpers import in_turn, rungs, with_faults
from tests.live.conftest import OTHER_BIN
from tests.live.test_doctor import doctor

OLDER = OTHER_BIN / "codex"


@pytest.fixture
def real():
    return {"codex": OLDER}


def test_every_promise_holds_on_the_older_codex(stage):
    assert doctor(stage, "codex", OLDER) == (0, {})


def test_each_of_its_requests_is_counted_once_through_a_crash(stage, steps):
    stage.model = with_faults(steps, step_3=[Crash()])
    result = run_sync(stage.job("codex", steps.task), policy=Policy(max_cost=9, backoff=0))
    assert rungs(result) == ["initial", "same_session"] and result.usage.estimated_cost_usd > 0
    assert result.usage.output_tokens == stage.api.served.output_tokens


def test_its_follow_up_is_charged_for_itself_alone(stage):
    stage.model = in_turn(Shell("true"), Say("One."), Say("Two."))
    first = run_sync(stage.job("codex", "Go."))
    second = run_sync(stage.job("codex", "More.", resume=first.session_id))
    assert (second.usage.input_tokens * 2, second.usage.complete) == (first.usage.input_tokens, True)
