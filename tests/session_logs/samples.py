"""Session logs of the real CLIs. Each folder is a home, recorded by tests/live/record_session_logs.py."""

import shutil
from datetime import datetime
from pathlib import Path

import msgspec

import agentsup_harnesses as harnesses
from agentsup.engine.attempt.session_log import SessionLogReader
from agentsup_harnesses.events import Call
from tests.session_logs.launching import finish

FOLDER = Path(__file__).parent
NAMES = ["codex", "codex-scripts", "claude", "gemini"]


class Attempt(msgspec.Struct):
    started_at: datetime
    ended_at: datetime
    requests: int  # As the API counted them.
    reported: list[Call]


class Case(msgspec.Struct):
    harness: str
    session_id: str
    attempts: list[Attempt]


class Sample:
    """A copy that a test may change."""

    def __init__(self, name, scratch):
        self.home = shutil.copytree(FOLDER / name, scratch / "home")
        self.case = msgspec.json.decode((self.home / "case.json").read_bytes(), type=Case)
        self.files = sorted(self.home.rglob("*.jsonl"))
        self.main = next(path for path in self.files if self.case.session_id[:8] in path.name)

    def reader(self, attempt=1, env=None, cwd="/"):
        times = self.case.attempts[attempt]
        harness = harnesses.get(self.case.harness)
        env = env or {"HOME": str(self.home)}
        return SessionLogReader(harness, env, cwd, times.started_at, self.case.session_id, times.ended_at)

    def entries(self, attempt=1):
        return finish(self.reader(attempt), self.case.attempts[attempt].reported)
