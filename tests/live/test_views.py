"""What a person is told of a real CLI."""

import pytest

from agentsup.testing import HttpError, Say, Shell
from tests.helpers import agentsup, in_turn


@pytest.mark.parametrize("harness", ["claude", "gemini"])
def test_the_allow_that_a_hint_names_permits_the_command(stage, harness):
    stage.model = lambda request: Say("Done.") if request.calls else Shell("git init -q made")
    words = ["run", harness, "Go.", "--access=edit", "--trust"]
    assert "`--allow 'git init'`" in agentsup(stage, *words).stderr and not (stage.project / "made").exists()
    assert "--allow" not in agentsup(stage, *words, "--allow=git init").stderr and (stage.project / "made").exists()


def test_opencode_names_a_denied_command_only_once_it_has_a_shell(stage):
    stage.model = lambda request: Say("Done.") if request.calls else Shell("git init -q made")
    words = ["run", "opencode", "Go.", "--access=edit"]
    assert "`--allow PREFIX`" in agentsup(stage, *words).stderr
    assert "`--allow 'git init'`" in agentsup(stage, *words, "--allow=pwd").stderr
    assert not (stage.project / "made").exists()
    assert "--allow" not in agentsup(stage, *words, "--allow=git init").stderr and (stage.project / "made").exists()


def test_codex_does_not_retry_a_bad_request_and_show_has_its_words(stage):
    stage.model = in_turn(HttpError(400, "Wrong shape."))
    agentsup(stage, "run", "codex", "Go.", "--trust", "--max-attempts=1")
    shown = agentsup(stage, "show", "last", "-v").stdout
    assert "Wrong shape." in " ".join(shown.split()) and "retries" not in shown and len(stage.api.requests) == 1
