"""Stored runs: surviving our own death, and the commands that manage them."""

import json
import os
import random
import signal
import time

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from agentsup import Policy, StoreError, run_sync
from agentsup.engine.loop import supervise
from agentsup.store import runs
from agentsup.store.follow import history_of
from agentsup.testing import Crash, HttpError, Say, Shell, UsageLimit
from tests.helpers import (
    HANG,
    HARNESSES,
    ROOT,
    agentsup,
    finish,
    in_turn,
    lines,
    script,
    start,
    until_busy,
    wait_for,
    with_faults,
)


def statuses(stage):
    return [run["status"] for run in lines(agentsup(stage, "runs", "--json").stdout)]


def journal(stage):
    return max(stage.state.glob("runs/*/journal.jsonl"))


def abandon(stage, *words):
    process = start(stage, "run", *words)
    until_busy(stage)
    process.kill()
    finish(process)
    wait_for(lambda: not stage.processes())
    (stage.project / "busy").unlink()


def test_an_abandoned_run_is_resumed_from_anywhere_despite_a_torn_line(stage, steps):
    stage.model = with_faults(steps, step_3=[HANG])
    abandon(stage, "codex", steps.task)
    with journal(stage).open("ab") as file:
        file.write(b'{"type":"attempt_en')
    assert statuses(stage) == ["abandoned"]
    result = json.loads(agentsup(stage, "resume", "last", "--json", cwd="/").stdout)
    assert [attempt["rung"] for attempt in result["attempts"]] == ["initial", "same_session"]
    assert (statuses(stage), steps.counts(stage.project)) == (["succeeded"], [1, 1, 1])
    again = agentsup(stage, "resume", "last")
    assert again.stdout == steps.answer + "\n" and len(stage.launches()) == 2
    assert again.stderr.endswith(f"nothing ran, since run {result['run_id']} had already succeeded\n")


def test_a_turn_that_had_finished_needs_no_new_process(stage):
    abandon(stage, "codex", "Go.", "--executable", script(stage, "echo >> ran; begin; end; touch busy; sleep 300"))
    assert agentsup(stage, "resume", "last").stdout == "Done.\n" and (stage.project / "ran").read_text() == "\n"


@pytest.mark.parametrize("seed", range(100))
def test_killed_at_a_random_point(stage, steps, seed):
    rng = random.Random(seed)
    stage.model = with_faults(steps, step_2=[Crash()] * rng.randint(0, 1))
    process = start(stage, "run", HARNESSES[seed % 4], steps.task, "--backoff=0")
    path = wait_for(
        lambda: next((p for p in stage.state.glob("runs/*/journal.jsonl") if b"\n" in p.read_bytes()), None)
    )
    requests = rng.randint(0, 4)
    wait_for(lambda: len(stage.api.requests) >= requests)
    time.sleep(rng.random() * (0.03 if requests else 0.1))
    process.kill()
    finish(process)
    wait_for(lambda: not stage.processes())
    output = "".join(file.read_text() for file in path.parent.glob("*/stdout.jsonl"))
    finished, launches = '"turn.completed"' in output or '"type":"result"' in output, len(stage.launches())
    with runs.OwnedRun(path.parent, patience=60) as run:
        job = replace(run.start().job, env=stage.env)
        result = trio.run(supervise, run, job, Policy(backoff=0))
    assert result.text == steps.answer and not (finished and len(stage.launches()) > launches)
    unsure = [ended.call.detail for ended in history_of(run).ledger.calls if ended.outcome != "ok"]
    for step, count in enumerate(steps.counts(stage.project), 1):
        assert count == 1 or (count == 2 and steps.command(step) in unsure)


def test_of_two_resumes_one_wins_and_the_other_names_it(stage):
    stage.model = in_turn(HANG)
    abandon(stage, "codex", "Go.")
    both = [start(stage, "resume", "last") for _ in range(2)]
    loser = wait_for(lambda: next((process for process in both if process.poll() is not None), None))
    both.remove(loser)
    lost = finish(loser)
    assert lost.returncode == 75 and f"held by process {both[0].pid}" in lost.stderr
    until_busy(stage)
    assert statuses(stage) == ["running"] and agentsup(stage, "stop", "last").returncode == 0
    assert (finish(both[0]).returncode, statuses(stage)) == (143, ["cancelled"])


def test_a_failed_run_is_resumed_once_its_cause_is_fixed(stage, steps):
    stage.model = with_faults(steps, step_3=[HttpError(401)])
    assert agentsup(stage, "run", "claude", steps.task).returncode == 77
    assert agentsup(stage, "resume", "last").returncode == 0 and steps.counts(stage.project) == [1, 1, 1]


@pytest.mark.parametrize(("options", "counts"), [((), [1, 1, 1]), (("--rollback=",), [0, 0, 1])])
def test_no_session_is_resumed_after_a_rollback_that_failed_halfway(stage, steps, options, counts):
    stage.model = with_faults(steps, step_3=[Crash()] * 3)
    assert agentsup(stage, "run", "codex", steps.task, "--backoff=0", "--rollback=! rm steps.log").returncode == 1
    result = json.loads(agentsup(stage, "resume", "last", "--json", *options).stdout)
    assert (result["attempts"][-1]["rung"], steps.counts(stage.project)) == ("fresh_session", counts)
    assert ("done or undone" in stage.api.requests[-1].messages[0]) == bool(options)


def test_a_failed_run_goes_on_in_the_session_of_its_fallback(stage, steps):
    stage.model = with_faults(steps, step_1=[UsageLimit()], step_3=[HttpError(401)])
    options = ["--fallback=claude", "--access=full", "--after-effects=stop"]
    assert agentsup(stage, "run", "codex", steps.task, *options).returncode == 77
    last = json.loads(agentsup(stage, "resume", "last", "--json").stdout)["attempts"][-1]
    assert (last["harness"], last["rung"], steps.counts(stage.project)) == ("claude", "same_session", [1, 1, 1])


def test_a_wait_for_a_reset_ends_with_its_cooldown(stage, steps):
    stage.model = with_faults(steps, step_3=[UsageLimit()])
    process = start(stage, "run", "claude", steps.task, "--wait-for-reset=3h")
    wait_for(lambda: any('"waiting"' in path.read_text() for path in stage.state.glob("runs/*/journal.jsonl")))
    process.kill()
    finish(process)
    assert agentsup(stage, "resume", "last", "--wait-for-reset=0").returncode == 75 and len(stage.launches()) == 1
    agentsup(stage, "cooldowns", "--clear")
    assert agentsup(stage, "resume", "last").returncode == 0 and steps.counts(stage.project) == [1, 1, 1]


def test_follow_misses_and_repeats_nothing(stage, steps):
    stage.model = with_faults(steps, step_2=[Crash(), HANG])
    owner = start(stage, "run", "gemini", steps.task, "--events", "--backoff=0")
    until_busy(stage)
    follower = start(stage, "show", "last", "--follow", "--events", bufsize=0, text=False)
    first = follower.stdout.readline()
    stage.kill()
    assert (first + follower.communicate()[0]).decode() == finish(owner).stdout and follower.returncode == 0
    shown = agentsup(stage, "show", "last")
    assert shown.stdout.endswith(f"\n{steps.answer}\n") and "resuming the session with safer settings" in shown.stdout


def test_a_run_that_never_began_is_not_the_last(stage, steps):
    run_sync(stage.job("codex", steps.task))
    (stage.state / "runs/29990101-000000-00000000").mkdir()
    assert agentsup(stage, "resume", "last").stdout == steps.answer + "\n" and statuses(stage) == ["succeeded"]


@pytest.mark.parametrize("command", ["resume", "show", "replay"])
@pytest.mark.parametrize(
    ("keep", "line", "named"),
    [
        (False, '{"type":"other","version":99}', "version 99"),
        (True, '{"type":"run_started","version":99}', "version 99"),
        (True, '{"type":"novel"}', "'novel'"),
        (True, '{"type":"waiting","seconds":"soon"}', "'waiting'"),
    ],
)
def test_a_newer_journal_is_refused_and_left_alone(stage, command, keep, line, named):
    run_sync(stage.job("codex", "Go.", executable=script(stage, "begin; exit 1")), policy=Policy(max_attempts=1))
    newer = (journal(stage).read_text() if keep else "") + line + "\n"
    journal(stage).write_text(newer)
    done = agentsup(stage, command, "last")
    assert done.returncode == 78 and named in done.stderr and "upgrade" in done.stderr
    assert journal(stage).read_text() == newer
    if command == "resume":
        assert statuses(stage) == ["unreadable"]


@given(st.floats(0, 1), st.integers(0, 40), st.binary(max_size=8))
def test_a_damaged_journal_is_read_or_refused(tmp_path_factory, where, cut, insert):
    data = next((ROOT / "tests/stored/v1/runs").glob("*/journal.jsonl")).read_bytes()
    at, folder = int(where * len(data)), tmp_path_factory.mktemp("run")
    (folder / "journal.jsonl").write_bytes(data[:at] + insert + data[at + cut :])
    try:
        assert runs.Run(folder).status() in ("succeeded", "failed", "abandoned")
    except StoreError as error:
        assert folder.name in str(error)


def test_cooldowns_are_listed_and_cleared(stage):
    stage.model = in_turn(UsageLimit())
    agentsup(stage, "run", "claude", "Go.", "--model=big")
    (cooldown,) = lines(agentsup(stage, "cooldowns", "--json").stdout)
    assert (cooldown["harness"], cooldown["model"], cooldown["class"]) == ("claude", "big", "usage_limit")
    assert "usage_limit" in agentsup(stage, "cooldowns", "--clear", "codex").stdout
    assert agentsup(stage, "cooldowns", "--clear").stdout == ""


@pytest.mark.parametrize(("content", "word"), [(b"\0{", "corrupt"), (b'{"version":9}', "newer")])
def test_an_unreadable_cooldown_file_is_a_warning_and_is_kept(stage, steps, content, word):
    stage.state.mkdir()
    (stage.state / "cooldowns.json").write_bytes(content)
    done = agentsup(stage, "run", "codex", steps.task)
    assert done.returncode == 0 and word in done.stderr
    assert [path.read_bytes() for path in stage.state.glob("cooldowns.json*")] == [content]


def test_old_runs_are_pruned_but_never_a_running_one(stage):
    stage.model = in_turn(Say("Old."), Say("New."), HANG)
    run_sync(stage.job("codex", "Go."))
    os.utime(old := journal(stage), (0, 0))
    run_sync(stage.job("codex", "Go."))
    assert "Would delete 1 " in agentsup(stage, "prune", "--dry-run").stdout and old.exists()
    os.utime(stage.state / "pruned", (0, 0))
    process = start(stage, "run", "codex", "Go.")
    until_busy(stage)
    wait_for(lambda: not old.parent.exists())
    assert "Deleted 1 " in agentsup(stage, "prune", "--max-size=1").stdout
    assert "Deleted 0 " in agentsup(stage, "prune", "--older-than=0").stdout and statuses(stage) == ["running"]
    process.send_signal(signal.SIGINT)
    finish(process)


def test_an_export_is_redacted_and_replays_to_its_labels(stage):
    secrets = ["plain-words-value", "ghp_abcdefghij0123456789", "hunter2hunter2", "s3cretpass"]
    command = f'echo "$HOME $MY_TOKEN"; echo {secrets[1]} password={secrets[2]} https://me:{secrets[3]}@host > file'
    stage.model, env = in_turn(Shell(command), Crash(), HttpError(401)), {"MY_TOKEN": secrets[0]}
    agentsup(stage, "run", "codex", "Go.", "--", "-c", f"api_key={secrets[2]}", env=env)
    assert agentsup(stage, "export", "last", "out", env=env).returncode == 0
    text = "".join(path.read_text() for path in stage.project.glob("out/*/*"))
    assert "/home/user [redacted]" in text and not [word for word in (*secrets, str(stage.home)) if word in text]
    assert all(lines(path.read_text()) for path in stage.project.glob("out/*/stdout.jsonl"))
    assert agentsup(stage, "replay", "out", "--check").stdout == "2 of 2 recordings are as expected.\n"
    assert agentsup(stage, "export", "last", "out").returncode == 2
