"""Any pipeline gets a section of the page from its table declarations alone."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from cityflow_assets.core.ledger import digest
from cityflow_assets.core.query import Query, quoted
from cityflow_assets.core.roles import figures_of
from cityflow_assets.core.steps import Pipeline
from cityflow_assets.core.tables import Column, Table
from cityflow_assets.publish.causes import with_causes
from cityflow_assets.publish.facts import Fact, daily_from
from cityflow_assets.publish.layout import (
    QUALITY,
    Chart,
    ColumnKind,
    CustomSection,
    Figure,
    Listing,
    Material,
    Section,
    words,
)
from cityflow_assets.publish.period import DATE_TYPES, dating_of, with_declared_day
from cityflow_assets.reader.layout import NOT_COUNTED
from cityflow_assets.store.export import NUMBER_TYPE, column_types

MOST_LABELS, MOST_DAILY_ROWS = 1000, 60_000
MOST_LISTED_ROWS, MOST_CHARACTERS = 1000, 200
OTHERS = "(all others)"
"""The label of the rows beyond the largest. `web/scripts/facts.js` knows it too."""
LAYERS = ("meta", "raw", "validated", "reports")

sql = partial(Query.from_file, __file__)


def _declared_section(material: Material, pipeline: Pipeline) -> Section | None:
    key = _key(material, pipeline.tables)
    return material.memo.get(pipeline.name, key, partial(_source_section, material, pipeline))


def _source_section(material: Material, pipeline: Pipeline) -> Section | None:
    """Figures and days from the last daily table, a chart for each ranking, and the other reports as they are."""
    hidden = [
        pipeline.rejected,
        *(each for each in pipeline.tables if each.schema == "reports" and not each.is_published),
    ]
    tables = [each for each in pipeline.tables if each not in hidden and not each.companion]
    if not tables:
        return None
    main = max(reversed(tables), key=lambda table: (bool(table.day), LAYERS.index(table.schema)))
    # Of tables with the same ranking, such as daily figures and their totals, one is enough.
    dated = [_dated(each, main.day) for each in tables if each.ranking]
    ranked = {each.ranking: each for each in sorted(dated, key=lambda each: (bool(each.day), each is main))}
    section = _summed(material, main, list(ranked.values()))
    section["listings"] = [
        _listing(material, each)
        for each in tables
        if each.is_published and not each.ranking and (each is not main or not each.totals)
    ]
    if _grain(material, main) == "day":
        section["calendar"] = main.name
    if pipeline.rejected and pipeline.rejected.day and pipeline.source:
        quality = _quality(pipeline, pipeline.rejected)
        section["facts"][QUALITY] = quality.with_blocks(quality.blocks(material.db, material.period))
    return section


def _dated(table: Table, day: str | None) -> Table:
    """A table that is not built by day follows the date control too, if it has the pipeline's day column."""
    return replace(table, day=day) if not table.day and day in table.column_names else table


def _models_section(material: Material, pipeline: Pipeline) -> Section | None:
    parts: list[Section] = [
        material.memo.get(table.name, _key(material, [table]), partial(_model, material, table))
        for table in pipeline.tables
        if table.is_published
    ]
    if not parts:
        return None
    return Section(
        facts={name: fact for each in parts for name, fact in each["facts"].items()},
        figures=[figure for each in parts for figure in each["figures"]],
        charts=[chart for each in parts for chart in each["charts"]],
        listings=[table for each in parts for table in each["listings"]],
        filters={label: title for each in parts for label, title in each["filters"].items()},
    )


DECLARED_SECTION = CustomSection(_declared_section)
TABLES_SECTION = CustomSection(_models_section)
NO_SECTION = CustomSection(lambda *_: None)


def _model(material: Material, table: Table) -> Section:
    table, types = with_declared_day(table, material.graph), _stored_types(material, table)
    # After a rebuild that failed, the stored table may lack the columns that are declared now.
    is_usable = {table.day, *(table.ranking or ())} <= {None, *types} and all(
        NUMBER_TYPE.fullmatch(types.get(name, "")) for name in (*table.totals, *(table.ranking or ())[1:])
    )
    main, ranked = (table if is_usable and table.totals else None), [table] * bool(is_usable and table.ranking)
    section, rows = _summed(material, main, ranked), _listing(material, table)
    for each in (*section["figures"], *section["charts"]):
        each["note"] = f"From {table.name}. {each.get('note', '')}".strip()
    if section["charts"]:
        rows["plotted"] = []
    section["listings"] = [rows]
    return section


def _summed(material: Material, main: Table | None, ranked: Sequence[Table]) -> Section:
    section = Section(facts={}, figures=[], charts=[], listings=[], filters={})
    largest: dict[str, list[str] | None] = {}
    rankings = [(table, *table.ranking) for table in ranked if table.ranking]
    for table, label, number in rankings:
        section["filters"][label] = words(label)
        largest.setdefault(label, _largest(material, table, label, number))
    if main:
        totals = {name: quoted(name) for name in main.totals} or {f"rows_of_{main.short_name}": "1"}
        section["facts"][main.name] = _fact(material, main, {}, totals)
        facts = [main.name]
        if largest.keys() & set(main.column_names):
            facts.append(f"{main.name} by label")
            own = {main.ranking[1]: quoted(main.ranking[1])} if main.ranking else {}
            section["facts"][facts[-1]] = _fact(material, main, largest, totals | own)
        for name in totals:
            figure = Figure(title=words(name), facts=facts, measure=name)
            section["figures"].append(figure)
            section["charts"] += [Chart(**figure, kind="time", unit=words(name))] * bool(main.day)
    for table, label, number in rankings:
        if (name := f"{table.name} by label") not in section["facts"]:
            section["facts"][name] = _fact(material, table, largest, {number: quoted(number)})
        note = f"Only the {MOST_LABELS:,} largest over all days are named." * bool(largest[label])
        title, unit = f"{words(number)} by {words(label).lower()}", words(number)
        section["charts"].append(
            Chart(kind="ranking", title=title, facts=[name], measure=number, by=label, unit=unit, note=note)
        )
    return section


def _largest(material: Material, table: Table, label: str, number: str) -> list[str] | None:
    """The labels that the page names; None if it names all."""
    labelled = Query(
        f"select {quoted(label)}::varchar as label, {quoted(number)} as number from own", own=_rows(material, table)
    )
    found = sql("largest_labels", labelled=labelled, most=MOST_LABELS + 1).run(material.db).fetchall()
    return [each for (each,) in found[:MOST_LABELS]] if len(found) > MOST_LABELS else None


def _fact(
    material: Material, table: Table, largest: Mapping[str, list[str] | None], numbers: Mapping[str, str]
) -> dict[str, Any]:
    """It has those of the labels that the table has. `numbers` gives the SQL of each measure."""
    db, labels = material.db, [label for label in largest if label in table.column_names]
    columns = [f"{quoted(table.day) if table.day else 'null'}::date as day"]
    named = {f"named_{index}": largest[label] for index, label in enumerate(labels) if largest[label]}
    for index, label in enumerate(labels):
        text = f"{quoted(label)}::varchar"
        is_other = f"{text} not in (select unnest(list_filter($named_{index}, lambda x: x is not null)))"
        columns.append(f"{f'if({is_other}, $others, {text})' if largest[label] else text} as label_{index}")
    columns += [f"{number} as number_{index}" for index, number in enumerate(numbers.values())]
    # Under names of their own, since the table's may be `day` or `month`.
    rows = Query(f"select {', '.join(columns)} from {table.sql_name}", others=OTHERS, **named)
    _, *types = column_types(db, rows).items()
    grain = _grain(material, table)
    fact = Fact(rows, [name for name, _ in types[: len(labels)]], dict(types[len(labels) :]), grain)
    if labels and grain == "day":
        sizes = (
            f"select strftime(day, '%Y-%m'), count(*) from (select distinct day, {', '.join(fact.labels)} from ({{}}))"
        )
        row_counts = dict(rows.run(db, inside=f"{sizes} where isfinite(day) group by 1").fetchall())
        fact = replace(fact, daily_from=daily_from(row_counts, MOST_DAILY_ROWS, material.period))
    shown = replace(fact, labels=labels, measures=dict(zip(numbers, fact.measures.values(), strict=True)))
    return shown.with_blocks(fact.blocks(db, material.period)) | {"table": table.name}


def _listing(material: Material, table: Table) -> Listing:
    """For numbers that are not declared to add up: the rows as they are, with a chart if the first column is a key."""
    types = _stored_types(material, table)
    columns = _columns(table, types)
    rows, dating = Query(f"select * from {table.sql_name}"), dating_of(material.db, table, types)
    rows, day = (material.period.rows(rows, *dating), dating.column) if dating else (rows, None)
    texts = ", ".join(f"left({quoted(name)}::varchar, {MOST_CHARACTERS})" for name in types)
    latest_first = [f"{quoted(day)} desc"] if day and not table.order else []
    order = material.order_of(table) if table.order else ", ".join([*latest_first, *map(quoted, types)])
    first = f"select {texts} from (select * from listed order by {order} limit {MOST_LISTED_ROWS + 1})"
    found = [list(row) for row in Query(first, listed=rows).run(material.db).fetchall()]
    cut, plotted = "", []
    if len(found) > MOST_LISTED_ROWS:
        part = f"{'latest' if latest_first else 'first'} {MOST_LISTED_ROWS:,} of its {rows.count(material.db):,} rows"
        cut = f"The page has only the {part}; all are in {table.short_name}.csv."
    elif 1 < len(found) == len({row[0] for row in found}):
        plotted = [index for index, (_, kind) in enumerate(columns) if index and kind == "number"]
    return Listing(
        title=words(table.short_name),
        note=table.description,
        columns=columns,
        rows=found[:MOST_LISTED_ROWS],
        cut=cut,
        day=list(types).index(day) if day else None,
        grain=dating.grain if dating else "day",
        table=table.name,
        plotted=plotted,
    )


def _columns(table: Table, types: Mapping[str, str]) -> list[tuple[str, ColumnKind]]:
    # To `figures_of`, a sum of whole numbers has to look like one of them.
    stored = tuple(Column(name, kind.replace("HUGEINT", "BIGINT"), "") for name, kind in types.items())
    key, totals = (tuple(name for name in names if name in types) for names in (table.key, table.totals))
    figures = {each.name for each in figures_of(Table(table.name, "", stored, key, totals=totals, sums=table.sums))}

    def kind_of(name: str) -> ColumnKind:
        if NUMBER_TYPE.fullmatch(types[name]):
            return "number" if name in figures else "code"
        return "date" if types[name] in DATE_TYPES else "text"

    return [(name, kind_of(name)) for name in types]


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
    return Fact(rows, ["cause"], dict.fromkeys(("read", "kept", "rejected", "skipped"), "BIGINT"))


def _rows(material: Material, table: Table) -> Query:
    rows = Query(f"select * from {table.sql_name}")
    return material.period.rows(rows, table.day, _grain(material, table)) if table.day else rows


def _grain(material: Material, table: Table) -> str:
    """Of its declared day."""
    if not table.day:
        return "none"
    dating = dating_of(material.db, table, _stored_types(material, table))
    return dating.grain if dating else "day"


def _stored_types(material: Material, table: Table) -> dict[str, str]:
    return column_types(material.db, Query(f"select * from {table.sql_name}"))


def _key(material: Material, tables: Iterable[Table]) -> str:
    return digest(*(f"{material.versions.get(each)} {declaration(each)}" for each in tables))


def declaration(table: Table) -> str:
    """What the page takes from it."""
    return str((table.name, table.day, table.totals, table.ranking, table.description, table.order))
