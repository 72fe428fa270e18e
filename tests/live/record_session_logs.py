"""Records the samples in tests/session_logs anew: `pytest tests/live/record_session_logs.py`."""

import json
import shutil

import msgspec
import pytest

from agentsup.testing import Say, Tool
from agentsup.testing.api import DIALECTS
from tests.helpers import ROOT, wait_for
from tests.live.subagents import CODE_MODE, DELEGATE, shell, with_subagent
from tests.live.test_session_logs import BUSY, FAILING, STOPPED, kill_when_busy, stopped_unreported
from tests.session_logs.launching import Launch

SAMPLES = {
    "codex": ("codex", None),
    "codex-scripts": ("codex", CODE_MODE),
    "claude": ("claude", None),
    "gemini": ("gemini", None),
}
# These hold the CLI's prompts, and facts about the machine.
LEFT_OUT = ("world_state", "attachment", "api-request-shape", "api-request-blob", "api-request")


def shortened(value):
    if isinstance(value, dict):
        return {key: shortened(part) for key, part in value.items()}
    if isinstance(value, list):
        return [shortened(part) for part in value]
    return "…" if isinstance(value, str) and len(value) > 300 else value


@pytest.mark.parametrize("sample", SAMPLES)
def test_record(stage, sample):
    """The first attempt is killed in a command. The second resumes it, and has a subagent."""
    name, model = SAMPLES[sample]
    agent = [shell("echo one", model), shell(BUSY, model), DELEGATE]
    if name == "codex":
        agent += [shell(command, model) for command in STOPPED]
    if model:
        agent.append(Tool("clock.sleep", {"duration_ms": 1}))
    stage.model = with_subagent(name, [*agent, Say("Done.")], [shell(FAILING, model)], model)
    first = Launch(stage, name, model=model)
    wait_for(lambda: len(first.reported) == 2)
    kill_when_busy(stage, first)
    asked_by_first = len(stage.api.requests)
    second = Launch(stage, name, model=model, resume=first.session_id, access="edit" if name == "codex" else "full")
    second.end()
    if name == "codex":
        stopped_unreported(stage, second)

    folder = ROOT / "tests/session_logs" / sample
    shutil.rmtree(folder, ignore_errors=True)
    for path in (stage.home / DIALECTS[name].sessions).rglob("*.jsonl"):
        lines = [json.loads(line) for line in path.read_text().split("\n") if line]
        kept = [shortened(line) for line in lines if line.get("type") not in LEFT_OUT]
        text = "".join(json.dumps(line, ensure_ascii=False, separators=(",", ":")) + "\n" for line in kept)
        # Claude names a folder for the project's path.
        copy = folder.joinpath(*("-project" if part[0] == "-" else part for part in path.relative_to(stage.home).parts))
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_text(text.replace(str(stage.root), "/stage").replace(stage.root.name, "stage"))
    counts = [asked_by_first, len(stage.api.requests) - asked_by_first]
    attempts = [
        {"started_at": launch.started_at, "ended_at": launch.ended_at, "requests": count, "reported": launch.reported}
        for launch, count in zip([first, second], counts, strict=True)
    ]
    case = {"harness": name, "version": first.harness.tested, "session_id": first.session_id, "attempts": attempts}
    (folder / "case.json").write_bytes(msgspec.json.format(msgspec.json.encode(case)) + b"\n")
