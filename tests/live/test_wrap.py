import json
import re
import shutil
import subprocess

import pytest

from agentsup.testing import Crash, HttpError, Say, Shell, Tool
from tests.helpers import ROOT, agentsup, bare, console_script, in_turn, lines, with_faults

CODEX = ["codex", "exec", "--skip-git-repo-check", "-s", "danger-full-access"]
CLAUDE = ["claude", "--allowedTools=Bash", "-p"]
GEMINI = ["gemini", "--yolo", "-p"]
COMMANDS = {
    "codex-text": (CODEX, []),
    "codex-jsonl": (CODEX, ["--json"]),
    "claude-text": (CLAUDE, []),
    "claude-json": (CLAUDE, ["--output-format", "json"]),
    "claude-json-verbose": (CLAUDE, ["--output-format", "json", "--verbose"]),
    "claude-jsonl": (CLAUDE, ["--output-format", "stream-json", "--verbose"]),
    "gemini-text": (GEMINI, []),
    "gemini-json": (GEMINI, ["-o", "json"]),
    "gemini-jsonl": (GEMINI, ["-o", "stream-json"]),
}


def argv(name, prompt):
    before, after = COMMANDS[name]
    return [*before, prompt, *after]


def steady(output):
    """Without ids and timings."""
    output = re.sub(
        r"[0-9a-f]{8}-[0-9a-f-]{27}|[0-9a-f]{32}|\d{4}-\d\d-\d\dT[\d:.]+Z|\b1\d{12}\b|_1\d{12}|\d+\.sock", "X", output
    )
    return re.sub(r'("\w*(?:_ms|Ms)": ?)[\d.]+', r"\g<1>0", output)


@pytest.mark.parametrize("name", COMMANDS)
def test_with_no_fault_stdout_and_exit_code_are_the_same(stage, name):
    look = [Tool("list_directory", {"dir_path": "."})] * (name == "gemini-json")
    stage.model = lambda r: Say("Ünï\n“done”.") if r.calls else [Say("Looking."), Shell("echo hi"), *look]
    alone = bare(stage, argv(name, "Go."), input="Piped in.\n")
    prompt = stage.api.requests[-1].messages[-1]
    wrapped = agentsup(stage, "wrap", "--", *argv(name, "Go."), input="Piped in.\n")
    assert stage.api.requests[-1].messages[-1] == prompt
    assert (steady(wrapped.stdout), wrapped.returncode) == (steady(alone.stdout), alone.returncode)
    assert alone.returncode == 0 and "done" in alone.stdout


@pytest.mark.parametrize(
    ("words", "first"),
    [
        ([*CLAUDE, "Go."], Tool("Bash", {"command": "sleep 3", "run_in_background": True})),
        ([*CLAUDE, "Go.", "--max-turns=1"], Shell("true")),
        ([*CLAUDE, "Go.", "--max-budget-usd=0.00001"], Shell("true")),
        (["gemini", "--yolo", "false", "Go."], Shell("touch ran")),
        (["gemini", "-p", "Go.", "--outputFormat", "stream-json"], Say("Hello.")),
        (["codex", "-s", "read-only", *CODEX[1:], "resume", "--skip-git-repo-check", "--last", "Go."], Say("Hello.")),
    ],
)
def test_less_usual_commands_do_the_same(stage, words, first):
    seen = []
    for run in (lambda: bare(stage, words, "Piped."), lambda: agentsup(stage, "wrap", "--", *words, input="Piped.")):
        stage.model = in_turn(first, Say("Started."), Say("Finished."))
        stage.api.requests.clear()
        done = run()
        seen.append(
            (steady(done.stdout), done.returncode, stage.api.requests[0].messages[-1], [*stage.project.iterdir()])
        )
    if words[:3] == ["gemini", "--yolo", "false"]:  # Its one call is denied, which Gemini calls a success.
        seen[0] = (seen[0][0], 77, *seen[0][2:])
    assert seen[0] == seen[1]


@pytest.mark.parametrize("name", ["codex-text", "claude-text", "claude-json", "gemini-text", "gemini-json"])
def test_a_final_failure_looks_the_same(stage, name):
    stage.model = in_turn(HttpError(401, "Bad key."))
    alone, wrapped = bare(stage, argv(name, "Go.")), agentsup(stage, "wrap", "--", *argv(name, "Go."))
    assert (steady(wrapped.stdout), wrapped.returncode) == (steady(alone.stdout), alone.returncode)
    assert alone.returncode != 0


@pytest.mark.parametrize("name", COMMANDS)
def test_a_crash_still_gives_the_finished_answer(stage, steps, name):
    stage.model = with_faults(steps, step_3=[Crash()])
    wrapped = agentsup(stage, "wrap", "--", *argv(name, steps.task))
    assert wrapped.returncode == 0 and steps.counts(stage.project) == [1, 1, 1]
    if name.endswith("text"):
        assert wrapped.stdout == steps.answer + "\n"
    elif name.endswith("jsonl"):
        kinds = [event.get("subtype") == "init" or event["type"] for event in lines(wrapped.stdout)]
        assert sum(kind in (True, "init", "thread.started") for kind in kinds) == 1
        assert [kind for kind in kinds if kind in ("result", "turn.completed")] == kinds[-1:]
    else:
        assert steps.answer in json.dumps(json.loads(wrapped.stdout))


def test_an_existing_resume_and_the_answer_file(stage, steps):
    stage.model = in_turn(Say("First."))
    thread = lines(bare(stage, argv("codex-jsonl", "Remember this.")).stdout)[0]["thread_id"]
    stage.model = with_faults(steps, step_2=[Crash()])
    wrapped = agentsup(stage, "wrap", "--", *CODEX, "resume", thread, steps.task, "-o", "answer.txt")
    assert (wrapped.returncode, (stage.project / "answer.txt").read_text()) == (0, steps.answer)
    assert "Remember this." in stage.api.requests[-1].messages


def test_the_codex_sdk_returns_one_turn_although_codex_was_killed(stage, steps):
    shutil.copy(ROOT / "examples/codex-sdk.mjs", stage.root)
    (stage.root / "node_modules").symlink_to(ROOT / "tests/live/clis/node_modules")
    console_script(stage, "agentsup-codex")
    stage.model = with_faults(steps, step_3=[Crash()])
    words = ["node", stage.root / "codex-sdk.mjs", steps.task]
    done = subprocess.run(words, env=stage.env, cwd=stage.project, input="", capture_output=True, text=True)
    assert (done.stdout, done.returncode) == (steps.answer + "\n", 0), done.stderr
    assert steps.counts(stage.project) == [1, 1, 1] and len(stage.launches()) == 2
