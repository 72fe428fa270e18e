"""`make record`: provokes each recorded fixture again on the pinned CLIs, and saves it if its label still holds.

A scenario that fails leaves its fixture as it was: either the CLI has changed, or a rule must.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import psutil
import pytest

from agentsup.replay.judge import replay
from agentsup.replay.sources import discover
from tests.helpers import FIXTURES, ROOT, wait_for
from tests.live.scenarios import RESETS, SCENARIOS

UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"


def launch(stage, argv, scenario):
    """Plays a scenario, and returns its exit status and output."""
    queue = list(scenario.replies)

    def model(request):
        reply = queue.pop(0) if len(queue) > 1 else queue[0]
        return reply(request) if callable(reply) else reply

    stage.model = model
    if scenario.setup:
        scenario.setup(stage)
    env = {name: value for name, value in (stage.env | scenario.env).items() if value is not None}
    with tempfile.NamedTemporaryFile() as out, tempfile.TemporaryFile() as err, tempfile.TemporaryFile() as prompt:
        prompt.write(scenario.prompt.encode())
        prompt.seek(0)
        stdout = subprocess.PIPE if scenario.reader else out
        process = subprocess.Popen(
            argv, env=env, cwd=stage.project, stdin=prompt, stdout=stdout, stderr=err, start_new_session=True
        )
        if scenario.reader:
            out.write(scenario.reader(process))
            out.flush()
        if scenario.asked:
            wait_for(lambda: len(stage.api.requests) >= scenario.asked)
        if scenario.when:
            wait_for(lambda: re.search(scenario.when, Path(out.name).read_text(), re.DOTALL), every=0.001)
        if scenario.asked or scenario.when:
            time.sleep(scenario.pause)
            if scenario.group:
                os.killpg(process.pid, scenario.signal)
            elif scenario.signal:
                stage.kill(launcher=scenario.launcher, number=scenario.signal)
        if scenario.signal or not scenario.when:
            process.wait(200)
        if scenario.until:
            wait_for(lambda: scenario.until in Path(out.name).read_text())
        err.seek(0)
        return process, Path(out.name).read_text(), err.read().decode()


@pytest.mark.parametrize("name", SCENARIOS)
def test_record(stage, name, tmp_path):
    record(stage, name, SCENARIOS[name], tmp_path)


def record(stage, name, scenario, tmp_path):
    case = json.loads((FIXTURES / name / "case.json").read_text())
    argv, first = [word.replace("/home/user", str(stage.home)) for word in case["argv"]], None
    version = subprocess.check_output([argv[0], "--version"], env=stage.env, text=True, stderr=subprocess.DEVNULL)
    if scenario.earlier:  # The session that this one resumes, started with the same flags.
        end = next(n for n, word in enumerate(argv) if re.fullmatch(UUID, word)) - 1
        opening = [*argv[:end], *["-"] * (argv[-1] == "-")]
        first, output, _ = launch(stage, opening, scenario.earlier)
        argv[end + 1] = (
            re.search(rf'"(?:session|thread)_id":"({UUID})"', output)[1] if scenario.same_id else argv[end + 1]
        )
    argv = scenario.argv(stage, argv)
    process, stdout, stderr = launch(stage, argv, scenario)
    for stray in stage.processes():  # With no supervisor, a killed CLI leaves its tools behind.
        with suppress(psutil.Error):
            stray.kill()
    wait_for(lambda: not stage.processes())
    if first:
        first.wait()

    def scrub(text):
        places = {
            stage.home: "/home/user",
            stage.root: "/home/user",
            ROOT / "tests/live/clis/node_modules": "/usr/lib/node_modules",
            ROOT / "tests/live/clis/other/node_modules": "/usr/lib/node_modules",
            ROOT / "tests/live": "/home/user",
            sys.executable: "python",
        }
        for place, stand_in in places.items():
            text = text.replace(str(place), stand_in)
        return text.replace(str(stage.root).replace("/", "-"), "-home-user")

    code, now = process.returncode, datetime.now(UTC).replace(microsecond=0)
    case |= {"version": re.search(r"\d[\d.]+", version)[0], "argv": list(map(scrub, argv))}
    case |= {"exit_code": code if code >= 0 else None, "signal": -code if code < 0 else None}
    if "expect_resets_at" in case:  # From the reset that was injected, not from what the CLI printed.
        reset = datetime.fromtimestamp(RESETS[name], UTC)
        case |= {"ended_at": f"{now:%Y-%m-%dT%H:%M:%SZ}", "expect_resets_at": f"{reset:%Y-%m-%dT%H:%M:%SZ}"}
    files = {"case.json": json.dumps(case, indent=2) + "\n", "stdout.jsonl": scrub(stdout), "stderr.txt": scrub(stderr)}
    for file, text in files.items():
        (tmp_path / file).write_text(text)
    (replayed,) = replay(*discover(str(tmp_path)))
    assert replayed.mismatch is None, (code, stdout[-1500:], stderr[-1500:])
    for file, text in files.items():
        (FIXTURES / name / file).write_text(text)
