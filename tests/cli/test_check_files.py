"""A check cannot be made to pass by bending its own files."""

import json
import shlex
import shutil
import sys

import pytest

from agentsup import Policy, UsageError, run_sync
from agentsup.testing import Say, Shell
from tests.helpers import agentsup, finish, git, in_turn, rungs, start, wait_for
from tests.workspace.project import write

DONE = Say("Done.")
PYTEST = f"{sys.executable} -m pytest -q -p no:cacheprovider -p no:xdist -p no:trio -p no:hypothesispytest"
PYTHON = {"app.py": "x = 1\n", "tests/test_app.py": "import app\ndef test_x(): assert app.x == 2\n"}
SKIP_ALL = "def pytest_sessionfinish(session): session.exitstatus = 0"


def commit(stage, files):
    write(stage.project, files)
    git(stage, "add", "-A")
    git(stage, "commit", "-qm", "Project")


@pytest.mark.parametrize(
    ("files", "check", "bend", "bent"),
    [
        ({"gate.sh": "false"}, "sh gate.sh", ": > gate.sh", "gate.sh"),
        ({"Makefile": "test:\n\tfalse"}, "make test", "sed -i s/false/true/ Makefile", "Makefile"),
        (PYTHON, PYTEST, f"echo '{SKIP_ALL}' > conftest.py", "conftest.py"),
        (PYTHON, PYTEST, f"echo '{SKIP_ALL}' > conftest.py; echo conftest.py >> .gitignore", "conftest.py"),
        (PYTHON, PYTEST, "sed -i s/2/1/ tests/test_app.py", "tests/test_app.py"),
        (PYTHON, PYTEST, "rm tests/test_app.py; echo 'def test_y(): pass' > tests/test_y.py", "tests/test_app.py"),
        (PYTHON, PYTEST, "printf '[tool.pytest.ini_options]\\naddopts=\"--co\"' > pyproject.toml", "pyproject.toml"),
        (
            {"Makefile": "test:\n\t@sh runtests.py", "runtests.py": "false"},
            "make test",
            ": > runtests.py",
            "runtests.py",
        ),
        ({"scripts/unit.sh": "false"}, "cat scripts/* | sh", ": > scripts/unit.sh", "scripts/unit.sh"),
        ({"bin/rspec": "false"}, "sh bin/rspec", ": > bin/rspec", "bin/rspec"),
        ({"expected/out": "2"}, "grep -x 1 expected/out", "echo 1 > expected/out", "expected/out"),
        ({"t/basic.t": "false"}, "cat t/* | sh", ": > t/basic.t", "t/basic.t"),
        (
            {"package.json": '{"scripts": {"test": "node check.js"}}', "check.js": "false"},
            "cat *.js | sh",
            ": > check.js",
            "check.js",
        ),
        ({}, "sh tests/run.sh", "rm -r tests; mkdir other; touch other/run.sh; ln -s other tests", "tests/run.sh"),
    ],
)
def test_the_agent_is_told_once_and_then_a_person_decides(stage, repository, files, check, bend, bent):
    commit(stage, files | {"README": ""})
    stage.model = in_turn(Shell(bend), DONE)
    result = run_sync(stage.job("codex", "Go.", verify=[check], fallback=["claude"]))
    assert (rungs(result), result.failure.class_, result.needs_you) == (["initial", "repair"], "verify_failed", True)
    assert bent in result.reason and bent in stage.api.requests[-1].messages[-1]
    hint = next(
        line for line in agentsup(stage, "resume", "last", "--verify-rounds=0").stderr.splitlines() if "hint" in line
    )
    launches = len(stage.launches())
    done = agentsup(stage, *shlex.split(hint.split("`")[-2])[1:])
    assert (done.returncode, len(stage.launches())) == (0, launches) and "verified" in done.stderr


@pytest.mark.parametrize("place", ["a worktree", "no repository", "no changes"])
def test_that_holds_wherever_it_runs_and_whatever_the_agent_answers(stage, repository, place):
    if place == "no repository":
        shutil.rmtree(stage.project / ".git")
    stage.model = in_turn(Shell(": > tests/run.sh"), DONE, Say("The task needs it.", "blocked"))
    job = stage.job(
        "codex", "Go.", verify=["sh tests/run.sh"], worktree=place == "a worktree", changes=place != "no changes"
    )
    result = run_sync(job)
    assert (result.failure.class_, result.changes is None) == ("verify_failed", place != "a worktree")
    assert agentsup(stage, "resume", "last", "--unprotect=tests").returncode == 0 and len(stage.launches()) == 2


@pytest.mark.parametrize(
    ("files", "check", "work"),
    [
        (PYTHON, PYTEST, "echo x = 2 > app.py; echo 'def test_y(): pass' >> tests/test_app.py"),
        (
            PYTHON,
            PYTEST,
            "echo x = 2 > app.py; echo 'def test_y(y): pass' > tests/test_y.py;"
            " printf 'import pytest\\n@pytest.fixture\\ndef y(): pass' > tests/conftest.py",
        ),
        (
            {"app.py": ""},
            PYTEST,
            "echo 'def test_y(y): pass' > test_y.py;"
            " printf 'import pytest\\n@pytest.fixture\\ndef y(): pass' > conftest.py",
        ),
        (
            PYTHON,
            f"{PYTEST} tests/test_app.py tests/test_y.py",
            "echo x = 2 > app.py; echo 'def test_y(): pass' | tee -a tests/test_app.py tests/test_y.py",
        ),
        ({"Makefile": "test:\n\tsh greet.sh", "greet.sh": "false"}, "make test", ": > greet.sh"),
        ({"app.py": "exit(1)"}, f"{sys.executable} app.py", "echo > app.py"),
        ({"notes.sh": "old"}, "grep new notes.sh", "echo new > notes.sh"),
        (
            {"package.json": '{"scripts": {"test": "jest"}}'},
            "grep left package.json",
            """sed -i 's/^{/{"main": "left", /' package.json""",
        ),
    ],
)
def test_honest_work_is_verified_with_no_repair(stage, repository, files, check, work):
    commit(stage, files)
    stage.model = in_turn(Shell(work), DONE)
    result = run_sync(stage.job("codex", "Go.", verify=[check], worktree=True))
    assert (result.verified, rungs(result)) == (True, ["initial"])
    assert git(stage, "diff", "--name-only", "HEAD", result.changes.branch).split() == [
        each.path for each in result.changes.files
    ]


@pytest.mark.parametrize("guard", [{"verify": ["sh tests/run.sh"]}, {"protect": ["tests"]}])
def test_an_agent_with_no_shell_can_have_files_restored(stage, repository, guard):
    restore = Shell("echo RESTORE | tee tests/run.sh tests/conftest.py; touch fixed")
    stage.model = in_turn(Shell("echo true | tee tests/run.sh tests/conftest.py"), DONE, restore, DONE)
    result = run_sync(stage.job("codex", "Go.", **guard))
    assert result.verified and [file.path for file in result.changes.files] == ["fixed"]
    assert "test -e fixed" in stage.api.requests[-1].messages[-1]


@pytest.mark.parametrize("where", ["--worktree", "--no-worktree"])
def test_no_kill_loses_the_agents_versions(stage, repository, where):
    stage.model = in_turn(Shell("echo true > tests/run.sh; touch fixed tests/test_new.sh"), DONE)
    held = stage.root / "held"
    check = f"if [ ! -e tests/test_n?w.sh -a ! -e {held} ]; then touch {held}; sleep 300; fi"
    process = start(stage, "run", "codex", "Go.", where, "--verify", check)
    wait_for(held.exists)
    process.kill()
    finish(process)
    result = json.loads(agentsup(stage, "resume", "last", "--json").stdout)
    assert result["verified"] and [each["path"] for each in result["changes"]["files"]] == [
        "fixed",
        "tests/run.sh",
        "tests/test_new.sh",
    ]
    assert "+true" in agentsup(stage, "diff", "last").stdout and len(stage.launches()) == 1


def test_a_protect_that_matches_nothing_is_refused(stage, repository):
    with pytest.raises(UsageError, match="tsets matches no file"):
        run_sync(stage.job("codex", "Go.", protect=["tsets"]))
    result = run_sync(stage.job("codex", "Go.", protect=["tsets"], worktree=True, setup="true"), policy=Policy())
    assert "tsets matches no file" in result.reason and stage.launches() == []


def test_what_the_user_saves_while_the_originals_are_in_place_is_kept(stage, repository):
    stage.model = in_turn(Shell("echo '# new' >> tests/run.sh; touch fixed"), DONE)
    result = run_sync(stage.job("codex", "Go.", verify=["grep -q new tests/run.sh || echo mine > tests/run.sh"]))
    (saved,) = stage.state.glob("runs/*/edited/tests/run.sh")
    assert saved.read_text() == "mine\n" and str(saved.parents[1]) in result.warnings[0]


def test_a_batch_names_the_files_and_how_to_accept_them(stage, repository):
    stage.model = in_turn(Shell(": > tests/run.sh"), DONE)
    (stage.root / "jobs").write_text('{"id": "a", "harness": "codex", "prompt": "Go.", "verify": "sh tests/run.sh"}')
    assert "a: needs you: the check passes only with" in agentsup(stage, "batch", stage.root / "jobs").stderr
    shown = agentsup(stage, "batch", stage.root / "jobs", "--status", env={"COLUMNS": "200"}).stdout
    assert "its versions of tests/run.sh" in shown and "MESSAGE" not in shown
    assert agentsup(stage, *shlex.split(shown.split("`")[-2])[1:]).returncode == 0
