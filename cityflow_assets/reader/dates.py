"""Dates and times as people write them, read as wall-clock times."""

import re
from dataclasses import dataclass
from datetime import MAXYEAR, MINYEAR, UTC, datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

from cityflow_assets.core.days import NEW_YORK, ONE_DAY, today

SPREADSHEET_EPOCH = datetime(1899, 12, 30)
SERIAL_DAYS = range(20_000, 80_000)  # 1954 to 2119; another number is not taken for a date.

# Spelled out, as the standard library's names follow the machine's locale.
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:size]: n for n, name in enumerate(_MONTHS.split(), 1) for size in (3, 4, 9)}
_ZONE_HOURS = {
    **{"z": 0, "utc": 0, "gmt": 0, "est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8},
    **{"pdt": -7, "akst": -9, "akdt": -8, "hst": -10, "bst": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "jst": 9},
    **{"kst": 9, "awst": 8, "aest": 10, "aedt": 11, "nzst": 12, "nzdt": 13},
}

_CLOCK = re.compile(
    r"(?:(?<=\d)t|,? +(?:at +)?)(?P<hour>\d\d?)(?=:| ?[ap]\.?m)"
    r"(?::(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?)?"
    rf"(?: ?(?P<half>[ap])\.?m\.?)? ?(?P<zone>{'|'.join(_ZONE_HOURS)})?"
    r"(?:(?P<sign>[-+])(?P<zone_hour>[01]?\d)(?::?(?P<zone_minute>[0-5]\d))?(?P<name> \(.*\)| [a-z]{3,4}|\[.*\])?)?"
    r"(?= \d{4}$|$)"
)
_COMPACT = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)(?:[t ]?(\d\d)(\d\d)(\d\d)(z?))?")
_NUMBER = re.compile(r"\d{5,19}(?:[.,]\d+)?")
_NOISE = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(?:st|nd|rd|th)\b|\bof\b")
_DAY = re.compile(r"[ ,.]*([a-z]+|\d{1,4}(?!\d))[-/., ]*([a-z]+|\d\d?(?!\d))[-/., ]*(\d{1,4})\.?")
_UNIX_TIME = re.compile(r"\d{10}|\d{13}")
_MIDNIGHT = re.compile(r"(.{6,40})[t ]00:00(?::00(?:\.0+)?)? ?(z|utc|gmt|[-+]\d\d:?\d\d)?", re.IGNORECASE)
_SHORT_DAY = re.compile(r"\d\d([-/.])\d\d?\1\d\d?(?!\d)")

Readings = tuple[datetime | None, datetime | None]


@dataclass(frozen=True)
class Zoning:
    """Which times of a column are moved to another zone's clock."""

    zone: ZoneInfo = NEW_YORK
    moves_all: bool = False  # Otherwise only times in UTC are moved, and the others are taken as written.
    is_utc: bool = False  # The column's times are in UTC unless they have an offset from it.

    def wall_clock(self, written: datetime, offset: timedelta | None = None, says_utc: bool = False) -> datetime:
        if written.year in (MINYEAR, MAXYEAR):
            return written  # It stands for never or for ever, and another clock may have no such day.
        if says_utc or (self.is_utc and not offset) or (self.moves_all and offset is not None):
            instant = (written - (offset or timedelta())).replace(tzinfo=UTC)
            return instant.astimezone(self.zone).replace(tzinfo=None)
        return written


DEFAULT_ZONING = Zoning()


def read_moment(text: str, zoning: Zoning = DEFAULT_ZONING) -> Readings:
    """The moment if the day comes first, and if the month does. Each is None if that reading is impossible."""
    text = text.lower()
    if compact := _COMPACT.fullmatch(text):
        text = compact.expand(r"\1-\2-\3 \4:\5:\6\7" if compact[4] else r"\1-\2-\3")
    if _NUMBER.fullmatch(text):
        moment = _from_number(float(text.replace(",", ".")), zoning)
        return moment, moment
    if not (clock := _CLOCK.search(text)):
        return _read_day(text)
    first, second = _read_day(text[: clock.start()] + text[clock.end() :])
    return first and _at(first, clock, zoning), second and _at(second, clock, zoning)


def is_recent_date(text: str) -> bool:
    """Whether it is a day from 2000 to tomorrow, unlike most birthdays. Five digits are taken for a postcode."""
    moments = () if len(text.partition(".")[0]) == 5 and text[:5].isdigit() else read_moment(text[:100])
    return any(moment and moment.year >= 2000 and moment.date() <= today() + ONE_DAY for moment in moments)


def day_of_midnight(text: str, is_utc: bool) -> str | None:
    """The day of a midnight that has a zone, or of a Unix time at midnight in UTC. None for any other text."""
    if _UNIX_TIME.fullmatch(text):
        days, seconds = divmod(int(text) / (1000 if len(text) > 10 else 1), 86_400)
        return None if seconds else f"{datetime(1970, 1, 1) + timedelta(days):%Y-%m-%d}"
    return midnight[1] if (midnight := _MIDNIGHT.fullmatch(text)) and (midnight[2] or is_utc) else None


def with_year_first(text: str) -> str | None:
    """24-01-15 as 2024-01-15. None if it does not start with three short numbers."""
    return _century(text[:2]) + text if _SHORT_DAY.match(text) else None


def _century(year: str) -> str:
    return "20" if year < "69" else "19"


def _from_number(number: float, zoning: Zoning) -> datetime | None:
    """A spreadsheet's serial day, or seconds, milliseconds, microseconds or nanoseconds since 1970."""
    if int(number) in SERIAL_DAYS:
        moment = SPREADSHEET_EPOCH + timedelta(seconds=round(number * 86_400))
        return moment if number.is_integer() else zoning.wall_clock(moment)
    for seconds in (number, number / 1e3, number / 1e6, number / 1e9):
        if 5e8 <= seconds < 5e9:
            return datetime.fromtimestamp(seconds, zoning.zone).replace(tzinfo=None)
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


def _at(day: datetime, clock: re.Match[str], zoning: Zoning) -> datetime | None:
    hour = int(clock["hour"])
    if clock["half"] and hour <= 12:
        hour = hour % 12 + 12 * (clock["half"] == "p")
    minute, second = int(clock["minute"] or 0), int(clock["second"] or 0)
    microsecond = int((clock["fraction"] or "")[:6].ljust(6, "0"))
    try:
        moment = day.replace(hour=hour, minute=minute, second=second, microsecond=microsecond)
        if clock["sign"]:
            offset = timedelta(hours=int(clock["zone_hour"]), minutes=int(clock["zone_minute"] or 0))
            return zoning.wall_clock(moment, offset if clock["sign"] == "+" else -offset, clock["name"] == " utc")
        if clock["zone"]:
            hours = _ZONE_HOURS[clock["zone"]]
            return zoning.wall_clock(moment, timedelta(hours=hours), says_utc=not hours)
        return zoning.wall_clock(moment)
    except (ValueError, OverflowError):
        return None
