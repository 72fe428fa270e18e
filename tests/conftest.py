import signal

import pytest
from hypothesis import HealthCheck, settings

from agentsup.testing import Stage, Steps
from tests.helpers import git

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, max_examples=100, suppress_health_check=list(HealthCheck)
)
settings.register_profile("fuzz", settings.get_profile("quick"), derandomize=False, max_examples=5000)
settings.load_profile("quick")
# A suite that is started in the background ignores SIGINT or SIGHUP, and so would every program that it tests.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.fixture
def real():
    return {}


@pytest.fixture
def steps():
    return Steps(3)


@pytest.fixture
def stage(steps, real, monkeypatch):
    """Every test that uses it also shows that no process is left."""
    with Stage(steps, real) as stage:
        monkeypatch.setenv("AGENTSUP_HOME", str(stage.state))
        yield stage
        assert [process.cmdline() for process in stage.processes()] == []


@pytest.fixture
def repository(stage):
    """Makes the project a git repository with one commit, whose test fails until there is a file `fixed`."""
    (stage.project / "tests").mkdir()
    (stage.project / "tests/run.sh").write_text("test -e fixed\n")
    (stage.project / "a.txt").write_text("a\n")
    (stage.project / ".gitignore").write_text("dependency\n")
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Begin"]):
        git(stage, *words)
