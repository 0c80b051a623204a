"""What the page shows of a pipeline. Any pipeline gets a section from its table declarations alone."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from decimal import ROUND_HALF_UP, Decimal, localcontext
from functools import partial
from typing import Any, Literal, NamedTuple

from cityflow_assets.days import month_of
from cityflow_assets.model.query import Connection, Query, quoted
from cityflow_assets.model.tables import Table
from cityflow_assets.publish.causes import with_causes
from cityflow_assets.settings import Settings
from cityflow_assets.sources.reader.layout import NOT_COUNTED
from cityflow_assets.warehouse.steps import Pipeline

ALL = "all"
"""The filter's choice that shows every part."""
MOST_BARS = 12
MOST_ROWS, MOST_CHARACTERS = 25, 200
LAYERS = ("meta", "raw", "validated", "reports")

sql = partial(Query.from_file, __file__)


class Period(NamedTuple):
    first: date | None = None
    last: date | None = None

    def rows(self, table: Table) -> Query:
        """A table's rows in the period; whole months of a monthly table."""
        if not (table.day and any(self)):
            return Query(f"select * from {table.sql_name}")
        first, last = self.first or date.min, self.last or date.max
        start = "$first_month" if table.monthly else "$first_day"
        return Query(
            f"select * from {table.sql_name} where {quoted(table.day)} between {start} and $last_day",
            first_day=first,
            first_month=month_of(first),
            last_day=last,
        )


class Figure(NamedTuple):
    label: str
    text: str
    note: str = ""


@dataclass(frozen=True)
class Chart:
    kind: Literal["days", "bars", "shares", "hours", "map"]
    title: str
    unit: str
    rows: Sequence[Sequence[Any]]
    """Each begins with the filter's choice that it belongs to. `web/report.js` says what follows."""
    note: str = ""
    shapes: Mapping[str, Any] | None = None


class Listing(NamedTuple):
    """A table's first rows."""

    title: str
    note: str
    columns: Sequence[tuple[str, bool]]
    """Each one's name, and whether it holds numbers."""
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Section:
    name: str
    description: str
    figures: Mapping[str, Sequence[Figure]]
    """By the filter's choice."""
    charts: Sequence[Chart]
    days: Sequence[str] = field(default_factory=list)
    """The first and last day shown, if the data has days."""
    is_synthetic: bool = False
    listings: Sequence[Listing] = ()


class CustomSection(NamedTuple):
    section: Callable[[Connection, Pipeline, Settings, Period], Section | None]
    version: Callable[[Settings], str]
    """Changes with whatever the section depends on, other than the warehouse."""


def ranked(db: Connection, rows: Query, label: str, number: str, part: str | None = None) -> list[Any]:
    """Rows for a `bars` chart. The arguments are SQL expressions."""
    found = sql("ranking", shown=_shown(rows, label, number, part), most=MOST_BARS).run(db).fetchall()
    return [row for row in found if part or row[0] == ALL]


def by_day(db: Connection, rows: Query, day: str, number: str, part: str | None = None) -> list[Any]:
    """Rows for a `days` chart."""
    return sql("by_day", shown=_shown(rows, day, number, part)).run(db).fetchall()


def days_figure(count: int, first: date, last: date, caveat: str = "") -> Figure:
    missing = (last - first).days + 1 - count
    gaps = filter(None, (f"{missing:,} more without" if missing else "", caveat))
    return Figure("Days with data", f"{count:,}", "; ".join(gaps) or "no gaps")


def declared_section(db: Connection, pipeline: Pipeline, period: Period) -> Section | None:
    """Figures and days from the pipeline's last daily table, a chart for each ranking, and its rejected rows."""
    tables = [
        table
        for table in pipeline.tables
        if table is not pipeline.rejected and (table.day or not any(period)) and not table.companion
    ]
    if not tables:
        return None
    main = max(reversed(tables), key=lambda table: (bool(table.day), LAYERS.index(table.schema)))
    rows, day = period.rows(main), quoted(main.day) if main.day else "null::date"
    numbers = {_words(name): quoted(name) for name in main.totals} or {_words(main.short_name): "1"}
    sums = ", ".join(f"sum({number})" for number in numbers.values())
    overall = Query(f"select count(*), count(distinct {day}), min({day}), max({day}), {sums} from main", main=rows)
    row_count, day_count, first, last, *totals = overall.run(db).fetchall()[0]
    if not row_count:
        return None

    figures = [Figure(label, _number(total)) for label, total in zip(numbers, totals, strict=True)]
    charts = []
    if day_count:
        figures.append(days_figure(day_count, first, last))
        charts += [Chart("days", f"{unit} by day", unit, by_day(db, rows, day, n)) for unit, n in numbers.items()]
    # Of tables with the same ranking, such as daily figures and their totals, one is enough.
    for (label, number), table in {table.ranking: table for table in tables if table.ranking}.items():
        charts.append(_ranking_chart(db, period.rows(table), label, number))
    if pipeline.rejected and (pipeline.rejected.day or not any(period)):
        rejected = period.rows(pipeline.rejected)
        is_skip = "starts_with(reason::varchar, $not_counted)"
        counts = Query(f"select count(*), count(*) filter ({is_skip}) from rejected", rejected=rejected)
        count, skipped = counts.given(not_counted=NOT_COUNTED).run(db).fetchall()[0]
        figures.append(Figure("Rows rejected", _number(count - skipped)))
        figures += [Figure("Lines not counted", _number(skipped))] * bool(skipped)
        faults = Query(f"select reason from rejected where not {is_skip}", rejected=rejected, not_counted=NOT_COUNTED)
        reasons = ranked(db, with_causes(faults), "cause", "1")
        charts.append(Chart("bars", "Rejected rows by reason", "Rows", reasons, _most(reasons)))
    days = [str(first), str(last)] if day_count else []
    return Section(pipeline.name, pipeline.description, {ALL: figures}, [each for each in charts if each.rows], days)


def _tables_section(db: Connection, pipeline: Pipeline, settings: Settings, period: Period) -> Section | None:
    """Each table's first rows, and a chart of those that have a ranking."""
    listings, charts = [], []
    for table in pipeline.tables:
        rows = period.rows(table)
        first = f"select *, count(*) over () from shown order by all limit {MOST_ROWS}"
        found = Query(first, shown=rows).run(db)
        names, values = [column[0] for column in found.description[:-1]], found.fetchall()
        count = values[0][-1] if values else 0
        note = f"The first {MOST_ROWS} of {count:,} rows; all are in {table.short_name}.csv." * (count > MOST_ROWS)
        note += " It has no day column, so it covers all days." * (any(period) and not table.day)
        are_numbers = [
            any(isinstance(row[index], int | float | Decimal) for row in values) for index in range(len(names))
        ]
        texts = [["" if value is None else str(value)[:MOST_CHARACTERS] for value in row[:-1]] for row in values]
        columns = list(zip(names, are_numbers, strict=True))
        listings.append(Listing(_words(table.short_name), f"{table.description} {note}", columns, texts))
        if table.ranking and set(table.ranking) <= set(names) and count:
            charts.append(_ranking_chart(db, rows, *table.ranking))
    return Section(pipeline.name, pipeline.description, {}, charts, listings=listings) if listings else None


TABLES_SECTION = CustomSection(_tables_section, lambda settings: "")
NO_SECTION = CustomSection(lambda *_: None, lambda settings: "")


def _ranking_chart(db: Connection, rows: Query, label: str, number: str) -> Chart:
    bars = ranked(db, rows, quoted(label), quoted(number))
    return Chart("bars", f"{_words(number)} by {_words(label).lower()}", _words(number), bars, _most(bars))


def _shown(rows: Query, label: str, number: str, part: str | None) -> Query:
    whole = "'whole'"
    return Query(f"select {part or whole} as part, {label} as label, {number} as number from source", source=rows)


def _most(bars: Sequence[Any]) -> str:
    return f"The {MOST_BARS} largest." if len(bars) == MOST_BARS else ""


def _words(name: str) -> str:
    return name.replace("_", " ").capitalize()


def _number(value: Decimal | float | None) -> str:
    # As DuckDB rounds, so that the page agrees with the exports.
    with localcontext(rounding=ROUND_HALF_UP):
        return "none" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:,.2f}"
