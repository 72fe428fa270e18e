import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import agentsup_harnesses as harnesses
from agentsup_harnesses.exceptions import UsageError
from agentsup_harnesses.harness import Request, Unsupervised
from tests.helpers import HARNESSES


def argv(harness, **request):
    return " ".join(harnesses.get(harness).invoke(Request(**request)).args)


def parse(harness, line):
    return harnesses.get(harness).wrapper.parse(line.split())


@pytest.mark.parametrize("harness", HARNESSES)
def test_every_flag_is_repeated_on_a_safer_resume(harness):
    options = {"model": "m", "access": "read", "trust": True, "args": ("--novel", "value")}
    first, later = (
        argv(harness, **options),
        argv(harness, **options, resume="id", opening=False, safer=True, probed="[]"),
    )
    assert set(first.split()) < set(later.split()) and "--novel value" in later and "resume id" in later


@pytest.mark.parametrize(
    ("harness", "flag"), [("codex", "--yolo"), ("claude", "--permission-mode=plan"), ("gemini", "-y"), ("cursor", "-f")]
)
def test_a_native_flag_cannot_contradict_access(harness, flag):
    with pytest.raises(UsageError, match="conflicts"):
        argv(harness, access="read", args=(flag,))


@pytest.mark.parametrize(
    ("harness", "flags"),
    [
        ("codex", "--worktree"),
        ("codex", "resume --last"),
        ("claude", "-w"),
        ("gemini", "-w name"),
        ("cursor", "--worktree"),
    ],
)
def test_what_would_break_on_a_resume_is_refused_up_front(harness, flags):
    with pytest.raises(UsageError):
        argv(harness, args=tuple(flags.split()))


def test_cursor_refuses_a_level_that_it_cannot_enforce():
    with pytest.raises(UsageError, match="cannot enforce"):
        argv("cursor", access="edit")


@pytest.mark.parametrize(
    ("harness", "flags"),
    [("codex", "--last"), ("claude", "--continue"), ("claude", "--session-id x"), ("gemini", "-r latest")],
)
def test_flags_that_pick_a_session_apply_only_until_there_is_one(harness, flags):
    assert flags in argv(harness, args=tuple(flags.split()))
    assert argv(harness, args=tuple(flags.split()), opening=False) == argv(harness)


def test_codex_switches_off_only_optional_servers():
    probed = json.dumps([{"name": name} for name in ("a", "b.c", "needed", "flagged")])
    files = {"config.toml": "[mcp_servers.needed]\nrequired = true"}
    line = argv("codex", safer=True, probed=probed, files=files, args=("-c", "mcp_servers.flagged.required=true"))
    assert line.count("enabled=false") == 2 and "mcp_servers.a.enabled" in line and '"b.c"={enabled' in line


def test_a_failed_probe_is_a_warning():
    assert "Could not list" in harnesses.get("codex").invoke(Request(safer=True, probed="oops")).warnings[0]


@pytest.mark.parametrize("harness", HARNESSES)
def test_keep_mcp_leaves_the_servers_on(harness):
    call = harnesses.get(harness).invoke(Request(safer=True, keep_mcp=True, args=("--approve-mcps",)))
    assert not any("MCP" in what for what in call.switched_off)


@pytest.mark.parametrize(
    ("harness", "line", "prompt", "resume", "kept"),
    [
        ("codex", "exec --json task", "task", None, "--json"),
        ("codex", "-c a=b e task -mx -s read-only", "task", None, "-c a=b -s read-only"),
        ("codex", "exec --experimental-json resume id --image a.png", None, "id", "--experimental-json --image a.png"),
        ("codex", "exec resume --last task", "task", None, "--last"),
        ("codex", "exec --novel value -", None, None, "--novel value"),
        ("codex", "exec --novel resume id task", "task", "id", "--novel"),
        ("codex", "exec resume --last -i a.png task", "task", None, "--last -i a.png"),
        ("codex", "-s read-only exec -s workspace-write task", "task", None, "-s workspace-write"),
        ("gemini", "--yolo false task --outputFormat json", "task", None, "--yolo false --outputFormat json"),
        ("codex", "exec -- -task", "-task", None, ""),
        ("claude", "task -p --novel value", "task", None, "-p --novel value"),
        ("claude", "-pc task", "task", None, "-p -c"),
        ("claude", "-p --allowedTools Bash Read -r id", None, "id", "-p --allowedTools Bash Read"),
        ("gemini", "--prompt=-x --novel value -y", "-x", None, "--novel value -y"),
        ("cursor", "-p --force two words", "two words", None, "-p --force"),
    ],
)
def test_a_command_line_is_taken_apart(harness, line, prompt, resume, kept):
    command = parse(harness, line)
    assert (command.prompt, command.resume, " ".join(command.args)) == (prompt, resume, kept)


@pytest.mark.parametrize(
    ("harness", "line", "notice"),
    [
        ("codex", "--version", "^$"),
        ("codex", "login", "^$"),
        ("codex", "exec review", "review"),
        ("codex", "exec --novel word", "ambiguous.*--novel"),
        ("claude", "task", "^$"),
        ("claude", "-p --novel word", "ambiguous.*--novel"),
        ("claude", "--input-format stream-json --output-format stream-json --verbose", "two-way"),
        ("gemini", "mcp list", "^$"),
        ("cursor", "login", "^$"),
    ],
)
def test_what_cannot_be_supervised_says_why(harness, line, notice):
    with pytest.raises(Unsupervised, match=notice):
        parse(harness, line)


WORDS = [
    "exec",
    "resume",
    "--last",
    "-p",
    "-pp",
    "-",
    "--",
    "-m",
    "--model=",
    "-r",
    "--json",
    "-i",
    "-o",
    "--x",
    "a",
    "",
]


@given(st.sampled_from(HARNESSES), st.lists(st.sampled_from(WORDS) | st.text(max_size=4), max_size=8))
def test_any_command_line_is_invoked_or_left_alone(harness, words):
    try:
        command = harnesses.get(harness).wrapper.parse(words)
    except Unsupervised:
        return
    assert harnesses.get(harness).invoke(Request(args=command.args, resume=command.resume)).args
