"""Keeps the values of users' rows out of Dagster's history, from which nothing can be removed."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from cityflow_assets.core.query import Query
from cityflow_assets.core.tables import Table

PLACE_COLUMNS = ("source_file", "source_member", "source_line", "source_row")


def places_only(rows: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """Where each row is in its file. Rows that name no file are left out."""
    return [{name: row[name] for name in PLACE_COLUMNS if name in row} for row in rows if "source_file" in row]


def reads_private_rows(query: Query, known: Sequence[Table]) -> bool:
    """Whether the query reads a private table. A raw or validated table that is not in `known` counts as private."""
    named = set(re.findall(r"\b(?:raw|validated|lookups)\.\w+", query.text.lower().replace('"', "")))
    public = {table.name for table in known if not table.is_private}
    return bool(named - public) or any(
        table.is_private and any(map(query.mentions, (table.alias, table.name))) for table in known
    )
