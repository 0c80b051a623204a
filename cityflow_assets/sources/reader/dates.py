"""Dates and times as people write them, read as New York wall-clock times."""

import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from cityflow_assets.days import NEW_YORK

SPREADSHEET_EPOCH = datetime(1899, 12, 30)
SERIAL_DAYS = range(20_000, 80_000)  # 1954 to 2119; another number is not taken for a date.

# Spelled out, as the standard library's names follow the machine's locale.
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:size]: n for n, name in enumerate(_MONTHS.split(), 1) for size in (3, 4, 9)}
_ZONE_HOURS = {"z": 0, "utc": 0, "gmt": 0, "est": -5, "edt": -4}

_CLOCK = re.compile(
    r"(?:(?<=\d)t|,? +(?:at +)?)(?P<hour>\d\d?)(?=:| ?[ap]\.?m)"
    r"(?::(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?)?"
    r"(?: ?(?P<half>[ap])\.?m\.?)? ?(?P<zone>z|utc|gmt|est|edt)?"
    r"(?:(?P<sign>[-+])(?P<zone_hour>[01]\d)(?::?(?P<zone_minute>[0-5]\d))?)?(?= \d{4}$|$)"
)
_COMPACT = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)(?:[t ]?(\d\d)(\d\d)(\d\d)(z?))?")
_NUMBER = re.compile(r"\d{5,13}(?:[.,]\d+)?")
_NOISE = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(?:st|nd|rd|th)\b|\bof\b")
_DAY = re.compile(r"[ ,.]*([a-z]+|\d{1,4}(?!\d))[-/., ]*([a-z]+|\d\d?(?!\d))[-/., ]*(\d{1,4})\.?")
_UNIX_TIME = re.compile(r"\d{10}|\d{13}")
_ZONED_MIDNIGHT = re.compile(r"(.{6,40})[t ]00:00(?::00(?:\.0+)?)? ?(?:z|utc|gmt|[-+]\d\d:?\d\d)", re.IGNORECASE)
_SHORT_DAY = re.compile(r"\d\d([-/.])\d\d?\1\d\d?(?!\d)")

Readings = tuple[datetime | None, datetime | None]


def read_moment(text: str) -> Readings:
    """The moment if the day comes first, and if the month does. None is no such reading."""
    text = text.lower()
    if compact := _COMPACT.fullmatch(text):
        text = "{}-{}-{} {}:{}:{}{}".format(*compact.groups("00")[:6], compact[7] or "")
    if _NUMBER.fullmatch(text):
        moment = _from_number(float(text.replace(",", ".")))
        return moment, moment
    if not (clock := _CLOCK.search(text)):
        return _read_day(text)
    first, second = _read_day(text[: clock.start()] + text[clock.end() :])
    return first and _at(first, clock), second and _at(second, clock)


def day_of_midnight(text: str) -> str | None:
    """The day, if this is how programs save one as an instant: a midnight with a zone, or UTC's in Unix time."""
    if _UNIX_TIME.fullmatch(text):
        days, seconds = divmod(int(text) / (1000 if len(text) > 10 else 1), 86_400)
        return None if seconds else f"{datetime(1970, 1, 1) + timedelta(days):%Y-%m-%d}"
    return midnight[1] if (midnight := _ZONED_MIDNIGHT.fullmatch(text)) else None


def with_year_first(text: str) -> str | None:
    """24-01-15 as 2024-01-15. None if it does not start with three short numbers."""
    return _century(text[:2]) + text if _SHORT_DAY.match(text) else None


def _century(year: str) -> str:
    return "20" if year < "69" else "19"


def _from_number(number: float) -> datetime | None:
    """A spreadsheet's serial day, or seconds or milliseconds since 1970."""
    if int(number) in SERIAL_DAYS:
        return SPREADSHEET_EPOCH + timedelta(seconds=round(number * 86_400))
    for seconds in (number, number / 1000):
        if 5e8 <= seconds < 5e9:
            return datetime.fromtimestamp(seconds, NEW_YORK).replace(tzinfo=None)
    return None


@lru_cache(maxsize=8192)
def _read_day(text: str) -> Readings:
    if not (parts := _DAY.fullmatch(_NOISE.sub("", text))):
        return None, None
    first, second, third = parts.groups()
    if first.isalpha():
        day = _midnight(third, first, second)
    elif len(first) == 4:
        day = _midnight(first, second, third)
    elif second.isalpha():
        day = _midnight(third, second, first)
    else:
        return _midnight(third, second, first), _midnight(third, first, second)
    return day, day


def _midnight(year: str, month: str, day: str) -> datetime | None:
    if len(year) == 2:
        year = _century(year) + year
    try:
        return datetime(int(year), _MONTH_NUMBERS.get(month) or int(month), int(day)) if len(year) == 4 else None
    except ValueError:
        return None


def _at(day: datetime, clock: re.Match[str]) -> datetime | None:
    hour = int(clock["hour"])
    if clock["half"] and hour <= 12:
        hour = hour % 12 + 12 * (clock["half"] == "p")
    microsecond = int((clock["fraction"] or "")[:6].ljust(6, "0"))
    try:
        moment = datetime(
            day.year,
            day.month,
            day.day,
            hour,
            int(clock["minute"] or 0),
            int(clock["second"] or 0),
            microsecond,
        )
        if clock["sign"]:
            offset = timedelta(hours=int(clock["zone_hour"]), minutes=int(clock["zone_minute"] or 0))
            moment -= offset if clock["sign"] == "+" else -offset
        elif clock["zone"]:
            moment -= timedelta(hours=_ZONE_HOURS[clock["zone"]])
        else:
            return moment
        return moment.replace(tzinfo=UTC).astimezone(NEW_YORK).replace(tzinfo=None)
    except (ValueError, OverflowError):
        return None
