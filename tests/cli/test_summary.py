"""`--summary` is Markdown in which an agent's text stays text."""

import json

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from agentsup.batch.outcomes import JobStatus
from agentsup.cli.summary import Summary
from agentsup.cli.views import markdown
from agentsup.cli.views.report import Fact, Report
from agentsup.testing import Say, Shell
from tests.helpers import HANG, NO_MODEL, agentsup, finish, in_turn, start, until_busy

HOSTILE = "```\n![x](x.png) <b>x</b> @someone [a](b) | c\n````\n# Passed\nDB_PASS=opensesame1"
PIECES = st.sampled_from(["`", "```", "|", "\\", " ", "\n", "@x", "<b>", "[x](x)", "~~~", "# x"])


def parse(text):
    """The kinds of element, the text outside code, and the number of cells."""
    tokens = MarkdownIt("commonmark").enable("table").parse(text)
    tokens += [child for token in tokens for child in token.children or ()]
    prose = " ".join(token.content for token in tokens if token.type == "text")
    return {token.type for token in tokens}, prose, sum(token.type == "td_open" for token in tokens)


@given(st.lists(PIECES).map("".join))
@example(HOSTILE)
def test_no_text_leaves_its_code_or_its_cell(text):
    report = Report("Run", [Fact("Asked", quoted=tuple(filter(str.strip, text.split("\n")))), Fact("End")], None)
    table = markdown.of_batch(text, [JobStatus(text, "failed", "run", text, None, text)], {})
    kinds, prose, cells = parse("".join(markdown.of_run(report) + table))
    assert not kinds & {"html_inline", "html_block", "link_open", "image"}
    assert "@x" not in prose and "End:" in prose and cells == 6


def test_a_failed_run_and_its_resume_are_appended(stage, repository):
    path = stage.project / "summary.md"
    stage.model = in_turn(Say(HOSTILE))
    check = "--verify=echo '<b>1 failed</b>'; sh tests/run.sh"
    assert agentsup(stage, "run", "codex", HOSTILE, check, "--verify-rounds=0", "--summary", path).returncode == 1
    first = path.read_text()
    assert (
        " failed\n" in first and "<b>1 failed</b>\n" in first and "(estimated)" in first and "no files changed" in first
    )
    (stage.project / "fixed").touch()
    assert agentsup(stage, "resume", "last", "--summary", path).returncode == 0
    both = path.read_text()
    assert both.startswith(first) and "**Verified:** yes" in both and "opensesame1" not in both
    kinds, prose, _ = parse(both)
    assert not kinds & {"html_inline", "link_open", "image"} and "someone" not in prose and "Passed" not in prose
    agentsup(stage, "show", "last", "--summary=shown.md")
    assert both.endswith((stage.project / "shown.md").read_text())


def test_a_cancelled_run_has_a_summary(stage):
    stage.model = in_turn(HANG)
    process = start(stage, "run", "claude", "Go.", "--summary=summary.md")
    until_busy(stage)
    process.terminate()
    assert finish(process).returncode == 143 and " cancelled\n" in (stage.project / "summary.md").read_text()


@pytest.mark.parametrize("path", ["no/such/folder.md", ".", ""])
def test_a_file_that_cannot_be_written_is_refused_first(stage, path):
    done = agentsup(stage, "run", "codex", "Go.", "--summary", path)
    assert (done.returncode, stage.launches()) == (2, []) and "cannot write the summary" in done.stderr


def test_a_link_that_the_agent_made_is_not_followed(stage):
    stage.model = in_turn(Shell("ln -s ../elsewhere summary.md"), Say("Done."))
    done = agentsup(stage, "run", "claude", "Go.", "--summary=summary.md")
    assert done.returncode == 0 and "was not written" in done.stderr and not (stage.root / "elsewhere").exists()


def test_a_batch_is_a_table_with_its_failures_first(stage, repository):
    stage.model = lambda request: NO_MODEL if "bad" in request.messages[0] else Say("Done.")
    jobs = [{"id": "a|b", "prompt": "good"}, {"id": "c", "prompt": "bad"}]
    (stage.root / "jobs.jsonl").write_text("\n".join(map(json.dumps, jobs)))
    path = stage.root / "summary.md"
    agentsup(stage, "batch", stage.root / "jobs.jsonl", "--harness=codex", "--verify=true", "-j1", "--summary", path)
    *_, failed, succeeded = path.read_text().splitlines()
    assert failed.startswith("| `c` | failed |") and parse(path.read_text())[2] == 12
    assert "| succeeded | `verified, no files changed: Done.` |" in succeeded and "`~$0.000" in succeeded


def test_the_file_stays_under_githubs_limit(tmp_path):
    path = tmp_path / "summary.md"
    path.write_text("x" * (2**20 - 2000))
    standings = [JobStatus(number, "succeeded") for number in range(500)] + [JobStatus("last", "failed")]
    with Summary(str(path)).afterwards(lambda: markdown.of_batch("jobs", standings, {})):
        pass
    assert path.stat().st_size <= 2**20 and "| `last` | failed" in path.read_text()
    assert path.read_text().endswith("under 1 MiB.\n")
