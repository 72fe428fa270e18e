"""Plays scripts to the two-way state machine.

`>` is a line from the client, `<` one from the CLI, and a bare word is news from the supervisor. `ours` stands for
the latest id that the machine has made up.
"""

import json

from agentsup_harnesses.claude.two_way.session import Session

STARTED = "> prompt A; < started A; < init"
RESTART = "died; retry; launched; begin"
SEED = "00000000-0000-4000-8000-000000000000"


def system(subtype, **fields):
    return {"type": "system", "subtype": subtype, **fields}


def request(id, subtype, **fields):
    return {"type": "control_request", "request_id": id, "request": {"subtype": subtype, **fields}}


def answer(id, **fields):
    return {"type": "control_response", "response": {"subtype": "success", "request_id": id, "response": fields}}


def refusal(id, error="No."):
    return {"type": "control_response", "response": {"subtype": "error", "request_id": id, "error": error}}


def rules(kind, behavior, tool, content, destination="session"):
    named = [{"toolName": tool, "ruleContent": content}]
    return {"type": kind, "behavior": behavior, "destination": destination, "rules": named}


def lifecycle(state):
    return lambda id: {"type": "command_lifecycle", "command_uuid": id, "state": state}


RESULT = {"type": "result", "subtype": "success", "is_error": False, "num_turns": 1}
LINES = {
    "prompt": lambda id: {"type": "user", "uuid": id, "message": {"role": "user", "content": id}},
    "bare": lambda text: {"type": "user", "message": {"role": "user", "content": text}},
    "request": request,
    "answer": answer,
    "veto": lambda id: answer(id, behavior="deny", interrupt=True),
    **{state: lifecycle(state) for state in ("queued", "started", "completed", "cancelled")},
    "init": lambda: system("init", session_id="s", cwd="/project"),
    "state": lambda state: system("session_state_changed", state=state),
    "says": lambda: {"type": "assistant", "message": {}},
    "echo": lambda id: {"type": "user", "isReplay": True, "uuid": id},
    "error": lambda: {"type": "assistant", "error": "rate_limit"},
    "result": lambda *ids: RESULT | ({"user_message_uuids": list(ids)} if ids else {}),
    "failure": lambda: RESULT | {"is_error": True},
    "aborted": lambda: RESULT | {"is_error": True, "terminal_reason": "aborted_tools"},
    "empty": lambda: RESULT | {"num_turns": 0, "origin": {"kind": "task-notification"}},
    "no-session": lambda: RESULT | {"is_error": True, "startup_failure_reason": "resume_target_not_found"},
    "task": lambda id: system("task_started", task_id=id),
    "agent": lambda id: system("task_started", task_id=id, task_type="local_agent"),
    "unfinished": lambda id: system("task_notification", task_id=id, reason="unfinished_at_resume"),
}


class Bench:
    def __init__(self):
        self.session = Session(SEED)
        self.ours = None
        self.files = {}
        self.play("launched; begin")

    def play(self, script):
        """Returns what the CLI and the client got."""
        for step in script.split(";"):
            name, *words = [self.ours if word == "ours" else word for word in step.split()]
            if name in "<>":
                (self.cli if name == "<" else self.client)(LINES[words[0]](*words[1:]))
            else:
                if name == "begin":
                    self.session.review({}, lambda patterns: self.files)
                getattr(self.session, name)(*{"begin": ["NOTE"], "end": ["Used up."]}.get(name, []))
        return self.take()

    def client(self, event):
        self.session.from_client(json.dumps(event).encode())

    def cli(self, event):
        assert not self.session.must_pause
        self.session.from_cli(json.dumps(event).encode())
        self.session.to_record.clear()

    def take(self):
        to_cli = [json.loads(line) for line in self.session.to_cli]
        to_client = [json.loads(line) for line in self.session.to_client]
        for event in to_cli:
            id = event.get("uuid") or event.get("request_id", "")
            self.ours = id if id.startswith(SEED[:24]) else self.ours
        for lines in (self.session.to_cli, self.session.to_client):
            lines.clear()
        return to_cli, to_client

    def restart(self, refuses=None, listed=()):
        """Returns what the new process is asked, as it grants each request but the one that it `refuses`."""
        self.play("died; retry")
        self.session.arguments([], 0)
        asked = []
        sent, _ = self.play("launched")
        while sent:
            (event,) = sent
            asked.append(event["request"])
            is_refused = event["request"]["subtype"] == refuses
            self.cli(refusal(self.ours) if is_refused else answer(self.ours, state={"rules": list(listed)}))
            sent, shown = self.take()
            assert not shown
        return asked

    def grant(self, subtype, **fields):
        self.client(request("r", subtype, **fields))
        self.cli(answer("r"))
        return self.take()[0]

    def permit(self, *changes):
        self.cli(request("q", "can_use_tool"))
        self.client(answer("q", behavior="allow", updatedPermissions=list(changes)))
        return self.take()[0]
