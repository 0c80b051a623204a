"""Keeps the values of users' rows out of Dagster's history, from which nothing can be removed."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from cityflow_assets.core.query import Query
from cityflow_assets.core.steps import Step

PLACE_COLUMNS = ("source_file", "source_member", "source_line", "source_row")


def places_only(rows: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """Where each row is in its file. Rows that name no file are left out."""
    return [{name: row[name] for name in PLACE_COLUMNS if name in row} for row in rows if "source_file" in row]


def reads_private_rows(check: Query, step: Step) -> bool:
    """Itself, or through a macro. A raw or validated table that is not among the step's counts as private."""
    text, known = "\n".join([check.text, *step.macros]).lower().replace('"', ""), (*step.deps, *step.tables)
    public = {table.name for table in known if not table.is_private}
    named = set(re.findall(r"\b(?:raw|validated|lookups)\.\w+", text))
    private = (table for table in known if table.is_private)
    return bool(named - public) or any(table.name in text or check.mentions(table.alias) for table in private)
