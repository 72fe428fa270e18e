import json
import resource
import shutil
import signal
import threading
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentsup import UsageError
from agentsup.batch import jobs
from agentsup.testing import HttpError, Say, Shell, UsageLimit
from tests.helpers import HANG, NO_MODEL, agentsup, finish, lines, start, task, until_busy, with_faults


def write(stage, *entries):
    entries = [{"id": entry, "prompt": entry} if isinstance(entry, str) else entry for entry in entries]
    (stage.root / "jobs.jsonl").write_text("".join(json.dumps({"harness": "codex"} | e) + "\n" for e in entries))
    return stage.root / "jobs.jsonl"


def batch(stage, *flags):
    done = agentsup(stage, "batch", stage.root / "jobs.jsonl", "--json", "--stagger=0", *flags)
    results = lines(done.stdout)
    assert len(results) == len({result["id"] for result in results})
    return done, {result["id"]: result["status"] for result in results}


def by_prompt(stage, **replies):
    stage.model = lambda request: replies.get(task(request), Say("Done."))


def asked(stage):
    return sorted(task(request) for request in stage.api.requests)


def test_a_rerun_skips_what_finished_and_takes_up_the_rest(stage):
    by_prompt(stage, b=NO_MODEL)
    write(stage, "a", "b", "c")
    for _ in range(2):
        done, statuses = batch(stage)
        assert (done.returncode, statuses) == (1, {"a": "succeeded", "b": "failed", "c": "succeeded"})
    assert asked(stage) == ["a", "b", "c"] and "b: failed" not in done.stderr
    by_prompt(stage)
    shutil.rmtree(min(stage.state.glob("runs/*")))  # As pruning would. It is the run of a.
    write(stage, {"prompt": "a", "id": "a"}, "b", {"id": "c", "prompt": "changed"})
    assert batch(stage, "--retry-failed")[0].returncode == 0 and asked(stage) == ["a", "b", "b", "c", "changed"]


def test_an_interrupted_job_is_resumed(stage):
    by_prompt(stage, a=HANG)
    process = start(stage, "batch", write(stage, "a", "b"), "-j1", "--json")
    until_busy(stage)
    process.send_signal(signal.SIGINT)
    done = finish(process)
    assert (done.returncode, [result["status"] for result in lines(done.stdout)]) == (130, ["cancelled", "pending"])
    by_prompt(stage)
    assert [a["rung"] for a in lines(batch(stage, "-j1")[0].stdout)[0]["attempts"]] == ["initial", "same_session"]


def test_two_batches_over_one_file_share_the_jobs(stage):
    names, together = [f"job{n}" for n in range(8)], threading.Barrier(4)
    stage.model = lambda request: (together.wait(60), Say("Done."))[1]
    both = [
        start(
            stage,
            "batch",
            write(stage, *names) if n == 0 else stage.root / "jobs.jsonl",
            "-j2",
            "--json",
            "--share-cwd",
        )
        for n in (0, 1)
    ]
    assert [len(lines(finish(process).stdout)) for process in both] == [8, 8] and asked(stage) == names


def test_a_required_job_stops_the_batch(stage):
    by_prompt(stage, b=NO_MODEL, a=NO_MODEL, z=NO_MODEL)
    write(stage, "a", "z", {"id": "b", "prompt": "b", "required": True}, "c")
    done, statuses = batch(stage, "-j1", "--notify", "cat >> notices")
    assert (done.returncode, statuses) == (1, {"a": "failed", "z": "failed", "b": "failed", "c": "pending"})
    assert [notice["fatal"] for notice in lines((stage.project / "notices").read_text())] == [False, True]


def test_an_auth_failure_parks_its_harness(stage):
    stage.model = lambda request: HttpError(401) if request.harness == "codex" else Say("Done.")
    write(
        stage,
        "a",
        "b",
        {"id": "c", "prompt": "c", "fallback": "claude"},
        {"id": "d", "prompt": "d", "harness": "gemini"},
    )
    assert batch(stage, "-j1", "--access=read")[1] == {"a": "failed", "b": "parked", "c": "succeeded", "d": "succeeded"}
    assert [request.harness for request in stage.api.requests] == ["codex", "claude", "gemini"]
    by_prompt(stage)
    assert batch(stage, "--access=read")[1]["b"] == "succeeded"


def test_jobs_held_back_by_a_cooldown_are_still_to_do(stage):
    by_prompt(stage, a=UsageLimit())
    write(stage, "a", "b")
    assert batch(stage, "-j1")[0].returncode == 1 and asked(stage) == ["a"]
    assert batch(stage, "--ignore-cooldown")[1]["b"] == "succeeded"


def test_a_job_with_a_rollback_has_its_directory_to_itself(stage):
    def model(request):
        name, log = task(request), stage.project / "log"
        return Say("Done.") if request.calls else Shell(f"echo {name} >> {log}; sleep 0.2; echo {name} >> {log}")

    stage.model = model
    (stage.project / "inner").mkdir()
    write(stage, "a", {"id": "b", "prompt": "b", "rollback": "true", "cwd": "inner"}, "c")
    assert batch(stage, "-j3", "--share-cwd")[0].returncode == 0
    assert (stage.project / "log").read_text().split()[-2:] == ["b", "b"]


def test_too_many_jobs_for_the_descriptor_limit(stage):
    path = write(stage, *map(str, range(50)))
    done = agentsup(
        stage, "batch", path, "-j50", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    )
    assert done.returncode == 2 and "-j 12 or less" in done.stderr and not stage.launches()


def test_errors_name_line_and_field_and_nothing_starts(stage):
    write(
        stage, "a", {"id": "b", "prompt": "b", "modle": "x"}, {"id": "c"}, "a", {"id": 5, "prompt": "e", "deadline": []}
    )
    done, _ = batch(stage)
    expected = [
        "line 2: unknown key 'modle' (did you mean 'model'",
        "line 3: prompt",
        "line 4: id 'a'",
        "line 5: deadline",
    ]
    assert done.returncode == 2 and all(part in done.stderr for part in expected) and not stage.launches()


JOBS = [
    {"id": "é", "harness": "codex", "prompt": "a\u2028b"},
    {"id": 2, "harness": "claude", "prompt": "c", "max_attempts": 3},
]
PLAIN = "".join(json.dumps(job, ensure_ascii=False) + "\n" for job in JOBS)


@pytest.mark.parametrize(
    "data",
    [
        PLAIN.encode("utf-8-sig"),
        PLAIN.replace("\n", "\r\n\r\n").encode("utf-16"),
        PLAIN.replace("\n", "\r").encode(),
        PLAIN.replace(": 3}", ": 3.0}").encode(),
        json.dumps(JOBS, indent=2, sort_keys=True).encode(),
    ],
)
def test_files_as_people_save_them_read_the_same(tmp_path, data):
    (tmp_path / "plain").write_text(PLAIN)
    (tmp_path / "saved").write_bytes(data)
    assert jobs.read(tmp_path / "saved", {}) == jobs.read(tmp_path / "plain", {})


@given(
    st.integers(0, len(PLAIN)),
    st.integers(0, 5),
    st.binary(max_size=4) | st.sampled_from([b"[" * 9000, rb"\ud800", rb"\u0000"]),
)
def test_a_damaged_file_is_read_or_refused_by_name(tmp_path_factory, at, cut, insert):
    path, data = tmp_path_factory.mktemp("jobs") / "jobs.jsonl", PLAIN.encode()
    path.write_bytes(data[:at] + insert + data[at + cut :])
    try:
        assert jobs.read(path, {})
    except UsageError as error:
        assert "jobs.jsonl" in str(error)


def test_a_parked_required_job_is_fatal(stage):
    by_prompt(stage, a=HttpError(401))
    write(stage, "a", {"id": "b", "prompt": "b", "required": True}, {"id": "c", "prompt": "c", "harness": "claude"})
    assert batch(stage, "-j1", "--notify", "cat >> notices")[1] == {"a": "failed", "b": "failed", "c": "pending"}
    assert [notice["fatal"] for notice in lines((stage.project / "notices").read_text())] == [False, True]
    assert asked(stage) == ["a"] and batch(stage, "-j1")[0].stderr.count("succeeded (1") == 2


def test_a_job_whose_run_was_pruned_gets_no_bare_prompt(stage, steps):
    stage.model = with_faults(steps, step_2=[NO_MODEL])
    write(stage, {"id": "a", "prompt": steps.task})
    batch(stage)
    agentsup(stage, "prune", "--older-than=0")
    assert batch(stage, "--retry-failed", "--after-effects=stop")[1] == {"a": "failed"} and len(stage.launches()) == 1
    assert batch(stage, "--retry-failed", "--after-effects=handoff")[1] == {"a": "succeeded"}
    assert "Check the workspace" in stage.api.requests[-1].messages[0]


def test_a_job_is_retried_where_it_began(stage, steps):
    stage.model = with_faults(steps, step_2=[NO_MODEL])
    path = write(stage, {"id": "a", "prompt": steps.task})
    batch(stage)
    assert agentsup(stage, "batch", path, "--retry-failed", cwd=stage.home).returncode == 0
    assert steps.counts(stage.project) == [1, 1, 1]


def test_a_job_finished_by_resume_is_finished_even_without_its_directory(stage, steps):
    stage.model = with_faults(steps, step_2=[NO_MODEL])
    (stage.project / "tree").mkdir()
    write(stage, {"id": "a", "prompt": steps.task, "cwd": "tree"})
    batch(stage)
    agentsup(stage, "resume", "last")
    agentsup(stage, "prune", "--older-than=0")
    shutil.rmtree(stage.project / "tree")
    assert batch(stage)[1] == {"a": "succeeded"} and len(stage.launches()) == 2


def test_several_arguments_in_one_string_are_refused(stage):
    (entry,) = jobs.read(write(stage, {"id": "a", "prompt": "a", "args": "--oss"}), {})
    assert entry.job.args == ("--oss",)
    with pytest.raises(UsageError, match="line 1: args") as refusal:
        jobs.read(write(stage, {"id": "a", "prompt": "a", "args": "--max-turns 3"}), {})
    assert "a list" in refusal.value.hint


def test_a_tilde_is_the_home_directory(stage, monkeypatch):
    monkeypatch.setenv("HOME", str(stage.home))
    (entry,) = jobs.read(write(stage, {"id": "a", "prompt": "a", "cwd": "~", "executable": "~/codex"}), {})
    assert (entry.job.cwd, entry.job.executable) == (str(stage.home), (str(stage.home / "codex"),))


@pytest.mark.parametrize("shape", ["[[%s[]]]", '{"id": 1, "args": [%s[]]}'])
def test_a_heap_of_arrays_is_refused_before_it_is_built(tmp_path, monkeypatch, shape):
    monkeypatch.setattr(jobs, "MAX_FILE", 2**23)
    (tmp_path / "jobs").write_text(shape % ("[]," * 2_000_000))
    tracemalloc.start()
    try:
        with pytest.raises(UsageError, match="line 1"):
            jobs.read(tmp_path / "jobs", {})
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 5 * (tmp_path / "jobs").stat().st_size
