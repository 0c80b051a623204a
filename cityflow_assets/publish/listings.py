"""A table whose numbers are not declared to add up is shown as it is, with a chart if its first column is a key."""

from collections.abc import Mapping
from typing import Literal

from cityflow_assets.model.query import Query, quoted
from cityflow_assets.model.tables import Table
from cityflow_assets.publish.dating import DATE_TYPES, dating_of
from cityflow_assets.publish.layout import Listing, Material, words
from cityflow_assets.warehouse.export import NUMBER_TYPE

MOST_ROWS, MOST_CHARACTERS = 1000, 200


def listing(material: Material, table: Table, types: Mapping[str, str]) -> Listing:
    """`types` has the stored columns."""
    columns = [(name, _kind(kind)) for name, kind in types.items()]
    rows, dating = Query(f"select * from {table.sql_name}"), dating_of(material.db, table, types)
    rows, day = (material.period.rows(rows, *dating), dating.column) if dating else (rows, None)
    texts = ", ".join(f"left({quoted(name)}::varchar, {MOST_CHARACTERS})" for name in types)
    order = ", ".join([f"{quoted(day)} desc" if day else "", *map(quoted, types)]).removeprefix(", ")
    first = f"select {texts} from (select * from listed order by {order} limit {MOST_ROWS + 1})"
    found = [list(row) for row in Query(first, listed=rows).run(material.db).fetchall()]
    note, plotted = table.description, []
    if len(found) > MOST_ROWS:
        part = f"the {'latest' if day else 'first'} {MOST_ROWS:,} of its {rows.count(material.db):,} rows"
        note += f" The page has only {part}; all are in {table.short_name}.csv."
    elif 1 < len(found) == len({row[0] for row in found}):
        plotted = [
            index for index, (name, kind) in enumerate(columns) if index and kind == "number" and not _is_id(name)
        ]
    return Listing(
        title=words(table.short_name),
        note=note,
        columns=columns,
        rows=found[:MOST_ROWS],
        day=list(types).index(day) if day else None,
        grain=dating.grain if dating else "day",
        table=table.name,
        plotted=plotted,
    )


def _kind(kind: str) -> Literal["number", "date", "text"]:
    return "number" if NUMBER_TYPE.fullmatch(kind) else "date" if kind in DATE_TYPES else "text"


def _is_id(name: str) -> bool:
    return name == "id" or name.endswith("_id")
