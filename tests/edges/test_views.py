"""What is printed for people has no secrets and no escapes, and `replay` tells what a run did."""

import json
import shutil
import subprocess

import pytest

from agentsup.testing import Crash, HttpError, Say, Shell, UsageLimit
from tests.edges.scenes import cli, stored
from tests.helpers import FIXTURES, agentsup, finish, in_turn, lines, start, with_faults
from tests.stored.samples import SAMPLES, holds, restore

SECRETS = {
    "DB_PASS={} true": "opensesame1",
    "SECRET_KEY_BASE={} true": "f00dfacef00dface",
    "true redis://:{}@cache": "r3dispass",
    "true -H 'Authorization: token {}'": "t0kenvalue77",
    "true curl -u me:{} host": "curlpass9",
    "true mysql -p{} db": "mysqlpass9",
    "true password={}": "84629173",
    "true https://hooks.slack.com/services/T0000/B0000/{}": "XyZwebhookXyZwebhook1234",
    "true {}": "sk-ant-api03-abcdefghijklmnopqrstuvwxyz012345",
}
ESCAPE = "\x1b]0;title\x07\x1b[31m"


def test_no_view_for_people_shows_a_secret(stage):
    commands = [form.format(secret) for form, secret in SECRETS.items()]
    failing = [Shell(f"{command}; false") for command in commands]
    stage.model = in_turn([*map(Say, commands), *failing], HttpError(401, "\n".join(commands)))
    views = {"run": agentsup(stage, "run", "claude", "Go.", "-v")}
    for words in (["show", "last", "-v"], ["replay", "last"], ["runs"], ["export", "last", "out"]):
        views[words[0]] = agentsup(stage, *words)
    texts = {name: done.stdout + done.stderr for name, done in views.items()}
    texts["export"] = "".join(path.read_text() for path in stage.project.glob("out/*/*"))
    assert [(name, secret) for name, text in texts.items() for secret in SECRETS.values() if secret in text] == []
    assert all("DB_PASS=" in texts[name] for name in ("run", "show", "replay", "export"))


def test_coloured_output_brings_no_secret_into_a_prompt_a_result_or_an_export(stage):
    token = "ghp_" + "Zy9xWv8u" * 5
    (stage.project / "conf").write_text(f"\x1b[01;31m\x1b[K{token}\x1b[m\n\x1b[KDB_PASS\x1b[m\x1b[K=hunter2xyz\n")
    (stage.project / "plain").write_text("\x1b[31mFAILED\x1b[0m test_one\n")
    stage.model = in_turn(Shell("cat conf; touch seen"), UsageLimit(), Say("Done."))
    options = ["--access=full", "--trust", "--fallback=claude", "--json"]
    done = agentsup(stage, "run", "codex", "Go.", *options, "--verify=cat conf; false", "--verify=cat plain; false")
    agentsup(stage, "export", "last", "out")
    handoff, repair = [path.read_text() for path in sorted(stage.project.glob("out/*/prompt.txt"))[1:]]
    for text in (done.stdout, handoff, repair, (stage.project / "out/attempt-1/stdout.jsonl").read_text()):
        assert "DB_PASS=[redacted]" in text and token not in text and "hunter2xyz" not in text
    assert "FAILED test_one" in repair and "u001b" not in handoff + repair
    assert agentsup(stage, "replay", "out", "--check").stdout == "3 of 3 recordings are as expected.\n"


@pytest.mark.parametrize(
    "words",
    [
        ["replay", "{}"],
        ["replay", "{}", "--check"],
        ["replay", "{}-missing"],
        ["export", "last", "{}"],
        ["export", "last", "{}-new"],
        ["run", "codex", "Go.", "--cwd={}-missing"],
        ["run", "codex", "Go.", "--{}"],
    ],
    ids=" ".join,
)
def test_escapes_in_a_path_do_not_reach_the_terminal(stage, words):
    restore(stage, "v1-resumed")
    folder = shutil.copytree(FIXTURES / "codex/auth-401", stage.project / f"odd{ESCAPE}name")
    (folder / "case.json").write_text('{"harness": "codex", "exit_code": 1}')
    done = agentsup(stage, *(word.format(folder.name) for word in words))
    said = done.stdout + done.stderr
    assert "odd" in said and "\x1b" not in said and "\x07" not in said


def test_a_reader_may_leave_when_it_has_seen_enough(stage):
    agentsup(stage, "run", "codex", "Go.", *cli(stage, "begin; for n in $(seq 2000); do call $n; done; end"))
    process = start(stage, "show", "last", "--events")
    with subprocess.Popen(["head", "-1"], stdin=process.stdout, stdout=subprocess.PIPE) as head:
        process.stdout.close()
        assert json.loads(head.stdout.read())["type"] == "run_started"
    process.stdout = None
    assert finish(process).stderr == ""


def steps_taken(stage):
    """From the journal's public records, which say what was done. The first launch follows no attempt."""
    taken = []
    for record in lines(stored(stage, "journal.jsonl").read_text()):
        match record:
            case {"type": "attempt_ended"}:
                taken.append([])
            case {"type": "waiting"}:
                taken[-1].append(["wait", record["seconds"]])
            case {"type": "rolling_back"}:
                taken[-1].append(["roll_back", None])
            case {"type": "attempt_started"} if taken:
                taken[-1].append(["launch", record["launch"]])
            case {"type": "run_ended"}:
                taken[-1].append(["finish", record["result"]["reason"]])
    return taken


def steps_replayed(stage):
    def brief(step):
        kind = step["do"]
        if kind == "launch":
            return [kind, step]
        return [kind, step["then"]["delay"] if kind == "wait" else step.get("reason")]

    replayed = lines(agentsup(stage, "replay", "last", "--json").stdout)
    return [[brief(step) for step in attempt["steps"]] for attempt in replayed]


def test_replay_gives_the_steps_of_a_run_that_waited_rolled_back_failed_and_was_resumed(stage, steps):
    stage.model = with_faults(steps, step_2=[HttpError(503), Crash(), Crash(), Crash(), HttpError(401)])
    assert agentsup(stage, "run", "codex", steps.task, "--backoff=0.05", "--rollback=rm steps.log").returncode == 77
    assert agentsup(stage, "resume", "last").returncode == 0
    taken = steps_taken(stage)
    assert {kind for after in taken for kind, _ in after} == {"wait", "roll_back", "launch", "finish"}
    assert [kind for kind, _ in taken[-2]] == ["finish", "launch"]
    assert steps_replayed(stage) == taken


@pytest.mark.parametrize("sample", ["v1", "v1-rollback", "v1-resumed", "v1-failed-batch"])
def test_replay_gives_the_steps_in_a_journal_of_version_1(stage, sample):
    if sample == "v1":
        shutil.copytree(SAMPLES / sample, stage.state)
    else:
        restore(stage, sample)
    taken = steps_taken(stage)
    for launch in (step for after in taken for kind, step in after if kind == "launch"):
        assert launch.pop("target") == 0  # Version 1 gave the target by its place. These jobs have no fallback.
    assert holds(steps_replayed(stage), taken)
