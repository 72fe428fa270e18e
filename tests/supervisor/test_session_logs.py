"""Following a session log: on samples from the real CLIs, and on the simulated ones."""

import os
from datetime import UTC, datetime

import msgspec
import pytest

import agentsup_harnesses as harnesses
from agentsup.engine.attempt import session_log
from agentsup.testing import Crash, HttpError, Say, Shell, Tool, tokens
from agentsup_harnesses.events import Usage
from agentsup_harnesses.session_log import LogEntry
from tests.helpers import in_turn
from tests.session_logs.launching import Launch, ended, finish, is_complete, requests, started, usage
from tests.session_logs.samples import NAMES, Sample

FAILING = ("echo child >> log; echo oops; exit 2", "failed", 2)
STOPPED = [(f"echo charged >> log; touch .git/{number}", "failed", 1) for number in range(6)]
RAN = {  # In the second attempt.
    "codex": {FAILING, *STOPPED},
    "codex-scripts": {FAILING, *STOPPED, ('{"duration_ms": 1}', "ok", None)},
    "claude": {FAILING},
    "gemini": {FAILING},
}
each_logging_cli = pytest.mark.parametrize("name", ["codex", "claude", "gemini"])


@pytest.fixture(params=NAMES)
def sample(request, tmp_path):
    return Sample(request.param, tmp_path)


@pytest.fixture
def claude(tmp_path):
    return Sample("claude", tmp_path)


@pytest.mark.parametrize("attempt", [0, 1])
def test_each_attempt_has_its_own_requests_once(sample, attempt):
    log = sample.reader(attempt)
    entries = finish(log)
    assert len(requests(entries)) == sample.case.attempts[attempt].requests
    assert is_complete(log, entries)


@each_logging_cli
def test_usage_means_the_same_for_every_cli(tmp_path, name):
    assert {request.usage for request in requests(Sample(name, tmp_path).entries())} == {Usage(100, 40, 10)}


@pytest.mark.parametrize("name", NAMES)
def test_just_the_hidden_calls_are_given(tmp_path, name):
    sample = Sample(name, tmp_path)
    assert started(sample.entries(0)) == []
    reported = [call.detail for call in sample.case.attempts[1].reported]
    hidden = {call for call in RAN[name] if call[0] not in reported}
    assert set(ended(sample.entries(1))) == hidden
    assert len(started(sample.entries(1))) == len(hidden)


def test_entries_survive_json(sample):
    entries = sample.entries()
    assert msgspec.json.decode(msgspec.json.encode(entries), type=list[LogEntry]) == entries


def test_a_log_that_grows_in_pieces_gives_what_it_gives_when_whole(sample):
    expected = sample.entries()
    contents = {path: path.read_bytes() for path in sample.files}
    for path in sample.files:
        path.unlink()
    log = sample.reader()
    entries = log.poll()
    for path in sorted(contents, key=lambda path: path != sample.main):
        with path.open("wb", buffering=0) as file:
            for start in range(0, len(contents[path]), 211):
                file.write(contents[path][start : start + 211])
                entries += log.poll()
    assert finish(log, sample.case.attempts[1].reported) == []
    assert sorted(entries, key=repr) == sorted(expected, key=repr)


def test_a_poll_reads_only_so_much(sample, monkeypatch):
    expected = sample.entries()
    monkeypatch.setattr(session_log, "BYTES_PER_POLL", 500)
    log = sample.reader()
    assert (log.poll(), log.behind, bool(log.problem)) == ([], True, True)
    assert finish(log, sample.case.attempts[1].reported) == expected
    assert is_complete(log, expected)


def test_the_reading_at_the_end_is_bounded(claude, monkeypatch):
    size = claude.main.stat().st_size
    monkeypatch.setattr(session_log, "BYTES_PER_POLL", size // 2)
    monkeypatch.setattr(session_log, "MAX_FINAL_POLLS", 2)
    log = claude.reader()
    finish(log)
    assert "not read to its end" in log.problem


def test_an_idle_poll_opens_no_log(sample, monkeypatch):
    log = sample.reader()
    finish(log)
    monkeypatch.setattr(os, "pread", None)
    assert log.poll() == []


def test_a_log_that_is_rewritten_loses_and_repeats_nothing(claude, monkeypatch):
    expected = claude.entries()
    lines = claude.main.read_bytes().splitlines(keepends=True)
    claude.main.write_bytes(b"".join([*lines[:-6], b'{"type":"withdrawn"}\n']))
    log = claude.reader()
    entries = log.poll()
    claude.main.write_bytes(b"".join(lines))
    assert 0 < len(entries) < len(expected)
    assert set(entries + finish(log)) == set(expected)
    assert is_complete(log, expected)


def test_a_damaged_line_is_skipped_and_makes_the_log_incomplete(sample):
    expected = sample.entries()
    with sample.main.open("ab") as file:
        file.write(b'\xff\x00\n[1]\n{"type":"assistant","mess')
    log = sample.reader()
    assert finish(log, sample.case.attempts[1].reported) == expected
    assert "a line that cannot be read" in log.problem


def test_damage_from_before_the_attempt_does_not_count(sample):
    header, rest = sample.main.read_bytes().split(b"\n", 1)
    sample.main.write_bytes(header + b'\n{"torn\n' + rest)
    log = sample.reader()
    entries = finish(log)
    assert is_complete(log, entries)


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (lambda path: None, "was not found"),
        (lambda path: path.touch(), "was not found"),
        (os.mkfifo, "is not a regular file"),
        (os.mkdir, "is not a regular file"),
        (lambda path: path.symlink_to(path), "cannot be read"),
    ],
    ids=["missing", "empty", "fifo", "folder", "loop"],
)
def test_a_log_that_cannot_be_read_is_named_as_the_problem(tmp_path, make, problem):
    sample = Sample("codex", tmp_path)
    sample.main.unlink()
    make(sample.main)
    log = sample.reader()
    assert (finish(log), log.found) == ([], False)
    assert f"Codex's session log {problem}" in log.problem


def test_a_log_to_which_the_attempt_added_nothing_is_not_its_own(claude):
    harness = harnesses.get("claude")
    env = {"HOME": str(claude.home)}
    log = session_log.SessionLogReader(harness, env, "/", datetime(2099, 1, 1, tzinfo=UTC), claude.case.session_id)
    assert (finish(log), log.found) == ([], False)


def test_a_subagent_without_its_file_makes_the_log_incomplete(tmp_path):
    sample = Sample("codex", tmp_path)
    next(path for path in sample.files if path != sample.main).unlink()
    log = sample.reader()
    finish(log)
    assert "only in part" in log.problem


def test_a_deleted_file_is_a_problem_only_if_it_had_entries(tmp_path):
    sample = Sample("gemini", tmp_path)
    stub = sample.main.with_name(sample.main.name.replace("session-", "session-1-"))
    stub.write_text(sample.main.read_text().partition("\n")[0] + "\n")
    log = sample.reader()
    log.poll()
    stub.unlink()
    assert (log.poll(), log.problem) == ([], None)
    sample.main.unlink()
    assert (log.poll(), log.problem) == ([], "Gemini CLI's session log was deleted")


def test_another_chat_whose_id_starts_alike_is_left_out(tmp_path):
    sample = Sample("gemini", tmp_path)
    expected = sample.entries()
    other = sample.main.read_text().replace(sample.case.session_id, "another").replace('{"id":"', '{"id":"x')
    sample.main.with_name(sample.main.name.replace("session-", "session-1-")).write_text(other)
    assert sample.entries() == expected


@pytest.mark.parametrize("session_id", ["*", "../x", "", "a\0b", "x" * 5000])
def test_an_odd_session_id_finds_nothing(sample, session_id):
    log = sample.reader()
    log.follow(session_id)
    assert (finish(log), log.found) == ([], False)


def test_a_relative_folder_starts_at_the_working_directory(claude):
    (claude.home / ".claude").rename(claude.home / "my [config]")
    log = claude.reader(env={"HOME": "/nowhere", "CLAUDE_CONFIG_DIR": "my [config]"}, cwd=str(claude.home))
    assert len(requests(finish(log))) == claude.case.attempts[1].requests


@each_logging_cli
def test_a_simulated_cli_logs_what_was_served(stage, name):
    stage.model = in_turn([Say("First."), Shell("exit 3")], Crash(), Shell("true"), HttpError(500), Say("Done."))
    launches = [Launch(stage, name).end()]
    for _ in range(2):
        launches.append(Launch(stage, name, resume=launches[0].session_id).end())
    entries = [entry for launch in launches for entry in launch.entries]
    assert [len(requests(launch.entries)) for launch in launches] == [1, 1, 1]
    assert all(is_complete(launch.log, launch.entries) for launch in launches)
    assert usage(entries) == stage.api.served == Usage(300, 120, 30)
    assert {request.model for request in requests(entries)} == {tokens.MODELS[name]}
    assert started(entries) == []


def test_the_simulated_codex_hides_what_the_real_one_does(stage):
    stopped = "echo 'Read-only file system'; exit 1"
    stage.model = in_turn(Shell(stopped), Tool("clock.sleep", {"duration_ms": 1}), Say("Done."))
    launch = Launch(stage, "codex").end()
    assert launch.reported == []
    assert ended(launch.entries) == [(stopped, "failed", 1), ('{"duration_ms": 1}', "ok", None)]


@pytest.mark.parametrize(
    ("name", "args"), [("codex", ("--ephemeral",)), ("claude", ("--no-session-persistence",)), ("cursor", ())]
)
def test_with_no_log_nothing_is_complete(stage, name, args):
    stage.model = in_turn(Say("Done."))
    launch = Launch(stage, name, args=args).end()
    assert launch.session_id
    assert (launch.entries, launch.log.found, bool(launch.log.problem)) == ([], False, True)


@each_logging_cli
def test_a_simulated_cli_writes_only_within_its_stage(stage, tmp_path, name):
    variables = ("CODEX_HOME", "CLAUDE_CONFIG_DIR", "GEMINI_CLI_HOME")
    stage.model = in_turn(Say("Done."))
    stage.env |= dict.fromkeys(variables, str(tmp_path))
    assert Launch(stage, name).end().session_id
    assert list(tmp_path.iterdir()) == []
    stage.env |= dict.fromkeys(variables, str(stage.root / "elsewhere"))
    launch = Launch(stage, name).end()
    assert is_complete(launch.log, launch.entries)
