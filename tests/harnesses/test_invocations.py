import json
import re
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

import agentsup_harnesses as harnesses
from agentsup_harnesses.errors import UsageError
from agentsup_harnesses.harness import AttemptRequest, Unsupervised
from tests.helpers import HARNESSES


def answering(listing, args=()):
    """As if Codex had printed this when it was asked for its MCP servers."""
    return {harnesses.get("codex").probe(AttemptRequest(safer=True, args=args)): listing}


def argv(harness, **request):
    return " ".join(harnesses.get(harness).invoke(AttemptRequest(**request)).args)


def parse(harness, line):
    return harnesses.get(harness).wrapper.parse(line.split())


@pytest.mark.parametrize("harness", HARNESSES)
def test_every_flag_is_repeated_on_a_safer_resume(harness):
    options = {"model": "m", "access": "read", "trust": True, "args": ("--novel", "value")}
    first, later = (
        argv(harness, **options),
        argv(harness, **options, resume="id", opening=False, safer=True, answers=answering("[]")),
    )
    assert set(first.split()) < set(later.split()) and "--novel value" in later
    assert re.search("(resume|session) id", later)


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
    fresh = harnesses.get("claude").invoke(AttemptRequest(args=(flag, "m1")))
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
    assert harnesses.get("gemini").invoke(AttemptRequest(files={"settings.json": text})).stop_hooks is expected


@pytest.mark.parametrize(
    ("harness", "flags"),
    [("codex", "--last"), ("claude", "--continue"), ("claude", "--session-id x"), ("gemini", "-r latest")],
)
def test_flags_that_pick_a_session_apply_only_until_there_is_one(harness, flags):
    assert flags in argv(harness, args=tuple(flags.split()))
    assert argv(harness, args=tuple(flags.split()), opening=False) == argv(harness)


def test_codex_switches_off_only_optional_servers():
    listing = json.dumps([{"name": name} for name in ("a", "b.c", "needed", "flagged")])
    files = {"config.toml": "[mcp_servers.needed]\nrequired = true"}
    args = ("-c", "mcp_servers.flagged.required=true")
    line = argv("codex", safer=True, answers=answering(listing, args), files=files, args=args)
    assert line.count("enabled=false") == 2 and "mcp_servers.a.enabled" in line and '"b.c"={enabled' in line


def test_a_failed_probe_is_a_warning():
    assert (
        "Could not list"
        in harnesses.get("codex").invoke(AttemptRequest(safer=True, answers=answering("oops"))).warnings[0]
    )


@pytest.mark.parametrize("harness", HARNESSES)
def test_keep_mcp_leaves_the_servers_on(harness):
    call = harnesses.get(harness).invoke(AttemptRequest(safer=True, keep_mcp=True, args=("--approve-mcps",)))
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
        ("claude", "--input-format stream-json --output-format stream-json --verbose Go.", "two-way"),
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
    assert harnesses.get(harness).invoke(AttemptRequest(args=command.args, resume=command.resume)).args


def invoke(harness, **request):
    return harnesses.get(harness).invoke(AttemptRequest(folder="/attempt", **request))


@pytest.mark.parametrize(("harness", "access"), [("codex", "edit"), *((name, "full") for name in HARNESSES)])
def test_allow_adds_nothing_where_commands_run_anyway(harness, access):
    assert argv(harness, access=access, allow=("pytest",)) == argv(harness, access=access)


def test_claude_gets_a_rule_for_each_prefix():
    args = invoke("claude", access="edit", allow=("pytest", " git  diff "), resume="id").args
    assert args[-4:] == ("--allowedTools=Bash(pytest *)", "--allowedTools=Bash(git diff *)", "--resume", "id")


@pytest.mark.parametrize("harness", ["claude", "gemini"])
@pytest.mark.parametrize("prefix", ["*", "a),Bash(b", "a\nb", 'a" "b', "a && b", "a\\", "$(a)", "a|b", "a" * 201])
def test_a_prefix_that_is_not_plain_words_is_refused(harness, prefix):
    with pytest.raises(UsageError, match="--allow"):
        invoke(harness, access="edit", allow=(prefix,))


PLAIN_WORDS = st.lists(st.text("ab.+^-é", min_size=1, max_size=2), min_size=1, max_size=3).map(" ".join)


@given(st.lists(PLAIN_WORDS, min_size=1, max_size=3), PLAIN_WORDS, st.sampled_from(["", " ", "x", " -q", '"']))
def test_geminis_admin_tier_denies_just_the_other_commands_and_allows_nothing(prefixes, other, end):
    rules = tomllib.loads(invoke("gemini", access="edit", allow=tuple(prefixes)).files["deny.toml"])["rule"]
    assert {rule["decision"] for rule in rules} == {"deny"}
    for command in (other + end, prefixes[0] + end):
        encoded = json.dumps(command, ensure_ascii=False)[1:]
        is_denied = any(re.match(rule["commandRegex"], encoded) for rule in rules if "commandRegex" in rule)
        assert is_denied != any(f"{command} ".startswith(f"{prefix} ") for prefix in prefixes)


def test_gemini_keeps_the_users_policies_ahead_of_what_is_allowed():
    options = {"access": "edit", "allow": ("pytest",), "env": {"HOME": "/home"}, "folder": "/attempt"}
    assert argv("gemini", **options).endswith("--policy /home/.gemini/policies --policy /attempt/allow.toml")
    assert "/home" not in argv("gemini", **options, args=("--policy", "own.toml"))


@pytest.mark.parametrize(
    ("harness", "options", "cause"),
    [
        ("cursor", {}, "no such flag"),
        ("gemini", {"files": {"settings.json": '{"policyPaths": ["own"]}'}}, "policyPaths"),
        ("gemini", {"files": {"extensions/a/policies/a.toml": "toolName = 'run_shell_command'"}}, "extension"),
        ("gemini", {"files": {"extensions/a/.gemini-extension-install.json": '{"type": "link"}'}}, "extension"),
        ("gemini", {"files": {"/etc/gemini-cli/policies/a.toml": ""}}, "admin policy"),
        ("gemini", {"env": {"HOME": "/a,b"}}, "cannot load a policy"),
    ],
)
def test_allow_is_refused_where_it_would_not_hold(harness, options, cause):
    with pytest.raises(UsageError, match=cause):
        invoke(harness, access="edit", allow=("pytest",), **options)


def closed(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


TEXT = {"type": "string"}


@pytest.mark.parametrize(
    ("schema", "taken_by"),
    [
        (closed(pattern=TEXT, more={"type": "array", "items": closed(a=TEXT)}), {"codex", "claude"}),
        (closed(a=TEXT) | {"$schema": "https://json-schema.org/draft/2020-12/schema"}, {"codex", "claude"}),
        (closed(a={"anyOf": [{"$ref": "#/$defs/a"}, {"type": "null"}]}) | {"$defs": {"a": TEXT}}, {"codex", "claude"}),
        (closed(a=TEXT) | {"required": []}, {"claude"}),
        (closed(a={"type": ["object", "null"]}), {"claude"}),
        (closed(a={"type": "array"}), {"claude"}),
        (closed(a=True), {"claude"}),
        (closed(**{"a b": TEXT}), {"codex"}),
        (closed(a=TEXT | {"x-note": 1}), set()),
        (closed(a=TEXT | {"pattern": "(?P<a>b)"}), set()),
        (closed(a=TEXT | {"enum": []}), set()),
        (closed(a=TEXT) | {"description": "é" * 70_000}, set()),
        (closed(a=TEXT) | {"$schema": "http://json-schema.org/draft-04/schema#"}, set()),
        ({"type": "array", "items": TEXT}, set()),
        ({}, set()),
    ],
)
def test_a_schema_goes_only_to_a_cli_that_takes_it(schema, taken_by):
    for harness in HARNESSES:
        call = invoke(harness, schema=schema, resume="id", opening=False)
        assert call.takes_schema == (harness in taken_by) == any(arg.endswith("-schema") for arg in call.args)


@pytest.mark.parametrize(("harness", "flag"), [("codex", "--output-schema"), ("claude", "--json-schema")])
def test_a_native_flag_cannot_give_a_second_schema(harness, flag):
    with pytest.raises(UsageError, match=f"conflicts.*{flag}"):
        invoke(harness, schema={}, args=(flag, "x"))


@pytest.mark.parametrize(
    ("harness", "options", "cap"),
    [
        *(("claude", {"args": (flag, "3")}, flag) for flag in ("--max-turns", "--task-budget")),
        ("codex", {"args": ("-c", "features.rollout_budget={enabled=true}")}, "rollout_budget"),
        ("codex", {"files": {"config.toml": "[features.rollout_budget]"}}, "rollout_budget"),
        ("gemini", {"files": {"settings.json": '{"model": {"maxSessionTurns": 9}}'}}, "maxSessionTurns"),
    ],
)
def test_a_recovery_that_repeats_a_native_cap_warns(harness, options, cap):
    assert invoke(harness, **options).warnings == invoke(harness, opening=False).warnings == ()
    (warning,) = invoke(harness, opening=False, **options).warnings
    assert cap in warning and "--max-cost" in warning


@pytest.mark.parametrize(
    ("harness", "variable", "file"),
    [
        ("codex", "CODEX_HOME", "config.toml"),
        ("claude", "CLAUDE_CONFIG_DIR", "settings.json"),
        ("claude", "CLAUDE_CONFIG_DIR", ".claude.json"),
        ("gemini", "GEMINI_CLI_HOME", ".gemini/settings.json"),
        ("gemini", "GEMINI_CLI_SYSTEM_SETTINGS_PATH", ""),
        ("cursor", "CURSOR_CONFIG_DIR", "cli-config.json"),
        ("opencode", "OPENCODE_CONFIG_DIR", "opencode.json"),
    ],
)
def test_a_relative_path_to_the_configuration_starts_where_the_cli_runs(harness, variable, file):
    request = AttemptRequest(cwd="/project", env={"HOME": "/home/me", variable: "own"}, access="edit", safer=True)
    assert f"/project/own/{file}".rstrip("/") in harnesses.get(harness).config_files(request)


@pytest.mark.parametrize("notice", ["Reconnecting... 1/5 (timeout)", "stream error: timeout; retrying 1/5 in 200ms"])
def test_a_retry_notice_of_codexs_does_not_hold_up_the_relay(notice):
    assert not harnesses.get("codex").wrapper.ends({"type": "error", "message": notice})


@pytest.mark.parametrize("harness", HARNESSES)
@pytest.mark.parametrize("event", [{"subtype": "init"}, {"type": ["system"], "subtype": "init"}])
def test_an_event_without_a_proper_type_opens_no_turn(harness, event):
    assert harnesses.get(harness).wrapper.opens(event) is None


@pytest.mark.parametrize(
    ("text", "args", "expected"),
    [
        ('{"hooks": {"UserPromptSubmit": []}}', (), True),
        ("[[hooks.SessionStart]]", (), True),
        ('[hooks.state."guard@local:hooks/hooks.json:user_prompt_submit:0:0"]', (), True),
        ("", ("--dangerously-bypass-hook-trust",), True),
        ('{"hooks": {"PostToolUse": []}}', (), False),
    ],
)
def test_codex_knows_of_hooks_that_could_stop_a_turn_in_silence(text, args, expected):
    assert harnesses.get("codex").invoke(AttemptRequest(files={"config": text}, args=args)).stop_hooks is expected
