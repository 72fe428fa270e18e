"""Makes the `v1-*` samples. Run it with the Python of the released commit, as README.md says."""

import base64
import json
import shutil
import socket
import sys
from contextlib import ExitStack
from pathlib import Path

from agentsup.testing import Crash, HttpError, Poisoned, Say, Stage, Steps
from tests.helpers import HANG, agentsup, finish, start, until_busy, wait_for, with_faults
from tests.temporal.test_temporal import Cluster, results, until_heartbeat

HERE = Path(__file__).parent
STEPS = Steps(3)


def scrub(stage, text):
    return text.replace(str(stage.root), "/home/user").replace(f"@{socket.gethostname()}", "@host")


def keep(stage, name, state):
    """Saves what a later build would find: the state, the project and the simulated CLI's sessions."""
    sample = HERE / name
    shutil.copytree(state, sample / "state")
    shutil.copytree(stage.project, sample / "project")
    shutil.copytree(stage.home / ".simulated/sessions", sample / "sessions")
    for path in sample.rglob("*"):
        if path.is_file():
            path.write_text(scrub(stage, path.read_text()))


def kill_when_busy(stage, process):
    until_busy(stage)
    process.kill()
    finish(process)
    wait_for(lambda: not any("sleep" in " ".join(each.cmdline()) for each in stage.processes()))
    wait_for(lambda: not any("keeper" in " ".join(each.cmdline()) for each in stage.processes()))
    (stage.project / "busy").unlink()


def rollback(stage):
    stage.model = with_faults(STEPS, step_3=[Crash(), Poisoned()])
    assert agentsup(stage, "run", "codex", STEPS.task, "--rollback=rm steps.log").returncode == 0
    keep(stage, "v1-rollback", stage.state)


def resumed(stage):
    stage.model = with_faults(STEPS, step_2=[Crash()], step_3=[HttpError(401)])
    assert agentsup(stage, "run", "claude", STEPS.task).returncode == 77
    assert agentsup(stage, "resume", "last").returncode == 0
    keep(stage, "v1-resumed", stage.state)


def abandoned(stage):
    stage.model = with_faults(STEPS, step_3=[HANG])
    kill_when_busy(stage, start(stage, "run", "gemini", STEPS.task))
    keep(stage, "v1-abandoned", stage.state)


def failed_batch(stage):
    failing = with_faults(STEPS, step_3=[HttpError(400)])
    stage.model = lambda request: Say("Hello.") if request.messages[0] == "Greet." else failing(request)
    jobs = [
        {"id": "greeting", "harness": "cursor", "prompt": "Greet."},
        {"id": "steps", "harness": "codex", "prompt": STEPS.task},
    ]
    path = stage.project / "jobs.jsonl"
    path.write_text("".join(json.dumps(job) + "\n" for job in jobs))
    assert agentsup(stage, "batch", path, "-j1").returncode == 1
    keep(stage, "v1-failed-batch", stage.state)


def temporal(stage):
    """Three workers do a step each, and the first two are killed."""
    stage.model = with_faults(STEPS, step_2=[HANG], step_3=[HANG])
    with ExitStack() as stack:
        cluster = Cluster(stage, stack)
        first = cluster.worker("one")
        batch = cluster.batch({"prompt": STEPS.task})
        workflow = until_heartbeat(cluster, "touch busy")
        kill_when_busy(stage, first)
        second = cluster.worker("two")
        until_heartbeat(cluster, "echo step-2")
        kill_when_busy(stage, second)
        keep(stage, "v1-inherited", stage.root / "two")
        cluster.worker("three")
        assert results(batch)[0]["status"] == "succeeded"
        history = cluster.ask("workflow", "show", "-w", workflow, "-o", "json").stdout
    keep_history(stage, history)


def keep_history(stage, text):
    payloads = []

    def scrub_payload(value):
        if value.keys() == {"metadata", "data"}:
            payload = scrub(stage, base64.b64decode(value["data"]).decode())
            value["data"] = base64.b64encode(payload.encode()).decode()
            payloads.append(json.loads(payload))
        return value

    history = json.loads(scrub(stage, text), object_hook=scrub_payload)
    heartbeats = [payload for payload in payloads if json.loads(payload).get("result", "") is None]
    sample = HERE / "v1-temporal"
    sample.mkdir()
    (sample / "history.json").write_text(json.dumps(history, indent=1) + "\n")
    (sample / "order.json").write_text(payloads[0])
    (sample / "heartbeat.json").write_text(heartbeats[-1])
    (sample / "final.json").write_text(payloads[-1])


if __name__ == "__main__":
    makers = {maker.__name__: maker for maker in (rollback, resumed, abandoned, failed_batch, temporal)}
    for name in sys.argv[1:]:
        with Stage(STEPS) as stage:
            makers[name](stage)
