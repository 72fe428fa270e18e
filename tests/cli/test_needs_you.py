"""A run whose agent asked or is blocked, and one that changed nothing, wherever they are listed."""

import json

from agentsup.testing import HttpError, Say, Shell
from tests.cli.test_batch import batch, by_prompt, write
from tests.helpers import agentsup, bare, console_script, in_turn, lines, script


def test_every_list_has_the_agents_last_words(stage, repository):
    by_prompt(stage, a=Say("Which database?", "question"), b=Say("It was fixed already."))
    path = write(stage, "a", "b")
    summary = stage.root / "summary.md"
    done, statuses = batch(stage, "--worktree", "--summary", summary)
    assert (done.returncode, statuses) == (1, {"a": "failed", "b": "succeeded"})
    lists = [agentsup(stage, *words).stdout for words in (["runs"], ["batch", path, "--status"])]
    for text in (done.stderr, summary.read_text(), *lists):
        assert all(each in text for each in ("needs you", "Which database?", "no files changed", "fixed already")), text
        assert "<status>" not in text
    assert "needs you" in agentsup(stage, "show", "a", "-v").stdout
    assert lines(agentsup(stage, "batch", path, "--status", "--json").stdout)[0]["declared"] == "question"


def test_a_run_prints_the_question_and_replays_alike(stage):
    stage.model = in_turn(Say("Which database?", "question"))
    done = agentsup(stage, "run", "gemini", "Go.", "-v")
    assert (done.returncode, done.stdout) == (1, "") and "needs you: Which database?" in done.stderr
    agentsup(stage, "export", "last", stage.root / "export")
    for source in ("last", stage.root / "export"):
        assert json.loads(agentsup(stage, "replay", source, "--json").stdout)["failure"]["class"] == "waiting_for_input"
    assert "<status>" not in done.stderr + agentsup(stage, "replay", "last").stdout


def test_wrap_sends_the_prompt_as_it_is(stage):
    stage.model = in_turn(Shell("true"), Say("Done."))
    assert agentsup(stage, "wrap", "--", "codex", "exec", "Go.").stdout == "Done.\n"
    assert stage.api.requests[-1].messages == ["Go."]


def test_wrap_passes_on_nothing_of_a_trial(stage):
    stage.model = in_turn(HttpError(400, "Odd."), HttpError(400, "Odd."), Say("ok"))
    done = agentsup(stage, "wrap", "--backoff=0", "--fallback=codex:other", "--", "codex", "exec", "--json", "Go.")
    assert (done.returncode, len(stage.launches()), lines(done.stdout)[-1]["type"]) == (1, 3, "turn.failed")
    assert '"ok"' not in done.stdout


def test_wrap_exits_with_the_class_of_a_hollow_success_but_a_shim_does_not(stage):
    item = {"id": "1", "type": "command_execution", "command": "ls", "status": "completed"}
    calls = [{"type": "item.completed", "item": each} for each in (item, item | {"id": "2", "status": "declined"})]
    script(stage, "\n".join(["begin", *(f"echo '{json.dumps(call)}'" for call in calls), "end"]), "bin/codex")
    assert agentsup(stage, "wrap", "--", "codex", "exec", "Go.").returncode == 77
    assert agentsup(stage, "wrap", "--", "codex", "exec", "--sandbox", "read-only", "Go.").returncode == 0
    assert bare(stage, [console_script(stage, "agentsup-codex"), "exec", "Go."]).returncode == 0
