"""Text that is cut before it is redacted, with the cut at every place in a secret."""

import json
import os
import tempfile
from datetime import UTC, datetime

import pytest

from agentsup import Attempt, AttemptEnded, AttemptStarted, Call, Text
from agentsup.cli.commands.stored import print_runs
from agentsup.cli.views.terminal import one_line
from agentsup.events import Launch
from agentsup.history.calls import MAX_SAID, CallLog
from agentsup.job import Target
from agentsup.process import spool
from agentsup.store.redact import Redactor
from agentsup_harnesses.calls import MAX_DETAIL, MAX_OUTPUT, clip, describe
from tests.supervisor.paper import PaperRun

NOW = datetime.now(UTC)
SECRETS = [
    "ghp_" + "Zq7" * 12,
    "password: Zq7Zq7Zq7",
    "https://me:Zq7Zq7Zq7@example.com",
    "-----BEGIN PRIVATE KEY-----\nZq7Zq7Zq7\nZq7Zq7Zq7\n-----END PRIVATE KEY-----",
]


def filler(length):
    return ("All is well.\n" * length)[: length - 1] + "\n"


def last_message(text):
    history = PaperRun().history
    launch = Launch(rung="initial", reason="", target=Target("codex"))
    history.apply(AttemptStarted(number=1, rung="initial", harness="codex", model=None, at=NOW, launch=launch))
    item = {"id": "1", "type": "agent_message", "text": text}
    history.read(json.dumps({"type": "item.completed", "item": item}).encode() + b"\n")
    history.apply(AttemptEnded(Attempt(number=1, rung="initial", harness="codex", started_at=NOW, ended_at=NOW), 0))
    return history.ledger.last_message


def said_before_a_call(text):
    log = CallLog()
    log.say(Text(text))
    log.start(1, Call("1", "shell", "shell", "ls"))
    return next(iter(log.entries)).said


def command(text):
    return describe("1", "shell", "shell", {"command": text}).detail


def output_of_a_check(text):
    with tempfile.TemporaryFile() as file:
        os.write(file.fileno(), text.encode())
        return spool.read_ends(file.fileno(), 400)


@pytest.mark.parametrize(
    ("cut", "kept"),
    [
        (clip, MAX_OUTPUT // 2),
        (last_message, MAX_OUTPUT // 2),
        (said_before_a_call, MAX_SAID),
        (command, MAX_DETAIL),
        (output_of_a_check, 200),
    ],
)
def test_no_part_of_a_secret_outlives_a_cut(cut, kept):
    redact = Redactor().secrets
    for secret in SECRETS:
        for place in range(1, len(secret), 3):
            start = filler(kept - place) + secret
            end = f"{secret}\n{filler(kept - place - 1)}"
            assert "Zq" not in redact(cut(f"{start}\n{filler(100)}{end}"))


def test_a_line_for_people_has_no_part_of_a_secret_after_much_space():
    assert all("Zq" not in one_line(" " * spaces + SECRETS[2], 40) for spaces in range(120, 160))


def test_the_list_of_runs_has_no_part_of_a_secret(capfd):
    prompts = [(" " * spaces + SECRETS[2])[:200] for spaces in range(170, 200)]
    print_runs([{"run_id": "1", "status": "running", "prompt": prompt} for prompt in prompts])
    printed = capfd.readouterr().out
    assert printed.count("running") == len(prompts) and "Zq" not in printed
