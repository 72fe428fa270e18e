"""How to provoke the fixtures of opencode 2, which are those of opencode that start with `v2-`."""

from signal import SIGKILL

from agentsup.testing import Drop, HttpError, Say, Stall, Tool, UsageLimit
from tests.helpers import running
from tests.live.scenarios import ALL_DONE, FIRST, OPENCODE, SLOW, TOO_LONG, Scenario, altered, in_opencodes_config

CUT_OFF = altered("opencode", Say("The changes are: fir"), "end_turn", "max_tokens")
UNFINISHED = altered("opencode", Say("And"), '"end_turn"', "null")
NEW_FILE = Tool("write", {"path": "a.json", "content": "{}"})


def scenario(*replies, **options):
    return Scenario(*replies, env={"OPENCODE_LOG_LEVEL": "ERROR"}, **options)


def kill_the_server(stage):
    running(stage, "serve")[0].kill()


def lose_the_server(stage):
    stage.when(lambda: len(stage.api.requests) > 1, lambda: kill_the_server(stage))


_BY_NAME = {
    "auth-401": scenario(HttpError(401, "invalid x-api-key")),
    "connection-refused": scenario(setup=OPENCODE["connection-refused"].setup),
    "context-overflow": scenario(FIRST, TOO_LONG),
    "continued-after-output-limit": scenario(CUT_OFF, Say("st, the log.")),
    "dropped-then-success": scenario(Drop(), ALL_DONE),
    "no-finish-reason": scenario(UNFINISHED),
    "output-length-limit": scenario(CUT_OFF),
    "overloaded-529": scenario(HttpError(529, "Overloaded")),
    "permission-auto-rejected": scenario(
        FIRST, Say("I could not run it."), setup=in_opencodes_config(permission={"bash": "ask"})
    ),
    "recovered-error-exit-1": scenario(UNFINISHED, ALL_DONE),
    "resume-unknown-id": scenario(),
    "server-killed": scenario(FIRST, Stall(), setup=lose_the_server),
    "sigkill-mid-tool": scenario(FIRST, SLOW, when="step_finish.*step_start", signal=SIGKILL),
    "success-tools": scenario(FIRST, NEW_FILE, Tool("read", {"path": "a.json"}), ALL_DONE),
    "unknown-agent": scenario(),
    "unknown-model": scenario(),
    "usage-limit": scenario(FIRST, UsageLimit()),
}
SCENARIOS = {f"opencode/v2-{name}": each for name, each in _BY_NAME.items()}
