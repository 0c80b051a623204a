"""The calendar that every pipeline shares: New York days from 2009 on."""

from collections.abc import Iterable
from datetime import date, datetime, time, timedelta
from functools import cache
from itertools import groupby
from zoneinfo import ZoneInfo

from cityflow_assets.core.errors import CityFlowError

NEW_YORK = ZoneInfo("America/New_York")
FIRST_DAY = date(2009, 1, 1)
ONE_DAY = timedelta(days=1)


def today() -> date:
    return datetime.now(NEW_YORK).date()


def day_range(first: date, last: date) -> list[date]:
    return [first + timedelta(days=offset) for offset in range((last - first).days + 1)]


def month_of(day: date) -> date:
    return day.replace(day=1)


def next_month(day: date) -> date:
    return month_of(month_of(day) + timedelta(days=31))


def month_days(day: date) -> list[date]:
    return day_range(month_of(day), next_month(day) - ONE_DAY)


def by_month(days: Iterable[date]) -> list[list[date]]:
    return [list(group) for _, group in groupby(sorted(days), month_of)]


def stretches(days: Iterable[date]) -> list[list[date]]:
    """Split days into runs of consecutive ones."""
    runs = groupby(enumerate(sorted(set(days))), lambda item: item[1].toordinal() - item[0])
    return [[day for _, day in run] for _, run in runs]


def describe_days(days: Iterable[date], most: int = 8) -> str:
    """For messages: `2024-01-01 to 2024-01-03, 2024-01-09`."""
    spans = [f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in stretches(days)]
    return ", ".join(spans[:most]) + (f" and {len(spans) - most} more" if len(spans) > most else "")


@cache
def clock_changes(year: int) -> tuple[datetime, datetime]:
    """The wall-clock times, 02:00, at which New York's clocks go forward and back in a year."""
    year_days = day_range(date(year, 1, 1), date(year, 12, 31))
    summer = [day for day in year_days if datetime.combine(day, time(12), NEW_YORK).dst()]
    if not summer:
        return (datetime(year + 2, 1, 1),) * 2
    return datetime.combine(summer[0], time(2)), datetime.combine(summer[-1] + ONE_DAY, time(2))


def require_partitions(first: date | None, last: date | None) -> None:
    for day in filter(None, (first, last)):
        if not FIRST_DAY <= day <= today():
            raise CityFlowError(f"{day} is not among the partitions, {FIRST_DAY} through today.")
    if first and last and first > last:
        raise CityFlowError(f"--from {first} is after --to {last}.")
