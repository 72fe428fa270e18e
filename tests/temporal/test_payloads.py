"""Whatever a ledger or a result holds, it is sent without secrets and within Temporal's limit."""

from typing import Any

import pytest
from msgspec import Struct

from agentsup import Result
from agentsup.batch.temporal.payloads import MAX_ENTRY, MAX_LEDGER, MAX_RESULT, Packer, size
from agentsup.events import Ledger, RecordedCall
from agentsup_harnesses.events import Call


class Note(Struct, frozen=True):
    words: str


class Grown(Result, frozen=True, kw_only=True):
    notes: tuple[Note, ...] = ()
    data: Any = None


def grown(**fields):
    return Packer().result(Grown(run_id="r", status="succeeded", harness="codex", text="Done.", **fields))


def test_the_parts_of_a_payload_fit_together():
    assert max(MAX_ENTRY, MAX_RESULT) + MAX_LEDGER < 2_000_000


@pytest.mark.parametrize("character", ["x", "я", "😀", '"', "\x01"])
def test_a_ledger_keeps_its_latest_calls_and_counts_the_rest(character):
    calls = tuple(RecordedCall(Call(str(n), "shell", "shell", character * 2000)) for n in range(600))
    sent = Packer().ledger(Ledger(calls=calls, omitted=5, files=(character * 4000,) * 50, effects=True))
    assert size(sent) <= MAX_LEDGER and sent.effects
    assert (sent.calls[-1].call.id, len(sent.calls) + sent.omitted) == ("599", 605)


def test_any_field_of_a_result_is_bounded_and_redacted():
    sent = grown(notes=(Note("DB_PASS=hunter22 " + "😀" * 2000),) * 300)
    assert size(sent) <= MAX_RESULT and (sent.text, sent.status) == ("Done.", "succeeded")
    assert sent.notes[0].words.startswith("DB_PASS=[redacted]") and "is cut" in sent.warnings[-1]


def test_data_is_sent_exactly_or_the_job_fails():
    data = {"key": "PROJ-1234", "password": "hunter22"}
    assert (grown(data=data).data, grown(data=data).warnings) == (data, ())
    sent = grown(data=["😀" * 1000] * 500)
    assert (sent.data, sent.status, sent.reason) == (None, "failed", "it is too large")
