"""Whole runs, on the simulated CLI."""

import json
import re
import sys
import types
from datetime import UTC, datetime, timedelta

import msgspec
import pytest
import trio

import agentsup
import agentsup_harnesses
from agentsup import Policy, run_sync
from agentsup.store import cooldowns
from agentsup.testing import Crash, Drop, HttpError, Poisoned, Say, Stall, UsageLimit
from agentsup_harnesses.harness import Harness, Invocation
from agentsup_harnesses.reader import Reader
from tests.helpers import FIXTURES, HANG, HARNESSES, classes, in_turn, rungs, script, task, with_faults

QUICK = Policy(backoff=0)
each_harness = pytest.mark.parametrize("harness", HARNESSES)


@each_harness
def test_the_whole_ladder_repeats_nothing(stage, steps, harness):
    stage.model = with_faults(steps, step_2=[Crash(), Crash()], step_3=[Crash(), Drop(), Crash()])
    result = run_sync(stage.job(harness, steps.task), policy=QUICK)
    assert classes(result) == ["harness_crash"] * 3 + ["network", "harness_crash", None]
    assert rungs(result)[1:4] == ["same_session", "safer_invocation", "fresh_session"]
    assert (result.text, steps.counts(stage.project)) == (steps.answer, [1, 1, 1])
    assert task(stage.api.requests[0]) == steps.task


@each_harness
def test_usage_is_summed_with_cumulative_reports_counted_once(stage, steps, harness):
    stage.model = with_faults(steps, step_3=[HttpError(429)])
    usage = run_sync(stage.job(harness, steps.task), policy=QUICK).usage
    # Codex and Cursor report nothing for a failed turn, but Codex's next report covers it.
    assert (usage.output_tokens, usage.complete) == (20 if harness == "cursor" else 40, harness != "cursor")
    assert usage.cost_usd == (0.004 if harness in ("claude", "opencode") else None)


def shape(value, path=""):
    if path.endswith(("model_usage_since_last_result", "stats.models")):  # The keys are the names of models.
        return shape(list(value.values()), f"{path}.*")
    if isinstance(value, dict):
        return {found for key, part in value.items() for found in shape(part, f"{path}.{key}")}
    if isinstance(value, list):
        return {found for part in value for found in shape(part, f"{path}[]")}
    return set() if value is None else {(path, "number" if type(value) in (int, float) else type(value))}


def shapes(paths):
    lines = (line for path in paths for line in path.read_text().split("\n") if re.fullmatch("{.*}", line))
    return {found for event in map(json.loads, lines) for found in shape(event, event["type"])}


@each_harness
def test_the_simulation_has_the_shapes_of_the_recordings(stage, steps, harness):
    stage.model = with_faults(steps, step_2=[Drop(), HttpError(503), Poisoned()], step_3=[UsageLimit()])
    run_sync(stage.job(harness, steps.task, resume="gone"), policy=QUICK)
    run_sync(stage.job(harness, steps.task), policy=Policy(backoff=0, ignore_cooldown=True))
    run_sync(stage.job(harness, steps.task), policy=Policy(backoff=0, ignore_cooldown=True))
    simulated = shapes(stage.state.glob("runs/*/*/stdout.jsonl"))
    assert len(simulated) > 15 and simulated - shapes(FIXTURES.glob(f"{harness}/*/stdout.jsonl")) == set()


def test_a_failover_hands_over_the_ledger_but_not_the_native_arguments(stage, steps):
    stage.model = lambda r: UsageLimit() if r.harness == "codex" and len(r.calls) == 2 else steps(r)
    result = run_sync(stage.job("codex", steps.task, args=["--novel"], fallback=["gemini:flash"]))
    assert [(a.harness, a.model, a.rung) for a in result.attempts][1] == ("gemini", "flash", "failover")
    assert steps.counts(stage.project) == [1, 1, 1]
    assert ["--novel" in path.read_text() for path in sorted(stage.state.glob("runs/*/*/case.json"))] == [True, False]


def test_a_cooldown_admits_one_probe_and_a_success_clears_it(stage, steps):
    stage.model, job = in_turn(UsageLimit()), stage.job("claude", steps.task)
    first, second = run_sync(job), run_sync(job)
    assert (second.attempts, second.failure.resets_at) == ((), first.failure.resets_at)

    def age():
        with cooldowns.edit(stage.state, datetime.now(UTC)) as table:
            for key, cooldown in table.items():
                table[key] = msgspec.structs.replace(cooldown, tried_at=cooldown.tried_at - timedelta(minutes=6))
        return table

    age()
    stage.model = in_turn(HttpError(401))
    assert [len(run_sync(job).attempts) for _ in range(2)] == [1, 0]
    age()
    stage.model = steps
    assert run_sync(job).status == "succeeded" and not age()


def test_a_reset_is_waited_for(stage, steps):
    stage.model, events = with_faults(steps, step_2=[UsageLimit(resets_in=2)]), []
    result = run_sync(
        stage.job("claude", steps.task), policy=Policy(backoff=0, wait_for_reset=60), on_event=events.append
    )
    assert rungs(result) == ["initial", "same_session"]
    assert result.attempts[1].started_at >= result.attempts[0].failure.resets_at - timedelta(seconds=0.1)


def test_a_rollback_runs_before_a_fresh_session_only(stage, steps):
    stage.model = with_faults(steps, step_3=[Crash(), Poisoned()])
    result = run_sync(stage.job("codex", steps.task), policy=Policy(rollback="cat steps.log >> undone; rm steps.log"))
    assert rungs(result) == ["initial", "same_session", "fresh_session"]
    assert (stage.project / "undone").read_text() == "step-1\nstep-2\n" and steps.counts(stage.project) == [1, 1, 1]
    assert "rolled back" in stage.api.requests[-1].messages[-1]


def test_a_failed_rollback_stops_the_run_and_hides_nothing(stage, steps):
    stage.model = with_faults(steps, step_3=[Poisoned()])
    result = run_sync(stage.job("codex", steps.task), policy=Policy(rollback="exit 3"))
    assert (result.failure.class_, len(result.attempts)) == ("thinking_block_conflict", 1)
    assert "exited with 3" in result.warnings[0]


def test_nothing_is_rolled_back_for_a_fallback_that_is_not_installed(stage, steps):
    (stage.root / "bin/claude").unlink()
    stage.model = with_faults(steps, step_3=[UsageLimit()])
    job = stage.job("codex", steps.task, fallback=["claude"], env=stage.env | {"PATH": str(stage.root / "bin")})
    result = run_sync(job, policy=Policy(rollback=": > steps.log"))
    assert (classes(result), steps.counts(stage.project)) == (["usage_limit", "missing_tool"], [1, 1, 0])


def test_a_target_is_not_its_own_fallback(stage):
    stage.model = in_turn(UsageLimit())
    assert classes(run_sync(stage.job("claude", "Go.", fallback=["claude"]))) == ["usage_limit"]


def test_a_fallback_that_side_effects_rule_out_does_not_end_the_backing_off(stage, steps):
    stage.model = with_faults(steps, step_3=[HttpError(503)] * 3)
    job = stage.job("codex", steps.task, fallback=["claude"])
    result = run_sync(job, policy=Policy(backoff=0, after_effects="stop"))
    assert (result.status, rungs(result)) == ("succeeded", ["initial", *["same_session"] * 3])


@pytest.mark.parametrize(
    ("job", "policy", "word"),
    [
        ({"env": {"N": 1}}, {}, "env"),
        ({"env": {"A=B": ""}}, {}, "env"),
        ({"model": 5}, {}, "model"),
        ({}, {"deadline": "1h"}, "deadline"),
    ],
)
def test_a_field_of_the_wrong_type_is_named(stage, job, policy, word):
    with pytest.raises(agentsup.UsageError, match=word):
        run_sync(stage.job("codex", "Go.", **job), policy=Policy(**policy))


def test_a_resume_under_another_id_counts_as_fresh(stage):
    cli = script(stage, 'begin; case "$*" in *resume*) end;; *) exit 1;; esac')
    result = run_sync(stage.job("codex", "Go.", executable=cli))
    assert rungs(result) == ["initial", "fresh_session"] and "was asked for" in result.warnings[0]


async def test_a_session_has_one_run_at_a_time(stage):
    stage.model, (send, receive) = in_turn(Stall()), trio.open_memory_channel(100)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(lambda: agentsup.run(stage.job("claude", "Go."), on_event=send.send))
        opened = await anext(event async for event in receive if isinstance(event, agentsup.SessionOpened))
        job = stage.job("claude", "Me too.", resume=opened.session_id)
        result = await agentsup.run(job, policy=Policy(backoff=0, max_attempts=2))
        nursery.cancel_scope.cancel()
    assert classes(result) == ["session_busy"] * 2 and len(stage.launches()) == 1


@pytest.mark.parametrize(
    ("body", "policy", "stopped_by", "expected"),
    [
        ("sleep 300", {"startup_timeout": 0.2}, "startup", "timeout"),
        ("begin; while :; do echo chatter; sleep 0.05; done", {"idle_timeout": 0.3}, "idle", "timeout"),
        ("""begin; while :; do echo '{"type":"error"}'; sleep 0.05; done""", {"idle_timeout": 0.5}, "idle", "network"),
        ("begin; trap '' TERM; sleep 300", {"deadline": 1, "grace": 0.1}, "deadline", "timeout"),
        ("begin; yes >&2", {"max_output": 10**6}, "output_cap", "agent_failed"),
        ("begin; end; sleep 300", {"linger": 0.1}, "linger", None),
    ],
)
def test_each_watchdog(stage, body, policy, stopped_by, expected):
    result = run_sync(
        stage.job("codex", "Go.", executable=script(stage, body)), policy=Policy(max_attempts=1, **policy)
    )
    assert (result.attempts[0].stopped_by, classes(result)) == (stopped_by, [expected])


def test_a_flood_that_has_been_stopped_is_not_read_to_its_end(stage):
    cli = script(stage, "trap '' TERM; begin; yes | head -c 200000000; sleep 300")
    policy = Policy(max_output=10**6, grace=3)
    result = run_sync(stage.job("codex", "Go.", executable=cli), policy=policy)
    assert classes(result) == ["agent_failed"] and "truncated" in result.warnings[0]
    assert next(stage.state.glob("runs/*/*/stdout.jsonl")).stat().st_size < 200_000_000


def test_a_tool_that_hangs_is_ended_by_its_own_timeout(stage):
    stage.model = in_turn(HANG, Say("Done."))
    result = run_sync(stage.job("claude", "Go."), policy=Policy(tool_timeout=0.2))
    assert [attempt.stopped_by for attempt in result.attempts] == ["tool", None]


class Toy(msgspec.Struct, tag="toy"):
    hello: str = ""
    bye: str = ""


class ToyReader(Reader):
    wire = Toy

    def read(self, line):
        if line.hello:
            return agentsup.SessionOpened(line.hello), agentsup.TurnStarted()
        return agentsup.Text(line.bye), agentsup.TurnEnded(ok=True)


def test_a_new_cli_needs_only_a_harness_and_a_registry_line(stage, monkeypatch):
    module = types.ModuleType("toy")
    module.HARNESS = Harness(
        name="toy",
        title="Toy",
        programs=("toy",),
        invoke=lambda request: Invocation(("--again", request.resume) if request.resume else ()),
        reader=ToyReader,
    )
    monkeypatch.setitem(sys.modules, "toy", module)
    monkeypatch.setitem(agentsup_harnesses.REGISTRY, "toy", "toy")
    body = """echo '{"type":"toy","hello":"s1"}'; [ "$2" = s1 ] || kill -9 $$; echo '{"type":"toy","bye":"Done."}'"""
    script(stage, body, name="bin/toy")
    result = run_sync(stage.job("toy", "Go.", closing_line=False))
    assert (result.text, rungs(result)) == ("Done.", ["initial", "same_session"])
    assert result.attempts[0].failure.rule_id == "toy/exit/mid-turn"


def test_a_crash_with_no_call_on_record_still_gets_a_handoff(stage):
    cli = script(stage, """[ -e ran ] || { touch ran; echo '{"type":"turn.started"}'; exit 1; }; cat > prompt; end""")
    assert rungs(run_sync(stage.job("codex", "Go.", executable=cli))) == ["initial", "fresh_session"]
    assert "may have begun" in (stage.project / "prompt").read_text()


@pytest.mark.parametrize("harness", ["claude", "codex", "gemini", "opencode", "copilot"])
def test_a_session_that_is_gone_and_on_no_record_is_not_replaced(stage, steps, harness):
    result = run_sync(
        stage.job(harness, steps.task, resume="019b0000-0000-7000-8000-000000000000", fallback=["cursor"])
    )
    assert (result.status, result.failure.class_, rungs(result)) == ("failed", "stale_session", ["initial"])


@pytest.mark.parametrize(("fault", "fallback"), [(Poisoned(), []), (UsageLimit(), ["codex"])])
def test_a_follow_up_that_leaves_its_session_takes_the_conversation_along(stage, fault, fallback):
    stage.model = in_turn(Say("First."), fault, Say("Second."))
    session = run_sync(stage.job("claude", "Go.")).session_id
    result = run_sync(stage.job("claude", "More.", resume=session, fallback=fallback))
    heard = json.dumps(stage.api.requests[-1].body)
    assert result.text == "Second." and all(words in heard for words in ("Go.", "First.", "More."))


def test_a_cli_that_is_updating_itself_is_waited_for(stage):
    cli = script(stage, 'begin; [ -e ran ] && end && exit; touch ran; mv "$0" away; exit 1')

    def on_event(event):
        if isinstance(event, agentsup.Waiting) and not cli.exists():
            (stage.project / "away").rename(cli)

    result = run_sync(stage.job("codex", "Go.", executable=cli), on_event=on_event)
    assert classes(result)[:2] == ["harness_crash", "missing_tool"] and result.status == "succeeded"
