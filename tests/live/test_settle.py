"""A real call that is in flight when its CLI is killed."""

import re

import pytest

from agentsup import CallEnded, Policy, run_sync
from agentsup.testing import Say, Shell
from tests.helpers import classes

COMMAND = "echo begun >> log; sleep 4; echo ended >> log; echo RECEIPT-$RANDOM"


@pytest.mark.parametrize("launcher", [False, True], ids=["itself", "launcher"])
def test_claude_runs_it_once_and_whole_and_the_next_attempt_is_told(stage, launcher):
    def model(request):
        told = re.search(r"RECEIPT-\d+", "\n".join(request.messages))
        return Say(told[0]) if told else Shell(COMMAND)

    stage.model = model
    if launcher:
        stage.cue("launcher")
    stage.when((stage.project / "log").exists, lambda: stage.kill(launcher=launcher))
    events = []
    result = run_sync(stage.job("claude", "Get a receipt."), policy=Policy(backoff=0), on_event=events.append)
    assert classes(result) == ["harness_crash", None]
    assert (stage.project / "log").read_text().split() == ["begun", "ended"]
    (ended,) = (event for event in events if isinstance(event, CallEnded))
    assert (ended.outcome, ended.exit_code, ended.output) == ("ok", 0, result.text)


@pytest.mark.parametrize(
    "command",
    [
        "cat <<'END' > log\nit's \"é\" ! $x\nEND\nsleep 2; echo whole; exit 3",
        f"touch log; true {'x' * 3000}; sleep 2 | cat; echo whole; (exit 3)",
        "echo whole; for n in 1 2; do echo $n; sleep 1; done > log; exit 3",
    ],
    ids=["quotes", "long", "redirected"],
)
def test_claudes_shell_is_found_however_its_command_is_written(stage, command):
    stage.model = lambda request: Say("Done.") if len(stage.launches()) > 1 else Shell(command)
    stage.when((stage.project / "log").exists, stage.kill)
    events = []
    run_sync(stage.job("claude", "Go."), policy=Policy(backoff=0), on_event=events.append)
    (ended,) = (event for event in events if isinstance(event, CallEnded))
    assert (ended.outcome, ended.exit_code, ended.output) == ("failed", 3, "whole")
