"""A real `temporal server start-dev`, with its workers and batches."""

import json
import socket
import subprocess

from tests.helpers import finish, lines, start, wait_for


def reserved_port():
    """A port that is given to nobody else for a minute, since a connection that was closed on it lingers."""
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()):
        server.accept()[0].close()
        return server.getsockname()[1]


class Cluster:
    def __init__(self, stage, stack):
        self.stage, self.stack = stage, stack
        port = reserved_port()
        self.address = f"127.0.0.1:{port}"
        argv = [
            "temporal",
            "server",
            "start-dev",
            "--headless",
            "--ip=127.0.0.1",
            f"--port={port}",
            "--log-level=error",
        ]
        self.server = self._own(subprocess.Popen(argv, stdout=subprocess.DEVNULL))
        wait_for(lambda: self.ask("operator", "namespace", "describe", "-n", "default").returncode == 0)

    def _own(self, process):
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        return process

    def ask(self, *words):
        return subprocess.run(["temporal", *words, "--address", self.address], capture_output=True, text=True)

    def worker(self, name, **env):
        env["AGENTSUP_HOME"] = str(self.stage.root / name)
        process = self._own(start(self.stage, "worker", "--temporal", self.address, env=env))
        assert "taking up to" in process.stderr.readline()
        return process

    def batch(self, *jobs, flags=()):
        path = self.stage.root / "jobs.jsonl"
        path.write_text(
            "\n".join(json.dumps({"id": n, "harness": "codex", "grace": 0.5} | job) for n, job in enumerate(jobs))
        )
        return self._own(
            start(self.stage, "batch", path, "--temporal", self.address, "--heartbeat=8", "--json", *flags)
        )


def results(process):
    return sorted(lines(finish(process).stdout), key=lambda result: result["id"])
