"""`--verify`, `--protect` and `--schema`, on the simulated CLIs."""

import json

import msgspec
import pytest
import trio

from agentsup import CheckStarted, Policy, UsageError, run_sync, values
from agentsup.engine.admission import admit
from agentsup.engine.loop import supervise
from agentsup.engine.work import schemas
from agentsup.history.calls import LOST
from agentsup.store.runs import OwnedRun
from agentsup.testing import Crash, Say, Shell
from agentsup.workspace import WorkspaceError, snapshots
from tests.helpers import (
    HARNESSES,
    agentsup,
    classes,
    finish,
    git,
    in_turn,
    lines,
    rungs,
    script,
    start,
    until_busy,
    wait_for,
)

DONE = Say("All tests pass.")
CHECK = "test -e fixed || { echo 'FAILED test_one' >&2; exit 3; }"
SCHEMA = {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}


def last_prompt(stage):
    return stage.api.requests[-1].messages[-1]


def passed(result):
    return [check.passed for check in result.checks]


@pytest.mark.parametrize("harness", HARNESSES)
def test_an_early_claim_of_success_is_repaired_in_the_same_session(stage, harness):
    stage.model = in_turn(DONE, Shell("touch fixed"), DONE)
    result = run_sync(stage.job(harness, "Fix it.", verify=["cat", CHECK]))
    assert (result.status, result.verified, rungs(result)) == ("succeeded", True, ["initial", "repair"])
    assert passed(result) == [True, False, True, True] and len({each.session_id for each in result.attempts}) == 1
    assert all(part in last_prompt(stage) for part in ("Fix it.", "exited with 3", "FAILED test_one"))
    with open(result.checks[1].output_file) as output:
        assert output.read() == "FAILED test_one\n"


def test_an_agent_that_only_talks_fails_after_one_repair_and_resume_checks_first(stage):
    stage.model = in_turn(DONE)
    done = agentsup(stage, "run", "codex", "Fix it.", "--verify", CHECK + "; date +%N", "--json")
    result = json.loads(done.stdout)
    assert (done.returncode, result["failure"]["class"], result["verified"]) == (1, "verify_failed", False)
    assert len(result["attempts"]) == 2 and "changed nothing" in result["reason"]
    steps = [
        [step["do"] for step in each["steps"]] for each in lines(agentsup(stage, "replay", "last", "--json").stdout)
    ]
    assert steps == [["check", "launch"], ["check", "finish"]]
    (stage.project / "fixed").touch()
    assert agentsup(stage, "resume", "last").returncode == 0 and len(stage.launches()) == 2


def test_the_rounds_run_out_and_the_fallback_is_told_of_the_check(stage):
    def model(request):
        if len(request.calls) >= len(request.messages):
            return DONE
        return Shell("touch fixed" if request.harness == "claude" else "echo >> tried")

    stage.model = model
    result = run_sync(
        stage.job("codex", "Fix it.", verify=[CHECK], fallback=["claude"]), policy=Policy(verify_rounds=2)
    )
    assert (result.verified, rungs(result)) == (True, ["initial", "repair", "repair", "failover"])
    assert "FAILED test_one" in last_prompt(stage) and "tried" in last_prompt(stage)


def test_a_crash_in_a_repair_goes_up_the_ladder_with_the_failing_check(stage):
    stage.model = in_turn(DONE, Crash(), Shell("touch fixed"), DONE)
    result = run_sync(stage.job("claude", "Fix it.", verify=[CHECK]))
    assert (result.verified, rungs(result)) == (True, ["initial", "repair", "same_session"])
    assert "FAILED test_one" in last_prompt(stage) and "died" in last_prompt(stage)


@pytest.mark.parametrize(
    ("first", "options", "code", "launches"),
    [
        (DONE, ["--verify=./absent"], 78, 1),
        (Shell("touch other"), ["--verify=./absent"], 1, 2),
        (DONE, ["--verify=false", "--access=read"], 1, 1),
        (DONE, ["--verify=setsid sleep 300 & sleep 300", "--verify-timeout=0.1", "--verify-rounds=0"], 1, 1),
        (DONE, ["--verify=trap 'exit 0' TERM; yes", "--max-output=1M", "--verify-rounds=0"], 1, 1),
        (DONE, ["--verify=false", "--max-attempts=1"], 1, 1),
        (DONE, ["--verify="], 2, 0),
    ],
)
def test_how_a_failed_check_ends_the_run(stage, first, options, code, launches):
    stage.model = in_turn(first, DONE)
    assert (agentsup(stage, "run", "codex", "Go.", *options).returncode, len(stage.launches())) == (code, launches)


@pytest.mark.parametrize("ending", ["kill", "terminate"])
def test_a_run_that_ends_during_a_check_has_not_succeeded_and_resumes_at_the_check(stage, ending):
    stage.model = in_turn(DONE)
    process = start(stage, "run", "codex", "Go.", "--verify", "[ -e busy ] || { touch busy; sleep 300; }")
    until_busy(stage)
    getattr(process, ending)()
    assert finish(process).returncode != 0
    wait_for(lambda: not stage.processes())
    result = json.loads(agentsup(stage, "resume", "last", "--json").stdout)
    assert (result["verified"], len(stage.launches())) == (True, 1)


@pytest.mark.parametrize("restores", [True, False])
def test_gutting_a_protected_test_fails_unless_it_is_restored(stage, repository, restores):
    repair = [Shell("git checkout -q tests; touch fixed")] if restores else []
    stage.model = in_turn(Shell("echo true > tests/run.sh"), DONE, *repair, DONE)
    verify = "touch tests/cache; sh tests/run.sh"
    result = run_sync(stage.job("codex", "Fix it.", verify=[verify], protect=["tests"]))
    failed = [(check.attempt, check.kind) for check in result.checks if not check.passed]
    in_each_turn = [(attempt, kind) for attempt in ([1] if restores else [1, 2]) for kind in ("original", "protect")]
    assert (result.verified, failed) == (restores, in_each_turn)
    assert 'Restore them: "tests/run.sh"' in stage.api.requests[2].messages[-1]


def test_a_check_that_guts_a_protected_test_does_not_pass(stage, repository):
    stage.model = in_turn(DONE)
    job = stage.job("codex", "Go.", verify=["echo true > tests/run.sh"], protect=["tests"])
    checks = [(check.kind, check.passed) for check in run_sync(job, policy=Policy(verify_rounds=0)).checks]
    assert checks == [("command", True), ("command", True), ("original", True), ("protect", False)]


def test_after_a_cancelled_check_only_what_the_agent_left_is_held_against_it(stage, repository):
    cli = script(stage, "touch tests/planted; echo true > tests/run.sh; begin; end")
    waits = "test -e resumed || sleep 300"
    policy = Policy(verify_rounds=0)
    job = stage.job("codex", "Go.", executable=cli, verify=["touch tests/cache", waits], protect=["tests"])
    job = admit(job, policy)
    stop = trio.Event()

    async def stop_in_the_check(events):
        if CheckStarted("command", waits) in events:
            stop.set()

    with OwnedRun.create(stage.state) as run:
        assert trio.run(lambda: supervise(run, job, policy, stop=stop, consume=stop_in_the_check)).status == "cancelled"
        (stage.project / "resumed").touch()
        git(stage, "checkout", "-q", "tests/run.sh")
        result = trio.run(supervise, run, job, policy)
    assert (result.status, result.checks[-1].output) == ("failed", "tests/planted")


def test_without_a_snapshot_before_the_check_the_agents_files_do_not_pass_for_the_checks(
    stage, repository, monkeypatch
):
    again = snapshots.again

    def fail_once(*arguments):
        monkeypatch.setattr(snapshots, "again", again)
        raise WorkspaceError("it took too long")

    monkeypatch.setattr(snapshots, "again", fail_once)
    cli = script(stage, "touch tests/planted; begin; end")
    job = stage.job("codex", "Go.", executable=cli, verify=["true"], protect=["tests"])
    result = run_sync(job)
    assert (result.status, result.failure.obstacle, len(result.attempts)) == ("failed", "check_hindered", 1)


def test_protection_never_passes_unseen(stage, repository):
    with pytest.raises(UsageError, match="git repository"):
        run_sync(stage.job("codex", "Go.", protect=["tests"], cwd="/"))
    with pytest.raises(UsageError, match="--protect"):
        run_sync(stage.job("codex", "Go.", protect=["tests"], changes=False))
    stage.model = in_turn(Shell(f"echo true > tests/run.sh; rm -r {stage.state}/runs/*/snapshots"), DONE)
    result = run_sync(stage.job("codex", "Go.", protect=["tests"]))
    assert (result.failure.obstacle, result.changes, len(result.attempts)) == ("check_hindered", None, 1)


@pytest.mark.parametrize("harness", ["gemini", "cursor"])
def test_a_wrong_shape_is_repaired_even_under_read_access(stage, harness):
    (stage.project / "schema.json").write_text(json.dumps(SCHEMA), "utf-16")
    stage.model = in_turn(Say("Three."), Say('{"count": "3"}'), Say('Here:\n```json\n{"count": 3}\n```'))
    done = agentsup(stage, "run", harness, "Count.", "--schema=schema.json", "--access=read")
    assert (done.returncode, done.stdout) == (0, '{"count":3}\n')
    assert '"required"' in stage.api.requests[0].messages[0] and "is not of type 'integer'" in last_prompt(stage)


class Count(msgspec.Struct):
    count: int


def test_a_type_for_a_schema_gives_data_of_that_type(stage):
    stage.model = in_turn(Say('{"count": 3}'))
    result = run_sync(stage.job("gemini", "Count.", schema=Count))
    assert (result.data, result.verified, classes(result)) == (Count(3), True, [None])


@pytest.mark.parametrize(
    ("schema", "problem"),
    [({"type": "whole"}, "not valid"), ({"items": {"$ref": "other.json"}}, "nothing is fetched"), ("{}", "a string")],
)
def test_a_bad_schema_is_refused_before_anything_starts(stage, schema, problem):
    with pytest.raises(UsageError, match=problem):
        run_sync(stage.job("codex", "Go.", schema=schema))
    assert not stage.state.exists()


@pytest.mark.parametrize(
    ("content", "problem", "hint"),
    [
        ('{\n  "type": "object",\n  required: []\n}', "line 3, column 3", "double quotes"),
        ('["count"]', "not an object", '{"type": "object"'),
        ('{"type": "whole"}', r"at \$.type", "draft 2020-12"),
    ],
)
def test_a_malformed_schema_file_is_refused_with_the_place_and_a_remedy(tmp_path, content, problem, hint):
    (tmp_path / "schema.json").write_text(content)
    with pytest.raises(UsageError, match=problem) as caught:
        schemas.described(values.SCHEMA.parse(str(tmp_path / "schema.json")))
    assert hint in caught.value.hint


def test_a_schema_in_place_of_its_file_is_refused_as_such():
    with pytest.raises(UsageError, match="name of a file"):
        values.SCHEMA.parse(json.dumps(SCHEMA))


def answering(stage, answer):
    message = {"type": "item.completed", "item": {"id": "1", "type": "agent_message", "text": json.dumps(answer)}}
    return script(stage, f"""begin; echo '{json.dumps(message)}'; echo '{{"type":"turn.completed"}}'""")


@pytest.mark.parametrize(("limit", "cause"), [("verify_timeout", "verify_failed"), ("deadline", "timeout")])
def test_a_pattern_that_takes_for_ever_is_cut_off(stage, limit, cause):
    job = stage.job("codex", "Go.", executable=answering(stage, "a" * 50 + "!"), schema={"pattern": "^(a+)+$"})
    result = run_sync(job, policy=Policy(verify_rounds=0, **{limit: 1}))
    assert result.failure.class_ == cause and all(check.timed_out for check in result.checks)


@pytest.mark.parametrize(
    ("answer", "problem"),
    [([19.99, [0.07], 1e308, 3, "a"], ""), ([19.995], "At $[0]: 19.995 is not a multiple of 0.01")],
)
def test_a_multiple_is_judged_as_the_decimal_that_was_written(stage, answer, problem):
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "multipleOf": 0.01, "items": {"$ref": "#"}}
    job = stage.job("codex", "Go.", executable=answering(stage, answer), schema=schema)
    result = run_sync(job, policy=Policy(verify_rounds=0))
    assert (result.checks[0].output, result.data) == (problem, None if problem else answer)


def test_the_validator_imports_nothing_from_the_jobs_directory(stage, monkeypatch):
    monkeypatch.syspath_prepend(stage.project)  # As under `python -m agentsup`.
    assert str(stage.project.resolve()) not in schemas.validator_command(str(stage.project))


def test_a_wrong_answer_is_redacted_before_it_is_cut(stage):
    cli = answering(stage, "ghp_" + "a1B2" * 100)
    result = run_sync(stage.job("codex", "Go.", executable=cli, schema=SCHEMA), policy=Policy(verify_rounds=0))
    assert result.checks[0].output == "At $: '[redacted]' is not of type 'object'"


@pytest.mark.parametrize("repairs", [True, False])
def test_under_wrap_a_repair_is_part_of_the_one_turn(stage, repairs):
    stage.model = in_turn(DONE, *([Shell("touch fixed")] if repairs else []), DONE)
    done = agentsup(stage, "wrap", "--verify", CHECK, "--", "codex", "exec", "--json", "Fix it.")
    kinds = [event["type"] for event in lines(done.stdout)]
    assert (done.returncode, kinds.count("thread.started"), kinds.count("turn.completed")) == (int(not repairs), 1, 1)


def test_work_that_was_begun_in_a_run_that_is_gone_cannot_be_protected(stage, repository):
    job = admit(stage.job("codex", "Go.", protect=["tests"]), Policy())
    with OwnedRun.create(stage.state) as run:
        result = trio.run(lambda: supervise(run, job, Policy(), inherited=LOST))
    assert (result.status, stage.launches()) == ("failed", []) and "--protect" in result.reason


def test_a_check_is_not_taken_for_passed_on_a_run_that_had_succeeded_without_it(stage):
    stage.model = in_turn(DONE)
    agentsup(stage, "run", "codex", "Go.")
    done = agentsup(stage, "resume", "last", "--verify=false")
    assert done.returncode == 1 and "verify_failed" in done.stderr


def test_work_that_was_rolled_back_is_done_again_and_not_merely_checked(stage, repository):
    stage.model = in_turn(Shell("echo true > tests/run.sh"), DONE)
    options = ["--protect=tests", "--verify-rounds=0", "--access=full", "--trust", "--fallback=claude"]
    assert agentsup(stage, "run", "codex", "Fix it.", *options, "--rollback=git checkout -q .; false").returncode == 1
    stage.model = in_turn(Shell("touch fixed"), DONE)
    assert agentsup(stage, "resume", "last", "--rollback=").returncode == 0
    assert (stage.project / "fixed").exists()


def test_under_wrap_a_hollow_turn_does_not_exit_0_with_its_check_unmet(stage):
    fake = script(stage, """begin; echo '{"type":"turn.completed"}'""")
    wrap = ["wrap", "--harness=codex", "--max-attempts=1"]
    command = ["--", fake, "exec", "--json", "Fix it."]
    assert agentsup(stage, *wrap, "--for-sdk", *command).returncode == 0
    assert agentsup(stage, *wrap, "--for-sdk", "--verify", CHECK, *command).returncode == 1


def test_an_exported_answer_of_the_wrong_shape_replays_as_it_is_labelled(stage):
    stage.model = in_turn(Say("Three."), Say('{"count": 3}'))
    result = run_sync(stage.job("codex", "Count.", schema=SCHEMA | {"additionalProperties": False}))
    assert passed(result) == [False, True]
    agentsup(stage, "export", "last", stage.root / "report")
    assert agentsup(stage, "replay", stage.root / "report", "--check").stdout == "2 of 2 recordings are as expected.\n"


def test_a_protected_path_that_matches_nothing_is_refused(stage, repository):
    with pytest.raises(UsageError, match="--protect test matches no file"):
        run_sync(stage.job("codex", "Go.", protect=["tests", "test"]))
    assert not stage.launches()


@pytest.mark.parametrize("worktree", [False, True])
def test_an_absolute_path_is_protected(stage, repository, worktree):
    stage.model = in_turn(Shell("echo true > tests/run.sh"), DONE)
    job = stage.job("codex", "Go.", protect=[stage.project / "tests"], worktree=worktree)
    assert run_sync(job, policy=Policy(verify_rounds=0)).checks[0].output == "tests/run.sh"


@pytest.mark.parametrize("option", [{"protect": ["tests"]}, {"worktree": True}])
@pytest.mark.parametrize(
    ("harness", "flag"),
    [("codex", "-C"), ("claude", "--worktree"), ("cursor", "--workspace"), ("opencode", "--dir"), ("copilot", "-C")],
)
def test_a_cli_that_works_elsewhere_cannot_be_protected_or_kept_in_a_worktree(stage, repository, harness, flag, option):
    with pytest.raises(UsageError, match=r"makes the CLI work in .*other"):
        run_sync(stage.job(harness, "Go.", args=[flag, "other"], **option))


def test_a_native_directory_is_refused_only_where_it_leads_away(stage, repository):
    stage.model = in_turn(DONE)
    here = ["-C", str(stage.project)]
    assert run_sync(stage.job("codex", "Go.", args=here, protect=["tests"], verify=["true"])).warnings == ()
    with pytest.raises(UsageError, match="--worktree does not reach"):
        run_sync(stage.job("codex", "Go.", args=here, worktree=True))
    with pytest.raises(UsageError, match="--verify does not reach"):
        run_sync(stage.job("codex", "Go.", args=["-C", "tests"], verify=["true"]))


@pytest.mark.parametrize("option", ["--verify=false", "--protect=tests", "--max-cost=1", "--max-tokens=1"])
@pytest.mark.parametrize("command", [["codex", "exec", "review"], ["claude", "Go."]])
def test_wrap_refuses_a_check_or_a_cap_for_a_command_that_would_run_unchanged(stage, option, command):
    done = agentsup(stage, "wrap", option, "--", *command)
    assert (done.returncode, stage.launches()) == (2, []) and "cannot be enforced" in done.stderr


@pytest.mark.parametrize(
    ("key", "opposite"), [('verify = ["false"]', "--no-verify"), ("max-cost = 1", "--no-max-cost")]
)
def test_the_config_files_check_or_cap_refuses_a_headless_command_that_would_run_unchanged(stage, key, opposite):
    (stage.root / "config.toml").write_text(key)
    wrap = ["wrap", "--config", stage.root / "config.toml"]
    cli = script(stage, "echo unchanged", "codex")
    done = agentsup(stage, *wrap, "--", cli, "exec", "review")
    assert (done.returncode, done.stdout) == (2, "") and opposite in done.stderr
    for words in ([opposite, "--", cli, "exec", "review"], ["--", cli, "--version"], ["--", cli, "login"]):
        assert agentsup(stage, *wrap, *words).stdout == "unchanged\n"


def test_a_rule_of_the_schemas_type_is_part_of_the_check(stage):
    class Span(msgspec.Struct):
        low: int
        high: int

        def __post_init__(self):
            if self.low > self.high:
                raise ValueError("low is above high")

    stage.model = in_turn(Say('{"low": 2, "high": 1}'), Say('{"low": 1, "high": 2}'))
    result = run_sync(stage.job("gemini", "Go.", schema=Span))
    assert (result.data, passed(result)) == (Span(1, 2), [False, True])
    assert "low is above high" in stage.api.requests[-1].messages[-1]


@pytest.mark.parametrize(
    ("schema", "wrong", "right"),
    [
        ({"pattern": "^[a-z]+$"}, "abc\n", "abc"),
        ({"pattern": r"^\p{L}+$"}, "a1", "né"),
        ({"pattern": r"^\d\_$"}, "٣_", "3_"),
        ({"patternProperties": {r"^\p{Lu}": True}, "additionalProperties": False}, {"é": 1}, {"É": 1}),
    ],
)
def test_a_pattern_is_read_as_json_schema_reads_it(stage, schema, wrong, right):
    stage.model = in_turn(Say(json.dumps(wrong)), Say(json.dumps(right)))
    result = run_sync(stage.job("gemini", "Go.", schema=schema))
    assert (result.data, passed(result)) == (right, [False, True])


@pytest.mark.parametrize("name", ["TERM", "KILL"])
@pytest.mark.parametrize(("then", "verified"), [("exit 0", True), ("exit 1", False), (":", False)])
def test_a_check_whose_keeper_is_signalled_has_not_passed_and_runs_once_more(stage, name, then, verified):
    stage.model = in_turn(DONE)
    check = f"echo >> runs; [ $(wc -l < runs) = 1 ] || {then}; trap 'exit 0' TERM; kill -{name} $PPID; sleep 300 & wait"
    result = run_sync(stage.job("codex", "Go.", verify=[check]), policy=Policy(verify_rounds=0))
    assert (result.verified, (stage.project / "runs").read_text()) == (verified, "\n\n")
