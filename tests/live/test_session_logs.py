"""The session logs of the real CLIs, against what the scripted API served."""

import signal

import pytest

from agentsup.history.usage import price_of
from agentsup.testing import Crash, HttpError, Say, Shell, Tool, UsageLimit, tokens
from agentsup_harnesses.events import CallEnded, UsageReported
from tests.helpers import in_turn, wait_for
from tests.live.subagents import CODE_MODE, DELEGATE, script, shell, with_subagent
from tests.session_logs.launching import Launch, ended, is_complete, requests, started, usage

FAILING = "echo child >> log; echo oops; exit 2"
# The sandbox protects `.git`. There are several, since Codex does report one that a busy machine slows down.
STOPPED = [f"echo charged >> log; touch .git/{number}" for number in range(20)]
BUSY = "touch busy; sleep 300"
each_codex_model = pytest.mark.parametrize("model", [None, CODE_MODE], ids=["direct", "scripts"])


def kill_when_busy(stage, launch, number=signal.SIGKILL):
    wait_for((stage.project / "busy").exists)
    wait_for(lambda: usage(launch.poll()) == stage.api.served)  # It is known while the command runs.
    stage.kill(number=number)
    launch.end()


def stopped_unreported(stage, launch):
    assert (stage.project / "log").read_text().count("charged") == len(STOPPED)
    reported = [call.detail for call in launch.reported]
    hidden = [command for command in STOPPED if command not in reported]
    assert len(started(launch.entries)) == len(hidden)
    assert hidden, "Codex reported every command"
    return hidden


def test_usage_is_what_was_served_through_a_kill_a_resume_and_a_subagent(stage, harness):
    agent = [[Say("First."), Shell("echo one")], Shell(BUSY), DELEGATE, Shell("echo two")]
    stage.model = with_subagent(harness, agent, [Shell(FAILING)])
    first = Launch(stage, harness)
    kill_when_busy(stage, first)
    second = Launch(stage, harness, resume=first.session_id).end()

    spent = requests(first.entries + second.entries)
    assert (first.log.problem, second.log.problem) == (None, None)
    assert usage(spent) == stage.api.served
    assert len(requests(first.entries)) == 2
    assert sum(request.aside for request in spent) == 2
    assert {request.model for request in spent} == {tokens.MODELS[harness]}
    assert {request.cache_write_tokens for request in spent} == {0 if harness == "gemini" else tokens.CACHE_WRITE}
    assert all(price_of(request, {}) > 0 for request in spent)
    assert [call.detail for call in first.reported] + started(first.entries) == ["echo one", BUSY]
    assert ended(second.entries) == ([] if harness == "claude" else [(FAILING, "failed", 2)])
    assert set(first.read_again()) == set(first.entries)
    assert set(second.read_again()) == set(second.entries)


@pytest.mark.parametrize("fault", [Crash(), HttpError(400)], ids=["cut off", "refused"])
def test_a_request_without_a_whole_reply_is_in_no_log(stage, harness, fault):
    stage.model = in_turn(Shell("sleep 0.5"), fault)
    launch = Launch(stage, harness).end()
    assert len(stage.api.requests) >= 2
    assert usage(launch.entries) == stage.api.served
    assert len(requests(launch.entries)) == 1


def test_claudes_fork_is_not_charged_for_what_it_inherits(stage):
    stage.model = in_turn(Shell("echo one"), Say("Done."))
    first = Launch(stage, "claude").end()
    fork = Launch(stage, "claude", resume=first.session_id, args=("--fork-session",)).end()
    assert fork.session_id != first.session_id
    assert (len(requests(fork.entries)), is_complete(fork.log, fork.entries)) == (1, True)


def test_claudes_compaction_is_counted(stage):
    stage.model = in_turn(Shell("echo one"), Say("Done."))
    first = Launch(stage, "claude").end()
    second = Launch(stage, "claude", "/compact", resume=first.session_id).end()
    assert {(request.aside, request.model) for request in requests(second.entries)} == {(True, tokens.MODELS["claude"])}
    assert usage(first.entries + second.entries) == stage.api.served


def test_codexs_compaction_is_counted(stage):
    stage.model = in_turn(Shell("echo one"), Say("Done."))
    launch = Launch(stage, "codex", args=("-c", "model_auto_compact_token_limit=50")).end()
    assert len(stage.api.requests) == 3
    assert usage(launch.entries) == stage.api.served


def test_codexs_automatic_reviewer_is_counted(stage):
    escalate = Tool("exec_command", {"cmd": "true", "sandbox_permissions": "require_escalated", "justification": "x"})
    stage.model = in_turn(escalate, Say('{"outcome": "allow"}'), Say("Done."))
    launch = Launch(stage, "codex", access=None, args=("--approve-for-me",)).end()
    assert [request.aside for request in requests(launch.entries)] == [False, True, False]
    assert usage(launch.entries) == stage.api.served


def test_an_empty_reply_is_in_geminis_stream_but_not_in_its_log(stage):
    stage.model = in_turn(Say(""))
    launch = Launch(stage, "gemini").end()
    (report,) = [event for event in launch.events() if isinstance(event, UsageReported)]
    assert report.usage.input_tokens == stage.api.served.input_tokens > 0
    assert requests(launch.entries) == []


@pytest.mark.parametrize(
    ("name", "variable"), [("codex", "CODEX_HOME"), ("claude", "CLAUDE_CONFIG_DIR"), ("gemini", "GEMINI_CLI_HOME")]
)
def test_the_log_is_found_where_a_variable_puts_it(stage, name, variable):
    elsewhere = stage.root / "else [where]"
    elsewhere.mkdir()
    if name == "codex":
        (stage.home / ".codex").rename(elsewhere)
    if name == "gemini":
        (stage.home / ".gemini").rename(elsewhere / ".gemini")
    stage.env |= {variable: str(elsewhere), "TZ": "Pacific/Pago_Pago"}
    stage.model = in_turn(Say("Done."))
    launch = Launch(stage, name).end()
    assert (len(requests(launch.entries)), is_complete(launch.log, launch.entries)) == (1, True)


@pytest.mark.parametrize(
    ("name", "switch"),
    [("codex", "--ephemeral"), ("claude", "--no-session-persistence"), ("claude", "CLAUDE_CODE_SKIP_PROMPT_HISTORY")],
)
def test_each_switch_does_switch_the_log_off(stage, name, switch):
    args = (switch,) if switch.startswith("-") else ()
    if not args:
        stage.env[switch] = "1"
    stage.model = in_turn(Say("Done."))
    launch = Launch(stage, name, args=args).end()
    assert len(stage.api.requests) == 1
    assert not launch.log.found
    assert launch.harness.session_log.switched_off_by(args, stage.env) == switch


@each_codex_model
def test_a_command_that_codexs_sandbox_stops_is_found(stage, model):
    stage.model = with_subagent("codex", [*(shell(command, model) for command in STOPPED), UsageLimit()], [])
    launch = Launch(stage, "codex", model=model, access="edit").end()
    hidden = stopped_unreported(stage, launch)
    assert ended(launch.entries) == [(command, "failed", 1) for command in hidden]
    assert all("Read-only file system" in entry.output for entry in launch.entries if isinstance(entry, CallEnded))


@pytest.mark.parametrize(
    "code",
    [
        'await tools.exec_command({cmd: "%s", login: false})',
        'let cmd = "%s"; await tools.exec_command({cmd, login: false})',
    ],
    ids=["prints nothing", "computes it"],
)
def test_so_is_one_whose_script_gives_less_away(stage, code):
    stage.model = with_subagent("codex", [script(code % command) for command in STOPPED], [])
    launch = Launch(stage, "codex", model=CODE_MODE, access="edit").end()
    for command, detail in zip(stopped_unreported(stage, launch), started(launch.entries), strict=True):
        assert command in detail


@each_codex_model
def test_no_command_of_codexs_stream_is_given_again(stage, model):
    # Codex handles a command that ends within its first moments apart from one that lasts.
    commands = [f"sleep 0.{hundredths:02}; exit 1" for hundredths in range(0, 40, 3)]
    stage.model = with_subagent("codex", [shell(command, model) for command in commands], [])
    launch = Launch(stage, "codex", model=model, access="edit").end()
    assert [call.detail for call in launch.reported] == commands
    assert started(launch.entries) == []


@each_codex_model
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "terminated"])
def test_nor_is_one_that_was_cut_off(stage, model, number):
    stage.model = with_subagent("codex", [shell(BUSY, model)], [])
    launch = Launch(stage, "codex", model=model)
    wait_for(lambda: launch.reported)
    kill_when_busy(stage, launch, number)
    assert started(launch.entries) == []


def test_a_command_that_kills_codex_before_it_is_reported_is_found(stage):
    command = "echo charged >> log; kill -9 $PPID"
    stage.model = in_turn(Shell(command))
    launch = Launch(stage, "codex").end()
    assert (stage.project / "log").read_text() == "charged\n"
    assert [call.detail for call in launch.reported] + started(launch.entries) == [command]


def test_codexs_sleep_is_an_open_call_while_it_lasts(stage):
    stage.model = in_turn(Tool("clock.sleep", {"duration_ms": 1}), Tool("clock.sleep", {"duration_ms": 300_000}))
    launch = Launch(stage, "codex", model=CODE_MODE)
    wait_for(lambda: len(started(launch.poll())) == 2)
    stage.kill()
    launch.end()
    assert launch.reported == []
    assert ended(launch.entries) == [('{"duration_ms": 1}', "ok", None)]


@pytest.mark.parametrize(("name", "model"), [("codex", None), ("codex", CODE_MODE), ("gemini", None)])
def test_a_subagents_commands_are_found_even_if_it_is_killed(stage, name, model):
    agent = [shell("echo parent", model), DELEGATE]
    stage.model = with_subagent(name, agent, [shell(FAILING, model), shell(BUSY, model)], model)
    launch = Launch(stage, name, model=model)
    kill_when_busy(stage, launch)
    assert started(launch.entries) == [FAILING, BUSY]
    assert ended(launch.entries) == [(FAILING, "failed", 2)]
    assert [entry.output.strip() for entry in launch.entries if isinstance(entry, CallEnded)] == ["oops"]


def test_a_call_that_geminis_policy_denies_a_subagent_is_denied(stage):
    stage.model = with_subagent("gemini", [DELEGATE], [Shell("touch made")])
    launch = Launch(stage, "gemini", access="edit").end()
    assert not (stage.project / "made").exists()
    assert all(outcome == "denied" for _, outcome, _ in ended(launch.entries))
    assert started(launch.entries) == ["touch made"]
