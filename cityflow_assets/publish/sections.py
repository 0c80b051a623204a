"""Any pipeline gets a section of the page from its table declarations alone."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import date
from functools import partial
from typing import Any, NamedTuple

from cityflow_assets.core.ledger import digest
from cityflow_assets.core.query import Query, quoted
from cityflow_assets.core.roles import figures_of, is_number
from cityflow_assets.core.settings import Settings
from cityflow_assets.core.steps import Pipeline
from cityflow_assets.core.tables import Column, Table
from cityflow_assets.publish.causes import with_causes
from cityflow_assets.publish.facts import Fact, daily_from
from cityflow_assets.publish.layout import FATES, QUALITY, Chart, ColumnKind, Figure, Listing, Section, words
from cityflow_assets.publish.period import DATE_TYPES, Dating, dating_of
from cityflow_assets.publish.publication import Publication
from cityflow_assets.reader.layout import NOT_COUNTED

MOST_LABELS, MOST_DAILY_ROWS = 1000, 60_000
MOST_LISTED_ROWS, MOST_CHARACTERS = 1000, 200
OTHERS = "(all others)"
"""The label of the rows beyond the largest. `web/scripts/facts.js` knows it too."""
LAYERS = ("meta", "raw", "validated", "reports")

sql = partial(Query.from_file, __file__)


class SectionKind(NamedTuple):
    section: Callable[[Publication, Pipeline], Section | None]
    version: Callable[[Settings], str] = lambda settings: ""
    """Changes with whatever the section depends on, other than the warehouse."""
    is_synthetic: Callable[[Publication], bool] = lambda publication: False
    """Whether any of its stored rows were generated."""
    month_and_part: Callable[[str], tuple[date, str] | None] = lambda file_name: None
    """Those that a file's name stands for."""


def kind_of_section(pipeline: Pipeline) -> SectionKind:
    usual = {"models": _models_section, "lookups": lambda *_: None}.get(pipeline.name, _source_section)
    return pipeline.page or SectionKind(usual)


def declaration(table: Table) -> str:
    """What the page takes from it."""
    return str((table.name, table.day, table.totals, table.ranking, table.description, table.order))


def _remembered(publication: Publication, name: str, tables: Iterable[Table], make: Callable[[], Any]) -> Any:
    key = digest(str(publication.period), *(f"{publication.versions.get(each)} {declaration(each)}" for each in tables))
    return publication.memo.get(name, key, make)


def _source_section(publication: Publication, pipeline: Pipeline) -> Section | None:
    return _remembered(publication, pipeline.name, pipeline.tables, partial(_source, publication, pipeline))


def _source(publication: Publication, pipeline: Pipeline) -> Section | None:
    """Figures and days from the last daily table, a chart for each ranking, and the other reports as they are."""
    shown = (each for each in pipeline.tables if each.is_published or not (each.companion or each.schema == "reports"))
    if not (tables := [each for each in shown if each is not pipeline.rejected]):
        return None
    main = max(reversed(tables), key=lambda table: (bool(table.day), LAYERS.index(table.schema)))
    # Of tables with the same ranking, such as daily figures and their totals, one is enough.
    dated = [_dated(each, main.day) for each in tables if each.ranking]
    ranked = {each.ranking: each for each in sorted(dated, key=lambda each: (bool(each.day), each is main))}
    section = _summed(publication, main, list(ranked.values()))
    section["listings"] = [
        _listing(publication, publication.stored(each))
        for each in tables
        if each.is_published and not each.ranking and (each is not main or not each.totals)
    ]
    if _dating(publication, main).grain == "day":
        section["calendar"] = main.name
    if pipeline.rejected and pipeline.rejected.day and pipeline.source:
        section["facts"][QUALITY] = _quality(pipeline, pipeline.rejected).carried(publication.db, publication.period)
    return section


def _dated(table: Table, day: str | None) -> Table:
    """A table that is not built by day follows the date control too, if it has the pipeline's day column."""
    return replace(table, day=day) if not table.day and day in table.column_names else table


def _models_section(publication: Publication, pipeline: Pipeline) -> Section | None:
    section, tables = _no_section(), [each for each in pipeline.tables if each.is_published]
    for table in tables:
        own = _remembered(publication, table.name, [table], partial(_model, publication, table))
        section["facts"] |= own["facts"]
        section["filters"] |= own["filters"]
        for name in ("figures", "charts", "listings"):
            section[name] += own[name]
    return section if tables else None


def _model(publication: Publication, declared: Table) -> Section:
    table = publication.stored(declared)
    section, rows = _summed(publication, table if table.totals else None, [table]), _listing(publication, table)
    for each in (*section["figures"], *section["charts"]):
        each["note"] = f"From {table.name}. {each.get('note', '')}".strip()
    if section["charts"]:
        rows["plotted"] = []
    section["listings"] = [rows]
    return section


def _no_section() -> Section:
    return Section(facts={}, figures=[], charts=[], listings=[], filters={})


def _summed(publication: Publication, main: Table | None, ranked: Sequence[Table]) -> Section:
    section, largest = _no_section(), dict[str, list[str] | None]()
    rankings = [(table, *table.ranking) for table in ranked if table.ranking]
    for table, label, number in rankings:
        section["filters"][label] = words(label)
        largest.setdefault(label, _largest(publication, table, label, number))
    if main:
        totals = {name: quoted(name) for name in main.totals} or {f"rows_of_{main.short_name}": "1"}
        section["facts"][main.name] = _fact(publication, main, {}, totals)
        facts = [main.name]
        if largest.keys() & set(main.column_names):
            facts.append(f"{main.name} by label")
            own = {main.ranking[1]: quoted(main.ranking[1])} if main.ranking else {}
            section["facts"][facts[-1]] = _fact(publication, main, largest, totals | own)
        for name in totals:
            figure = Figure(title=words(name), facts=facts, measure=name)
            section["figures"].append(figure)
            section["charts"] += [Chart(**figure, kind="time", unit=words(name))] * bool(main.day)
    for table, label, number in rankings:
        if (name := f"{table.name} by label") not in section["facts"]:
            section["facts"][name] = _fact(publication, table, largest, {number: quoted(number)})
        note = f"Only the {MOST_LABELS:,} largest over all days are named." * bool(largest[label])
        title, unit = f"{words(number)} by {words(label).lower()}", words(number)
        section["charts"].append(
            Chart(kind="ranking", title=title, facts=[name], measure=number, by=label, unit=unit, note=note)
        )
    return section


def _largest(publication: Publication, table: Table, label: str, number: str) -> list[str] | None:
    """The labels that the page names; None if it names all."""
    rows = Query(f"from {table.sql_name}")
    labelled = Query(
        f"select {quoted(label)}::varchar as label, {quoted(number)} as number from own",
        own=publication.period.rows(rows, *_dating(publication, table)),
    )
    found = sql("largest_labels", labelled=labelled, most=MOST_LABELS + 1).run(publication.db).fetchall()
    return [each for (each,) in found[:MOST_LABELS]] if len(found) > MOST_LABELS else None


def _fact(
    publication: Publication, table: Table, largest: Mapping[str, list[str] | None], numbers: Mapping[str, str]
) -> dict[str, Any]:
    """It has those of the labels that the table has. `numbers` gives the SQL of each measure."""
    labels = [label for label in largest if label in table.column_names]
    keys, named = [f"{quoted(table.day) if table.day else 'null'}::date"], {}
    for index, label in enumerate(labels):
        text, named[f"named_{index}"] = f"{quoted(label)}::varchar", largest[label]
        is_other = f"{text} not in (select unnest(list_filter($named_{index}, lambda x: x is not null)))"
        keys.append(f"if({is_other}, $others, {text})" if largest[label] else text)
    rows = Query(f"select {', '.join([*keys, *numbers.values()])} from {table.sql_name}", others=OTHERS, **named)
    fact = Fact(rows, labels, list(numbers), _dating(publication, table).grain)
    if labels and fact.grain == "day":
        keyed = Query(f"select distinct {', '.join(keys)} from {table.sql_name}", **rows.bindings)
        sizes = "select strftime(day, '%Y-%m'), count(*) from ({}) as keyed(day) where isfinite(day) group by 1"
        row_counts = dict(keyed.run(publication.db, inside=sizes).fetchall())
        fact = replace(fact, daily_from=daily_from(row_counts, MOST_DAILY_ROWS, publication.period))
    return fact.carried(publication.db, publication.period) | {"table": table.name}


def _dating(publication: Publication, table: Table) -> Dating:
    """Sums follow the date control only by a declared day."""
    return dating_of(publication.db, table) if table.day else Dating()


def _listing(publication: Publication, table: Table) -> Listing:
    """For numbers that are not declared to add up: the rows as they are, with a chart if the first column is a key."""
    db, (day, grain) = publication.db, dating_of(publication.db, table)
    columns = [(each.name, _kind_of(table, each)) for each in table.columns]
    rows = publication.period.rows(Query(f"from {table.sql_name}"), day, grain)
    texts = ", ".join(f"left({quoted(name)}::varchar, {MOST_CHARACTERS})" for name in table.column_names)
    latest_first = [f"{quoted(day)} desc"] if day and not table.order else []
    order = publication.order_of(table) if table.order else ", ".join([*latest_first, table.column_list])
    first = f"select {texts} from (select * from listed order by {order} limit {MOST_LISTED_ROWS + 1})"
    found = [list(row) for row in Query(first, listed=rows).run(db).fetchall()]
    cut, plotted = "", []
    if len(found) > MOST_LISTED_ROWS:
        part = f"{'latest' if latest_first else 'first'} {MOST_LISTED_ROWS:,} of its {rows.count(db):,} rows"
        cut = f"The page has only the {part}; all are in {table.short_name}.csv."
    elif 1 < len(found) == len({row[0] for row in found}):
        plotted = [index for index, (_, kind) in enumerate(columns) if index and kind == "number"]
    return Listing(
        title=words(table.short_name),
        note=table.description,
        columns=columns,
        rows=found[:MOST_LISTED_ROWS],
        cut=cut,
        day=table.column_names.index(day) if day else None,
        grain=grain if day else "day",
        table=table.name,
        plotted=plotted,
    )


def _kind_of(table: Table, column: Column) -> ColumnKind:
    if is_number(column):
        return "number" if column in figures_of(table) else "code"
    return "date" if column.type in DATE_TYPES else "text"


def _quality(pipeline: Pipeline, rejected: Table) -> Fact:
    reasons = f"select {quoted(str(rejected.day))} as day, reason, count(*) as row_count from {rejected.sql_name}"
    rows = sql(
        "quality",
        causes=with_causes(Query(f"{reasons} group by all")),
        read_table=pipeline.intake.main.name,
        kept_table=next(step.main.name for step in pipeline.steps if rejected in step.tables),
        rejected_table=rejected.name,
        not_counted=NOT_COUNTED,
    )
    return Fact(rows, ["cause"], FATES)
