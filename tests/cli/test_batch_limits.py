"""A batch's flags are limits, and its jobs do not get in each other's way."""

import json
import threading

import pytest

from agentsup import UsageError
from agentsup.batch import jobs
from agentsup.testing import Say, Shell
from tests.cli.test_batch import batch, write
from tests.helpers import agentsup, finish, lines, start, task

DONE = Say("Done.")


def read(stage, flags, *entries, config=None):
    return jobs.read(write(stage, *entries), config or {}, flags, lambda entry: entry)


@pytest.mark.parametrize(
    ("name", "limit", "within", "beyond"),
    [
        ("access", "edit", "read", "full"),
        ("max_cost", 2, 1, 3),
        ("deadline", 60, 30, 90),
        ("sandbox", True, True, False),
    ],
)
def test_a_line_may_narrow_a_flag_and_widen_only_the_config_file(stage, name, limit, within, beyond):
    def value(flags, own, config=None):
        (entry,) = read(stage, flags, {"id": 1, "prompt": "Go.", name: own}, config=config)
        return getattr(entry.job if hasattr(entry.job, name) else entry.policy, name)

    assert (value({name: limit}, within), value({}, beyond, {name: limit})) == (within, beyond)
    with pytest.raises(UsageError, match=f"line 1.*beyond --{name.replace('_', '-')}"):
        value({name: limit}, beyond)


def test_the_checks_of_a_line_and_of_the_flags_add_up(stage):
    line = {"id": 1, "prompt": "Go.", "verify": "own", "protect": []}
    (entry,) = read(stage, {"verify": ["flag"], "protect": ["tests"]}, line, config={"verify": ["config"]})
    assert (entry.job.verify, entry.job.protect) == (("own", "flag"), ("tests",))


def test_a_model_goes_to_the_jobs_of_one_harness(stage):
    mixed = ["a", {"id": "b", "prompt": "b", "harness": "claude"}]
    assert [entry.job.model for entry in read(stage, {"harness": "codex", "model": "m"}, *mixed)] == ["m", None]
    assert [entry.job.model for entry in read(stage, {}, *mixed, config={"harness": "claude", "model": "m"})] == [
        None,
        "m",
    ]
    assert [entry.job.model for entry in read(stage, {"model": "m"}, "a", "b")] == ["m", "m"]
    with pytest.raises(UsageError, match="--model is for one harness"):
        read(stage, {"model": "m"}, *mixed)


def test_too_many_jobs_are_counted_before_any_is_looked_at(stage, monkeypatch):
    monkeypatch.setattr(jobs, "MAX_JOBS", 2)
    with pytest.raises(UsageError, match="more than 2 jobs"):
        jobs.read(write(stage, "a", "b", "c"), {}, {}, pytest.fail)


def test_editing_a_schemas_file_does_not_run_a_finished_job_again(stage):
    stage.model = lambda request: Say("{}")
    write(stage, {"id": "a", "prompt": "a", "schema": str(stage.root / "schema.json")})
    for schema in ({"type": "object"}, {"type": "object", "title": "Edited"}):
        (stage.root / "schema.json").write_text(json.dumps(schema))
        assert (batch(stage)[1], len(stage.launches())) == ({"a": "succeeded"}, 1)


def test_a_job_is_found_under_the_key_that_had_its_schemas_content(stage):
    stage.model = lambda request: Say("{}")
    write(stage, {"id": "a", "prompt": "a", "schema": {"type": "object"}})  # Its key is what that of a file was.
    batch(stage)
    (stage.root / "schema.json").write_text('{"title": "Edited since"}')
    write(stage, {"id": "a", "prompt": "a", "schema": str(stage.root / "schema.json")})
    assert (batch(stage)[1], len(stage.launches())) == ({"a": "succeeded"}, 1)


def log_twice(stage):
    log = stage.root / "log"
    stage.model = lambda request: (
        DONE if request.calls else Shell(f"echo {task(request)} >> {log}; sleep 0.3; echo {task(request)} >> {log}")
    )
    return log


def test_jobs_that_may_write_to_one_directory_take_turns(stage):
    log = log_twice(stage)
    (stage.project / "inner").mkdir()
    write(stage, "a", {"id": "b", "prompt": "b", "cwd": "inner"}, "c")
    notice = batch(stage, "-j3")[0].stderr
    assert all(flag in notice for flag in ("--worktree", "--access read", "--share-cwd"))
    assert log.read_text().split() == list("aabbcc")


def test_so_do_those_of_two_batches(stage):
    log = log_twice(stage)
    (stage.project / "inner").mkdir()
    files = [
        write(stage, {"id": name, "prompt": name, "cwd": name}).rename(stage.root / f"{len(name)}")
        for name in (".", "inner")
    ]
    assert [finish(process).returncode for process in [start(stage, "batch", file) for file in files]] == [0, 0]
    first, second, *_ = log.read_text().split()
    assert first == second


@pytest.mark.parametrize(("flag", "other"), [("--share-cwd", {}), ("--linger=9", {"access": "read"})])
def test_but_not_with_a_reader_or_on_request(stage, flag, other):
    together = threading.Barrier(2)
    stage.model = lambda request: (together.wait(60), DONE)[1]
    done = agentsup(stage, "batch", write(stage, "a", {"id": "b", "prompt": "b"} | other), flag, "--json")
    assert [len(result["attempts"]) for result in lines(done.stdout)] == [1, 1] and not together.broken
