"""The docs' examples run, and their tables are the code's."""

import json
import re
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

import agentsup as api
import agentsup_harnesses as harnesses
from agentsup import testing
from agentsup.cli import COMMANDS
from agentsup.decide.table import CLASSES, failure_from
from agentsup.options import OPTIONS
from agentsup.testing import Crash, Say, Shell
from agentsup_harnesses.verdict.failures import Finding
from tests.helpers import ROOT, agentsup, git, in_turn, lines, script, task
from tests.workspace.project import write

PAGES = {path.name: path.read_text() for path in (ROOT / "README.md", *ROOT.glob("docs/*.md"))}


def blocks(language):
    return [code for page in PAGES.values() for code in re.findall(rf"(?s)```{language}\n(.*?)```", page)]


def table(page, heading):
    """The rows of the table whose first column has this heading, by their first cell."""
    text = re.search(rf"(?m)^\| {heading} \|.*\n.*\n((?:\|.*\n)+)", PAGES[page])[1]
    rows = [[cell.strip() for cell in row.split("|")[1:-1]] for row in text.splitlines()]
    return {row[0].strip("`"): row[1:] for row in rows}


def names(cell):
    return tuple(re.findall(r"`(\w+)`", cell))


@pytest.mark.parametrize("code", blocks("python"), ids=range(len(blocks("python"))))
def test_the_python_examples_run(stage, code):
    stage.model = in_turn(Say("Done."))
    subprocess.run([sys.executable, "-c", code], env=stage.env, cwd=stage.project, check=True)


@pytest.fixture
def shell(stage, repository):
    """Runs commands as a reader would type them, in a repository whose `make test` passes once there is `fixed`."""
    (stage.root / "bin/agentsup").write_text(f'#!/bin/sh\nexec "{sys.executable}" -m agentsup "$@"\n')
    (stage.root / "bin/agentsup").chmod(0o755)
    (stage.project / "Makefile").write_text("test:\n\tsh tests/run.sh\n")
    git(stage, "add", ".")
    git(stage, "commit", "-qm", "Add a Makefile")
    git(stage, "branch", "-M", "main")
    env = stage.env | {"GITHUB_STEP_SUMMARY": str(stage.root / "summary.md")}
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return lambda code: subprocess.run(["sh", "-ec", code], env=env, cwd=stage.project, input="", **output)


def test_the_readmes_commands_run_and_its_transcript_is_real(stage, shell):
    def without_ids(text):
        return re.sub(r"\d{8}-\d{6}-\w{8}|\b[0-9a-f]{12}\b", "", text)

    (_, jobs), *typed = re.findall(r"(?m)^\$ (.*)\n((?:[^$].*\n)*)", "".join(blocks("console")))
    (stage.project / "jobs.jsonl").write_text(jobs)
    evening = [Shell("echo > fixed"), Crash(), Say("Fixed."), Say("Which licence do you want?", "question")]
    stage.model = in_turn(*evening, Shell("echo MIT > LICENCE"), Say("I have added the MIT licence."))
    for command, shown in typed:
        assert without_ids(shell(command).stdout) == without_ids(shown)
    done = shell(blocks("sh")[1])
    assert done.returncode == 0, done.stdout


def recipe(heading):
    section = re.search(rf"(?s)## {heading}.*?\n## ", PAGES["recipes.md"])[0]
    return "".join(re.findall(r"(?s)```bash\n(.*?)```", section))


def fixes(request):
    return Say("Fixed.") if request.calls else Shell("echo > fixed")


@pytest.mark.parametrize(("model", "code"), [(fixes, 0), (in_turn(Say("Fixed.")), 1)])
def test_the_recipe_for_ci(stage, shell, model, code):
    stage.model = model
    assert shell(recipe("A CI job")).returncode == code
    assert ("verify_failed" in (stage.root / "summary.md").read_text().replace("\\", "")) == bool(code)


def commit(stage, files):
    write(stage.project, files)
    git(stage, "add", ".")
    git(stage, "commit", "-qm", "Project")


def test_the_recipe_for_one_job(stage, shell):
    stage.model = fixes
    assert shell(recipe("One job")).returncode == 0 and (stage.project / "fixed").exists()


def test_the_recipe_for_a_night_and_its_morning(stage, shell):
    commit(stage, {"Makefile": "test: test-parser test-lexer\ntest-%:\n\ttest -e $*\n"})
    stage.model = lambda request: Say("Done.") if request.calls else Shell(f"touch {task(request).split()[-1]}")
    done = shell(recipe("A night"))
    assert done.returncode == 0 and "b/parser" in done.stdout and "3 ready" in done.stdout
    assert git(stage, "ls-files", "parser", "lexer", "NEWS").split() == ["NEWS", "lexer", "parser"]


@pytest.mark.parametrize(("value", "code"), [(2, 0), (3, 1)])
def test_the_recipe_for_python(stage, shell, value, code):
    test = "import app\ndef test_x(): assert app.x == 2\n"
    commit(stage, {"src/app.py": "x = 1\n", "tests/test_app.py": test, ".gitignore": ".venv\n"})
    venv.create(stage.project / ".venv")
    (site,) = stage.project.glob(".venv/lib/*/site-packages")
    (site / "editable.pth").write_text(f"{stage.project / 'src'}\n{Path(pytest.__file__).parents[1]}\n")
    script(stage, "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 exec python -m pytest", "project/.venv/bin/pytest")
    stage.model = in_turn(Shell(f"echo x = {value} > src/app.py"), Say("Fixed."))
    assert shell(recipe("A Python project")).returncode == code


@pytest.mark.skipif(not shutil.which("npm"), reason="it needs Node")
def test_the_recipe_for_node(stage, shell):
    package = {"name": "app", "scripts": {"test": "node test.js"}, "dependencies": {"two": "file:two"}}
    files = {
        "package.json": json.dumps(package),
        "two/package.json": '{"version": "1.0.0"}',
        "two/index.js": "exports.x = 2",
    }
    test = "require('assert').equal(require('./app').x, 2)"
    write(
        stage.project, files | {"app.js": "", "test.js": test, ".gitignore": "node_modules", ".npmrc": "offline=true"}
    )
    path = f"PATH=$PATH:{Path(shutil.which('npm')).parent}\n"
    assert shell(path + "npm install --package-lock-only").returncode == 0
    commit(stage, {})
    stage.model = in_turn(Shell("echo 'exports.x = require(\"two\").x' > app.js"), Say("Fixed."))
    assert "succeeded, verified" in shell(path + recipe("A Node project")).stdout


def test_the_recipe_for_a_cheap_model(stage, shell):
    stage.model = lambda request: fixes(request) if len(stage.launches()) > 2 else Say("Fixed.")
    assert shell(recipe("A cheap model")).returncode == 0
    result = json.loads(agentsup(stage, "show", "last", "--json").stdout)
    assert [attempt["model"] for attempt in result["attempts"]] == ["haiku", "haiku", "opus"]


def test_the_recipe_for_structured_output(stage, shell):
    stage.model = in_turn(Say("Three."), Say('{"count": 3}'))
    assert shell(recipe("Structured output")).returncode == 0
    assert json.loads((stage.project / "count.json").read_text()) == {"count": 3}


def test_the_example_jobs_and_config_are_accepted(stage):
    stage.model = in_turn(Say("Done."))
    (stage.project / "jobs.jsonl").write_text(blocks("json")[0])
    (stage.project / "config.toml").write_text("\n".join(sorted(blocks("toml"), reverse=True)))
    assert agentsup(stage, "batch", "jobs.jsonl", "--config=config.toml").returncode == 0


def test_the_table_of_classes():
    expected = {
        cls: [f.message[:-1], "yes" if f.retryable else "no", response.action.value, str(response.exit_code)]
        for cls, response in CLASSES.items()
        if (f := failure_from(Finding(cls, "")))
    }
    assert table("recovery.md", "Class") == expected


def test_the_tables_of_commands_and_options():
    assert list(table("commands.md", "Command")) == list(COMMANDS)
    defaults = {flag[2:].replace("-", "_"): row[0] for flag, row in table("commands.md", "Option").items()}
    assert sorted(defaults) == sorted(name for name, option in OPTIONS.items() if option.section)
    for name in api.Policy.__struct_fields__:
        if default := getattr(api.Policy(), name):
            assert OPTIONS[name].kind.parse(defaults[name]) == default


def test_the_python_page_has_the_whole_api():
    assert all(re.search(rf"`{name}\b", PAGES["python.md"]) for name in api.__all__ + testing.__all__)
    for name, (fields,) in table("python.md", "Class").items():
        assert names(fields) == getattr(api, name).__struct_fields__
    for name, (fields, _) in table("python.md", "Event").items():
        assert set(names(fields)) <= set(getattr(api, name).__struct_fields__)


def test_the_documented_json_fields(stage):
    stage.model = in_turn(testing.UsageLimit())
    agentsup(stage, "run", "codex", "Go.")
    documented = table("formats.md", "Command")
    for command in (["runs"], ["replay", "last"], ["cooldowns"], ["rules"], ["doctor"]):
        assert tuple(lines(agentsup(stage, *command, "--json").stdout)[0]) == names(documented[command[0]][0])


def test_the_tested_versions_are_the_pinned_ones():
    pinned = json.loads((ROOT / "tests/live/clis/package.json").read_text())["dependencies"]
    others = json.loads((ROOT / "tests/live/clis/other/package.json").read_text())["dependencies"]
    for harness in harnesses.every():
        versions = [harness.tested or "none", *harness.also_tested.values()]
        assert table("clis.md", "Harness")[harness.name][1] == ", ".join(versions)
        assert harness.also_tested.items() <= others.items()
        assert pinned.get(harness.package) == harness.tested and (harness.tested or "") in PAGES["README.md"]


@pytest.mark.parametrize("page", PAGES)
def test_links_and_paths_lead_somewhere(page):
    folder = ROOT if page == "README.md" else ROOT / "docs"
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", PAGES[page]):
        assert (target := folder / (path or page)).exists()
        assert not anchor or re.search(rf"(?im)^#+ {anchor.replace('-', ' ')}$", target.read_text())
    assert all((ROOT / path).exists() for path in re.findall(r"`((?:supervisor|harnesses|tests)/\S+)`", PAGES[page]))
