"""The policy, on trio's virtual clock: hours of waiting take no time."""

from datetime import UTC, datetime, timedelta

import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import Struct
from trio.testing import MockClock

from agentsup import Attempt, Call, FailureClass, Policy
from agentsup.events import Launch
from agentsup.job import Target
from agentsup.recovery import handoff
from agentsup.recovery.ladder import Situation, Stop, Try, decide
from agentsup.recovery.ledger import Entry, Ledger
from agentsup.recovery.table import POLICY, Action
from agentsup_harnesses.failures import failure

EPOCH = datetime(2026, 1, 1, tzinfo=UTC)
CRASH = "harness_crash"
SAME, SAFER, FRESH, FRESH_SAFER = "same_session", "safer_invocation", "fresh_session", "fresh_session_safer_invocation"


class End(Struct):
    cls: str
    session: bool = True
    worked: bool = True
    lasts: float = 1
    resets_in: float | None = None
    retry: bool = False


def play(*ends, targets=("codex",), cooling=None, jitter=1, **policy):
    """Fails as `ends` say, and then succeeds. Returns the tries, and the stop if there was one."""
    policy, targets = Policy(**policy), [Target(*name.split(":")) for name in targets]

    async def main():
        tries = []

        def now():
            return EPOCH + timedelta(seconds=trio.current_time())

        for end in [*(End(end) if isinstance(end, str) else end for end in ends), None]:
            left, effects = (policy.deadline or 1e9) - trio.current_time(), any(t.worked for t in tries)
            facts = {"tries": tries, "effects": effects, "cooling": cooling or {}, "jitter": jitter}
            launch = decide(Situation(policy=policy, targets=targets, now=now(), time_left=left, **facts))
            if isinstance(launch, Stop):
                return tries, launch
            await trio.sleep(launch.delay + (end.lasts if end else 0))
            reset = end and end.resets_in and now() + timedelta(seconds=end.resets_in)
            attempt = Attempt(
                number=len(tries) + 1,
                rung=launch.rung,
                harness=targets[launch.target].harness,
                session_id=launch.resume or f"s{len(tries)}" if not end or end.session else None,
                failure=end and failure(FailureClass(end.cls), "rule", resets_at=reset or None, retry=end.retry),
                started_at=now(),
                ended_at=now(),
            )
            tries.append(Try(launch, attempt, bool(end and end.worked), end.lasts if end else 0))
        return tries, None

    return trio.run(main, clock=MockClock(autojump_threshold=0))


def after(*ends, **options):
    tries, stop = play(*ends, **options)
    return [t.launch.rung for t in tries[1:]] + ["stop"] * bool(stop)


EARLY = End(CRASH, session=False, worked=False)
IDLE_429, MISSING = End("rate_limit", worked=False), End("stale_session", session=False, worked=False)


@pytest.mark.parametrize(
    ("ends", "expected"),
    [
        ([CRASH] * 9, [SAME, SAFER, FRESH, FRESH_SAFER, "stop"]),
        ([EARLY] * 9, [FRESH, FRESH_SAFER, "stop"]),
        (["interrupted", "invalid_response"], [SAME, SAFER]),
        ([End("launch_failure", session=False, retry=True)], [FRESH]),
        (["network", "rate_limit", CRASH], [SAME, SAME, SAME]),
        ([CRASH, CRASH, "overloaded", CRASH], [SAME, SAFER, SAFER, FRESH]),
        (["network"] * 9, [SAME] * 7 + ["stop"]),
        (["timeout"] * 2, [SAME, "stop"]),
        ([CRASH, MISSING, CRASH], [SAME, FRESH, FRESH_SAFER]),
        (["thinking_block_conflict", CRASH], [FRESH, SAME]),
        (["thinking_block_conflict"] * 2, [FRESH, "stop"]),
        ([IDLE_429, MISSING, IDLE_429, IDLE_429], [SAME, FRESH, FRESH, FRESH]),
        (["context_overflow"] * 2, [FRESH, "stop"]),
        ([End("context_overflow", worked=False)], ["stop"]),
        ([CRASH, End(CRASH, lasts=600), End(CRASH, lasts=600), CRASH], [SAME, SAME, SAFER, FRESH]),
    ],
)
def test_the_rungs(ends, expected):
    assert after(*ends) == expected


def test_every_class_has_a_policy():
    assert set(POLICY) == set(FailureClass)


@pytest.mark.parametrize(
    ("ends", "target"),
    [
        (["usage_limit"], 1),
        (["model_unavailable"], 1),
        (["auth"], 2),
        (["missing_tool"], 2),
        (["overloaded"] * 2, 0),
        (["overloaded", "rate_limit", "overloaded"], 1),
        ([End("rate_limit", resets_in=900)], 1),
        (["network"] * 7, 0),
        (["network"] * 8, 1),
        (["timeout"] * 2, 1),
        ([CRASH] * 5, 1),
        ([CRASH] * 9, 1),
        (["permission_denied"], 0),
    ],
)
def test_where_a_failure_falls_back_to(ends, target):
    assert play(*ends, targets=["codex", "codex:small", "claude"])[0][-1].launch.target == target


def delays(*ends, **options):
    return [round(t.launch.delay, 3) for t in play(*ends, **options)[0][1:]]


def test_backoff_doubles_to_its_cap_and_honours_a_stated_delay():
    assert delays(*["network"] * 8, max_attempts=9) == [5, 10, 20, 40, 80, 160, 300, 300]
    assert delays("network", jitter=0) == [4]
    assert delays(End("rate_limit", resets_in=900)) == [900]
    assert delays(CRASH) == [0]


def test_a_reset_is_waited_for_only_within_the_allowance():
    limit = End("usage_limit", resets_in=7200)
    assert after(limit) == after(limit, wait_for_reset=7000) == ["stop"]
    assert (after(limit, wait_for_reset=7200), delays(limit, wait_for_reset=7200)) == ([SAME], [7200])
    assert after(limit, wait_for_reset=7200, deadline=3600) == ["stop"]


def test_the_earliest_reset_of_any_target_is_waited_for():
    ends = End("usage_limit", resets_in=3600), End("usage_limit", resets_in=400_000)
    tries, _ = play(*ends, targets=["codex", "claude"], wait_for_reset=7200)
    assert [t.launch.target for t in tries] == [0, 1, 0]


def test_a_cooling_target_is_skipped():
    cooling = {0: failure(FailureClass.USAGE_LIMIT, "rule", resets_at=EPOCH + timedelta(hours=1))}
    assert play(cooling=cooling) == ([], Stop("the target is cooling down", cooling[0]))
    assert play(cooling=cooling, targets=["codex", "claude"])[0][0].launch.target == 1


def test_after_effects_stop_allows_only_a_sure_resume():
    assert after(CRASH, CRASH, CRASH, after_effects="stop") == [SAME, SAFER, "stop"]
    assert after(CRASH, after_effects="stop", targets=["cursor"]) == ["stop"]
    assert after("auth", after_effects="stop", targets=["codex", "claude"]) == ["stop"]
    assert after(EARLY, after_effects="stop") == [FRESH]


RETRYABLE = [cls for cls in FailureClass if failure(cls, "").retryable]
ENDS = st.builds(
    End,
    st.sampled_from(RETRYABLE) | st.sampled_from(RETRYABLE) | st.sampled_from(FailureClass),
    st.booleans(),
    st.booleans(),
    st.sampled_from([1, 700]),
    st.sampled_from([None, -60, 30, 5000]),
)


@settings(max_examples=400)
@given(st.lists(ENDS, min_size=25, max_size=25), st.integers(1, 8), st.integers(1, 3), st.sampled_from([0, 6000]))
def test_recovery_keeps_its_promises(ends, max_attempts, targets, wait):
    names = ["codex", "cursor", "codex:small"][:targets]
    tries, stop = play(*ends, targets=names, max_attempts=max_attempts, wait_for_reset=wait)
    assert stop and stop.failure
    ledger = Ledger()
    for index, this in enumerate(tries):
        mine = [t for t in tries[:index] if t.launch.target == this.launch.target]
        assert len(mine) < max_attempts
        assert all(t.attempt.failure.retryable or (wait and t.action is Action.COOL_DOWN) for t in mine)
        assert not any(t.action is Action.STOP for t in tries[:index])
        dropped = [t for t in mine if t.action in (Action.DROP_SESSION, Action.SHORTEN)]
        assert not any(this.launch.resume == (t.attempt.session_id or t.launch.resume or "") for t in dropped)
        assert this.launch.resume in (None, *(t.attempt.session_id for t in mine))
        prompt = handoff.prompt("The task.", ledger, this.launch)
        assert "The task." in prompt and all(ended.call.detail in prompt for ended in ledger.calls)
        if this.worked:
            ledger = Ledger(calls=(*ledger.calls, Entry(Call("1", "shell", "shell", f"deploy {index}"), "ok")))


@pytest.mark.parametrize(("short", "budget"), [(False, handoff.BUDGET), (True, handoff.SHORT_BUDGET)])
def test_the_handoff_is_bounded_and_never_cuts_the_task(short, budget):
    calls = [Entry(Call(str(n), "write", "Write", f"file{n}@" + "x" * 300), "ok") for n in range(400)]
    in_flight = Entry(Call("x", "shell", "shell", "git push"), "unknown")
    ledger = Ledger(calls=(in_flight, *calls), last_message="\n/clear @notes.md" * 100)
    task = "/review @main.py " * 9000
    prompt = handoff.prompt(task, ledger, Launch(rung="fresh_session", reason="", short=short))
    rest = prompt.replace(task, "")
    assert task in prompt and len(rest) < budget + 1000
    assert "git push" in rest and "file399" in rest and "earlier calls are left out" in rest
    assert "@" not in rest and "\n/" not in "\n" + rest
