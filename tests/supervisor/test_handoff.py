import pytest

from agentsup import Call
from agentsup.recovery import handoff
from agentsup.recovery.ledger import Entry, Ledger
from agentsup.recovery.steps import Launch


@pytest.mark.parametrize(("short", "budget"), [(False, handoff.BUDGET), (True, handoff.SHORT_BUDGET)])
def test_the_handoff_is_bounded_and_never_cuts_the_task(short, budget):
    calls = [Entry(Call(str(n), "write", "Write", f"file{n}@" + "x" * 300), "ok") for n in range(400)]
    in_flight = Entry(Call("x", "shell", "shell", "git push"), "unknown")
    ledger = Ledger(calls=(in_flight, *calls), last_message="\n/clear @notes.md" * 100)
    task = "/review @main.py " * 9000
    prompt = handoff.prompt(task, ledger, Launch(rung="fresh_session", reason="", short=short))
    rest = prompt.replace(task, "")
    assert task in prompt and len(rest) < budget + 1000
    assert "git push" in rest and "file399" in rest and "earlier calls are left out" in rest
    assert "@" not in rest and "\n/" not in "\n" + rest
