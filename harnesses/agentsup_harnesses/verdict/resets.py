"""When a limit ends, read from the CLIs' many ways of saying so."""

import re
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo

_SECONDS = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_WEEKDAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]

_CUE = r"(?P<cue>resets?|try again|retry|ends|regain access)"
_AMOUNT = r"(\d{1,9}(?:\.\d+)?) ?(ms|w(?:eeks?)?|d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)"
_RELATIVE = rf"{_CUE} (?:in|after) (?:about |~)?(?P<span>(?:{_AMOUNT}(?![a-z])(?:,? and |, | )?)+)"
_ABSOLUTE = rf"""(?x){_CUE.replace(" ", "[ ]")}(?:\ at|\ on)?\ (?=\w)
    (?:(?P<tomorrow>tomorrow)|(?P<weekday>{"|".join(_WEEKDAYS)})[a-z]*)?,?\ ?
    (?:(?P<name>{"|".join(_MONTHS)})[a-z]*\.?\ (?P<day>\d\d?)(?:st|nd|rd|th)?(?:,?\ (?P<year>\d{{4}}))?
      |(?P<us>\d\d?/\d\d?/\d{{4}})
      |(?P<iso>\d{{4}}-\d\d-\d\d)T?)?
    ,?\ ?(?:at\ )?
    (?:(?P<hour>\d\d?)(?=:\d\d|\ ?[ap]m)(?::(?P<minute>\d\d))?(?::(?P<second>\d\d)(?:\.\d+)?)?
       \ ?(?P<half>[ap]m)?)?
    \ ?(?:\((?P<zone>[\w/+:-]{{1,40}})\)|(?P<offset>UTC\b|Z\b|[+-]\d\d:\d\d))?"""
_OFFSET = r"(?P<hours>[01]?\d)(?::(?P<minutes>[0-5]\d))?"

# A clock time has no seconds, and is read a little after it was printed.
_JUST_PAST = timedelta(minutes=15)


def zone_named(name: str | None) -> tzinfo | None:
    """The zone with this IANA name or UTC offset; None, which means local time, if there is none."""
    if not name:
        return None
    found = re.fullmatch(rf"(?i)(?:UTC|GMT|Z)?(?:(?P<sign>[+-]){_OFFSET})?", name)
    if found:
        return timezone(_offset(found))
    from zoneinfo import ZoneInfo

    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        return None


def zone_of_process(tz: str | None) -> tzinfo | None:
    """The zone that this value of TZ selects. POSIX counts hours westward, so its `UTC-8` is east of Greenwich."""
    found = re.fullmatch(rf"(?:[A-Za-z]{{3,}}|<[\w+-]+>)(?P<sign>[+-]?){_OFFSET}", tz or "")
    return timezone(-_offset(found)) if found else zone_named(tz)


def _offset(found: re.Match[str]) -> timedelta:
    size = timedelta(hours=int(found["hours"] or 0), minutes=int(found["minutes"] or 0))
    return -size if found["sign"] == "-" else size


def from_epoch(seconds: float | None) -> datetime | None:
    return datetime.fromtimestamp(int(seconds), UTC) if seconds and 1e9 < seconds < 1e10 else None


def reset_time(words: str, now: datetime, zone: tzinfo | None) -> datetime | None:
    """The reset that `words` state, in UTC. `zone` is the CLI's own, for times that name none."""
    words = " ".join(words.split())
    try:
        epoch = re.search(r"\|(\d{10})\b", words)
        if epoch:
            return from_epoch(int(epoch[1]))
        relative = re.search(_RELATIVE, words, re.IGNORECASE)
        if relative:
            amounts = re.findall(_AMOUNT, relative["span"].lower())
            seconds = sum(float(count) * _SECONDS.get(unit, _SECONDS[unit[0]]) for count, unit in amounts)
            return (now + timedelta(seconds=seconds)).astimezone(UTC)
        for found in re.finditer(_ABSOLUTE, words, re.IGNORECASE):
            if any(found[part] for part in ("hour", "name", "us", "iso", "weekday", "tomorrow")):
                return _absolute(found, now, zone_named(found["zone"] or found["offset"]) or zone)
    except (ValueError, OverflowError):
        pass
    return None


def _absolute(found: re.Match[str], now: datetime, zone: tzinfo | None) -> datetime:
    hour = int(found["hour"] or 0)
    if found["half"]:
        hour = hour % 12 + (12 if found["half"].lower() == "pm" else 0)
    clock = time(hour, int(found["minute"] or 0), int(found["second"] or 0))
    days = _days(found, now.astimezone(zone).date())
    moments = [datetime.combine(day, clock, zone).astimezone(UTC) for day in days]
    slack = timedelta(days=30) if found["name"] else _JUST_PAST
    return next((moment for moment in moments if moment > now - slack), moments[-1])


def _days(found: re.Match[str], today: date) -> list[date]:
    """The days that may be meant, earliest first."""
    if found["iso"]:
        return [date.fromisoformat(found["iso"])]
    if found["us"]:
        month, day, year = map(int, found["us"].split("/"))
        return [date(year, month, day)]
    if found["name"]:
        month = _MONTHS.index(found["name"].lower()) + 1
        day = int(found["day"])
        years = [int(found["year"])] if found["year"] else range(today.year - 1, today.year + 2)
        return [date(year, month, 1) + timedelta(days=day - 1) for year in years]
    if found["weekday"]:
        ahead = (_WEEKDAYS.index(found["weekday"].lower()) - today.weekday()) % 7
        return [today + timedelta(days=ahead), today + timedelta(days=ahead + 7)]
    if found["tomorrow"]:
        return [today + timedelta(days=1)]
    if found["cue"].lower() == "try again":  # Codex adds the date to any time that is not today.
        return [today]
    return [today + timedelta(days=ahead) for ahead in (-1, 0, 1)]
