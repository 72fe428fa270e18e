"""What has been released keeps working. `surface.txt` only ever grows, and `stored/` never changes."""

import inspect
import json
import shutil
import subprocess
import sys
import zipfile
from importlib import import_module

import agentsup as api
from agentsup import testing
from agentsup.batch import jobs
from agentsup.bench.overhead import Figure
from agentsup.bench.recovery import Row
from agentsup.cli import COMMANDS, Parser
from tests.helpers import ROOT, agentsup, lines

STORED = ROOT / "tests/stored/v1"


def arguments(path, function):
    """With their places, for those that can be given by position."""
    for place, argument in enumerate(inspect.signature(function).parameters.values()):
        yield f"{path}({'*' if argument.kind is argument.KEYWORD_ONLY else place}, {argument.name})"


def surface():
    for module in (api, api.aio, testing):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            yield path
            if inspect.isfunction(value):
                yield from arguments(path, value)
            elif inspect.isclass(value) and issubclass(value, api.FailureClass):
                yield from (f"{path}: {member}" for member in value)
            elif inspect.isclass(value):
                yield from (f"{path}.{member}" for member in vars(value) if not member.startswith("_"))
                if value is api.Job or module is testing:  # What users construct.
                    yield from arguments(path, value)
                yield from (f"{path} in JSON: {field}" for field in getattr(value, "__struct_encode_fields__", ()))
    yield from (f"agentsup bench in JSON: {field}" for row in (Row, Figure) for field in row.__struct_fields__)
    for command in COMMANDS:
        import_module(f"agentsup.cli.{command}").configure(parser := Parser(command, ""))
        yield from (f"agentsup {command} {flag}" for flag in parser._option_string_actions)


def test_the_public_surface_is_as_pinned():
    assert sorted(set(surface())) == (ROOT / "tests/surface.txt").read_text().splitlines()


def test_version_1_of_a_run_and_its_recordings_opens_whole(stage):
    shutil.copytree(STORED, stage.state)
    stored = lines(next(STORED.glob("runs/*/journal.jsonl")).read_text())[-1]["result"]
    assert json.loads(agentsup(stage, "show", "last", "--json").stdout).items() >= stored.items()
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


def test_the_wheel_works_outside_the_checkout(stage):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", stage.root], cwd=ROOT, check=True)
    site = stage.root / "sité packages"
    zipfile.ZipFile(next(stage.root.glob("*.whl"))).extractall(site)
    data = ["agentsup/py.typed", "agentsup_harnesses/py.typed", "agentsup_harnesses/gemini/read.toml"]
    assert all((site / name).exists() for name in data)
    assert agentsup(stage, "demo", env={"PYTHONPATH": str(site)}).returncode == 0
    assert list(site.glob("agentsup/testing/sim/__pycache__/codex.*"))
