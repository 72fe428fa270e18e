import json
import shutil

import pytest

from agentsup import Policy, run_sync
from agentsup.testing import Crash, UsageLimit
from tests.helpers import FIXTURES, agentsup, lines, with_faults

CRASH = FIXTURES / "codex/sigkill-mid-tool"


def replay(stage, *words, **options):
    return lines(agentsup(stage, "replay", *words, "--json", **options).stdout)


def test_check_passes_the_fixtures_and_fails_a_wrong_label(stage):
    done = agentsup(stage, "replay", FIXTURES, "--check")
    count = len(list(FIXTURES.glob("*/*/case.json")))
    assert (done.returncode, done.stdout) == (0, f"{count} of {count} recordings are as expected.\n")
    for name, change in (("sigkill-mid-tool", {"expect": "ok"}), ("usage-limit", {"timezone": "Asia/Tokyo"})):
        case = shutil.copytree(FIXTURES / "codex" / name, stage.project / name) / "case.json"
        case.write_text(json.dumps(json.loads(case.read_text()) | change))
    done = agentsup(stage, "replay", ".", "--check")
    assert (
        done.returncode == 1 and "expected ok, got harness_crash" in done.stdout and "expected a reset" in done.stdout
    )


def test_the_timeline_names_the_states_the_rule_and_the_next_step(stage):
    text = agentsup(stage, "replay", CRASH).stdout
    assert all(
        part in text for part in ("not_started -> running", "echo first-result", "exit/mid-turn", "same_session")
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_a_bare_stream_as_people_save_it(stage, encoding):
    text = (FIXTURES / "gemini/success/stdout.jsonl").read_text().replace("\n", "\r\n")
    (stage.project / "out.jsonl").write_bytes(text.encode(encoding))
    (found,) = replay(stage, "out.jsonl")
    assert (found["harness"], found["text"], found["failure"], found["next"]) == ("gemini", "Hello.", None, None)


def test_an_unknown_exit_is_said_to_be_unknown(stage):
    stream = (CRASH / "stdout.jsonl").read_text()
    assert "unknown" in replay(stage, "-", input=stream)[0]["warnings"][0]
    assert replay(stage, "-", "--signal=KILL", input=stream)[0]["failure"]["class"] == "harness_crash"
    stderr = FIXTURES / "cursor/auth-not-logged-in/stderr.txt"
    assert replay(stage, "-", "--harness=cursor", "--exit-code=1", "--stderr", stderr, input="")[0]["next"] == "stop"


def test_several_attempts_go_through_the_ladder_in_virtual_time(stage):
    busy = FIXTURES / "codex/overloaded-503"
    found = replay(stage, "--sequence", busy, busy, CRASH, CRASH, "--backoff=100")
    assert [(r["next"], r["delay"]) for r in found[:3]] == [
        ("same_session", 100),
        ("same_session", 200),
        ("same_session", 0),
    ]
    assert found[3]["next"] == "safer_invocation"


def test_a_stored_run_replays_to_what_happened(stage, steps):
    stage.model = with_faults(steps, step_2=[Crash(), UsageLimit()])
    result = run_sync(stage.job("codex", steps.task, fallback=["claude"]), policy=Policy(backoff=0))
    assert [r["next"] for r in replay(stage, result.run_id)] == ["same_session", "failover", None]


@pytest.mark.parametrize(
    ("name", "problem"), [("nothing", "neither a path"), (".", "no recording"), ("junk", "--harness")]
)
def test_what_is_no_recording_is_named(stage, name, problem):
    (stage.project / "junk").write_text("hello")
    done = agentsup(stage, "replay", name)
    assert done.returncode == 2 and problem in done.stderr


def test_every_rule_that_fires_is_listed_and_can_be_disabled(stage):
    listed = {rule["rule_id"] for rule in lines(agentsup(stage, "rules", "--json").stdout)}
    fired = {r["failure"]["rule_id"] for r in replay(stage, FIXTURES) if r["failure"]}
    assert fired - listed == {"claude/result/unclassified"}  # That is where no rule fits.
    assert replay(stage, CRASH, "--disable-rule=codex/exit/mid-turn")[0]["failure"]["class"] == "unknown"


@pytest.mark.parametrize(("encoding", "indent"), [("utf-8", None), ("utf-16", 2)])
def test_a_json_array_replays_like_its_lines(stage, encoding, indent):
    events = lines((FIXTURES / "claude/success/stdout.jsonl").read_text())
    (stage.project / "out.json").write_text(json.dumps(events, indent=indent), encoding)
    (found,) = replay(stage, "out.json")
    assert (found["harness"], found["state"], found["failure"]) == ("claude", "completed", None)


@pytest.mark.parametrize("ended_at", ["9999-12-31T23:59:59Z", "0001-01-01T00:00:00+23:00"])
def test_a_clock_at_the_end_of_time_is_refused(stage, ended_at):
    case = shutil.copytree(FIXTURES / "codex/overloaded-503", stage.project / "case") / "case.json"
    case.write_text(json.dumps(json.loads(case.read_text()) | {"ended_at": ended_at}))
    done = agentsup(stage, "replay", "case")
    assert done.returncode == 2 and "ended_at" in done.stderr


def test_replay_takes_the_id_of_a_job_as_show_does(stage, steps):
    (stage.project / "jobs.jsonl").write_text(json.dumps({"id": "lint", "harness": "codex", "prompt": steps.task}))
    assert agentsup(stage, "batch", "jobs.jsonl").returncode == 0
    assert json.loads(agentsup(stage, "replay", "lint", "--json").stdout)["text"] == steps.answer
