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


def test_cursor_edits_without_force_unless_its_config_allows_every_command():
    assert argv("cursor", access="edit", files={"cli-config.json": '{"approvalMode": "allowlist"}'}) == argv("cursor")
    with pytest.raises(UsageError, match=r"cannot enforce.*cli-config\.json"):
        argv("cursor", access="edit", files={"cli-config.json": '{"approvalMode": "unrestricted"}'})


@pytest.mark.parametrize("flag", ["--resume-session-at", "--resume-drops-turn"])
def test_a_session_is_rewound_only_once(flag):
    assert f"{flag} m1" in argv("claude", args=(flag, "m1"), resume="id")
    assert argv("claude", args=(flag, "m1"), resume="id", opening=False) == argv("claude", resume="id")
    fresh = harnesses.get("claude").invoke(Request(args=(flag, "m1")))
    assert flag not in fresh.args and flag in fresh.warnings[0]


def test_codexs_top_level_flags_stay_before_exec():
    command = parse("codex", "-a never --search exec task")
    assert argv("codex", args=command.args, resume="id") == "-a never --search exec --json resume id -"


def test_cursor_infers_print_mode_from_a_pipe():
    command = harnesses.get("cursor").wrapper.parse(["--output-format", "json", "Fix the parser."])
    assert (command.prompt, command.needs_pipe, command.or_redirection) == ("Fix the parser.", True, True)
    assert not parse("cursor", "-p task").needs_pipe


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"hooks": {"BeforeAgent": [{"hooks": []}]}}', True),
        ('{"hooks": {"BeforeModel" : [ // a comment\n {"hooks": []}]}}', True),
        ('{"source": "/src/extension", "type": "link"}', True),
        ('{"hooks": {"BeforeAgent": [ ], "AfterTool": [{"hooks": []}]}}', False),
    ],
)
def test_gemini_knows_of_hooks_that_could_stop_a_turn_in_silence(text, expected):
    assert harnesses.get("gemini").invoke(Request(files={"settings.json": text})).stop_hooks is expected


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
        ("claude", "-p --thinking adaptive", None, None, "-p --thinking adaptive"),
        ("claude", "-p --task-budget 9000", None, None, "-p --task-budget 9000"),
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
        ("cursor", "--output-format json status", "subcommand"),
        ("codex", "exec -a never task", "^$"),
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
