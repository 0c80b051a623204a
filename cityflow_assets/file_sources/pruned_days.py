"""Judges a delivery that reaches into pruned days. Their figures can no longer change, so it must not ask them to."""

from dataclasses import replace
from datetime import date

from cityflow_assets.days import describe_days
from cityflow_assets.deliveries.journal import Delivery
from cityflow_assets.deliveries.limits import NOW, counted, held
from cityflow_assets.file_sources.filing import Filed
from cityflow_assets.file_sources.holdings import Holdings
from cityflow_assets.model.query import quoted
from cityflow_assets.warehouse.engine import scratch


def pruned_twin(holdings: Holdings, delivery: Delivery) -> Delivery | None:
    """A pruned delivery with the same name and bytes, so that a file that is sent again is no surprise."""
    twins = (each for each in holdings.journal.namesakes(delivery.name) if each.digest == delivery.digest)
    return next(
        (each for each in twins if each.name == delivery.name and each.counts and holdings.closed.covers(each)), None
    )


def change_to_pruned_days(holdings: Holdings, filed: Filed, verdict: Delivery) -> str:
    """Empty if it leaves them alone, or only repeats their rows of the files that it replaces."""
    days = sorted(filter(holdings.closed.has, filed.stamps))
    if days and not _repeats(holdings, filed, verdict, days):
        rows = counted(sum(filed.rows[day] for day in days), "row")
        return f"it has {rows} on {describe_days(days)}, which are pruned and take no more rows"
    if moved := [day for day in verdict.tied_days if holdings.closed.has(day) and day not in days]:
        return f"it would take rows from {describe_days(moved)}, which are pruned"
    return ""


def held_for_pruned_days(holdings: Holdings, filed: Filed, verdict: Delivery, cause: str) -> Delivery:
    later = sum(rows for day, rows in filed.rows.items() if not holdings.closed.has(day))
    figures = {NOW: "none of its rows"} | ({verdict.reading: f"its {counted(later, 'other row')}"} if later else {})
    return held(replace(verdict, replaces={}, replaced_lines=(), tied_days=(), moved_rows=0), cause, figures)


def _repeats(holdings: Holdings, filed: Filed, verdict: Delivery, days: list[date]) -> bool:
    replaced = [holdings.filed[number] for number in verdict.replaces if number in holdings.filed]
    earlier = [(each, day) for each in replaced for day in days if day in each.stamps]
    if not earlier or any(each.contents.from_warehouse for each in replaced):
        return False
    values = ", ".join(quoted(column.name) for column in holdings.source.spec.columns)
    figures = f"select count(*), sum(hash({values})) from ({{}})"
    with scratch() as db:
        new = holdings.rows([(filed, day) for day in days], whole=True).run(db, inside=figures).fetchall()
        return new == holdings.rows(earlier).run(db, inside=figures).fetchall()
