"""A night's batch on the real Codex and Claude Code, and the morning after it."""

import pytest

from agentsup.testing import Crash, Say, Shell
from tests.cli.test_batch import write
from tests.helpers import agentsup, git, lines

DONE = Say("Done.")
CHECK = "for test in tests/*.sh; do sh -e $test || exit; done"
# For each job: its other keys, and its agent's replies in turn, in whichever run they are asked for.
JOBS = {
    "parser": ({}, [Shell("echo 'parse() { echo 1; }' > parser.sh"), Crash(), DONE]),
    "printer": ({"after": ["parser"]}, [Shell("echo '. ./parser.sh; parse' > tests/printer.sh"), DONE]),
    "manual": ({"after": ["printer", "parser"]}, [Shell("cat tests/printer.sh > MANUAL"), DONE]),
    "title": ({}, [Shell("echo Title > README"), DONE]),
    "badge": ({}, [Shell("echo Badge > README"), DONE, Shell("printf 'Title\\nBadge\\n' > README"), DONE]),
    "rename": ({}, [Shell("sed -i s/greet/hello/ lib.sh"), DONE]),
    "caller": (
        {},
        [
            Shell("echo '. ./lib.sh; greet' > tests/caller.sh"),
            DONE,
            Shell("sed -i s/greet/hello/ tests/caller.sh"),
            DONE,
        ],
    ),
    "licence": ({}, [Say("Which licence?", "question"), Shell("echo MIT > LICENCE"), DONE]),
}


@pytest.mark.parametrize("name", ["codex", "claude"])
def test_eight_jobs_reach_a_green_main_in_three_commands(stage, repository, name):
    (stage.project / "lib.sh").write_text("greet() { echo hi; }\n")
    for file in ("README", "fixed"):
        (stage.project / file).touch()
    git(stage, "add", ".")
    git(stage, "commit", "-qm", "Project")
    replies = {job: list(its_replies) for job, (_, its_replies) in JOBS.items()}
    stage.model = lambda request: next(
        replies[job] for job in JOBS if f"Do {job}.\n\nNobody" in "".join(request.messages)
    ).pop(0)
    path = write(stage, *({"id": job, "harness": name, "prompt": f"Do {job}."} | JOBS[job][0] for job in JOBS))
    allowed = ["--allow=echo", "--allow=cat", "--allow=printf", "--allow=sed"]

    night = agentsup(stage, "batch", path, "-j1", "--access=edit", *allowed, "--worktree", "--verify", CHECK, "--land")
    assert night.returncode == 1 and "needs you: licence: Which licence?" in night.stderr and "7 landed" in night.stderr
    assert agentsup(stage, "resume", "licence", "MIT, please.").returncode == 0
    morning = agentsup(stage, "land", "--batch", path, "--json")

    assert morning.returncode == 0 and [each["verified"] for each in lines(morning.stdout)] == [True] * 8
    assert not any(replies.values()) and (git(stage, "status", "-s"), git(stage, "branch", "--list", "agentsup/*")) == (
        "",
        "",
    )
    git(stage, "-c", f"alias.check=!{CHECK}", "check")
