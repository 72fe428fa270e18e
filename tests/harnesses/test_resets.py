from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentsup_harnesses.verdict.resets import reset_time, zone_named, zone_of_process
from tests.harnesses.cases import NOW  # Monday 1 June 2026, 12:00 UTC


@pytest.mark.parametrize(
    ("words", "zone", "expected"),
    [
        ("resets 9:20am (UTC)", "Asia/Tokyo", "06-02T09:20"),
        ("resets 2pm (Asia/Shanghai)", "UTC", "06-02T06:00"),
        ("resets 12pm (UTC)", "UTC", "06-01T12:00"),
        ("resets 12am (UTC+2)", "UTC", "06-01T22:00"),
        ("resets 11:58am (UTC)", "UTC", "06-01T11:58"),
        ("resets 3pm (Nowhere/Land)", "UTC", "06-01T15:00"),
        ("resets Aug 3, 7am (Europe/Zurich)", "UTC", "08-03T05:00"),
        ("resets Dec 3 at 7:30pm (Europe/Zurich)", "UTC", "12-03T18:30"),
        ("resets Mon 9am", "UTC", "06-08T09:00"),
        ("Your limit will reset at 5pm (America/St_Johns).", "UTC", "06-01T19:30"),
        ("try again at 8:35 PM.", "America/New_York", "06-02T00:35"),
        ("try again at 8:35\u202fPM.", "UTC", "06-01T20:35"),
        ("Try again at 9:00 AM.", "UTC", "06-01T09:00"),
        ("try again at Jun 2nd, 2026 12:05 AM.", "Asia/Kolkata", "06-01T18:35"),
        ("try again in 2 days 17 hours 14 minutes", "UTC", "06-04T05:14"),
        ("Please try again in 500ms.", "UTC", "06-01T12:00:00.5"),
        ("reset after 45m17s", "UTC", "06-01T12:45:17"),
        ("reset after 1h2m3s.", "UTC", "06-01T13:02:03"),
        ("will reset when your monthly cycle ends on 10/2/2026", "UTC", "10-02T00:00"),
        ("It resets in 5 days.", "UTC", "06-06T12:00"),
        ("You will regain access on 2026-07-01 at 00:00 UTC.", "Asia/Tokyo", "07-01T00:00"),
        ("usage limit reached|1780322400", "UTC", "06-01T14:00"),
    ],
)
def test_every_spelling(words, zone, expected):
    assert reset_time(words, NOW, zone_named(zone)) == datetime.fromisoformat(f"2026-{expected}+00:00")


@pytest.mark.parametrize(
    ("tz", "hour"), [("UTC-8", 13), ("CST-8", 13), ("<+08>-8", 13), ("Asia/Shanghai", 13), ("UTC+2", 23), ("UTC0", 21)]
)
def test_tz_counts_hours_westward(tz, hour):
    assert reset_time("try again at 9:00 PM", NOW, zone_of_process(tz)) == NOW.replace(hour=hour)


def test_a_date_without_a_year_is_the_next_one():
    assert reset_time("resets Jan 2, 7am (UTC)", NOW.replace(month=12, day=30), None).year == 2027


@pytest.mark.parametrize("words", ["try again later", "resets 25:99", "ends on 13/45/2026", "retry in 999999999 weeks"])
def test_what_is_no_time_is_none(words):
    assert reset_time(words, NOW, None) is None


PIECES = [
    "resets ",
    "try again ",
    "at ",
    "in ",
    "Feb ",
    "Mon ",
    "30",
    "9999",
    "0",
    ", ",
    ":",
    "pm",
    "/",
    "-",
    " (",
    ")",
    "h",
]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3)).map("".join), st.text(max_size=12))
def test_no_words_and_no_zone_raise(words, zone):
    moment = reset_time("resets " + words, NOW, zone_of_process(zone))
    assert moment is None or not moment.utcoffset()
