"""A model API on loopback that answers as a script says, in the dialect of whichever CLI calls."""

import json
import threading
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

import msgspec

from agentsup_harnesses import closing
from agentsup_harnesses.events import Usage

from . import tokens
from .apis import Dialect
from .apis.claude import Claude
from .apis.codex import Codex
from .apis.copilot import Copilot
from .apis.gemini import Gemini
from .apis.opencode import Opencode
from .script import Crash, Drop, HttpError, Model, Part, Poisoned, Raw, Reply, Request, Say, Stall, UsageLimit

DIALECTS: dict[str, Dialect] = {
    "codex": Codex(),
    "claude": Claude(),
    "gemini": Gemini(),
    "opencode": Opencode(),
    "copilot": Copilot(),
}


class ScriptedAPI:
    """Serves while it is entered. An error in the model is raised on leaving. `crash` kills a real CLI."""

    def __init__(self, model: Model, crash: Callable[[], object] = lambda: None) -> None:
        self.model = model
        self.requests: list[Request] = []
        self._crash = crash
        self._answered: list[Request] = []
        self._errors: list[Exception] = []
        self._closing = threading.Event()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.answer = self._answer
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()
        if self._errors:
            raise self._errors[0]

    @property
    def served(self) -> Usage:
        """The usage of all replies so far. Refusals, broken replies and `Raw` ones have none."""
        replies = len(self._answered)
        return Usage(tokens.INPUT * replies, tokens.CACHED * replies, tokens.OUTPUT * replies)

    def _answer(self, http: "_Handler", body: dict[str, Any]) -> None:
        if http.path == "/simulated":  # That CLI acts the reply out by itself.
            reply = self._ask(msgspec.convert(body | {"body": body}, Request))
            http.send(Raw(200, msgspec.json.encode(reply).decode()))
            return
        serving = [harness for harness, dialect in DIALECTS.items() if dialect.serves(http.path)]
        if serving:  # Some routes end with Claude Code's, so the longest wins.
            self._answer_real(http, max(serving, key=lambda harness: len(DIALECTS[harness].route)), body)
        else:
            http.send(Raw(404, "{}"))

    def _answer_real(self, http: "_Handler", harness: str, body: dict[str, Any]) -> None:
        dialect = DIALECTS[harness]
        messages, calls = dialect.read(body)
        reply = self._ask(Request(harness, messages, calls, body))
        match reply:
            case Raw():
                http.send(reply)
            case HttpError() | UsageLimit() | Poisoned():
                http.send(dialect.refuse(reply))
            case Drop() | Stall() | Crash():
                http.send(dialect.reply([Say("Half of this reply will never come.")], body), whole=False)
                if isinstance(reply, Crash):
                    self._crash()
                if isinstance(reply, Stall):
                    self._closing.wait()
            case _:
                http.send(dialect.reply(reply if isinstance(reply, list) else [reply], body))

    def _ask(self, request: Request) -> Reply:
        self.requests.append(request)
        try:
            reply = self.model(request)
        except Exception as error:
            self._errors.append(error)
            return HttpError(400, "The scripted model raised an exception.")
        if isinstance(reply, list | Part):
            self._answered.append(request)
            return _closed(reply, request)
        return reply


def _closed(reply: list[Part] | Part, request: Request) -> Reply:
    if isinstance(reply, list):
        return [*reply[:-1], *(_with_closing_line(last, request) for last in reply[-1:])]
    return _with_closing_line(reply, request)


def _with_closing_line(part: Part, request: Request) -> Part:
    """Any prompt of the session may have asked for it, since a CLI adds messages of its own."""
    if not isinstance(part, Say) or not part.status or not part.text.strip() or closing.split(part.text)[1]:
        return part
    is_asked = any(closing.LINES["done"] in message for message in request.messages)
    return Say(f"{part.text}\n\n{closing.LINES[part.status]}") if is_asked else part


class _Server(ThreadingHTTPServer):
    request_queue_size = 256
    answer: Callable[["_Handler", dict[str, Any]], None]


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def do_POST(self) -> None:
        with suppress(ConnectionError, json.JSONDecodeError):  # CLIs are killed at any moment here.
            self.server.answer(self, json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0))))

    def send(self, response: Raw, whole: bool = True) -> None:
        data = response.body.encode()
        kind = "text/event-stream" if data.startswith((b"event:", b"data:")) else "application/json"
        self.send_response(response.status)
        for name, value in {"Content-Type": kind, "Content-Length": str(len(data)), **response.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data if whole else data[: len(data) // 2])

    def log_message(self, format: str, *args: object) -> None:
        pass
