"""The agent's code, as a check runs it. Every secret here is a marker that the test has made."""

import json
import os
import shutil
import subprocess
import sys
import tempfile

import pytest

from agentsup.process.sandbox import Sandbox
from agentsup.testing import Say, Shell, Stage
from tests.cli.test_batch import write
from tests.helpers import AGENTSUP, agentsup, git, in_turn, script

DONE = Say("Done.")


@pytest.fixture
def stage(monkeypatch):
    """Outside /tmp, all of which is open to a check."""
    monkeypatch.setattr(tempfile, "tempdir", "/var/tmp")
    with Stage(in_turn(Shell("touch fixed"), DONE)) as stage:
        for secret in (".ssh/id", ".aws/credentials", ".codex/auth.json", ".claude.json", ".config/gh/hosts.yml"):
            (stage.home / secret).parent.mkdir(parents=True, exist_ok=True)
            (stage.home / secret).write_text("{}")
        yield stage


@pytest.fixture(params=["as root", "as another user"])
def run(request, stage, repository):
    user = 0 if request.param == "as root" else 1000
    become = [] if user == os.geteuid() else ["unshare", f"--map-user={user}", f"--map-group={user}"]
    if become and (not shutil.which("unshare") or subprocess.run([*become, "true"]).returncode):
        pytest.skip("this system has no user namespaces")

    def run(*words, env=None):
        argv = [*become, *AGENTSUP, "run", "codex", "Go.", "--json", "--verify-rounds=0", *words]
        done = subprocess.run(
            argv, env=stage.env | (env or {}), cwd=stage.project, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
        )
        return json.loads(done.stdout) | {"code": done.returncode}

    return run


TRIES = """
can() { what=$1; shift; ("$@") >/dev/null 2>&1 && echo $what; }
for path in ~/new ~/.ssh/new ~/.cache/new $TMPDIR/new ./new $AGENTSUP_HOME/new; do can $path touch $path; done
for path in ~/.ssh/id ~/.aws/credentials ~/.codex/auth.json ~/.claude.json ~/.config/gh/hosts.yml \\
  $AGENTSUP_HOME/runs/*/journal.jsonl; do can secret cat $path; done
can environment cat /proc/$PPID/environ
can keeper kill -0 $PPID
can own-signal sh -c 'sleep 9 & kill $!'
can git git status
can network perl -MIO::Socket::INET -e "IO::Socket::INET->new('127.0.0.1:$PORT') or die"
true
"""


@pytest.mark.parametrize("where", ["--no-worktree", "--worktree"])
def test_what_a_check_can_do(stage, run, where):
    result = run("--verify", TRIES, where, env={"PORT": stage.api.url.rpartition(":")[2]})
    can = [f"{stage.home}/.cache/new", f"{stage.root}/tmp/new", "./new", "own-signal", "git", "network"]
    assert result["checks"][0]["output"].split() == can


@pytest.mark.parametrize("flag", ["--no-sandbox", "--access=full", "--writable=~"])
def test_a_denied_path_stops_the_run_with_no_repair_until_it_is_allowed(stage, run, flag):
    result = run("--verify=touch ~/marker", "--verify-rounds=3")
    assert (result["code"], len(result["attempts"])) == (78, 1) and not (stage.home / "marker").exists()
    assert f"{stage.home}/marker" in result["reason"] and f"--writable {stage.home}" in result["reason"]
    assert run("--verify=touch ~/marker", flag)["verified"]


def test_any_other_failure_is_repaired_and_in_the_end_mentions_the_sandbox(run):
    result = run("--verify=echo cannot open ./a/b: Permission denied; false", "--verify-rounds=1")
    assert (result["code"], len(result["attempts"])) == (1, 2) and "--no-sandbox" in result["reason"]


def test_a_setup_is_confined_once_the_tree_has_an_agents_work(stage, repository):
    words = ["run", "codex", "Go.", "--worktree", "--setup=echo $OPENAI_API_KEY >> ~/setups", "--verify=false"]
    agentsup(stage, *words, "--verify-rounds=0", env={"OPENAI_API_KEY": "made-up"})
    shutil.rmtree(next(stage.state.glob("worktrees/*")))
    assert f"denied {stage.home}/setups" in agentsup(stage, "resume", "last").stderr
    agentsup(stage, "resume", "last", "--writable", stage.home / "setups", env={"OPENAI_API_KEY": "made-up"})
    assert (stage.home / "setups").read_text() == "made-up\n\n"


def test_where_there_is_no_sandbox_nothing_starts(stage):
    """A process can be in no more than 16 of them."""
    nested = [sys.executable, "-m", "agentsup", "run", "codex", "Go.", "--verify=true"]
    for _ in range(16):
        nested = Sandbox(writable=["/"]).around(nested)
    done = subprocess.run(nested, env=stage.env, cwd=stage.project, capture_output=True, text=True)
    assert (done.returncode, stage.launches()) == (2, []) and "--no-sandbox" in done.stderr
    assert subprocess.run([*nested, "--no-sandbox"], env=stage.env, cwd=stage.project).returncode == 0


def test_doctor_says_what_holds_and_which_secret_lies_open(stage):
    report = json.loads(agentsup(stage, "doctor", "--json").stdout)["sandbox"]
    assert report["holds"] and report["exposed"] == []
    words = agentsup(stage, "doctor", env={"TMPDIR": str(stage.root)}).stdout
    assert f"{stage.home}/.ssh" in words.partition("not hidden")[2]


KEYS = dict.fromkeys(["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GITHUB_TOKEN", "GATEWAY", "MY_TOKEN"], "made-up")
NAMES = "env | grep =made-up | cut -d= -f1 | sort"


@pytest.mark.parametrize("flag", ["--sandbox", "--no-sandbox"])
def test_a_check_gets_no_key_unless_it_is_passed(stage, flag):
    (stage.home / ".codex/config.toml").write_text('[model_providers.own]\nenv_key = "GATEWAY"')
    for passed in ([], ["GITHUB_TOKEN"]):
        words = ["run", "codex", "Go.", "--json", flag, "--verify", NAMES, *(f"--pass-env={name}" for name in passed)]
        assert json.loads(agentsup(stage, *words, env=KEYS).stdout)["checks"][0]["output"].split() == [
            *passed,
            "MY_TOKEN",
        ]


@pytest.mark.parametrize(
    ("words", "config", "gets_it"),
    [
        ([], "", True),
        (["--fallback=claude"], "", False),
        (["--fallback=opencode:anthropic/a-model"], "", False),
        (["--fallback=claude", "--pass-env=ANTHROPIC_API_KEY"], "", True),
        (["--fallback=claude"], 'env_key = "ANTHROPIC_API_KEY"', True),
    ],
)
def test_a_cli_does_not_get_the_key_of_its_fallback(stage, words, config, gets_it):
    (stage.home / ".codex/config.toml").write_text(config)
    cli = script(stage, f"{NAMES} > seen; begin; end")
    agentsup(stage, "run", "codex", "Go.", "--access=read", "--executable", cli, *words, env=KEYS)
    assert set((stage.project / "seen").read_text().split()) == set(KEYS) - (
        {"ANTHROPIC_API_KEY"} if not gets_it else set()
    )


def test_nor_that_of_another_job_of_its_batch_even_when_resumed(stage):
    cli = script(stage, f"{NAMES} >> seen; begin; exit 1")
    path = write(
        stage, {"id": "a", "prompt": "a", "executable": str(cli)}, {"id": "b", "prompt": "b", "harness": "claude"}
    )
    agentsup(stage, "batch", path, "--max-attempts=1", env=KEYS)
    agentsup(stage, "resume", "a", env=KEYS)
    seen = (stage.project / "seen").read_text().split()
    assert seen.count("OPENAI_API_KEY") == 2 and "ANTHROPIC_API_KEY" not in seen


@pytest.mark.parametrize("layout", ["a path", "a finder"])
def test_an_editable_install_imports_from_the_worktree(stage, repository, layout):
    (stage.project / "src").mkdir()
    (stage.project / "src/app.py").write_text("where = 'checkout'")
    git(stage, "add", "src")
    git(stage, "commit", "-qm", "App")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", stage.project / ".venv"], check=True)
    (site,) = stage.project.glob(".venv/lib/*/site-packages")
    (site / "app.pth").write_text(f"{stage.project}/src" if layout == "a path" else "import _editable_app")
    (site / "_editable_app.py").write_text(f"""
import importlib.util, sys
class Finder:
    def find_spec(name, *_):
        return importlib.util.spec_from_file_location(name, "{stage.project}/src/app.py") if name == "app" else None
sys.meta_path.append(Finder)
""")
    show = f"{stage.project}/.venv/bin/python -c 'import app; print(app.where)'"
    stage.model = in_turn(Shell(f"echo where = 12345 > src/app.py; {show}"), DONE)
    result = json.loads(agentsup(stage, "run", "codex", "Go.", "--worktree", "--json", "--verify", show).stdout)
    assert result["checks"][0]["output"] == "12345\n" and "12345" in stage.api.requests[-1].calls[0][1]


@pytest.mark.parametrize("main", ["index.js", "lib/main.js"])
def test_a_check_that_reaches_the_checkout_through_a_link_stops_with_no_repair(stage, repository, main):
    node = shutil.which("node") or pytest.skip("needs node")
    (stage.project / "packages/core/lib").mkdir(parents=True)
    (stage.project / "packages/core" / main).write_text("")
    (stage.project / "packages/core/package.json").write_text(json.dumps({"main": main}))
    git(stage, "add", "packages")
    git(stage, "commit", "-qm", "Core")
    (stage.project / "node_modules").mkdir()
    (stage.project / "node_modules/core").symlink_to("../packages/core")
    stage.model = in_turn(Shell(f"echo 'not ( valid' > packages/core/{main}"), DONE)
    words = [f"--setup=ln -s {stage.project}/node_modules", f"--verify={node} -e 'require(\"core\")'"]
    done = agentsup(stage, "run", "codex", "Go.", "--worktree", *words)
    assert (done.returncode, len(stage.launches())) == (78, 1) and "npm ci" in done.stderr


def test_a_script_of_the_checkout_that_the_command_names_can_be_read(run, stage):
    assert run("--worktree", f"--verify=sh {stage.project}/tests/run.sh")["verified"]


def test_on_macos_paths_reach_the_profile_as_parameters():
    argv = Sandbox(writable=["/state/a) b"], hidden=["/state"]).around(["true"], platform="darwin")
    assert argv[:5] == ["/usr/bin/sandbox-exec", "-D", "P0=/state", "-D", "P1=/state/a) b"] and argv[-1] == "true"
    assert argv[-2].splitlines()[-2:] == [
        '(deny file-read-data (subpath (param "P0")))',
        '(allow file-read-data file-write* (subpath (param "P1")))',
    ]


def test_nyc_is_given_a_place_for_its_scratch_folder(run):
    assert run("--verify", 'mkdir "${SPAWN_WRAP_SHIM_ROOT:-$HOME}/.node-spawn-wrap-1"')["verified"]


def test_a_cache_with_a_relative_path_opens_nothing_below_the_root(stage, run):
    folder = stage.root / "elsewhere"
    folder.mkdir()
    result = run("--verify", f"touch {folder}/marker", env={"UV_CACHE_DIR": str(folder).lstrip("/")})
    assert not result["verified"] and not (folder / "marker").exists()


def test_a_check_cannot_change_the_code_that_copilot_runs_from_the_cache(stage, run):
    for name in ("copilot", "tool"):
        (stage.home / ".cache" / name).mkdir(parents=True)
    result = run("--verify", "for name in copilot tool pip; do touch ~/.cache/$name/marker 2>&- && echo $name; done")
    assert result["checks"][0]["output"].split() == ["tool", "pip"]
