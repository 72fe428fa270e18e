"""What the tests share: the command line as a user runs it, and stand-in CLIs."""

import json
import signal
import subprocess
import sys
import time
import tomllib
from contextlib import suppress
from pathlib import Path

import psutil

from agentsup.testing import HttpError, Shell

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "fixtures"
AGENTSUP = [sys.executable, "-m", "agentsup"]
HARNESSES = ["codex", "claude", "gemini", "cursor", "opencode", "copilot"]
PATIENCE = 120


def start(stage, *words, env=None, **options):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    argv = [*AGENTSUP, *map(str, words)]
    return subprocess.Popen(argv, env=stage.env | (env or {}), **{"cwd": stage.project} | pipes | options)


def finish(process, input=None):
    with process:
        try:
            out, err = process.communicate(input, timeout=PATIENCE)
        finally:
            process.kill()
    assert "Traceback" not in (err or ""), err
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def agentsup(stage, *words, input=None, **options):
    stdin = {} if input is None else {"stdin": subprocess.PIPE}
    return finish(start(stage, *words, **stdin | options), input)


def bare(stage, words, input=""):
    """A CLI with no supervisor."""
    done = subprocess.run(words, env=stage.env, cwd=stage.project, input=input, capture_output=True, text=True)
    clear_leftovers(stage)
    return done


def clear_leftovers(stage):
    """Only after a CLI with no supervisor. Even when all goes well, Claude Code can leave a watchdog behind."""

    def none_was_left():
        left = stage.processes()
        signal_all(left, signal.SIGKILL)
        return not left

    wait_for(none_was_left)


def keeper_of(supervisor):
    """The supervisor may have other children for a moment, such as git."""
    children = psutil.Process(supervisor.pid).children()
    for child in children:
        with suppress(psutil.Error):
            if child.cmdline()[:1] == ["agentsup-keeper"]:
                return child
    raise AssertionError(f"there is no keeper among {children}")


def running(stage, word):
    """The stage's processes with that in their command, the oldest first: a fork has its parent's for a moment."""
    found = []
    for process in stage.processes():
        with suppress(psutil.Error):
            if any(word in each.split() for each in process.cmdline()):
                found.append((process.create_time(), process.pid, process))
    return [process for _, _, process in sorted(found)]


def signal_all(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def console_script(stage, name):
    """As pip installs it, but on the stage's PATH."""
    module, function = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"][name].split(":")
    path = stage.root / "bin" / name
    path.write_text(f"#!{sys.executable}\nfrom {module} import {function}\nraise SystemExit({function}())\n")
    path.chmod(0o755)
    return path


def lines(text):
    return [json.loads(line) for line in text.split("\n") if line]


def wait_for(condition, every=0.01):
    until = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < until, "it never happened"
        time.sleep(every)
    return value


def rungs(result):
    return [attempt.rung for attempt in result.attempts]


def classes(result):
    return [attempt.failure and attempt.failure.class_ for attempt in result.attempts]


def with_faults(steps, **at):
    """A model that does the steps, but first gives the replies in `step_2=[...]` and so on."""
    queues = {int(name[-1]): list(replies) for name, replies in at.items()}

    def model(request):
        if queue := queues.get(steps.next_step(request)):
            reply = queue.pop(0)
            return reply() if callable(reply) else reply
        return steps(request)

    return model


def in_turn(*replies):
    """A model that gives these replies in order, and the last for ever."""
    queue = list(replies)
    return lambda request: queue.pop(0) if len(queue) > 1 else queue[0]


NO_MODEL = HttpError(404, "The model does not exist.")  # It is not retried, and holds up no other run.
# A call that says when it has begun and never ends, with a child that leaves its session.
HANG = Shell("setsid sleep 300 >/dev/null 2>&1 & touch busy; sleep 300")


def until_busy(stage):
    wait_for((stage.project / "busy").exists)


def script(stage, body, name="fake"):
    """A stand-in CLI in sh. `begin` and `end` print Codex's events."""
    path = stage.root / name
    path.write_text(f"""#!/bin/sh
case " $* " in *" mcp list "*) echo []; exit;; esac
[ -f /dev/stdin ] && grep -q '<status>' /dev/stdin && closing='\\n<status>done</status>'
begin() {{ echo '{{"type":"thread.started","thread_id":"t'$$'"}}'; echo '{{"type":"turn.started"}}'; }}
end() {{
  printf '{{"type":"item.completed","item":{{"id":"item_0","type":"agent_message","text":"Done.%s"}}}}\\n' "$closing"
  echo '{{"type":"turn.completed"}}'
}}
{body}
""")
    path.chmod(0o755)
    return path


def git(stage, *words):
    argv = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", *map(str, words)]
    return subprocess.check_output(argv, cwd=stage.project, env=stage.env, text=True)


def task(request, message=0):
    """A prompt without its briefing."""
    return request.messages[message].partition("\n\nNobody is watching")[0]
