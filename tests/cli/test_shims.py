import shutil
import subprocess

import pytest

from agentsup.testing import Crash
from tests.helpers import console_script, with_faults


def shim(stage, name, *words):
    argv = [console_script(stage, f"agentsup-{name}"), *words]
    return subprocess.run(argv, env=stage.env, cwd=stage.project, input="", capture_output=True, text=True)


@pytest.mark.parametrize(("name", "flag"), [("claude", "-p"), ("codex", "exec")])
def test_a_shim_recovers(stage, steps, name, flag):
    stage.model = with_faults(steps, step_2=[Crash()])
    assert shim(stage, name, flag, steps.task).stdout == steps.answer + "\n"
    assert len(stage.launches()) == 2


def test_its_options_come_from_the_config_file(stage, steps):
    (stage.home / ".config/agentsup").mkdir(parents=True)
    (stage.home / ".config/agentsup/config.toml").write_text("max-attempts = 1")
    stage.model = with_faults(steps, step_2=[Crash()])
    assert shim(stage, "claude", "-p", steps.task).returncode == 137


@pytest.mark.parametrize("disguise", ["link", "copy", "script"])
def test_it_never_takes_itself_for_the_cli(stage, steps, disguise):
    installed = console_script(stage, "agentsup-claude")
    double = stage.root / "first/claude"
    double.parent.mkdir()
    if disguise == "link":
        double.symlink_to(installed)
    elif disguise == "copy":
        shutil.copy(installed, double)
    else:
        double.write_text(f'#!/bin/sh\nexec "{installed}" "$@"\n')
        double.chmod(0o755)
    stage.env["PATH"] = f"{double.parent}:{stage.env['PATH']}"
    assert shim(stage, "claude", "-p", steps.task).stdout == steps.answer + "\n"
    stage.env["PATH"] = str(double.parent)
    done = shim(stage, "claude", "-p", steps.task)
    assert done.returncode == 127 and "cannot find claude" in done.stderr
