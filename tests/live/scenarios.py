"""How each recorded fixture is provoked. Its command line is the `argv` of its case."""

import json
import re
import sys
import time
from pathlib import Path
from signal import SIGINT, SIGKILL, SIGTERM

from agentsup.testing import Drop, HttpError, Poisoned, Raw, Say, Shell, Stall, Tool, UsageLimit
from agentsup.testing.api import DIALECTS
from agentsup.testing.apis import sse
from tests.helpers import bare

DONE = Say("Done.")


class Scenario:
    """The replies come in turn, and the last for ever. `signal` is sent `pause` after stdout matches `when`,
    or after the model has been `asked` so many times."""

    prompt, pause, same_id, launcher = "Do the task.", 0.5, True, False
    setup = earlier = when = signal = group = until = reader = asked = None

    def __init__(self, *replies, env=None, argv=lambda stage, argv: argv, **options):
        self.replies, self.env, self.argv = replies or (DONE,), env or {}, argv
        vars(self).update(options)


S = Scenario
WORDS = "429 Too Many Requests: rate limit exceeded. You've hit your usage limit. 401 Unauthorized"
TALK = [Say(f"The log says: {WORDS}"), Shell(f'echo "{WORDS}"; exit 1')]
FIRST, SLOW = Shell("echo first"), Shell("sleep 60; echo second")
HTML, NOWHERE = Raw(200, "<html>No.</html>", {"Content-Type": "text/event-stream"}), "http://127.0.0.1:1"
MCP = [sys.executable, str(Path(__file__).with_name("mcp_server.py"))]
_MINUTE = int(time.time()) // 60 * 60
RESETS = {"codex/usage-limit": _MINUTE + 7200, "codex/usage-limit-resets-in-days": _MINUTE + 3 * 86400}
RESETS["claude/usage-limit-five-hour"] = _MINUTE + 7200


def mid_tool(signal, **options):
    return S(FIRST, SLOW, when="sleep 60", signal=signal, **options)


def mid_reply(signal, **options):
    return S(FIRST, Stall(), when="echo first.*first", signal=signal, **options)


def talk_then_kill():
    return S(TALK, Stall(), when="exit 1.*Unauthorized", signal=SIGKILL)


def never(request):
    time.sleep(30)
    return Stall()


def write(name, text):
    def setup(stage):
        (path := stage.home / name).parent.mkdir(exist_ok=True)
        path.write_text(text)

    return setup


def edit(name, old, new):
    return lambda stage: write(name, re.sub(old, new, (stage.home / name).read_text()))(stage)


def mcp(script, **settings):
    return lambda stage: stage.add_mcp_server("flaky", script, **settings)


def altered(harness, reply, old, new):
    """A good reply, with one thing in it changed."""
    return lambda request: Raw(200, DIALECTS[harness].reply([reply], request.body).body.replace(old, new))


def read_then_close(process):
    seen = b""
    while b"item.started" not in seen:
        seen += process.stdout.readline()
    process.stdout.close()
    return seen


def codex_limit(kind, name=None):
    return Raw(429, json.dumps({"error": {"type": kind, "plan_type": "plus", "resets_at": RESETS.get(name)}}))


def codex_item(item):
    answer = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}
    items = [
        {"type": "response.output_item.done", "item": one}
        for one in (item, answer)[: 1 + (item["type"] == "reasoning")]
    ]
    return sse([*items, {"type": "response.completed", "response": {"id": "resp_1"}}])


def codex_code(source):
    """A call of the default model's one tool, which runs JavaScript."""
    return codex_item({"type": "custom_tool_call", "call_id": "c1", "name": "exec", "input": source})


def codex_subagent(request):
    if any("Be the helper." in message for message in request.messages):
        return DONE if any("child-step" in command for command, _ in request.calls) else Shell("echo child-step >> log")
    if not request.calls:
        return Tool("multi_agent_v1.spawn_agent", {"message": "Be the helper."})
    if len(request.calls) == 1:
        return Tool("multi_agent_v1.wait_agent", {"targets": [json.loads(request.calls[0][1])["agent_id"]]})
    return UsageLimit()


def write_schema(stage):
    (stage.project / "s.json").write_text('{"type": "object"}')


CONFIG = ".codex/config.toml"
THROTTLED = {
    "code": "rate_limit_exceeded",
    "message": "Rate limit reached on tokens per min. Please try again in 1.2s.",
}
PING = Tool("mcp__flaky.ping")
CODEX = {
    "auth-401": S(HttpError(401, "Incorrect API key provided: made-up-key.", "invalid_api_key")),
    "auth-missing-key": S(env={"MOCK_API_KEY": None}),
    "bad-config-syntax": S(setup=write(CONFIG, "model = = 3")),
    "bad-flag": S(),
    "connection-refused": S(setup=edit(CONFIG, r"http://[\d.:]+", NOWHERE)),
    "context-overflow-400": S(HttpError(400, "Too long.", "context_length_exceeded")),
    "empty-prompt": S(prompt=""),
    "flex-unavailable": S(HttpError(429, "Resource unavailable.", "flex_unavailable")),
    "insufficient-quota-429": S(HttpError(429, "You exceeded your current quota.", "insufficient_quota")),
    "invalid-encrypted-content": S(Poisoned(), earlier=S()),
    "launcher-killed-native-finishes": S(
        Shell("sleep 3"),
        Shell("touch late"),
        DONE,
        when="sleep 3",
        signal=SIGKILL,
        launcher=True,
        until="turn.completed",
    ),
    "mcp-optional-dies-at-start": S(setup=mcp("exit 1")),
    "mcp-optional-dies-mid-call": S(PING, DONE, setup=mcp(" ".join(MCP))),
    "mcp-required-dies-at-start": S(setup=mcp("exit 1", required=True)),
    "mcp-required-dies-mid-call": S(PING, DONE, setup=mcp(" ".join(MCP), required=True)),
    "mcp-required-dies-on-resume": S(setup=mcp("exit 1", required=True), earlier=S()),
    "model-not-found-404": S(HttpError(404, "The model `no-such-model` does not exist.", "model_not_found")),
    "not-a-git-repo": S(),
    "output-schema-rejected": S(HttpError(400, "Invalid schema for response_format.", "invalid_json_schema")),
    "overloaded-503": S(HttpError(503, "Overloaded.", "server_is_overloaded")),
    "panic-stdout-closed": S(Shell("sleep 2"), DONE, reader=read_then_close),
    "prompt-too-large": S(prompt="x" * 1_048_577),
    "rate-limit-429": S(HttpError(429, "Slow down.", "rate_limit_exceeded")),
    "rate-limit-in-stream": S(sse([{"type": "response.failed", "response": {"id": "resp_1", "error": THROTTLED}}])),
    "resume-after-sigkill-mid-tool": S(earlier=mid_tool(SIGKILL)),
    "resume-flag-after-subcommand": S(),
    "resume-success": S(earlier=S(FIRST, DONE)),
    "resume-unknown-id": S(),
    "resume-while-old-process-lives": S(earlier=mid_tool(None)),
    "rollout-budget-exhausted": S(Shell("echo a")),
    "sandbox-stops-command-unreported": S(Shell("echo charged >> log; touch /usr/outside"), UsageLimit()),
    "schema-answer-not-json": S(Say("not json at all"), setup=write_schema),
    "server-error-500": S(HttpError(500)),
    "sigint-mid-tool": mid_tool(SIGINT, launcher=True),
    "sigkill-after-reconnect-notice": S(Drop(), Stall(), when="Reconnecting", signal=SIGKILL),
    "sigkill-after-talk-about-errors": talk_then_kill(),
    "sigkill-after-thread-started": S(Stall(), when="thread.started", pause=0, signal=SIGKILL),
    "sigkill-mid-stream": mid_reply(SIGKILL),
    "sigkill-mid-tool": mid_tool(SIGKILL),
    "sigterm-mid-stream": mid_reply(SIGTERM, launcher=True),
    "sigterm-mid-tool": mid_tool(SIGTERM, launcher=True),
    "sleep-tool-unreported": S(
        Tool("clock.sleep", {"duration_ms": 3000}), Say("woke"), setup=edit(CONFIG, r"(?m)^model = .*", "")
    ),
    "stream-dropped-forever": S(Drop()),
    "stream-dropped-then-success": S(Drop(), DONE),
    "stream-garbage": S(HTML),
    "subagent-command-unreported": S(codex_subagent),
    "success": S(Say("Hello.")),
    "success-approval-rejected": S(
        Tool("exec_command", {"cmd": "touch ../outside", "sandbox_permissions": "require_escalated"}), DONE
    ),
    "success-command-still-running": S(Tool("exec_command", {"cmd": "sleep 60", "yield_time_ms": 300}), DONE),
    "success-default-model": S(
        codex_code('await tools.exec_command({cmd: "echo hi"})'),
        DONE,
        setup=edit(CONFIG, 'model = "gpt-5.2"', ""),
    ),
    "success-file-change": S(
        Shell("apply_patch <<'END'\n*** Begin Patch\n*** Add File: hello.txt\n+hello\n*** End Patch\nEND"), DONE
    ),
    "success-reasoning": S(
        codex_item({"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "Hm."}]})
    ),
    "success-safer-resume": S(FIRST, DONE, earlier=S(setup=mcp("exit 1", required=True))),
    "success-shell-tool": S(FIRST, DONE),
    "success-talks-about-errors": S(TALK, TALK[0]),
    "usage-limit": S(codex_limit("usage_limit_reached", "codex/usage-limit")),
    "usage-limit-resets-in-days": S(codex_limit("usage_limit_reached", "codex/usage-limit-resets-in-days")),
    "usage-not-included": S(codex_limit("usage_not_included")),
}


def hook(event, command):
    return write(
        ".claude/settings.json", json.dumps({"hooks": {event: [{"hooks": [{"type": "command", "command": command}]}]}})
    )


def background(command):
    return Tool("Bash", {"command": command, "run_in_background": True})


def stall_in_second_turn(request):
    if "task-notification" in str(request.body["messages"][-2:]):
        return Stall()
    return DONE if request.calls else background("sleep 3")


def with_subagent(its_reply):
    def reply(request):
        if any("Be the helper." in message for message in request.messages) and not request.calls:
            time.sleep(2)
            return its_reply
        if not request.calls:
            return Tool("Agent", {"description": "Help", "prompt": "Be the helper.", "run_in_background": True})
        return Say("All done." if "task-notification" in str(request.body["messages"][-2:]) else "Started a subagent.")

    return S(reply)


def mcp_config(command):
    config = json.dumps({"mcpServers": {"demo": {"command": command[0], "args": command[1:]}}})
    return lambda stage, argv: [f"--mcp-config={config}" if word.startswith("--mcp-config") else word for word in argv]


def unified(**headers):
    return {f"anthropic-ratelimit-unified-{name.replace('_', '-')}": str(value) for name, value in headers.items()}


OAUTH = {"CLAUDE_CODE_OAUTH_TOKEN": "made-up-token", "ANTHROPIC_API_KEY": None}
RESET = {"reset": RESETS["claude/usage-limit-five-hour"], "representative_claim": "five_hour"}
SLOW_DOWN = HttpError(
    429, "This request would exceed your rate limit of 30,000 input tokens per minute.", headers={"retry-after": "1"}
)
ALLOWED = unified(status="allowed", overage_status="rejected", **RESET)
WAKEUP = Tool("ScheduleWakeup", {"delaySeconds": 60, "reason": "wait for CI", "prompt": "check CI", "noop": False})
CLAUDE = {
    "api-timeout": S(never, env={"API_TIMEOUT_MS": "2000"}),
    "auth-401": S(HttpError(401, "invalid x-api-key")),
    "auth-403": S(HttpError(403, "Your API key does not have permission to use the specified resource.")),
    "auth-not-logged-in": S(env={"ANTHROPIC_API_KEY": None}),
    "auto-mode-unchecked": S(Shell("python -c \"open('p','w')\""), DONE),
    "background-bash-finishes": S(background("sleep 3; echo ok"), Say("Started."), Say("It finished.")),
    "background-subagent": with_subagent(DONE),
    "bad-flag": S(),
    "billing-credit-balance": S(HttpError(400, "Your credit balance is too low to access the Anthropic API.")),
    "bypass-as-root": S(),
    "connection-refused": S(env={"ANTHROPIC_BASE_URL": NOWHERE}),
    "context-prompt-too-long": S(HttpError(400, "prompt is too long: 1200000 tokens > 1000000 maximum")),
    "dropped-stream-then-success": S(Drop(), DONE),
    "image-too-large": S(HttpError(400, "messages.1.content.0.image.source.base64: image exceeds 5 MB maximum")),
    "invalid-api-response": S(HTML),
    "json-schema-invalid": S(Tool("StructuredOutput", {"n": "x"})),
    "json-schema-never-called": S(Say("three")),
    "max-turns": S(FIRST),
    "mcp-config-missing": S(),
    "mcp-dies-at-start": S(argv=mcp_config(["false"])),
    "mcp-dies-mid-call": S(Tool("mcp__demo__ping"), DONE, argv=mcp_config(MCP)),
    "model-404": S(HttpError(404, "model: no-such-model")),
    "model-refusal": S(altered("claude", Say("I cannot help."), "end_turn", "refusal")),
    "organization-disabled": S(HttpError(400, "This organization has been disabled.")),
    "overloaded-529": S(HttpError(529, "Overloaded")),
    "permission-denied": S(Shell("touch x"), Say("I need permission.")),
    "prompt-blocked-by-hook": S(setup=hook("UserPromptSubmit", "echo blocked by policy >&2; exit 2")),
    "rate-limit-429": S(SLOW_DOWN),
    "rate-limit-429-oauth": S(SLOW_DOWN, env=OAUTH),
    "resume-after-sigkill": S(earlier=mid_tool(SIGKILL, pause=1.5)),
    "resume-unknown-id": S(),
    "retry-then-success": S(SLOW_DOWN, HttpError(529), DONE, env={"CLAUDE_CODE_MAX_RETRIES": "3"}),
    "server-500": S(HttpError(500, "Internal server error")),
    "session-id-in-use": S(earlier=S()),
    "session-start-hook": S(setup=hook("SessionStart", "echo hello from hook")),
    "sigint-before-init": S(setup=hook("SessionStart", "sleep 20"), when="hook_started", signal=SIGINT),
    "sigint-mid-tool": mid_tool(SIGINT),
    "sigkill-after-error-talk": talk_then_kill(),
    "sigkill-after-first-result": S(stall_in_second_turn, when='"type":"result".*"subtype":"init"', signal=SIGKILL),
    "sigkill-after-init": S(Stall(), when='"init"', pause=0, signal=SIGKILL),
    "sigkill-before-init": S(setup=hook("SessionStart", "sleep 20"), when="hook_started", signal=SIGKILL),
    "sigkill-during-retry-wait": S(HttpError(429, headers={"retry-after": "20"}), when="api_retry", signal=SIGKILL),
    "sigkill-mid-stream": mid_reply(SIGKILL),
    "sigkill-mid-tool": mid_tool(SIGKILL),
    "sigterm-after-result": S(background("sleep 100"), Say("Started."), when='"type":"result"', signal=SIGTERM),
    "sigterm-mid-stream": S(Stall(), when='"init"', signal=SIGTERM),
    "sigterm-mid-tool": mid_tool(SIGTERM),
    "subagent-api-error": with_subagent(SLOW_DOWN),
    "success": S(Say("Hello.")),
    "success-bash": S(Shell("echo hi > note.txt; cat note.txt"), DONE),
    "success-file-edit": S(
        Tool("Write", {"file_path": "a.txt", "content": "old\n"}),
        Tool("Read", {"file_path": "a.txt"}),
        Tool("Edit", {"file_path": "a.txt", "old_string": "old", "new_string": "new"}),
        DONE,
    ),
    "success-json-schema": S(Tool("StructuredOutput", {"n": 3}), DONE),
    "success-long-tool": S(Shell("for i in $(seq 70); do echo $i; sleep 1; done | tail -1"), DONE),
    "success-partial-messages": S(FIRST, DONE),
    "success-resume": S(earlier=S()),
    "success-talks-about-errors": S(TALK, TALK[0]),
    "success-usage-allowed": S(
        lambda request: Raw(200, DIALECTS["claude"].reply([DONE], request.body).body, ALLOWED), env=OAUTH
    ),
    "thinking-blocks-modified": S(FIRST, Poisoned()),
    "usage-limit-five-hour": S(HttpError(429, headers=unified(status="rejected", **RESET)), env=OAUTH),
    "variadic-swallows-prompt": S(prompt=""),
    "wakeup-cut-by-linger": S(WAKEUP, Say("I will check again in a minute."), when='"type":"result"', signal=SIGTERM),
    "wakeup-second-turn": S(WAKEUP, Say("waiting"), Say("CI is green")),
}
for scenario in (*CLAUDE.values(), *filter(None, (scenario.earlier for scenario in CLAUDE.values()))):
    scenario.env = {"CLAUDE_CODE_OAUTH_TOKEN": None, "ANTHROPIC_API_KEY": "made-up-key"} | scenario.env


def gemini_hook(event, command):
    def setup(stage):
        path = stage.home / SETTINGS
        hooks = {event: [{"hooks": [{"type": "command", "command": command}]}]}
        path.write_text(json.dumps(json.loads(path.read_text()) | {"hooks": hooks}))

    return setup


def gemini_subagent(request):
    if any("Be the helper." in message for message in request.messages):
        finish = Tool("complete_task", {"result": {"response": "Done."}})
        return finish if request.calls else Shell("echo child-step >> log")
    return DONE if request.calls else Tool("invoke_agent", {"agent_name": "generalist", "prompt": "Be the helper."})


# Claude Code's transcript lags. This command waits until it has the command itself, and so all that came before.
UNTIL_SAVED = """until grep -rq '"role":"assistant".*until grep' ~/.claude/projects; do sleep 0.05; done"""
STOP = """echo '{"continue": false, "stopReason": "Not allowed."}'"""
THOUGHTFUL = altered("gemini", DONE, '"totalTokenCount": 110', '"thoughtsTokenCount": 700, "totalTokenCount": 810')
SETTINGS = ".gemini/settings.json"
TWO_TRIES = edit(SETTINGS, '"maxAttempts": 1', '"maxAttempts": 2')
PER_MINUTE = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "1s"}
QUOTA = "You exceeded your current quota, please check your plan and billing details."
THROTTLE = Raw(429, json.dumps({"error": {"code": 429, "message": QUOTA, "details": [PER_MINUTE]}}))
WRITE = Tool("write_file", {"file_path": "hello.txt", "content": "hello\n"})
GEMINI = {
    "bad-flag": S(),
    "bad-settings": S(setup=write(SETTINGS, '{"general": {')),
    "billing-credits-depleted": S(HttpError(429, "Your prepayment credits are depleted.", "RESOURCE_EXHAUSTED")),
    "connection-refused": S(env={"GOOGLE_GEMINI_BASE_URL": "http://127.0.0.1:2"}),
    "context-overflow-client": S(
        altered("gemini", Shell("seq 1 300"), '"promptTokenCount": 100', '"promptTokenCount": 1048570'), DONE
    ),
    "context-overflow-server": S(
        HttpError(400, "The input token count (1200000) exceeds the maximum number of tokens allowed.")
    ),
    "dropped-stream": S(Drop()),
    "empty-prompt": S(prompt=""),
    "empty-reply": S(Say("")),
    "empty-reply-after-tool": S(FIRST, Say("")),
    "forbidden-403": S(HttpError(403, "Your API key was reported as leaked.", "PERMISSION_DENIED")),
    "headers-timeout": S(never, env={"GEMINI_API_HEADERS_TIMEOUT_MS": "3000"}),
    "hook-stops-next-request": S(
        Shell("echo a >> log"), DONE, setup=gemini_hook("BeforeModel", f"if [ -e log ]; then {STOP}; fi")
    ),
    "hook-stops-prompt": S(setup=gemini_hook("BeforeAgent", STOP)),
    "invalid-api-key": S(HttpError(400, "API key not valid. Please pass a valid API key.", "INVALID_ARGUMENT")),
    "loop-detected": S(Shell("echo same")),
    "malformed-sse": S(Raw(200, "data: {not json\n\n")),
    "max-session-turns": S(FIRST, DONE, setup=edit(SETTINGS, '"model": {', '"model": {"maxSessionTurns": 1, ')),
    "mcp-server-dies-at-start": S(setup=mcp("exit 1")),
    "nested-in-gemini-shell": S(env={"GEMINI_CLI_IN_SHELL": "1"}),
    "no-auth-configured": S(setup=write(SETTINGS, "{}"), env={"GEMINI_API_KEY": None, "GOOGLE_GEMINI_BASE_URL": None}),
    "no-finish-reason": S(altered("gemini", Say("Half an answ"), ', "finishReason": "STOP"', ""), setup=TWO_TRIES),
    "overloaded-503": S(
        HttpError(503, "The model is overloaded. Please try again later.", "UNAVAILABLE"), setup=TWO_TRIES
    ),
    "quota-daily": S(UsageLimit()),
    "rate-limit-per-minute": S(THROTTLE, setup=TWO_TRIES),
    "resume-after-first-request-failed": S(earlier=S(HttpError(400))),
    "resume-after-sigkill": S(earlier=mid_tool(SIGKILL)),
    "resume-killed-before-prompt-saved": S(earlier=S(Stall(), when='"init"', pause=0, signal=SIGKILL)),
    "resume-safer-invocation": S(earlier=S(setup=mcp("exit 1"))),
    "resume-success": S(earlier=S()),
    "resume-unknown-id": S(earlier=S(), same_id=False),
    "retry-then-success": S(THROTTLE, DONE, setup=TWO_TRIES),
    "session-id-already-exists": S(earlier=S()),
    "sigint-awaiting-model": S(Stall(), when='"init"', pause=2, signal=SIGINT, launcher=True),
    "sigkill-after-talk-about-errors": talk_then_kill(),
    "sigkill-group-mid-tool": mid_tool(SIGKILL, group=True),
    "sigkill-inner-after-init": S(Stall(), when='"init"', pause=0, signal=SIGKILL),
    "sigkill-inner-awaiting-model": S(Stall(), when='"init"', pause=2, signal=SIGKILL),
    "sigkill-inner-mid-tool": mid_tool(SIGKILL),
    "sigkill-outer-only": S(
        Shell("sleep 3"), Shell("touch after"), DONE, when="sleep 3", signal=SIGKILL, launcher=True, until='"result"'
    ),
    "sigterm-mid-tool": mid_tool(SIGTERM, launcher=True),
    "slash-init-plain-text-line": S(prompt="/init"),
    "stdout-truncated-large-reply": S(
        Say(" ".join(f"w{n}" for n in range(50_000))), reader=lambda process: process.stdout.read()
    ),
    "subagent-command-unreported": S(gemini_subagent),
    "success": S(Say("Hello.")),
    "success-file-write": S(WRITE, Say("Written.")),
    "success-shell-tool": S(FIRST, DONE),
    "success-talks-about-errors": S(TALK, TALK[0], prompt=WORDS),
    "thinking-tokens": S(THOUGHTFUL, earlier=S()),
    "thought-signature-corrupted": S(FIRST, Poisoned()),
    "tool-denied-default-mode": S(FIRST, WRITE, Say("I could not do that.")),
    "unknown-model": S(HttpError(404, "models/gemini-nope is not found for API version v1beta.", "NOT_FOUND")),
    "untrusted-folder": S(setup=edit(SETTINGS, '"enabled": false', '"enabled": true')),
}


def in_opencodes_config(**settings):
    return edit(OPENCODE_CONFIG, r"\A\{", json.dumps(settings)[:-1] + ", ")


OPENCODE_CONFIG = ".config/opencode/opencode.json"
TOO_LONG = HttpError(400, "prompt is too long: 215000 tokens > 200000 maximum")
PER_MINUTE = HttpError(429, "Number of request tokens has exceeded your per-minute rate limit.")
SUMMARY = Say("## Goal\nThe first step is done.")
ALL_DONE = Say("All done.")
NEW_FILE = Tool("write", {"filePath": "a.txt", "content": "one\n"})
OPENCODE = {
    "auth-401": S(HttpError(401, "invalid x-api-key")),
    "bad-config": S(setup=write(OPENCODE_CONFIG, '{"model": ')),
    "bad-flag": S(),
    "billing-credit-balance": S(FIRST, HttpError(400, "Your credit balance is too low to access the Anthropic API.")),
    "connection-refused": S(setup=edit(OPENCODE_CONFIG, r"http://[\d.:]+", NOWHERE)),
    "context-overflow": S(FIRST, TOO_LONG),
    "empty-reply": S([]),
    "output-length-limit": S(altered("opencode", Say("The three changes are: fir"), "end_turn", "max_tokens")),
    "overloaded-529": S(HttpError(529, "Overloaded")),
    "permission-auto-rejected": S(FIRST, setup=in_opencodes_config(permission={"bash": "ask"})),
    "permission-denied-tool-hidden": S(
        NEW_FILE,
        Say("I could not write the file."),
        setup=in_opencodes_config(permission={"edit": "deny", "bash": "deny"}),
    ),
    "quota-sleeps-until-reset": S(UsageLimit(2 * 86400), asked=1, pause=2, signal=SIGTERM),
    "rate-limit-429": S(PER_MINUTE),
    "resume-unknown-id": S(),
    "retry-then-success": S(PER_MINUTE, Drop(), ALL_DONE),
    "sigkill-after-compaction-summary": S(
        altered("opencode", FIRST, '"input_tokens": 40', '"input_tokens": 990000'),
        SUMMARY,
        never,
        when='"synthetic"',
        signal=SIGKILL,
    ),
    "sigkill-awaiting-first-reply": S(never, asked=1, signal=SIGKILL),
    "sigkill-mid-tool": S(FIRST, SLOW, when="step_finish.*step_start", signal=SIGKILL),
    "success": S(ALL_DONE),
    "success-after-compaction-exit-1": S(FIRST, TOO_LONG, SUMMARY, ALL_DONE),
    "success-talks-about-errors": S(TALK, TALK[0]),
    "success-tools": S(
        [Say("I will start with the log."), FIRST],
        NEW_FILE,
        Tool("edit", {"filePath": "a.txt", "oldString": "one", "newString": "two"}),
        Tool("read", {"filePath": "a.txt"}),
        ALL_DONE,
    ),
    "unknown-model": S(),
}


def copilot_killed_first(stage, argv):
    """Leaves the session that `argv` resumes with a call in flight."""
    (session,) = (word.removeprefix("--resume=") for word in argv if word.startswith("--resume="))
    log = stage.home / ".copilot/session-state" / session / "events.jsonl"
    stage.model = lambda request: SLOW
    stage.when(lambda: log.exists() and "tool.execution_start" in log.read_text(), stage.kill)
    bare(stage, ["copilot", "--allow-all-tools", "--session-id", session], input="Do the task.")
    return argv[: argv.index("--usage-output-file")] if "--usage-output-file" in argv else argv


def copilot_hook(event, answer):
    hooks = {event: [{"type": "command", "bash": f"echo '{json.dumps(answer)}'"}]}
    return write(".copilot/hooks/guard.json", json.dumps({"version": 1, "hooks": hooks}))


TOO_LONG = HttpError(400, "prompt is too long: 250000 tokens > 200000 maximum")
IN_BACKGROUND = Tool("bash", {"command": "sleep 3", "description": "Waits", "mode": "async"})
COPILOT = {
    "auth-401": S(HttpError(401, "invalid x-api-key")),
    "autopilot-gives-up": S(Say("Which file do you mean?")),
    "background-task-abandoned": S(IN_BACKGROUND, ALL_DONE, env={"COPILOT_TASK_WAIT_TIMEOUT_SECONDS": "1"}),
    "bad-flag": S(),
    "billing-credit-balance": S(HttpError(400, "Your credit balance is too low to access the Anthropic API.")),
    "connection-refused": S(env={"COPILOT_PROVIDER_BASE_URL": NOWHERE}),
    "dropped-stream": S(Drop()),
    "empty-prompt": S(prompt=""),
    "empty-reply": S(Say("")),
    "hook-blocks-prompt": S(setup=copilot_hook("userPromptSubmitted", {"decision": "block", "reason": "No."})),
    "model-404": S(HttpError(404, "model: claude-sonnet-4.5")),
    "model-refusal": S(altered("copilot", Say(""), "end_turn", "refusal")),
    "no-login": S(env={"COPILOT_PROVIDER_BASE_URL": None, "COPILOT_OFFLINE": None}),
    "output-length-limit": S(altered("copilot", Say("The three changes are: fir"), "end_turn", "max_tokens")),
    "permission-denied": S(Shell("make test"), Say("I was not allowed to change anything.")),
    "prompt-too-long": S(TOO_LONG),
    "rate-limit-429": S(HttpError(429, "Number of request tokens has exceeded your per-minute rate limit")),
    "resume-after-sigkill": S(ALL_DONE, argv=copilot_killed_first),
    "resume-unknown-id": S(),
    "retry-then-success": S(HttpError(529, "Overloaded"), Drop(), ALL_DONE),
    "sigkill-mid-tool": mid_tool(SIGKILL, group=True),
    "sigterm-mid-tool": mid_tool(SIGTERM),
    "success": S(ALL_DONE),
    "success-after-compaction": S(Shell("seq 150"), Shell("seq 150"), TOO_LONG, ALL_DONE),
    "success-autopilot": S(Say("Which file do you mean?"), Tool("task_complete", {"summary": "All done."})),
    "success-background-task": S(IN_BACKGROUND, Say("It is running."), Say("It has ended.")),
    "success-tools": S(Shell("echo hi; exit 3"), ALL_DONE),
    "usage-limit-weekly": S(UsageLimit(51 * 3600)),
    "worker-killed-at-start": S(setup=mcp("kill -9 $PPID")),
    "worker-killed-mid-tool": mid_tool(SIGKILL),
}
TABLES = {"codex": CODEX, "claude": CLAUDE, "gemini": GEMINI, "opencode": OPENCODE, "copilot": COPILOT}

SCENARIOS = {f"{harness}/{name}": scenario for harness, table in TABLES.items() for name, scenario in table.items()}
