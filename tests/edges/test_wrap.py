"""`wrap` says so when its output is not whole, and lets no trouble of its own cost a healthy run."""

import pytest

from tests.edges.scenes import PRELUDE, launches
from tests.helpers import agentsup, finish, lines, script, start, wait_for

FLOOD = "page=$(printf %04000d 0); for n in $(seq 200); do call $((launch * 1000 + n)) $page; done"


def command(stage, body, *options):
    return ["wrap", "--backoff=0", "--grace=0", "--", script(stage, PRELUDE + body, "codex"), "exec", *options, "Go."]


def test_output_that_a_signal_has_cut_is_no_success(stage):
    process = start(stage, *command(stage, f"begin; {FLOOD}; end", "--json"))
    wait_for(lambda: any('"run_ended"' in path.read_text() for path in stage.state.glob("runs/*/journal.jsonl")))
    process.terminate()
    wait_for(lambda: process.poll() is not None)  # Nobody has read its stdout yet.
    done = finish(process)
    assert done.returncode == 143 and "turn.completed" not in done.stdout


def test_stderr_that_is_written_by_name_is_kept(stage):
    body = "echo one >&2; begin; echo two > /dev/stderr; echo three >&2; echo four | tee /dev/stderr > out; end"
    assert agentsup(stage, *command(stage, body, "--json")).stderr.split() == ["one", "two", "three", "four"]


@pytest.mark.parametrize("options", [["--json"], []], ids=["jsonl", "text"])
@pytest.mark.parametrize("then", ["", "[ $launch = 1 ] && kill -9 $$"], ids=["healthy", "crash"])
def test_a_run_outlives_its_state_directory(stage, options, then):
    body = f"begin; call 1; rm -rf $AGENTSUP_HOME; {FLOOD}; {then}\nend"
    done = agentsup(stage, *command(stage, body, *options))
    assert (done.returncode, launches(stage)) == (0, 2 if then else 1), done.stderr
    if options:
        assert lines(done.stdout)[-1]["type"] == "turn.completed"
        assert done.stdout.count("make step-") == 201 * launches(stage)
    else:
        assert done.stdout == "Done.\n"


@pytest.mark.parametrize("options", [["--json"], []], ids=["jsonl", "text"])
def test_a_full_temporary_directory_does_no_harm(stage, small_disk, options):
    body = f"begin; cat /dev/zero > $TMPDIR/filler; {FLOOD}; end"
    done = agentsup(stage, *command(stage, body, *options), env={"TMPDIR": str(small_disk)})
    assert (done.returncode, launches(stage)) == (0, 1) and "Done." in done.stdout
