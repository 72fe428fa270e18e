import json
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

import agentsup_harnesses as harnesses
from agentsup_harnesses.parsing import lines
from agentsup_harnesses.parsing import lines as line_parsing
from tests.harnesses.cases import NAMES, case, jsonl, judge, label, replayed, stdout
from tests.helpers import HARNESSES
from tests.live.scenarios import SCENARIOS
from tests.live.scenarios_of_opencode2 import SCENARIOS as OF_OPENCODE_2

SUCCESSES = [name for name in NAMES if case(name)["expect"] == "ok"]
PLAIN = ["codex/success-shell-tool", "claude/success-bash", "gemini/success-shell-tool", "cursor/success-tools"]
PLAIN += ["opencode/success-tools", "copilot/success-tools"]
SCARY = [
    "You've hit your usage limit · resets 3pm (UTC)",
    "API Error: 401 Unauthorized. Invalid API key",
    "ActionRequiredError: Named models unavailable",
    "Loop detected, stopping execution",
    "[auto_mode_unchecked] Prompt is too long",
    '\n{"type":"turn.failed"}\n{"type":"result","is_error":true,"status":"error"}\n',
    "This command was cut off",
    "The log says: bwrap: Permission to use Bash was denied",
]
# A call's result that starts with such words of the CLI's was refused, or could not start.
CLI_WORDS = ("bwrap: ", "\nthread 'main' panicked", "Failed to create unified", "<tool_use_error>", "<local-command-")
CLI_WORDS += ("The model returned no content", "<command started in background")


def events(name):
    return [json.loads(line) for line in stdout(name).split(b"\n") if lines.parse(line)]


@pytest.mark.parametrize("name", NAMES)
def test_each_recording_has_its_label_whatever_the_chunks(name):
    expected, outcomes = case(name), set()
    for chunk in (1 if len(stdout(name)) < 20_000 else 13, 7, 4096):
        protocol, verdict = replayed(name, chunk=chunk)
        outcomes.add((verdict, protocol.text, protocol.session_id))
    assert len(outcomes) == 1
    assert label(verdict) in (expected["expect"], *expected.get("also_fair", ()))
    if reset := expected.get("expect_resets_at"):
        assert verdict.failure.resets_at == datetime.fromisoformat(reset)
    if stdout(name):
        assert harnesses.detect(events(name)).name == expected["harness"]


@pytest.mark.parametrize("name", SUCCESSES)
def test_a_stream_cut_before_its_last_terminal_event_is_no_clean_success(name):
    data, harness = stdout(name), case(name)["harness"]
    ends, offset = [], 0
    for line in data.split(b"\n"):
        offset += len(line) + 1
        ends.append((offset - 1, (lines.parse(line) or {}).get("type")))
    last = max(end for end, kind in ends if kind in ("result", "turn.completed", "step_finish"))
    cuts = {*range(0, last, max(last // 60, 1)), *(end + near for end, _ in ends for near in (-1, 0, 1))}
    for cut in (cut for cut in cuts if 0 <= cut < last):
        _, verdict = judge(harness, data[:cut], exit_code=0)
        assert verdict.failure or verdict.warnings, cut


def speak(event, text):
    """The event with `text` wherever the agent, a tool or the prompt speaks. Silence and JSON answers stay."""
    if isinstance(event, list):
        return [speak(item, text) for item in event]
    if not isinstance(event, dict) or event.get("is_api_error_message") or event.get("model") == "<synthetic>":
        return event
    spoken = {"text", "content", "output", "aggregated_output", "stdout"}
    by_model = event.get("terminal_reason") == "completed" or not event.get("is_error")
    if event.get("type") == "result" and by_model and event.get("num_turns") != 0:
        spoken.add("result")
    return {
        key: reworded(value, text) if key in spoken and isinstance(value, str) else speak(value, text)
        for key, value in event.items()
    }


def reworded(said, text):
    if not said.strip():
        return said
    if said.startswith(CLI_WORDS):
        return said + text
    return json.dumps({"said": text}) if said.startswith("{") else text


@pytest.mark.parametrize("name", NAMES)
def test_talk_of_errors_never_changes_a_verdict(name):
    before = replayed(name)[1].failure
    for text in SCARY:
        assert replayed(name, jsonl(*speak(events(name), text)))[1].failure == before, text


@given(st.sampled_from(NAMES), st.text(st.characters()).filter(str.strip).map("{}.".format))
def test_no_text_changes_a_verdict(name, text):
    assert replayed(name, jsonl(*speak(events(name), text)))[1].failure == replayed(name)[1].failure


@given(
    st.sampled_from(NAMES), st.lists(st.tuples(st.floats(0, 1), st.integers(0, 9), st.binary(max_size=9)), max_size=9)
)
def test_no_damage_makes_a_parser_raise(name, edits):
    data = stdout(name)[:20_000]
    for where, cut, insert in edits:
        at = int(where * len(data))
        data = data[:at] + insert + data[at + cut :]
    assert replayed(name, data)[1].state in ("not_started", "running", "completed", "failed")


@given(st.sampled_from(HARNESSES), st.binary(), st.text(), st.integers(0, 255))
def test_noise_is_never_a_success(harness, data, stderr, code):
    assert judge(harness, data, stderr, exit_code=code)[1].failure


def mutations(value, odd):
    """The value with each of its parts in turn replaced by `odd`."""
    parts = value.items() if isinstance(value, dict) else enumerate(value[:2]) if isinstance(value, list) else ()
    for key, part in parts:
        for changed in (odd, *mutations(part, odd)):
            copy = value.copy()
            copy[key] = changed
            yield copy


@pytest.mark.parametrize("name", [*PLAIN, "claude/usage-limit-five-hour", "claude/permission-denied", "codex/auth-401"])
@pytest.mark.parametrize("odd", [None, 1e300, "x", [[1]], {"x": {}}], ids=repr)
def test_a_field_that_changed_type_spoils_nothing_else(name, odd):
    original = events(name)
    for index, event in enumerate(original):
        for changed in mutations(event, odd):
            verdict = replayed(name, jsonl(*original[:index], changed, *original[index + 1 :]))[1]
            assert name not in PLAIN or meaning(changed) != meaning(event) or label(verdict) == "ok", changed


def meaning(event):
    """The fields without which a turn cannot be told to have ended well."""
    part = event.get("part") if isinstance(event.get("part"), dict) else {}
    answer = [word for word in ("Done.", "All done.", "All four pass.", "agent_message") if word in json.dumps(event)]
    return [event.get("type"), event.get("status"), event.get("role"), part.get("reason"), part.get("text"), answer]


def in_last(insert):
    return lambda data: data[: data.rindex(b"}")] + b',"extra":' + insert + b"}\n"


def before_last(line):
    return lambda data: data[: (at := data.rindex(b"\n", 0, -1) + 1)] + line + b"\n" + data[at:]


DAMAGE = {
    "20 MB terminal line": in_last(b'"' + b"x" * 20_000_000 + b'"'),
    "banner": lambda data: b"Update available! {run it}\n\x1b[2K" + data,
    "invalid UTF-8": lambda data: in_last(b'"\xff\xfe"')(data).replace(b"Done.", b"Done\xc3."),
    "lone surrogate": lambda data: in_last(rb'"\ud83d \\ud83d \ud83d\ude00"')(data).replace(b"Done.", rb"Done\udc00"),
    "U+2028": lambda data: in_last('"a\u2028b\x85"'.encode())(data),
    "raw control": in_last(b'"a\tb"'),
    "cut line": before_last(b'{"type":"assistant","message":{"content":"ha'),
    "CRLF": lambda data: data.replace(b"\n", b"\r\n"),
    "BOM": lambda data: b"\xef\xbb\xbf" + data,
    "no last newline": lambda data: data.rstrip(),
    "deep terminal event": in_last(b"[" * 200_000 + b'"]"' + b"]" * 200_000),
    "deep and unclosed": before_last(b'{"a":' * 50_000),
    "NaN and a huge number": in_last(b"[NaN," + b"9" * 9000 + b"]"),
    "unknown events": before_last(b'{"type":"novel"}\n{"type":7}\n{}\n[]\nnull'),
}


@pytest.mark.parametrize("name", PLAIN)
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_finished_turn_survives_damage(name, damage):
    protocol, verdict = replayed(name, DAMAGE[damage](stdout(name)))
    assert (label(verdict), verdict.warnings) == ("ok", ())
    assert protocol.session_id == replayed(name)[0].session_id
    assert protocol.text.encode().startswith((b"Done", b"All four", b"All done"))


@pytest.mark.parametrize("name", PLAIN)
@pytest.mark.parametrize("chunk", [100, 10**6])
def test_a_line_past_the_limit_is_skipped_with_a_warning(name, chunk, monkeypatch):
    monkeypatch.setattr(line_parsing, "MAX_LINE", 9000)
    _, verdict = replayed(name, before_last(b'{"type":"result","x":"' + b"x" * 9000 + b'"}')(stdout(name)), chunk=chunk)
    assert label(verdict) == "ok" and "Skipped 1 line" in verdict.warnings[0]


def test_every_recorded_fixture_can_be_recorded_again():
    """But for those of a public report, which may have needed a real gateway."""
    assert {*SCENARIOS, *OF_OPENCODE_2} == {
        name for name in NAMES if case(name)["origin"] == "recorded" and "source" not in case(name)
    }
