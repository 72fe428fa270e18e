import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentsup_harnesses import closing
from agentsup_harnesses.events import Text

DONE = "<status>done</status>"


@pytest.mark.parametrize(
    ("message", "text", "declared"),
    [
        (f"Fixed.\n{DONE}", "Fixed.", "done"),
        ("Which?\r\n\r\n **<status>question</status>** \r\n\r\n", "Which?", "question"),
        (f"{DONE}\n<status>blocked</status>", DONE, "blocked"),
        (DONE, "", "done"),
    ],
)
def test_the_last_line_that_is_not_blank_counts(message, text, declared):
    assert closing.split(message) == (text, declared)


@pytest.mark.parametrize(
    "message",
    [f"{DONE}\nBut wait.", f"I am to write {DONE}", f"{DONE} if nothing is left", f"```\n{DONE}\n```", "<status>do"],
)
def test_no_other_does(message):
    assert closing.split(message) == (message, None)


@given(st.lists(st.sampled_from([DONE, "<status>", "done</status>", "<", "\n", " ", "word", "*"])), st.integers(1, 9))
def test_a_message_that_comes_in_pieces_loses_the_line_and_nothing_else(parts, size):
    message = "".join(parts)
    concealer = closing.Concealer()
    pieces = [Text(message[at : at + size], delta=True) for at in range(0, len(message), size)]
    shown = concealer.conceal(pieces) + concealer.release()
    assert "".join(text.text for text in shown) == closing.split(message)[0]
