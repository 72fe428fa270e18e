"""`next_step`, as tables: endings go in, steps come out. There is no process and no clock."""

import re
from datetime import timedelta
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentsup import FailureClass, prompts
from agentsup.decide.situation import action_after
from agentsup.decide.table import CLASSES, Action, failure_from
from agentsup.events import Launch
from agentsup.history.records import Finish, Listen
from agentsup.job import Target
from agentsup.prompts.handoff import Quoter
from agentsup_harnesses.harness import Invocation
from agentsup_harnesses.verdict.failures import Finding
from tests.supervisor.paper import EPOCH, End, PaperRun

CRASH = "harness_crash"
SAME, SAFER, FRESH, FRESH_SAFER = "same_session", "safer_invocation", "fresh_session", "fresh_session_safer_invocation"


def play(*ends, **options):
    """The attempts, and the finish unless it is a success."""
    run = PaperRun(**options)
    last = run.play(*ends)[-1]
    return run.history.attempts, last if last.reason else None


def kinds(steps):
    return [getattr(step, "rung", type(step).__name__) for step in steps]


def after(*ends, **options):
    attempts, stop = play(*ends, **options)
    return [t.launch.rung for t in attempts[1:]] + ["stop"] * bool(stop)


EARLY = End(CRASH, session=False, worked=False)
RESET = End("network", worked=False)
IDLE_429, MISSING = End("rate_limit", worked=False), End("stale_session", session=False, worked=False)


@pytest.mark.parametrize(
    ("ends", "expected"),
    [
        ([CRASH] * 9, [SAME, SAFER, FRESH, FRESH_SAFER, "stop"]),
        ([EARLY] * 9, [FRESH, FRESH_SAFER, "stop"]),
        (["interrupted", "invalid_response"], [SAME, SAFER]),
        ([End("launch_failure", session=False, remedy="climb")], [FRESH]),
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
        (["looping"] * 2, [SAME, "stop"]),
        (["looping", "timeout"], [SAME, SAME]),
        (["unknown"], [SAME]),
        (["unknown", "unknown"], [SAME, "stop"]),
        (["network", *[RESET] * 3], [SAME, SAME, SAME, FRESH]),
        (["network", *[RESET] * 6], [SAME, SAME, SAME, FRESH, SAME, SAME, SAME]),
        ([CRASH, End(CRASH, lasts=600), End(CRASH, lasts=600), CRASH], [SAME, SAME, SAFER, FRESH]),
    ],
)
def test_the_rungs(ends, expected):
    assert after(*ends) == expected


def test_every_class_has_a_policy():
    assert set(CLASSES) == set(FailureClass)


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
    names = ["codex", "codex:small", "claude"]
    assert str(play(*ends, targets=names)[0][-1].launch.target) == names[target]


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
    attempts, _ = play(*ends, targets=["codex", "claude"], wait_for_reset=7200)
    assert [str(t.launch.target) for t in attempts] == ["codex", "claude", "codex"]


def test_a_cooling_target_is_skipped():
    limit = failure_from(Finding(FailureClass.USAGE_LIMIT, "rule", resets_at=EPOCH + timedelta(hours=1)))
    cooling = ((Target("codex"), limit),)
    assert play(cooling=cooling) == ([], Finish("an earlier run met a limit that still holds", limit))
    assert play(cooling=cooling, targets=["codex", "claude"])[0][0].launch.target == Target("claude")


def test_after_effects_stop_allows_only_a_sure_resume():
    assert after(CRASH, CRASH, CRASH, after_effects="stop") == [SAME, SAFER, "stop"]
    assert after(CRASH, after_effects="stop", targets=["cursor"]) == ["stop"]
    assert after("auth", after_effects="stop", targets=["codex", "claude"]) == ["stop"]
    assert after(EARLY, after_effects="stop") == [FRESH]


RETRYABLE = [cls for cls in FailureClass if failure_from(Finding(cls, "")).retryable]
OF_ATTEMPTS = [cls for cls in FailureClass if cls != "verify_failed"]
ENDS = st.builds(
    End,
    st.sampled_from(RETRYABLE) | st.sampled_from(RETRYABLE) | st.sampled_from(OF_ATTEMPTS),
    st.booleans(),
    st.booleans(),
    st.sampled_from([1, 700]),
    st.sampled_from([None, -60, 30, 5000]),
)


@settings(max_examples=200)
@given(st.lists(ENDS, min_size=25, max_size=25), st.integers(1, 8), st.integers(1, 3), st.sampled_from([0, 6000]))
def test_recovery_keeps_its_promises(ends, max_attempts, targets, wait):
    names = ["codex", "cursor", "codex:small"][:targets]
    run = PaperRun(targets=names, max_attempts=max_attempts, wait_for_reset=wait)
    stop = run.play(*ends)[-1]
    attempts = run.history.attempts
    assert stop and stop.failure
    for index, this in enumerate(attempts):
        mine = [t for t in attempts[:index] if t.launch.target == this.launch.target]
        assert len(mine) < max_attempts
        assert all(t.attempt.failure.retryable or (wait and action_after(t) is Action.COOL_DOWN) for t in mine)
        assert not any(action_after(t) is Action.STOP and not t.is_trial for t in attempts[:index])
        dropped = [t for t in mine if action_after(t) in (Action.DROP_SESSION, Action.SHORTEN)]
        assert not any(this.launch.resume == (t.attempt.session_id or t.launch.resume or "") for t in dropped)
        assert this.launch.resume in (None, *(t.attempt.session_id for t in mine))


@settings(max_examples=20)
@given(st.lists(ENDS, min_size=8, max_size=8))
def test_every_prompt_has_the_task_and_all_that_was_done(ends):
    def check(launch):
        prompt = prompts.prompt(run.history, launch, Invocation(()), Quoter(str))
        done = [f'"deploy {each.attempt.number}"' for each in run.history.attempts if each.worked]
        assert prompt == prompts.TRIAL or all(part in prompt for part in ("The task.", *done))

    run = PaperRun(targets=["codex", "cursor"])
    run.on_launch = check
    run.play(*ends)


LIMITED_BY = {
    ("codex", "read"): "read-only",
    ("codex", "edit"): "workspace-write",
    ("claude", "read"): "dontAsk",
    ("claude", "edit"): "acceptEdits",
    ("gemini", "read"): "read.toml",
    ("gemini", "edit"): "edit.toml",
}


@pytest.mark.parametrize(
    ("ends", "options", "expected"),
    [
        ([], {}, ["initial", "Finish"]),
        (["network"], {}, ["initial", "Wait", SAME, "Finish"]),
        ([CRASH], {"rollback": "undo"}, ["initial", SAME, "Finish"]),
        ([EARLY], {"rollback": "undo"}, ["initial", "RollBack", FRESH, "Finish"]),
        ([End("network", session=False)], {"rollback": "undo"}, ["initial", "Wait", "RollBack", FRESH, "Finish"]),
        ([EARLY], {"rollback": "false"}, ["initial", "RollBack", "Finish"]),
        ([EARLY], {"rollback": "undo", "missing": (Target("codex"),)}, ["initial", FRESH, "Finish"]),
        (["network"], {"deadline": 5}, ["initial", "Finish"]),
        ([End("timeout", stopped_by="deadline")], {"deadline": 60}, ["initial", "Finish"]),
        # The wait takes longer than it should, as on a machine that is suspended.
        ([End("network", session=False)], {"deadline": 9, "rollback": "undo", "lag": 9}, ["initial", "Wait", "Finish"]),
    ],
)
def test_the_steps(ends, options, expected):
    assert kinds(PaperRun(**options).play(*ends)) == expected


def test_an_ending_that_passes_for_a_cancel_counts_too():
    run = PaperRun(max_attempts=2)
    assert kinds(run.play(*[End(None)] * 9)) == ["initial", SAME, "Finish"]


def test_a_user_who_resumes_gets_a_launch_and_after_a_failure_a_new_allowance():
    run = PaperRun(max_attempts=1)
    run.play(End(None), until_cancel=True)
    run.resume()
    assert kinds(run.play(CRASH)) == [SAME, "Finish"]
    run.resume()
    assert kinds(run.play()) == [SAME, "Finish"] and run.history.succeeded


@settings(max_examples=100)
@given(
    st.lists(ENDS | st.builds(End, st.none(), st.booleans(), st.booleans()), min_size=30, max_size=30),
    st.integers(1, 8),
    st.integers(1, 3),
    st.sampled_from(["read", "edit"]),
    st.sampled_from([None, "undo"]),
)
def test_launches_never_exceed_the_bound_and_access_never_widens(ends, max_attempts, targets, access, rollback):
    names = ["codex", "claude", "gemini"][:targets]
    run = PaperRun(targets=names, max_attempts=max_attempts, access=access, rollback=rollback, wait_for_reset=6000)
    assert run.play(*ends)[-1].reason
    launches = [each.launch for each in run.history.attempts]
    for name in names:
        target = Target(name)
        assert sum(launch.target == target for launch in launches) <= max_attempts
        for launch in launches:
            if launch.target == target:
                args = " ".join(run.invocation(launch).args)
                assert LIMITED_BY[name, "read" if launch.rung == "trial" else access] in args and not re.search(
                    "(?i)danger|bypass|yolo", args
                )


FINISHED = st.builds(End, st.just("ok"), check_exits=st.sampled_from([1, 2, 1, 0, 127]), lives=st.booleans())


def test_only_work_that_passed_its_check_succeeds_and_repairs_are_bounded():
    reached = set()

    @settings(max_examples=200)
    @given(st.lists(FINISHED | ENDS, min_size=20, max_size=20), st.integers(1, 6), st.integers(0, 3), st.booleans())
    def holds(ends, max_attempts, rounds, has_fallback):
        def tells_of_the_failing_check(launch):
            checked = [each for each in run.history.attempts if each.verification]
            prompt = prompts.prompt(run.history, launch, Invocation(()), Quoter(str))
            assert ("This command must exit with 0" in prompt) == bool(checked)

        names = ["codex", "claude"] if has_fallback else ["codex"]
        run = PaperRun(targets=names, verify=["check"], max_attempts=max_attempts, verify_rounds=rounds)
        run.on_launch = tells_of_the_failing_check
        steps = kinds(run.play(*ends))
        result = run.history.result
        attempts = run.history.attempts
        assert steps.count("Check") == sum(each.attempt.succeeded for each in attempts)
        has_passed = any(check.passed for check in result.checks if check.attempt == len(attempts))
        assert result.verified == (result.status == "succeeded") == has_passed
        for before, after in pairwise(attempts):
            if after.launch.rung == "repair" and not before.is_being_updated:
                assert before.failed_checks and after.launch.resume == before.attempt.session_id
        for name in names:
            launches = [each.launch for each in attempts if each.launch.target == Target(name)]
            assert len(launches) <= max_attempts and sum(launch.rung == "repair" for launch in launches) <= rounds
        reached.update(steps, [result.status, result.failure and result.failure.class_])

    holds()
    assert reached >= {"Check", "repair", "failover", "succeeded", "verify_failed"}


def test_a_two_way_session_stays_in_its_conversation_and_each_turn_has_its_own_bound():
    reached = set()
    failures = st.builds(End, st.sampled_from([*RETRYABLE, "auth"]), worked=st.booleans(), lives=st.booleans())

    @settings(max_examples=400)
    @given(st.lists(FINISHED | failures, min_size=20, max_size=20), st.integers(1, 4), st.integers(1, 4))
    def holds(ends, max_attempts, turns):
        run = PaperRun(turns=turns, max_attempts=max_attempts)
        steps = run.play(*ends)
        launches_of_turn = 0
        for step in steps:
            launches_of_turn = 0 if isinstance(step, Listen) else launches_of_turn + isinstance(step, Launch)
            assert launches_of_turn <= max_attempts
        attempts = run.history.attempts
        for place, each in enumerate(attempts):
            begun = [earlier for earlier in attempts[:place] if earlier.worked]
            assert not begun or each.launch.resume == begun[0].attempt.session_id
        if run.history.result.status == "succeeded":
            assert len(run.history.turns) == turns
        reached.update(kinds(steps), [run.history.result.status, len(run.history.turns)])

    holds()
    assert reached >= {"Listen", "Wait", SAME, SAFER, "succeeded", "failed", 4}


def test_a_session_that_was_not_to_blame_is_taken_up_again():
    attempts, _ = play("network", *[RESET] * 4)
    assert [each.launch.resume for each in attempts] == [None, "s1", "s1", "s1", None, "s1"]


def test_an_unknown_failure_is_resumed_once_on_request_and_then_falls_back():
    steps = PaperRun(targets=["codex", "claude"], retry_unknown=True).play("unknown", "unknown")
    assert kinds(steps) == ["initial", "Wait", SAME, "failover", "Finish"]


def test_only_a_program_that_has_run_is_waited_for_and_not_for_ever():
    gone = End("missing_tool", session=False, worked=False, exit_code=127)
    assert after(gone) == ["stop"]
    assert delays(CRASH, *[gone] * 9) == [0, 1, 2, 4, 8, 16]
    assert after(CRASH, gone) == [SAME, SAME]
