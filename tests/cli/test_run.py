import json
import os
import re
import resource
import signal
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentsup import UsageError, options, values
from agentsup.cli import COMMANDS
from agentsup.options import OPTIONS
from agentsup.testing import Crash, HttpError, Say, UsageLimit
from tests.helpers import (
    AGENTSUP,
    HANG,
    agentsup,
    finish,
    git,
    in_turn,
    lines,
    script,
    start,
    task,
    until_busy,
    wait_for,
    with_faults,
)

HOSTILE = "[bold red]x[/] \x1b]0;title\x07\x1b[2J\x9b31m\n::error::boom\n ::add-mask::x ##[error]y ##vso[task.z]"


def test_stdout_is_the_answer_alone(stage, steps):
    stage.model = with_faults(steps, step_2=[Crash()])
    done = agentsup(stage, "run", "codex", "-", input=steps.task)
    assert (done.returncode, done.stdout) == (0, steps.answer + "\n")
    assert "harness_crash" in done.stderr and "resuming the session" in done.stderr and "\x1b" not in done.stderr
    assert agentsup(stage, "run", "codex", "-q", steps.task).stderr == ""


@pytest.mark.parametrize(
    ("reply", "code"), [(Crash(), 1), (HttpError(503), 75), (UsageLimit(), 75), (HttpError(401), 77), (HANG, 124)]
)
def test_a_failure_has_its_exit_code_its_json_and_a_hint(stage, reply, code):
    stage.model = in_turn(reply)
    done = agentsup(stage, "run", "codex", "Go.", "--json", "--max-attempts=1", "--tool-timeout=0.2")
    (result,) = lines(done.stdout)
    assert (done.returncode, result["status"], result["failure"]) == (code, "failed", result["attempts"][0]["failure"])
    assert done.stderr.splitlines()[-1].startswith("hint: ")


@pytest.mark.parametrize(
    ("words", "env", "code", "cause"),
    [
        (["Go.", "--executable=/no/such/codex"], {}, 127, "/no/such/codex"),
        (["Go."], {"PATH": "/nowhere"}, 127, "cannot find codex"),
        ([""], {}, 2, "prompt is empty"),
        ([], {}, 2, "prompt is empty"),
        (["Go.", "--cwd=/no/such/dir"], {}, 2, "/no/such/dir"),
        (["Go."], {"AGENTSUP_HOME": "/dev/null/state"}, 78, "/dev/null/state"),
        (["Go.", "--deadline=soon"], {}, 2, "'soon' is not a duration"),
        (["Go.", "--config=missing.toml"], {}, 2, "missing.toml"),
    ],
)
def test_a_mistake_gets_one_line_and_a_hint(stage, words, env, code, cause):
    done = agentsup(stage, "run", "codex", *words, env=env)
    line, hint = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (code, "") and cause in line and hint.startswith("hint: ")


def test_a_cli_that_cannot_be_executed_could_not_launch(stage):
    script(stage, "").chmod(0o644)
    done = agentsup(stage, "run", "codex", "Go.", "--executable", stage.root / "fake")
    assert done.returncode == 78 and "Permission denied" in done.stderr


def test_native_arguments_and_a_utf16_prompt_reach_the_cli(stage):
    cli = script(stage, 'echo "$@" > argv; cat > prompt; begin; end')
    argv = [*AGENTSUP, "run", "codex", "--executable", cli, "--", "-c", "a=b", "--json"]
    subprocess.run(argv, env=stage.env, cwd=stage.project, input="-Café".encode("utf-16"), check=True)
    assert (stage.project / "argv").read_text() == "exec -c a=b --json -\n"
    assert (stage.project / "prompt").read_text().startswith("-Café\n\nNobody")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_cancels_and_still_prints_the_result(stage, number):
    stage.model = in_turn(HANG)
    process = start(stage, "run", "codex", "Go.", "--json")
    until_busy(stage)
    process.send_signal(number)
    done = finish(process)
    result = json.loads(done.stdout)
    assert (done.returncode, result["status"], result["failure"]) == (128 + number, "cancelled", None)


def test_a_second_ctrl_c_skips_the_grace(stage):
    cli = script(stage, "trap 'touch termed' TERM; begin; touch busy; while :; do sleep 1; done")
    process = start(stage, "run", "codex", "Go.", "--executable", cli, "--grace=1h", "--json")
    until_busy(stage)
    process.send_signal(signal.SIGINT)
    wait_for((stage.project / "termed").exists)
    process.send_signal(signal.SIGINT)
    done = finish(process)
    assert (done.returncode, json.loads(done.stdout)["attempts"][0]["signal"]) == (130, 9) and "at once" in done.stderr


@pytest.mark.parametrize(("flag", "reply"), [("--events", HANG), ("--json", Say("Done."))])
def test_a_closed_stdout_ends_cleanly(stage, flag, reply):
    stage.model = in_turn(reply)
    reader, writer = os.pipe()
    os.close(reader)
    done = agentsup(stage, "run", "codex", "Go.", flag, stdout=writer)
    os.close(writer)
    assert done.returncode == 141 and "cannot write to stdout" in done.stderr


@pytest.mark.parametrize("last_record", [None, "run_started", "attempt_started", "attempt_ended"])
def test_a_full_disk_ends_cleanly_and_hides_no_failure(stage, last_record):
    def limit():  # To a writer this is a full disk, and it needs no mount.
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    cli = script(stage, "touch launched; begin; sleep 300 & exit 1")
    words = ["run", "codex", "Go.", "--executable", cli, "--backoff=0"]
    agentsup(stage, *words)
    (stage.project / "launched").unlink()
    journal = next(stage.state.glob("runs/*/journal.jsonl")).read_bytes()
    # Room up to that record, with some to spare, since times and delays vary in length.
    room = journal.index(b"\n", journal.index(last_record.encode())) + 30 if last_record else 0
    done = agentsup(stage, *words, preexec_fn=limit)
    launched = (stage.project / "launched").exists()
    assert done.returncode == (1 if launched else 78) and "cannot write to" in done.stderr
    assert ("harness_crash" in done.stderr) == launched == (last_record in ("attempt_started", "attempt_ended"))


def test_a_secret_reaches_no_message_journal_or_result(stage):
    secret = "sk-planted-0123456789abcdef"
    failed = json.dumps({"type": "turn.failed", "error": {"message": f"unexpected status 401: bad key {secret}"}})
    notice = json.dumps({"type": "error", "message": f"Reconnecting... {secret}"})
    cli = script(stage, f"echo {secret} >&2; begin; echo '{notice}'; echo '{failed}'; exit 1")
    done = agentsup(stage, "run", "codex", "Go.", "--executable", cli, "--events", "-v", env={"MY_KEY": "in-the-env"})
    assert "said: unexpected status 401: bad key [redacted]" in done.stderr
    assert secret not in done.stdout + done.stderr + next(stage.state.glob("runs/*/journal.jsonl")).read_text()
    assert not any(b"in-the-env" in path.read_bytes() for path in stage.state.rglob("*") if path.is_file())
    assert stage.state.stat().st_mode & 0o777 == 0o700


def test_agent_text_stays_text(stage):
    stage.model = in_turn(Say(HOSTILE))
    assert agentsup(stage, "run", "codex", "Go.").stdout == HOSTILE + "\n"
    in_ci = agentsup(stage, "run", "codex", "Go.", "-v", env={"GITHUB_ACTIONS": "true"})
    as_json = agentsup(stage, "run", "codex", "Go.", "--json").stdout
    assert json.loads(as_json)["text"] == HOSTILE
    assert not re.search(r"(?m)[\x1b\x9b\x07]|^\s*::|##\w*\[", in_ci.stdout + in_ci.stderr + as_json)


@pytest.mark.parametrize("no_color", ["", "1"])
def test_the_live_view_on_a_terminal(stage, no_color):
    stage.model = in_turn([Say(HOSTILE), HANG], HttpError(503))
    terminal, device = os.openpty()
    env = {"TERM": "xterm", "COLUMNS": "150", "NO_COLOR": no_color}
    process, screen = start(stage, "run", "codex", "Go.", "-v", "--backoff=90", env=env, stderr=device), ""
    os.close(device)
    for awaited, action in (
        (r"attempt 1 · codex.*\n.*shell: setsid", stage.kill),
        (r"\ds to go", process.terminate),
    ):
        while not re.search(awaited, screen):
            screen += os.read(terminal, 65536).decode(errors="replace")
        action()
    assert finish(process).returncode == 143 and "[bold red]x[/]" in screen and "title" not in screen
    assert bool(re.search(r"\x1b\[3\dm", screen)) != bool(no_color)
    os.close(terminal)


def test_config_gives_defaults_and_flags_win(stage):
    stage.model = in_turn(Crash())
    (stage.home / ".config/agentsup").mkdir(parents=True)
    (stage.home / ".config/agentsup/config.toml").write_bytes('max-attempts = 2\r\nbackoff = "0s"'.encode("utf-16"))
    (stage.project / "agentsup.toml").write_text("max-attempts = 3")
    counts = [
        json.loads(agentsup(stage, "run", "codex", "Go.", "--json", *more).stdout)
        for more in ([], ["--max-attempts=1"])
    ]
    assert [len(result["attempts"]) for result in counts] == [2, 1]


def test_a_mistyped_key_is_named_with_the_nearest(stage):
    (stage.root / "config.toml").write_text('idle_timout = "1m"')
    done = agentsup(stage, "run", "codex", "Go.", "--config", stage.root / "config.toml")
    assert done.returncode == 2 and "'idle_timout'" in done.stderr and "did you mean 'idle_timeout'" in done.stderr


@pytest.mark.parametrize(
    ("text", "seconds"), [("90", 90), ("90s", 90), ("15m", 900), ("1h30m", 5400), ("1.5H", 5400), ("20ms", 0.02)]
)
def test_durations(text, seconds):
    assert values.TIME.parse(text) == seconds


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text("0123456789.dhms-e kG"), st.lists
)


@given(st.dictionaries(st.sampled_from(list(OPTIONS)), VALUES, max_size=2))
def test_any_setting_is_taken_or_named(raw):
    try:
        assert options.convert(raw, "here", OPTIONS).keys() <= raw.keys()
    except UsageError as error:
        assert any(key in str(error) for key in raw)


def test_notify_gets_a_notice_without_the_clis_words(stage):
    stage.model = in_turn(HttpError(401, "private words"))
    agentsup(stage, "run", "codex", "Go.", "--notify", "cat > notice")
    notice = json.loads((stage.project / "notice").read_text())
    assert set(notice) == {"message", "class", "resets_at", "fatal", "harness", "run_id"}
    assert (notice["class"], notice["fatal"]) == ("auth", True) and "private" not in notice["message"]


def test_a_plain_run_imports_nothing_it_does_not_use(stage):
    code = "import sys; from agentsup.cli import main; main(sys.argv[1:]); print(*sys.modules)"
    modules = subprocess.check_output(
        [sys.executable, "-c", code, "run", "codex", "Go."], env=stage.env, text=True
    ).split()
    unwanted = r"rich|psutil|asyncio|temporalio|agentsup\.(bench|batch|testing|wrap)|agentsup_harnesses\.claude"
    assert "agentsup.engine" in modules and not [name for name in modules if re.match(unwanted, name)]


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_with_examples(stage, command):
    assert f"examples:\n  agentsup {command}" in agentsup(stage, command, "--help").stdout


def test_the_demo(stage):
    done = agentsup(stage, "demo", env={"PATH": "/nowhere"})
    assert done.returncode == 0 and "simulated" in done.stdout and "recovered from harness_crash" in done.stderr
    assert done.stdout.splitlines()[-1].strip().startswith("agentsup run codex")


def test_doctor_spends_nothing(stage):
    (stage.root / "bin/gemini").unlink()
    report = json.loads(agentsup(stage, "doctor", "--json").stdout)
    simulated = ["0.0.0-simulated"] * 2
    assert [cli["version"] for cli in report["clis"]] == [*simulated, None, *simulated, simulated[0]]
    assert report["containment"] == "full" and not stage.api.requests


@pytest.mark.parametrize(
    ("command", "limit"),
    [("run codex -", "8 MiB"), ("run codex Go. --config /dev/zero", "1 MiB"), ("batch /dev/zero", "64 MiB")],
)
def test_endless_input_is_refused_at_its_limit(stage, command, limit):
    with open("/dev/zero") as endless:
        done = agentsup(stage, *command.split(), stdin=endless)
    assert done.returncode == 2 and limit in done.stderr


@pytest.mark.parametrize(
    ("options", "code", "asked", "left"),
    [
        ([], 2, [], b"the diff"),
        (["--stdin"], 0, ["Review this\n\nthe diff"], b""),
        (["--no-stdin"], 0, ["Review this"], b"the diff"),
    ],
)
def test_piped_data_beside_a_prompt_is_refused_unless_a_flag_says_whose_it_is(stage, options, code, asked, left):
    stage.model = in_turn(Say("Done."))
    (stage.root / "diff").write_text("the diff")
    with (stage.root / "diff").open("rb", buffering=0) as piped:
        done = agentsup(stage, "run", "claude", "Review this", *options, stdin=piped)
        assert (done.returncode, list(map(task, stage.api.requests)), piped.read()) == (code, asked, left)


def test_an_open_pipe_that_stays_empty_is_fine(stage, steps):
    reader, writer = os.pipe()
    with open(reader) as piped, open(writer, "w"):
        assert agentsup(stage, "run", "claude", steps.task, stdin=piped).returncode == 0


def test_config_files_are_layered_and_may_name_the_harness(stage, steps):
    (stage.root / "one.toml").write_text('harness = "codex"\nmodel = "gpt-5.2"\nmax-tokens = 1\nlinger = 1')
    (stage.root / "two.toml").write_text("linger = 2")
    configs = ["--config", stage.root / "one.toml", "--config", stage.root / "two.toml", "--events"]
    begun = lines(agentsup(stage, "run", steps.task, *configs).stdout)[0]
    assert [begun["job"]["model"], begun["policy"]["max_tokens"], begun["policy"]["linger"]] == ["gpt-5.2", 1, 2]
    assert lines(agentsup(stage, "run", "claude", steps.task, *configs).stdout)[0]["job"]["model"] is None


def test_no_fallback_switches_off_that_of_the_config_and_resume_takes_a_new_one(stage):
    stage.model = lambda request: HttpError(401) if request.harness == "codex" else Say("Done.")
    (stage.root / "config.toml").write_text('fallback = "claude"\naccess = "read"')
    assert (
        agentsup(stage, "run", "codex", "Go.", "--config", stage.root / "config.toml", "--no-fallback").returncode == 77
    )
    result = json.loads(agentsup(stage, "resume", "last", "--json", "--model=other", "--fallback=gemini").stdout)
    assert [(each["harness"], each["model"]) for each in result["attempts"]][1] == ("codex", "other")
    assert (result["status"], result["harness"]) == ("succeeded", "gemini")


@pytest.mark.parametrize("flag", ["--schema=~no-such-user/schema.json", "--rollback=echo \udcff"])
def test_an_odd_path_or_command_is_refused_without_a_traceback(stage, flag):
    assert (agentsup(stage, "run", "codex", "Go.", flag).returncode, stage.launches()) == (2, [])


@pytest.fixture
def latin_1(stage):
    """A folder whose name is not UTF-8. `link` leads to it."""
    folder = stage.project / os.fsdecode(b"caf\xe9")
    try:
        folder.mkdir()
    except OSError:
        pytest.skip("this file system takes no such name")
    (stage.project / "link").symlink_to(folder)
    return folder


def test_a_link_to_a_folder_that_is_not_utf8_is_refused_where_its_name_would_be_stored(stage, repository, latin_1):
    stage.model = in_turn(Say("Done."))
    (stage.project / "jobs.jsonl").write_text('{"id": 1, "harness": "codex", "prompt": "Go.", "cwd": "link"}')
    for words in (["run", "codex", "Go.", "--cwd=link"], ["batch", "jobs.jsonl"]):
        done = agentsup(stage, *words)
        assert (done.returncode, stage.launches()) == (2, []) and "caf\\xe9 is not valid UTF-8" in done.stderr
    assert agentsup(stage, "run", "codex", "Go.", "--cwd=link", "--no-changes").returncode == 0


@pytest.mark.parametrize(("name", "flag"), [("caf\udce9", "--verify=true"), ("link", "--worktree")])
def test_a_state_directory_that_is_not_utf8_is_refused_where_it_would_be_stored(stage, repository, latin_1, name, flag):
    stage.model = in_turn(Say("Done."))
    env = {"AGENTSUP_HOME": str(stage.project / name)}
    done = agentsup(stage, "run", "codex", "Go.", flag, env=env)
    assert (done.returncode, stage.launches()) == (2, [])
    assert "caf\\xe9 is not valid UTF-8" in done.stderr and "AGENTSUP_HOME" in done.stderr
    assert agentsup(stage, "run", "codex", "Go.", env=env).returncode == 0
    assert json.loads(agentsup(stage, "doctor", "--json", env=env).stdout)["writable"]


def test_a_worktree_of_a_repository_that_is_kept_in_such_a_folder_is_refused(stage, repository, latin_1):
    git(stage, "init", "-q", f"--separate-git-dir={latin_1}/git")
    done = agentsup(stage, "run", "codex", "Go.", "--worktree")
    assert (done.returncode, stage.launches()) == (2, []) and "caf\\xe9/git is not valid UTF-8" in done.stderr


def test_a_pipe_in_place_of_a_clis_configuration_holds_nothing_up(stage):
    (stage.project / ".gemini").mkdir()
    os.mkfifo(stage.project / ".gemini/settings.json")
    assert agentsup(stage, "run", "gemini", "Go.").returncode == 0
