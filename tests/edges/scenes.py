"""What the tests of the edges share."""

import json
import subprocess

from tests.helpers import finish, keeper_of, script, start, until_busy

# For a stand-in CLI: `call N` prints a finished call, and `launch` is the number of this launch.
PRELUDE = """
call() {
  item='"id":"item_'$1'","type":"command_execution","command":"make step-'$1'","aggregated_output":"'$2'"'
  echo '{"type":"item.completed","item":{'$item',"exit_code":0,"status":"completed"}}'
}
echo >> launches; launch=$(wc -l < launches); cat > prompt-$launch
"""


def cli(stage, body):
    """The options that make a run of Codex use this stand-in."""
    return ["--executable", script(stage, PRELUDE + body), "--backoff=0"]


def launches(stage):
    return (stage.project / "launches").read_text().count("\n")


def prompt(stage, launch):
    return (stage.project / f"prompt-{launch}").read_text()


def stored(stage, name):
    """A file of the latest run."""
    return max(stage.state.glob("runs/*")) / name


def job_file(stage, *jobs):
    (stage.project / "jobs.jsonl").write_text("".join(json.dumps(job) + "\n" for job in jobs))
    return "jobs.jsonl"


def kill_with_its_keeper(stage, *words):
    """Runs a command until its agent is busy. Nobody is then left to end the agent."""
    process = start(stage, *words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    until_busy(stage)
    keeper = keeper_of(process)
    keeper.suspend()
    process.kill()
    keeper.kill()
    finish(process)
    assert stage.processes()
