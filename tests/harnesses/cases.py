"""The recordings, and a way to judge bytes without a process."""

import json
from datetime import UTC, datetime

import msgspec

import agentsup_harnesses as harnesses
from agentsup.decide.table import failure_from
from agentsup.history.calls import CallLog
from agentsup.store import recordings
from agentsup_harnesses.calls import CallSummary
from agentsup_harnesses.events import CallEnded, CallStarted
from agentsup_harnesses.protocol import Protocol, Verdict
from agentsup_harnesses.verdict.evidence import Exit
from tests.helpers import FIXTURES

NAMES = sorted(f"{path.parent.name}/{path.name}" for path in FIXTURES.glob("*/*") if path.is_dir())
NOW = datetime(2026, 6, 1, 12, tzinfo=UTC)


class Judged(Verdict, frozen=True):
    @property
    def failure(self):
        """As a run would report it."""
        return self.finding and failure_from(self.finding, self.declared)


def case(name):
    return json.loads((FIXTURES / name / "case.json").read_text())


def stdout(name):
    with (FIXTURES / name / "stdout.jsonl").open("rb") as file:
        return b"".join(recordings.chunks(file))


def jsonl(*events):
    return b"".join(json.dumps(event).encode() + b"\n" for event in events)


def judge(
    harness,
    data,
    stderr="",
    *,
    chunk=2**18,
    args=(),
    access=None,
    disabled=(),
    earlier=CallSummary(),
    closing_line=False,
    **exit,
):
    protocol = Protocol(harnesses.get(harness), args, earlier, closing_line=closing_line)
    for start in range(0, len(data), chunk):
        protocol.feed(data[start : start + chunk])
    protocol.close()
    verdict = protocol.verdict(Exit(**{"ended_at": NOW, "timezone": "UTC"} | exit), stderr, access, disabled)
    return protocol, Judged(**msgspec.structs.asdict(verdict))


def replayed(name, data=None, **options):
    """A recording's verdict, with `data` in place of its stdout."""
    facts = case(name)
    exit = msgspec.structs.asdict(msgspec.convert(facts, Exit))
    stderr = (FIXTURES / name / "stderr.txt").read_text()
    data = stdout(name) if data is None else data
    return judge(
        facts["harness"],
        data,
        stderr,
        args=facts.get("argv", ()),
        **exit | {"closing_line": facts.get("closing_line", False)} | options,
    )


def label(verdict):
    return verdict.failure.class_.value if verdict.failure else "ok" if verdict.state == "completed" else "cancelled"


def calls(harness, data):
    """The stream's calls, as a run's log has them."""
    protocol = Protocol(harnesses.get(harness))
    log = CallLog()
    for event in protocol.feed(data + b"\n"):
        if isinstance(event, CallStarted):
            log.start(1, event.call)
        elif isinstance(event, CallEnded):
            log.end(1, event)
    return list(log.entries)


OPEN = {
    "codex": {"type": "thread.started", "thread_id": "s"},
    "claude": {"type": "system", "subtype": "init", "session_id": "s"},
    "gemini": {"type": "init", "session_id": "s"},
    "cursor": {"type": "system", "subtype": "init", "session_id": "s"},
    "opencode": {"type": "step_start", "sessionID": "s", "part": {}},
    "copilot": {"type": "user.message", "data": {}},
}


def api_error(harness, status, text):
    """The verdict on an API error, wrapped as each CLI wraps it."""
    opening, stderr, code = OPEN[harness], "", 1
    if harness == "codex":
        events = [
            {"type": "turn.failed", "error": {"message": f"unexpected status {status}: {text}" if status else text}}
        ]
    elif harness == "claude":
        result = {"is_error": True, "api_error_status": status, "result": f"API Error: {text}"}
        events = [{"type": "result", "subtype": "success", **result}]
    elif harness == "gemini":
        events = [{"type": "result", "status": "error", "error": {"type": "Error", "message": f"[API Error: {text}]"}}]
        code = (status or 1) % 256
    elif harness == "opencode":
        events = [{"type": "error", "error": {"name": "APIError", "data": {"message": text, "statusCode": status}}}]
    elif harness == "copilot":
        error = {"errorType": "query", "message": text, "statusCode": status}
        events = [{"type": "session.error", "data": error}, {"type": "result", "exitCode": 1}]
    else:
        events, stderr = [], f"NonRetriableError: {f'HTTP {status} ' * bool(status)}{text}"
    return judge(harness, jsonl(opening, *events), stderr, exit_code=code)[1]
