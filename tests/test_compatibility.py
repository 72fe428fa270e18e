"""What has been released keeps working. `surface.txt` has what the user docs show, and `stored/` never changes."""

import inspect
import io
import json
import re
import shutil
import subprocess
import sys
import zipfile
from contextlib import redirect_stderr, redirect_stdout

import pytest

import agentsup as api
from agentsup import testing
from agentsup.batch import jobs
from agentsup.cli import main
from tests.helpers import ROOT, agentsup, lines
from tests.stored.samples import SAMPLES, holds, restore

STORED = SAMPLES / "v1"
PINNED = (ROOT / "tests/surface.txt").read_text().splitlines()
USER_DOCS = "".join(
    page.read_text() for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")) if page.name != "architecture.md"
)
PYTHON_PAGE = (ROOT / "docs/python.md").read_text()
# How many arguments the docs give by position.
BY_POSITION = {"Job": 2, "run": 1, "run_sync": 1, "Stage": 1, "Say": 1, "Shell": 1}


def is_shown(name, owner):
    """In the row of its class, if the Python page has one, and else anywhere in that page's code."""
    row = re.search(rf"(?m)^\| `{owner}` \|(.*?)\|", PYTHON_PAGE)
    has_fields = row and owner in api.__all__
    code = "".join(re.findall(r"(?s)```.*?```|`[^`]*`", row[1] if has_fields else PYTHON_PAGE))
    return bool(re.search(rf"\b{name}\b", code)) or f".{name}()" in PYTHON_PAGE


def arguments(path, function):
    for place, name in enumerate(inspect.signature(function).parameters):
        if place < BY_POSITION.get(function.__name__, 0):
            yield f"{path}({place}, {name})"
        elif is_shown(name, function.__name__):
            yield f"{path}({name}=)"


def printed_by(*words):
    """Only for words that end in `--help`, so that no command is carried out."""
    text = io.StringIO()
    with redirect_stdout(text), redirect_stderr(text), pytest.raises(SystemExit):
        main(words)
    return text.getvalue()


def commands():
    listing = printed_by("--help").partition("commands:\n")[2].partition("\n\n")[0]
    return re.findall(r"^  (\w+)", listing, re.MULTILINE)


def flags(command):
    for entry in re.findall(r"^  (-\S+(?: \S+)*)", printed_by(command, "--help"), re.MULTILINE):
        for flag in re.findall(r"(?:^|, )(-[\w-]+)", entry):
            yield flag
            # The help leaves out a switch's opposite. If there is one, it refuses a value.
            opposite = f"--no-{flag.removeprefix('--')}"
            if f"argument {opposite}:" in printed_by(command, f"{opposite}=value", "--help"):
                yield opposite


def surface():
    for module in (api, api.aio, testing):
        for name in module.__all__:
            value = getattr(module, name)
            path = f"{module.__name__}.{name}"
            yield path
            if inspect.isfunction(value) or name in BY_POSITION:
                yield from arguments(path, value)
            if value is api.FailureClass:
                yield from (f"{path}: {member}" for member in value)
            elif inspect.isclass(value):
                members = {*vars(value), *getattr(value, "__struct_fields__", ())}
                yield from (f"{path}.{member}" for member in members if member[0] != "_" and is_shown(member, name))
                if issubclass(value, api.Event) and value is not api.Event:
                    yield f"{path} in JSON has the type: {value.__struct_config__.tag}"
    for command in commands():
        shown = [flag for flag in flags(command) if re.search(rf"(?<![\w-]){flag}(?![\w-])", USER_DOCS)]
        yield from (f"agentsup {command} {flag}" for flag in shown)


def test_the_public_surface_is_as_pinned():
    assert sorted(set(surface())) == PINNED


def test_every_rule_that_is_listed_can_be_disabled(stage, steps):
    rules = sorted({rule["rule_id"] for rule in lines(agentsup(stage, "rules", "--json").stdout)})
    done = agentsup(stage, "run", "codex", steps.task, *(f"--disable-rule={rule}" for rule in rules))
    assert done.returncode == 0, done.stderr
    job = stage.job("codex", steps.task)
    assert api.run_sync(job, policy=api.Policy(disable_rule=rules)).status == "succeeded"
    with pytest.raises(api.UsageError, match="never-released"):
        api.run_sync(job, policy=api.Policy(disable_rule=[*rules, "codex/text/never-released"]))


def test_version_1_of_a_run_and_its_recordings_opens_whole(stage):
    shutil.copytree(STORED, stage.state)
    stored = lines(next(STORED.glob("runs/*/journal.jsonl")).read_text())[-1]["result"]
    assert holds(json.loads(agentsup(stage, "show", "last", "--json").stdout), stored)
    replayed = lines(agentsup(stage, "replay", "last", "--json").stdout)
    assert [r["failure"] for r in replayed] == [attempt["failure"] for attempt in stored["attempts"]]
    assert agentsup(stage, "resume", "last").stdout == "All steps are done.\n" and not stage.launches()


def test_version_1_of_the_cooldowns_still_holds_a_run_back(stage):
    shutil.copytree(STORED, stage.state)
    done = agentsup(stage, "run", "claude", "Go.")
    assert done.returncode == 75 and "2099-01-01" in done.stderr


def test_version_1_of_a_batch_is_not_run_again(stage):
    shutil.copytree(STORED, stage.state)
    path = stage.state / "jobs.jsonl"
    next(stage.state.glob("batches/*")).rename(stage.state / "batches" / jobs.batch_id(path))
    (result,) = lines(agentsup(stage, "batch", path, "--json").stdout)
    assert (result["id"], result["status"], stage.launches()) == ("steps", "succeeded", [])


def stored_records(stage):
    (journal,) = stage.state.glob("runs/*/journal.jsonl")
    return lines(journal.read_text())


def statuses(stage):
    return sorted(run["status"] for run in lines(agentsup(stage, "runs", "--json").stdout))


def assert_shows_every_record(stage, records):
    types = {record["type"] for record in records}
    events = lines(agentsup(stage, "show", "last", "--events").stdout)
    for record in records:
        if "launch" in record:  # Version 1 gave the target by its place among the job's.
            record["launch"]["target"] = {"harness": record["harness"], "model": record["model"]}
    assert holds([event for event in events if event["type"] in types], records)


@pytest.mark.parametrize("sample", ["v1-rollback", "v1-resumed"])
def test_version_1_of_a_finished_run_opens_whole(stage, steps, sample):
    restore(stage, sample)
    records = stored_records(stage)
    result = records[-1]["result"]
    assert statuses(stage) == ["succeeded"]
    assert_shows_every_record(stage, records)
    assert holds(json.loads(agentsup(stage, "show", "last", "--json").stdout), result)
    replayed = lines(agentsup(stage, "replay", "last", "--json").stdout)
    assert holds([each["failure"] for each in replayed], [attempt["failure"] for attempt in result["attempts"]])
    assert agentsup(stage, "resume", "last").stdout == steps.answer + "\n"
    assert stage.launches() == []


@pytest.mark.parametrize("sample", ["v1-abandoned", "v1-inherited"])
def test_version_1_of_an_unfinished_run_opens_whole(stage, sample):
    restore(stage, sample)
    assert statuses(stage) == ["abandoned"]
    assert_shows_every_record(stage, stored_records(stage))
    (replayed,) = lines(agentsup(stage, "replay", "last", "--json").stdout)
    assert replayed["state"] == "running"
    assert (stage.home / f".simulated/sessions/{replayed['session_id']}.json").exists()


@pytest.mark.parametrize("rung", ["same_session", "fresh_session"])
@pytest.mark.parametrize("sample", ["v1-abandoned", "v1-inherited"])
def test_version_1_of_an_unfinished_run_resumes_with_no_step_repeated(stage, steps, sample, rung):
    restore(stage, sample)
    before = stored_records(stage)
    if rung == "fresh_session":  # Then only the stored ledger knows what was done.
        stage.forget_sessions()
    result = json.loads(agentsup(stage, "resume", "last", "--json", "--backoff=0").stdout)
    assert (result["status"], result["attempts"][-1]["rung"]) == ("succeeded", rung)
    assert steps.counts(stage.project) == [1, 1, 1]
    assert stored_records(stage)[: len(before)] == before
    assert statuses(stage) == ["succeeded"]


def test_version_1_of_a_failed_job_is_retried_when_asked_with_no_step_repeated(stage, steps):
    restore(stage, "v1-failed-batch")
    path = stage.project / "jobs.jsonl"
    (folder,) = stage.state.glob("batches/*")
    saved = [json.loads(file.read_text()) for file in folder.iterdir()]
    folder.rename(folder.with_name(jobs.batch_id(path)))
    assert statuses(stage) == ["failed", "succeeded"]

    def results(*options):
        return {result["id"]: result for result in lines(agentsup(stage, "batch", path, "--json", *options).stdout)}

    assert holds(results(), {job["id"]: job["result"] for job in saved})
    assert stage.launches() == []
    retried = results("--retry-failed")["steps"]
    assert (retried["status"], retried["attempts"][-1]["rung"]) == ("succeeded", "same_session")
    assert (steps.counts(stage.project), len(stage.launches())) == ([1, 1, 1], 1)


def test_the_wheel_works_outside_the_checkout(stage):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", stage.root], cwd=ROOT, check=True)
    site = stage.root / "sité packages"
    zipfile.ZipFile(next(stage.root.glob("*.whl"))).extractall(site)
    data = ["agentsup/py.typed", "agentsup_harnesses/py.typed", "agentsup_harnesses/gemini/read.toml"]
    assert all((site / name).exists() for name in data)
    assert agentsup(stage, "demo", env={"PYTHONPATH": str(site)}).returncode == 0
    assert list(site.glob("agentsup/testing/sim/__pycache__/codex.*"))
