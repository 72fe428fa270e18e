"""Makes the samples. Run it with the Python of the commit that wrote each version, as README.md says."""

import base64
import io
import json
import shutil
import socket
import subprocess
import sys
import tarfile
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path

from agentsup.testing import Crash, HttpError, Poisoned, Say, Shell, Stage, Steps, UsageLimit
from tests.helpers import HANG, agentsup, finish, start, until_busy, wait_for, with_faults
from tests.temporal.test_temporal import results, until_heartbeat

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


def pack(stage, name):
    """Like `keep`, but as one archive, since a repository cannot hold the `.git` of another."""
    folders = [
        stage.state,
        stage.project,
        *(stage.home / name for name in (".simulated/sessions", ".codex", ".claude")),
    ]
    with tarfile.open(HERE / f"{name}.tar.gz", "w:gz") as archive:
        for path in sorted(path for folder in folders for path in folder.rglob("*")):
            member = archive.gettarinfo(path, str(path.relative_to(stage.root)))
            data = path.read_bytes().replace(bytes(stage.root), b"/home/user") if member.isfile() else b""
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))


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
    from agentsup.batch.temporal.payloads import VERSION

    helpers = import_module("tests.temporal.test_temporal" if VERSION == 1 else "tests.temporal.cluster")
    stage.model = with_faults(STEPS, step_2=[HANG], step_3=[HANG])
    with ExitStack() as stack:
        cluster = helpers.Cluster(stage, stack)
        first = cluster.worker("one")
        batch = cluster.batch({"prompt": STEPS.task})
        workflow = until_heartbeat(cluster, "touch busy")
        kill_when_busy(stage, first)
        second = cluster.worker("two")
        until_heartbeat(cluster, "echo step-2")
        kill_when_busy(stage, second)
        if VERSION == 1:
            keep(stage, "v1-inherited", stage.root / "two")
        cluster.worker("three")
        assert results(batch)[0]["status"] == "succeeded"
        history = cluster.ask("workflow", "show", "-w", workflow, "-o", "json").stdout
    keep_history(stage, f"v{VERSION}-temporal", history)


def keep_history(stage, name, text):
    payloads = []

    def scrub_payload(value):
        if value.keys() == {"metadata", "data"}:
            payload = scrub(stage, base64.b64decode(value["data"]).decode())
            value["data"] = base64.b64encode(payload.encode()).decode()
            payloads.append(json.loads(payload))
        return value

    history = json.loads(scrub(stage, text), object_hook=scrub_payload)
    heartbeats = [payload for payload in payloads if json.loads(payload).get("result", "") is None]
    sample = HERE / name
    sample.mkdir()
    (sample / "history.json").write_text(json.dumps(history, indent=1) + "\n")
    (sample / "order.json").write_text(payloads[0])
    (sample / "heartbeat.json").write_text(heartbeats[-1])
    (sample / "final.json").write_text(payloads[-1])


IN_A_WORKTREE = ["--access=full", "--worktree", "--setup=echo 1 > dependency", "--verify=sh check.sh"]
FIRST_HALF = Shell("echo changed >> a.txt; mkdir dist; echo report > dist/report.html")


def commit_a_project(stage):
    files = {"a.txt": "a\n", "check.sh": "test -e dependency && test -e fixed\n", ".gitignore": "dependency\ndist/\n"}
    for name, text in files.items():
        (stage.project / name).write_text(text)
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for words in (["init", "-q", "--template=", "-b", "main"], ["add", "."], [*author, "commit", "-qm", "Begin"]):
        subprocess.run(["git", *words], cwd=stage.project, env=stage.env, check=True)


def script(stage, *replies):
    queue = list(replies)
    stage.model = lambda request: queue.pop(0)


def failed_worktree(stage):
    commit_a_project(stage)
    script(stage, FIRST_HALF, Say("Fixed."), Say("Fixed, really."))
    assert agentsup(stage, "run", "codex", "Fix it.", *IN_A_WORKTREE).returncode == 1
    pack(stage, "v2-failed-worktree")


def abandoned_worktree(stage):
    commit_a_project(stage)
    script(stage, FIRST_HALF, Shell(f"touch {stage.project}/busy; sleep 300"))
    kill_when_busy(stage, start(stage, "run", "codex", "Fix it.", *IN_A_WORKTREE))
    pack(stage, "v2-abandoned-worktree")


def finished_worktree(stage):
    commit_a_project(stage)
    script(stage, Shell("echo > fixed"), Say("Fixed."))
    assert agentsup(stage, "run", "codex", "Fix it.", *IN_A_WORKTREE).returncode == 0
    pack(stage, "v2-finished-worktree")


def costed_batch(stage):
    """The first job meets a limit and falls back, so the second skips its own target. The third has no CLI."""
    stage.model = lambda request: UsageLimit() if request.harness == "codex" else Say("Hello.")
    jobs = [{"id": name, "harness": "codex", "prompt": "Greet.", "fallback": "claude"} for name in ("met", "skipped")]
    jobs.append({"id": "missing", "harness": "gemini", "prompt": "Greet.", "executable": "no-such-cli"})
    path = stage.project / "jobs.jsonl"
    path.write_text("".join(json.dumps(job) + "\n" for job in jobs))
    assert agentsup(stage, "batch", path, "-j1", "--access=full", "--total-cost=5").returncode == 1
    pack(stage, "v2-costed-batch")


def two_way(stage):
    from tests.cli.test_two_way import Client

    client = Client(stage, "--max-attempts=2", "--backoff=0")
    for prompt in ("die-once", "refused", "throttled", "fine"):
        client.turn(prompt)
    assert client.close().returncode == 0
    pack(stage, "v2-two-way")


if __name__ == "__main__":
    for name in sys.argv[1:]:
        with Stage(STEPS) as stage:
            globals()[name](stage)
