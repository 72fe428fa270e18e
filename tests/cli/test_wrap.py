import json
import shlex

import pytest

from agentsup.testing import Crash, Drop, HttpError, Poisoned, Say, UsageLimit
from agentsup_harnesses import identify
from tests.helpers import FIXTURES, agentsup, finish, in_turn, lines, script, start, wait_for, with_faults

STREAMS = {
    "codex": "codex exec --json",
    "claude": "claude -p --output-format stream-json --verbose",
    "gemini": "gemini -o stream-json",
    "cursor": "cursor-agent -p --output-format stream-json",
}


def wrap(stage, command, *options, **more):
    return agentsup(stage, "wrap", "--backoff=0", *options, "--", *shlex.split(command), **more)


def kind(event):
    return "open" if "init" in (event["type"], event.get("subtype")) or "thread" in event["type"] else event["type"]


@pytest.mark.parametrize("harness", STREAMS)
def test_several_attempts_look_like_one_turn(stage, steps, harness):
    stage.model = with_faults(steps, step_2=[Crash(), Drop()], step_3=[Poisoned()])
    done = wrap(stage, STREAMS[harness], input=steps.task)
    events = lines(done.stdout)
    kinds = [kind(event) for event in events]
    assert done.returncode == 0 and steps.counts(stage.project) == [1, 1, 1] and len(stage.launches()) == 4
    assert [k for k in kinds if k in ("open", "result", "turn.completed", "turn.failed", "error")] == [
        "open",
        kinds[-1],
    ]
    ids = [event["item"]["id"] for event in events if event["type"] == "item.completed"]
    assert len(ids) == len(set(ids)) and "earlier attempt" not in done.stdout
    first, last = (event.get("thread_id") or event["session_id"] for event in (events[0], events[-1]))
    assert first != last and f"agentsup: session {last}" in done.stderr


@pytest.mark.parametrize(
    "name",
    [
        "codex/success-shell-tool",
        "codex/auth-401",
        "codex/bad-flag",
        "claude/background-subagent",
        "claude/permission-denied",
        "gemini/slash-init-plain-text-line",
        "cursor/success-partial-output",
    ],
)
def test_one_attempt_passes_through_byte_for_byte(stage, name):
    folder, (harness, _) = FIXTURES / name, name.split("/")
    code = json.loads((folder / "case.json").read_text())["exit_code"]
    ours = 77 if name == "claude/permission-denied" else code  # The CLI calls it a success.
    program, _, flags = STREAMS[harness].partition(" ")
    cli = script(stage, f"cat '{folder}/stdout.jsonl'; cat '{folder}/stderr.txt' >&2; exit {code}", name=program)
    done = wrap(stage, f"{cli} {flags}", input="Go.")
    theirs = "".join(line for line in done.stderr.splitlines(True) if not line.startswith("agentsup: "))
    assert (done.stdout, done.returncode) == ((folder / "stdout.jsonl").read_text(), ours)
    assert theirs.strip() == (folder / "stderr.txt").read_text().strip()


@pytest.mark.parametrize("command", ["codex exec", "claude -p", "gemini -p", "cursor-agent -p"])
def test_text_output_is_the_answer(stage, steps, command):
    stage.model = with_faults(steps, step_2=[Crash()])
    assert wrap(stage, f"{command} '{steps.task}'").stdout == steps.answer + "\n"


@pytest.mark.parametrize(
    ("body", "code"), [("begin; printf '{\"ty'", 1), ("begin; kill -9 $$", 137), ("begin; exit 3", 3)]
)
def test_a_cut_off_turn_is_closed_and_fails(stage, body, code):
    done = wrap(stage, f"{script(stage, body, 'codex')} exec --json Go.")
    assert (done.returncode, [kind(e) for e in lines(done.stdout)]) == (code, ["open", "turn.started", "turn.failed"])


def test_a_lingering_cli_exits_0_and_its_answer_file_is_written(stage):
    done = wrap(stage, f"{script(stage, 'begin; end; sleep 300', 'codex')} exec -o out.txt Go.", "--linger=0.1")
    assert (done.returncode, done.stdout, (stage.project / "out.txt").read_text()) == (0, "Done.\n", "Done.")


def test_events_are_live_and_an_unread_stdout_stalls_no_watchdog(stage):
    cli = script(stage, "begin; until [ -e go ]; do sleep 0.01; done; seq 100000; sleep 300", "codex")
    process = start(stage, "wrap", "--idle-timeout=3", "--max-attempts=1", "--", cli, "exec", "--json", "Go.")
    assert "thread.started" in process.stdout.readline()
    (stage.project / "go").touch()
    wait_for(lambda: "run_ended" in next(stage.state.glob("runs/*/journal.jsonl")).read_text())
    assert "\n100000\n" in process.stdout.read() and finish(process).returncode == 124


def test_wrap_launches_despite_a_cooldown(stage):
    stage.model = in_turn(UsageLimit(), Say("Done."))
    assert [wrap(stage, "codex exec Go.").returncode for _ in range(2)] == [1, 0]


def test_a_fallback_replaces_the_commands_model(stage):
    stage.model = in_turn(HttpError(404), Say("Done."))
    assert wrap(stage, "codex exec -m big Go.", "--fallback=codex:small").stdout == "Done.\n"
    argv = json.loads(next(stage.state.glob("runs/*/attempt-2/case.json")).read_text())["argv"]
    assert "small" in argv and "big" not in argv
    assert wrap(stage, "codex exec Go.", "--fallback=claude").returncode == 2


@pytest.mark.parametrize(
    ("words", "notice"),
    [
        ("login", ""),
        ("exec --novel word", "ambiguous"),
        ("exec --worktree Go.", "worktree"),
        ("exec --output-schema /dev/fd/63 Go.", "descriptor"),
    ],
)
def test_what_cannot_be_supervised_runs_unchanged(stage, words, notice):
    done = wrap(stage, f"{script(stage, 'echo $*; cat; exit 5', 'codex')} {words}", input="piped")
    assert (done.returncode, done.stdout) == (5, f"{words}\npiped")
    assert notice in done.stderr and bool(notice) == bool(done.stderr)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("/opt/bin/claude -p codex", ("claude", 1)),
        ("npx -y @openai/codex@latest exec", ("codex", 3)),
        ("npx -p @google/gemini-cli gemini -p x", ("gemini", 4)),
        ("npm exec @anthropic-ai/claude-code -- -p", ("claude", 4)),
        ("env CODEX_HOME=/x/codex codex exec", ("codex", 3)),
        ("sudo -u claude claude -p", ("claude", 4)),
        ("env A=b node lib/codex.js exec", ("codex", 4)),
    ],
)
def test_launchers_are_recognised(command, expected):
    harness, words = identify(command.split(), None)
    assert (harness.name, words) == expected


def test_input_that_is_not_utf8_is_passed_on(stage):
    stage.model = in_turn(Say("Done."))
    assert wrap(stage, "claude -p Review", input="caf\xe9", encoding="latin-1").returncode == 0
    assert stage.api.requests[0].messages == ["Review\ncaf\ufffd"]
